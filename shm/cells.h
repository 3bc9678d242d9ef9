/* The part of the shared layout that the protocols write: cells and commands. */
#ifndef WEFT_SHM_CELLS_H
#define WEFT_SHM_CELLS_H

#include <stdatomic.h>
#include <stdint.h>

#include "mem/handle.h"

#define WEFT_SHM_COMMANDS 128
/* A lent command draws at most one request from each protocol, and its return. */
#define WEFT_SHM_RETURNS (4 * WEFT_SHM_COMMANDS)
#define WEFT_SHM_IOV_MAX 16
#define WEFT_SHM_INLINE_MAX 40

enum weft_shm_protocol_id {
	WEFT_SHM_INLINE,
	WEFT_SHM_INJECT,
	WEFT_SHM_IOV,
	WEFT_SHM_SAR,
	WEFT_SHM_IPC,
	WEFT_SHM_PROTOCOLS,

	/* Cells that start no message. */
	WEFT_SHM_CHUNK = 0x80,
	WEFT_SHM_SWEEP = 0x81,
	WEFT_SHM_DROP = 0x82, /* Unmap: base `tag` (0 is all), generation `imm`, kind `length`. */
	/* A notice that is no protocol's request. */
	WEFT_SHM_RETURN = 0xff
};

/*
 * The word that publishes a cell or a notice. Its low half is the entry's position in its ring,
 * plus one. Above that come three bytes.
 */
#define WEFT_SHM_WORD(position, kind, first, second)                                               \
	((uint32_t)((position) + 1) | (uint64_t)(kind) << 32 | (uint64_t)(first) << 40 |           \
	 (uint64_t)(second) << 48)
#define WEFT_SHM_WORD_IS_AT(word, position) ((uint32_t)(word) == (uint32_t)((position) + 1))
#define WEFT_SHM_WORD_KIND(word) ((uint8_t)((word) >> 32))
#define WEFT_SHM_WORD_FIRST(word) ((uint8_t)((word) >> 40))
#define WEFT_SHM_WORD_SECOND(word) ((uint8_t)((word) >> 48))

struct weft_shm_cell {
	_Atomic uint64_t
		word; /* Kind; then an inline message's flags and length, or 0 and a slot. */
	volatile uint64_t tag;
	volatile uint64_t imm;
	union {
		uint8_t payload[WEFT_SHM_INLINE_MAX];
		struct {
			volatile uint64_t length;
			volatile uint64_t token;
			volatile uint32_t data_position;
			volatile uint32_t flags;
		};
	};
};

/* A command's claim word: slices from FRONT up to BACK are nobody's yet. */
#define WEFT_SHM_CLAIM_FRONT(claim) ((claim)&0xfffffff)
#define WEFT_SHM_CLAIM_BACK(claim) ((claim) >> 28 & 0xfffffff)
#define WEFT_SHM_CLAIM_ONE_FRONT UINT64_C(1)
#define WEFT_SHM_CLAIM_ONE_BACK (UINT64_C(1) << 28)
#define WEFT_SHM_CLAIM_WRITING (UINT64_C(1) << 56)   /* The sender writes slice BACK. */
#define WEFT_SHM_CLAIM_STOPPED (UINT64_C(1) << 57)   /* The sender may claim no more. */
#define WEFT_SHM_CLAIM_WITHDRAWN (UINT64_C(1) << 58) /* The sender's buffer may have changed. */
#define WEFT_SHM_CLAIM_FINISHED (UINT64_C(1) << 59)  /* The receiver has it all. */

struct weft_shm_buffers {
	volatile uint64_t count;
	struct {
		volatile uint64_t address;
		volatile uint64_t length;
	} at[WEFT_SHM_IOV_MAX];
};

/* Lent to the receiver with a large message, and given back through the return queue. */
struct weft_shm_command {
	_Alignas(64) _Atomic uint64_t claim;
	volatile uint64_t wanted; /* How much the receiver takes. */
	struct weft_shm_buffers source;
	struct weft_shm_buffers target;
	struct weft_mem_handle source_handle, target_handle; /* With ipc. */
};

_Static_assert(sizeof(struct weft_shm_cell) == 64, "a small message is one cache line");

#endif
