/* A link's life: making it, serving it, and the steps of its end. */
#include <stdlib.h>
#include <sys/random.h>

#include "efa/protocols.h"
#include "efa/transfer.h"

int weft_efa_link_create(struct weft_efa *efa, const uint8_t gid[16], uint16_t qpn,
			 uint64_t identity, struct weft_efa_link **out)
{
	struct weft_efa_link *link = calloc(1, sizeof(*link));

	if (!link)
		return weft_fail_memory();
	link->efa = efa;
	int err = weft_efa_pairs_open(link, gid, qpn, weft_efa_qkey(identity));

	if (err) {
		free(link);
		return err;
	}
	struct weft_list *lists[] = {&link->returned,       &link->in_scheduled, &link->in_waiting,
				     &link->in_registering, &link->transfers,    &link->started,
				     &link->unready};

	for (size_t i = 0; i < WEFT_COUNT(lists); i++)
		weft_list_init(lists[i]);
	link->base = (struct weft_link){&weft_efa_ops, NULL, WEFT_EFA_EAGER_MAX, WEFT_EFA_CREDIT};
	weft_efa_backoff_init(link);
	weft_list_append(&efa->links, &link->in_all);
	efa->link_count++;
	efa->orphan_count++;
	*out = link;
	return 0;
}

static int find_slot(struct weft_efa *efa, uint32_t *slot)
{
	for (*slot = efa->lowest_free_slot; *slot < efa->table_size; ++*slot)
		if (!efa->table[*slot])
			return 0;
	size_t size = weft_max(2 * (size_t)efa->table_size, 16);
	struct weft_efa_link **table = size <= WEFT_EFA_SLOT_MASK + 1
					       ? reallocarray(efa->table, size, sizeof(void *))
					       : NULL;

	if (!table)
		return weft_fail_memory();
	memset(table + efa->table_size, 0, (size - efa->table_size) * sizeof(void *));
	efa->table = table;
	efa->table_size = (uint32_t)size;
	return 0;
}

int weft_efa_link_adopt(struct weft_efa_link *link, struct weft_peer *peer)
{
	struct weft_efa *efa = link->efa;
	uint64_t random;
	uint32_t slot;
	int err = find_slot(efa, &slot);

	if (err)
		return err;
	if (getrandom(&random, sizeof(random), 0) != sizeof(random))
		return weft_fail_errno("getrandom");
	link->name = ((random | UINT64_C(1) << 63) & ~WEFT_EFA_SLOT_MASK) | slot;
	efa->table[slot] = link;
	efa->lowest_free_slot = slot + 1;
	efa->orphan_count--;
	weft_efa_validity_take(&efa->memory, &link->validity);
	weft_link_attach(&link->base, peer);
	peer->endpoint->awaits = true;
	weft_efa_receives_grow(efa);
	return 0;
}

static struct weft_key sender_key(const struct weft_efa *efa, uint16_t ah, uint32_t qpn)
{
	return (struct weft_key){.tag = (uint64_t)ah << 32 | qpn, .source = efa};
}

struct weft_efa_link *weft_efa_link_from(const struct weft_efa *efa, uint16_t ah, uint32_t qpn)
{
	struct weft_key key = sender_key(efa, ah, qpn);
	struct weft_keyq_node *node = weft_keyq_oldest(&efa->by_sender, &key);

	return node ? weft_container_of(node, struct weft_efa_link, as_sender) : NULL;
}

static void unclaim_sender(struct weft_efa_link *link)
{
	if (link->as_sender.key.source)
		weft_keyq_remove(&link->efa->by_sender, &link->as_sender);
	link->as_sender.key.source = NULL;
}

void weft_efa_link_claim_sender(struct weft_efa_link *link)
{
	const struct weft_efa_pair *first = link->pairs;
	struct weft_efa_link *earlier =
		weft_efa_link_from(link->efa, first->ah->number, first->qpn);

	if (earlier) {
		unclaim_sender(earlier);
		weft_efa_link_faulted(earlier, WEFT_EFA_NO_QP);
	}
	link->as_sender.key = sender_key(link->efa, first->ah->number, first->qpn);
	weft_keyq_add(&link->efa->by_sender, &link->as_sender);
}

void weft_efa_link_destroy(struct weft_efa_link *link)
{
	struct weft_efa *efa = link->efa;

	weft_alarm_stop(weft_efa_scheduler(efa), &link->retry);
	weft_list_unlink(&link->in_all);
	weft_list_unlink(&link->in_scheduled);
	weft_list_unlink(&link->in_waiting);
	weft_list_unlink(&link->in_registering);
	weft_efa_pairs_close(link);
	efa->link_count--;
	efa->orphan_count--;
	free(link);
}

void weft_efa_link_attend(struct weft_link *base)
{
	struct weft_efa_link *link = weft_efa_link_of(base);

	if (base->stage == WEFT_LINK_ENDING) {
		base->stage = WEFT_LINK_PARTING;
		link->goodbye = base->status == -ESHUTDOWN ? ESHUTDOWN : ECONNABORTED;
		link->parted_at = weft_efa_now(link->efa);
		base->peer->endpoint->awaits = true;
	}
	weft_efa_link_schedule(link);
}

void weft_efa_link_fail(struct weft_efa_link *link, int status)
{
	struct weft_efa *efa = link->efa;

	if (link->base.stage >= WEFT_LINK_DRAINING)
		return;
	link->goodbye = 0;
	link->drained_at = efa->completions;
	/* Rails that are not lively have not been looked at. */
	weft_efa_rails_each (rail, efa) {
		link->drained_at +=
			(uint64_t)(efa->memory.sends + rail->receives) * efa->memory.rails;
		efa->backlogged |= rail->bit & ~efa->lively;
		efa->lively |= rail->bit;
	}
	weft_link_end(&link->base, WEFT_LINK_DRAINING,
		      !link->confirmed && status == -ECONNRESET ? -EHOSTUNREACH : status);
}

void weft_efa_link_broken(struct weft_efa_link *link, int status)
{
	if (link->base.stage >= WEFT_LINK_DRAINING)
		return;
	weft_peer_note(link->base.peer, "efa: %s", weft_error_text());
	weft_efa_link_fail(link, status);
	link->goodbye = status == -EPROTO ? EPROTO : ECONNRESET;
}

void weft_efa_link_faulted(struct weft_efa_link *link, unsigned status)
{
	if (link->base.stage >= WEFT_LINK_DRAINING)
		return;
	/* A peer that has said goodbye is expected to be gone. */
	if (status == WEFT_EFA_NO_QP && (link->peer_goodbye || link->base.status)) {
		weft_efa_link_fail(link, -ECONNRESET);
		return;
	}
	/* The last pair to fail may be one that was never used. */
	if (status == WEFT_EFA_UNREACHABLE && link->confirmed && link->pair_count > 1)
		status = WEFT_EFA_SILENT;
	weft_efa_link_broken(link, weft_efa_fail_status(status));
	if (status == WEFT_EFA_NO_QP || status == WEFT_EFA_SILENT || status == WEFT_EFA_UNREACHABLE)
		link->goodbye = 0;
}

static void fail_operations(struct weft_efa_link *link)
{
	weft_rma_stop(&link->base, link->base.status, false);
	weft_efa_end_flights(link, link->next_out, link->base.status);
	weft_link_cancel_transfers(&link->base);
	weft_efa_transfers_cancel(link, link->base.status);
}

void weft_efa_link_release(struct weft_link *base)
{
	struct weft_efa_link *link = weft_efa_link_of(base);
	struct weft_efa *efa = link->efa;
	uint32_t slot = (uint32_t)(link->name & WEFT_EFA_SLOT_MASK);

	unclaim_sender(link);
	weft_efa_drop_window(link);
	weft_efa_validity_drop(&efa->memory, &link->validity);
	efa->table[slot] = NULL;
	efa->lowest_free_slot = (uint32_t)weft_min(efa->lowest_free_slot, slot);
	efa->orphan_count++;
	link->base.peer = NULL;
	weft_alarm_stop(weft_efa_scheduler(efa), &link->retry);
	weft_efa_backoff_init(link);
	if (link->goodbye && !efa->fault)
		link->dues = 1 << WEFT_EFA_BYE;
	weft_efa_link_schedule(link);
}

void weft_efa_link_conclude(struct weft_efa_link *link)
{
	if (link->undelivered)
		return;
	if (link->peer_goodbye && link->base.status == -ECONNRESET)
		link->base.status = link->peer_goodbye;
	link->base.stage = WEFT_LINK_CLOSED;
	/* The next transport takes over whatever waits. */
	if (link->base.status != -EHOSTUNREACH)
		fail_operations(link);
	link->dues = 0;
	weft_efa_drop_all_returned(link);
	/* The device may still be using their buffers. */
	if (weft_efa_has_transfers(link))
		return;
	if (link->base.status == -EHOSTUNREACH)
		weft_link_refused(&link->base);
	else
		weft_link_down(&link->base);
}

/* The goodbye leaves once the peer's device has everything else, so that it comes last. */
static void part(struct weft_efa_link *link)
{
	fail_operations(link);
	if (!weft_efa_link_busy(link) && !link->dues && weft_list_empty(&link->returned))
		link->dues = 1 << WEFT_EFA_BYE;
	weft_efa_send_backlog(link);
}

void weft_efa_link_serve(struct weft_efa_link *link)
{
	struct weft_efa *efa = link->efa;

	link->blocked = false;
	if (!link->base.peer) {
		weft_efa_send_backlog(link);
		if (!link->busy && !link->dues)
			weft_efa_link_destroy(link);
		return;
	}
	if (link->undelivered)
		weft_efa_deliver(link);
	if (link->base.stage >= WEFT_LINK_DRAINING) {
		/* What the peer sent before it went may still be in the completion queue. */
		if (!efa->backlogged || efa->completions >= link->drained_at)
			weft_efa_link_conclude(link);
		else
			weft_efa_link_schedule(link);
	} else if (link->base.status) {
		part(link);
		weft_efa_send_probes(link);
	} else {
		weft_efa_send_backlog(link);
		weft_efa_send_probes(link);
		weft_efa_transfers_advance(link);
		weft_efa_sources_advance(link);
		weft_tx_resume(link->base.peer);
		weft_efa_push(link);
	}
}
