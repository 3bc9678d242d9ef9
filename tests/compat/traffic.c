/* What the two sides do once they have been introduced. Each does it to the other. */
#include "side.h"

#define LARGE (3 * MIB + 7)
#define ACTIVE_ID 5

/* One for each protocol of each transport. */
static const size_t sizes[] = {0, 8, 40, 4 * KIB, 16 * KIB + 1, 64 * KIB, 300 * KIB + 1, LARGE};

struct transfer {
	struct op op;
	struct buffer buffer;
	uint64_t tag;
};

static uint64_t seed_of(int rank, uint64_t tag)
{
	return 2 * tag + (uint64_t)rank + 1;
}

static struct weft_msg prepare(struct transfer *transfer, size_t size, uint64_t tag, uint64_t seed)
{
	*transfer = (struct transfer){.buffer = buffer_of(size, seed), .tag = tag};
	return (struct weft_msg){.iov = &transfer->buffer.iov,
				 .iov_count = 1,
				 .peer = me.peer,
				 .tag = tag,
				 .flags = transfer->buffer.flag,
				 .context = &transfer->op};
}

static void start_send(struct transfer *send, size_t size, uint64_t tag, uint32_t flags)
{
	struct weft_msg msg = prepare(send, size, tag, seed_of(me.rank, tag));

	msg.flags |= flags | WEFT_IMM;
	msg.imm = ~tag;
	check_ok(weft_sendmsg(me.endpoint, &msg));
}

static void start_receive(struct transfer *receive, size_t size, uint64_t tag, uint64_t ignore)
{
	struct weft_msg msg = prepare(receive, size, tag, BLANK);

	msg.ignore = ignore;
	check_ok(weft_recvmsg(me.endpoint, &msg));
}

static void finish_send(struct transfer *send, int status)
{
	check_equal(await(&send->op), status);
	check_and_free(send->buffer, seed_of(me.rank, send->tag));
}

static void finish_receive(struct transfer *receive, int status)
{
	check_equal(await(&receive->op), status);
	check_equal(receive->op.done.tag, receive->tag);
	check_equal(receive->op.done.imm, ~receive->tag);
	check_equal(receive->op.done.length, receive->buffer.iov.iov_len);
	check_and_free(receive->buffer, seed_of(!me.rank, receive->tag));
}

/* Returns the id of the sender. */
static weft_peer_id receive_next(size_t size, uint64_t tag)
{
	struct transfer receive;

	start_receive(&receive, size, tag, UINT64_MAX);
	finish_receive(&receive, 0);
	return receive.op.done.peer;
}

static bool has_arrived(uint64_t tag, weft_claim *claim)
{
	struct weft_completion found;

	return !weft_peek(me.endpoint, &(struct weft_msg){.peer = me.peer, .tag = tag}, &found,
			  claim);
}

static void await_arrival(uint64_t tag, weft_claim *claim)
{
	while (!has_arrived(tag, claim))
		make_progress();
}

void greet(bool dials, bool is_dialled)
{
	struct transfer sends[COUNT(sizes)];

	for (size_t i = 0; dials && i < COUNT(sizes); i++)
		start_send(&sends[i], sizes[i], i, 0);
	for (size_t i = 0; is_dialled && i < COUNT(sizes); i++) {
		weft_peer_id sender = receive_next(sizes[i], i);

		if (me.peer == WEFT_PEER_ANY)
			me.peer = sender;
	}
	for (size_t i = 0; dials && i < COUNT(sizes); i++)
		finish_send(&sends[i], 0);
}

static void every_size_arrives(uint32_t flags, bool expected)
{
	struct transfer sends[COUNT(sizes)], receives[COUNT(sizes)];

	for (size_t i = 0; expected && i < COUNT(sizes); i++)
		start_receive(&receives[i], sizes[i], i, 0);
	meet();
	for (size_t i = 0; i < COUNT(sizes); i++)
		start_send(&sends[i], sizes[i], i, flags);
	if (!expected) {
		await_arrival(COUNT(sizes) - 1, NULL);
		for (size_t i = 0; flags == WEFT_MATCHED && i < COUNT(sizes); i++)
			check(!sends[i].op.finished);
		meet();
		for (size_t i = COUNT(sizes); i--;)
			start_receive(&receives[i], sizes[i], i, 0);
	}
	for (size_t i = 0; i < COUNT(sizes); i++) {
		finish_receive(&receives[i], 0);
		finish_send(&sends[i], 0);
	}
}

/* The sends outnumber `buffer_after`, so the receiver is asked to buffer some. */
static void a_message_passes_many_large_ones(void)
{
	struct transfer sends[80], receive;
	size_t size = 65 * KIB, last = COUNT(sends) - 1;

	for (size_t i = 0; i <= last; i++)
		start_send(&sends[i], i < last ? size : 8, i, 0);
	start_receive(&receive, 8, last, 0);
	finish_receive(&receive, 0);
	for (size_t i = 0; i < last; i++)
		receive_next(size, i);
	for (size_t i = 0; i <= last; i++)
		finish_send(&sends[i], 0);
}

static void a_large_message_is_truncated_or_discarded(void)
{
	struct transfer sends[2], receive;
	weft_claim claim;

	start_send(&sends[0], LARGE, 0, 0);
	start_send(&sends[1], LARGE, 1, WEFT_MATCHED);
	start_receive(&receive, 100 * KIB, 0, 0);
	finish_receive(&receive, -EMSGSIZE);
	check_equal(receive.op.done.full_length, LARGE);
	await_arrival(1, &claim);
	check_ok(weft_discard(me.endpoint, claim));
	finish_send(&sends[0], 0);
	finish_send(&sends[1], 0);
}

static void a_cancelled_send_is_withdrawn(void)
{
	struct transfer send;

	start_send(&send, LARGE, 1, 0);
	await_arrival(1, NULL);
	meet();
	check_ok(weft_cancel(me.endpoint, &send.op, 0));
	finish_send(&send, -ECANCELED);
	while (has_arrived(1, NULL))
		make_progress();
	meet();
	start_send(&send, 8, 2, 0);
	receive_next(8, 2);
	finish_send(&send, 0);
}

/* The cancel comes after @turns of the transfer, which may be too late. */
static void a_cancel_ends_both_halves_of_a_transfer(bool by_sender, int turns)
{
	struct transfer send, receive;

	start_send(&send, LARGE, 1, 0);
	await_arrival(1, NULL);
	meet();
	start_receive(&receive, LARGE, 1, 0);
	/* Both receives have matched before either side goes on. */
	swap(&(char){0}, 1);
	while (turns--)
		make_progress();
	check_ok(weft_cancel(me.endpoint, by_sender ? &send.op : &receive.op, 0));
	finish_send(&send, await(&send.op) ? -ECANCELED : 0);
	if (await(&receive.op)) {
		check_equal(receive.op.done.status, -ECANCELED);
		free_buffer(receive.buffer);
	} else {
		finish_receive(&receive, 0);
	}
	meet();
}

static void take_active(struct weft_endpoint *endpoint, const struct weft_completion *message)
{
	(void)endpoint;
	check(message->length == sizeof("active") && !strcmp(message->buffer, "active"));
	((struct op *)message->context)->finished = true;
}

static void an_injected_active_message_reaches_its_handler(void)
{
	static struct op handled;
	struct iovec iov = {"active", sizeof("active")};
	struct weft_msg msg = {.iov = &iov,
			       .iov_count = 1,
			       .peer = me.peer,
			       .tag = ACTIVE_ID,
			       .flags = WEFT_ACTIVE | WEFT_INJECT};
	int err;

	handled.finished = false;
	check_ok(weft_handler_set(me.endpoint, ACTIVE_ID, take_active, &handled));
	meet();
	while ((err = weft_sendmsg(me.endpoint, &msg)) == -EAGAIN)
		make_progress();
	check_ok(err);
	await(&handled);
}

void exchange_messages(void)
{
	static const uint32_t acknowledgements[] = {0, WEFT_DELIVERED, WEFT_MATCHED};

	for (size_t i = 0; i < 2 * COUNT(acknowledgements); i++)
		every_size_arrives(acknowledgements[i / 2], i % 2);
	a_message_passes_many_large_ones();
	a_large_message_is_truncated_or_discarded();
	a_cancelled_send_is_withdrawn();
	for (int i = 0; i < 6; i++)
		a_cancel_ends_both_halves_of_a_transfer(i % 2, i / 2);
	an_injected_active_message_reaches_its_handler();
}

struct keys {
	uint64_t ours, theirs;
};

static struct keys open_regions(struct buffer buffer)
{
	struct weft_region_opts opts = {.start = buffer.iov.iov_base,
					.length = buffer.iov.iov_len,
					.flags = WEFT_REGION_READ | WEFT_REGION_WRITE |
						 (buffer.flag ? WEFT_REGION_DEVICE : 0)};
	struct keys keys;

	check_ok(weft_region_register(me.endpoint, &opts, &keys.ours));
	keys.theirs = keys.ours;
	meet();
	swap(&keys.theirs, sizeof(keys.theirs));
	return keys;
}

static void close_regions(struct keys keys)
{
	struct op op = {0};

	meet();
	check_ok(weft_region_deregister(me.endpoint, keys.ours, NULL, &op));
	check_ok(await(&op));
	meet();
}

/* A side that has batches reads with one, whether or not its peer has them. */
static int post_read(struct weft_rma rma)
{
#ifdef WEFT_BATCH_MAX
	size_t size = rma.iov->iov_len, front = size / 3;
	char *start = rma.iov->iov_base;
	struct weft_segment segments[] = {{start + front, front, size - front}, {start, 0, front}};

	rma.iov_count = 0;
	return weft_read_batch(me.endpoint, &rma, &(struct weft_batch_opts){2, segments});
#else
	return weft_readmsg(me.endpoint, &rma);
#endif
}

static void a_write_is_notified_and_read_back(size_t size)
{
	struct buffer region = buffer_of(size, BLANK), copy = buffer_of(size, BLANK);
	struct buffer data = buffer_of(size, seed_of(me.rank, size));
	struct keys keys = open_regions(region);
	struct op written = {0}, read = {0};
	struct weft_rma rma = {.iov = &data.iov,
			       .iov_count = 1,
			       .peer = me.peer,
			       .key = keys.theirs,
			       .imm = size,
			       .flags = data.flag | WEFT_IMM,
			       .context = &written};

	check_ok(weft_writemsg(me.endpoint, &rma));
	rma.iov = &copy.iov;
	rma.flags = copy.flag | WEFT_FENCE;
	rma.context = &read;
	check_ok(post_read(rma));
	check_ok(await(&written));
	check_ok(await(&read));
	while (me.notified.imm != size)
		make_progress();
	check_equal(me.notified.length, size);
	close_regions(keys);
	check_and_free(region, seed_of(!me.rank, size));
	check_and_free(copy, seed_of(me.rank, size));
	free_buffer(data);
}

static int fetch_add(uint64_t key, uint64_t address, uint64_t *before)
{
	struct op op = {0};

	check_ok(weft_fetch_add(me.endpoint, me.peer, 5, before, key, address, &op));
	return await(&op);
}

static void atomics_apply_in_order_or_are_refused(void)
{
	uint64_t words[3] = {10, 20, 30}, before[3];
	struct keys keys = open_regions((struct buffer){{words, sizeof(words)}, 0});
	struct op swapped = {0}, flushed = {0};
	struct weft_atomic atomic = {.operand = (uint64_t[]){1, 2, 3},
				     .compare = (uint64_t[]){10, 25, 0},
				     .result = before,
				     .count = COUNT(words),
				     .op = WEFT_ATOMIC_COMPARE_SWAP,
				     .type = WEFT_UINT64,
				     .key = keys.theirs,
				     .peer = me.peer,
				     .context = &swapped};

	check_ok(fetch_add(keys.theirs, 8, before));
	check_equal(before[0], 20);
	check_ok(weft_atomicmsg(me.endpoint, &atomic));
	check_ok(weft_flush(me.endpoint, me.peer, &flushed));
	check_ok(await(&flushed));
	check(swapped.finished && !swapped.done.status);
	check(before[0] == 10 && before[1] == 25 && before[2] == 30);
	check_equal(fetch_add(keys.theirs, sizeof(words), before), -ERANGE);
	/* A masked swap, which release 0.1.0 lacks, fails alone. */
	atomic.op = WEFT_ATOMIC_COMPARE_SWAP + 1;
	atomic.compare = (uint64_t[]){0, 0, 0};
	swapped = (struct op){0};
	int err = weft_atomicmsg(me.endpoint, &atomic);

	check(err == -EINVAL || (!err && await(&swapped) == -EOPNOTSUPP));
	close_regions(keys);
	check_equal(fetch_add(keys.theirs, 0, before), -ENOKEY);
	check(words[0] == 1 && words[1] == 2 && words[2] == 30);
}

void exchange_accesses(void)
{
	me.notified.imm = 0;
	for (size_t i = 1; i < COUNT(sizes); i++)
		a_write_is_notified_and_read_back(sizes[i]);
	atomics_apply_in_order_or_are_refused();
}

/* What was sent before the close still arrives, and then the peer hears that it was orderly. */
void close_in_order(bool first)
{
	struct transfer sends[2], never;
	struct op closed = {0};

	if (!first)
		start_receive(&never, 8, 3, 0);
	meet();
	if (first) {
		start_send(&sends[0], LARGE, 1, 0);
		start_send(&sends[1], 8, 2, 0);
	} else {
		receive_next(LARGE, 1);
		receive_next(8, 2);
		check_equal(await(&never.op), -ESHUTDOWN);
		check_and_free(never.buffer, BLANK);
	}
	check_ok(weft_endpoint_close(me.endpoint, -1, &closed));
	check_ok(await(&closed));
	for (size_t i = 0; first && i < COUNT(sends); i++)
		finish_send(&sends[i], 0);
}
