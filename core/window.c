#include "core/window.h"

#include "core/credit.h"
#include "core/send.h"

/* A shorter round trip, as the kernel measures it, fills the smallest window only past 40 Gb/s. */
#define LONG_PATH (WEFT_MS / 5)
/*
 * Behind a local proxy only probes see the path. They see a busy peer too, so it takes more of
 * them, and a longer time.
 */
#define LONG_PROXIED_PATH WEFT_MS
#define PROXIED_PROBES 8
/* All grants together take at most this part of the budget, and one link this part of the rest. */
#define POOL_DIVISOR 4
#define LINK_DIVISOR 4

static uint64_t now_of(const struct weft_link *link)
{
	struct weft_scheduler *scheduler = link->peer->endpoint->scheduler;

	return scheduler->now(scheduler);
}

static void tell(struct weft_link *link, enum weft_window_frame kind, size_t bytes)
{
	weft_tx_control(link->peer,
			(struct weft_header){.tag = bytes, .imm = kind, .flags = WEFT_WIRE_WINDOW});
}

/* The sending side. */

void weft_window_probe(struct weft_link *link)
{
	struct weft_window *window = &link->window;
	size_t size = weft_window_size(link);

	if (window->is_probing || window->is_final || link->peer->phase != WEFT_PHASE_UP)
		return;
	window->is_probing = true;
	window->probed_at = now_of(link);
	tell(link, WEFT_WINDOW_ASK, window->may_grow ? weft_min(size, WEFT_WINDOW_MAX - size) : 0);
}

static void judge_path(struct weft_link *link, uint64_t round_trip)
{
	struct weft_window *window = &link->window;
	bool is_long = link->ops->round_trip(link) >= LONG_PATH;

	if (!window->probes || round_trip < window->quickest)
		window->quickest = round_trip;
	window->probes += window->probes < PROXIED_PROBES;
	window->is_final = !is_long && window->quickest < LONG_PROXIED_PATH;
	/* Once the path is full, a larger window only makes a queue, in which the probe waits. */
	window->may_grow =
		(is_long || window->probes == PROXIED_PROBES) && round_trip < 2 * window->quickest;
}

static int take_grant(struct weft_link *link, uint64_t bytes)
{
	struct weft_window *window = &link->window;

	if (!window->is_probing || bytes > WEFT_WINDOW_MAX - weft_window_size(link))
		return weft_fail(-EPROTO, "it granted a window that was not asked for");
	window->is_probing = false;
	judge_path(link, now_of(link) - window->probed_at);
	if (!bytes)
		return 0;
	/* The next probe has to try the new size. */
	window->may_grow = false;
	window->gained += (uint32_t)bytes;
	window->is_final |= weft_window_size(link) == WEFT_WINDOW_MAX;
	link->peer->credit += (uint32_t)bytes;
	weft_tx_resume(link->peer);
	return 0;
}

/* The receiving side. */

static size_t affordable(const struct weft_link *link, uint64_t wanted)
{
	const struct weft_endpoint *endpoint = link->peer->endpoint;
	size_t granted = link->window.granted;
	uint64_t pool = endpoint->settings.unexpected_budget / POOL_DIVISOR;
	uint64_t limit = weft_min((pool - (endpoint->granted - granted)) / LINK_DIVISOR,
				  WEFT_WINDOW_MAX - WEFT_WINDOW_MIN);
	size_t bytes = limit > granted ? weft_min(wanted, limit - granted) : 0;

	bytes -= bytes % WEFT_WINDOW_MIN;
	return weft_budget_has_room(link->peer, granted + bytes) ? bytes : 0;
}

static void take_ask(struct weft_link *link, uint64_t wanted)
{
	size_t bytes = affordable(link, wanted);

	link->peer->endpoint->granted += bytes;
	link->window.granted += (uint32_t)bytes;
	link->credit_max += (uint32_t)bytes;
	tell(link, WEFT_WINDOW_GRANT, bytes);
}

int weft_window_take(struct weft_link *link, const struct weft_header *header)
{
	if (!weft_link_has_windows(link) || header->imm > WEFT_WINDOW_GRANT)
		return weft_fail(-EPROTO, "it sent a window frame that this link does not have");
	if (link->peer->phase != WEFT_PHASE_UP)
		return 0;
	if (header->imm == WEFT_WINDOW_GRANT)
		return take_grant(link, header->tag);
	take_ask(link, header->tag);
	return 0;
}
