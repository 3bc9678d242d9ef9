/* The transport from an endpoint to itself, as the rest of weft sees it. */
#ifndef WEFT_SELF_SELF_H
#define WEFT_SELF_SELF_H

#include "core/endpoint.h"

int weft_self_open(struct weft_endpoint *endpoint, struct weft_transport **transport);

#endif
