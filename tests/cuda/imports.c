/* What can go wrong while a peer's extents are being mapped. It needs the shm transport. */
#include <grp.h>
#include <sys/prctl.h>
#include <sys/resource.h>
#include <sys/socket.h>

#include "gpu.h"

#define EXTENTS ((size_t)20)
#define LIMIT 256

static void limit_descriptors(rlim_t count)
{
	struct rlimit limit;

	check_ok(getrlimit(RLIMIT_NOFILE, &limit));
	check_ok(setrlimit(RLIMIT_NOFILE, &(struct rlimit){count, limit.rlim_max}));
}

/* Descriptors in flight are counted by user, so tests that run side by side each take one. */
static void become_untraceable_user(struct rank *me)
{
	uid_t user = 20000 + (uid_t)getppid() % 40000;

	use_gpu(me);
	limit_descriptors(LIMIT);
	if (!geteuid())
		check_ok(setgroups(0, NULL) || setgid(user) || setuid(user));
	prctl(PR_SET_DUMPABLE, 0);
}

/* The sanitizers' checks at the exit trace the process. */
static void become_traceable(void)
{
	prctl(PR_SET_DUMPABLE, 1);
}

RANKS_TEST(peers_that_cannot_trace_each_other_map_extents, .before_open = become_untraceable_user)
{
	struct buffer range = mapped_extents(EXTENTS);

	check_text(transfer(me, range, 1), "shm-ipc");
	free_extents(range, EXTENTS);
	become_traceable();
}

/* Puts as many descriptors in flight as the kernel takes. Closing @ends ends that. */
static void fill_flight(int ends[2])
{
	_Alignas(struct cmsghdr) char control[CMSG_SPACE(16 * sizeof(int))] = {0};
	struct msghdr message = {NULL, 0, &(struct iovec){"", 1}, 1, control, sizeof(control)};

	check_ok(socketpair(AF_UNIX, SOCK_SEQPACKET | SOCK_NONBLOCK, 0, ends));
	/* The zeros behind the head are copies of the standard input. */
	*CMSG_FIRSTHDR(&message) =
		(struct cmsghdr){CMSG_LEN(16 * sizeof(int)), SOL_SOCKET, SCM_RIGHTS};
	while (sendmsg(ends[0], &message, 0) > 0)
		;
	check_equal(errno, ETOOMANYREFS);
	/* Some of those in flight may be a handshake's, which land soon. */
	limit_descriptors(LIMIT / 2);
}

RANKS_TEST(a_message_is_staged_while_the_user_has_too_many_descriptors_in_flight,
	   .before_open = become_untraceable_user)
{
	struct buffer range = mapped_extents(2);
	int ends[2] = {-1, -1};

	shake_hands(me);
	if (!me->id)
		fill_flight(ends);
	barrier(me);
	check_text(transfer(me, range, 1), "staged");
	check_mentions(info_of(me, me->other).reasons, me->id ? "cannot pass" : "ulimit -n");
	for (int i = 0; !me->id && i < 2; i++)
		close(ends[i]);
	check_ok(weft_cache_flush(me->endpoint));
	check_text(transfer(me, range, 2), "shm-ipc");
	free_extents(range, 2);
	become_traceable();
}

GPU_TEST(a_receiver_without_descriptors_stages_and_says_so)
{
	need_standin();
	struct buffer range = mapped_extents(2);

	shake_hands(me);
	if (me->id)
		limit_descriptors(3);
	check_text(transfer(me, range, 1), "staged");
	limit_descriptors(LIMIT);
	if (me->id)
		check_mentions(info_of(me, me->other).reasons, "for its GPU memory");
	free_extents(range, 2);
}

GPU_TEST(a_step_that_fails_once_is_repeated_and_one_that_keeps_failing_leaks_nothing)
{
	static const enum standin_fault faults[] = {STANDIN_EXPORT, STANDIN_RESERVE, STANDIN_OPEN,
						    STANDIN_MAP, STANDIN_ACCESS};

	need_standin();
	for (size_t i = 0; i < 2 * COUNT(faults); i++) {
		struct buffer range = mapped_extents(2);
		bool lasts = i % 2;

		standin->inject(faults[i / 2], lasts ? STANDIN_ALWAYS : 1);
		check_text(transfer(me, range, i), lasts ? "staged" : "shm-ipc");
		standin->inject(faults[i / 2], 0);
		check(!lasts || !standin->counts().imports);
		free_extents(range, 2);
	}
}

GPU_TEST(a_gpu_without_peer_access_stages)
{
	need_standin();
	struct buffer range = mapped_extents(1), far = blank_buffer(ON_GPU_2, EXTENT);

	check_text(transfer(me, me->id ? far : range, 1), "staged");
	if (me->id)
		check_mentions(info_of(me, me->other).reasons, "cuMemSetAccess");
	check_text(transfer(me, range, 2), "shm-ipc");
	free_buffer(far);
	free_extents(range, 1);
}

/* Rank 1's receive has asked for extents, and rank 0 has not answered. */
static void begin_an_import(struct rank *me, struct op *op, struct buffer range)
{
	shake_hands(me);
	barrier_without_progress(me);
	start_transfer(me, op, range);
	while (me->id && !stats_of(me).mappings)
		pump(me, 1);
	if (me->id)
		settle(me);
	barrier_without_progress(me);
}

GPU_TEST(a_receive_that_waits_for_extents_is_cancelled_at_once)
{
	struct buffer range = mapped_extents(EXTENTS);
	struct op op;

	begin_an_import(me, &op, range);
	if (me->id) {
		check_ok(weft_cancel(me->endpoint, &op, 0));
		check_equal(await(me, &op), -ECANCELED);
	}
	barrier_without_progress(me);
	check(await(me, &op));
	check_text(transfer(me, range, 1), "shm-ipc");
	free_extents(range, EXTENTS);
}

GPU_TEST(an_extent_that_is_replaced_in_mid_import_is_noticed)
{
	struct buffer range = mapped_extents(EXTENTS);
	struct op op;

	begin_an_import(me, &op, range);
	if (!me->id) {
		check_ok(weft_cancel(me->endpoint, &op, 0));
		unmap_extents(range, 1, 1);
		map_extents(range, 1, 1, true);
	}
	check_equal(await(me, &op), -ECANCELED);
	while (me->id && !stats_of(me).map_failures)
		pump(me, 1);
	barrier(me);
	if (me->id)
		check_mentions(me->log, "has changed");
	check_text(transfer(me, range, 1), "shm-ipc");
	free_extents(range, EXTENTS);
}

GPU_TEST(a_receive_that_waits_for_extents_ends_with_their_owner, .may_die = 1)
{
	struct buffer range = mapped_extents(EXTENTS);
	struct op op;

	begin_an_import(me, &op, range);
	if (!me->id)
		pause();
	kill_rank(me, 0);
	check_equal(await(me, &op), -ECONNRESET);
	while (stats_of(me).mappings)
		pump(me, 1);
	free_extents(range, EXTENTS);
}

GPU_TEST(an_endpoint_closes_with_half_a_range_mapped)
{
	need_standin();
	struct buffer range = mapped_extents(EXTENTS);
	struct op op;

	begin_an_import(me, &op, range);
	if (!me->id)
		settle(me);
	barrier_without_progress(me);
	if (me->id) {
		while (!standin->counts().imports)
			pump(me, 1);
		check_ok(close_endpoint(me, 0));
		check_equal(standin->counts().imports, 0);
	}
	barrier_without_progress(me);
	check(me->id || await(me, &op));
	free_extents(range, EXTENTS);
}
