/* The steps of the impostor on shared memory, for the seeds that are written in them. */
#ifndef TESTS_RUBBISH_SHM_H
#define TESTS_RUBBISH_SHM_H

#include "shm/layout.h"
#include "victim.h"

#define HEAP_SIZE (512 * KIB)

enum {
	CALL = WIRE_VERBS, /* For these four, the lowest bit of `arg` chooses a socket. */
	ANSWER,
	PACKET,
	HANG_UP,
	CELL,    /* The next. Its word's position counts from there. */
	RETURN,  /* The next entry of the return queue, likewise. */
	LEND,    /* Fills in command `arg` of ours. */
	BORROW,  /* And of the victim's. */
	POKE,    /* `size` bytes of payload, at the offset `tag` in the map `arg`. */
	CONSUME, /* Says that all that the victim has sent is read. */
	VERBS
};

/* What a packet can bring. */
enum file {
	NO_FILE,
	SEGMENT,
	BELL,
	WAKE,
	HEAP,
	UNSEALED,
	WRITE_SEALED,
	PIPE,
	FILES
};

struct packet {
	struct weft_shm_packet hello;
	uint8_t files[4];
};

struct command_fields {
	uint64_t claim, wanted, count, spans[2][2];
	struct weft_mem_handle handle;
};

/* The segment that the victim writes to, or NULL before its hello. */
struct weft_shm_segment *victims_segment(void);
void forget_victim(void);

static inline struct weft_shm_cell cell_for(uint8_t kind, uint8_t slot, struct weft_header header)
{
	return (struct weft_shm_cell){WEFT_SHM_WORD(UINT32_MAX, kind, 0, slot),
				      header.tag,
				      header.imm,
				      .length = header.length,
				      .token = header.token,
				      .flags = header.flags};
}

static inline void add_packet(unsigned socket, enum weft_shm_packet_kind kind, enum file first,
			      enum file second)
{
	struct packet packet = {
		{WEFT_SHM_MAGIC, WEFT_SHM_VERSION,
		 .segment_address = ARENA_AT - offsetof(struct weft_shm_segment, cookie),
		 .serial = 1, .kind = kind},
		{first, second}};

	STEP_WITH(PACKET, socket, sizeof(packet.hello), &packet);
}

static inline void add_cell(uint8_t kind, uint8_t slot, struct weft_header header)
{
	struct weft_shm_cell cell = cell_for(kind, slot, header);

	STEP_WITH(CELL, 0, 0, &cell);
}

#endif
