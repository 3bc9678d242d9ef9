/* Release 0.1.0 has no CTS for a part. It gets a PULL instead, and replies as to a read. */
#include "core/rendezvous.h"
#include "core/rma/rma.h"

int weft_pull_ask(struct weft_peer *peer, const struct weft_header *cts)
{
	struct weft_request request = {.kind = WEFT_RMA_PULL,
				       .size = (uint32_t)cts->length,
				       .token = cts->tag,
				       .length = cts->imm - 1 + cts->length,
				       .offset = cts->imm - 1};

	return weft_frame_send(
		peer, &(struct weft_frame){.tag = cts->token, .head = {&request, sizeof(request)}},
		false);
}

int weft_pull_take_reply(struct weft_peer *peer, uint64_t token, int status, struct iovec data)
{
	if (!status)
		return weft_rx_take_data(peer->link, token, data.iov_base, data.iov_len);
	struct weft_op *part = weft_op_find(peer, token, WEFT_OP_FETCHING);

	if (part)
		weft_op_cancel(part, status);
	return 0;
}
