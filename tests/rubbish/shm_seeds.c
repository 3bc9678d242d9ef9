/* The seeds of the impostor on shared memory. */
#include "shm.h"

#define HEAP_AT 0x4000000
#define LARGE (100 * KIB)

static const struct weft_mem_handle heap_handle = {WEFT_MEM_HEAP, HEAP_AT, HEAP_SIZE, 1};

static struct command_fields command_at(uint64_t address, uint64_t claim)
{
	return (struct command_fields){
		claim, LARGE, 2, {{address + 64, 100}, {address + KIB, LARGE - 100}}, heap_handle};
}

static void add_return(uint8_t kind, uint8_t slot, uint8_t code)
{
	STEP(RETURN, .tag = WEFT_SHM_WORD(UINT32_MAX, kind, slot, code));
}

static void add_subkind(uint8_t kind, uint8_t subkind, uint8_t slot, struct weft_header header)
{
	struct weft_shm_cell cell = cell_for(kind, slot, header);

	cell.word |= WEFT_SHM_WORD(UINT32_MAX, 0, subkind, 0);
	STEP_WITH(CELL, 0, 0, &cell);
}

SEED(shm_the_victim_calls, &shm_wire, 0)
{
	STEP(RECEIVE, DIRECTED, .size = 8);
	STEP(ANSWER);
	add_packet(0, WEFT_SHM_HELLO, SEGMENT, NO_FILE);
	STEP(PACKET, .size = 1);
	add_cell(WEFT_SHM_INLINE, 8, (struct weft_header){0});
	expect_end(0, 0);
	STEP(PACKET, .size = 1, .bytes = {ESHUTDOWN});
	expect(victim.lost == -ESHUTDOWN);
}

SEED(shm_both_call_at_once, &shm_wire, HIGH_IDENTITY)
{
	STEP(RECEIVE, DIRECTED, .size = 8);
	STEP(ANSWER, 1);
	shm_wire.join();
	STEP(PACKET, .size = 1, .bytes = {WEFT_SHM_MOVED});
	STEP(MESSAGE, .size = 8);
	expect_end(0, 0);
}

SEED(shm_segments_that_could_raise_a_signal_are_refused, &shm_wire, STRANGER)
{
	static const enum file files[] = {UNSEALED, WRITE_SEALED, BELL, PIPE};

	for (size_t i = 0; i < COUNT(files); i++) {
		STEP(CALL);
		add_packet(0, WEFT_SHM_HELLO, files[i], NO_FILE);
	}
	check(!victim.arrivals);
	shm_wire.join();
}

static void check_bell_is_refused(enum file bell, enum file wake, const char *cause)
{
	STEP(CALL);
	add_packet(0, WEFT_SHM_HELLO, SEGMENT, NO_FILE);
	add_packet(0, WEFT_SHM_BELL, bell, wake);
	expect_loss(cause);
}

SEED(shm_a_pipe_for_an_eventfd_is_refused, &shm_wire, 0)
{
	check_bell_is_refused(BELL, PIPE, "no eventfd");
}

SEED(shm_an_unsealed_bell_is_refused, &shm_wire, 0)
{
	check_bell_is_refused(UNSEALED, WAKE, "not sealed");
}

SEED(shm_files_that_proc_does_not_lead_to_are_asked_for, &shm_wire, 0)
{
	STEP(CALL);
	add_packet(0, WEFT_SHM_HELLO, NO_FILE, NO_FILE);
	add_packet(0, WEFT_SHM_HEAP, NO_FILE, NO_FILE);
	add_packet(0, WEFT_SHM_WANT_SEGMENT, NO_FILE, NO_FILE);
	add_packet(0, WEFT_SHM_WANT_HEAP, NO_FILE, NO_FILE);
	add_packet(0, WEFT_SHM_SEGMENT, SEGMENT, NO_FILE);
	STEP(RECEIVE, .size = 8);
	STEP(MESSAGE, .size = 8);
	expect_end(0, 0);
}

SEED(shm_gpu_memory_that_was_not_asked_for_is_refused, &shm_wire, 0)
{
	shm_wire.join();
	add_packet(0, WEFT_SHM_WANT_EXTENTS, NO_FILE, NO_FILE);
	expect(!victim.lost);
	add_packet(0, WEFT_SHM_EXTENT, HEAP, NO_FILE);
	expect_loss("not asked for");
}

SEED(shm_a_hello_that_was_taken_before_is_refused, &shm_wire, 0)
{
	shm_wire.join();
	STEP(PACKET, .size = 1, .bytes = {ECONNABORTED});
	expect(victim.lost == -ECONNABORTED);
	STEP(CALL);
	add_packet(0, WEFT_SHM_HELLO, SEGMENT, NO_FILE);
	check_equal(victim.arrivals, 1);
}

SEED(shm_a_late_hello_is_sent_again_with_its_messages, &shm_wire, 0)
{
	STEP(SEND, .size = 8);
	expect_end(0, 0);
	STEP(ANSWER);
	STEP(PACKET, .size = 1, .bytes = {ETIMEDOUT});
	STEP(HANG_UP);
	forget_victim();
	STEP(ANSWER);
	expect(victims_segment());
	check(WEFT_SHM_WORD_IS_AT(victims_segment()->cells[0].word, 0) && !victim.lost);
}

static void lend_and_borrow(enum weft_shm_kind id, uint64_t address, unsigned manner)
{
	struct command_fields lent = command_at(address, 0);
	struct command_fields borrowed = command_at(address, 2 * WEFT_SHM_CLAIM_ONE_BACK);

	shm_wire.join();
	STEP_WITH(LEND, 3, 0, &lent);
	add_cell(id, 3, (struct weft_header){.length = LARGE, .token = 1});
	STEP(RECEIVE, manner | VECTOR, .size = LARGE);
	expect_end(0, 0);
	STEP(SEND, manner, .size = LARGE);
	STEP_WITH(BORROW, 0, 0, &borrowed);
	add_return(id, 0, 0);
	check(is_blank(arena + 64, 100) == (id == WEFT_SHM_IOV));
	check_equal(victims_segment()->commands[0].claim, 0);
	add_return(WEFT_SHM_RETURN, 0, 0);
	expect_end(1, 0);
}

SEED(shm_iov_both_ways, &shm_wire, 0)
{
	lend_and_borrow(WEFT_SHM_IOV, ARENA_AT, 0);
}

SEED(shm_a_slice_to_an_address_that_is_null_or_wraps_goes_back, &shm_wire, 0)
{
	shm_wire.join();
	for (uint8_t slot = 0; slot < 2; slot++) {
		struct command_fields wild = {
			2 * WEFT_SHM_CLAIM_ONE_BACK, LARGE, 1, {{-(uint64_t)slot, LARGE}}};

		STEP(SEND, .size = LARGE);
		STEP_WITH(BORROW, slot, 0, &wild);
		add_return(WEFT_SHM_IOV, slot, 0);
		check_equal(victims_segment()->commands[slot].claim, wild.claim);
	}
	check_equal(victims_segment()->accesses_ended, 2);
}

SEED(shm_ipc_both_ways, &shm_wire, 0)
{
	lend_and_borrow(WEFT_SHM_IPC, HEAP_AT, MAPPABLE);
	add_cell(WEFT_SHM_DROP, 0, (struct weft_header){HEAP_AT, 1, WEFT_MEM_HEAP});
}

SEED(shm_views_both_ways, &shm_wire, 0)
{
	struct command_fields lent = {.count = 1, {{HEAP_AT + 64, LARGE}}, heap_handle};

	shm_wire.join();
	STEP_WITH(LEND, 0, 0, &lent);
	add_cell(WEFT_SHM_IPC, 0, (struct weft_header){0, 0, LARGE, 1, WEFT_WIRE_LENDABLE});
	STEP(RECEIVE, BORROWED);
	expect_end(0, 0);
	add_cell(WEFT_SHM_DROP, 0, (struct weft_header){HEAP_AT, 1, WEFT_MEM_HEAP});
	STEP(CANCEL, 0);
	STEP(SEND, MAPPABLE, .size = LARGE);
	STEP(RETURN, .tag = WEFT_SHM_WORD(UINT32_MAX, WEFT_SHM_RETURN, 0, 0) |
			    WEFT_SHM_WORD_WAS_BORROWED | WEFT_SHM_WORD_IS_VIEWED);
	STEP(CANCEL, 1);
	add_subkind(WEFT_SHM_CONTROL, WEFT_FRAME_STOP, 0,
		    (struct weft_header){.token = token_of(1)});
	expect_end(1, 0);
}

SEED(shm_a_message_that_runs_past_its_allocation_is_not_viewed, &shm_wire, 0)
{
	struct command_fields lent = {.count = 1, {{HEAP_AT + HEAP_SIZE - 64, LARGE}}, heap_handle};

	shm_wire.join();
	STEP_WITH(LEND, 0, 0, &lent);
	add_cell(WEFT_SHM_IPC, 0, (struct weft_header){0, 0, LARGE, 1, WEFT_WIRE_LENDABLE});
	STEP(RECEIVE, BORROWED);
	expect_end(0, -EMSGSIZE);
}

SEED(shm_ipc_that_claims_to_be_on_a_gpu, &shm_wire, 0)
{
	struct command_fields lent = {.count = 1, {{HEAP_AT, 3 * LARGE}}, heap_handle};

	shm_wire.join();
	STEP_WITH(LEND, 0, 0, &lent);
	add_cell(WEFT_SHM_IPC, 0, (struct weft_header){0, 0, 3 * LARGE, 1, WEFT_DEVICE});
	STEP(RECEIVE, .size = 3 * LARGE - 1);
	expect_end(0, -EMSGSIZE);
}

SEED(shm_inline_active_messages_arrive, &shm_wire, 0)
{
	shm_wire.join();
	for (uint64_t id = HANDLER_ID; id < HANDLER_ID + 2; id++)
		STEP_WITH(CELL, 0, 0,
			  &(struct weft_shm_cell){
				  WEFT_SHM_WORD(UINT32_MAX, WEFT_SHM_INLINE, WEFT_ACTIVE, 8), id});
	add_cell(WEFT_SHM_CELL_KINDS, 0, (struct weft_header){0});
	expect_loss("unknown kind");
	check_equal(victim.actives, 1);
}

SEED(shm_a_command_cannot_come_back_twice, &shm_wire, 0)
{
	shm_wire.join();
	STEP(SEND, .size = LARGE);
	STEP(SEND, .size = LARGE);
	add_return(WEFT_SHM_RETURN, 0, 0);
	add_return(WEFT_SHM_RETURN, 0, 0);
	expect_loss("does not hold");
	expect_end(0, 0);
	expect_end(1, -EPROTO);
}

SEED(shm_sar_both_ways, &shm_wire, NO_SINGLE_COPY)
{
	shm_wire.join();
	STEP(RECEIVE, .size = LARGE);
	shm_wire.announce((struct weft_header){.length = LARGE, .token = 1});
	for (int half = 0; half < 2; half++)
		add_cell(WEFT_SHM_CHUNK, 0,
			 (struct weft_header){.tag = token_of(0), .length = LARGE / 2});
	expect_end(0, 0);
	STEP(SEND, .size = 199 * KIB);
	add_subkind(WEFT_SHM_CONTROL, WEFT_FRAME_CTS, 0,
		    (struct weft_header){.tag = 7, .length = 199 * KIB, .token = token_of(1)});
	STEP(CONSUME);
	add_return(WEFT_SHM_RETURN, 0, 0);
	expect_end(1, 0);
}

static void push(uint8_t slot, uint8_t fallback)
{
	add_subkind(WEFT_SHM_PUSH, fallback, slot,
		    (struct weft_header){.length = LARGE, .token = slot + 1U});
}

static void add_pushed(uint32_t place, size_t length)
{
	struct weft_shm_cell cell =
		cell_for(WEFT_SHM_PUSHED, 0, (struct weft_header){.length = length});

	cell.place = place;
	STEP_WITH(CELL, 0, 0, &cell);
}

SEED(shm_a_push_ends_where_it_said_it_would, &shm_wire, 0)
{
	shm_wire.join();
	for (uint8_t post = 0; post < 2; post++) {
		STEP(RECEIVE, .size = LARGE);
		push(post, WEFT_SHM_IOV);
		add_pushed(WEFT_SHM_IN_POOL, LARGE / 2);
		add_pushed(0, LARGE / 2 + post);
	}
	expect_end(0, 0);
	expect_loss("more than it had announced");
}

SEED(shm_a_push_needs_a_protocol_to_fall_back_to, &shm_wire, 0)
{
	shm_wire.join();
	push(0, WEFT_SHM_INLINE);
	expect_loss("nothing to fall back to");
}

SEED(shm_a_payload_past_the_pool_is_refused, &shm_wire, 0)
{
	shm_wire.join();
	add_pushed(WEFT_SHM_IN_POOL | (WEFT_SHM_POOL_SIZE - 64), 65);
	expect_loss("out of bounds");
}

SEED(shm_a_payload_past_the_spill_area_is_refused, &shm_wire, 0)
{
	shm_wire.join();
	add_pushed(WEFT_SHM_WINDOW - 64, 65);
	expect_loss("out of bounds");
}

SEED(shm_a_payload_in_a_pool_that_never_came_is_refused, &shm_wire, 0)
{
	STEP(CALL);
	add_packet(0, WEFT_SHM_HELLO, SEGMENT, NO_FILE);
	add_pushed(WEFT_SHM_IN_POOL, 64);
	expect_loss("out of bounds");
}

SEED(shm_a_revocable_request_is_a_read_or_a_write, &shm_wire, 0)
{
	shm_wire.join();
	add_request(MAPPED_KEY, 0, (struct weft_request){WEFT_RMA_READ, WEFT_REQUEST_REVOCABLE}, 0);
	check(!victim.lost);
	add_request(MAPPED_KEY, 0, (struct weft_request){WEFT_RMA_LOOKUP, WEFT_REQUEST_REVOCABLE},
		    0);
	expect_loss("cannot be revocable");
}

SEED(shm_only_a_revocable_write_goes_by_address, &shm_wire, 0)
{
	struct weft_request request = {WEFT_RMA_WRITE,
				       WEFT_REQUEST_REVOCABLE | WEFT_REQUEST_BY_ADDRESS, .size = 64,
				       .length = 64};

	shm_wire.join();
	add_request(MAPPED_KEY, 0, request, sizeof(uint64_t));
	check(!victim.lost);
	request.flags = WEFT_REQUEST_BY_ADDRESS;
	add_request(MAPPED_KEY, 0, request, sizeof(uint64_t));
	expect_loss("malformed RMA request");
}

SEED(shm_a_reply_to_no_revocable_request_is_refused, &shm_wire, 0)
{
	shm_wire.join();
	add_reply(5, (struct weft_reply){.request = WEFT_REPLY_REVOCABLE}, NULL, 0);
	expect_loss("was not made");
}

SEED(shm_a_deferred_message_is_lent_its_command_once, &shm_wire, 0)
{
	struct command_fields lent = command_at(ARENA_AT, 0);

	shm_wire.join();
	STEP(RECEIVE, .size = LARGE);
	add_cell(WEFT_SHM_DEFERRED, 0, (struct weft_header){.length = LARGE, .token = 1});
	STEP_WITH(LEND, 3, 0, &lent);
	add_subkind(WEFT_SHM_LEND, WEFT_SHM_IOV, 3, (struct weft_header){.tag = token_of(0)});
	expect_end(0, 0);
	STEP(RECEIVE, .size = LARGE);
	shm_wire.announce((struct weft_header){.length = LARGE, .token = 2});
	add_subkind(WEFT_SHM_LEND, WEFT_SHM_IOV, 4, (struct weft_header){.tag = token_of(1)});
	expect_loss("not asked for");
}

SEED(shm_a_part_outside_its_message_is_refused, &shm_wire, 0)
{
	shm_wire.join();
	STEP(SEND, .size = LARGE);
	add_subkind(WEFT_SHM_CONTROL, WEFT_FRAME_CTS, 0,
		    (struct weft_header){7, LARGE, 1, token_of(0)});
	check(!victim.lost);
	add_subkind(WEFT_SHM_CONTROL, WEFT_FRAME_CTS, 0,
		    (struct weft_header){7, LARGE, 2, token_of(0)});
	expect_loss("not announced");
}

SEED(shm_commands_are_withdrawn, &shm_wire, 0)
{
	shm_wire.join();
	STEP(RECEIVE, .size = LARGE);
	shm_wire.announce((struct weft_header){.length = LARGE, .token = 1});
	shm_wire.announce(
		(struct weft_header){.length = LARGE, .token = 2, .flags = WEFT_WIRE_BUFFER});
	STEP_WITH(LEND, 1, 0, &(struct command_fields){.claim = WEFT_SHM_CLAIM_WITHDRAWN});
	STEP_WITH(LEND, 2, 0, &(struct command_fields){.claim = WEFT_SHM_CLAIM_WITHDRAWN});
	for (uint64_t token = 1; token <= 2; token++)
		add_subkind(WEFT_SHM_CONTROL, WEFT_FRAME_WITHDRAW, 0,
			    (struct weft_header){.token = token});
	expect_end(0, -ECANCELED);
}

SEED(shm_the_victim_maps_a_region, &shm_wire, 0)
{
	struct weft_packed_rkey rkey = {
		{HEAP_AT + 64, 3 * LARGE, WEFT_REGION_READ | WEFT_REGION_WRITE, 1},
		WEFT_PATH_MAPPED,
		.gate_serial = 1};

	memcpy(&rkey.native, &heap_handle, sizeof(heap_handle));
	shm_wire.join();
	STEP(WRITE, .size = 64, .tag = 5, .flags = WEFT_NATIVE);
	add_reply(5, (struct weft_reply){.request = WEFT_RMA_LOOKUP}, &rkey, sizeof(rkey));
	STEP(READ, .size = 3 * LARGE - 8, .tag = 5, .imm = 8, .flags = WEFT_NATIVE);
	STEP(ATOMIC, .size = 16, .tag = 5, .flags = WEFT_NATIVE);
	STEP(WRITE, .size = 8, .tag = 5, .flags = WEFT_NATIVE | WEFT_IMM);
	for (int post = 0; post < 4; post++)
		expect_end(post, 0);
}

/* A mapping starts on a page, so this word would lie across two lines: SIGBUS, on aarch64. */
SEED(shm_an_atomic_does_not_follow_a_misaligned_handle, &shm_wire, 0)
{
	struct weft_packed_rkey rkey = {{HEAP_AT + 64, 8, WEFT_REGION_READ | WEFT_REGION_WRITE, 1},
					WEFT_PATH_MAPPED,
					.gate_serial = 1};
	struct weft_mem_handle handle = heap_handle;

	handle.base++;
	memcpy(&rkey.native, &handle, sizeof(handle));
	shm_wire.join();
	STEP(ATOMIC, .size = 8, .tag = 5, .flags = WEFT_NATIVE);
	add_reply(5, (struct weft_reply){.request = WEFT_RMA_LOOKUP}, &rkey, sizeof(rkey));
	expect_end(0, -EOPNOTSUPP);
}

SEED(shm_a_deregistration_waits_at_a_gate_until_its_visitor_is_gone, &shm_wire, 0)
{
	shm_wire.join();
	add_request(MAPPED_KEY, 0, (struct weft_request){WEFT_RMA_LOOKUP}, 0);
	STEP(POKE, 1, .size = 1, .tag = offsetof(struct weft_shm_segment, gates), .payload = {1});
	STEP(DEREGISTER, MAPPED_KEY);
	check(victim.regions[MAPPED_KEY].pending);
	STEP(HANG_UP);
	expect(!victim.regions[MAPPED_KEY].pending);
}

static void check_cell_is_refused(uint8_t kind, uint8_t second, uint64_t length, const char *cause)
{
	shm_wire.join();
	STEP(RECEIVE, .size = 64);
	size_t before = bytes_allocated;

	add_cell(kind, second, (struct weft_header){.length = length});
	expect_loss(cause);
	check_equal(bytes_allocated, before);
}

SEED(shm_an_inline_message_past_the_limit_is_refused, &shm_wire, 0)
{
	check_cell_is_refused(WEFT_SHM_INLINE, WEFT_SHM_INLINE_MAX + 1, 0, "does not fit its cell");
}

SEED(shm_a_chunk_past_the_limit_is_refused, &shm_wire, 0)
{
	check_cell_is_refused(WEFT_SHM_CHUNK, 0, WEFT_ACTIVE_MAX + 1, "too long");
}

SEED(shm_a_slot_past_the_commands_is_refused, &shm_wire, 0)
{
	check_cell_is_refused(WEFT_SHM_IOV, WEFT_SHM_COMMANDS, LARGE, "does not have");
}
