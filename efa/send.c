#include "efa/send.h"

#include "efa/transfer.h"

void weft_efa_sends_start(struct weft_efa *efa)
{
	weft_efa_rails_each (rail, efa)
		rail->send_key = efa->memory.buffer_mrs[rail->index]->lkey;
	for (uint32_t i = efa->memory.sends; i--;) {
		efa->works[i] = (struct weft_efa_work){
			.packet = (void *)((char *)efa->memory.buffers.iov_base +
					   i * WEFT_EFA_BUFFER_SIZE)};
		efa->free[efa->free_count++] = &efa->works[i];
	}
}

bool weft_efa_has_room_slow(struct weft_efa_link *link, uint32_t count)
{
	bool is_allowed = weft_efa_link_busy(link) < link->allowance;

	if (is_allowed && link->busy + count < link->efa->free_count)
		return true;
	/* Otherwise the end of the back-off, or the next success, serves it. */
	if (is_allowed || link->allowance >= WEFT_EFA_SENDS_MAX)
		weft_list_append_once(&link->efa->waiting, &link->in_waiting);
	return false;
}

WEFT_INLINE void describe(struct weft_efa_rail *rail, struct weft_efa_work *work)
{
	struct ibv_qp_ex *poster = rail->device.poster;
	bool may_inline = true;

	poster->wr_id = (uintptr_t)work;
	if (likely(work->verb == WEFT_EFA_SEND)) {
		ibv_wr_send(poster);
	} else {
		may_inline =
			work->verb != WEFT_EFA_READ && rail->device.inline_writes && work->size;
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
	else if (may_inline && work->size <= rail->device.inline_max)
		ibv_wr_set_inline_data(poster, work->packet, work->size);
	else
		ibv_wr_set_sge(poster, rail->send_key, (uintptr_t)work->packet, work->size);
	ibv_wr_set_ud_addr(poster, work->pair->ah->handle, work->pair->qpn, work->pair->qkey);
}

/* The task fails them, as the device would have. */
static WEFT_NOINLINE void reject(struct weft_efa *efa, uint32_t from, uint32_t to)
{
	for (uint32_t i = from; i < to; i++)
		weft_list_append(&efa->rejected, &efa->posted[i]->link);
	weft_efa_schedule(efa);
}

/* Moves the requests for the rail of the one at @first up to it. Returns where they end. */
static uint32_t gather(struct weft_efa *efa, uint32_t first, uint32_t count)
{
	struct weft_efa_work **posted = efa->posted;
	uint32_t end = first + 1;

	for (uint32_t i = end; i < count; i++) {
		struct weft_efa_work *work = posted[i];

		if (work->pair->rail == posted[first]->pair->rail) {
			posted[i] = posted[end];
			posted[end++] = work;
		}
	}
	return end;
}

/* They are all for one rail. If rdma-core refuses any, all are void. */
WEFT_INLINE void ring_rail(struct weft_efa *efa, uint32_t from, uint32_t to)
{
	struct weft_efa_rail *rail = efa->posted[from]->pair->rail;
	struct ibv_qp_ex *poster = rail->device.poster;

	ibv_wr_start(poster);
	poster->wr_flags = IBV_SEND_SIGNALED;
	for (uint32_t i = from; i < to; i++)
		describe(rail, efa->posted[i]);
	if (unlikely(ibv_wr_complete(poster))) {
		reject(efa, from, to);
		return;
	}
	rail->device.posted += to - from;
	rail->busy += to - from;
	efa->lively |= rail->bit;
}

static WEFT_NOINLINE void ring_rails(struct weft_efa *efa, uint32_t count)
{
	for (uint32_t from = 0, to; from < count; from = to) {
		to = efa->memory.rails == 1 ? count : gather(efa, from, count);
		ring_rail(efa, from, to);
	}
}

void weft_efa_ring_now(struct weft_efa *efa)
{
	uint32_t count = efa->posted_count;

	efa->posted_count = 0;
	if (likely(count == 1))
		ring_rail(efa, 0, 1);
	else
		ring_rails(efa, count);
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
	if (!work->done && weft_efa_pair_failed(link, work->pair, status)) {
		weft_efa_keep_returned(work);
		return;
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
