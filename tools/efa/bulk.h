/* Large transfers between two processes, over endpoints of their own. Both ranks make each call. */
#ifndef TOOLS_EFA_BULK_H
#define TOOLS_EFA_BULK_H

#include "bench.h"

/* Transfers in flight. Each has its own part of the pool. */
#define BULK_WINDOW 4

enum bulk_memory {
	BULK_REGISTERED,
	BULK_MALLOC, /* For messages only. */
	BULK_GPU
};

/* Rank 0 sends, writes or reads. */
enum bulk_kind {
	BULK_MESSAGES,
	BULK_WRITES,
	BULK_READS,
	BULK_KINDS
};

/* The names of an endpoint's devices, in the order of its rails. */
struct devices {
	char names[16][64];
	unsigned count;
};

struct bulk {
	struct team *team;
	struct node node;
	enum bulk_memory memory;
	size_t size; /* Of one transfer: a multiple of BULK_PAGE. */
	char *pool;
	uint64_t key;       /* Of the other's pool. */
	uint32_t *pages[2]; /* Of each rank, for all the window's batches in turn. */
	enum bulk_kind kind;
	uint64_t seed;
	uint64_t count, posted, start_ns;
	const char *protocol;
};

struct devices devices_of(struct weft_endpoint *endpoint);
const char *bulk_kind_name(enum bulk_kind kind);
bool is_simulated(void);

/* @bulk has its team, memory and size. Returns once both pools are registered. */
void bulk_open(struct bulk *bulk, const struct devices *devices, unsigned rails);
void bulk_close(struct bulk *bulk);
struct weft_peer_info bulk_peer(const struct bulk *bulk);
/* Writes are measured only where the devices have them. */
bool bulk_can(const struct bulk *bulk, enum bulk_kind kind);

/* Puts new bytes in the source, and clears the destination. */
void bulk_prepare(struct bulk *bulk, enum bulk_kind kind);
/* Posts the first window of @count transfers. */
void bulk_start(struct bulk *bulk, uint64_t count);
/* Posts the rest as those end. Returns the nanoseconds from the start until both sides are done. */
uint64_t bulk_finish(struct bulk *bulk);
/* After a window or more: dies unless every byte of the destination is right. */
void bulk_verify(const struct bulk *bulk);

/* Valid in rank 0. */
struct bulk_result {
	double bytes_per_s;
	uint64_t staged_bytes; /* Those that went in packets, and not by RDMA. */
};

/* All of those: a warm-up, and then at least a window, for about @duration_ns. */
struct bulk_result bulk_measure(struct bulk *bulk, enum bulk_kind kind, uint64_t duration_ns);

/* rails.c: the second table of `weft bench efa`. @node's devices carry host memory. */
void measure_rails(const struct bench_options *options, struct team *team, struct node *node);

#endif
