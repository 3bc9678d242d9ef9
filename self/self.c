/* The transport from an endpoint to itself. Messages wait for a turn, as handlers must. */
#include <stdlib.h>

#include "core/borrow.h"
#include "core/rendezvous.h"
#include "core/rma/region.h"
#include "mem/heap.h"
#include "mem/kind.h"
#include "self/self.h"

#define EAGER_MAX (16 * WEFT_KIB)
#define CREDIT WEFT_MIB
#define QUEUE_MAX 256

struct self {
	struct weft_transport transport;
	struct weft_link link;
	struct weft_task task;
	struct weft_list queue; /* Copies of small messages, and large sends to announce. */
	unsigned queued;
	_Atomic uint64_t gates[WEFT_GATES];
};

static struct self *self_of(struct weft_link *link)
{
	return weft_container_of(link, struct self, link);
}

static void schedule(struct weft_link *link)
{
	weft_task_schedule(link->peer->endpoint->scheduler, &self_of(link)->task);
}

static void enqueue(struct self *self, struct weft_op *op, struct weft_list *place)
{
	weft_list_append(place, &op->link);
	self->queued++;
	schedule(&self->link);
}

static const struct weft_protocol eager;

static bool eager_inject(struct weft_link *link, const struct weft_header *header,
			 struct weft_iov payload)
{
	struct self *self = self_of(link);
	struct weft_op *copy = NULL;

	if (self->queued < QUEUE_MAX && !link->status)
		copy = weft_op_with_copy(self->transport.endpoint, payload, header->length);
	if (!copy) {
		schedule(link);
		return false;
	}
	copy->header = *header;
	copy->protocol = &eager;
	enqueue(self, copy, &self->queue);
	return true;
}

static int eager_take(struct weft_link *link, void *frame)
{
	struct weft_op *copy = frame;
	int err = weft_rx_eager(link->peer, &copy->header, copy->buffer.iov_base, &eager);

	if (!err)
		weft_op_complete(copy, 0);
	return err;
}

static const struct weft_protocol eager = {
	.name = "self-eager", .tx.inject = eager_inject, .rx.take = eager_take};

static bool direct_announce(struct weft_link *link, struct weft_op *op)
{
	enqueue(self_of(link), op, &self_of(link)->queue);
	return true;
}

static int direct_take(struct weft_link *link, void *frame)
{
	struct weft_op *send = frame;
	struct weft_header header = send->header;

	send->send.announced = true;
	if (weft_op_is_lendable(send))
		header.flags |= WEFT_WIRE_LENDABLE;
	int err = weft_rx_announce(link, &header, send->protocol, (struct iovec){0});

	if (err)
		send->send.announced = false;
	return err;
}

static void direct_withdraw(struct weft_link *link, struct weft_op *op, int status)
{
	struct weft_header withdraw = {.kind = WEFT_FRAME_WITHDRAW, .token = op->header.token};

	if (!op->send.announced) {
		self_of(link)->queued--;
		weft_list_unlink(&op->link);
		weft_tx_unsent(op, status);
		return;
	}
	op->send.stopped = true;
	weft_copies_abandon(op->endpoint->scheduler, op, weft_status_from_peer((uint64_t)-status));
	weft_rendezvous_take(link, &withdraw);
	weft_tx_done(op, status);
}

/* NULL once the send is ending itself. */
static struct weft_op *sender_of(struct weft_link *link, const struct weft_rts *rts)
{
	struct weft_op *send = weft_op_find(link->peer, weft_rts_token(rts), WEFT_OP_SENDING);

	return send && !send->send.stopped ? send : NULL;
}

static bool direct_withdrawn(struct weft_link *link, struct weft_rts *rts)
{
	return !sender_of(link, rts);
}

static int direct_release(struct weft_link *link, struct weft_rts *rts, int status)
{
	struct weft_op *send = sender_of(link, rts);

	if (send)
		weft_tx_done(send, weft_status_from_peer(
					   (uint64_t)-weft_status_for_peer(link->peer, status)));
	return status;
}

static void direct_copied(struct weft_copy *copy, int status)
{
	struct weft_op *receive = copy->baggage;

	weft_rx_stop(receive->peer->link, receive, status);
}

static void direct_fetch(struct weft_link *link, struct weft_op *op)
{
	struct weft_op *send = sender_of(link, op->recv.rts);

	weft_copy_start(&(struct weft_copy){.to = weft_op_span(op, 0),
					    .from = weft_op_span(send, 0),
					    .length = op->transfer.length,
					    .endpoint = op->endpoint,
					    .finished = direct_copied,
					    .owner = op,
					    .partner = send,
					    .baggage = op});
}

static void direct_stop(struct weft_link *link, struct weft_op *op, int status)
{
	(void)link;
	weft_copies_abandon(op->endpoint->scheduler, op, status);
}

/* Only the link's end takes a borrowed send back. A close has released its view before. */
static void borrowed_cancel(struct weft_link *link, struct weft_op *op, int status)
{
	if (link->status)
		weft_tx_done(op, status);
}

static void borrowed_release(struct weft_link *link, uint64_t token)
{
	struct weft_op *send = weft_op_find(link->peer, token, WEFT_OP_SENDING);

	if (send)
		weft_tx_done(send, 0);
}

static const struct weft_protocol borrowed = {WEFT_BORROWED_PROTOCOL("self"),
					      .tx.cancel = borrowed_cancel,
					      .rx.unborrow = borrowed_release};

/* The view has a mapping of its own, which is read-only and outlasts a free. */
static bool direct_borrow(struct weft_link *link, struct weft_op *op)
{
	struct weft_op *send = sender_of(link, op->recv.rts);
	const char *start = send->buffer.iov_base;
	struct weft_allocation found;
	struct weft_readable *pages;

	if (weft_memfd_kind.locate(start, op->done.length, &found) ||
	    weft_readable_map(&(struct weft_mem_handle){.size = found.size, .offset = found.place},
			      weft_heap_fd(), &pages))
		return false;
	weft_tx_lent(send, &borrowed);
	weft_borrow_lent(op, &borrowed, pages, pages->start + (start - found.base));
	return true;
}

static const struct weft_protocol direct = {
	.name = "self-direct",
	.tally = WEFT_TALLY(1),
	.tx = {.start = direct_announce, .cancel = direct_withdraw},
	.rx = {.take = direct_take,
	       .start = direct_fetch,
	       .cancel = direct_stop,
	       .release = direct_release,
	       .withdrawn = direct_withdrawn,
	       .borrow = direct_borrow,
	       .reaches_gpus = true},
};

static const struct weft_protocol *
self_choose(struct weft_link *link, const struct weft_header *header, const struct weft_op *op)
{
	(void)link, (void)op;
	return header->kind == WEFT_FRAME_RTS ? &direct : &eager;
}

/* Only a want of memory makes this fail. */
static bool deliver_first(struct self *self)
{
	struct weft_op *op = weft_op_of(self->queue.next);

	weft_list_detach(&op->link);
	self->queued--;
	int err = op->protocol->rx.take(&self->link, op);

	if (err)
		enqueue(self, op, self->queue.next);
	return !err;
}

static void run(struct weft_task *task)
{
	struct self *self = weft_container_of(task, struct self, task);

	for (unsigned due = self->queued; due && self->queued && deliver_first(self); due--)
		continue;
	if (!self->link.status) {
		weft_tx_resume(self->link.peer);
	} else if (self->queued) {
		schedule(&self->link);
	} else {
		weft_link_cancel_transfers(&self->link);
		weft_rma_stop(&self->link, self->link.status, false);
		weft_link_down(&self->link);
	}
}

static void self_release(struct weft_link *link)
{
	weft_task_cancel(&self_of(link)->task);
}

static int self_connect(struct weft_transport *transport, struct weft_peer *peer)
{
	struct self *self = weft_container_of(transport, struct self, transport);

	self->link.stage = WEFT_LINK_CONNECTING;
	self->link.status = 0;
	weft_link_attach(&self->link, peer);
	weft_link_up(&self->link);
	return 0;
}

static void self_destroy(struct weft_transport *transport)
{
	free(weft_container_of(transport, struct self, transport));
}

static int self_pack_rkey(struct weft_link *link, struct weft_region *region,
			  struct weft_native_rkey *native)
{
	(void)link, (void)region, (void)native;
	return 0;
}

static int self_map(struct weft_link *link, const struct weft_native_rkey *native,
		    const struct weft_region_attr *attr, const void *gpu_buffer,
		    struct weft_view *view)
{
	(void)native, (void)gpu_buffer;
	// NOLINTNEXTLINE(performance-no-int-to-ptr): the address is our own
	*view = (struct weft_view){(char *)attr->start,
				   weft_region_kind(link->peer->endpoint, attr)};
	return 0;
}

static bool self_is_full(struct weft_link *link)
{
	return self_of(link)->queued >= QUEUE_MAX;
}

static void self_left(struct weft_link *link)
{
	weft_gates_review(link);
}

static const struct weft_protocol mapped = {.name = "self-mapped", .tally = WEFT_TALLY(2)};

static const struct weft_rma_ops self_rma = {
	.pack_rkey = self_pack_rkey, .mapped = &mapped, .map = self_map};

static const struct weft_transport_ops self_ops = {
	.name = "self",
	.connect = self_connect,
	.destroy = self_destroy,
	.choose = self_choose,
	.schedule = schedule,
	.release = self_release,
	.is_full = self_is_full,
	.rma = &self_rma,
	.gate_left = self_left,
};

int weft_self_open(struct weft_endpoint *endpoint, struct weft_transport **transport)
{
	struct self *self = calloc(1, sizeof(*self));

	if (!self)
		return weft_fail_memory();
	self->transport = (struct weft_transport){&self_ops, endpoint};
	self->link = (struct weft_link){&self_ops,
					NULL,
					EAGER_MAX,
					CREDIT,
					.features = WEFT_FEATURES,
					.our_gates = self->gates,
					.their_gates = self->gates};
	weft_task_init(&self->task, run);
	weft_list_init(&self->queue);
	*transport = &self->transport;
	return 0;
}
