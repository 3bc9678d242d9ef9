/*
 * The shared memory of version 2, and what the other tests here do not put on a wire. If one of
 * these numbers must change, so must that format's version.
 */
#include "core/rma/wire.h"
#include "core/window.h"
#include "efa/wire.h"
#include "shm/layout.h"
#include "tcp/wire.h"
#include "test.h"

#define check_field(type, field, offset, size)                                                     \
	(check_equal(offsetof(struct type, field), offset),                                        \
	 check_equal(sizeof((struct type *)0)->field, size))

TEST(shared_memory_keeps_its_layout_and_numbers)
{
	check_equal(sizeof(struct weft_shm_packet), 80);
	check_field(weft_shm_packet, magic, 0, 4);
	check_field(weft_shm_packet, version, 4, 4);
	check_field(weft_shm_packet, from, 8, 8);
	check_field(weft_shm_packet, to, 16, 8);
	check_field(weft_shm_packet, segment_address, 24, 8);
	check_field(weft_shm_packet, cookie, 32, 8);
	check_field(weft_shm_packet, serial, 40, 8);
	check_field(weft_shm_packet, features, 48, 4);
	check_field(weft_shm_packet, bell_group, 52, 2);
	check_field(weft_shm_packet, kind, 54, 2);
	check_field(weft_shm_packet, file.fd, 56, 8);
	check_field(weft_shm_packet, file.device, 64, 8);
	check_field(weft_shm_packet, file.inode, 72, 8);
	check_field(weft_shm_packet, wanted.base, 56, 8);
	check_field(weft_shm_packet, wanted.size, 64, 8);
	check_field(weft_shm_packet, wanted.offset, 72, 8);
	check_field(weft_shm_packet, extent.address, 56, 8);
	check_field(weft_shm_packet, extent.size, 64, 8);
	check_field(weft_shm_packet, extent.id, 72, 8);
	check_field(weft_shm_packet, error, 56, 8);

	check_equal(sizeof(struct weft_shm_cell), 128);
	check_field(weft_shm_cell, word, 0, 8);
	check_field(weft_shm_cell, tag, 8, 8);
	check_field(weft_shm_cell, imm, 16, 8);
	check_field(weft_shm_cell, payload, 24, 104);
	check_field(weft_shm_cell, length, 24, 8);
	check_field(weft_shm_cell, token, 32, 8);
	check_field(weft_shm_cell, place, 40, 4);
	check_field(weft_shm_cell, flags, 44, 4);

	check_equal(sizeof(struct weft_shm_buffers), 264);
	check_field(weft_shm_buffers, count, 0, 8);
	check_field(weft_shm_buffers, at[0].address, 8, 8);
	check_field(weft_shm_buffers, at[0].length, 16, 8);

	check_equal(sizeof(struct weft_mem_handle), 96);
	check_field(weft_mem_handle, kind, 0, 8);
	check_field(weft_mem_handle, base, 8, 8);
	check_field(weft_mem_handle, size, 16, 8);
	check_field(weft_mem_handle, generation, 24, 8);
	check_field(weft_mem_handle, offset, 32, 8);
	check_field(weft_mem_handle, ipc, 32, 64);

	check_equal(sizeof(struct weft_shm_command), 768);
	check_field(weft_shm_command, claim, 0, 8);
	check_field(weft_shm_command, wanted, 8, 8);
	check_field(weft_shm_command, source, 16, 264);
	check_field(weft_shm_command, target, 280, 264);
	check_field(weft_shm_command, source_handle, 544, 96);
	check_field(weft_shm_command, target_handle, 640, 96);

	check_equal(sizeof(struct weft_shm_segment), 1401344);
	check_field(weft_shm_segment, spill, 0, 1179648);
	check_field(weft_shm_segment, cookie, 1179648, 8);
	check_field(weft_shm_segment, probe, 1179656, 8);
	check_field(weft_shm_segment, goodbye, 1179664, 4);
	check_field(weft_shm_segment, reader_methods, 1179668, 4);
	check_field(weft_shm_segment, reader_has_pool, 1179672, 4);
	check_field(weft_shm_segment, armed, 1179676, 4);
	check_field(weft_shm_segment, partner, 1179680, 8);
	check_field(weft_shm_segment, reader_polls, 1179688, 4);
	check_field(weft_shm_segment, consumed, 1179776, 8);
	check_field(weft_shm_segment, accesses_ended, 1179904, 4);
	check_field(weft_shm_segment, cells, 1180032, 32768);
	check_field(weft_shm_segment, returns, 1212800, 4096);
	check_field(weft_shm_segment, commands, 1216896, 110592);
	check_field(weft_shm_segment, help_gate, 1327488, 8);
	check_field(weft_shm_segment, gates, 1327616, 8192);
	check_field(weft_shm_segment, withdrawals, 1335808, 65536);

	check_equal(sizeof(struct weft_shm_commons), 2097168);
	check_field(weft_shm_commons, pool, 0, 2097152);
	check_field(weft_shm_commons, bell.rung, 2097152, 8);
	check_field(weft_shm_commons, bell.sleeping, 2097160, 4);

	check_equal(WEFT_SHM_MAGIC, 0x74666577);
	check_equal(WEFT_SHM_VERSION, 2);
	check_equal(WEFT_SHM_INLINE, 0);
	check_equal(WEFT_SHM_INJECT, 1);
	check_equal(WEFT_SHM_IOV, 2);
	check_equal(WEFT_SHM_SAR, 3);
	check_equal(WEFT_SHM_IPC, 4);
	check_equal(WEFT_SHM_DEFERRED, 5);
	check_equal(WEFT_SHM_PUSH, 6);
	check_equal(WEFT_SHM_CONTROL, 7);
	check_equal(WEFT_SHM_CHUNK, 8);
	check_equal(WEFT_SHM_PUSHED, 9);
	check_equal(WEFT_SHM_LEND, 10);
	check_equal(WEFT_SHM_DROP, 11);
	check_equal(WEFT_SHM_RETURN, 0xff);
	check_equal(WEFT_SHM_NUDGE, 0);
	check_equal(WEFT_SHM_MOVED, 114);
	check_equal(WEFT_SHM_HELLO, 0);
	check_equal(WEFT_SHM_MAPPED, 1);
	check_equal(WEFT_SHM_WANT_SEGMENT, 2);
	check_equal(WEFT_SHM_WANT_HEAP, 3);
	check_equal(WEFT_SHM_SEGMENT, 4);
	check_equal(WEFT_SHM_BELL, 5);
	check_equal(WEFT_SHM_HEAP, 6);
	check_equal(WEFT_SHM_WANT_EXTENTS, 7);
	check_equal(WEFT_SHM_EXTENT, 8);
	check_equal(WEFT_SHM_EXTENTS_END, 9);
	check_equal(WEFT_SHM_FEATURE_EXTENTS, 0x10000);
	check_equal(WEFT_SHM_BELL_GROUPS, 64);
	check_equal(WEFT_SHM_EAGER_MAX, 16384);
	check_equal(WEFT_SHM_CREDIT, 1048576);
	check_equal(WEFT_SHM_WORD(4, 1, 2, 3), 0x3020100000005);
	check_equal(WEFT_SHM_CLAIM_ONE_BACK, 0x10000000);
	check_equal(WEFT_SHM_CLAIM_WRITING, 0x100000000000000);
	check_equal(WEFT_SHM_CLAIM_STOPPED, 0x200000000000000);
	check_equal(WEFT_SHM_CLAIM_WITHDRAWN, 0x400000000000000);
	check_equal(WEFT_SHM_CLAIM_FINISHED, 0x800000000000000);
	check_equal(WEFT_SHM_CLAIM_FALLEN_BACK, 0x1000000000000000);
	check_equal(WEFT_SHM_WORD_WAS_PUSHED, 0x100000000000000);
	check_equal(WEFT_SHM_IN_POOL, 0x80000000);
	check_equal(WEFT_HELP_IS_OPEN, 1);
	check_equal(WEFT_HELP_AWAITED, 2);
	check_equal(WEFT_HELP_INSIDE, 4);
	check_equal(WEFT_HELP_ONE_FAILED, 0x10000);
	check_equal(WEFT_HELP_ONE_SERVED, 0x1000000000000);
	check_equal(WEFT_MEM_CUDA, 1);
	check_equal(WEFT_MEM_VMM, 2);
	check_equal(WEFT_SHM_WANTS_NEWS, 1);
	check_equal(WEFT_SHM_WANTS_ROOM, 2);
	check_equal(WEFT_SHM_WANTS_WAKE, 4);
	check_equal(WEFT_SHM_READS, 1);
	check_equal(WEFT_SHM_WRITES, 2);
	check_equal(WEFT_SHM_PROBED, 4);
}

TEST(efa_keeps_its_layouts_and_numbers)
{
	check_equal(sizeof(struct weft_efa_span), 32);
	check_field(weft_efa_span, address, 0, 8);
	check_field(weft_efa_span, length, 8, 8);
	check_field(weft_efa_span, lead, 16, 8);
	check_field(weft_efa_span, order, 24, 2);
	check_field(weft_efa_span, lacking, 26, 2);
	check_field(weft_efa_span, first_key, 28, 4);

	check_field(weft_efa_validity, address, 0, 8);
	check_field(weft_efa_validity, value, 8, 8);

	check_equal(offsetof(struct weft_efa_source, spans), 24);
	check_field(weft_efa_source, validity, 0, 16);
	check_field(weft_efa_source, span_count, 16, 8);

	check_field(weft_efa_rkey, abilities, 32, 4);
	check_field(weft_efa_rkey, needs_flush, 36, 4);

	check_equal(sizeof(struct weft_efa_rail_name), 32);
	check_field(weft_efa_rail_name, qpn, 16, 4);
	check_field(weft_efa_rail_name, validity_key, 20, 4);
	check_field(weft_efa_rail_name, rate, 24, 8);

	check_equal(weft_efa_hello_size(0), 128);
	check_field(weft_efa_hello, serial, 56, 8);
	check_field(weft_efa_hello, code, 64, 4);
	check_field(weft_efa_hello, abilities, 68, 2);
	check_field(weft_efa_hello, features, 70, 2);
	check_field(weft_efa_hello, part, 72, 4);
	check_field(weft_efa_hello, rdma_max, 76, 4);
	check_field(weft_efa_hello, validity, 80, 16);
	check_field(weft_efa_hello, rail_count, 96, 4);
	check_field(weft_efa_hello, secret, 112, 16);

	check_equal(WEFT_EFA_ACK, 3);
	check_equal(WEFT_EFA_CTS, 10);
	check_equal(WEFT_EFA_DATA, 11);
	check_equal(WEFT_EFA_STOP, 12);
	check_equal(WEFT_EFA_SOURCE, 14);
	check_equal(WEFT_EFA_RAILS_MAX, 16);
	check_equal(WEFT_EFA_REQUEST_MAX, 1048576);
	check_equal(WEFT_EFA_READS, 1);
	check_equal(WEFT_EFA_WRITES, 2);
	check_equal(WEFT_EFA_INLINE_MAX, 8);
	check_equal(WEFT_EFA_PAYLOAD_MAX, 8192);
	check_equal(WEFT_EFA_EAGER_MAX, 65536);
	check_equal(WEFT_EFA_CREDIT, 1048576);
	check_equal(WEFT_EFA_WINDOW, 128);
	check_equal(weft_efa_qkey(0x0123456789abcdef), 0x91a2b3);
}

TEST(tcp_keeps_its_numbers)
{
	check_equal(WEFT_TCP_BUSY, 5);
	check_equal(WEFT_TCP_DENIED, 6);
	check_equal(WEFT_FRAME_STOP, 4);
	check_equal(WEFT_FRAME_WITHDRAW, 5);
	check_equal(WEFT_TCP_EAGER_MAX, 65536);
	check_equal(WEFT_TCP_DATA_MAX, 1048576);
	check_equal(WEFT_TCP_CREDIT, 1048576);
}

TEST(the_cores_frames_keep_their_layouts_and_numbers)
{
	check_equal(sizeof(struct weft_packed_rkey), 128);
	check_field(weft_packed_rkey, attr.start, 0, 8);
	check_field(weft_packed_rkey, attr.length, 8, 8);
	check_field(weft_packed_rkey, attr.flags, 16, 4);
	check_field(weft_packed_rkey, attr.serial, 20, 4);
	check_field(weft_packed_rkey, path, 24, 2);
	check_field(weft_packed_rkey, gate, 26, 2);
	check_field(weft_packed_rkey, gate_serial, 28, 4);
	check_field(weft_packed_rkey, native, 32, 96);

	check_equal(WEFT_WIRE_CREDIT, 8);
	check_equal(WEFT_WIRE_BUFFER, 0x80);
	check_equal(WEFT_RMA_PULL, 3);
	check_equal(WEFT_RMA_ROOM, 7);
	check_equal(WEFT_REQUEST_NOTIFIES, 2);
	check_equal(WEFT_PATH_MAPPED, 1);
	check_equal(WEFT_PATH_RDMA, 2);
	check_equal(WEFT_PATH_SINGLE_COPY, 3);
	check_equal(WEFT_REQUEST_REVOCABLE, 4);
	check_equal(WEFT_REQUEST_BY_ADDRESS, 16);
	check_equal(WEFT_REPLY_REVOCABLE, 0x80);
	check_equal(WEFT_RMA_CHUNK, 32768);
	check_equal(WEFT_WINDOW_MIN, 1048576);
	check_equal(WEFT_WINDOW_MAX, 33554432);
	check_equal(WEFT_RMA_OVERHEAD, 256);
	check_equal(WEFT_RMA_NOTICES, 1024);
}
