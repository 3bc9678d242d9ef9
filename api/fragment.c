/* Pooled fragments for active messages. */
#include "api/post.h"

/* Lives in the headroom of its block. The user can write the public part, so it is checked. */
struct fragment {
	struct weft_fragment public;
	size_t header_size;
	size_t capacity;
};

/* Other threads may not touch the cache, and must not wait for the progress thread. */
static struct weft_blocks *cache_of(struct weft_endpoint *endpoint)
{
	return weft_thread_is_foreign(weft_reactor_for(endpoint)) ? NULL : &endpoint->blocks;
}

int weft_fragment_take(struct weft_endpoint *endpoint, size_t header_size, size_t payload_size,
		       struct weft_fragment **out)
{
	WEFT_REQUIRE(endpoint);
	WEFT_REQUIRE(out);
	if (header_size > WEFT_ACTIVE_MAX || payload_size > WEFT_ACTIVE_MAX - header_size)
		return weft_fail(-EMSGSIZE,
				 "header and payload are above the %d bytes of a fragment",
				 WEFT_ACTIVE_MAX);
	if (weft_reactor_is_inherited(weft_reactor_for(endpoint)))
		return weft_fail_forked();
	if (weft_endpoint_stage(endpoint))
		return weft_fail_closing();
	struct fragment *fragment = weft_block_get(cache_of(endpoint), header_size + payload_size);

	if (!fragment)
		return weft_fail_memory();
	char *header = weft_block_payload(fragment);

	*fragment = (struct fragment){{header, header_size, header + header_size, payload_size},
				      header_size,
				      header_size + payload_size};
	*out = &fragment->public;
	return 0;
}

/* Every transport sends a small message at once if it can, and queues it if not. */
int weft_fragment_send(struct weft_endpoint *endpoint, struct weft_fragment *fragment,
		       weft_peer_id peer, unsigned id, weft_callback callback, void *context)
{
	WEFT_REQUIRE(endpoint);
	WEFT_REQUIRE(fragment);
	struct fragment *whole = weft_container_of(fragment, struct fragment, public);
	struct iovec iov = {weft_block_payload(whole), whole->header_size + fragment->payload_size};
	struct weft_msg msg = {.iov = &iov,
			       .iov_count = 1,
			       .peer = peer,
			       .tag = id,
			       .flags = WEFT_ACTIVE,
			       .callback = callback,
			       .context = context};

	if (fragment->header_size != whole->header_size ||
	    fragment->payload_size > whole->capacity - whole->header_size)
		return weft_fail(-EINVAL, "a fragment's header_size cannot change, and its "
					  "payload_size can only be lowered");
	return weft_post_send(endpoint, &msg, whole, whole->capacity);
}

int weft_fragment_return(struct weft_endpoint *endpoint, struct weft_fragment *fragment)
{
	WEFT_REQUIRE(endpoint);
	WEFT_REQUIRE(fragment);
	struct fragment *whole = weft_container_of(fragment, struct fragment, public);

	if (weft_reactor_is_inherited(weft_reactor_for(endpoint)))
		return weft_fail_forked();
	weft_block_put(cache_of(endpoint), whole, whole->capacity);
	return 0;
}
