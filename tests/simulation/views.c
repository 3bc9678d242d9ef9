/* Borrowed receives. A node holds a few views for a while, and they must stay as they came. */
#include "world.h"

static bool release(struct op **slot)
{
	struct op *op = *slot;

	*slot = NULL;
	if (!op || op->node->closing)
		return false;
	const struct op *send = op->match;
	/* A sender takes its buffer back when its link ends. */
	bool may_have_changed = op->is_lent && (op->node->parted >> send->node->number & 1);

	insist(may_have_changed || has_bytes(op->view, op->view_length, id_of(send)),
	       "the view of message %u has changed", id_of(send));
	insist(may_have_changed || !op->is_lent || !send->completed,
	       "send %u has completed before its release", id_of(send));
	trace("release", op->node->number, id_of(op), 0);
	check_ok(CALL(op->node, weft_release(op->node->endpoint, op->view, op->view_length)));
	return true;
}

void release_some(struct node *node)
{
	release(&node->views[below(VIEWS)]);
}

bool release_all(struct node *node)
{
	bool any = false;

	for (int i = 0; i < VIEWS; i++)
		any |= release(&node->views[i]);
	return any;
}

static void hold(struct op *op, const struct weft_completion *done)
{
	struct op **slot = &op->node->views[below(VIEWS)];

	op->view = done->buffer;
	op->view_length = done->length;
	tally.views++;
	tally.lent += op->is_lent;
	release(slot);
	*slot = op;
}

void view_ended(struct op *op, const struct weft_completion *done)
{
	op->is_lent = strstr(done->protocol, "borrowed");
	bool is_readable = !done->status && done->length && !(op->is_lent && op->node->parted);
	struct op *send = identify(op->node, done, is_readable);

	insist(done->length == (done->status ? 0 : done->full_length) &&
		       !done->buffer == !done->length &&
		       done->length <= (done->length > network.eager_max ? SIZE_MAX : op->length),
	       "receive %u has a wrong view", id_of(op));
	if (done->status == -EMSGSIZE)
		insist(done->full_length > weft_min(op->length, op->node->budget),
		       "message %u fits its limit", id_of(op));
	else
		check_failure(op, send ? send->node : NULL, done->status);
	if (send)
		pair(op, send);
	op->node->unnamed += !send;
	if (send && done->length)
		hold(op, done);
	else if (!op->node->closing)
		check_ok(CALL(op->node,
			      weft_release(op->node->endpoint, done->buffer, done->length)));
}
