/* A peer that only one side refuses is reached over TCP, and no completed send is lost. */
#include <sched.h>
#include <sys/resource.h>

#include "access.h"

#define OTHER_USER 5001

/* One for each protocol, with completed sends behind unfinished ones. */
static const size_t sizes[] = {8, 4 * KIB, 32 * KIB, 40, MIB, 16 * KIB, 0};

static void open_tcp_too(struct rank *me)
{
	add_setting(me, "transports=shm,tcp");
}

static void need_root(struct rank *me)
{
	if (geteuid())
		skip_ranks("only root can start a process of another user");
	open_tcp_too(me);
}

/* Rank 0 sends while rank 1 is silent. Then @change has rank 1 refuse, for @reason. */
static void send_then_be_refused(struct rank *me, void (*change)(struct rank *me),
				 const char *reason)
{
	struct op ops[COUNT(sizes)], delivered;
	void *buffers[COUNT(sizes)];

	for (size_t i = 0; i < COUNT(sizes); i++)
		buffers[i] = me->id ? blank(sizes[i]) : patterned(sizes[i], i);
	for (size_t i = 0; !me->id && i < COUNT(sizes); i++) {
		post_send(me, &ops[i], (struct weft_msg){.peer = me->other, .tag = i}, buffers[i],
			  sizes[i]);
		if (sizes[i] <= 16 * KIB)
			check_ok(await(me, &ops[i]));
	}
	if (!me->id)
		post_send(me, &delivered,
			  (struct weft_msg){.peer = me->other, .tag = 99, .flags = WEFT_DELIVERED},
			  NULL, 0);
	barrier_without_progress(me);
	if (me->id)
		change(me);
	for (size_t i = 0; i < COUNT(sizes); i++) {
		if (me->id)
			post_recv(me, &ops[i],
				  (struct weft_msg){.peer = WEFT_PEER_ANY, .ignore = UINT64_MAX},
				  buffers[i], sizes[i]);
		check_ok(await(me, &ops[i]));
		check(ops[i].done.tag == i && has_pattern(buffers[i], sizes[i], i));
		free(buffers[i]);
	}
	me->id ? (void)receive_pattern(me, me->other, 0, 99) : check_ok(await(me, &delivered));
	check_text(info_of(me, me->other).transport, "tcp");
	if (!me->id)
		check_mentions(info_of(me, me->other).reasons, reason);
	check_equal(me->event_count, 1);
	check_equal(stats_of(me).unexpected_messages, 0);
}

static void drop_root(struct rank *me)
{
	(void)me;
	check_ok(seteuid(OTHER_USER));
}

RANKS_TEST(a_server_that_drops_root_after_the_hello_gets_everything_over_tcp,
	   .before_open = need_root)
{
	send_then_be_refused(me, drop_root, "its own user");
	check_ok(seteuid(0));
}

static void forbid_segments(struct rank *me)
{
	(void)me;
	check_ok(setrlimit(RLIMIT_FSIZE, &(struct rlimit){64 * KIB, 64 * KIB}));
}

RANKS_TEST(a_peer_that_cannot_make_a_segment_gets_everything_over_tcp, .before_open = open_tcp_too)
{
	send_then_be_refused(me, forbid_segments, "its log says why");
	if (me->id)
		check_mentions(me->log, "ulimit -f");
}

/* Unable to make a segment for a moment, it starts a link by TCP. */
static void dial_by_tcp(struct rank *me)
{
	static struct op op;
	struct rlimit limit;

	check_ok(getrlimit(RLIMIT_FSIZE, &limit));
	check_ok(setrlimit(RLIMIT_FSIZE, &(struct rlimit){64 * KIB, limit.rlim_max}));
	post_recv(me, &op, (struct weft_msg){.peer = me->other, .flags = WEFT_UNTAGGED}, NULL, 0);
	check_ok(setrlimit(RLIMIT_FSIZE, &limit));
	check_ok(weft_cancel(me->endpoint, &op, 0));
}

RANKS_TEST(a_peer_that_dials_by_tcp_meanwhile_gets_everything_over_tcp, .before_open = open_tcp_too)
{
	send_then_be_refused(me, dial_by_tcp, "another transport");
}

/* Rank 0 sends and closes while rank 1 is silent, so it never hears of the refusal. */
static void close_then_be_refused(struct rank *me, void (*change)(struct rank *me))
{
	if (!me->id) {
		send_pattern(me, me->other, SMALL, 1);
		barrier_without_progress(me);
		barrier_without_progress(me);
		check_ok(close_endpoint(me, -1));
		barrier_without_progress(me);
		return;
	}
	barrier_without_progress(me);
	change(me);
	barrier_without_progress(me);
	barrier_without_progress(me);
	receive_pattern(me, WEFT_PEER_ANY, SMALL, 1);
}

RANKS_TEST(a_peer_that_cannot_make_a_segment_gets_what_a_closed_endpoint_sent,
	   .before_open = open_tcp_too)
{
	close_then_be_refused(me, forbid_segments);
}

RANKS_TEST(a_peer_that_dials_by_tcp_meanwhile_gets_what_a_closed_endpoint_sent,
	   .before_open = open_tcp_too)
{
	close_then_be_refused(me, dial_by_tcp);
}

RANKS_TEST(a_close_after_a_refusal_sends_again_over_tcp, .before_open = open_tcp_too)
{
	if (!me->id)
		send_pattern(me, me->other, SMALL, 1);
	barrier_without_progress(me);
	if (me->id) {
		forbid_segments(me);
		while (!strstr(me->log, "refused a local connection"))
			pump(me, 1);
	}
	barrier_without_progress(me);
	if (me->id)
		check_text(receive_pattern(me, WEFT_PEER_ANY, SMALL, 1).protocol, "tcp-eager");
	else
		check_ok(close_endpoint(me, -1));
}

/* Rank 0 acknowledges a message of a dropped link on a new one, which rank 1 then refuses. */
RANKS_TEST(an_acknowledgement_on_a_refused_link_does_not_harm_the_next, .before_open = open_tcp_too)
{
	struct op op;

	if (me->id)
		post_send(me, &op,
			  (struct weft_msg){.peer = me->other, .tag = 1, .flags = WEFT_MATCHED},
			  NULL, 0);
	else
		await_unexpected(me, 1);
	barrier(me);
	if (me->id) {
		check_ok(weft_table_remove(me->table, me->other));
		check_equal(await(me, &op), -ECONNABORTED);
		forbid_segments(me);
	}
	while (!me->id && me->event_count < 2)
		pump(me, 1);
	barrier(me);
	barrier_without_progress(me);
	if (!me->id) {
		send_pattern(me, me->other, 8, 2);
		receive_pattern(me, me->other, 0, 1);
	}
	barrier_without_progress(me);
	if (me->id)
		send_pattern(me, receive_pattern(me, WEFT_PEER_ANY, 8, 2).peer, MIB, 3);
	else
		receive_pattern(me, me->other, MIB, 3);
	barrier(me);
}

RANKS_TEST(a_send_to_a_server_that_has_dropped_root_waits_for_tcp, .before_open = need_root)
{
	struct op op;

	if (me->id)
		drop_root(me);
	barrier_without_progress(me);
	if (!me->id) {
		post_send(me, &op, (struct weft_msg){.peer = me->other}, NULL, 0);
		settle(me);
		check(!op.finished);
	}
	barrier_without_progress(me);
	me->id ? (void)receive_pattern(me, WEFT_PEER_ANY, 0, 0) : check_ok(await(me, &op));
	check_text(info_of(me, me->other).transport, "tcp");
	check_ok(seteuid(0));
}

RANKS_TEST(what_was_sent_before_a_server_dropped_root_outlives_its_sender, .before_open = need_root,
	   .may_die = 1 << 0)
{
	if (!me->id) {
		send_pattern(me, me->other, SMALL, 1);
		kill_rank(me, 0);
	}
	barrier_without_progress(me);
	drop_root(me);
	receive_pattern(me, WEFT_PEER_ANY, SMALL, 1);
	check_ok(seteuid(0));
}

RANKS_TEST(an_access_follows_a_refused_hello_to_tcp, .before_open = open_tcp_too)
{
	struct target target =
		open_target(me, (struct weft_region_opts){.length = 8, .flags = READ_WRITE});
	struct op op;

	if (is_target(me))
		forbid_segments(me);
	barrier_without_progress(me);
	if (is_initiator(me)) {
		post_write(me, &op, &target, (struct weft_rma){0}, "written", 8);
		check_ok(await(me, &op));
	}
	barrier(me);
	if (is_target(me))
		check_text(target.memory, "written");
	close_target(me, &target);
}

/* Each is a user of its own, in a namespace that maps nobody. */
static void become_unmapped(struct rank *me)
{
	need_root(me);
	check_ok(setuid(OTHER_USER + (uid_t)me->id));
	if (unshare(CLONE_NEWUSER))
		skip_ranks("an ordinary user cannot make a user namespace here");
	check_equal(geteuid(), 65534);
}

RANKS_TEST(two_users_that_a_namespace_does_not_map_share_no_memory, .before_open = become_unmapped)
{
	shake_hands(me);
	check_text(info_of(me, me->other).transport, "tcp");
	check(strstr(info_of(me, me->other).reasons, "does not map") ||
	      strstr(me->log, "does not map"));
}
