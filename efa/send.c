#include "efa/send.h"

#include "efa/transfer.h"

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
	ibv_wr_set_ud_addr(poster, work->owner->ah->handle, work->owner->qpn, work->owner->qkey);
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
	weft_efa_link_of(base)->senders[weft_efa_send_state_of(op)->place] = NULL;
	/* The packets will arrive, so a cancel is too late. A deadline has still passed. */
	weft_tx_done(op, status == -ECANCELED && !op->send.stopped ? 0 : status);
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

	if (status == WEFT_EFA_RNR && link->base.peer && link->base.stage < WEFT_LINK_DRAINING) {
		weft_efa_back_off(link);
		if (repeat) {
			weft_efa_keep_returned(work);
			return;
		}
	}
	if (work->done)
		work->done(work, status);
	else if (status != WEFT_EFA_RNR)
		weft_efa_link_faulted(link, status);
	weft_efa_work_release(work);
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
	if (unlikely(link->blocked || link->base.status))
		weft_efa_link_schedule(link);
}
