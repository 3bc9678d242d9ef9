/* What weft_endpoint_dump() and `weft stat` tell of an endpoint. The caller is in its reactor. */
#ifndef WEFT_API_DESCRIBE_H
#define WEFT_API_DESCRIBE_H

#include "api/call.h"

enum weft_pending_kind {
	WEFT_PENDING_SEND,
	WEFT_PENDING_ACCESS,
	WEFT_PENDING_MATCHED,
	WEFT_PENDING_RECEIVE,
	WEFT_PENDING_OTHER,
	WEFT_PENDING_MESSAGE, /* No operation: it has arrived, and waits for a receive. */
	WEFT_PENDING_KINDS
};

struct weft_dump {
	weft_dump_callback write;
	void *context;
	size_t limit; /* Lines of each kind. The rest are only counted. */
	size_t counts[WEFT_PENDING_KINDS];
	enum weft_pending_kind kind; /* Of the line that is being written. */
};

/* api/dump.c */

/* A line for each pending operation, and for each message that waits for a receive. */
void weft_dump_pending(struct weft_dump *dump, struct weft_endpoint *endpoint);
/* All of those, after a line for the endpoint and one for each peer. */
void weft_dump_endpoint(struct weft_endpoint *endpoint, weft_dump_callback write, void *context);
const char *weft_close_stage_text(const struct weft_endpoint *endpoint);
const char *weft_peer_phase_text(const struct weft_peer *peer);
size_t weft_untaken_completions(const struct weft_endpoint *endpoint);

/* api/query.c */

/* weft_traffic_query(), for a closing endpoint too. A NULL @peer is all of them. */
int weft_traffic_list(const struct weft_endpoint *endpoint, const struct weft_peer *peer,
		      struct weft_traffic_info *info, int capacity, size_t size);

#endif
