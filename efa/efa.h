/* The EFA transport, as the rest of weft sees it. */
#ifndef WEFT_EFA_EFA_H
#define WEFT_EFA_EFA_H

#include "core/endpoint.h"

/* Returns -ENODEV if the host has no device, or the library was built without the transport. */
int weft_efa_open(struct weft_endpoint *endpoint, struct weft_transport **transport);

#endif
