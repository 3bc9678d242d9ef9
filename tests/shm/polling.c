/* An endpoint with the setting `polling` finds a cell whose sender saw it armed too late. */
#include "ranks.h"
#include "shm/link.h"

#define POLLING_TEST(name) RANKS_TEST(name, .settings = "polling=on")

static struct weft_shm_link *link_of(struct rank *me)
{
	return weft_shm_link_of(weft_peer_lookup(&me->endpoint->peers, me->other)->open);
}

/* The race is too narrow to meet by chance, so this hides `armed` from the send. */
static void send_unannounced(struct rank *me)
{
	struct weft_shm_segment *out = link_of(me)->out;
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

static void get_connected(struct rank *me)
{
	if (me->id)
		send_pattern(me, me->other, 8, 0);
	else
		receive_pattern(me, me->other, 8, 0);
	barrier(me);
	barrier_without_progress(me);
}

POLLING_TEST(a_sleep_ends_for_an_unannounced_cell)
{
	uint64_t word;

	get_connected(me);
	if (me->id)
		send_unannounced(me);
	else
		check_ok(weft_recv_wait(me->endpoint, me->other, &word, 8, 1, 0, -1, NULL));
	barrier_without_progress(me);
}

POLLING_TEST(no_sleep_is_long)
{
	get_connected(me);
	for (int timeout, i = 0; i < 10; i++) {
		pump(me, 0);
		check_ok(weft_reactor_prepare_sleep(me->reactor, &timeout));
		check(timeout >= 0 && timeout <= 2);
	}
	pump(me, 0);
	barrier_without_progress(me);
}

POLLING_TEST(polls_find_an_unannounced_cell)
{
	get_connected(me);
	for (int timeout; !me->id && link_of(me)->hot;) {
		check_ok(weft_reactor_prepare_sleep(me->reactor, &timeout));
		do
			pump(me, 0);
		while (link_of(me)->shm->bell_review.place);
	}
	barrier_without_progress(me);
	if (me->id)
		send_unannounced(me);
	while (!me->id && !stats_of(me).unexpected_messages)
		pump(me, 0);
	if (!me->id)
		receive_pattern(me, me->other, 8, 1);
	barrier_without_progress(me);
}
