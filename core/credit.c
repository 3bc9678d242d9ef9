#include "core/credit.h"

#include <inttypes.h>

#include "core/send.h"
#include "core/unexpected.h"
#include "core/window.h"

#define RETURNS_PER_CREDIT_MAX 4
/* No message takes more than this many times its cost in memory. */
#define BYTES_PER_CREDIT 2
#define ABANDONED_MAX (16 * WEFT_MIB)

_Static_assert(WEFT_BLOCK_HEADROOM <= WEFT_MESSAGE_OVERHEAD, "only a payload is rounded up");

/* While credit is withheld the sender is short of it, so any that is freed returns at once. */
static void set_withheld(struct weft_peer *peer, uint32_t withheld)
{
	peer->withheld = withheld;
	peer->return_at =
		peer->link && !withheld ? peer->link->credit_max / RETURNS_PER_CREDIT_MAX : 1;
}

/* Large messages do not count here, so that they never hold back the senders of small ones. */
static bool small_ones_fit(const struct weft_endpoint *endpoint)
{
	return endpoint->eager_bytes <= endpoint->settings.unexpected_budget;
}

static void await_budget(struct weft_peer *peer)
{
	weft_list_append_once(&peer->endpoint->starved, &peer->in_starved);
	peer->endpoint->minds_releases = true;
}

void weft_credit_reset(struct weft_peer *peer)
{
	peer->owed = peer->unpaid = 0;
	set_withheld(peer, 0);
	/* What is only past a share must not keep other peers out. */
	if (peer->overdraft && !small_ones_fit(peer->endpoint)) {
		await_budget(peer);
		peer->abandoned += peer->overdraft;
		peer->endpoint->abandoned += peer->overdraft;
	}
	peer->overdraft = 0;
}

int weft_budget_admit(struct weft_endpoint *endpoint)
{
	if (likely(endpoint->abandoned < ABANDONED_MAX) || endpoint->closing)
		return 0;
	if (!endpoint->callers_warned)
		weft_log(&endpoint->scheduler->log, WEFT_LOG_WARN,
			 "peers that have gone left %zu bytes of messages past the budget, so new "
			 "peers have to wait; post receives or raise WEFT_UNEXPECTED_BUDGET",
			 endpoint->abandoned);
	endpoint->callers_warned = true;
	return weft_fail_plain(-ENOBUFS, "unexpected messages are far past their budget");
}

void weft_credit_flush(struct weft_peer *peer)
{
	uint32_t amount = peer->owed - (uint32_t)weft_min(peer->owed, peer->unpaid);

	peer->unpaid -= peer->owed - amount;
	peer->owed = 0;
	if (amount)
		weft_tx_control(peer,
				(struct weft_header){.tag = amount, .flags = WEFT_WIRE_CREDIT});
}

int weft_credit_receive(struct weft_peer *peer, uint64_t amount)
{
	struct weft_link *link = peer->link;

	if (amount > link->credit_max - link->window.granted + link->window.gained - peer->credit)
		return weft_fail(-EPROTO, "it returned more credit than it was given");
	if (peer->credit < weft_credit_cost(link->eager_max))
		weft_window_is_full(link);
	peer->credit += (uint32_t)amount;
	weft_tx_resume(peer);
	return 0;
}

static void starve(struct weft_peer *peer)
{
	struct weft_endpoint *endpoint = peer->endpoint;

	await_budget(peer);
	if (endpoint->budget_warned)
		return;
	endpoint->budget_warned = true;
	weft_log(&endpoint->scheduler->log, WEFT_LOG_WARN,
		 "unexpected messages have used up their budget of %" PRIu64
		 " bytes, so senders are held back; post receives or raise WEFT_UNEXPECTED_BUDGET",
		 endpoint->settings.unexpected_budget);
}

static bool fits_share(const struct weft_peer *peer, size_t bytes)
{
	return peer->eager_bytes + peer->buffered_bytes + bytes <= peer->share;
}

bool weft_budget_has_room(const struct weft_peer *peer, size_t bytes)
{
	const struct weft_endpoint *endpoint = peer->endpoint;

	return !peer->withheld && fits_share(peer, bytes) &&
	       endpoint->stats.unexpected_bytes + bytes <= endpoint->settings.unexpected_budget;
}

bool weft_budget_take(struct weft_peer *peer, size_t bytes)
{
	struct weft_endpoint *endpoint = peer->endpoint;

	if (endpoint->stats.unexpected_bytes + bytes > endpoint->settings.unexpected_budget) {
		starve(peer);
		return false;
	}
	if (!fits_share(peer, bytes)) {
		await_budget(peer);
		return false;
	}
	endpoint->stats.unexpected_bytes += bytes;
	return true;
}

void weft_budget_put(struct weft_endpoint *endpoint, size_t bytes)
{
	endpoint->stats.unexpected_bytes -= bytes;
	if (!weft_list_empty(&endpoint->starved))
		weft_task_schedule(endpoint->scheduler, &endpoint->chores);
}

static WEFT_NOINLINE void charge_slow(struct weft_peer *peer, size_t bytes, uint32_t cost)
{
	if (peer->endpoint->has_shares)
		peer->eager_bytes += bytes;
	if (!small_ones_fit(peer->endpoint)) {
		starve(peer);
	} else if (peer->eager_bytes <= peer->share) {
		weft_credit_return(peer, cost);
		return;
	}
	peer->overdraft += (uint32_t)bytes;
	set_withheld(peer, peer->withheld + cost);
	weft_credit_return(peer, 0);
}

void weft_budget_charge(struct weft_peer *peer, size_t bytes, uint32_t cost)
{
	peer->endpoint->stats.unexpected_bytes += bytes;
	peer->endpoint->eager_bytes += bytes;
	if (likely(peer->endpoint->eager_bytes <= peer->endpoint->eager_limit))
		weft_credit_return(peer, cost);
	else
		charge_slow(peer, bytes, cost);
}

static void stop_withholding(struct weft_peer *peer, uint32_t amount)
{
	if (!amount)
		return;
	peer->owed += amount;
	set_withheld(peer, peer->withheld - amount);
	/* The next turn sends it, so that a burst of receives costs one frame. */
	weft_peer_needs_attention(peer);
}

static void repay(struct weft_peer *peer, size_t bytes)
{
	size_t present = weft_min(bytes, peer->overdraft);
	size_t past = weft_min(bytes - present, peer->abandoned);

	peer->overdraft -= (uint32_t)present;
	peer->abandoned -= past;
	peer->endpoint->abandoned -= past;
}

void weft_budget_release(struct weft_peer *peer, size_t bytes, uint32_t cost)
{
	struct weft_endpoint *endpoint = peer->endpoint;

	endpoint->eager_bytes -= bytes;
	weft_budget_put(endpoint, bytes);
	if (likely(!endpoint->minds_releases))
		return;
	if (endpoint->has_shares)
		peer->eager_bytes -= bytes;
	repay(peer, bytes);
	/* The next message may take more memory for its cost than this one did. */
	uint32_t spare = peer->withheld - peer->overdraft / BYTES_PER_CREDIT;

	stop_withholding(peer, peer->overdraft ? (uint32_t)weft_min(cost, spare) : spare);
}

void weft_credit_relieve(struct weft_endpoint *endpoint)
{
	struct weft_list due;

	if (!small_ones_fit(endpoint))
		return;
	weft_list_take(&due, &endpoint->starved);
	endpoint->minds_releases = endpoint->has_shares;
	while (!weft_list_empty(&due)) {
		struct weft_peer *peer = weft_list_first(&due, struct weft_peer, in_starved);

		weft_list_detach(&peer->in_starved);
		endpoint->abandoned -= peer->abandoned;
		peer->abandoned = 0;
		if (peer->eager_bytes <= peer->share) {
			peer->overdraft = 0;
			stop_withholding(peer, peer->withheld);
		}
		weft_messages_buffer_flagged(peer);
	}
}

static void start_sharing(struct weft_endpoint *endpoint)
{
	endpoint->has_shares = endpoint->minds_releases = true;
	endpoint->eager_limit = 0;
	weft_list_each_entry (struct weft_peer, peer, &endpoint->peers.all, in_all)
		weft_list_each_entry (struct weft_message, message, &peer->messages, in_peer)
			if (message->header.kind != WEFT_FRAME_RTS)
				peer->eager_bytes += weft_block_size(message->carried);
}

void weft_budget_init(struct weft_endpoint *endpoint)
{
	weft_list_init(&endpoint->starved);
	endpoint->eager_limit = endpoint->settings.unexpected_budget;
	if (endpoint->settings.peer_budget != UINT64_MAX)
		start_sharing(endpoint);
}

void weft_budget_set_share(struct weft_peer *peer, uint64_t bytes)
{
	if (!peer->endpoint->has_shares)
		start_sharing(peer->endpoint);
	peer->share = bytes;
	await_budget(peer);
	weft_task_schedule(peer->endpoint->scheduler, &peer->endpoint->chores);
}
