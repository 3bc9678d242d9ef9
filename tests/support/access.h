/* Tests of RMA. Rank 0 accesses a region of rank 1's, or one of its own. */
#ifndef TESTS_ACCESS_H
#define TESTS_ACCESS_H

#include "ranks.h"

#define READ_WRITE (WEFT_REGION_READ | WEFT_REGION_WRITE)

/* How the present run of an ACCESS_TEST is set up. */
extern struct setup {
	bool mapped; /* Regions are from weft_mem_alloc(), and not from malloc(). */
	bool self;   /* There is one rank, which is its own target. */
} setup;

/* For before_open: the heap's descriptor lasts as long as the process, and is no leak. */
void open_heap(struct rank *me);

void run_setups(void (*body)(struct rank *me), struct plan plan, bool self_too);

#define ACCESS_TEST_IN(self_too, name, ...)                                                        \
	static void name##_body(struct rank *me);                                                  \
	TEST(name)                                                                                 \
	{                                                                                          \
		run_setups(name##_body, (struct plan){__VA_ARGS__}, self_too);                     \
	}                                                                                          \
	static void name##_body(struct rank *me)

/* Runs on both kinds of memory. The first does so towards the endpoint itself too. */
#define ACCESS_TEST(name, ...) ACCESS_TEST_IN(true, name, __VA_ARGS__)
#define REMOTE_ACCESS_TEST(name, ...) ACCESS_TEST_IN(false, name, __VA_ARGS__)

/* A region of the target rank, as every rank knows it. */
struct target {
	char *memory; /* At the target only. */
	size_t size;
	weft_peer_id peer;
	uint64_t key;
	uint64_t start; /* The address of its first byte, as peers name it. */
};

static inline bool is_target(const struct rank *me)
{
	return me->id == (me->count > 1);
}

static inline bool is_initiator(const struct rank *me)
{
	return me->id == 0;
}

/* Memory of the present setup's kind, which is blank. */
void *region_memory(size_t size);
void free_region_memory(void *memory);

/* The target's value, in every rank. They make progress meanwhile. */
uint64_t from_target(struct rank *me, uint64_t value);
/* All ranks call these. The first makes blank memory, unless the options have a start. */
struct target open_target(struct rank *me, struct weft_region_opts opts);
void close_target(struct rank *me, struct target *target);
void deregister(struct rank *me, uint64_t key);

/* Post to @target at the offset rma.address, and check that the post is accepted. */
void post_write(struct rank *me, struct op *op, const struct target *target, struct weft_rma rma,
		const void *buffer, size_t size);
void post_read(struct rank *me, struct op *op, const struct target *target, struct weft_rma rma,
	       void *buffer, size_t size);
void post_atomic(struct rank *me, struct op *op, const struct target *target,
		 struct weft_atomic atomic);

/* The same, and wait. They return the status. */
int write_at(struct rank *me, const struct target *target, uint64_t offset, const void *buffer,
	     size_t size);
int read_at(struct rank *me, const struct target *target, uint64_t offset, void *buffer,
	    size_t size);
int apply(struct rank *me, const struct target *target, struct weft_atomic atomic);
int flush(struct rank *me, weft_peer_id peer);

/* Do accesses in the present setup end as loads and stores? */
bool is_mapped_path(void);

/* Memory that the CPU reaches and the kernel refuses to pin. Skips where the host has none. */
void *map_secret(size_t size);

#endif
