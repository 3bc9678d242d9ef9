/* Buffers that the kernel or the NIC refuses. Rank 0 sends, or accesses rank 1's region. */
#include <signal.h>
#include <sys/mman.h>

#include "access.h"

#define SIZE (4 * MIB)
#define PATIENCE_SECONDS 20

enum flaw {
	INACCESSIBLE,
	READ_ONLY,
	CUT_SHORT /* A mapped file has lost its second half. */
};

static char *map_flawed(enum flaw flaw)
{
	static const int rights[] = {PROT_NONE, PROT_READ, PROT_READ | PROT_WRITE};
	int fd = memfd_create("flawed", MFD_CLOEXEC);

	check(fd >= 0);
	check_ok(ftruncate(fd, flaw == CUT_SHORT ? SIZE / 2 : SIZE));
	char *buffer = mmap(NULL, SIZE, rights[flaw], MAP_SHARED, fd, 0);

	check(buffer != MAP_FAILED);
	close(fd);
	return buffer;
}

/* cmocka would catch the crash, and go on with the next test inside this rank. */
static void end_on_crash_or_hang(void)
{
	signal(SIGSEGV, SIG_DFL);
	signal(SIGBUS, SIG_DFL);
	alarm(PATIENCE_SECONDS);
}

static void skip_if_the_cpu_copies(struct rank *me)
{
	const char *protocol = protocol_for(SIZE);

	if (!strcmp(protocol, "shm-sar") || !strcmp(protocol, "efa-long") ||
	    !strcmp(profile()->name, "tcp-tls"))
		skip_ranks("only the CPU copies here, so a bad buffer is an ordinary crash");
	shake_hands(me);
	if (!strcmp(protocol, "shm-iov") && !info_of(me, me->other).self_copy)
		skip_ranks("this host forbids single copy");
}

static void check_link_survived(struct rank *me)
{
	me->id ? (void)receive_pattern(me, me->other, SIZE, 2)
	       : send_pattern(me, me->other, SIZE, 2);
	shake_hands(me);
	for (int i = 0; i < me->event_count; i++)
		check_equal(me->events[i].event, WEFT_PEER_ARRIVED);
}

/* A small message follows at once, so that it shares the link with the transfer that fails. */
static void fail_transfer(struct rank *me, char *buffer, int culprit, uint32_t send_flags)
{
	struct weft_msg msg = {.peer = me->other, .tag = 1, .flags = me->id ? 0 : send_flags};
	struct op op;

	if (me->id) {
		post_recv(me, &op, msg, buffer, SIZE);
		receive_pattern(me, me->other, SMALL, 3);
	} else {
		post_send(me, &op, msg, buffer, SIZE);
		send_pattern(me, me->other, SMALL, 3);
	}
	/* A plain send over TCP is done once the kernel has its bytes. */
	bool may_succeed =
		!me->id && culprit == 1 && !send_flags && !strcmp(profile()->transport, "tcp");

	if (await(me, &op) || !may_succeed)
		check_equal(op.done.status, -EFAULT);
}

static void check_message_fails(struct rank *me, int culprit, enum flaw flaw)
{
	skip_if_the_cpu_copies(me);
	char *flawed = map_flawed(flaw), *sound = blank(SIZE);

	end_on_crash_or_hang();
	fail_transfer(me, me->id == culprit ? flawed : sound, culprit, 0);
	fail_transfer(me, me->id == culprit ? flawed : sound, culprit, WEFT_DELIVERED);
	check_link_survived(me);
	check_ok(munmap(flawed, SIZE));
	free(sound);
}

RANKS_TEST(a_send_from_inaccessible_memory_fails_both_sides_and_spares_the_link)
{
	check_message_fails(me, 0, INACCESSIBLE);
}

RANKS_TEST(a_send_from_a_file_cut_short_fails_both_sides_and_spares_the_link)
{
	check_message_fails(me, 0, CUT_SHORT);
}

RANKS_TEST(a_receive_into_inaccessible_memory_fails_both_sides_and_spares_the_link)
{
	check_message_fails(me, 1, INACCESSIBLE);
}

RANKS_TEST(a_receive_into_read_only_memory_fails_both_sides_and_spares_the_link)
{
	check_message_fails(me, 1, READ_ONLY);
}

RANKS_TEST(a_receive_into_a_file_cut_short_fails_both_sides_and_spares_the_link)
{
	check_message_fails(me, 1, CUT_SHORT);
}

RANKS_TEST(a_receive_whose_first_bytes_alone_are_sound_fails_both_sides)
{
	skip_if_the_cpu_copies(me);
	size_t page = (size_t)sysconf(_SC_PAGESIZE);
	char *area = mmap(NULL, page + SIZE, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
	char *sound = blank(SIZE);

	check(area != MAP_FAILED);
	check_ok(mprotect(area, page, PROT_READ | PROT_WRITE));
	end_on_crash_or_hang();
	fail_transfer(me, me->id ? area + page - 100 : sound, 1, WEFT_DELIVERED);
	check_link_survived(me);
	check_ok(munmap(area, page + SIZE));
	free(sound);
}

RANKS_TEST(a_send_from_read_only_memory_succeeds)
{
	char *zeros = map_flawed(READ_ONLY), *buffer = blank(SIZE);
	struct weft_msg msg = {.peer = me->other};
	struct op op;

	me->id ? post_recv(me, &op, msg, buffer, SIZE) : post_send(me, &op, msg, zeros, SIZE);
	check_ok(await(me, &op));
	check(!me->id || !memcmp(buffer, zeros, SIZE));
	check_ok(munmap(zeros, SIZE));
	free(buffer);
}

static struct weft_completion access_with(struct rank *me, const struct target *target,
					  bool writing, char *buffer)
{
	struct op op;

	writing ? post_write(me, &op, target, (struct weft_rma){0}, buffer, SIZE)
		: post_read(me, &op, target, (struct weft_rma){0}, buffer, SIZE);
	await(me, &op);
	return op.done;
}

static void check_access_fails(struct rank *me, bool writing)
{
	if (strcmp(protocol_for(SIZE), "efa-read") != 0)
		skip_ranks("no device does RMA here, so a bad buffer is an ordinary crash");
	struct target target =
		open_target(me, (struct weft_region_opts){.length = SIZE, .flags = READ_WRITE});
	char *sound = blank(SIZE);

	end_on_crash_or_hang();
	if (!me->id && !strstr(access_with(me, &target, writing, sound).protocol, "efa-rdma"))
		skip_ranks("these devices lack that access, so a bad buffer is an ordinary crash");
	for (enum flaw flaw = INACCESSIBLE; !me->id && flaw <= CUT_SHORT; flaw++) {
		char *flawed = map_flawed(flaw);

		check_equal(access_with(me, &target, writing, flawed).status,
			    writing && flaw == READ_ONLY ? 0 : -EFAULT);
		check_ok(munmap(flawed, SIZE));
		check_ok(flush(me, target.peer));
	}
	if (!me->id)
		check_ok(access_with(me, &target, writing, sound).status);
	check_link_survived(me);
	close_target(me, &target);
	free(sound);
}

RANKS_TEST(a_device_read_into_a_bad_buffer_fails_and_spares_the_link)
{
	check_access_fails(me, false);
}

RANKS_TEST(a_device_write_from_a_bad_buffer_fails_and_spares_the_link)
{
	check_access_fails(me, true);
}
