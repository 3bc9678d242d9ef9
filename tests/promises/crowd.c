/* Many endpoints at once, as an ordinary user with default limits. */
#include <stdio.h>

#include "members.h"
#include "ranks.h"

#define SENDERS 200
/* Together they have more in flight than an EFA endpoint has receives. */
#define WINDOW 4

struct sender {
	struct weft_endpoint *endpoint;
	int pending;
};

static int batons[2][2];

static void await_turn(const struct rank *me)
{
	char baton;

	check_equal(read(batons[me->id][0], &baton, 1), 1);
}

static void end_turn(const struct rank *me)
{
	check_equal(write(batons[!me->id][1], "", 1), 1);
}

static void delivered(struct weft_endpoint *endpoint, const struct weft_completion *done)
{
	(void)endpoint;
	check_ok(done->status);
	if (done->flags & WEFT_SENT)
		((struct sender *)done->context)->pending--;
}

static void send_from_all(struct rank *me)
{
	static struct sender senders[SENDERS];
	struct weft_endpoint_opts opts = {.table = me->table, .callback = delivered};
	struct weft_msg msg = {.peer = me->other, .flags = WEFT_DELIVERED};

	for (size_t i = 0; i < SENDERS; i++)
		check_ok(weft_endpoint_open(me->reactor, &opts, &senders[i].endpoint));
	for (; !*shared_word(me); await_turn(me)) {
		for (msg.tag = 0; msg.tag < SENDERS; msg.tag++) {
			struct sender *sender = msg.context = &senders[msg.tag];

			for (; sender->pending < WINDOW; sender->pending++)
				check_ok(weft_sendmsg(sender->endpoint, &msg));
		}
		for (int turns = 0; turns < 20 && weft_reactor_wait(me->reactor, 1) > 0; turns++)
			continue;
		end_turn(me);
	}
	for (size_t i = 0; i < SENDERS; i++)
		while (senders[i].pending)
			check(weft_reactor_wait(me->reactor, -1) >= 0);
}

/* Returns how many messages one turn has brought. */
static uint64_t take_turn(struct rank *me, uint64_t shares[SENDERS])
{
	struct weft_msg any = {.peer = WEFT_PEER_ANY, .ignore = UINT64_MAX};
	struct weft_completion found;
	uint64_t count = 0;
	weft_claim claim;

	pump(me, 0);
	for (; !weft_peek(me->endpoint, &any, &found, &claim); count++) {
		check(found.tag < SENDERS);
		shares[found.tag]++;
		check_ok(weft_discard(me->endpoint, claim));
	}
	return count;
}

static uint64_t least_of(const uint64_t shares[SENDERS])
{
	uint64_t least = UINT64_MAX;

	for (size_t i = 0; i < SENDERS; i++)
		least = shares[i] < least ? shares[i] : least;
	return least;
}

static uint64_t most_of(const uint64_t shares[SENDERS])
{
	uint64_t most = 0;

	for (size_t i = 0; i < SENDERS; i++)
		most = shares[i] > most ? shares[i] : most;
	return most;
}

static bool are_alike(const uint64_t shares[SENDERS])
{
	return most_of(shares) <= 2 * least_of(shares);
}

static void serve(struct rank *me)
{
	uint64_t greetings[SENDERS] = {0}, shares[SENDERS] = {0}, total = 0;
	uint64_t enough = test_scale(20, 400) * WINDOW * SENDERS;

	/* Counting starts when all are connected. */
	for (await_turn(me); !least_of(greetings); await_turn(me)) {
		take_turn(me, greetings);
		end_turn(me);
	}
	/* Random back-offs even out in a longer run. A bias does not. */
	for (; total < enough || (!are_alike(shares) && total < 8 * enough); await_turn(me)) {
		total += take_turn(me, shares);
		end_turn(me);
	}
	*shared_word(me) = true;
	end_turn(me);
	printf("%d senders had from %llu to %llu of %llu messages\n", SENDERS,
	       (unsigned long long)least_of(shares), (unsigned long long)most_of(shares),
	       (unsigned long long)total);
	check(are_alike(shares));
}

static void take_part(struct rank *me)
{
	/* The software device is slow with so many queues. */
	alarm(600);
	me->id ? send_from_all(me) : serve(me);
}

/*
 * The two processes take turns, so that the shares are the library's doing and not the scheduler's:
 * every sender refills its window for each of the receiver's turns.
 */
TEST(two_hundred_senders_get_like_shares)
{
	become_ordinary_user();
	check_ok(pipe(batons[0]) || pipe(batons[1]));
	run_ranks(take_part, (struct plan){0});
}

/* Far more pairs than the user may have descriptors. The software device is slow with so many. */
static int crowd_size(void)
{
	return profile()->devices[0] ? 12 : (int)test_scale(96, CROWD_MAX - 2);
}

static void exchange_with_all(struct member *me)
{
	for (int i = 1; i < me->count; i++) {
		expect_greeting(me, (me->id + i) % me->count);
		greet(me, (me->id + i) % me->count);
	}
	finish_greetings(me);
}

TEST(a_crowd_goes_all_to_all)
{
	become_ordinary_user();
	run_crowd(exchange_with_all, crowd_size());
}

enum stage {
	HAVE_DIALLED,
	HAVE_TALKED
};

/* The first half of the crowd is silent, and the second dials it. The last two are the pair. */
static void talk_beside_silence(struct member *me)
{
	int half = (me->count - 2) / 2;

	if (me->id < half) {
		await_without_progress(me, HAVE_TALKED, 2);
		for (int caller = half; caller < 2 * half; caller++)
			expect_greeting(me, caller);
		finish_greetings(me);
	} else if (me->id < 2 * half) {
		for (int silent = 0; silent < half; silent++)
			greet(me, silent);
		check(weft_reactor_progress(me->reactor) >= 0);
		reach(me, HAVE_DIALLED);
		finish_greetings(me);
	} else {
		await_without_progress(me, HAVE_DIALLED, half);
		expect_greeting(me, me->id ^ 1);
		greet(me, me->id ^ 1);
		finish_greetings(me);
		reach(me, HAVE_TALKED);
	}
}

TEST(a_pair_connects_while_half_of_a_crowd_dials_the_silent_half)
{
	become_ordinary_user();
	run_crowd(talk_beside_silence, crowd_size() + 2);
}
