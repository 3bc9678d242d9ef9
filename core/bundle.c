/*
 * The first copy of a bundle is its leader, and grows to move the bytes of all through one host
 * buffer. The followers stay in the reactor's list with nothing to copy, so they end after it.
 */
#include "core/bundle.h"

#include "core/endpoint.h"

#define BUNDLE_SIZE WEFT_BLOCK_MAX
/* A shorter copy is the end of its access, so it waits for no other. */
#define LEADER_MIN (32 * WEFT_KIB)
#define MEMBERS_MAX (BUNDLE_SIZE / LEADER_MIN)

struct bundle {
	/* The leader's own. */
	void (*finished)(struct weft_copy *copy, int status);
	void *baggage;

	void *block;
	size_t count;
	struct member {
		struct weft_copy *copy;
		char *host;
		size_t length;
	} members[MEMBERS_MAX];
};

static bool goes_to_gpu(const struct weft_copy *copy)
{
	return copy->from.kind->cpu_access;
}

static struct weft_span *host_side(struct weft_copy *copy)
{
	return goes_to_gpu(copy) ? &copy->from : &copy->to;
}

static const struct weft_span *gpu_side(const struct weft_copy *copy)
{
	return goes_to_gpu(copy) ? &copy->to : &copy->from;
}

/* An address, or an offset in the span's list of buffers. */
static uintptr_t position_of(const struct weft_span *span)
{
	return (uintptr_t)span->start + span->offset;
}

static bool continues(const struct weft_copy *leader, const struct weft_copy *next)
{
	return next->partner == leader->partner && goes_to_gpu(next) == goes_to_gpu(leader) &&
	       gpu_side(next)->iov.at == gpu_side(leader)->iov.at &&
	       position_of(gpu_side(next)) == position_of(gpu_side(leader)) + leader->length &&
	       leader->length + next->length <= BUNDLE_SIZE;
}

static void bundle_finished(struct weft_copy *leader, int status)
{
	struct bundle *bundle = leader->baggage;
	const char *bytes = weft_block_payload(bundle->block);

	for (struct member *at = bundle->members; at < bundle->members + bundle->count; at++) {
		if (!status && !goes_to_gpu(leader))
			memcpy(at->host, bytes, at->length);
		bytes += at->length;
		at->copy->leader = NULL;
		at->copy->status = status;
	}
	leader->finished = bundle->finished;
	leader->baggage = bundle->baggage;
	weft_block_put(&leader->endpoint->blocks, bundle->block, BUNDLE_SIZE);
	weft_block_put(&leader->endpoint->blocks, bundle, sizeof(*bundle));
	leader->finished(leader, status);
}

/* Its bytes have @offset in the bundle. */
static void add_member(struct bundle *bundle, struct weft_copy *copy, size_t offset)
{
	char *host = host_side(copy)->start + host_side(copy)->offset;

	bundle->members[bundle->count++] = (struct member){copy, host, copy->length};
	if (goes_to_gpu(copy))
		memcpy((char *)weft_block_payload(bundle->block) + offset, host, copy->length);
}

/* Returns NULL if there is no memory. */
static struct bundle *bundle_of(struct weft_copy *leader)
{
	struct weft_blocks *blocks = &leader->endpoint->blocks;

	if (leader->finished == bundle_finished)
		return leader->baggage;
	struct bundle *bundle = weft_block_get(blocks, sizeof(*bundle));
	void *block = bundle ? weft_block_get(blocks, BUNDLE_SIZE) : NULL;

	if (!block) {
		if (bundle)
			weft_block_put(blocks, bundle, sizeof(*bundle));
		return NULL;
	}
	*bundle = (struct bundle){leader->finished, leader->baggage, block};
	add_member(bundle, leader, 0);
	*host_side(leader) = weft_span_at(weft_block_payload(block), &weft_host_memory);
	leader->finished = bundle_finished;
	leader->baggage = bundle;
	return bundle;
}

static bool join(struct weft_copy *leader, struct weft_copy *follower)
{
	struct bundle *bundle = continues(leader, follower) ? bundle_of(leader) : NULL;

	if (!bundle)
		return false;
	add_member(bundle, follower, leader->length);
	leader->length += follower->length;
	leader->may_grow = bundle->count < MEMBERS_MAX;
	follower->length = 0;
	follower->leader = leader;
	return true;
}

void weft_bundle_start(const struct weft_copy *model)
{
	struct weft_copy *newest = weft_copies_newest(model->endpoint->scheduler, model->owner);
	struct weft_copy *leader = newest && newest->leader ? newest->leader : newest;
	struct weft_copy *copy = weft_copy_start(model);

	/* Its hook has run, and may have ended the leader. */
	if (!copy)
		return;
	if (leader && leader->may_grow && join(leader, copy))
		return;
	/* The GPU must not get @copy first. */
	if (leader)
		leader->may_grow = false;
	copy->may_grow = !copy->slice && copy->length >= LEADER_MIN;
}
