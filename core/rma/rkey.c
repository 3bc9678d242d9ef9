/* The rkeys of peers' regions: looked up on a key's first use, and cached. */
#include <stdlib.h>

#include "core/rma/rma.h"

#define BY_MESSAGES "RMA to its region goes by messages, and needs its progress: "

static struct weft_key key_of(const struct weft_peer *peer, uint64_t key)
{
	return (struct weft_key){.tag = key, .source = peer};
}

static struct weft_rkey *rkey_of(struct weft_cache_entry *entry)
{
	return entry ? weft_container_of(entry, struct weft_rkey, entry) : NULL;
}

int weft_rkey_release(struct weft_cache_entry *entry)
{
	struct weft_peer *peer = (struct weft_peer *)entry->node.key.source;
	struct weft_rkey *rkey = rkey_of(entry);

	if (peer->rma.hot == rkey)
		peer->rma.hot = NULL;
	free(rkey->key_table.iov_base);
	free(rkey);
	return 0;
}

struct weft_rkey *weft_rkey_find(struct weft_peer *peer, uint64_t key)
{
	struct weft_cache_entry *entry = weft_cache_find(&peer->endpoint->rkeys, key_of(peer, key));

	if (entry)
		weft_cache_touch(entry);
	return rkey_of(entry);
}

bool weft_rkey_is_current(const struct weft_rkey *rkey)
{
	return rkey->gate.word &&
	       atomic_load(rkey->gate.word) >> WEFT_GATE_SERIAL_SHIFT == rkey->gate.serial;
}

void weft_rkey_forget(struct weft_peer *peer, uint64_t key)
{
	struct weft_rkey *rkey = weft_rkey_find(peer, key);

	if (rkey && rkey->status != -EINPROGRESS)
		weft_cache_drop(&rkey->entry);
}

int weft_rkey_ask(struct weft_peer *peer, uint64_t key)
{
	/* The reply echoes this number, so that one to an earlier lookup of the key is ignored. */
	uint32_t question = peer->endpoint->ops.tokens++;
	struct weft_request request = {
		.kind = WEFT_RMA_LOOKUP, .token = key, .length = question, .offset = question};
	struct weft_frame frame = {.tag = key, .head = {&request, sizeof(request)}};

	if (!weft_rma_make_room(peer, 0))
		return -EAGAIN;
	struct weft_rkey *rkey = calloc(1, sizeof(*rkey));
	int err = rkey ? weft_frame_send(peer, &frame, false) : weft_fail_memory();

	if (err) {
		free(rkey);
		return err;
	}
	peer->rma.in_flight += weft_request_cost(0);
	rkey->status = -EINPROGRESS;
	rkey->question = question;
	weft_cache_add(&peer->endpoint->rkeys, &rkey->entry, key_of(peer, key), 0, 0);
	/* If it is evicted before the answer, the key is just asked for again. */
	weft_cache_put(&rkey->entry);
	return 0;
}

static bool has_gate(const struct weft_packed_rkey *packed)
{
	return packed->path == WEFT_PATH_MAPPED || packed->path == WEFT_PATH_SINGLE_COPY;
}

static bool can_take(const struct weft_link *link, const struct weft_packed_rkey *packed)
{
	if (has_gate(packed))
		return link->their_gates && packed->gate < WEFT_GATES && packed->gate_serial &&
		       (packed->path == WEFT_PATH_MAPPED || link->help);
	return packed->path == WEFT_PATH_MESSAGES ||
	       (packed->path == WEFT_PATH_DIRECT && link->ops->direct) ||
	       (packed->path == WEFT_PATH_RDMA && link->ops->rma && link->ops->rma->start);
}

static bool keep_key_table(struct weft_rkey *rkey, const void *table, size_t size)
{
	void *copy = malloc(size);

	if (copy)
		rkey->key_table = (struct iovec){memcpy(copy, table, size), size};
	return copy;
}

static const char *why_by_messages(const struct weft_link *link,
				   const struct weft_packed_rkey *packed)
{
	bool is_local = link->ops->rma->map;

	if (packed->attr.flags & WEFT_REGION_IS_COUNTED)
		return "the region has a counter (register it without one)";
	if (packed->attr.flags & WEFT_REGION_DEVICE)
		return "it cannot expose that GPU memory (the reasons that it has for us say why)";
	if (is_local && packed->cause == ENOENT)
		return "its single_copy setting is off (turn it on, or use memory from "
		       "weft_mem_alloc())";
	if (!is_local && packed->cause == EOPNOTSUPP)
		return "the two devices lack the RDMA that the region needs (use a newer instance "
		       "type)";
	if (!is_local && packed->cause == ENOMEM)
		return "it cannot register so much memory (raise its ulimit -l, or use huge pages)";
	return "it cannot expose that memory (the reasons that it has for us say why)";
}

int weft_rkey_take_answer(struct weft_peer *peer, uint64_t key, uint64_t question, int status,
			  struct iovec data)
{
	struct weft_rkey *rkey = weft_rkey_find(peer, key);
	struct weft_packed_rkey packed = {0};

	if (!rkey || rkey->status != -EINPROGRESS || rkey->question != question)
		return 0;
	if (!status && data.iov_len >= sizeof(packed))
		memcpy(&packed, data.iov_base, sizeof(packed));
	size_t table_max = packed.path == WEFT_PATH_RDMA ? WEFT_KEY_TABLE_MAX : 0;

	if (!status &&
	    (data.iov_len - sizeof(packed) > table_max || !can_take(peer->link, &packed)))
		return weft_fail(-EPROTO, "its answer about a key is malformed");
	if (!status && data.iov_len > sizeof(packed) &&
	    !keep_key_table(rkey, (char *)data.iov_base + sizeof(packed),
			    data.iov_len - sizeof(packed))) {
		packed.path = WEFT_PATH_MESSAGES;
		weft_peer_note(peer, BY_MESSAGES "we had no memory for its keys");
	} else if (!status && packed.path == WEFT_PATH_MESSAGES && peer->link->ops->rma) {
		weft_peer_note(peer, BY_MESSAGES "%s", why_by_messages(peer->link, &packed));
	}
	rkey->status = status;
	rkey->packed = packed;
	if (has_gate(&packed))
		rkey->gate = (struct weft_remote_gate){&peer->link->their_gates[packed.gate],
						       peer->link, packed.gate_serial};
	return 0;
}
