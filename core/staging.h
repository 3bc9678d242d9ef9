/* Messages in device memory, which transports cannot touch: they pass through host memory here. */
#ifndef WEFT_CORE_STAGING_H
#define WEFT_CORE_STAGING_H

#include "core/endpoint.h"

/*
 * Before a send from a device is submitted. A small one is copied to the host, and holds its place
 * in its lane meanwhile. A large one is announced, for its receiver to map or pull.
 */
void weft_stage_send(struct weft_peer *peer, struct weft_op *op);
/* Copies a payload that will not last into a receive on a device, and ends that. */
void weft_stage_receive(struct weft_op *op, const void *payload);

/* For core/rma, once a pull has left its peer's queue. */
void weft_pull_end(struct weft_op *op, int status);

#endif
