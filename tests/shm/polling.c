/* An endpoint with the setting `polling` finds a cell whose sender saw it armed too late. */
#include "ranks.h"
#include "shm/link.h"

#define POLLING_TEST(name) RANKS_TEST(name, .settings = "polling=on")

/* The race is too narrow to meet by chance, so this hides `armed` from the send. */
static void send_unannounced(struct rank *me)
{
	struct weft_peer *peer = weft_peer_lookup(&me->endpoint->peers, me->other);
	struct weft_shm_segment *out = weft_shm_link_of(peer->open)->out;
	uint32_t armed;

	check(out->reader_polls);
	for (;;) {
		stop_rank(me, 0);
		if ((armed = atomic_exchange(&out->armed, 0)))
			break;
		continue_rank(me, 0);
		pump(me, 1);
	}
	send_pattern(me, me->other, 8, 1);
	out->armed = armed;
	continue_rank(me, 0);
}

static void connect_and_arm(struct rank *me)
{
	if (me->id)
		send_pattern(me, me->other, 8, 0);
	else
		receive_pattern(me, me->other, 8, 0);
	barrier(me);
	for (int timeout = 0; !me->id && !timeout; pump(me, 0))
		check_ok(weft_reactor_prepare_sleep(me->reactor, &timeout));
}

POLLING_TEST(a_sleep_ends_for_an_unannounced_cell)
{
	uint64_t word;

	connect_and_arm(me);
	if (me->id)
		send_unannounced(me);
	else
		check_ok(weft_recv_wait(me->endpoint, me->other, &word, 8, 1, 0, -1, NULL));
	barrier_without_progress(me);
}

POLLING_TEST(polls_find_an_unannounced_cell)
{
	connect_and_arm(me);
	/* This outlasts the alarm that was set for the sleep. */
	for (int turn = 0; !me->id && turn < 200000; turn++)
		pump(me, 0);
	barrier_without_progress(me);
	if (me->id)
		send_unannounced(me);
	while (!me->id && !stats_of(me).unexpected_messages)
		pump(me, 0);
	if (!me->id)
		receive_pattern(me, me->other, 8, 1);
	barrier_without_progress(me);
}
