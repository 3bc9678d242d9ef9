/* The part of the shared layout that the protocols write: cells and commands. */
#ifndef WEFT_SHM_CELLS_H
#define WEFT_SHM_CELLS_H

#include <stdatomic.h>
#include <stdbool.h>
#include <stdint.h>

#include "mem/handle.h"

#define WEFT_SHM_COMMANDS 144
/* The rest are kept for messages that a receive has matched, so those never wait for others. */
#define WEFT_SHM_UNASKED_COMMANDS 128
/* A lent command draws at most one request, and its return. */
#define WEFT_SHM_RETURNS 512
#define WEFT_SHM_WITHDRAWALS 16384
#define WEFT_SHM_IOV_MAX 16
#define WEFT_SHM_INLINE_MAX 104

/* The kind of a cell, or of an entry in the return queue. */
enum weft_shm_kind {
	/* These start a message. They are also the tallies of their protocols. */
	WEFT_SHM_INLINE,
	WEFT_SHM_INJECT,
	WEFT_SHM_IOV, /* In the return queue, this and IPC ask the sender to write slices too. */
	WEFT_SHM_SAR,
	WEFT_SHM_IPC,
	WEFT_SHM_DEFERRED,
	WEFT_SHM_PUSH, /* Its first byte is the kind to fall back to. */

	WEFT_SHM_CONTROL, /* A CTS, a STOP or a WITHDRAW. */
	WEFT_SHM_CHUNK,   /* DATA. */
	WEFT_SHM_PUSHED,  /* The next bytes of the last PUSH. */
	WEFT_SHM_LEND,    /* A command for the receive `tag`, whose message was deferred. */
	WEFT_SHM_DROP,    /* Unmap: base `tag` (0 is all), generation `imm`, kind `length`. */
	WEFT_SHM_CELL_KINDS,

	WEFT_SHM_RETURN = 0xff /* The command is back, and its send ends with the errno. */
};

/* Is it a protocol that works on a lent command alone? */
static inline bool weft_shm_is_lender(uint8_t kind)
{
	return kind >= WEFT_SHM_IOV && kind <= WEFT_SHM_IPC;
}

static inline bool weft_shm_has_payload(uint8_t kind)
{
	return kind == WEFT_SHM_INJECT || kind == WEFT_SHM_CHUNK || kind == WEFT_SHM_PUSHED;
}

/*
 * The word that publishes a cell or a return. Its low half is the entry's position in its ring,
 * plus one. Above that come three bytes.
 */
#define WEFT_SHM_WORD(position, kind, first, second)                                               \
	((uint32_t)((position) + 1) | (uint64_t)(kind) << 32 | (uint64_t)(first) << 40 |           \
	 (uint64_t)(second) << 48)
#define WEFT_SHM_WORD_IS_AT(word, position) ((uint32_t)(word) == (uint32_t)((position) + 1))
#define WEFT_SHM_WORD_KIND(word) ((uint8_t)((word) >> 32))
#define WEFT_SHM_WORD_FIRST(word) ((uint8_t)((word) >> 40))
#define WEFT_SHM_WORD_SECOND(word) ((uint8_t)((word) >> 48))

/* In the top byte of a RETURN: the message came by its pushed chunks. */
#define WEFT_SHM_WORD_WAS_PUSHED (UINT64_C(1) << 56)
/* Or it was borrowed. With the second bit too, its view and its send last until a STOP. */
#define WEFT_SHM_WORD_WAS_BORROWED (UINT64_C(1) << 57)
#define WEFT_SHM_WORD_IS_VIEWED (UINT64_C(1) << 58)

/* A payload's place is an offset: with this bit into the bulk pool, or else into the spill area. */
#define WEFT_SHM_IN_POOL (UINT32_C(1) << 31)

/* Two lines, which processors fetch together. Up to 40 bytes of payload need only the first. */
struct weft_shm_cell {
	/* Its bytes are the kind, then flags and length if inline, or else subkind and slot. */
	_Alignas(128) _Atomic uint64_t word;
	volatile uint64_t tag;
	volatile uint64_t imm;
	union {
		uint8_t payload[WEFT_SHM_INLINE_MAX];
		struct {
			volatile uint64_t length;
			volatile uint64_t token;
			_Atomic uint32_t place;
			volatile uint32_t flags;
		};
	};
};

/* A command's claim word: slices from FRONT up to BACK are unclaimed. */
#define WEFT_SHM_CLAIM_FRONT(claim) ((claim)&0xfffffff)
#define WEFT_SHM_CLAIM_BACK(claim) ((claim) >> 28 & 0xfffffff)
#define WEFT_SHM_CLAIM_ONE_FRONT UINT64_C(1)
#define WEFT_SHM_CLAIM_ONE_BACK (UINT64_C(1) << 28)
#define WEFT_SHM_CLAIM_WRITING (UINT64_C(1) << 56)     /* The sender writes slice BACK. */
#define WEFT_SHM_CLAIM_STOPPED (UINT64_C(1) << 57)     /* The sender may claim no more. */
#define WEFT_SHM_CLAIM_WITHDRAWN (UINT64_C(1) << 58)   /* The sender's buffer may have changed. */
#define WEFT_SHM_CLAIM_FINISHED (UINT64_C(1) << 59)    /* The receiver has it all. */
#define WEFT_SHM_CLAIM_FALLEN_BACK (UINT64_C(1) << 60) /* It drops pushed chunks. */
#define WEFT_SHM_CLAIM_BORROWED (UINT64_C(1) << 61)    /* It has a view instead. */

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

_Static_assert(sizeof(struct weft_shm_cell) == 128, "an inline message fills a cell");

#endif
