/* Single copy, and each way in which it can be refused. */
#include <sched.h>
#include <seccomp.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/syscall.h>
#include <sys/wait.h>

#include "ranks.h"

#define BOTH (WEFT_COPY_READ | WEFT_COPY_WRITE)
#define HUGE (64 * MIB)
#define UNPUSHED_TEST(name, ...) RANKS_TEST(name, .settings = "push_max=0", __VA_ARGS__)

static void check_carried_by(struct rank *me, int sender, const char *protocol)
{
	if (me->id == sender)
		send_pattern(me, me->other, LARGE, 1);
	else
		check_text(receive_pattern(me, me->other, LARGE, 1).protocol, protocol);
}

static void check_methods(struct rank *me, uint32_t of_rank_0, uint32_t of_rank_1)
{
	shake_hands(me);
	check_equal(info_of(me, me->other).self_copy, me->id ? of_rank_1 : of_rank_0);
	check_equal(info_of(me, me->other).peer_copy, me->id ? of_rank_0 : of_rank_1);
}

UNPUSHED_TEST(single_copy_reads_and_writes_between_ordinary_processes)
{
	check_methods(me, BOTH, BOTH);
	check_text(info_of(me, me->other).reasons, "");
	check_text(me->log, "");
}

static void refuse_all(struct rank *me)
{
	(void)me;
	refuse_system_call(SYS_process_vm_readv, EPERM);
	refuse_system_call(SYS_process_vm_writev, EPERM);
}

UNPUSHED_TEST(a_refusal_from_the_start_means_sar_and_one_warning, .ranks = 3,
	      .before_open = refuse_all)
{
	/* The first is sent before anybody has probed. */
	for (int rank = 1; rank < me->count; rank++) {
		if (me->id == rank)
			send_pattern(me, me->other, LARGE, 1);
		else if (!me->id)
			check_text(receive_pattern(me, me->peers[rank], LARGE, 1).protocol,
				   "shm-sar");
	}
	check_equal(occurrences(me->log, "single copy is refused"), 1);
	check_mentions(info_of(me, me->other).reasons, "process_vm_readv: Operation not permitted");
}

static void refuse_in_rank_1(struct rank *me)
{
	if (me->id)
		refuse_all(me);
}

UNPUSHED_TEST(a_refusal_in_one_direction_leaves_the_other_alone, .before_open = refuse_in_rank_1)
{
	check_methods(me, BOTH, 0);
	check_carried_by(me, 0, "shm-sar");
	check_carried_by(me, 1, "shm-iov");
	check_mentions(info_of(me, me->other).reasons, "single copy");
}

static void refuse_writes(struct rank *me)
{
	(void)me;
	refuse_system_call(SYS_process_vm_writev, ENOSYS);
}

UNPUSHED_TEST(single_copy_works_where_only_reads_are_allowed, .before_open = refuse_writes)
{
	check_methods(me, WEFT_COPY_READ, WEFT_COPY_READ);
	check_carried_by(me, 0, "shm-iov");
}

/* Runs a transfer from rank 0 for a few turns, has @victim lose @system_call, and finishes it. */
static const char *refuse_halfway(struct rank *me, int victim, int system_call)
{
	char *buffer = me->id ? blank(HUGE) : patterned(HUGE, 1);
	struct weft_msg msg = {.peer = me->other};
	struct op op;

	shake_hands(me);
	me->id ? post_recv(me, &op, msg, buffer, HUGE) : post_send(me, &op, msg, buffer, HUGE);
	for (int turn = 0; turn < 16; turn++) {
		if (turn == 8 && me->id == victim)
			refuse_system_call(system_call, EPERM);
		/* Both have copied: the receiver at the front, and the sender at the back. */
		if (turn == 8 && me->id)
			check(!is_blank(buffer, 8) && is_blank(buffer + HUGE / 2, 8) &&
			      !is_blank(buffer + HUGE - 8, 8));
		barrier_without_progress(me);
		pump(me, 0);
	}
	check_ok(await(me, &op));
	check(has_pattern(buffer, HUGE, 1));
	check_equal(occurrences(me->log, "single copy is refused"), me->id == victim);
	free(buffer);
	return op.done.protocol;
}

UNPUSHED_TEST(a_read_refused_in_mid_transfer_finishes_by_sar)
{
	check_text(refuse_halfway(me, 1, SYS_process_vm_readv), "shm-sar");
	check_carried_by(me, 0, "shm-sar");
}

UNPUSHED_TEST(a_write_refused_in_mid_transfer_leaves_the_rest_to_the_reader)
{
	check_text(refuse_halfway(me, 0, SYS_process_vm_writev), "shm-iov");
}

UNPUSHED_TEST(a_sender_never_writes_to_a_receive_with_a_deadline)
{
	char *buffer = me->id ? blank(HUGE) : patterned(HUGE, 1);
	struct weft_msg msg = {.peer = me->other, .timeout_ms = 100000};
	struct op op;

	shake_hands(me);
	me->id ? post_recv(me, &op, msg, buffer, HUGE) : post_send(me, &op, msg, buffer, HUGE);
	for (int turn = 0; turn < 8; turn++) {
		barrier_without_progress(me);
		pump(me, 0);
	}
	check(!me->id || (!is_blank(buffer, 8) && is_blank(buffer + HUGE / 2, HUGE / 2)));
	check_ok(await(me, &op));
	free(buffer);
}

UNPUSHED_TEST(an_unmapped_buffer_fails_that_transfer_on_both_sides)
{
	void *nowhere = mmap(NULL, LARGE, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
	void *buffer = blank(LARGE);
	struct weft_msg msg = {.peer = me->other};
	struct op op;

	shake_hands(me);
	for (int culprit = 0; culprit < 2; culprit++) {
		void *ours = me->id == culprit ? nowhere : buffer;

		me->id ? post_recv(me, &op, msg, ours, LARGE)
		       : post_send(me, &op, msg, ours, LARGE);
		check_equal(await(me, &op), -EFAULT);
	}
	check_carried_by(me, 0, "shm-iov");
	free(buffer);
}

#define BURST 20

/* The receiver finds them all waiting, so that they share system calls. */
static void burst_with_one_unmapped(struct rank *me, void *nowhere, size_t bad)
{
	struct op ops[BURST];
	void *buffers[BURST];

	if (me->id)
		await_unexpected(me, BURST);
	for (size_t i = 0; i < BURST; i++) {
		struct weft_msg msg = {.peer = me->other, .tag = i};
		size_t size = 17 * KIB + i * 4099;

		buffers[i] = me->id ? blank(size) : patterned(size, i);
		void *ours = i == bad && nowhere ? nowhere : buffers[i];

		me->id ? post_recv(me, &ops[i], msg, ours, size)
		       : post_send(me, &ops[i], msg, ours, size);
	}
	for (size_t i = 0; i < BURST; i++) {
		check_equal(await(me, &ops[i]), i == bad ? -EFAULT : 0);
		check(i == bad || has_pattern(buffers[i], ops[i].done.length, i));
		if (i != bad)
			check_text(ops[i].done.protocol, "shm-iov");
		free(buffers[i]);
	}
}

UNPUSHED_TEST(an_unmapped_buffer_in_a_burst_fails_no_other_transfer)
{
	void *nowhere = mmap(NULL, MIB, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);

	shake_hands(me);
	for (size_t bad = 0; bad < BURST; bad++)
		for (int culprit = 0; culprit < 2; culprit++)
			burst_with_one_unmapped(me, me->id == culprit ? nowhere : NULL, bad);
}

static void enter_pid_namespace(struct rank *me)
{
	int status;

	(void)me;
	if (unshare(CLONE_NEWPID))
		skip_ranks("this user may not make a pid namespace");
	pid_t inner = fork();

	if (!inner) {
		prctl(PR_SET_PDEATHSIG, SIGKILL);
		return;
	}
	check(waitpid(inner, &status, 0) == inner);
	_exit(status != 0);
}

UNPUSHED_TEST(another_pid_namespace_means_sar, .before_open = enter_pid_namespace)
{
	check_methods(me, 0, 0);
	check_carried_by(me, 0, "shm-sar");
	check_mentions(info_of(me, me->other).reasons, "pid namespace (share one");
	check(!strstr(info_of(me, me->other).reasons, "Yama") && !strstr(me->log, "Yama"));
	barrier(me);
	/* The leak checker cannot find its own threads from in here. */
	_exit(0);
}

/* Yama may be absent, so the call is seen by making it fail. */
static void watch_for_ptracer(struct rank *me)
{
	static const char *const choices[] = {"ptracer=off", "ptracer=any", "ptracer=parent"};
	scmp_datum_t expected = me->id == 1 ? PR_SET_PTRACER_ANY : (scmp_datum_t)getppid();
	scmp_filter_ctx filter = seccomp_init(SCMP_ACT_ALLOW);

	check_ok(seccomp_rule_add(filter, SCMP_ACT_ERRNO(EXDEV), SYS_prctl, 2,
				  SCMP_A0(SCMP_CMP_EQ, PR_SET_PTRACER),
				  SCMP_A1(SCMP_CMP_EQ, expected)));
	check_ok(seccomp_load(filter));
	seccomp_release(filter);
	add_setting(me, choices[me->id]);
}

UNPUSHED_TEST(the_ptracer_setting_calls_prctl, .ranks = 3, .before_open = watch_for_ptracer)
{
	check_equal(occurrences(me->log, "PR_SET_PTRACER"), me->id > 0);
}
