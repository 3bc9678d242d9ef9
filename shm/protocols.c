/* Choosing a protocol for each message, and finding the one for each cell. */
#include "shm/sharing.h"
#include "shm/single_copy.h"

const struct weft_shm_protocol *const weft_shm_protocols[WEFT_SHM_PROTOCOLS] = {
	[WEFT_SHM_INLINE] = &weft_shm_inline, [WEFT_SHM_INJECT] = &weft_shm_inject,
	[WEFT_SHM_IOV] = &weft_shm_iov,       [WEFT_SHM_SAR] = &weft_shm_sar,
	[WEFT_SHM_IPC] = &weft_shm_ipc,
};

static enum weft_shm_protocol_id choose(const struct weft_shm_link *link,
					const struct weft_header *header)
{
	if (header->length <= WEFT_SHM_INLINE_MAX && !(header->flags & WEFT_WIRE_WANTS_ACK))
		return WEFT_SHM_INLINE;
	if (header->length <= WEFT_SHM_EAGER_MAX || (header->flags & WEFT_ACTIVE))
		return WEFT_SHM_INJECT;
	uint32_t methods = weft_shm_peer_methods(link);

	/* A receiver that has not probed yet turns to sar by itself if it must. */
	if (link->shm->transport.endpoint->settings.single_copy &&
	    (!(methods & WEFT_SHM_PROBED) || (methods & WEFT_SHM_READS)))
		return WEFT_SHM_IOV;
	return WEFT_SHM_SAR;
}

const struct weft_protocol *weft_shm_put(struct weft_link *base, const struct weft_header *header,
					 struct weft_iov payload)
{
	struct weft_shm_link *link = weft_shm_link_of(base);
	const struct weft_shm_protocol *protocol = weft_shm_protocols[choose(link, header)];

	return protocol->tx.put(link, header, payload) ? &protocol->base : NULL;
}

bool weft_shm_send(struct weft_link *base, struct weft_op *op)
{
	struct weft_shm_link *link = weft_shm_link_of(base);
	enum weft_shm_protocol_id id = choose(link, &op->header);
	const struct weft_shm_protocol *protocol = weft_shm_protocols[id];

	if (!protocol->tx.put)
		return weft_shm_lend(link, op, id);
	if (!protocol->tx.put(link, &op->header, weft_op_iov(op)))
		return false;
	op->protocol = &protocol->base;
	weft_tx_done(op, 0);
	return true;
}

bool weft_shm_take_cell(struct weft_shm_link *link, struct weft_shm_cell *cell, uint64_t word)
{
	uint8_t kind = WEFT_SHM_WORD_KIND(word);
	int err = 0;

	if (kind < WEFT_SHM_PROTOCOLS)
		err = weft_shm_protocols[kind]->rx.take(link, cell, word);
	else if (kind == WEFT_SHM_CHUNK)
		err = weft_shm_take_chunk(link, cell, word);
	else if (kind == WEFT_SHM_SWEEP)
		weft_shm_take_sweep(link);
	else if (kind == WEFT_SHM_DROP)
		weft_shm_take_drop(link, cell);
	else
		err = weft_fail(-EPROTO, "it sent a cell of unknown kind %u", kind);
	if (err == -EPROTO)
		weft_shm_link_broken(link);
	return !err;
}
