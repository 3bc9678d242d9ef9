/* Large RMA that goes straight from and into the users' memory. */
#include <sys/mman.h>

#include "pages.h"

#define TCP "transports=tcp"
/* More than the kernel holds for a reader that does not read. */
#define SIZE (48 * MIB)

static struct target open_known_target(struct rank *me, void *start)
{
	struct target target =
		open_target(me, (struct weft_region_opts){start, SIZE, .flags = READ_WRITE});
	struct op op;

	if (is_initiator(me)) {
		post_batch(me, &op, &target, (struct weft_rma){0}, &(struct weft_batch_opts){0},
			   true);
		check_ok(await(me, &op));
	}
	barrier(me);
	barrier_without_progress(me);
	return target;
}

static void check_blank_or_pattern(const char *memory)
{
	char *pattern = patterned(SIZE, 1);

	for (size_t at = 0; at < SIZE; at += 4 * KIB)
		check(is_blank(memory + at, 4 * KIB) ||
		      !memcmp(memory + at, pattern + at, 4 * KIB));
	free(pattern);
}

RANKS_TEST(a_write_that_is_cancelled_in_mid_frame_lands_no_other_bytes, .settings = TCP)
{
	struct target target = open_known_target(me, NULL);
	char *data = patterned(SIZE, 1);
	struct op op;

	if (is_initiator(me)) {
		post_write(me, &op, &target, (struct weft_rma){0}, data, SIZE);
		settle(me);
		check_ok(weft_cancel(me->endpoint, &op, 0));
		check_equal(await(me, &op), -ECANCELED);
		check_text(op.done.protocol, "tcp-direct");
		memset(data, 0, SIZE);
	}
	barrier_without_progress(me);
	check(!is_initiator(me) || !flush(me, target.peer));
	barrier(me);
	if (is_target(me)) {
		check(has_pattern(target.memory, MIB, 1));
		check_blank_or_pattern(target.memory);
	}
	close_target(me, &target);
	free(data);
}

RANKS_TEST(a_region_that_goes_in_mid_reply_is_read_no_more, .settings = TCP)
{
	char *data = is_target(me) ? patterned(SIZE, 1) : blank(SIZE);
	struct target target = open_known_target(me, data);
	struct op op;

	if (is_initiator(me)) {
		post_read(me, &op, &target, (struct weft_rma){0}, data, SIZE);
		for (int turn = 0; turn < 8; turn++)
			pump(me, 0);
	}
	barrier_without_progress(me);
	if (is_target(me)) {
		settle(me);
		deregister(me, target.key);
		memset(data, 0, SIZE);
	}
	barrier_without_progress(me);
	check(!is_initiator(me) || await(me, &op) == -ENOKEY);
	barrier(me);
	if (is_initiator(me))
		check_blank_or_pattern(data);
	free(data);
}

/* Each side's memory has a hole, at its own place. */
RANKS_TEST(a_buffer_that_the_kernel_refuses_fails_only_its_access, .settings = TCP)
{
	char *memory = mmap(NULL, SIZE, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
	struct target target = open_known_target(me, memory);
	struct op ops[2];

	check_ok(mprotect(memory + (size_t)me->id * MIB + MIB / 2, 64 * KIB, PROT_NONE));
	barrier(me);
	for (size_t at = 0; is_initiator(me) && at < 3 * MIB; at += MIB) {
		check_equal(write_at(me, &target, at, memory + at, MIB),
			    at < 2 * MIB ? -EFAULT : 0);
		check_equal(read_at(me, &target, at, memory + at, MIB), at < 2 * MIB ? -EFAULT : 0);
	}
	barrier(me);
	/* Nor does the hole crash a cancel, in a frame that is void or has not begun. */
	for (size_t i = 0; is_initiator(me) && i < COUNT(ops); i++)
		post_write(me, &ops[i], &target, (struct weft_rma){0}, memory + MIB / 2, MIB);
	for (size_t i = 0; is_initiator(me) && i < COUNT(ops); i++) {
		pump(me, 0);
		check_ok(weft_cancel(me->endpoint, &ops[i], 0));
	}
	for (size_t i = 0; is_initiator(me) && i < COUNT(ops); i++)
		check(await(me, &ops[i]) == -ECANCELED || ops[i].done.status == -EFAULT);
	close_target(me, &target);
	check_ok(munmap(memory, SIZE));
}
