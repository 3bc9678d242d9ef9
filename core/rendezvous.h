/*
 * The rendezvous of a large message, on every transport. The sender sends an RTS, which takes
 * nothing scarce. Once a receive matches, the receiver fetches the payload itself and sends STOP,
 * or sends CTS and is sent DATA. STOP and WITHDRAW end it early. Each side names its operation by
 * a token, so a frame for one that has ended finds nothing and is dropped.
 */
#ifndef WEFT_CORE_RENDEZVOUS_H
#define WEFT_CORE_RENDEZVOUS_H

#include "core/endpoint.h"

/* A peer's RTS, until its message is received or dropped. It lives in the headroom of a block. */
struct weft_rts {
	struct weft_keyq_node node; /* The key is its token and its link. */
	const struct weft_protocol *protocol;
	struct weft_message *message; /* While it waits for a receive. */
	struct weft_op *receive;      /* After that. */
	size_t detail_size;
	int withdrawn; /* The status that the sender's WITHDRAW brought, or 0. */
};

static inline void *weft_rts_detail(struct weft_rts *rts)
{
	return weft_block_payload(rts);
}

static inline uint64_t weft_rts_token(const struct weft_rts *rts)
{
	return rts->node.key.tag;
}

static inline bool weft_rx_involves_gpu(const struct weft_op *op)
{
	return weft_op_is_on_gpu(op) || (op->header.flags & WEFT_WIRE_GPU);
}

/* For protocols. Those that return an int return what rx.take does. */

/* Takes a CTS, a STOP or a WITHDRAW. */
int weft_rendezvous_take(struct weft_link *link, const struct weft_header *header);
/* A tx.cancel: takes the send off its list, tells the receiver if it must, and ends the send. */
void weft_tx_withdraw(struct weft_link *link, struct weft_op *op, int status);
/* An rx.start: sends a CTS for the whole payload, which then comes by the transport's `stream`. */
void weft_rx_stream(struct weft_link *link, struct weft_op *op);
/* Sends that CTS, and leaves the receive with its protocol. */
void weft_rx_send_cts(struct weft_link *link, struct weft_op *op);
/* Ends the send @token with success. */
void weft_rx_send_stop(struct weft_link *link, uint64_t token);
/* An rx.cancel: ends the receive and, with the same status, its send. */
void weft_rx_stop(struct weft_link *link, struct weft_op *op, int status);
/* The receive that DATA of @size bytes is for. *@op is NULL if it has ended. */
int weft_rx_find_streamed(struct weft_link *link, uint64_t token, size_t size, struct weft_op **op);
/* The next @size bytes are in the receive's buffer. The last of them end it. */
void weft_rx_count_data(struct weft_link *link, struct weft_op *op, size_t size);
/* Takes DATA that is in memory. */
int weft_rx_take_data(struct weft_link *link, uint64_t token, const void *data, size_t size);
/* Starts a matched receive by @protocol, or by staging if that cannot reach its memory. */
void weft_rx_start(struct weft_op *op, const struct weft_protocol *protocol);

/* For the rest of the core. */

int weft_rts_create(struct weft_link *link, uint64_t token, const struct weft_protocol *protocol,
		    struct iovec detail, struct weft_rts **out);
void weft_rts_free(struct weft_rts *rts);
/* Will its payload never come? */
bool weft_rts_is_withdrawn(struct weft_rts *rts);
/* Instead of a fetch: the send ends with @status, and @rts is freed. */
void weft_rts_decline(struct weft_rts *rts, int status);
void weft_rx_fetch(struct weft_op *op, struct weft_rts *rts);
/* The send that @token names, if the peer may ask for bytes of it. *@op is NULL if it has ended. */
int weft_tx_find_announced(struct weft_link *link, uint64_t token, uint64_t offset, uint64_t length,
			   struct weft_op **op);
/* Puts a send on link->pushing, to answer @cts. */
void weft_tx_stream(struct weft_link *link, struct weft_op *op, const struct weft_header *cts);
void weft_rendezvous_end_send(struct weft_op *op);

#endif
