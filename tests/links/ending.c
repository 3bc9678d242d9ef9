/* Once every reactor takes turns again, all that is pending ends, and every live pair can talk. */
#include <stdio.h>
#include <time.h>

#include "world.h"

#define HUNG_AFTER_SECONDS 15
/* A post may meet a link that is still being taken down, and is then to be made again. */
#define GREETINGS_MAX 8

static void record_line(const char *line, void *context)
{
	record("  %s: %s", ((struct endpoint *)context)->name, line);
}

static const char *because(const char *subject, const char *predicate)
{
	static char text[160];

	snprintf(text, sizeof(text), "%s %s", subject, predicate);
	return text;
}

static const char *unfinished_close(void)
{
	each_endpoint (endpoint)
		if (endpoint->stage == CLOSING)
			return because(endpoint->name, "never closes");
	return NULL;
}

static bool may_wait_for_ever(const struct op *op)
{
	return op->kind == RECEIVE && !op->cancelled && op->from->stage == OPEN &&
	       (!op->to || op->to->stage == OPEN);
}

static const char *unfinished_work(void)
{
	each_op (op)
		if (op->pending && !may_wait_for_ever(op))
			return because(describe(op), "never completes");
	each_op (op)
		if (!op->arrival && must_arrive(op))
			return because(describe(op), "has succeeded but never arrives");
	return unfinished_close();
}

static void keep_receiving(struct endpoint *at)
{
	each_op (op)
		if (op->kind == RECEIVE && op->from == at && op->pending && !op->to && op->ignore)
			return;
	receive_anything(at);
}

static _Noreturn void fail_as_hung(const char *what)
{
	each_endpoint (endpoint)
		if (endpoint->stage != CLOSED)
			weft_endpoint_dump(endpoint->handle, record_line, endpoint);
	fail_episode("%s", what);
}

static void finish_work(void)
{
	time_t deadline = time(NULL) + HUNG_AFTER_SECONDS;

	for (const char *what; (what = unfinished_work());) {
		bool worked = false;

		if (time(NULL) > deadline)
			fail_as_hung(what);
		each_node (node) {
			if (node->endpoint->stage == OPEN)
				keep_receiving(node->endpoint);
			worked |= step(node);
		}
		if (!worked) {
			usleep(50);
			world.now += MS;
		}
	}
}

/* Returns one that has failed, or NULL. */
static const char *greet_all(void)
{
	const char *failure = NULL;
	int first = world.op_count;

	record("All greet each other");
	each_endpoint (from)
		each_endpoint (to)
			if (from != to && from->stage == OPEN && to->stage == OPEN &&
			    !send_greeting(from, to))
				failure = because(from->name, "is refused a greeting");
	finish_work();
	each_op (op)
		if (op->serial >= first && op->kind == SEND && op->status)
			failure = because(describe(op), "fails");
	return failure;
}

void end_episode(void)
{
	const char *failure;

	record("All take turns");
	finish_work();
	for (int tries = 1; (failure = greet_all()); tries++)
		insist(tries < GREETINGS_MAX, "a live pair cannot talk: %s", failure);
	/* Every pair has a link that works, and no earlier one may end it. */
	failure = greet_all();
	insist(!failure, "a live pair cannot talk: %s", failure);

	each_endpoint (endpoint)
		if (endpoint->stage == OPEN)
			begin_close(endpoint);
	finish_work();
	each_endpoint (endpoint)
		check_regions(endpoint);
	check_receive_buffers();
	close_nodes();
}
