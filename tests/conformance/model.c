/*
 * Matching against a naive model, under seeded random operations. Rank 0 receives, and tells the
 * others by active message what to send, so that it knows the order of arrival.
 */
#include "ranks.h"

#define STEPS 6000
#define ORDER_ID 1
#define REPORT_ID 2
#define ANY (-1)
#define BIG ((size_t)70000)

/* A message, or a receive and the pattern that it asks for. */
struct entry {
	int rank;
	uint32_t space;
	uint64_t tag;
	uint64_t ignore;
	uint64_t serial;
	size_t size;
	struct op op;
	char *buffer;
};

struct list {
	struct entry *at[STEPS];
	size_t count;
};

struct model {
	struct rank *me;
	uint64_t random;
	uint64_t masks;
	struct list posted, arrived;
	uint64_t serial;
	bool reported;
};

static bool accepts(const struct entry *receive, const struct entry *message)
{
	return receive->space == message->space &&
	       (receive->rank == ANY || receive->rank == message->rank) &&
	       (receive->space == WEFT_UNTAGGED ||
		!((receive->tag ^ message->tag) & ~receive->ignore));
}

static struct entry *take_at(struct list *list, size_t index)
{
	struct entry *entry = list->at[index];

	memmove(&list->at[index], &list->at[index + 1], (--list->count - index) * sizeof(void *));
	return entry;
}

static size_t oldest_message_for(const struct model *model, const struct entry *receive)
{
	size_t i = 0;

	while (i < model->arrived.count && !accepts(receive, model->arrived.at[i]))
		i++;
	return i;
}

static struct entry *random_entry(struct model *model, bool receive)
{
	struct entry *entry = calloc(1, sizeof(*entry));
	uint64_t mask = random_below(&model->random, model->masks);

	check(entry);
	entry->rank = 1 + (int)random_below(&model->random, 2);
	entry->space = random_below(&model->random, 8) ? 0 : WEFT_UNTAGGED;
	/* Tags and masks use the lowest and the highest bits. */
	entry->tag = random_below(&model->random, 16) | random_below(&model->random, 4) << 62;
	entry->size = random_below(&model->random, 40) ? random_below(&model->random, 100) : BIG;
	if (!receive)
		return entry;
	entry->ignore = (mask & 15) | mask >> 4 << 62;
	if (!random_below(&model->random, 50))
		entry->ignore = UINT64_MAX;
	if (!random_below(&model->random, 3))
		entry->rank = ANY;
	return entry;
}

static struct weft_msg pattern_of(const struct model *model, const struct entry *receive)
{
	return (struct weft_msg){
		.peer = receive->rank == ANY ? WEFT_PEER_ANY : model->me->peers[receive->rank],
		.tag = receive->tag,
		.ignore = receive->ignore,
		.flags = receive->space,
	};
}

static void check_describes(struct model *model, const struct weft_completion *done,
			    const struct entry *message)
{
	check_equal(done->imm, message->serial);
	check_equal(done->peer, model->me->peers[message->rank]);
	check_equal(done->tag, message->space ? 0 : message->tag);
	check_equal(done->full_length, message->size);
}

static void free_receive(struct entry *receive)
{
	free(receive->buffer);
	free(receive);
}

static void check_match(struct model *model, struct entry *receive, struct entry *message)
{
	while (!receive->op.finished) {
		/* Had another receive taken the message, this one would wait for ever. */
		for (size_t i = 0; i < model->posted.count; i++)
			check(!model->posted.at[i]->op.finished);
		pump(model->me, -1);
	}
	check_ok(receive->op.done.status);
	check_describes(model, &receive->op.done, message);
	check(has_pattern(receive->buffer, message->size, message->serial));
	free_receive(receive);
	free(message);
}

static void send_order(struct model *model, int rank, const struct entry *message)
{
	struct op op;

	post_send(model->me, &op,
		  (struct weft_msg){
			  .peer = model->me->peers[rank], .tag = ORDER_ID, .flags = WEFT_ACTIVE},
		  message, sizeof(*message));
	check_ok(await(model->me, &op));
}

static void step_send(struct model *model)
{
	struct entry *message = random_entry(model, false);

	message->serial = ++model->serial;
	model->reported = false;
	send_order(model, message->rank, message);
	while (!model->reported) {
		check(weft_reactor_wait(model->me->reactor, -1) > 0);
		pump(model->me, 0);
	}
	for (size_t i = 0; i < model->posted.count; i++) {
		if (accepts(model->posted.at[i], message)) {
			check_match(model, take_at(&model->posted, i), message);
			return;
		}
	}
	model->arrived.at[model->arrived.count++] = message;
}

static void step_receive(struct model *model)
{
	struct entry *receive = random_entry(model, true);
	size_t found = oldest_message_for(model, receive);
	struct weft_msg msg = pattern_of(model, receive);

	receive->buffer = malloc(BIG);
	if (!receive->space && random_below(&model->random, 2))
		check_ok(weft_recv(model->me->endpoint, msg.peer, receive->buffer, BIG, msg.tag,
				   msg.ignore, &receive->op));
	else
		post_recv(model->me, &receive->op, msg, receive->buffer, BIG);
	if (found < model->arrived.count)
		check_match(model, receive, take_at(&model->arrived, found));
	else
		model->posted.at[model->posted.count++] = receive;
}

static void step_peek(struct model *model)
{
	struct entry *receive = random_entry(model, true);
	size_t found = oldest_message_for(model, receive);
	struct weft_msg msg = pattern_of(model, receive);
	uint64_t action = random_below(&model->random, 3);
	struct weft_completion done;
	weft_claim claim;
	int result = weft_peek(model->me->endpoint, &msg, &done, action ? &claim : NULL);

	check_equal(result, found < model->arrived.count ? 0 : -ENOMSG);
	if (!result)
		check_describes(model, &done, model->arrived.at[found]);
	if (!result && action == 1) {
		receive->buffer = malloc(BIG);
		post_recv(model->me, &receive->op, (struct weft_msg){.claim = claim},
			  receive->buffer, BIG);
		check_match(model, receive, take_at(&model->arrived, found));
		return;
	}
	if (!result && action == 2) {
		check_ok(weft_discard(model->me->endpoint, claim));
		free(take_at(&model->arrived, found));
	}
	free_receive(receive);
}

static void step_cancel(struct model *model)
{
	if (!model->posted.count)
		return;
	struct entry *receive =
		take_at(&model->posted, random_below(&model->random, model->posted.count));

	check_ok(weft_cancel(model->me->endpoint, &receive->op, 0));
	check_equal(await(model->me, &receive->op), -ECANCELED);
	free_receive(receive);
}

static void take_report(struct weft_endpoint *endpoint, const struct weft_completion *view)
{
	(void)endpoint;
	((struct model *)view->context)->reported = true;
}

static void run_receiver(struct rank *me, uint64_t masks)
{
	static struct model model;

	model = (struct model){.me = me, .random = test_seed(), .masks = masks};
	check_ok(weft_handler_set(me->endpoint, REPORT_ID, take_report, &model));
	for (int step = 0; step < STEPS; step++) {
		/* The balance swings, so that each queue grows long and empties again. */
		uint64_t sends = step / 600 % 2 ? 20 : 65;
		uint64_t dice = random_below(&model.random, 100);

		if (dice < sends)
			step_send(&model);
		else if (dice < 85)
			step_receive(&model);
		else if (dice < 96)
			step_peek(&model);
		else
			step_cancel(&model);
		check_equal(stats_of(me).unexpected_messages, model.arrived.count);
	}
	while (model.posted.count)
		step_cancel(&model);
	while (model.arrived.count)
		free(take_at(&model.arrived, 0));
	for (int rank = 1; rank < me->count; rank++)
		send_order(&model, rank, &(struct entry){0});
}

static void take_order(struct weft_endpoint *endpoint, const struct weft_completion *view)
{
	(void)endpoint;
	memcpy(view->context, view->buffer, sizeof(struct entry));
}

static void run_sender(struct rank *me)
{
	struct entry order;

	check_ok(weft_handler_set(me->endpoint, ORDER_ID, take_order, &order));
	for (order.rank = ANY;;) {
		while (order.rank == ANY)
			check(weft_reactor_wait(me->reactor, -1) > 0);
		if (!order.serial)
			return;
		void *buffer = patterned(order.size, order.serial);
		struct weft_msg report = {
			.peer = me->other, .tag = REPORT_ID, .flags = WEFT_ACTIVE | WEFT_SILENT};
		struct op op;

		order.rank = ANY;
		post_send(me, &op,
			  (struct weft_msg){.peer = me->other,
					    .tag = order.tag,
					    .imm = order.serial,
					    .flags = order.space | WEFT_IMM | WEFT_DELIVERED},
			  buffer, order.size);
		check_ok(await(me, &op));
		free(buffer);
		check_ok(weft_sendmsg(me->endpoint, &report));
	}
}

RANKS_TEST(matching_agrees_with_the_model_under_a_few_masks, .ranks = 3,
	   .settings = "buffer_after=0")
{
	me->id ? run_sender(me) : run_receiver(me, 3);
}

RANKS_TEST(matching_agrees_with_the_model_under_many_masks, .ranks = 3,
	   .settings = "buffer_after=0")
{
	me->id ? run_sender(me) : run_receiver(me, 64);
}
