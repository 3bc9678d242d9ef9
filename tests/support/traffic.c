/* The operations that tests are made of. */
#include "ranks.h"

void pump(struct rank *me, int timeout_ms)
{
	struct weft_completion done[16];
	int count = timeout_ms ? weft_wait(me->endpoint, done, COUNT(done), timeout_ms)
			       : weft_poll(me->endpoint, done, COUNT(done));

	check(count >= 0);
	for (int i = 0; i < count; i++) {
		struct op *op = done[i].context;

		if (!op && me->on_unasked) {
			me->on_unasked(me, &done[i]);
			continue;
		}
		check(op && !op->finished);
		*op = (struct op){true, done[i]};
		if (done[i].flags & WEFT_CLOSED) {
			check_equal(i, count - 1);
			me->endpoint = NULL;
		}
	}
}

void settle(struct rank *me)
{
	for (int i = 0; i < 20; i++)
		pump(me, 1);
}

int await(struct rank *me, struct op *op)
{
	/* Polling and waiting take different ways through the library, so both get their turn. */
	for (int polls = 0; !op->finished; polls++)
		pump(me, polls < 50 ? 0 : -1);
	return op->done.status;
}

static void post(struct rank *me, struct op *op, struct weft_msg msg, struct iovec iov, bool send)
{
	if (!msg.iov) {
		msg.iov = &iov;
		msg.iov_count = 1;
	}
	msg.context = op;
	*op = (struct op){0};
	check_ok(send ? weft_sendmsg(me->endpoint, &msg) : weft_recvmsg(me->endpoint, &msg));
}

void post_send(struct rank *me, struct op *op, struct weft_msg msg, const void *buffer, size_t size)
{
	post(me, op, msg, (struct iovec){(void *)buffer, size}, true);
}

void post_recv(struct rank *me, struct op *op, struct weft_msg msg, void *buffer, size_t size)
{
	post(me, op, msg, (struct iovec){buffer, size}, false);
}

void send_pattern(struct rank *me, weft_peer_id peer, size_t size, uint64_t tag)
{
	void *buffer = patterned(size, tag);
	struct op op = {0};

	check_ok(weft_send(me->endpoint, peer, buffer, size, tag, &op));
	check_ok(await(me, &op));
	free(buffer);
}

struct weft_completion receive_pattern(struct rank *me, weft_peer_id peer, size_t size,
				       uint64_t tag)
{
	char *buffer = blank(size);
	struct op op = {0};

	check_ok(weft_recv(me->endpoint, peer, buffer, size, tag, 0, &op));
	check_ok(await(me, &op));
	check_equal(op.done.length, size);
	check(has_pattern(buffer, size, tag) && is_blank(buffer + size, 1));
	free(buffer);
	return op.done;
}

void shake_hands(struct rank *me)
{
	for (int round = 0; me->id < 2 && round < 2; round++) {
		send_pattern(me, me->other, 8, 0xabcd);
		receive_pattern(me, me->other, 8, 0xabcd);
	}
}

struct weft_endpoint_info stats_of(struct rank *me)
{
	struct weft_endpoint_info stats;

	check_ok(weft_endpoint_query(me->endpoint, &stats));
	return stats;
}

void await_unexpected(struct rank *me, uint64_t count)
{
	while (stats_of(me).unexpected_messages != count)
		pump(me, 1);
}

struct weft_peer_info info_of(struct rank *me, weft_peer_id peer)
{
	struct weft_peer_info info;

	check_ok(weft_peer_query(me->endpoint, peer, &info));
	return info;
}

int close_endpoint(struct rank *me, int timeout_ms)
{
	struct op closed = {0};

	check_ok(weft_endpoint_close(me->endpoint, timeout_ms, &closed));
	await(me, &closed);
	check_equal(closed.done.flags, WEFT_CLOSED);
	return closed.done.status;
}

int occurrences(const char *text, const char *part)
{
	int count = 0;

	for (; (text = strstr(text, part)); text++)
		count++;
	return count;
}
