#include "core/borrow.h"

#include <stdlib.h>

#include "core/credit.h"
#include "core/rendezvous.h"

/* So many later receives may take room in the budget while the first one waits for more. */
#define PASSES_MAX 64

/* It lives in the headroom of a block, which its receive owns until it has succeeded. */
struct view {
	struct weft_keyq_node node; /* The key is its length and its start. */
	struct weft_list in_all;
	size_t limit;
	size_t charged; /* The length of what weft has supplied. */

	/* One of these three. */
	struct weft_message *message;
	void *buffer;
	struct weft_readable *pages;

	/* With `pages`, while the send waits for the release. */
	struct weft_list in_link;
	struct weft_link *link;
	const struct weft_protocol *protocol;
	uint64_t token;
};

_Static_assert(sizeof(struct view) <= WEFT_BLOCK_HEADROOM, "it needs no payload");

static struct view *view_of(const struct weft_op *op)
{
	return op->block.start;
}

bool weft_borrow_prepare(struct weft_op *op)
{
	struct view *view = weft_block_get(&op->endpoint->blocks, 0);

	if (!view)
		return false;
	op->endpoint->views.are_used = true;
	view->limit = op->buffer.iov_len;
	view->charged = 0;
	view->message = NULL;
	view->buffer = NULL;
	view->pages = NULL;
	view->link = NULL;
	weft_op_own_block(op, view, 0);
	op->buffer = (struct iovec){NULL, WEFT_MESSAGE_MAX};
	return true;
}

static void charge(struct weft_op *op)
{
	view_of(op)->charged = op->done.length;
	op->endpoint->stats.view_bytes += op->done.length;
}

void weft_borrow_message(struct weft_op *op, struct weft_message *message)
{
	struct view *view = view_of(op);

	/* The limit spares a message that would have been lent, had it not been buffered. */
	if (op->done.length > view->limit && !(op->header.flags & WEFT_WIRE_LENDABLE))
		op->done.length = 0;
	view->message = message;
	op->buffer.iov_base = weft_message_lend(message);
	charge(op);
	weft_rx_done(op, 0);
}

static bool fits_budget(const struct weft_op *op)
{
	const struct weft_endpoint *endpoint = op->endpoint;

	/* Unexpected messages are left out, since their receives may have to follow this one. */
	return endpoint->stats.view_bytes + op->done.length <= endpoint->settings.unexpected_budget;
}

static void leave_waiters(struct weft_op *op)
{
	if (op->endpoint->views.waiting.next == &op->link)
		op->endpoint->views.passes = 0;
	weft_list_unlink(&op->link);
	op->protocol = op->recv.rts->protocol;
}

static bool may_start(const struct weft_op *op)
{
	struct weft_endpoint *endpoint = op->endpoint;
	struct weft_list *waiters = &endpoint->views.waiting;

	if (!fits_budget(op))
		return false;
	if (weft_list_empty(waiters) || waiters->next == &op->link)
		return true;
	if (endpoint->views.passes == PASSES_MAX)
		return false;
	endpoint->views.passes++;
	return true;
}

/* Returns false if it has ended the receive instead. */
static bool supply(struct weft_op *op)
{
	op->buffer.iov_base = view_of(op)->buffer = malloc(op->done.length);
	if (!op->buffer.iov_base) {
		weft_rx_stop(op->peer->link, op, -ENOMEM);
		return false;
	}
	charge(op);
	op->endpoint->stats.unexpected_bytes += op->done.length;
	return true;
}

static void stop_waiting(struct weft_link *link, struct weft_op *op, int status)
{
	weft_task_schedule(op->endpoint->scheduler, &op->endpoint->chores);
	leave_waiters(op);
	weft_rx_stop(link, op, status);
}

static const struct weft_protocol waiting = {.rx.cancel = stop_waiting};

bool weft_borrow_is_waiting(const struct weft_op *op)
{
	return op->protocol == &waiting;
}

bool weft_borrow_start(struct weft_op *op)
{
	struct weft_endpoint *endpoint = op->endpoint;
	struct weft_link *link = op->peer->link;
	struct view *view = view_of(op);

	if ((op->header.flags & WEFT_WIRE_LENDABLE) && op->protocol->rx.borrow &&
	    !weft_rx_involves_gpu(op) && op->protocol->rx.borrow(link, op))
		return false;
	if (op->done.length > weft_min(view->limit, endpoint->settings.unexpected_budget)) {
		op->done.length = 0;
		weft_rx_stop(link, op, 0);
		return false;
	}
	if (may_start(op))
		return supply(op);
	op->protocol = &waiting;
	weft_list_append(&endpoint->views.waiting, &op->link);
	return false;
}

/* Returns the first of the few at the front that may start, or NULL. */
static struct weft_op *find_starter(struct weft_endpoint *endpoint)
{
	int left = PASSES_MAX;

	weft_list_each_entry (struct weft_op, op, &endpoint->views.waiting, link) {
		if (may_start(op))
			return op;
		if (!left--)
			break;
	}
	return NULL;
}

void weft_borrow_resume(struct weft_endpoint *endpoint)
{
	for (struct weft_op *op; (op = find_starter(endpoint));) {
		leave_waiters(op);
		if (supply(op))
			weft_rx_start(op, op->protocol);
	}
}

void weft_borrow_lent(struct weft_op *op, const struct weft_protocol *protocol,
		      struct weft_readable *pages, const void *start)
{
	struct view *view = view_of(op);

	view->pages = pages;
	view->link = op->peer->link;
	view->protocol = op->protocol = protocol;
	view->token = weft_rts_token(op->recv.rts);
	weft_list_append(&view->link->views, &view->in_link);
	op->buffer.iov_base = (void *)start;
	weft_rx_done(op, 0);
}

void weft_tx_lent(struct weft_op *op, const struct weft_protocol *protocol)
{
	weft_list_detach(&op->link);
	op->protocol = protocol;
	op->send.announced = false;
	op->send.borrowed = true;
	op->peer->large--;
}

static void detach(struct view *view, bool telling)
{
	struct weft_link *link = view->link;

	weft_list_unlink(&view->in_link);
	view->link = NULL;
	if (telling)
		view->protocol->rx.unborrow(link, view->token);
}

void weft_borrow_detach(struct weft_link *link, bool telling)
{
	weft_list_each_entry (struct view, view, &link->views, in_link)
		detach(view, telling);
}

static void empty(struct weft_endpoint *endpoint, struct view *view)
{
	if (view->link)
		detach(view, true);
	weft_readable_put(view->pages);
	if (view->message)
		weft_message_return(view->message);
	if (view->buffer) {
		free(view->buffer);
		weft_budget_put(endpoint, view->charged);
	}
	endpoint->stats.view_bytes -= view->charged;
	if (view->charged && !weft_list_empty(&endpoint->views.waiting))
		weft_task_schedule(endpoint->scheduler, &endpoint->chores);
}

void weft_borrow_end(struct weft_op *op, int status)
{
	struct weft_endpoint *endpoint = op->endpoint;
	struct view *view = view_of(op);

	if (status || !op->done.length) {
		empty(endpoint, view);
		return;
	}
	op->flags &= ~(uint32_t)WEFT_OP_BLOCK;
	view->node.key = (struct weft_key){.tag = op->done.length, .source = op->buffer.iov_base};
	weft_keyq_add(&endpoint->views.by_place, &view->node);
	weft_list_append(&endpoint->views.all, &view->in_all);
	endpoint->stats.views++;
}

static void release(struct weft_endpoint *endpoint, struct view *view)
{
	weft_keyq_remove(&endpoint->views.by_place, &view->node);
	weft_list_unlink(&view->in_all);
	endpoint->stats.views--;
	empty(endpoint, view);
	weft_block_put(&endpoint->blocks, view, 0);
}

int weft_borrow_release(struct weft_endpoint *endpoint, const void *start, size_t length)
{
	struct view *view = weft_keyq_find(&endpoint->views.by_place, struct view, node,
					   .tag = length, .source = start);

	if (view)
		release(endpoint, view);
	else if (start || length)
		return weft_fail(-ENOENT, "this endpoint has no view of %zu bytes at %p", length,
				 start);
	return 0;
}

void weft_borrow_free_all(struct weft_endpoint *endpoint)
{
	weft_list_each_entry (struct view, view, &endpoint->views.all, in_all)
		release(endpoint, view);
	weft_keyq_fini(&endpoint->views.by_place);
}
