/* Transfers that are longer than 32 bits can count. The quick form only keeps the test honest. */
#include <stdio.h>
#include <sys/mman.h>

#include "access.h"

/* No power of two is a multiple of it, so an offset that wraps finds other bytes. */
#define PERIOD (3 * MIB)
#define SEED 5
/* A sparse buffer has pages of its own on both sides of each multiple of the stride. */
#define STRIDE (32 * MIB)
#define OWN (64 * KIB)

static size_t length;

/* One period of memory, mapped again and again. What goes into it must repeat too. */
static char *map_sparse(void)
{
	char *start = mmap(NULL, length + PERIOD, PROT_NONE,
			   MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
	int fd = memfd_create("period", 0);

	check(start != MAP_FAILED && fd >= 0 && !ftruncate(fd, PERIOD));
	for (size_t at = 0; at < length; at += PERIOD)
		check(mmap(start + at, PERIOD, PROT_READ | PROT_WRITE,
			   MAP_SHARED | MAP_FIXED | MAP_POPULATE, fd, 0) != MAP_FAILED);
	close(fd);
	return start;
}

static char *map_source(void)
{
	char *start = map_sparse();

	fill_pattern(start, PERIOD, SEED);
	return start;
}

/* Only its own pages show a piece that never came. */
static char *map_destination(void)
{
	char *start = map_sparse();

	for (size_t at = 0; at < length; at += STRIDE)
		check(mmap(start + (at ? at - OWN : 0), 2 * OWN, PROT_READ | PROT_WRITE,
			   MAP_PRIVATE | MAP_ANONYMOUS | MAP_FIXED, -1, 0) != MAP_FAILED);
	return start;
}

static void unmap(char *start)
{
	check_ok(munmap(start, length + PERIOD));
}

static void check_arrived(const char *start)
{
	char *period = patterned(PERIOD, SEED);

	for (size_t at = 0; at < length; at += PERIOD)
		check_ok(memcmp(start + at, period, length - at < PERIOD ? length - at : PERIOD));
	check(period[length % PERIOD] && !start[length]);
	free(period);
}

static void check_whole(struct rank *me, struct op *op, const char *what)
{
	check_ok(await(me, op));
	check_equal(op->done.length, length);
	printf("%s %zu bytes by %s\n", what, length, op->done.protocol);
}

/* Rank 0 writes to rank 1, which sends all of it back. Then rank 0 reads it. */
static void go_round(struct rank *me)
{
	void *memory = NULL;
	struct op op;

	alarm(600);
	if (me->id && setup.mapped)
		check_ok(weft_mem_alloc(length + 1, &memory));
	else
		memory = me->id ? map_destination() : map_source();
	struct target target =
		open_target(me, (struct weft_region_opts){memory, length, .flags = READ_WRITE});

	if (!me->id) {
		post_write(me, &op, &target, (struct weft_rma){0}, memory, length);
		check_whole(me, &op, "wrote");
		unmap(memory);
	}
	barrier(me);
	if (me->id) {
		check_arrived(memory);
		post_send(me, &op, (struct weft_msg){.peer = me->other}, memory, length);
		check_whole(me, &op, "sent");
		close_target(me, &target);
		setup.mapped ? check_ok(weft_mem_free(memory)) : unmap(memory);
		return;
	}
	for (int reading = 0; reading < 2; reading++) {
		memory = map_destination();
		if (reading)
			post_read(me, &op, &target, (struct weft_rma){0}, memory, length);
		else
			post_recv(me, &op, (struct weft_msg){.peer = me->other}, memory, length);
		check_whole(me, &op, reading ? "read" : "received");
		check_arrived(memory);
		unmap(memory);
	}
	close_target(me, &target);
}

static void run(bool mapped)
{
	length = test_scale(STRIDE, 4096 * MIB) + 1;
	setup.mapped = mapped;
	run_ranks(go_round, (struct plan){.before_open = open_heap});
}

TEST(a_huge_buffer_is_written_sent_and_read)
{
	run(false);
}

TEST(a_huge_allocation_is_written_sent_and_read)
{
	if (strcmp(profile()->name, "shm") != 0) {
		printf("skipped: it takes real memory, and only differs where peers map it\n");
		skip();
	}
	if ((size_t)sysconf(_SC_PHYS_PAGES) * (size_t)getpagesize() < test_scale(0, 8192 * MIB)) {
		printf("skipped: this machine has less than 8 GiB of memory\n");
		skip();
	}
	run(true);
}
