/*
 * Windows that follow the path. One size for each direction of a link scales its credit, its RMA in
 * flight and its staged parts. A sender that one of them holds back times a probe, and asks for
 * twice the size while probes show a long path with no queue in it. The receiver grants that out of
 * a part of its budget, until the link ends.
 */
#ifndef WEFT_CORE_WINDOW_H
#define WEFT_CORE_WINDOW_H

#include "core/transport.h"

/* Both are part of the wire format. */
#define WEFT_WINDOW_MIN WEFT_MIB
#define WEFT_WINDOW_MAX (32 * WEFT_MIB)

/* The imm of a frame with WEFT_WIRE_WINDOW. Its tag is a number of bytes, which may be 0. */
enum weft_window_frame {
	WEFT_WINDOW_ASK,
	WEFT_WINDOW_GRANT /* Answers each ASK at once. */
};

static inline size_t weft_window_size(const struct weft_link *link)
{
	return WEFT_WINDOW_MIN + link->window.gained;
}

static inline bool weft_link_has_windows(const struct weft_link *link)
{
	return link->ops->round_trip && (link->features & WEFT_FEATURE_WINDOWS);
}

void weft_window_probe(struct weft_link *link);

/* Something waits for room in a window. */
static inline void weft_window_is_full(struct weft_link *link)
{
	if (weft_link_has_windows(link))
		weft_window_probe(link);
}

/* Returns what rx.take does. */
int weft_window_take(struct weft_link *link, const struct weft_header *header);

#endif
