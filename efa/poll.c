/*
 * The transport's part in a turn, and in sleep. A turn polls the lively rails. The others are
 * armed, and their channels tell when they have something.
 */
#include <poll.h>

#include "efa/send.h"

/* How long a sleep lasts on a device that cannot wake the reactor. */
#define NAP WEFT_MS
#define POLLS_PER_CLOCK_READ 4096
#define IDLE_POLLS_MAX 4096

static struct weft_efa *efa_of(struct weft_source *source)
{
	return weft_container_of(source, struct weft_efa, source);
}

WEFT_INLINE void read_completion(struct ibv_cq_ex *cq, struct weft_efa_completion *completion)
{
	completion->id = cq->wr_id;
	completion->status = unlikely(cq->status) ? ibv_wc_read_vendor_err(cq) : 0;
	if (!(cq->wr_id & WEFT_EFA_RECEIVE_MARK))
		return;
	completion->size = ibv_wc_read_byte_len(cq);
	completion->qpn = ibv_wc_read_src_qp(cq);
	completion->is_write = ibv_wc_read_opcode(cq) != IBV_WC_RECV;
	if (unlikely(completion->is_write)) {
		completion->ah = (uint16_t)ibv_wc_read_slid(cq);
		completion->imm = be32toh(ibv_wc_read_imm_data(cq));
	}
}

/* They are acted on afterwards, because nothing may be posted while the queue is being read. */
WEFT_INLINE int read_completions(struct weft_efa_rail *rail)
{
	struct ibv_cq_ex *cq = rail->device.cq;
	int count = 0;

	do
		read_completion(cq, &rail->found[count]);
	while (++count < WEFT_EFA_POLL_BATCH && !ibv_next_poll(cq));
	ibv_end_poll(cq);
	/* Taking any may disarm the queue. */
	rail->armed = false;
	if (count == WEFT_EFA_POLL_BATCH)
		rail->efa->backlogged |= rail->bit;
	return count;
}

WEFT_INLINE bool has_completions(struct weft_efa *efa, struct weft_efa_rail *rail)
{
	efa->backlogged &= ~rail->bit;
	return !ibv_start_poll(rail->device.cq, &(struct ibv_poll_cq_attr){0});
}

/* Takes those that were found on the way to sleep, or else those of the poll that has begun. */
WEFT_INLINE int take_completions(struct weft_efa *efa, struct weft_efa_rail *rail)
{
	int count = unlikely(rail->found_count) ? rail->found_count : read_completions(rail);

	rail->found_count = 0;
	efa->batching = true;
	efa->completions += (uint64_t)count;
	for (const struct weft_efa_completion *at = rail->found; at < rail->found + count; at++) {
		if (at->id & WEFT_EFA_RECEIVE_MARK) {
			weft_efa_take_arrival(efa, at);
		} else if (unlikely(!at->id)) {
			rail->device.fillers--; /* Of a restart that gave up waiting. */
		} else {
			rail->busy--;
			// NOLINTNEXTLINE(performance-no-int-to-ptr): it is our own pointer
			weft_efa_take_result((void *)at->id, at->status);
		}
	}
	efa->batching = false;
	if (weft_efa_needs_replenishing(rail))
		weft_efa_replenish(rail);
	if (unlikely(!weft_list_empty(&efa->waiting)))
		weft_efa_schedule(efa);
	return count;
}

/* Returns false if something came before the queue was armed. */
static bool arm_rail(struct weft_efa *efa, struct weft_efa_rail *rail)
{
	if (!rail->found_count && (!rail->armed || (efa->backlogged & rail->bit))) {
		rail->armed = rail->device.channel &&
			      !ibv_req_notify_cq(ibv_cq_ex_to_cq(rail->device.cq), 0);
		rail->found_count = has_completions(efa, rail) ? read_completions(rail) : 0;
	}
	if (rail->armed && rail->index)
		efa->lively &= ~rail->bit;
	rail->idle_polls = 0;
	return !rail->found_count;
}

static WEFT_NOINLINE bool arm_rails(struct weft_efa *efa)
{
	bool quiet = true;

	for (uint32_t left = efa->lively; left; left &= left - 1)
		quiet &= arm_rail(efa, &efa->rails[__builtin_ctz(left)]);
	return quiet;
}

static WEFT_NOINLINE int poll_rail(struct weft_efa *efa, struct weft_efa_rail *rail)
{
	return unlikely(rail->found_count) || has_completions(efa, rail)
		       ? take_completions(efa, rail)
		       : 0;
}

static int poll_later_rails(struct weft_efa *efa)
{
	int total = 0;

	for (uint32_t left = efa->lively & ~1U; left; left &= left - 1) {
		struct weft_efa_rail *rail = &efa->rails[__builtin_ctz(left)];
		int count = poll_rail(efa, rail);

		total += count;
		if (count || rail->busy)
			rail->idle_polls = 0;
		else if (++rail->idle_polls >= IDLE_POLLS_MAX)
			arm_rail(efa, rail);
	}
	return total;
}

static WEFT_NOINLINE int poll_and_tend(struct weft_efa *efa)
{
	/* With no links, a channel tells of the first caller, so a turn need not poll. */
	if (!efa->link_count && arm_rails(efa))
		return 0;
	if (efa->transport.endpoint->awaits && !efa->survey_soon)
		weft_efa_survey_soon(efa);
	if (efa->polls % POLLS_PER_CLOCK_READ == 0)
		weft_efa_survey_in_passing(efa);
	int count = poll_rail(efa, efa->rails);

	return efa->lively > 1 ? count + poll_later_rails(efa) : count;
}

static int poll_rails(struct weft_source *source)
{
	struct weft_efa *efa = efa_of(source);

	if (unlikely(++efa->polls % POLLS_PER_CLOCK_READ == 0 || !efa->link_count ||
		     efa->lively > 1 || (!efa->survey_soon && efa->transport.endpoint->awaits)))
		return poll_and_tend(efa);
	return poll_rail(efa, efa->rails);
}

static bool arm(struct weft_source *source)
{
	struct weft_efa *efa = efa_of(source);

	if (efa->link_count) {
		if (efa->transport.endpoint->awaits && !efa->survey_soon)
			weft_efa_survey_soon(efa);
		weft_efa_survey_in_passing(efa);
	}
	if (!arm_rails(efa))
		return false;
	if ((!efa->rails[0].armed || efa->lively > 1) && !efa->nap.place)
		weft_alarm_start(weft_efa_scheduler(efa), &efa->nap, NAP);
	return true;
}

static void channel_ready(struct weft_watch *watch, uint32_t events)
{
	struct weft_efa_rail *rail = weft_container_of(watch, struct weft_efa_rail, channel);
	struct ibv_cq *cq;
	void *context;

	(void)events;
	if (!weft_verbs.ibv_get_cq_event(rail->device.channel, &cq, &context))
		weft_verbs.ibv_ack_cq_events(cq, 1);
	rail->armed = false;
	rail->efa->lively |= rail->bit;
}

static void end_nap(struct weft_alarm *alarm)
{
	(void)alarm;
}

static void serve_waiting(struct weft_efa *efa)
{
	struct weft_list *last = efa->waiting.prev;

	/* Those that find no room go to the back, so all get their turn. */
	for (bool more = last != &efa->waiting; more && efa->free_count;) {
		struct weft_list *node = efa->waiting.next;

		more = node != last;
		weft_list_detach(node);
		weft_efa_link_serve(weft_container_of(node, struct weft_efa_link, in_waiting));
	}
}

static void run(struct weft_task *task)
{
	struct weft_efa *efa = weft_container_of(task, struct weft_efa, task);
	struct weft_list due;

	efa->batching = true;
	while (unlikely(!weft_list_empty(&efa->rejected))) {
		struct weft_efa_work *work =
			weft_list_first(&efa->rejected, struct weft_efa_work, link);

		weft_list_unlink(&work->link);
		weft_efa_take_result(work, WEFT_EFA_QP_FAULT);
	}
	serve_waiting(efa);
	weft_list_take(&due, &efa->scheduled);
	while (!weft_list_empty(&due)) {
		struct weft_efa_link *link =
			weft_list_first(&due, struct weft_efa_link, in_scheduled);

		weft_list_detach(&link->in_scheduled);
		weft_efa_link_serve(link);
	}
	efa->batching = false;
	/* The links' posts have scheduled this task again, for a doorbell that rings below. */
	if (weft_list_empty(&efa->scheduled) && !efa->room_freed)
		weft_task_cancel(task);
	efa->room_freed = false;
	weft_efa_ring(efa, false);
	if (unlikely(efa->growing))
		weft_efa_receives_grow(efa);
	weft_efa_rails_each (rail, efa)
		if (weft_efa_needs_replenishing(rail))
			weft_efa_replenish(rail);
}

static void stop_watching(struct weft_efa *efa, uint32_t count)
{
	for (uint32_t i = 0; i < count; i++)
		weft_watch_stop(efa->reactor, &efa->rails[i].channel);
}

int weft_efa_poll_start(struct weft_efa *efa)
{
	weft_task_init(&efa->task, run);
	weft_alarm_init(&efa->nap, end_nap);
	efa->source = (struct weft_source){.poll = poll_rails, .arm = arm};
	weft_efa_rails_each (rail, efa) {
		struct ibv_comp_channel *channel = rail->device.channel;

		rail->channel = (struct weft_watch){
			.fd = channel ? channel->fd : -1, .events = POLLIN, .ready = channel_ready};
		int err = channel ? weft_watch_start(efa->reactor, &rail->channel) : 0;

		if (err) {
			stop_watching(efa, rail->index);
			return err;
		}
		efa->lively |= rail->bit;
		rail->idle_polls = IDLE_POLLS_MAX; /* The first poll arms it. */
	}
	weft_source_add(efa->reactor, &efa->source);
	return 0;
}

void weft_efa_poll_stop(struct weft_efa *efa)
{
	weft_source_remove(efa->reactor, &efa->source);
	stop_watching(efa, efa->memory.rails);
	weft_task_cancel(&efa->task);
	weft_alarm_stop(weft_efa_scheduler(efa), &efa->nap);
}
