/* The target's side of a lookup. Its answer waits while a NIC is registering the region. */
#include <stdlib.h>

#include "core/rma/rma.h"

struct lookup {
	struct weft_list link;
	struct weft_peer *peer;
	uint64_t key;
	struct weft_reply reply;
};

/* Returns -EINPROGRESS, or an enum weft_rma_path. */
static int choose_path(struct weft_peer *peer, struct weft_region *region,
		       struct weft_packed_rkey *packed)
{
	const struct weft_rma_ops *ops = peer->link->ops->rma;

	if (weft_link_is_direct(peer->link) && weft_region_is_direct(region))
		return WEFT_PATH_DIRECT;
	/* A counter sees only the requests that the core serves. */
	if (!ops || (region->attr.flags & WEFT_REGION_IS_COUNTED))
		return WEFT_PATH_MESSAGES;
	int err = ops->pack_rkey(peer->link, region, &packed->native);
	enum weft_rma_path path = ops->map ? WEFT_PATH_MAPPED : WEFT_PATH_RDMA;

	if (err == -EINPROGRESS)
		return err;
	if (err == -ENOENT && ops->copy && region->memory.kind->cpu_access &&
	    peer->endpoint->settings.single_copy) {
		path = WEFT_PATH_SINGLE_COPY;
		err = 0;
	}
	if (!err && ops->map)
		err = weft_gate_open(peer, region, packed);
	if (!err)
		return (int)path;
	weft_peer_note(peer, "its RMA to our region goes by messages: %s%s", weft_error_text(),
		       err == -ENOENT && !peer->endpoint->settings.single_copy
			       ? ", and the single_copy setting is off"
			       : "");
	packed->cause = (uint16_t)-err;
	packed->native = (struct weft_native_rkey){0};
	return WEFT_PATH_MESSAGES;
}

static int answer(struct lookup *lookup)
{
	struct weft_peer *peer = lookup->peer;
	struct weft_packed_rkey packed = {0};
	struct iovec data[2] = {{&packed, sizeof(packed)}};
	struct weft_frame frame = {.tag = lookup->key,
				   .head = {&lookup->reply, sizeof(lookup->reply)}};
	struct weft_region *region;

	lookup->reply.error =
		(uint16_t)-weft_region_find_for_peer(peer->endpoint, lookup->key, &region);
	if (!region)
		return weft_frame_send(peer, &frame, false);
	int path = choose_path(peer, region, &packed);

	if (path < 0)
		return path;
	packed.attr = region->attr;
	packed.path = (uint16_t)path;
	if (path == WEFT_PATH_RDMA && peer->link->ops->rma->key_table)
		data[1] = peer->link->ops->rma->key_table(peer->link, region);
	frame.imm = region->attr.serial;
	frame.data = (struct weft_iov){data, 1 + (data[1].iov_len > 0)};
	frame.length = sizeof(packed) + data[1].iov_len;
	return weft_frame_send(peer, &frame, false);
}

int weft_lookup_serve(struct weft_peer *peer, uint64_t key, const struct weft_reply *reply)
{
	struct lookup lookup = {.peer = peer, .key = key, .reply = *reply};
	int err = answer(&lookup);

	if (err != -EINPROGRESS)
		return err;
	struct lookup *kept = malloc(sizeof(*kept));

	if (!kept)
		return weft_fail_memory();
	*kept = lookup;
	weft_list_append(&peer->endpoint->regions.lookups, &kept->link);
	peer->rma.serving += weft_request_cost(0);
	return 0;
}

static void forget(struct lookup *lookup)
{
	lookup->peer->rma.serving -= weft_request_cost(0);
	weft_list_unlink(&lookup->link);
	free(lookup);
}

void weft_lookups_answer(struct weft_endpoint *endpoint)
{
	weft_list_each_entry (struct lookup, lookup, &endpoint->regions.lookups, link) {
		int err = weft_peer_can_answer(lookup->peer) ? answer(lookup) : 0;

		if (!err)
			forget(lookup);
		else if (err != -EINPROGRESS)
			weft_lookups_review(endpoint);
	}
}

void weft_lookups_review(struct weft_endpoint *endpoint)
{
	if (!weft_list_empty(&endpoint->regions.lookups))
		weft_task_schedule(endpoint->scheduler, &endpoint->chores);
}

void weft_lookups_drop(struct weft_peer *peer)
{
	weft_list_each_entry (struct lookup, lookup, &peer->endpoint->regions.lookups, link)
		if (lookup->peer == peer)
			forget(lookup);
}
