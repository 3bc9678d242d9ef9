/* Choosing a protocol for each message, and finding the one for each cell. */
#include "shm/single_copy.h"

const struct weft_protocol *const weft_shm_protocols[WEFT_SHM_CELL_KINDS] = {
	[WEFT_SHM_INLINE] = &weft_shm_inline,   [WEFT_SHM_INJECT] = &weft_shm_inject,
	[WEFT_SHM_IOV] = &weft_shm_iov.base,    [WEFT_SHM_SAR] = &weft_shm_sar,
	[WEFT_SHM_IPC] = &weft_shm_ipc.base,    [WEFT_SHM_DEFERRED] = &weft_shm_deferred,
	[WEFT_SHM_CONTROL] = &weft_shm_control, [WEFT_SHM_CHUNK] = &weft_shm_sar,
	[WEFT_SHM_LEND] = &weft_shm_deferred,   [WEFT_SHM_DROP] = &weft_shm_ipc.base,
	[WEFT_SHM_PUSH] = &weft_shm_push,       [WEFT_SHM_PUSHED] = &weft_shm_push,
};

const struct weft_protocol *weft_shm_choose_copier(const struct weft_shm_link *link)
{
	uint32_t methods = weft_shm_peer_methods(link);

	/* A receiver that has not probed yet turns to sar by itself if it must. */
	if (link->shm->transport.endpoint->settings.single_copy &&
	    (!(methods & WEFT_SHM_PROBED) || (methods & WEFT_SHM_READS)))
		return &weft_shm_iov.base;
	return &weft_shm_sar;
}

const struct weft_protocol *weft_shm_choose_lender(const struct weft_shm_link *link,
						   const struct weft_op *op)
{
	if (weft_op_is_packed(op))
		return &weft_shm_sar;
	if (weft_op_is_on_gpu(op) || (op->flags & WEFT_OP_VECTOR) ||
	    weft_allocation_find(op->buffer.iov_base, 1))
		return &weft_shm_ipc.base;
	return weft_shm_choose_copier(link);
}

const struct weft_protocol *
weft_shm_choose(struct weft_link *base, const struct weft_header *header, const struct weft_op *op)
{
	struct weft_shm_link *link = weft_shm_link_of(base);

	if (header->kind == WEFT_FRAME_MESSAGE)
		return header->length <= WEFT_SHM_INLINE_MAX &&
				       !(header->flags & WEFT_WIRE_WANTS_ACK)
			       ? &weft_shm_inline
			       : &weft_shm_inject;
	if (header->kind != WEFT_FRAME_RTS)
		return &weft_shm_control;
	if (weft_shm_prepare_push(link, op))
		return &weft_shm_push;
	return link->lending.lent_count < WEFT_SHM_UNASKED_COMMANDS
		       ? weft_shm_choose_lender(link, op)
		       : &weft_shm_deferred;
}

bool weft_shm_take_cell(struct weft_shm_link *link, struct weft_shm_cell *cell, uint64_t word)
{
	uint8_t kind = WEFT_SHM_WORD_KIND(word);
	int err = kind < WEFT_SHM_CELL_KINDS
			  ? weft_shm_protocols[kind]->rx.take(&link->base,
							      &(struct weft_shm_frame){cell, word})
			  : weft_fail(-EPROTO, "it sent a cell of unknown kind %u", kind);

	if (err == -EPROTO)
		weft_shm_link_broken(link);
	return !err;
}
