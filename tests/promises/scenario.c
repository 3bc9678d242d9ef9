#include "scenario.h"

#include <signal.h>
#include <stdio.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/wait.h>

#include "access.h"
#include "leftovers.h"

#define TRIES 8
#define WATCHDOG_SECONDS 60
/* Too large to share a slab, which would stay mapped. */
#define MEDIUM (130 * KIB)

const char *const step_names[STEP_COUNT] = {"open", "handshake",  "eager", "rendezvous", "ipc",
					    "RMA",  "mapped RMA", "batch", "borrow",     "close"};

/* There is one of each on ordinary memory, and one on memory from weft_mem_alloc(). */
struct buffers {
	char *out, *in, *region;
	uint64_t key;
	bool registered;
};

struct talk {
	struct party *party;
	struct rank *me;
	struct buffers kinds[2];
	size_t large;
	weft_peer_id peer;
	uint64_t tag;
};

static void report(const struct party *party, const char *text)
{
	if (party->on_report)
		party->on_report(text);
}

static bool is_refused(const struct party *party, int err)
{
	if (err)
		report(party, weft_last_error());
	return err;
}

#define attempt(party, call)                                                                       \
	({                                                                                         \
		int err_, tries_ = TRIES;                                                          \
		while (is_refused(party, err_ = (call)) && --tries_)                               \
			continue;                                                                  \
		err_;                                                                              \
	})

static void begin(struct party *party, enum step step)
{
	party->meeting->cards[party->side].step = step;
	if (party->on_step)
		party->on_step(party, step);
}

static int finish(struct talk *talk, struct op *op)
{
	int status = await(talk->me, op);

	if (status)
		report(talk->party, weft_strerror(status));
	return status;
}

static uint64_t seed_of(const struct talk *talk, int side, uint64_t what)
{
	return (talk->party->meeting->seed * 64 + what) * 2 + (uint64_t)side;
}

static uint64_t own_seed(const struct talk *talk, uint64_t what)
{
	return seed_of(talk, talk->party->side, what);
}

static uint64_t their_seed(const struct talk *talk, uint64_t what)
{
	return seed_of(talk, !talk->party->side, what);
}

static int await_arrival(struct talk *talk)
{
	struct weft_msg wanted = {.peer = talk->peer, .tag = talk->tag};
	struct weft_completion found;
	int err;

	while ((err = weft_peek(talk->me->endpoint, &wanted, &found, NULL)) == -ENOMSG)
		pump(talk->me, 1);
	return is_refused(talk->party, err) ? err : 0;
}

/* One message each way. A @late receive is posted once its message is there. */
static int exchange(struct talk *talk, struct buffers *buffers, size_t size, bool late)
{
	struct weft_endpoint *endpoint = talk->me->endpoint;
	struct op send = {0}, receive = {0};
	uint64_t tag = ++talk->tag;

	fill_pattern(buffers->out, size, own_seed(talk, tag));
	char beyond = buffers->in[size];
	int err = attempt(talk->party,
			  weft_send(endpoint, talk->peer, buffers->out, size, tag, &send));

	if (err)
		return err;
	if (late)
		err = await_arrival(talk);
	if (!err)
		err = attempt(talk->party,
			      weft_recv(endpoint, talk->peer, buffers->in, size, tag, 0, &receive));
	if (!err && !(err = finish(talk, &receive))) {
		check_equal(receive.done.length, size);
		check(has_pattern(buffers->in, size, their_seed(talk, tag)));
	}
	check_equal(buffers->in[size], beyond);
	int sent = finish(talk, &send);

	return err ? err : sent;
}

static int exchange_both_ways(struct talk *talk, struct buffers *buffers, size_t size)
{
	int err = exchange(talk, buffers, size, false);

	return err ? err : exchange(talk, buffers, size, true);
}

/* Fills the peer's region, reads it back, and fetches its first word. */
static int reach_region(struct talk *talk, struct buffers *buffers)
{
	struct weft_endpoint *endpoint = talk->me->endpoint;
	struct op write = {0}, read = {0}, add = {0};
	uint64_t key = buffers->key, word;
	size_t size = talk->large;
	int err;

	fill_pattern(buffers->out, size, own_seed(talk, 0));
	if ((err = attempt(talk->party,
			   weft_write(endpoint, talk->peer, buffers->out, size, key, 0, &write))) ||
	    (err = finish(talk, &write)) ||
	    (err = attempt(talk->party,
			   weft_read(endpoint, talk->peer, buffers->in, size, key, 0, &read))) ||
	    (err = finish(talk, &read)))
		return err;
	check(has_pattern(buffers->in, size, own_seed(talk, 0)));
	if ((err = attempt(talk->party,
			   weft_fetch_add(endpoint, talk->peer, 0, &word, key, 0, &add))) ||
	    (err = finish(talk, &add)))
		return err;
	check(has_pattern(&word, sizeof(word), own_seed(talk, 0)));
	return 0;
}

/* Writes the same bytes again, back to front, and waits for the peer's notice of doing so. */
static int write_batch(struct talk *talk, struct buffers *buffers)
{
	struct weft_endpoint *endpoint = talk->me->endpoint;
	struct weft_segment segments[4];
	struct op write = {0}, notice = {0};
	struct weft_rma rma = {.peer = talk->peer,
			       .key = buffers->key,
			       .imm = ++talk->tag,
			       .flags = WEFT_NOTICE_MESSAGE,
			       .context = &write};
	struct weft_batch_opts opts = {COUNT(segments), segments};

	fill_pattern(buffers->out, talk->large, own_seed(talk, 0));
	for (size_t i = COUNT(segments), at = 0; i--; at += segments[i].length)
		segments[i] =
			(struct weft_segment){buffers->out + at, at, i ? 9999 : talk->large - at};
	int err = attempt(talk->party, weft_write_batch(endpoint, &rma, &opts));

	/* Only a lost peer leaves it open what has landed. */
	if (!err && (err = finish(talk, &write)) == -ENOTRECOVERABLE)
		check((err = info_of(talk->me, talk->peer).status));
	if (err)
		return err;
	err = attempt(talk->party, weft_recv(endpoint, talk->peer, NULL, 0, rma.imm, 0, &notice));
	return err ? err : finish(talk, &notice);
}

static int exchange_views(struct talk *talk, struct buffers *buffers, size_t size)
{
	struct weft_endpoint *endpoint = talk->me->endpoint;
	struct op send = {0}, view = {0};
	uint64_t tag = ++talk->tag;

	fill_pattern(buffers->out, size, own_seed(talk, tag));
	int err = attempt(talk->party,
			  weft_send(endpoint, talk->peer, buffers->out, size, tag, &send));

	if (err)
		return err;
	if (!(err = attempt(talk->party, weft_borrow(endpoint, talk->peer, size, tag, 0, &view))) &&
	    !(err = finish(talk, &view))) {
		check(has_pattern(view.done.buffer, size, their_seed(talk, tag)));
		check_ok(weft_release(endpoint, view.done.buffer, size));
	}
	if (err)
		check_ok(weft_cancel(endpoint, &send, 0));
	int sent = finish(talk, &send);

	return err ? err : sent;
}

static bool has_called(struct talk *talk)
{
	struct weft_peer_info info;

	return !is_refused(talk->party, weft_peer_query(talk->me->endpoint, talk->peer, &info)) &&
	       info.state != WEFT_PEER_UNUSED;
}

static int greet(struct talk *talk)
{
	struct meeting *meeting = talk->party->meeting;
	int side = talk->party->side;

	while (!(meeting->callers >> side & 1) && !meeting->cards[!side].absent &&
	       !has_called(talk))
		pump(talk->me, 1);
	return exchange(talk, &talk->kinds[0], 8, false);
}

static int take_step(struct talk *talk, enum step step)
{
	struct buffers *ordinary = &talk->kinds[0], *mappable = &talk->kinds[1];
	int err = 0;

	switch (step) {
	case STEP_HANDSHAKE:
		return greet(talk);
	case STEP_EAGER:
		for (size_t size = 1; !err && size <= 64 * KIB; size *= 16)
			err = exchange_both_ways(talk, ordinary, size);
		return err;
	case STEP_RENDEZVOUS:
		err = exchange(talk, ordinary, MEDIUM, true);
		return err ? err : exchange_both_ways(talk, ordinary, talk->large);
	case STEP_IPC:
		return exchange_both_ways(talk, mappable, talk->large);
	case STEP_RMA:
		return reach_region(talk, ordinary);
	case STEP_MAPPED_RMA:
		return reach_region(talk, mappable);
	case STEP_BATCH:
		err = write_batch(talk, ordinary);
		return err ? err : write_batch(talk, mappable);
	case STEP_BORROW:
		err = exchange_views(talk, ordinary, MEDIUM);
		return err ? err : exchange_views(talk, mappable, MEDIUM);
	default:
		/* Neither party takes its regions away while the other still needs them. */
		return exchange(talk, ordinary, 0, false);
	}
}

static int prepare(struct talk *talk, bool mappable)
{
	struct buffers *buffers = &talk->kinds[mappable];
	size_t each = (talk->large + 64) & ~(size_t)63;
	void *memory;
	/* No test makes posix_memalign() fail. */
	int err = mappable ? attempt(talk->party, weft_mem_alloc(3 * each, &memory))
			   : posix_memalign(&memory, 64, 3 * each);

	if (err)
		return err;
	if (!mappable)
		memset(memory, 0, 3 * each);
	*buffers = (struct buffers){memory, (char *)memory + each, (char *)memory + 2 * each};
	struct weft_region_opts region = {buffers->region, talk->large,
					  .key = own_seed(talk, mappable) / 2,
					  .flags = READ_WRITE | WEFT_REGION_KEY};

	err = attempt(talk->party,
		      weft_region_register(talk->me->endpoint, &region, &buffers->key));
	buffers->registered = !err;
	return err;
}

/* A write that failed may have taken effect in part. */
static void check_region(const struct talk *talk, struct buffers *buffers, bool whole)
{
	fill_pattern(buffers->in, talk->large, their_seed(talk, 0));
	check_equal(buffers->region[talk->large], 0);
	if (!memcmp(buffers->region, buffers->in, talk->large))
		return;
	check(!whole);
	for (size_t i = 0; i < talk->large; i++)
		check(!buffers->region[i] || buffers->region[i] == buffers->in[i]);
}

static void release(struct talk *talk, bool mappable, bool whole)
{
	struct buffers *buffers = &talk->kinds[mappable];
	struct op op = {0};

	if (buffers->registered) {
		check_ok(attempt(talk->party, weft_region_deregister(talk->me->endpoint,
								     buffers->key, NULL, &op)));
		check_ok(await(talk->me, &op));
		check_region(talk, buffers, whole);
	}
	if (mappable)
		check_ok(weft_mem_free(buffers->out));
	else
		free(buffers->out);
}

static int meet(struct talk *talk)
{
	struct card *own = &talk->party->meeting->cards[talk->party->side];
	struct card *other = &talk->party->meeting->cards[!talk->party->side];
	int err = attempt(talk->party, weft_endpoint_address(talk->me->endpoint, &own->address));

	if (err)
		return err;
	own->published = true;
	while (!other->published && !other->absent)
		pump(talk->me, 1);
	if (!other->published)
		return -EHOSTUNREACH;
	return attempt(talk->party,
		       weft_table_insert(talk->me->table, &other->address, &talk->peer));
}

int converse(struct party *party)
{
	struct talk talk = {party, party->me, .large = party->meeting->large,
			    .peer = WEFT_PEER_ANY};
	struct weft_peer_info info;
	int err;

	if (!(err = prepare(&talk, false)) && !(err = prepare(&talk, true)))
		err = meet(&talk);
	for (enum step step = STEP_HANDSHAKE; !err && step < STEP_COUNT; step++) {
		begin(party, step);
		err = take_step(&talk, step);
	}
	if (!weft_peer_query(party->me->endpoint, talk.peer, &info))
		report(party, info.reasons);
	release(&talk, false, !err);
	release(&talk, true, !err);
	return err;
}

static void report_line(enum weft_log_level level, const char *line, void *party)
{
	(void)level;
	report(party, line);
}

int open_and_converse(struct party *party)
{
	struct rank *me = party->me;
	struct weft_reactor_opts opts = {
		.settings = me->settings, .log = report_line, .context = party};

	begin(party, STEP_OPEN);
	int err = attempt(party, weft_reactor_open(&opts, &me->reactor));

	if (!err && !(err = attempt(party, weft_endpoint_open(me->reactor, NULL, &me->endpoint)))) {
		me->table = weft_endpoint_table(me->endpoint);
		err = converse(party);
	}
	int closed = weft_reactor_close(me->reactor);

	party->meeting->cards[party->side].absent = true;
	return err ? err : closed;
}

struct meeting *meeting_map(void)
{
	struct meeting *meeting = mmap(NULL, sizeof(*meeting), PROT_READ | PROT_WRITE,
				       MAP_SHARED | MAP_ANONYMOUS, -1, 0);

	check(meeting != MAP_FAILED);
	return meeting;
}

void meeting_unmap(struct meeting *meeting)
{
	check_ok(munmap(meeting, sizeof(*meeting)));
}

void meeting_reset(struct meeting *meeting, uint64_t seed, unsigned callers)
{
	*meeting = (struct meeting){.seed = seed, .large = MEDIUM + 1, .callers = callers};
	if (protocol_for(meeting->large) != protocol_for(SIZE_MAX))
		meeting->large = MIB + 1;
}

void become_party(struct rank *me, int side)
{
	test_become_child();
	alarm(WATCHDOG_SECONDS);
	prctl(PR_SET_PDEATHSIG, SIGKILL);
	*me = (struct rank){.id = side};
	add_setting(me, "ptracer=parent");
	add_setting(me, profile()->settings);
	profile_enter_host(side);
}

static _Noreturn void run_party(struct meeting *meeting, int side, const struct pairing *pairing)
{
	struct rank me;
	struct party party = {&me, meeting, side};

	become_party(&me, side);
	struct holdings before = holdings();

	if (pairing->before)
		pairing->before(&party);
	int status = open_and_converse(&party);

	if (pairing->after)
		pairing->after(&party, status);
	else
		check_ok(status);
	check_holdings(before);
	exit(0);
}

void run_pair(struct meeting *meeting, struct pairing pairing)
{
	pid_t pids[2];

	fflush(NULL);
	for (int side = 0; side < 2; side++) {
		pids[side] = pairing.spawn ? pairing.spawn(side) : fork();
		check(pids[side] >= 0);
		if (!pids[side])
			run_party(meeting, side, &pairing);
	}
	for (int left = 2; left--;) {
		int status, side = wait(&status) == pids[1];

		if (!status)
			continue;
		if (left && !kill(pids[!side], SIGKILL))
			wait(NULL);
		test_fail(__FILE__, __LINE__,
			  "in meeting %llu, party %d ended in step %s, and the other in %s: %s",
			  (unsigned long long)meeting->seed, side,
			  step_names[meeting->cards[side].step],
			  step_names[meeting->cards[!side].step],
			  WIFEXITED(status)             ? "a check failed"
			  : WTERMSIG(status) == SIGALRM ? "it hung"
							: strsignal(WTERMSIG(status)));
	}
}
