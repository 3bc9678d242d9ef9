/* Tests that run under weft-efasim, with each rank on a host of its own. */
#ifndef TESTS_EFA_SIMULATED_H
#define TESTS_EFA_SIMULATED_H

#include <stdio.h>
#include <time.h>

#include "access.h"
#include "weft_efasim.h"

/* One size for each protocol. */
static const size_t protocol_sizes[] = {8, SMALL, 20000, 100000, MIB};

/* A setting of this process's device. Faults apply at once, and the rest when it is next opened. */
static inline void set_device(const char *name, long value)
{
	char variable[64], text[32];

	snprintf(variable, sizeof(variable), "EFASIM_%s", name);
	snprintf(text, sizeof(text), "%ld", value);
	check_ok(setenv(variable, text, 1));
	check_ok(weft_efasim_reload());
}

/* The next @count requests of the kind @op fail with @status; with 0, all of them. */
static inline void fail_next(const char *op, int status, int count)
{
	check_ok(setenv("EFASIM_FAIL_OP", op, 1));
	set_device("FAIL_COUNT", count);
	set_device("FAIL", status);
}

static inline long long counted(const char *name)
{
	long long count = weft_efasim_count(name);

	check(count >= 0);
	return count;
}

static inline int host_of(int rank)
{
	return rank + 1;
}

static inline uint64_t now_ms(void)
{
	struct timespec now;

	clock_gettime(CLOCK_MONOTONIC, &now);
	return (uint64_t)now.tv_sec * 1000 + (uint64_t)now.tv_nsec / MS;
}

static inline void pump_for(struct rank *me, uint64_t ms)
{
	for (uint64_t end = now_ms() + ms; now_ms() < end;)
		pump(me, 1);
}

static inline void without_rdma(struct rank *me)
{
	(void)me;
	check_ok(setenv("EFASIM_PROFILE", "send", 1));
}

/* Rank 0 sends, and rank 1 receives. Returns the protocol that this rank saw. */
static inline const char *pass(struct rank *me, size_t size, uint64_t tag)
{
	void *buffer = patterned(size, tag);
	struct op op;

	if (me->id) {
		op.done = receive_pattern(me, me->other, size, tag);
	} else {
		post_send(me, &op, (struct weft_msg){.peer = me->other, .tag = tag}, buffer, size);
		check_ok(await(me, &op));
	}
	free(buffer);
	return op.done.protocol;
}

/* A target whose key the initiator has looked up, so that its accesses may use the device. */
static inline struct target open_known_target(struct rank *me, size_t size)
{
	struct target target =
		open_target(me, (struct weft_region_opts){.length = size, .flags = READ_WRITE});

	if (is_initiator(me))
		check_ok(read_at(me, &target, 0, NULL, 0));
	barrier(me);
	return target;
}

static inline bool can_write(struct rank *me)
{
	return info_of(me, me->other).self_copy & WEFT_COPY_WRITE;
}

static inline void need_rdma_write(struct rank *me)
{
	shake_hands(me);
	if (!can_write(me))
		skip_ranks("RDMA write needs rdma-core 46");
}

#endif
