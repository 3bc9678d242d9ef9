/*
 * All that two processes share. docs/wire-formats.md explains it. A change here is a new version,
 * unless it is an addition with a feature bit. The other process can write any field at any time,
 * so each is read once and then checked.
 */
#ifndef WEFT_SHM_LAYOUT_H
#define WEFT_SHM_LAYOUT_H

#include <errno.h>
#include <stdatomic.h>
#include <stdint.h>

#include "mem/segment.h"
#include "mem/vmm.h"
#include "shm/cells.h"

#define WEFT_SHM_MAGIC UINT32_C(0x74666577) /* "weft" */
#define WEFT_SHM_VERSION 2

#define WEFT_SHM_CELLS 256
/* Larger than a core's own caches, which a line has therefore left before it is written again. */
#define WEFT_SHM_POOL_SIZE (2048U * 1024)
/* The payloads that one link may have unread. */
#define WEFT_SHM_WINDOW (1152U * 1024)
#define WEFT_SHM_BELL_GROUPS 64
#define WEFT_SHM_GATES 1024

#define WEFT_SHM_EAGER_MAX (16U * 1024)
#define WEFT_SHM_CREDIT (1024U * 1024)

/* In a hello's features, above the bits of enum weft_feature. */
#define WEFT_SHM_FEATURE_EXTENTS (UINT32_C(1) << 16)

/* Two lines, because processors fetch lines in pairs. */
#define WEFT_SHM_APART _Alignas(128)

/* A descriptor that is optional stays behind when too many are in flight; `file` then names it. */
enum weft_shm_packet_kind {
	WEFT_SHM_HELLO,        /* Each side's first. Optionally brings its segment. */
	WEFT_SHM_MAPPED,       /* We have opened your segment through /proc. */
	WEFT_SHM_WANT_SEGMENT, /* We cannot open your segment through /proc. */
	WEFT_SHM_WANT_HEAP,    /* We cannot open your heap through /proc. */
	WEFT_SHM_SEGMENT,      /* Brings the segment that was asked for. */
	WEFT_SHM_BELL,         /* Brings the commons, and an eventfd to use instead of nudges. */
	WEFT_SHM_HEAP, /* Comes before the first handle into the heap. Optionally brings that. */
	/* These follow a handle of the kind WEFT_MEM_VMM. One request is open at a time. */
	WEFT_SHM_WANT_EXTENTS,
	WEFT_SHM_EXTENT,      /* Brings the next one. */
	WEFT_SHM_EXTENTS_END, /* No more come for this request. */
	WEFT_SHM_PACKET_KINDS
};

struct weft_shm_wanted {
	uint64_t base, size; /* As in the handle. */
	uint64_t offset;     /* Of the first extent to send. */
};

struct weft_shm_packet {
	uint32_t magic; /* These two keep their place in every version. */
	uint32_t version;
	uint64_t from;
	uint64_t to;
	uint64_t segment_address; /* In the sender's own memory. */
	uint64_t cookie;
	uint64_t serial; /* Of the sender's link. */
	uint32_t features;
	uint16_t bell_group;
	uint16_t kind;
	union {
		struct weft_file_name file;
		struct weft_shm_wanted wanted;
		struct weft_extent extent;
		uint64_t error; /* At the end of extents: the errno for which none came, or 0. */
	};
};

/*
 * A packet of one byte: 0 only wakes the other side. Anything else is a goodbye: an errno that says
 * why the socket is about to close, so that one which closes without it has lost its process.
 */
#define WEFT_SHM_NUDGE 0
/* The goodbye when both sides have dialled, and the link lives on in the other socket. */
#define WEFT_SHM_MOVED EALREADY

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
	uint8_t spill[WEFT_SHM_WINDOW]; /* Payloads that are not in the owner's bulk pool. */

	/* Rarely written. */
	uint64_t cookie; /* Read by single copy, to prove that a pid is still the owner's. */
	uint64_t probe;  /* Written by single copy, to find out whether that is allowed. */
	_Atomic uint32_t goodbye; /* The errno with which the owner ended the link. */
	_Atomic uint32_t reader_methods;
	_Atomic uint32_t reader_has_pool;
	_Atomic uint32_t armed; /* The reader sets it; the owner clears it and rings. */
	/* The serial of the reader's link. Whichever side pairs the two links first sets it. */
	_Atomic uint64_t partner;
	_Atomic uint32_t reader_polls; /* It finds a cell even if nobody rings. */

	WEFT_SHM_APART _Atomic uint64_t consumed; /* The reader's: payload bytes << 32 | cells. */
	WEFT_SHM_APART _Atomic uint32_t
		accesses_ended; /* The owner counts slices written, closed gates left. */

	WEFT_SHM_APART struct weft_shm_cell cells[WEFT_SHM_CELLS];
	/* The return queue. An entry is a kind, a command's slot and an errno. */
	WEFT_SHM_APART _Atomic uint64_t returns[WEFT_SHM_RETURNS];
	struct weft_shm_command commands[WEFT_SHM_COMMANDS];
	WEFT_SHM_APART _Atomic uint64_t help_gate; /* For the owner's revocable requests. */
	WEFT_SHM_APART _Atomic uint64_t gates[WEFT_SHM_GATES]; /* To the owner's regions. */
	/* By the number in a deferred RTS: a mark of its token, once the owner has withdrawn it. */
	_Atomic uint32_t withdrawals[WEFT_SHM_WITHDRAWALS];
};

/* Peers ring it, so that quiet ones need not be polled. */
struct weft_shm_bell {
	_Atomic uint64_t rung;     /* A bit for each group of links. */
	_Atomic uint32_t sleeping; /* Whoever rings then writes to the eventfd too. */
};

/* What an endpoint shares with all its peers. They map the pool read-only. */
struct weft_shm_commons {
	uint8_t pool[WEFT_SHM_POOL_SIZE];
	struct weft_shm_bell bell;
};

#endif
