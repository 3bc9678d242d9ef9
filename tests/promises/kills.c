/*
 * Rank 0 holds the scenario's conversation with one victim after another, while rank 1 talks to it
 * all the time. Rank 2 starts the victims. Each sets a timer that kills or stops it at a random
 * moment of one step, so the signal can land on any instruction.
 */
#include <signal.h>
#include <stdio.h>
#include <sys/mman.h>
#include <sys/wait.h>
#include <time.h>

#include "access.h"
#include "leftovers.h"
#include "scenario.h"

#define CHAT_TAG UINT64_C(0xc4a7)
#define CHAT_SIZE (70 * KIB)

static struct trial {
	struct meeting meeting;
	bool killing;
	enum step aim;
	uint64_t delay_ns; /* Into that step; 0 spares the victim. */
	int signal;
	uint64_t durations[STEP_COUNT]; /* As the last victim that got through found them. */
	_Atomic uint64_t rounds_set, rounds_done, chats;
	_Atomic bool finished, over;
} * trial;

static uint64_t now_ns(void)
{
	struct timespec now;

	clock_gettime(CLOCK_MONOTONIC, &now);
	return (uint64_t)now.tv_sec * 1000 * MS + (uint64_t)now.tv_nsec;
}

static void time_step(struct party *party, enum step step)
{
	static uint64_t began;
	struct sigevent event = {.sigev_notify = SIGEV_SIGNAL, .sigev_signo = trial->signal};
	struct itimerspec when = {.it_value = {(time_t)(trial->delay_ns / (1000 * MS)),
					       (long)(trial->delay_ns % (1000 * MS))}};
	timer_t timer;

	(void)party;
	if (step > STEP_OPEN && step <= trial->aim)
		trial->durations[step - 1] = now_ns() - began;
	began = now_ns();
	if (step == trial->aim && trial->delay_ns)
		check_ok(timer_create(CLOCK_MONOTONIC, &event, &timer) ||
			 timer_settime(timer, 0, &when, NULL));
}

static _Noreturn void be_victim(void)
{
	struct rank me;
	struct party party = {&me, &trial->meeting, 1, time_step};

	become_party(&me, 1);
	check_ok(open_and_converse(&party));
	time_step(&party, STEP_COUNT);
	trial->finished = true;
	_exit(0);
}

static void await_chats(uint64_t count)
{
	for (uint64_t until = trial->chats + count; trial->chats < until;)
		usleep(200);
}

/* Returns the step that the signal hit, or STEP_COUNT. */
static enum step run_victim(void)
{
	enum step hit = STEP_COUNT;
	pid_t pid = fork();
	int status;

	check(pid >= 0);
	if (!pid)
		be_victim();
	check_equal(waitpid(pid, &status, WUNTRACED), pid);
	if (status && !trial->finished)
		hit = trial->meeting.cards[1].step;
	if (WIFSTOPPED(status)) {
		await_chats(3);
		check_ok(kill(pid, trial->killing ? SIGKILL : SIGCONT));
		check_equal(waitpid(pid, &status, 0), pid);
	}
	check(!status || (trial->killing && WTERMSIG(status) == SIGKILL));
	trial->meeting.cards[1].absent = true;
	return hit;
}

static enum step run_round(uint64_t *random, enum step aim)
{
	meeting_reset(&trial->meeting, trial->rounds_set, 1 + (unsigned)random_below(random, 3));
	trial->meeting.large += random_below(random, MIB);
	trial->aim = aim;
	trial->delay_ns = aim < STEP_COUNT ? 1 + random_below(random, trial->durations[aim]) : 0;
	/* One that is stopped first has stopped in the middle of what others wait for. */
	trial->signal = trial->killing && random_below(random, 4) ? SIGKILL : SIGSTOP;
	trial->finished = false;
	trial->rounds_set++;
	alarm(120);
	enum step hit = run_victim();

	while (trial->rounds_done < trial->rounds_set)
		usleep(100);
	await_chats(1);
	return hit;
}

static void start_victims(struct rank *me)
{
	uint64_t random = test_seed(), hits[STEP_COUNT] = {0}, total = 0;
	uint64_t wanted = test_scale(4 * STEP_COUNT, 1000);

	check_ok(close_endpoint(me, 0));
	run_round(&random, STEP_COUNT);
	/* A signal may land in a later step, so the one with the fewest hits is the next aim. */
	for (enum step aim = 0; total < wanted || !hits[aim];) {
		enum step hit = run_round(&random, aim);

		if (hit != aim)
			trial->durations[aim] = trial->durations[aim] / 2 + 1;
		else
			trial->durations[aim] += trial->durations[aim] / 4 + 1;
		if (hit < STEP_COUNT) {
			hits[hit]++;
			total++;
		}
		for (enum step step = 0; step < STEP_COUNT; step++)
			aim = hits[step] < hits[aim] ? step : aim;
	}
	printf("%llu %s:", (unsigned long long)total, trial->killing ? "kills" : "stops");
	for (enum step step = 0; step < STEP_COUNT; step++)
		printf(" %llu in %s%s", (unsigned long long)hits[step], step_names[step],
		       step + 1 < STEP_COUNT ? "," : "\n");
	trial->over = true;
}

static size_t chat_size(uint64_t number)
{
	return number % 8 ? 1 + number % SMALL : CHAT_SIZE;
}

/* Rank 1 sends, and gets the same bytes back. An empty message is the last. */
static void chat(struct rank *me)
{
	char *out = blank(CHAT_SIZE), *in = blank(CHAT_SIZE);

	for (; !trial->over; trial->chats++) {
		size_t size = chat_size(trial->chats);
		struct weft_completion done;

		alarm(120);
		fill_pattern(out, size, trial->chats);
		check_ok(weft_send_wait(me->endpoint, me->other, out, size, CHAT_TAG, -1));
		check_ok(weft_recv_wait(me->endpoint, me->other, in, size, CHAT_TAG, 0, -1, &done));
		check(done.length == size && has_pattern(in, size, trial->chats));
		usleep(500);
	}
	send_pattern(me, me->other, 0, CHAT_TAG);
	free(out);
	free(in);
}

static bool chat_ended;

static void echo(struct weft_endpoint *endpoint, const struct weft_completion *done)
{
	static char buffer[CHAT_SIZE];
	bool received = done->flags & WEFT_RECEIVED;
	struct iovec iov = {buffer, received ? done->length : sizeof(buffer)};
	struct weft_msg msg = {&iov, 1, done->peer, CHAT_TAG, .callback = echo};

	check_ok(done->status);
	chat_ended = !iov.iov_len;
	if (!chat_ended)
		check_ok(received ? weft_sendmsg(endpoint, &msg) : weft_recvmsg(endpoint, &msg));
}

static void outlive_victim(struct rank *me)
{
	struct card *victim = &trial->meeting.cards[1];
	weft_peer_id peer;
	int status = converse(&(struct party){me, &trial->meeting, 0});

	if (status && (!trial->killing || (status != -ECONNRESET && status != -EHOSTUNREACH)))
		test_fail(__FILE__, __LINE__, "with a victim in step %s, step %s gave: %s",
			  step_names[victim->step], step_names[trial->meeting.cards[0].step],
			  weft_strerror(status));
	while (!victim->absent)
		pump(me, 1);
	if (victim->published) {
		check_ok(weft_table_insert(me->table, &victim->address, &peer));
		check_ok(weft_table_remove(me->table, peer));
	}
}

static void discard_last_words(struct rank *me)
{
	struct weft_msg any = {.peer = WEFT_PEER_ANY, .ignore = UINT64_MAX};
	struct weft_completion found;
	weft_claim claim;

	while (!weft_peek(me->endpoint, &any, &found, &claim))
		check_ok(weft_discard(me->endpoint, claim));
}

static void survive(struct rank *me)
{
	struct holdings before = holdings();

	echo(me->endpoint, &(struct weft_completion){.peer = me->other});
	while (!chat_ended) {
		if (trial->rounds_done == trial->rounds_set) {
			pump(me, 1);
			continue;
		}
		alarm(120);
		outlive_victim(me);
		trial->rounds_done++;
	}
	for (int i = 0; i < 1000 && !same_holdings(before); i++)
		pump(me, 10);
	check_holdings(before);
	discard_last_words(me);
	struct weft_endpoint_info stats = stats_of(me);

	check_ok(stats.unexpected_bytes | stats.regions | stats.mappings | stats.handles);
}

static void take_part(struct rank *me)
{
	shake_hands(me);
	barrier(me);
	if (me->id == 2)
		start_victims(me);
	else
		me->id ? chat(me) : survive(me);
}

static void run_trial(bool killing)
{
	bool private_files = enter_private_files();

	trial = mmap(NULL, sizeof(*trial), PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1,
		     0);
	check(trial != MAP_FAILED);
	trial->killing = killing;
	run_ranks(take_part, (struct plan){.ranks = 3, .before_open = open_heap});
	check_ok(munmap(trial, sizeof(*trial)));
	if (private_files)
		check_no_files();
}

TEST(a_peer_killed_at_any_moment_harms_nobody_and_leaves_nothing)
{
	run_trial(true);
}

TEST(a_peer_stopped_at_any_moment_harms_nobody_and_loses_nothing)
{
	run_trial(false);
}
