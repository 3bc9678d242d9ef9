/*
 * All that two processes share. docs/wire-formats.md explains it. Any change here is a new version.
 * The other process can write any field at any time, so each is read once and then checked.
 */
#ifndef WEFT_SHM_LAYOUT_H
#define WEFT_SHM_LAYOUT_H

#include <errno.h>
#include <stdatomic.h>
#include <stdint.h>

#define WEFT_SHM_MAGIC UINT32_C(0x74666577) /* "weft" */
#define WEFT_SHM_VERSION 1

#define WEFT_SHM_CELLS 256
#define WEFT_SHM_COMMANDS 128
/* A lent command draws at most one request from each protocol, and its return. */
#define WEFT_SHM_NOTICES (4 * WEFT_SHM_COMMANDS)
#define WEFT_SHM_DATA_SIZE (256U * 1024)
#define WEFT_SHM_IOV_MAX 16
#define WEFT_SHM_BELL_GROUPS 64
#define WEFT_SHM_GATES 1024

#define WEFT_SHM_INLINE_MAX 40
#define WEFT_SHM_EAGER_MAX (16U * 1024)
#define WEFT_SHM_WINDOW (1024U * 1024)

/* Two lines, because processors fetch lines in pairs. */
#define WEFT_SHM_APART _Alignas(128)

/* Each side's first message on a socket. It brings a segment, a bell and an eventfd. */
struct weft_shm_hello {
	uint32_t magic; /* These two keep their place in every version. */
	uint32_t version;
	uint64_t from;
	uint64_t to;
	uint64_t segment_address; /* In the sender's own memory. */
	uint64_t cookie;
	uint64_t bell_group;
};

/*
 * A packet of one byte: 0 only wakes the other side. Anything else is an errno that says why the
 * socket is about to close, so that one which closes without it has lost its process.
 */
#define WEFT_SHM_NUDGE 0
#define WEFT_SHM_MOVED                                                                             \
	EALREADY /* Both sides dialled, and the link lives on in the other socket.                 \
		  */

/* A packet of two bytes brings the memfd of its sender's heap, before the first handle into that.
 */
#define WEFT_SHM_HEAP_PACKET_SIZE 2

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

enum weft_shm_memory {
	WEFT_SHM_MEMFD,
	WEFT_SHM_CUDA,
	WEFT_SHM_MEMORY_KINDS
};

/* What it takes to map an allocation. A reader copies it whole, and then checks it. */
struct weft_shm_handle {
	uint64_t kind;
	uint64_t base; /* In its owner's address space. */
	uint64_t size;
	uint64_t generation;
	union {
		uint64_t offset; /* In the owner's heap. */
		uint8_t ipc[64];
	};
};

/* Lent to the receiver with a large message, and given back through the return queue. */
struct weft_shm_command {
	_Alignas(64) _Atomic uint64_t claim;
	volatile uint64_t wanted; /* How much the receiver takes. */
	struct weft_shm_buffers source;
	struct weft_shm_buffers target;
	struct weft_shm_handle source_handle, target_handle; /* With ipc. */
};

/* What a reader that has stopped polling wants to be told about. */
enum weft_shm_interest {
	WEFT_SHM_WANTS_NEWS = 1 << 0,
	WEFT_SHM_WANTS_ROOM = 1 << 1,
	WEFT_SHM_WANTS_WAKE = 1 << 2 /* By the eventfd, whatever the bell says. */
};

enum weft_shm_method {
	WEFT_SHM_READS = 1 << 0,
	WEFT_SHM_WRITES = 1 << 1,
	WEFT_SHM_PROBED = 1 << 2
};

/* One direction of one pair. Its owner creates it and sends through it; the other is the reader. */
struct weft_shm_segment {
	/* Rarely written. */
	uint64_t cookie; /* Read by single copy, to prove that a pid is still the owner's. */
	uint64_t probe;  /* Written by single copy, to find out whether that is allowed. */
	_Atomic uint32_t farewell; /* The errno with which the owner ended the link. */
	_Atomic uint32_t reader_methods;
	_Atomic uint32_t armed; /* The reader sets it; the owner clears it and rings. */

	WEFT_SHM_APART _Atomic uint64_t consumed; /* The reader's: cells, under data bytes. */
	WEFT_SHM_APART _Atomic uint32_t
		settled; /* The owner's: its slices, and closed gates left. */

	/* The return queue. A notice is a kind, a command's slot and an errno. */
	WEFT_SHM_APART _Atomic uint64_t notices[WEFT_SHM_NOTICES];
	WEFT_SHM_APART struct weft_shm_cell cells[WEFT_SHM_CELLS];
	struct weft_shm_command commands[WEFT_SHM_COMMANDS];
	WEFT_SHM_APART _Atomic uint64_t gates[WEFT_SHM_GATES]; /* To the owner's regions. */
	_Alignas(4096) uint8_t data[WEFT_SHM_DATA_SIZE];
};

/* One for each endpoint, shared with all its peers, so that quiet ones need not be polled. */
struct weft_shm_bell {
	_Atomic uint64_t rung;     /* A bit for each group of links. */
	_Atomic uint32_t sleeping; /* Whoever rings then writes to the eventfd too. */
};

_Static_assert(sizeof(struct weft_shm_cell) == 64, "a small message is one cache line");

#endif
