#include "efa/send.h"

#include <stdlib.h>

#include "efa/transfer.h"

#define BACKOFF_FIRST (50 * WEFT_US)
#define BACKOFF_MAX (50 * WEFT_MS)

void weft_efa_sends_start(struct weft_efa *efa)
{
	weft_list_init(&efa->rejected);
	for (uint32_t i = efa->memory.sends; i--;) {
		efa->works[i] = (struct weft_efa_work){
			.packet = (void *)(efa->memory.buffers + i * WEFT_EFA_BUFFER_SIZE)};
		efa->free[efa->free_count++] = &efa->works[i];
	}
}

void weft_efa_wait_for_room(struct weft_efa_link *link)
{
	/* Otherwise the end of the back-off, or the next success, serves it. */
	if (link->busy < link->allowance || link->allowance >= WEFT_EFA_SENDS_MAX)
		weft_list_append_once(&link->efa->waiting, &link->in_waiting);
}

WEFT_INLINE void describe(struct weft_efa *efa, struct weft_efa_work *work)
{
	struct ibv_qp_ex *poster = efa->device.poster;
	bool may_inline = true;

	poster->wr_id = (uintptr_t)work;
	if (likely(work->verb == WEFT_EFA_SEND)) {
		ibv_wr_send(poster);
	} else {
		may_inline = work->verb != WEFT_EFA_READ && efa->device.inline_writes && work->size;
		if (work->verb == WEFT_EFA_READ)
			ibv_wr_rdma_read(poster, work->remote_key, work->remote);
		else if (work->verb == WEFT_EFA_WRITE)
			ibv_wr_rdma_write(poster, work->remote_key, work->remote);
		else
			ibv_wr_rdma_write_imm(poster, work->remote_key, work->remote,
					      htobe32(work->imm));
	}
	if (unlikely(work->direct))
		ibv_wr_set_sge(poster, work->local_key, work->local, work->size);
	else if (may_inline && work->size <= efa->device.inline_max)
		ibv_wr_set_inline_data(poster, work->packet, work->size);
	else
		ibv_wr_set_sge(poster, efa->memory.key, (uintptr_t)work->packet, work->size);
	ibv_wr_set_ud_addr(poster, work->owner->route->handle, work->owner->qpn, work->owner->qkey);
}

void weft_efa_ring_now(struct weft_efa *efa)
{
	struct ibv_qp_ex *poster = efa->device.poster;
	uint32_t count = efa->posted_count;

	efa->posted_count = 0;
	ibv_wr_start(poster);
	poster->wr_flags = IBV_SEND_SIGNALED;
	for (uint32_t i = 0; i < count; i++)
		describe(efa, efa->posted[i]);
	if (likely(!ibv_wr_complete(poster)))
		return;
	/* The whole batch is void. The task fails it, as the device would have. */
	for (uint32_t i = 0; i < count; i++)
		weft_list_append(&efa->rejected, &efa->posted[i]->link);
	weft_efa_schedule(efa);
}

static void release(struct weft_efa_work *work)
{
	struct weft_efa *efa = work->owner->efa;

	if (unlikely(work->copy))
		free(work);
	else
		efa->free[efa->free_count++] = work;
}

static struct weft_efa_work *work_of(struct weft_list *node)
{
	return weft_container_of(node, struct weft_efa_work, link);
}

static void move_work(struct weft_efa_work *to, const struct weft_efa_work *from)
{
	struct weft_efa_packet *packet = to->packet;
	bool copy = to->copy;

	*to = *from;
	to->packet = packet;
	to->copy = copy;
	if (!from->direct)
		memcpy(packet, from->packet, from->size);
}

/* It waits outside the send queue if there is memory, so that a stalled peer holds none of that. */
static void keep_returned(struct weft_efa_work *work)
{
	struct weft_efa_work *copy = malloc(sizeof(*copy) + (work->direct ? 0 : work->size));

	if (copy) {
		copy->packet = (void *)(copy + 1);
		copy->copy = true;
		move_work(copy, work);
		release(work);
		work = copy;
	}
	weft_list_append(&work->owner->returned, &work->link);
}

static void resend(struct weft_efa_link *link)
{
	weft_list_each (node, &link->returned) {
		struct weft_efa_work *work = work_of(node);

		if (work->copy ? !weft_efa_has_room(link, 1) : link->busy >= link->allowance)
			continue;
		weft_list_unlink(node);
		link->base.peer->counts.retries++;
		if (work->copy) {
			move_work(weft_efa_post(link, work->verb, work->size, work->done), work);
			free(work);
		} else {
			link->efa->posted[link->efa->posted_count++] = work;
			link->busy++;
		}
	}
}

static void end_backoff(struct weft_alarm *alarm)
{
	struct weft_efa_link *link = weft_container_of(alarm, struct weft_efa_link, retry);

	link->allowance = 1;
	weft_efa_link_stir(link);
}

void weft_efa_backoff_init(struct weft_efa_link *link)
{
	link->allowance = WEFT_EFA_SENDS_MAX;
	weft_alarm_init(&link->retry, end_backoff);
}

/* Nothing goes to the peer for a while. Then one request does, and each success doubles that. */
static void back_off(struct weft_efa_link *link)
{
	link->liveness.full = true;
	if (!link->allowance)
		return;
	link->allowance = 0;
	link->backoff = weft_min(weft_max(2 * link->backoff, BACKOFF_FIRST), BACKOFF_MAX);
	/*
	 * The random part keeps the senders to one receiver from returning together. It is drawn
	 * anew each time, or the same ones would always return first.
	 */
	uint64_t random =
		(link->name ^ weft_efa_now(link->efa)) * UINT64_C(0x9e3779b97f4a7c15) >> 32;

	weft_alarm_start(weft_efa_scheduler(link->efa), &link->retry,
			 link->backoff + random % link->backoff);
}

void weft_efa_end_flights(struct weft_efa_link *link, uint16_t sequence, int status)
{
	for (uint16_t at = link->oldest_out; at != sequence; at++) {
		struct weft_op *op = link->senders[at % WEFT_EFA_WINDOW];

		link->senders[at % WEFT_EFA_WINDOW] = NULL;
		if (op)
			weft_tx_done(op, status);
	}
}

void weft_efa_cancel_flight(struct weft_link *base, struct weft_op *op, int status)
{
	weft_efa_link_of(base)->senders[op->offset] = NULL;
	/* A cancel is too late: the packets will arrive. A deadline still says that it has passed.
	 */
	weft_tx_done(op, status == -ECANCELED ? 0 : status);
}

WEFT_INLINE void land(struct weft_efa_link *link, uint16_t sequence)
{
	link->landed[sequence % WEFT_EFA_WINDOW] = true;
	for (size_t at; link->landed[at = link->oldest_out % WEFT_EFA_WINDOW];) {
		struct weft_op *op = link->senders[at];

		link->landed[at] = false;
		link->senders[at] = NULL;
		link->oldest_out++;
		if (op)
			weft_tx_done(op, 0);
	}
}

static WEFT_NOINLINE void take_other_result(struct weft_efa_work *work, unsigned status)
{
	struct weft_efa_link *link = work->owner;
	bool repeat = !work->done || (work->verb == WEFT_EFA_WRITE_IMM && !work->transfer->status);

	if (status == WEFT_EFA_NOT_READY && link->base.peer && !link->finished) {
		back_off(link);
		if (repeat) {
			keep_returned(work);
			return;
		}
	}
	if (work->done)
		work->done(work, status);
	else if (status != WEFT_EFA_NOT_READY)
		weft_efa_link_faulted(link, status);
	release(work);
}

void weft_efa_take_result(struct weft_efa_work *work, unsigned status)
{
	struct weft_efa_link *link = work->owner;
	struct weft_efa *efa = link->efa;

	link->busy--;
	link->liveness.answered = true;
	if (likely(!status && !work->done)) {
		uint16_t sequence = work->packet->head.sequence;

		efa->free[efa->free_count++] = work;
		land(link, sequence);
	} else {
		take_other_result(work, status);
	}
	if (unlikely(link->allowance < WEFT_EFA_SENDS_MAX) && link->allowance) {
		link->allowance *= 2;
		link->backoff = 0;
		link->blocked = true;
	}
	if (unlikely(link->blocked || link->ending))
		weft_efa_link_stir(link);
}

void weft_efa_send_loose(struct weft_efa_link *link, enum weft_efa_kind kind,
			 void (*done)(struct weft_efa_work *work, unsigned status))
{
	bool hello = kind <= WEFT_EFA_BYE;
	size_t size = hello ? sizeof(struct weft_efa_hello) : sizeof(struct weft_efa_head);
	struct weft_efa_head *head = &weft_efa_post(link, WEFT_EFA_SEND, size, done)->packet->head;

	weft_efa_write_head(link, head, kind, 0);
	if (hello)
		weft_efa_write_hello(link, (struct weft_efa_hello *)head);
}

/* One that found no receive is written afresh, since it says how things stand. */
static void due_done(struct weft_efa_work *work, unsigned status)
{
	struct weft_efa_link *link = work->owner;

	if (!link->base.peer || link->finished)
		return;
	if (status == WEFT_EFA_NOT_READY) {
		weft_efa_link_owe(link, work->packet->head.kind);
	} else if (status) {
		weft_efa_link_faulted(link, status);
	} else if (work->packet->head.kind == WEFT_EFA_BYE) {
		link->goodbye = 0;
		weft_efa_link_fail(link, link->ending);
	}
}

static void send_dues(struct weft_efa_link *link)
{
	while (link->dues && weft_efa_has_room(link, 1)) {
		enum weft_efa_kind kind = (enum weft_efa_kind)__builtin_ctz(link->dues);

		link->dues &= (uint8_t)(link->dues - 1);
		weft_efa_send_loose(link, kind, due_done);
	}
}

void weft_efa_send_control(struct weft_efa_link *link, enum weft_efa_kind kind,
			   struct weft_header header)
{
	/* A link that ends tells the peer why, and more exactly. */
	if (link->ending)
		return;
	if (weft_efa_may_send(link, 1)) {
		weft_efa_post_packet(link, kind, &header, 0);
		weft_efa_ring(link->efa, false);
		return;
	}
	struct weft_op *op =
		weft_op_get(link->efa->transport.endpoint, WEFT_QUOTA_NONE, WEFT_OP_INTERNAL);

	if (!op) {
		weft_efa_link_broken(link, weft_fail_memory());
		return;
	}
	op->header = header;
	op->step = kind;
	weft_list_append(&link->controls, &op->link);
}

void weft_efa_send_backlog(struct weft_efa_link *link)
{
	resend(link);
	send_dues(link);
	while (!weft_list_empty(&link->controls) && weft_efa_may_number(link, 1)) {
		struct weft_op *op = weft_op_of(link->controls.next);

		weft_efa_post_packet(link, op->step, &op->header, 0);
		weft_list_unlink(&op->link);
		weft_op_complete(op, 0);
	}
}

static void give_up(struct weft_efa_work *work)
{
	struct weft_efa *efa = work->owner->efa;

	if (!work->copy) {
		efa->room_freed = true;
		weft_efa_schedule(efa);
	}
	weft_list_unlink(&work->link);
	if (work->done)
		work->done(work, WEFT_EFA_NOT_READY);
	release(work);
}

bool weft_efa_drop_returned(struct weft_efa_link *link, const struct weft_efa_transfer *transfer)
{
	weft_list_each (node, &link->returned) {
		if (work_of(node)->done && work_of(node)->transfer == transfer) {
			give_up(work_of(node));
			return true;
		}
	}
	return false;
}

void weft_efa_drop_backlog(struct weft_efa_link *link)
{
	link->dues = 0;
	weft_list_each (node, &link->controls) {
		weft_list_unlink(node);
		weft_op_complete(weft_op_of(node), 0);
	}
	weft_list_each (node, &link->returned)
		give_up(work_of(node));
}
