/*
 * The borrowed protocol: the receiver maps the sender's allocation and copies nothing. So that
 * views hold nothing scarce, it returns the command in its next turn, and sends a STOP at the
 * release. If the release comes first, the return says both.
 */
#include "core/borrow.h"
#include "mem/heap.h"
#include "shm/sharing.h"

struct weft_header weft_shm_rts_of(const struct weft_op *op)
{
	struct weft_header header = op->header;

	if (weft_op_is_lendable(op))
		header.flags |= WEFT_WIRE_LENDABLE;
	return header;
}

static void return_viewed(struct weft_shm_link *link, uint64_t flags)
{
	link->lending.viewed.token = 0;
	weft_shm_return(link, link->lending.viewed.slot, WEFT_SHM_WORD_WAS_BORROWED | flags);
}

void weft_shm_tend_viewed(struct weft_shm_link *link)
{
	link->scheduled |= link->lending.viewed.is_new;
	if (!link->lending.viewed.is_new)
		return_viewed(link, WEFT_SHM_WORD_IS_VIEWED);
	link->lending.viewed.is_new = false;
}

static void unborrow(struct weft_link *base, uint64_t token)
{
	struct weft_shm_link *link = weft_shm_link_of(base);

	if (link->lending.viewed.token == token)
		return_viewed(link, 0);
	else
		weft_rx_send_stop(base, token);
}

bool weft_shm_borrow(struct weft_link *base, struct weft_op *op)
{
	struct weft_shm_link *link = weft_shm_link_of(base);
	const struct weft_shm_rts_detail *detail = weft_rts_detail(op->recv.rts);
	struct weft_shm_command *command = &link->in->commands[detail->slot];
	struct weft_mem_handle handle = weft_shm_read_handle(&command->source_handle);
	struct weft_readable *pages;
	struct weft_view view;

	if (command->source.count != 1 || handle.kind != WEFT_MEM_HEAP ||
	    weft_shm_map(link, &handle, command->source.at[0].address, op->done.length, NULL,
			 &view) ||
	    weft_ipc_make_readable(weft_shm_exporter(link), &handle, &view, &pages))
		return false;
	/* The sender sets WITHDRAWN in the same word, so both agree on which came first. */
	if (atomic_fetch_or(&command->claim, WEFT_SHM_CLAIM_BORROWED) & WEFT_SHM_CLAIM_WITHDRAWN) {
		weft_readable_put(pages);
		weft_rx_stop(base, op, -ECANCELED);
		return true;
	}
	if (link->lending.viewed.token)
		return_viewed(link, WEFT_SHM_WORD_IS_VIEWED);
	link->lending.viewed.token = weft_rts_token(op->recv.rts);
	link->lending.viewed.slot = detail->slot;
	link->lending.viewed.is_new = true;
	weft_shm_link_schedule(link);
	weft_borrow_lent(op, &weft_shm_borrowed, pages, view.start);
	return true;
}

/* The reader's close releases its views. Ours does not wait for that, but leaves them whole. */
static int status_at_end(const struct weft_link *link, const struct weft_op *op)
{
	if (link->status != -ESHUTDOWN)
		return link->status;
	if (op->endpoint->closing < WEFT_CLOSE_LINKS)
		return 0;
	return weft_heap_abandon(op->buffer, weft_endpoints_are_all_closed()) ? 0 : -EBUSY;
}

static void cancel(struct weft_link *link, struct weft_op *op, int status)
{
	if (op->send.stopped)
		weft_tx_done(op, status);
	else if (link->stage >= WEFT_LINK_CLOSED)
		weft_tx_done(op, status_at_end(link, op));
}

const struct weft_protocol weft_shm_borrowed = {
	WEFT_BORROWED_PROTOCOL("shm"),
	.tx = {.cancel = cancel, .release = weft_shm_release_send},
	.rx.unborrow = unborrow,
};
