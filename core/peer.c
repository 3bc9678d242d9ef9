#include "core/peer.h"

#include <stdlib.h>

#include "core/credit.h"

/* Gone peers that are kept, so that a late send to one is told why it is gone. */
#define DEPARTED_KEPT 256
#define GENERATION_SHIFT 16

/* Stands in for every chunk that is unused, so that lookups need no test. Never written. */
static struct weft_peer *empty_chunk[WEFT_PEERS_PER_CHUNK];

static int array_make_room(struct weft_peer_array *array, uint32_t index)
{
	size_t at = index / WEFT_PEERS_PER_CHUNK;

	if (index >= array->limit) {
		size_t old = array->limit / WEFT_PEERS_PER_CHUNK;
		size_t count = weft_min(weft_max(2 * old, at + 1),
					WEFT_PEER_IMPLICIT / WEFT_PEERS_PER_CHUNK);
		struct weft_peer ***chunks = reallocarray(array->chunks, count, sizeof(void *));

		if (!chunks)
			return weft_fail_memory();
		for (size_t i = old; i < count; i++)
			chunks[i] = empty_chunk;
		array->chunks = chunks;
		array->limit = (uint32_t)(count * WEFT_PEERS_PER_CHUNK);
	}
	if (array->chunks[at] == empty_chunk) {
		struct weft_peer **chunk = calloc(WEFT_PEERS_PER_CHUNK, sizeof(void *));

		if (!chunk)
			return weft_fail_memory();
		array->chunks[at] = chunk;
	}
	return 0;
}

/* Cannot fail for an index that has been set before. */
static int array_set(struct weft_peers *peers, struct weft_peer_array *array, uint32_t index,
		     struct weft_peer *peer)
{
	pthread_mutex_lock(&peers->lock);
	int err = array_make_room(array, index);

	if (!err)
		array->chunks[index / WEFT_PEERS_PER_CHUNK][index % WEFT_PEERS_PER_CHUNK] = peer;
	pthread_mutex_unlock(&peers->lock);
	return err;
}

int32_t weft_peer_pending_sends(struct weft_peers *peers, weft_peer_id id)
{
	pthread_mutex_lock(&peers->lock);
	const struct weft_peer *peer = weft_peer_lookup(peers, id);
	int32_t count = peer ? peer->pending.sends : 0;

	pthread_mutex_unlock(&peers->lock);
	return count;
}

static void array_fini(struct weft_peer_array *array)
{
	for (size_t i = 0; i < array->limit / WEFT_PEERS_PER_CHUNK; i++)
		if (array->chunks[i] != empty_chunk)
			free(array->chunks[i]);
	free(array->chunks);
}

void weft_peers_init(struct weft_peers *peers)
{
	pthread_mutex_init(&peers->lock, NULL);
	weft_keyq_init(&peers->by_identity);
	weft_list_init(&peers->all);
	weft_list_init(&peers->departed);
}

void weft_peer_let_go(struct weft_peer *peer)
{
	struct weft_peers *peers = &peer->endpoint->peers;

	if (peer->id != WEFT_PEER_ANY || peer->link || !weft_list_empty(&peer->in_departed))
		return;
	weft_list_append(&peers->departed, &peer->in_departed);
	peers->departed_count++;
}

void weft_peer_retain(struct weft_peer *peer)
{
	if (weft_list_empty(&peer->in_departed))
		return;
	weft_list_detach(&peer->in_departed);
	peer->endpoint->peers.departed_count--;
}

static void destroy(struct weft_peers *peers, struct weft_peer *peer)
{
	if (peer->implicit_id != WEFT_PEER_ANY) {
		uint32_t slot = peer->implicit_id & WEFT_IMPLICIT_SLOT_MASK;

		array_set(peers, &peers->by_slot, slot, NULL);
		peers->lowest_free_slot = (uint32_t)weft_min(peers->lowest_free_slot, slot);
		peers->implicit_count--;
	}
	weft_counts_retire(peer);
	weft_peer_retain(peer);
	weft_list_unlink(&peer->in_all);
	weft_list_unlink(&peer->in_starved);
	weft_list_unlink(&peer->in_attention);
	weft_keyq_remove(&peers->by_identity, &peer->by_identity);
	weft_peer_set_origin(peer, NULL);
	free(peer->reasons);
	free(peer);
}

void weft_peers_fini(struct weft_peers *peers)
{
	weft_list_each_entry (struct weft_peer, peer, &peers->all, in_all)
		destroy(peers, peer);
	array_fini(&peers->by_id);
	array_fini(&peers->by_slot);
	weft_keyq_fini(&peers->by_identity);
}

static bool is_still_needed(const struct weft_peer *peer)
{
	return peer->message_count || peer->departure || !weft_list_empty(&peer->ops);
}

/* Checks two departed peers for each new one, so that their list shrinks under churn. */
static void free_old_departed(struct weft_peers *peers)
{
	int looks = 2;

	weft_list_each_entry (struct weft_peer, peer, &peers->departed, in_departed) {
		if (!looks-- || peers->departed_count <= DEPARTED_KEPT)
			return;
		if (is_still_needed(peer))
			weft_list_move(&peers->departed, &peer->in_departed);
		else
			destroy(peers, peer);
	}
}

static void free_an_implicit_id(struct weft_peers *peers)
{
	weft_list_each_entry (struct weft_peer, peer, &peers->departed, in_departed) {
		if (peer->implicit_id != WEFT_PEER_ANY && !is_still_needed(peer)) {
			destroy(peers, peer);
			return;
		}
	}
}

struct weft_peer *weft_peer_find(const struct weft_peers *peers, uint64_t identity)
{
	return weft_keyq_find(&peers->by_identity, struct weft_peer, by_identity, .tag = identity);
}

static void rekey(struct weft_peer *peer, struct weft_key key)
{
	weft_keyq_remove(&peer->endpoint->peers.by_identity, &peer->by_identity);
	peer->by_identity.key = key;
	weft_keyq_add(&peer->endpoint->peers.by_identity, &peer->by_identity);
}

/* Takes the peer out of lookups by identity, so that a new link cannot revive it. */
static void retire(struct weft_peer *peer)
{
	rekey(peer, (struct weft_key){.source = peer});
}

static int in_use_as(struct weft_peer *peer)
{
	return weft_fail(-EEXIST, "it is the same endpoint as peer %#x, so use that id",
			 weft_peer_public_id(peer));
}

/* A new peer counts as departed until it has an id or a link, so that it cannot leak. */
static struct weft_peer *find_or_create(struct weft_endpoint *endpoint, uint64_t identity)
{
	struct weft_peers *peers = &endpoint->peers;
	struct weft_peer *peer = weft_peer_find(peers, identity);

	if (peer)
		return peer;
	free_old_departed(peers);
	peer = malloc(sizeof(*peer));
	if (!peer)
		return NULL;
	*peer = (struct weft_peer){
		.id = WEFT_PEER_ANY,
		.implicit_id = WEFT_PEER_ANY,
		.endpoint = endpoint,
		.phase = WEFT_PHASE_GONE,
		.status = -ECONNABORTED,
		.by_identity.key.tag = identity,
		.contact.identity = identity,
		.share = endpoint->settings.peer_budget,
	};
	for (int lane = 0; lane < WEFT_LANE_COUNT; lane++)
		weft_list_init(&peer->lanes[lane]);
	weft_list_init(&peer->ops);
	weft_list_init(&peer->messages);
	weft_list_init(&peer->to_buffer);
	weft_list_init(&peer->rma.queue);
	weft_list_init(&peer->rma.runs[0]);
	weft_list_init(&peer->rma.runs[1]);
	weft_list_init(&peer->in_starved);
	weft_list_init(&peer->in_attention);
	weft_list_init(&peer->in_departed);
	weft_list_append(&peers->all, &peer->in_all);
	weft_keyq_add(&peers->by_identity, &peer->by_identity);
	weft_peer_let_go(peer);
	return peer;
}

/* The peer stays the same object, so its waiting messages keep their order and their source. */
static int bind_id(struct weft_peer *peer, weft_peer_id id, const struct weft_contact *contact)
{
	int err = array_set(&peer->endpoint->peers, &peer->endpoint->peers.by_id, id, peer);

	if (err)
		return err;
	peer->id = id;
	peer->contact = *contact;
	weft_peer_retain(peer);
	if (peer->phase == WEFT_PHASE_GONE && peer->status == -ECONNABORTED)
		peer->phase = WEFT_PHASE_UNUSED;
	return 0;
}

int weft_peer_identify(struct weft_peer *peer, const struct weft_contact *contact,
		       struct weft_peer **heir)
{
	struct weft_peer *other = weft_peer_find(&peer->endpoint->peers, contact->identity);

	if (other && (other->phase < WEFT_PHASE_LEAVING || other->wanted)) {
		if (!(weft_peer_public_id(other) & WEFT_PEER_IMPLICIT))
			return in_use_as(other);
		/* The slot is there already, so this cannot fail. */
		bind_id(other, peer->id, contact);
		if (peer->context)
			other->context = peer->context;
		if (peer->share != peer->endpoint->settings.peer_budget)
			weft_budget_set_share(other, peer->share);
		peer->id = WEFT_PEER_ANY;
		retire(peer);
		*heir = other;
	} else {
		if (other) {
			retire(other);
			other->status = other->status == -ECONNABORTED ? -EEXIST : other->status;
		}
		peer->contact = *contact;
		rekey(peer, (struct weft_key){.tag = contact->identity});
		*heir = peer;
	}
	(*heir)->named = true;
	return 0;
}

static int bind_implicit_id(struct weft_peer *peer)
{
	struct weft_peers *peers = &peer->endpoint->peers;
	uint32_t slot = peers->lowest_free_slot;

	if (peers->implicit_count == WEFT_IMPLICIT_MAX)
		return weft_fail(-ENOSPC,
				 "the endpoint has %d implicit peers, the most that it can (insert "
				 "some in the table, or drop some)",
				 WEFT_IMPLICIT_MAX);
	while (weft_peer_array_get(&peers->by_slot, slot))
		slot++;
	peer->implicit_id = WEFT_PEER_IMPLICIT | peers->generation++ << GENERATION_SHIFT | slot;
	int err = array_set(peers, &peers->by_slot, slot, peer);

	if (err) {
		peer->implicit_id = WEFT_PEER_ANY;
		return err;
	}
	peers->lowest_free_slot = slot + 1;
	peers->implicit_count++;
	return 0;
}

/* Gives a peer with no table id the one that it has gained since, or else an implicit one. */
static int find_id(struct weft_peer *peer)
{
	struct weft_table *table = peer->endpoint->table;
	uint64_t insertions = weft_table_insertions(table);

	/* A retired peer must not take the id of the peer that has its identity now. */
	if (insertions != peer->insertions_seen && !peer->by_identity.key.source) {
		struct weft_contact contact;
		weft_peer_id id = weft_table_find(table, peer->contact.identity, &contact);

		if (id == WEFT_PEER_ANY)
			peer->insertions_seen = insertions;
		else if (!bind_id(peer, id, &contact))
			return 0;
	}
	return peer->implicit_id == WEFT_PEER_ANY ? bind_implicit_id(peer) : 0;
}

weft_peer_id weft_peer_id_slow(struct weft_peer *peer)
{
	find_id(peer);
	return peer->id != WEFT_PEER_ANY ? peer->id : peer->implicit_id;
}

int weft_peer_for_identity(struct weft_endpoint *endpoint, uint64_t identity,
			   struct weft_peer **peer)
{
	*peer = weft_peer_find(&endpoint->peers, identity);
	bool expected = *peer && ((*peer)->link || (*peer)->phase == WEFT_PHASE_CONNECTING);
	int err = expected ? 0 : weft_budget_admit(endpoint);

	if (err)
		return err;
	/* A lost peer that was added by name stays lost. If it calls, it is a new implicit peer. */
	if (*peer && (*peer)->named && (*peer)->phase == WEFT_PHASE_GONE &&
	    (*peer)->status != -ECONNABORTED)
		retire(*peer);
	*peer = find_or_create(endpoint, identity);
	if (!*peer)
		return weft_fail_memory();
	err = (*peer)->id == WEFT_PEER_ANY ? find_id(*peer) : 0;
	if (err != -ENOSPC)
		return err;
	free_an_implicit_id(&endpoint->peers);
	return find_id(*peer);
}

static void take_news(struct weft_endpoint *endpoint)
{
	weft_peer_id id;

	/* The news may also be that a post which a close was waiting for has been refused. */
	weft_endpoint_review_close(endpoint);
	while ((id = weft_table_take_removed(endpoint->table, &endpoint->table_user)) !=
	       WEFT_PEER_ANY) {
		struct weft_peer *peer = weft_peer_array_get(&endpoint->peers.by_id, id);

		if (!peer)
			continue;
		array_set(&endpoint->peers, &endpoint->peers.by_id, id, NULL);
		peer->id = WEFT_PEER_ANY;
		peer->insertions_seen = 0;
		peer->context = NULL;
		weft_peer_disconnect(peer, -ECONNABORTED);
	}
}

void weft_peers_take_news(struct weft_scheduler *scheduler)
{
	weft_list_each_entry (struct weft_endpoint, endpoint, &scheduler->endpoints, in_scheduler)
		take_news(endpoint);
	weft_list_each_entry (struct weft_watcher, watcher, &scheduler->watchers, link)
		if (atomic_exchange(&watcher->due, false))
			watcher->run(watcher);
}

int weft_peer_resolve_slow(struct weft_endpoint *endpoint, weft_peer_id id, struct weft_peer **peer)
{
	while (!(*peer = weft_peer_lookup(&endpoint->peers, id))) {
		struct weft_contact contact;

		if (id == WEFT_PEER_ANY)
			return weft_fail(-EINVAL, "WEFT_PEER_ANY is only a source for receives");
		if (id & WEFT_PEER_IMPLICIT)
			return weft_fail(-ENOENT,
					 "unknown peer id %#x: no caller has it, or that caller "
					 "left long ago",
					 id);
		int err = weft_table_get(endpoint->table, id, &contact);

		if (err)
			return err;
		*peer = find_or_create(endpoint, contact.identity);
		if (!*peer)
			return weft_fail_memory();
		if ((*peer)->id == WEFT_PEER_ANY)
			return bind_id(*peer, id, &contact);
		/* Another thread may have just removed the address and inserted it again. */
		take_news(endpoint);
		if ((*peer)->id != WEFT_PEER_ANY)
			return in_use_as(*peer);
	}
	return 0;
}
