/* What peers have said of their keys: asked for on first use, and cached. */
#include <stdlib.h>

#include "core/rma/rma.h"

static struct weft_key key_of(const struct weft_peer *peer, uint64_t key)
{
	return (struct weft_key){.tag = key, .source = peer};
}

static struct weft_grant *grant_of(struct weft_cache_entry *entry)
{
	return entry ? weft_container_of(entry, struct weft_grant, entry) : NULL;
}

int weft_grant_release(struct weft_cache_entry *entry)
{
	struct weft_peer *peer = (struct weft_peer *)entry->node.key.source;
	struct weft_grant *grant = grant_of(entry);

	if (peer->rma.hot == grant)
		peer->rma.hot = NULL;
	free(grant);
	return 0;
}

struct weft_grant *weft_grant_find(struct weft_peer *peer, uint64_t key)
{
	struct weft_cache_entry *entry =
		weft_cache_find(&peer->endpoint->grants, key_of(peer, key));

	if (entry)
		weft_cache_touch(entry);
	return grant_of(entry);
}

void weft_grant_forget(struct weft_peer *peer, uint64_t key)
{
	struct weft_grant *grant = weft_grant_find(peer, key);

	if (grant && grant->status != -EINPROGRESS)
		weft_cache_drop(&grant->entry);
}

int weft_grant_ask(struct weft_peer *peer, uint64_t key)
{
	/* The reply repeats the offset, which tells it from one about a grant evicted since. */
	uint32_t question = peer->endpoint->ops.tokens++;
	struct weft_request request = {
		.kind = WEFT_RMA_LOOKUP, .token = key, .length = question, .offset = question};
	struct weft_frame frame = {.tag = key, .head = {&request, sizeof(request)}};

	if (peer->rma.in_flight + weft_request_cost(0) > WEFT_RMA_WINDOW)
		return -EAGAIN;
	struct weft_grant *grant = calloc(1, sizeof(*grant));
	int err = grant ? weft_frame_send(peer, &frame, false) : weft_fail_memory();

	if (err) {
		free(grant);
		return err;
	}
	peer->rma.in_flight += weft_request_cost(0);
	grant->status = -EINPROGRESS;
	grant->question = question;
	weft_cache_add(&peer->endpoint->grants, &grant->entry, key_of(peer, key), 0, 0);
	/* If it is evicted before the answer, the key is just asked for again. */
	weft_cache_put(&grant->entry);
	return 0;
}

static bool can_take(const struct weft_link *link, const struct weft_offer *offer)
{
	if (offer->path == WEFT_PATH_MAPPED)
		return link->their_gates && offer->gate < WEFT_GATES && offer->gate_serial;
	return offer->path == WEFT_PATH_MESSAGES ||
	       (offer->path == WEFT_PATH_DEVICE && link->ops->rma->start);
}

int weft_grant_take_answer(struct weft_peer *peer, uint64_t key, uint64_t question, int status,
			   struct iovec data)
{
	struct weft_grant *grant = weft_grant_find(peer, key);
	struct weft_offer offer = {0};

	if (!grant || grant->status != -EINPROGRESS || grant->question != question)
		return 0;
	if (!status && data.iov_len == sizeof(offer))
		memcpy(&offer, data.iov_base, sizeof(offer));
	if (!status && (data.iov_len != sizeof(offer) || !can_take(peer->link, &offer)))
		return weft_fail(-EPROTO, "its answer about a key is malformed");
	if (!status && offer.path == WEFT_PATH_MESSAGES)
		weft_peer_note(peer,
			       "RMA to a region of its goes by messages: it offers no native path");
	grant->status = status;
	grant->offer = offer;
	if (offer.path == WEFT_PATH_MAPPED)
		grant->passage = (struct weft_passage){&peer->link->their_gates[offer.gate],
						       peer->link, offer.gate_serial};
	return 0;
}
