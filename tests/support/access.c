#include "access.h"

#include <stdio.h>
#include <sys/mman.h>

#include "system_calls.h"

struct setup setup;

void open_heap(struct rank *me)
{
	void *memory;

	(void)me;
	check_ok(weft_mem_alloc(MIB, &memory));
	check_ok(weft_mem_free(memory));
}

void run_setups(void (*body)(struct rank *me), struct plan plan, bool self_too)
{
	if (!plan.before_open)
		plan.before_open = open_heap;
	for (int i = 0; i < (self_too ? 4 : 2); i++) {
		setup = (struct setup){.mapped = i & 1, .self = i & 2};
		if (setup.self)
			plan.ranks = 1;
		printf("on %s memory%s\n", setup.mapped ? "mappable" : "ordinary",
		       setup.self ? ", to itself" : "");
		run_ranks(body, plan);
	}
}

bool is_mapped_path(void)
{
	return setup.self || (setup.mapped && !strcmp(profile()->transport, "shm"));
}

void *region_memory(size_t size)
{
	void *memory = blank(size), *mapped;

	if (!setup.mapped)
		return memory;
	check_ok(weft_mem_alloc(size + 1, &mapped));
	memcpy(mapped, memory, size + 1);
	free(memory);
	return mapped;
}

void free_region_memory(void *memory)
{
	if (setup.mapped)
		check_ok(weft_mem_free(memory));
	else
		free(memory);
}

uint64_t from_target(struct rank *me, uint64_t value)
{
	if (is_target(me))
		*shared_word(me) = value;
	barrier(me);
	value = *shared_word(me);
	barrier(me);
	return value;
}

struct target open_target(struct rank *me, struct weft_region_opts opts)
{
	struct target target = {.size = opts.length, .peer = me->peers[me->count > 1]};

	if (is_target(me)) {
		if (!opts.start)
			opts.start = target.memory = region_memory(opts.length);
		check_ok(weft_region_register(me->endpoint, &opts, &target.key));
	}
	target.key = from_target(me, target.key);
	if (opts.flags & WEFT_REGION_VIRTUAL)
		target.start = from_target(me, (uintptr_t)opts.start);
	return target;
}

void deregister(struct rank *me, uint64_t key)
{
	struct op op = {0};

	check_ok(weft_region_deregister(me->endpoint, key, NULL, &op));
	check_ok(await(me, &op));
	check_equal(op.done.flags, WEFT_DEREGISTERED);
	check(op.done.tag == key);
}

void close_target(struct rank *me, struct target *target)
{
	barrier(me);
	if (is_target(me)) {
		deregister(me, target->key);
		free_region_memory(target->memory);
	}
	target->memory = NULL;
	barrier(me);
}

static void post(struct rank *me, struct op *op, const struct target *target, struct weft_rma rma,
		 struct iovec iov, bool writing)
{
	if (!rma.iov) {
		rma.iov = &iov;
		rma.iov_count = 1;
	}
	rma.peer = target->peer;
	rma.key = target->key;
	rma.address += target->start;
	rma.context = op;
	*op = (struct op){0};
	check_ok(writing ? weft_writemsg(me->endpoint, &rma) : weft_readmsg(me->endpoint, &rma));
}

void post_write(struct rank *me, struct op *op, const struct target *target, struct weft_rma rma,
		const void *buffer, size_t size)
{
	post(me, op, target, rma, (struct iovec){(void *)buffer, size}, true);
}

void post_read(struct rank *me, struct op *op, const struct target *target, struct weft_rma rma,
	       void *buffer, size_t size)
{
	post(me, op, target, rma, (struct iovec){buffer, size}, false);
}

void post_atomic(struct rank *me, struct op *op, const struct target *target,
		 struct weft_atomic atomic)
{
	atomic.peer = target->peer;
	atomic.key = target->key;
	atomic.address += target->start;
	atomic.context = op;
	*op = (struct op){0};
	check_ok(weft_atomicmsg(me->endpoint, &atomic));
}

int write_at(struct rank *me, const struct target *target, uint64_t offset, const void *buffer,
	     size_t size)
{
	struct op op = {0};

	check_ok(weft_write(me->endpoint, target->peer, buffer, size, target->key,
			    target->start + offset, &op));
	return await(me, &op);
}

int read_at(struct rank *me, const struct target *target, uint64_t offset, void *buffer,
	    size_t size)
{
	struct op op = {0};

	check_ok(weft_read(me->endpoint, target->peer, buffer, size, target->key,
			   target->start + offset, &op));
	return await(me, &op);
}

int apply(struct rank *me, const struct target *target, struct weft_atomic atomic)
{
	struct op op;

	post_atomic(me, &op, target, atomic);
	return await(me, &op);
}

int flush(struct rank *me, weft_peer_id peer)
{
	struct op op = {0};

	check_ok(weft_flush(me->endpoint, peer, &op));
	await(me, &op);
	check_equal(op.done.flags, WEFT_FLUSHED);
	return op.done.status;
}

void *map_secret(size_t size)
{
	int fd = (int)syscall(SYS_memfd_secret, 0);
	void *memory = fd < 0 || ftruncate(fd, (off_t)size)
			       ? MAP_FAILED
			       : mmap(NULL, size, PROT_READ | PROT_WRITE, MAP_SHARED, fd, 0);

	if (memory == MAP_FAILED)
		skip_ranks("this host has no memfd_secret()");
	close(fd);
	return memory;
}
