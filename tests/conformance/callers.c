/* The callback that lets callers in, or refuses them. */
#include "ranks.h"

static int asked;
static bool refusing;

static int judge(struct weft_endpoint *endpoint, const struct weft_caller_info *caller,
		 void *context)
{
	struct rank *me = context;
	bool shm = !strcmp(caller->transport, "shm"), tcp = !strcmp(caller->transport, "tcp");

	check(endpoint == me->endpoint);
	check_text(caller->transport, profile()->transport);
	check_text(caller->certificate_name, "");
	check_equal(strlen(caller->ip) > 0, tcp);
	check_equal(caller->uid, shm ? geteuid() : WEFT_UID_UNKNOWN);
	check(shm ? caller->pid == pid_of(me, 1) || caller->pid == pid_of(me, 2) : !caller->pid);
	asked++;
	return refusing;
}

static int send_delivered(struct rank *me, weft_peer_id peer)
{
	struct op op;

	post_send(me, &op, (struct weft_msg){.peer = peer, .flags = WEFT_DELIVERED}, "x", 1);
	return await(me, &op);
}

RANKS_TEST(a_refused_caller_is_told_and_delivers_nothing, .ranks = 3, .strangers = 1,
	   .on_caller = judge)
{
	struct op early;

	refusing = true;
	/* Over shm, this is written before the server has looked. */
	if (me->id == 1)
		post_send(me, &early, (struct weft_msg){.peer = me->other}, "x", 1);
	barrier_without_progress(me);
	if (me->id == 1) {
		check_equal(send_delivered(me, me->other), -EKEYREJECTED);
		await(me, &early);
		check_refused(weft_send(me->endpoint, me->other, "x", 1, 0, NULL), -EKEYREJECTED,
			      "its application refused us");
	}
	barrier(me);
	if (!me->id) {
		settle(me);
		check(asked > 0);
		check_equal(stats_of(me).unexpected_messages, 0);
		check_equal(stats_of(me).implicit_peers, 0);
		check_equal(stats_of(me).refused_callers, asked);
		check_equal(me->event_count, 0);
		check_mentions(me->log, "the on_caller callback refused it");
	}
	refusing = false;
	asked = 0;
	barrier(me);
	if (me->id == 2)
		check_ok(send_delivered(me, me->other));
	barrier(me);
	if (!me->id) {
		check_equal(asked, 1);
		check_equal(stats_of(me).unexpected_messages, 1);
	}
}
