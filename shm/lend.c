/* Lent commands and the return queue: what the protocols for large messages have in common. */
#include "core/borrow.h"
#include "shm/ring.h"

_Static_assert(WEFT_SHM_COMMANDS <= 256, "a slot is one byte");

void weft_shm_lending_init(struct weft_shm_link *link)
{
	for (int slot = 0; slot < WEFT_SHM_COMMANDS; slot++)
		link->lending.free_slots[slot] = (uint8_t)slot;
	weft_list_init(&link->lending.waiting);
	weft_list_init(&link->lending.fetching);
}

static void put_mappings(struct weft_shm_transfer *transfer)
{
	weft_cache_put(transfer->view.mapping);
	weft_cache_put(transfer->handle);
	transfer->view.mapping = transfer->handle = NULL;
}

/* The sender's side. */

struct weft_shm_command *weft_shm_next_command(struct weft_shm_link *link)
{
	return &link->out->commands[link->lending.free_slots[link->lending.lent_count]];
}

bool weft_shm_lend(struct weft_shm_link *link, struct weft_op *op, enum weft_shm_kind kind)
{
	struct weft_shm_transfer *transfer = weft_shm_transfer_of(op);
	struct weft_header rts = kind == WEFT_SHM_IPC ? weft_shm_rts_of(op) : op->header;

	if (!weft_shm_find_cell(link)) {
		put_mappings(transfer);
		return false;
	}
	/* The cell publishes the command. */
	atomic_store_explicit(&weft_shm_next_command(link)->claim, 0, memory_order_relaxed);
	transfer->slot = link->lending.free_slots[link->lending.lent_count++];
	transfer->lent = op->send.announced = true;
	transfer->kind = kind;
	link->lending.is_lent[transfer->slot] = true;
	link->lending.senders[transfer->slot] = op;
	weft_list_detach(&op->link);
	if (transfer->asked)
		weft_shm_publish_header(link, &(struct weft_header){.tag = op->send.receive_token},
					WEFT_SHM_LEND, kind, transfer->slot);
	else if (transfer->pushed)
		weft_shm_publish_header(link, &rts, WEFT_SHM_PUSH, kind, transfer->slot);
	else
		weft_shm_publish_header(link, &rts, kind, 0, transfer->slot);
	weft_shm_link_schedule(link);
	return true;
}

/* The command stays lent until the receiver, which may be stopped, gives it back. */
void weft_shm_release_send(struct weft_link *base, struct weft_op *op)
{
	struct weft_shm_transfer *transfer = weft_shm_transfer_of(op);

	if (transfer->lent)
		weft_shm_link_of(base)->lending.senders[transfer->slot] = NULL;
	weft_list_detach(&op->link);
	put_mappings(transfer);
}

/* Returns false if the send is not one that can be borrowed. */
static bool turn_borrowed(struct weft_shm_link *link, struct weft_op *op)
{
	if (op->send.borrowed)
		return true;
	if (weft_shm_transfer_of(op)->kind != WEFT_SHM_IPC ||
	    (op->flags & (WEFT_OP_VECTOR | WEFT_DEVICE)))
		return false;
	put_mappings(weft_shm_transfer_of(op));
	weft_tx_lent(op, &weft_shm_borrowed);
	link->push.is_borrowed = true;
	return true;
}

void weft_shm_withdraw(struct weft_link *base, struct weft_op *op, int status)
{
	struct weft_shm_link *link = weft_shm_link_of(base);
	const struct weft_shm_transfer *transfer = weft_shm_transfer_of(op);
	/* The receiver sets FINISHED in the same word, so both agree on which came first. */
	uint64_t claim = transfer->lent
				 ? atomic_fetch_or(&link->out->commands[transfer->slot].claim,
						   WEFT_SHM_CLAIM_WITHDRAWN)
				 : 0;

	if (claim & WEFT_SHM_CLAIM_FINISHED)
		weft_tx_done(op, 0);
	else if ((claim & WEFT_SHM_CLAIM_BORROWED) && turn_borrowed(link, op))
		op->protocol->tx.cancel(base, op, status);
	else
		weft_tx_withdraw(base, op, status);
	weft_shm_link_schedule(link);
}

static int take_request(struct weft_shm_link *link, struct weft_op *op, uint8_t kind)
{
	op->protocol = weft_shm_protocols[kind];
	op->transfer.length = link->out->commands[weft_shm_transfer_of(op)->slot].wanted;
	if (op->transfer.length > op->header.length || weft_op_is_on_gpu(op))
		return weft_fail(-EPROTO, "it asked for bytes that were not announced");
	weft_list_append_once(&link->base.pushing, &op->link);
	return 0;
}

static int take_return(struct weft_shm_link *link, uint64_t word)
{
	uint8_t kind = WEFT_SHM_WORD_KIND(word);
	uint8_t slot = WEFT_SHM_WORD_FIRST(word);

	if (slot >= WEFT_SHM_COMMANDS || !link->lending.is_lent[slot])
		return weft_fail(-EPROTO, "it answered a command that it does not hold");
	struct weft_op *op = link->lending.senders[slot];

	/* The CTS of a receiver that has fallen back to sar since may overtake its request. */
	if (kind == WEFT_SHM_IOV || kind == WEFT_SHM_IPC)
		return op && op->send.announced ? take_request(link, op, kind) : 0;
	if (kind != WEFT_SHM_RETURN)
		return weft_fail(-EPROTO, "it made a request of unknown kind %u", kind);
	link->lending.is_lent[slot] = false;
	link->lending.free_slots[--link->lending.lent_count] = slot;
	if (op)
		weft_shm_transfer_of(op)->lent = false;
	if (op && (word & WEFT_SHM_WORD_WAS_BORROWED) && turn_borrowed(link, op)) {
		if (!(word & WEFT_SHM_WORD_IS_VIEWED))
			weft_tx_done(op, 0);
		return 0;
	}
	if (op && weft_shm_transfer_of(op)->kind == WEFT_SHM_IPC)
		link->push.is_borrowed = false;
	if (word & WEFT_SHM_WORD_WAS_PUSHED)
		link->push.misses = 0;
	else if (op && op->protocol == &weft_shm_push)
		op->protocol = weft_shm_protocols[weft_shm_transfer_of(op)->kind];
	if (op)
		weft_tx_done(op, weft_status_from_peer(WEFT_SHM_WORD_SECOND(word)));
	return 0;
}

int weft_shm_take_returns(struct weft_shm_link *link)
{
	struct weft_shm_lending *lending = &link->lending;
	int count = 0;

	for (; lending->lent_count && count < WEFT_SHM_RETURNS; count++) {
		/* Pairs with weft_shm_post_return(): the receiver's fields are visible. */
		uint64_t word = atomic_load_explicit(
			&link->out->returns[lending->returns_read % WEFT_SHM_RETURNS],
			memory_order_acquire);

		if (!WEFT_SHM_WORD_IS_AT(word, lending->returns_read))
			break;
		lending->returns_read++;
		if (take_return(link, word)) {
			weft_shm_link_broken(link);
			break;
		}
	}
	for (uint32_t used = lending->lent_count;
	     used < WEFT_SHM_COMMANDS && !weft_list_empty(&lending->waiting); used++)
		weft_list_move(&link->base.pushing, lending->waiting.next);
	return count;
}

/* The receiver's side. */

static uint8_t slot_of(struct weft_rts *rts)
{
	return ((struct weft_shm_rts_detail *)weft_rts_detail(rts))->slot;
}

int weft_shm_hold(struct weft_shm_link *link, uint8_t slot)
{
	if (slot >= WEFT_SHM_COMMANDS || link->lending.is_held[slot])
		return weft_fail(-EPROTO, "it lent a command that it does not have");
	link->lending.is_held[slot] = true;
	return 0;
}

static void post(struct weft_shm_link *link, enum weft_shm_kind kind, uint8_t slot, int status,
		 uint64_t flags)
{
	uint32_t position = link->lending.returns_written++;

	link->lending.is_held[slot] = kind != WEFT_SHM_RETURN;
	atomic_store(&link->in->returns[position % WEFT_SHM_RETURNS],
		     WEFT_SHM_WORD(position, kind, slot, (uint8_t)-status) | flags);
	weft_shm_notify(link, WEFT_SHM_WANTS_NEWS);
}

void weft_shm_post_return(struct weft_shm_link *link, enum weft_shm_kind kind, uint8_t slot,
			  int status)
{
	post(link, kind, slot, status, 0);
}

void weft_shm_return(struct weft_shm_link *link, uint8_t slot, uint64_t flags)
{
	post(link, WEFT_SHM_RETURN, slot, 0, flags);
}

int weft_shm_take_rts(struct weft_link *base, void *frame)
{
	struct weft_shm_link *link = weft_shm_link_of(base);
	const struct weft_shm_frame *at = frame;
	struct weft_header header = weft_shm_read_header(at->cell);
	struct weft_shm_rts_detail detail = {WEFT_SHM_WORD_SECOND(at->word),
					     WEFT_SHM_WORD_FIRST(at->word)};
	int err = weft_shm_hold(link, detail.slot);

	if (err)
		return err;
	/* A store fetches the claim's line once, where a load and an update would do so twice. */
	link->in->commands[detail.slot].wanted = 0;
	header.kind = WEFT_FRAME_RTS;
	err = weft_rx_announce(base, &header, weft_shm_protocols[WEFT_SHM_WORD_KIND(at->word)],
			       (struct iovec){&detail, sizeof(detail)});
	if (err)
		link->lending.is_held[detail.slot] = false;
	return err;
}

int weft_shm_give_back(struct weft_link *base, struct weft_rts *rts, int status)
{
	struct weft_shm_link *link = weft_shm_link_of(base);
	_Atomic uint64_t *claim = &link->in->commands[slot_of(rts)].claim;

	/* After the copy: once a send is withdrawn, its buffer may hold anything. */
	if (!status && (atomic_fetch_or(claim, WEFT_SHM_CLAIM_FINISHED) & WEFT_SHM_CLAIM_WITHDRAWN))
		status = -ECANCELED;
	/* A sender withdraws everything when it ends the link, and then that is the cause. */
	if (status == -ECANCELED && (atomic_load(claim) & WEFT_SHM_CLAIM_WITHDRAWN) &&
	    atomic_load(&link->in->goodbye))
		status = weft_status_from_peer(atomic_load(&link->in->goodbye));
	bool was_pushed =
		rts->protocol == &weft_shm_push && rts->receive && rts->receive->transfer.moved;

	/* A link that ends tells the sender why, and more exactly. */
	if (!status || !base->status)
		post(link, WEFT_SHM_RETURN, slot_of(rts), weft_status_for_peer(base->peer, status),
		     was_pushed ? WEFT_SHM_WORD_WAS_PUSHED : 0);
	return status;
}

bool weft_shm_withdrawn(struct weft_link *base, struct weft_rts *rts)
{
	return atomic_load(&weft_shm_link_of(base)->in->commands[slot_of(rts)].claim) &
	       WEFT_SHM_CLAIM_WITHDRAWN;
}

struct weft_shm_command *weft_shm_fetch_begin(struct weft_shm_link *link, struct weft_op *op)
{
	weft_shm_transfer_of(op)->slot = slot_of(op->recv.rts);
	weft_list_append(&link->lending.fetching, &op->link);
	weft_shm_link_schedule(link);
	return &link->in->commands[slot_of(op->recv.rts)];
}

void weft_shm_fetch_leave(struct weft_op *op)
{
	weft_list_unlink(&op->link);
	put_mappings(weft_shm_transfer_of(op));
}
