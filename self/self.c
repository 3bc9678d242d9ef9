/* The transport from an endpoint to itself. Messages wait for a turn, as handlers must. */
#include <stdlib.h>

#include "core/rma/region.h"
#include "self/self.h"

#define EAGER_MAX (16 * WEFT_KIB)
#define CREDIT WEFT_MIB
#define QUEUE_MAX 256

struct self {
	struct weft_transport transport;
	struct weft_link link;
	struct weft_task task;
	struct weft_list queue; /* Copies of small messages, and large sends to announce. */
	struct weft_list lent;  /* Large sends that have been announced. */
	unsigned queued;
	_Atomic uint64_t gates[WEFT_GATES];
};

static struct self *self_of(struct weft_link *link)
{
	return weft_container_of(link, struct self, link);
}

static void finish_large(struct weft_op *op, int status)
{
	weft_copies_abandon(op->endpoint->scheduler, op, weft_status_from_peer((uint64_t)-status));
	weft_list_unlink(&op->link);
	weft_tx_done(op, status);
}

static struct weft_op *sender_of(struct weft_link *link, uint64_t handle)
{
	return weft_op_from_token(&link->peer->endpoint->ops, handle);
}

static void direct_cancel(struct weft_link *link, struct weft_op *op, int status)
{
	if (op->handle) {
		finish_large(op, status);
		weft_rx_sweep(link->peer);
		return;
	}
	self_of(link)->queued--;
	weft_list_unlink(&op->link);
	weft_tx_unsent(op, status);
}

static bool direct_withdrawn(struct weft_link *link, uint64_t handle)
{
	return !sender_of(link, handle);
}

static void direct_decline(struct weft_link *link, uint64_t handle, int status)
{
	struct weft_op *sender = sender_of(link, handle);

	if (sender)
		finish_large(sender, status);
}

/* The partner is the send, which ends itself if it has given up. */
static void direct_copied(struct weft_copy *copy, int status)
{
	struct weft_op *receive = copy->baggage;

	if (copy->partner)
		finish_large(copy->partner, weft_status_from_peer((uint64_t)-weft_status_for_peer(
						    receive->peer, status)));
	weft_rx_done(receive, status);
}

static void direct_fetch(struct weft_link *link, struct weft_op *op)
{
	struct weft_op *sender = sender_of(link, op->handle);

	weft_copy_start(&(struct weft_copy){.to = weft_op_span(op, 0),
					    .from = weft_op_span(sender, 0),
					    .length = op->done.length,
					    .endpoint = op->endpoint,
					    .finished = direct_copied,
					    .owner = op,
					    .partner = sender,
					    .baggage = op});
}

static void direct_stop(struct weft_link *link, struct weft_op *op, int status)
{
	(void)link;
	weft_copies_abandon(op->endpoint->scheduler, op, status);
}

static const struct weft_protocol eager = {.name = "self-eager"};

static const struct weft_protocol direct = {
	.name = "self-direct",
	.tally = 1,
	.tx.cancel = direct_cancel,
	.rx = {direct_fetch, direct_stop, direct_decline, direct_withdrawn,
	       .reaches_devices = true},
};

static void enqueue(struct self *self, struct weft_op *op, struct weft_list *place)
{
	op->handle = 0;
	weft_list_append(place, &op->link);
	self->queued++;
	weft_task_schedule(self->transport.endpoint->scheduler, &self->task);
}

static const struct weft_protocol *
self_inject(struct weft_link *link, const struct weft_header *header, struct weft_iov payload)
{
	struct self *self = self_of(link);
	struct weft_op *copy = NULL;

	if (self->queued < QUEUE_MAX && !self->link.status)
		copy = weft_op_with_copy(self->transport.endpoint, payload, header->length);
	if (!copy) {
		weft_task_schedule(self->transport.endpoint->scheduler, &self->task);
		return NULL;
	}
	copy->header = *header;
	copy->protocol = &eager;
	enqueue(self, copy, &self->queue);
	return &eager;
}

static bool self_send(struct weft_link *link, struct weft_op *op)
{
	struct self *self = self_of(link);

	if (op->header.length <= EAGER_MAX || (op->header.flags & WEFT_ACTIVE)) {
		if (!self_inject(link, &op->header, weft_op_iov(op)))
			return false;
		op->protocol = &eager;
		weft_tx_done(op, 0);
		return true;
	}
	weft_tx_count_large(op);
	op->protocol = &direct;
	enqueue(self, op, &self->queue);
	return true;
}

/* Only a want of memory makes this fail. */
static bool deliver_first(struct self *self)
{
	struct weft_op *op = weft_op_of(self->queue.next);
	struct weft_header header = op->header;
	struct weft_peer *peer = self->link.peer;
	int err;

	weft_list_detach(&op->link);
	self->queued--;
	if (op->protocol == &eager) {
		err = weft_rx_eager(peer, &header, op->buffer.iov_base, &eager);
		if (!err)
			weft_op_complete(op, 0);
	} else {
		op->handle = weft_op_token(op);
		weft_list_append(&self->lent, &op->link);
		err = weft_rx_announce(peer, &header, &direct, op->handle);
	}
	if (err) {
		weft_list_unlink(&op->link);
		enqueue(self, op, self->queue.next);
	}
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
		weft_task_schedule(self->transport.endpoint->scheduler, task);
	} else {
		weft_list_each (node, &self->lent)
			finish_large(weft_op_of(node), self->link.status);
		weft_rma_stop(&self->link, self->link.status, false);
		weft_link_down(&self->link);
	}
}

static void self_ending(struct weft_link *link)
{
	weft_task_schedule(link->peer->endpoint->scheduler, &self_of(link)->task);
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

static void self_left(struct weft_link *link)
{
	weft_gates_review(link);
}

static const struct weft_protocol mapped = {.name = "self-mapped", .tally = 2};

static const struct weft_rma_ops self_rma = {
	.pack_rkey = self_pack_rkey, .mapped = &mapped, .map = self_map, .left = self_left};

static const struct weft_transport_ops self_ops = {
	.name = "self",
	.connect = self_connect,
	.destroy = self_destroy,
	.inject = self_inject,
	.send = self_send,
	.ending = self_ending,
	.release = self_release,
	.rma = &self_rma,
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
					.our_gates = self->gates,
					.their_gates = self->gates};
	weft_task_init(&self->task, run);
	weft_list_init(&self->queue);
	weft_list_init(&self->lent);
	*transport = &self->transport;
	return 0;
}
