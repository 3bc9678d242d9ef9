/*
 * Borrowed receives, and the views that they complete with. A view is the sender's own memory if
 * its protocol can lend that; or else the unexpected message, which keeps its place in the budget;
 * or else a buffer that is supplied for the fetch.
 */
#ifndef WEFT_CORE_BORROW_H
#define WEFT_CORE_BORROW_H

#include "core/unexpected.h"

/* What a send and its receive are reported and counted as, if the view is the sender's memory. */
#define WEFT_BORROWED_PROTOCOL(transport)                                                          \
	.name = transport "-borrowed", .tally = WEFT_TALLY_BORROWED

static inline bool weft_rx_needs_view(const struct weft_op *op)
{
	return (op->flags & WEFT_BORROWED) && !op->buffer.iov_base;
}

/* For a receive that has just been made. Returns false if there is no memory. */
bool weft_borrow_prepare(struct weft_op *op);
/* For one that has matched a message which is here whole. Both are done with. */
void weft_borrow_message(struct weft_op *op, struct weft_message *message);
/* For one that is about to fetch. Returns true if it has been given a buffer for that. */
bool weft_borrow_start(struct weft_op *op);
bool weft_borrow_is_waiting(const struct weft_op *op);
/* Starts those that have waited for room in the budget, and fit now. */
void weft_borrow_resume(struct weft_endpoint *endpoint);
/* It is about to complete. */
void weft_borrow_end(struct weft_op *op, int status);

/* For an rx.borrow: the receive ends with the view at @start. It takes over a use of @pages. */
void weft_borrow_lent(struct weft_op *op, const struct weft_protocol *protocol,
		      struct weft_readable *pages, const void *start);
/* The sender's side of that. The send goes on by @protocol, until the view is released. */
void weft_tx_lent(struct weft_op *op, const struct weft_protocol *protocol);

int weft_borrow_release(struct weft_endpoint *endpoint, const void *start, size_t length);
/* The senders on @link hear no more of their views, but with @telling that they are released. */
void weft_borrow_detach(struct weft_link *link, bool telling);
void weft_borrow_free_all(struct weft_endpoint *endpoint);

#endif
