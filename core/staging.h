/* Messages in GPU memory that their protocol cannot touch. They pass through host memory here. */
#ifndef WEFT_CORE_STAGING_H
#define WEFT_CORE_STAGING_H

#include "core/endpoint.h"

/* core/staging.c: small messages. */

/*
 * Submits a send from a GPU. A small one is copied to the host, and holds its place in its lane
 * meanwhile. A large one is announced, for its receiver to map or to ask for in parts.
 */
void weft_stage_send(struct weft_peer *peer, struct weft_op *op);
/* Copies a payload that will not last into a receive on a GPU, and ends that. */
void weft_stage_receive(struct weft_op *op, const void *payload);

/* core/parts.c: large messages. */

extern const struct weft_protocol weft_staged;

/* Answers a CTS for a part of @send. Returns what a protocol's rx.take does. */
int weft_stage_serve_part(struct weft_op *send, const struct weft_header *cts);
/* A send that has served parts is ending. */
void weft_stage_end_send(struct weft_op *send);
/* These stand in for weft_tx_done() and weft_rx_done(). */
void weft_stage_part_sent(struct weft_op *part);
void weft_stage_part_received(struct weft_op *part, int status);

#endif
