/* What a server keeps for each peer, and does to it. */
#include "api/call.h"
#include "core/credit.h"

/* With a result of 0, the caller must leave. */
static int enter_for(struct weft_endpoint *endpoint, weft_peer_id id, struct weft_peer **peer)
{
	int err = weft_endpoint_enter(endpoint);

	if (err)
		return err;
	err = weft_peer_resolve(endpoint, id, peer);
	return err ? weft_endpoint_leave(endpoint, err) : 0;
}

int weft_peer_drop(struct weft_endpoint *endpoint, weft_peer_id id)
{
	struct weft_peer *peer;

	WEFT_REQUIRE(endpoint);
	int err = enter_for(endpoint, id, &peer);

	if (err)
		return err;
	weft_peer_abandon(peer);
	return weft_endpoint_leave(endpoint, 0);
}

int weft_peer_set_context(struct weft_endpoint *endpoint, weft_peer_id id, void *context)
{
	struct weft_peer *peer;

	WEFT_REQUIRE(endpoint);
	int err = enter_for(endpoint, id, &peer);

	if (err)
		return err;
	peer->context = context;
	return weft_endpoint_leave(endpoint, 0);
}

/* The table knows before the reactor does. */
static bool is_removed(struct weft_endpoint *endpoint, weft_peer_id id)
{
	return !(id & WEFT_PEER_IMPLICIT) && !weft_table_has(endpoint->table, id);
}

void *weft_peer_context(struct weft_endpoint *endpoint, weft_peer_id id)
{
	if (!endpoint)
		return NULL;
	bool foreign = weft_thread_is_foreign(weft_reactor_for(endpoint));

	if (foreign)
		pthread_mutex_lock(&endpoint->peers.lock);
	const struct weft_peer *peer = weft_peer_lookup(&endpoint->peers, id);
	void *context = peer ? peer->context : NULL;

	if (foreign)
		pthread_mutex_unlock(&endpoint->peers.lock);
	bool may_lag = foreign || (weft_scheduler_alerts(endpoint->scheduler) & WEFT_ALERT_NEWS);

	return context && may_lag && is_removed(endpoint, id) ? NULL : context;
}

int weft_peer_set_budget(struct weft_endpoint *endpoint, weft_peer_id id, uint64_t bytes)
{
	struct weft_peer *peer;

	WEFT_REQUIRE(endpoint);
	int err = enter_for(endpoint, id, &peer);

	if (err)
		return err;
	weft_budget_set_share(peer, bytes);
	return weft_endpoint_leave(endpoint, 0);
}

int weft_peer_list(struct weft_endpoint *endpoint, weft_peer_id *ids, int capacity)
{
	int count = 0;

	WEFT_REQUIRE(endpoint);
	if (capacity < 0 || (capacity && !ids))
		return weft_fail(-EINVAL, "the array is NULL, or its capacity is negative");
	int err = weft_endpoint_enter(endpoint);

	if (err)
		return err;
	weft_list_each_entry (struct weft_peer, peer, &endpoint->peers.all, in_all) {
		if (peer->phase != WEFT_PHASE_CONNECTING && peer->phase != WEFT_PHASE_UP &&
		    !peer->wanted)
			continue;
		if (count < capacity)
			ids[count] = weft_peer_public_id(peer);
		count++;
	}
	return weft_endpoint_leave(endpoint, count);
}
