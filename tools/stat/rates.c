/* What two answers of a reactor tell together: rates, and whether anything moves. */
#include <math.h>
#include <string.h>

#include "stat.h"

static bool agree_on(const struct record *one, const struct record *other, const char *key)
{
	return !strcmp(text_of(one, key), text_of(other, key));
}

static bool is_same(const struct record *one, const struct record *other)
{
	if (one->kind == TRAFFIC || one->kind == PEER_TRAFFIC)
		return agree_on(one, other, "protocol") && agree_on(one, other, "transport");
	return agree_on(one, other, "identity") && agree_on(one, other, "id");
}

static void pair_children(struct record *parent, enum record_kind kind)
{
	const struct record *before = parent->before;
	/* Otherwise a child with no earlier record need not be new. */
	bool was_whole = !before || (kind != ENDPOINT && kind != PEER) || !left_out(before, kind);

	each_child (child, parent, kind) {
		const struct record *old = before ? next_child(before, before, kind) : NULL;

		while (old && !is_same(child, old))
			old = next_child(before, old, kind);
		child->before = old;
		child->seconds = old || was_whole ? parent->seconds : 0;
	}
}

void compare_answers(struct record *reactor, const struct record *earlier)
{
	uint64_t now = count_of(reactor, "clock_ns"), then = count_of(earlier, "clock_ns");

	reactor->before = earlier;
	reactor->seconds = now > then ? (double)(now - then) / 1e9 : 0;
	pair_children(reactor, ENDPOINT);
	each_child (endpoint, reactor, ENDPOINT) {
		pair_children(endpoint, TRAFFIC);
		pair_children(endpoint, PEER);
		each_child (peer, endpoint, PEER)
			pair_children(peer, PEER_TRAFFIC);
	}
}

double rate_of(const struct record *traffic, const char *key)
{
	uint64_t now = count_of(traffic, key);
	uint64_t then = traffic->before ? count_of(traffic->before, key) : 0;

	/* A peer's counts start again when it changes transport. */
	return traffic->seconds > 0 ? (double)(now < then ? now : now - then) / traffic->seconds
				    : NAN;
}

uint64_t pending_operations(const struct record *endpoint)
{
	uint64_t count = 0;

	each_child (total, endpoint, TOTAL)
		if (strcmp(text_of(total, "kind"), "message") != 0)
			count += count_of(total, "count");
	return count;
}

enum progress endpoint_progress(const struct record *endpoint)
{
	if (endpoint->seconds <= 0)
		return UNKNOWN;
	each_child (traffic, endpoint, TRAFFIC)
		if (rate_of(traffic, "sent") > 0 || rate_of(traffic, "received") > 0)
			return ACTIVE;
	if (endpoint->before && !agree_on(endpoint, endpoint->before, "partial_bytes"))
		return ACTIVE;
	if (strstr(text_of(endpoint, "state"), "closing"))
		return STALLED;
	if (!pending_operations(endpoint))
		return IDLE;
	/* An unexpected message counts too: beside a receive, it suggests a wrong tag. */
	each_child (total, endpoint, TOTAL)
		if (strcmp(text_of(total, "kind"), "receive") != 0)
			return STALLED;
	return WAITING;
}

static enum progress combine(enum progress one, enum progress other)
{
	return one > other ? one : other;
}

enum progress reactor_progress(const struct reactor *reactor)
{
	enum progress progress = IDLE;

	if (reactor->is_asked)
		return UNRESPONSIVE;
	if (reactor->error)
		return UNKNOWN;
	each_child (endpoint, reactor->latest.records, ENDPOINT)
		progress = combine(progress, endpoint_progress(endpoint));
	return progress;
}

enum progress process_progress(const struct survey *survey)
{
	enum progress progress = IDLE;

	for (const struct reactor *reactor = survey->reactors; reactor; reactor = reactor->next)
		progress = combine(progress, reactor_progress(reactor));
	return progress;
}

const char *progress_name(enum progress progress)
{
	static const char *const names[] = {
		[IDLE] = "idle",       [UNKNOWN] = "unknown", [WAITING] = "waiting",
		[STALLED] = "stalled", [ACTIVE] = "active",   [UNRESPONSIVE] = "unresponsive"};

	return names[progress];
}
