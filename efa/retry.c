/* Keeping the requests that got an RNR (receiver not ready) or lost their pair, to repeat them. */
#include "efa/send.h"

#define BACKOFF_FIRST (50 * WEFT_US)
#define BACKOFF_MAX (50 * WEFT_MS)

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

void weft_efa_keep_returned(struct weft_efa_work *work)
{
	struct weft_efa_work *copy = malloc(sizeof(*copy) + (work->direct ? 0 : work->size));

	if (copy) {
		copy->packet = (void *)(copy + 1);
		copy->copy = true;
		move_work(copy, work);
		weft_efa_work_release(work);
		work = copy;
	}
	weft_list_append(&work->owner->returned, &work->link);
}

void weft_efa_resend(struct weft_efa_link *link)
{
	weft_list_each_entry (struct weft_efa_work, work, &link->returned, link) {
		if (work->copy ? !weft_efa_has_room(link, 1)
			       : weft_efa_link_busy(link) >= link->allowance)
			continue;
		weft_list_unlink(&work->link);
		link->base.peer->counts.retries++;
		work->pair = link->lead;
		/* After a long wait, its old acknowledgement could pass for a new one. */
		if (!work->done)
			work->packet->head.ack = link->next_in;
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
	weft_efa_link_schedule(link);
}

void weft_efa_backoff_init(struct weft_efa_link *link)
{
	link->allowance = WEFT_EFA_SENDS_MAX;
	weft_alarm_init(&link->retry, end_backoff);
}

void weft_efa_back_off(struct weft_efa_link *link)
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

static void drop(struct weft_efa_work *work)
{
	struct weft_efa *efa = work->owner->efa;

	if (!work->copy) {
		efa->room_freed = true;
		weft_efa_schedule(efa);
	}
	weft_list_unlink(&work->link);
	if (work->done)
		work->done(work, WEFT_EFA_RNR);
	weft_efa_work_release(work);
}

bool weft_efa_drop_returned(struct weft_efa_link *link, const struct weft_efa_transfer *transfer)
{
	weft_list_each_entry (struct weft_efa_work, work, &link->returned, link) {
		if (work->done && work->transfer == transfer) {
			drop(work);
			return true;
		}
	}
	return false;
}

void weft_efa_drop_all_returned(struct weft_efa_link *link)
{
	weft_list_each_entry (struct weft_efa_work, work, &link->returned, link)
		drop(work);
}
