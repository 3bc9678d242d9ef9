/* Lent commands and the return queue: what the protocols for large messages have in common. */
#include "shm/ring.h"

_Static_assert(WEFT_BUFFER_AFTER_MAX < WEFT_SHM_COMMANDS, "some commands always come back");
_Static_assert(WEFT_SHM_COMMANDS <= 256, "a slot is one byte");

bool weft_shm_lend(struct weft_shm_link *link, struct weft_op *op, enum weft_shm_protocol_id id)
{
	if (link->lending.lent_count == WEFT_SHM_COMMANDS) {
		weft_shm_block(link);
		return false;
	}
	if (!weft_shm_find_cell(link))
		return false;
	uint8_t slot = link->lending.free_slots[link->lending.lent_count];
	struct weft_shm_command *command = &link->out->commands[slot];

	if (weft_shm_ipc.tx.lend(link, command, op))
		id = WEFT_SHM_IPC;
	else if (weft_shm_protocols[id]->tx.lend)
		weft_shm_protocols[id]->tx.lend(link, command, op);
	/* Making a handle can evict another, and telling the peer of that takes a cell. */
	if (!weft_shm_find_cell(link)) {
		weft_shm_end_lease(op);
		return false;
	}
	weft_tx_count_large(op);
	link->lending.lent_count++;
	link->lending.is_lent[slot] = true;
	link->lending.senders[slot] = op;
	op->protocol = &weft_shm_protocols[id]->base;
	op->handle = slot;
	weft_list_init(&op->link);
	/* The cell publishes the command. */
	atomic_store_explicit(&command->claim, 0, memory_order_relaxed);
	weft_shm_publish_header(link, &op->header, id, slot);
	weft_shm_link_schedule(link);
	return true;
}

static void end_send(struct weft_shm_link *link, struct weft_op *op, int status)
{
	link->lending.senders[op->handle] = NULL;
	weft_list_detach(&op->link);
	weft_shm_end_lease(op);
	weft_tx_done(op, status);
}

/* The command stays lent until the receiver, which may be stopped, gives it back. */
void weft_shm_withdraw(struct weft_link *base, struct weft_op *op, int status)
{
	struct weft_shm_link *link = weft_shm_link_of(base);
	/* The receiver sets FINISHED in the same word, so both agree on which came first. */
	uint64_t claim =
		atomic_fetch_or(&link->out->commands[op->handle].claim, WEFT_SHM_CLAIM_WITHDRAWN);

	if (claim & WEFT_SHM_CLAIM_FINISHED) {
		status = 0;
	} else {
		link->lending.sweep_due = true;
		weft_shm_link_schedule(link);
	}
	end_send(link, op, status);
}

static int take_return(struct weft_shm_link *link, uint64_t word)
{
	uint8_t kind = WEFT_SHM_WORD_KIND(word);
	uint8_t slot = WEFT_SHM_WORD_FIRST(word);

	if (slot >= WEFT_SHM_COMMANDS || !link->lending.is_lent[slot])
		return weft_fail(-EPROTO, "it answered a command that it does not hold");
	struct weft_op *op = link->lending.senders[slot];

	if (kind == WEFT_SHM_RETURN) {
		link->lending.is_lent[slot] = false;
		link->lending.free_slots[--link->lending.lent_count] = slot;
		if (op)
			end_send(link, op, weft_status_from_peer(WEFT_SHM_WORD_SECOND(word)));
		return 0;
	}
	if (kind >= WEFT_SHM_PROTOCOLS || !weft_shm_protocols[kind]->tx.advance)
		return weft_fail(-EPROTO, "it made a request of unknown kind %u", kind);
	if (!op)
		return 0;
	op->protocol = &weft_shm_protocols[kind]->base;
	op->offset = 0;
	op->done.length = link->out->commands[slot].wanted;
	if (op->done.length > op->header.length || (op->flags & WEFT_DEVICE))
		return weft_fail(-EPROTO, "it asked for more than the message offers");
	weft_list_append_once(&link->lending.pushing, &op->link);
	return 0;
}

int weft_shm_take_returns(struct weft_shm_link *link)
{
	int count = 0;

	for (; link->lending.lent_count && count < WEFT_SHM_RETURNS; count++) {
		/* Pairs with post_return(): the receiver's part of the command is visible. */
		uint64_t word = atomic_load_explicit(
			&link->out->returns[link->lending.returns_read % WEFT_SHM_RETURNS],
			memory_order_acquire);

		if (!WEFT_SHM_WORD_IS_AT(word, link->lending.returns_read))
			break;
		link->lending.returns_read++;
		if (take_return(link, word)) {
			weft_shm_link_broken(link);
			break;
		}
	}
	return count;
}

static void post_return(struct weft_shm_link *link, uint8_t kind, uint64_t slot, int status)
{
	uint32_t position = link->lending.returns_written++;

	atomic_store(&link->in->returns[position % WEFT_SHM_RETURNS],
		     WEFT_SHM_WORD(position, kind, slot, (uint8_t)-status));
	weft_shm_notify(link, WEFT_SHM_WANTS_NEWS);
}

int weft_shm_borrow(struct weft_shm_link *link, struct weft_shm_cell *cell, uint64_t word)
{
	struct weft_header header = weft_shm_read_header(cell);
	uint8_t slot = WEFT_SHM_WORD_SECOND(word);

	if (slot >= WEFT_SHM_COMMANDS || link->lending.is_borrowed[slot])
		return weft_fail(-EPROTO, "it lent a command that it does not have");
	link->lending.is_borrowed[slot] = true;
	int err = weft_rx_announce(link->base.peer, &header,
				   &weft_shm_protocols[WEFT_SHM_WORD_KIND(word)]->base, slot);

	if (err)
		link->lending.is_borrowed[slot] = false;
	return err;
}

void weft_shm_decline(struct weft_link *base, uint64_t slot, int status)
{
	struct weft_shm_link *link = weft_shm_link_of(base);

	link->lending.is_borrowed[slot] = false;
	/* A link that ends tells the sender why, and more exactly. */
	if (!status || !link->base.status)
		post_return(link, WEFT_SHM_RETURN, slot, weft_status_for_peer(base->peer, status));
}

bool weft_shm_withdrawn(struct weft_link *base, uint64_t slot)
{
	struct weft_shm_link *link = weft_shm_link_of(base);

	return link->base.status ||
	       (atomic_load(&link->in->commands[slot].claim) & WEFT_SHM_CLAIM_WITHDRAWN);
}

void weft_shm_take_sweep(struct weft_shm_link *link)
{
	if (link->base.status)
		return;
	weft_rx_sweep(link->base.peer);
	weft_list_each (node, &link->lending.fetching) {
		struct weft_op *op = weft_op_of(node);

		if (weft_shm_withdrawn(&link->base, op->handle))
			weft_op_cancel(op, -ECANCELED);
	}
}

void weft_shm_fetch_begin(struct weft_shm_link *link, struct weft_op *op)
{
	link->lending.receivers[op->handle] = op;
	weft_list_append(&link->lending.fetching, &op->link);
	weft_shm_link_schedule(link);
}

void weft_shm_request(struct weft_shm_link *link, struct weft_op *op, enum weft_shm_protocol_id id)
{
	link->in->commands[op->handle].wanted = op->done.length;
	post_return(link, id, op->handle, 0);
}

void weft_shm_fetch_end(struct weft_shm_link *link, struct weft_op *op, int status)
{
	_Atomic uint64_t *claim = &link->in->commands[op->handle].claim;

	/* After the copy: once a send is withdrawn, its buffer may hold anything. */
	if (!status && (atomic_fetch_or(claim, WEFT_SHM_CLAIM_FINISHED) & WEFT_SHM_CLAIM_WITHDRAWN))
		status = -ECANCELED;
	/* A sender withdraws everything when it ends the link, and then that is the cause. */
	if (status == -ECANCELED && (atomic_load(claim) & WEFT_SHM_CLAIM_WITHDRAWN) &&
	    atomic_load(&link->in->goodbye))
		status = weft_status_from_peer(atomic_load(&link->in->goodbye));
	link->lending.receivers[op->handle] = NULL;
	weft_list_unlink(&op->link);
	weft_shm_end_lease(op);
	weft_shm_decline(&link->base, op->handle, status);
	weft_rx_done(op, status);
}

void weft_shm_lending_init(struct weft_shm_link *link)
{
	for (int slot = 0; slot < WEFT_SHM_COMMANDS; slot++)
		link->lending.free_slots[slot] = (uint8_t)slot;
	weft_list_init(&link->lending.pushing);
	weft_list_init(&link->lending.fetching);
}

void weft_shm_fail_sends(struct weft_shm_link *link)
{
	for (int slot = 0; slot < WEFT_SHM_COMMANDS; slot++)
		if (link->lending.senders[slot])
			weft_shm_withdraw(&link->base, link->lending.senders[slot],
					  link->base.status);
}

void weft_shm_fail_receives(struct weft_shm_link *link)
{
	weft_list_each (node, &link->lending.fetching)
		weft_op_cancel(weft_op_of(node), link->base.status);
}
