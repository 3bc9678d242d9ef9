#include "core/copy.h"

#include "core/endpoint.h"

#define PACKED_SLICE (16 * WEFT_KIB)

enum role {
	OWNER,
	PARTNER
};

/* Returns @span's next byte, and lowers *@length to what is contiguous from there. */
static void *next_piece(const struct weft_span *span, size_t *length)
{
	struct iovec pieces[WEFT_IOV_MAX + 1];

	if (!span->iov.at)
		return span->start + span->offset;
	weft_iov_slice(span->iov, span->offset, *length, pieces);
	*length = pieces[0].iov_len;
	return pieces[0].iov_base;
}

static void end_slice(struct weft_copy *copy)
{
	copy->slice = 0;
	if (copy->gate.word)
		weft_gate_leave(&copy->gate);
}

static int start_slice(struct weft_copy *copy, bool urgent)
{
	if (copy->gate.word && !weft_gate_enter(&copy->gate))
		return -ESTALE;
	copy->slice = copy->length;
	void *to = next_piece(&copy->to, &copy->slice);
	const void *from = next_piece(&copy->from, &copy->slice);

	if (!copy->engine) {
		copy->slice = weft_min(copy->slice, WEFT_COPY_SLICE);
		weft_copy_bytes(to, from, copy->slice);
		return 0;
	}
	int err = copy->engine->start(copy, to, from, urgent);

	if (err)
		end_slice(copy);
	return err == -EAGAIN ? -EINPROGRESS : err;
}

static void count_copied(struct weft_copy *copy, size_t length)
{
	copy->to.offset += length;
	copy->from.offset += length;
	copy->length -= length;
}

/* Returns 0 if a slice has been done. */
static int step_directly(struct weft_copy *copy, bool wait)
{
	int status = copy->slice ? 0 : start_slice(copy, wait);

	if (status || (copy->engine && (status = copy->engine->check(copy, wait)) == -EINPROGRESS))
		return status;
	count_copied(copy, copy->slice);
	end_slice(copy);
	return status;
}

static bool has_packer(const struct weft_copy *copy)
{
	return weft_iov_is_packed(copy->to.iov) || weft_iov_is_packed(copy->from.iov);
}

static const struct weft_copy_engine *engine_for(const struct weft_copy *copy)
{
	if (has_packer(copy))
		return NULL;
	return (copy->to.kind->cpu_access ? copy->from : copy->to).kind->engine;
}

static int copy_directly(const struct weft_copy *whole, struct weft_span to, struct weft_span from,
			 size_t length)
{
	struct weft_copy part = {to, from, length, whole->gpu_hint, .endpoint = whole->endpoint};
	int status = 0;

	part.engine = engine_for(&part);
	while (!status && part.length)
		status = step_directly(&part, true);
	return status;
}

/* A packer's bytes pass through the stack, so that the other side may be anything. */
static int step_with_packer(struct weft_copy *copy)
{
	char bytes[PACKED_SLICE];
	struct weft_span between = {.start = bytes, .kind = &weft_host_memory};
	size_t length = weft_min(copy->length, sizeof(bytes));
	int status = 0;

	if (weft_iov_is_packed(copy->from.iov))
		weft_iov_gather(bytes, copy->from.iov, copy->from.offset, length);
	else if ((status = copy_directly(copy, between, copy->from, length)))
		return status;
	if (weft_iov_is_packed(copy->to.iov))
		weft_iov_scatter(copy->to.iov, copy->to.offset, bytes, length);
	else
		status = copy_directly(copy, copy->to, between, length);
	count_copied(copy, length);
	return status;
}

static int step(struct weft_copy *copy, bool wait)
{
	return has_packer(copy) ? step_with_packer(copy) : step_directly(copy, wait);
}

void weft_copy_now(struct weft_copy *copy)
{
	int status = 0;

	copy->engine = engine_for(copy);
	while (!status && copy->length)
		status = step(copy, true);
	copy->finished(copy, status);
}

struct weft_copy *weft_copy_start(const struct weft_copy *model)
{
	struct weft_endpoint *endpoint = model->endpoint;
	struct weft_scheduler *scheduler = endpoint->scheduler;
	const struct weft_copy_engine *engine = engine_for(model);
	struct weft_copy *copy = NULL;

	if (model->length > (engine ? 0 : WEFT_COPY_SLICE))
		copy = weft_block_get(&endpoint->blocks, sizeof(*copy));
	if (!copy) {
		struct weft_copy at_once = *model;

		weft_copy_now(&at_once);
		return NULL;
	}
	*copy = *model;
	copy->engine = engine;
	endpoint->copies++;
	if (weft_list_empty(&scheduler->copies)) {
		weft_keyq_init(&scheduler->copy_parties);
		scheduler->poll_copies(scheduler);
		/* No other copy is pending, so the GPU can start now without overtaking one. */
		if (engine)
			start_slice(copy, false);
	}
	weft_list_append(&scheduler->copies, &copy->link);
	copy->by_owner.key = (struct weft_key){.tag = OWNER, .source = copy->owner};
	copy->by_partner.key = (struct weft_key){.tag = PARTNER, .source = copy->partner};
	weft_keyq_add(&scheduler->copy_parties, &copy->by_owner);
	weft_keyq_add(&scheduler->copy_parties, &copy->by_partner);
	return copy;
}

static void finish(struct weft_copy *copy, int status)
{
	struct weft_endpoint *endpoint = copy->endpoint;
	struct weft_scheduler *scheduler = endpoint->scheduler;

	if (scheduler->next_copy == &copy->link)
		scheduler->next_copy = copy->link.next;
	weft_list_unlink(&copy->link);
	weft_keyq_remove(&scheduler->copy_parties, &copy->by_owner);
	weft_keyq_remove(&scheduler->copy_parties, &copy->by_partner);
	if (weft_list_empty(&scheduler->copies))
		weft_keyq_fini(&scheduler->copy_parties);
	copy->finished(copy, status);
	weft_block_put(&endpoint->blocks, copy, sizeof(*copy));
	endpoint->copies--;
	weft_endpoint_review_close(endpoint);
}

/* Returns the oldest copy whose owner is @who, else the oldest whose partner is, else NULL. */
static struct weft_copy *find(const struct weft_scheduler *scheduler, const void *who)
{
	const struct weft_keyq *parties = &scheduler->copy_parties;

	if (weft_list_empty(&scheduler->copies))
		return NULL;
	struct weft_copy *owned =
		weft_keyq_find(parties, struct weft_copy, by_owner, .tag = OWNER, .source = who);

	if (owned)
		return owned;
	return weft_keyq_find(parties, struct weft_copy, by_partner, .tag = PARTNER, .source = who);
}

struct weft_copy *weft_copies_newest(const struct weft_scheduler *scheduler, const void *owner)
{
	struct weft_copy *oldest = find(scheduler, owner);

	if (!oldest || oldest->owner != owner)
		return NULL;
	return weft_container_of(oldest->by_owner.link.prev, struct weft_copy, by_owner.link);
}

/* The chunks of one write must leave and land in order, since its target counts it by the last. */
static bool is_behind_another(const struct weft_copy *copy)
{
	return find(copy->endpoint->scheduler, copy->owner) != copy;
}

bool weft_copy_advance(struct weft_copy *copy, size_t *cpu_budget)
{
	size_t before = copy->length;
	int status = 0;

	if ((!copy->engine && !*cpu_budget) || (copy->may_grow && is_behind_another(copy)))
		return false;
	copy->may_grow = false;
	while (!status && copy->length && (copy->engine || before - copy->length < *cpu_budget))
		status = step(copy, false);
	if (!copy->engine)
		*cpu_budget -= weft_min(*cpu_budget, before - copy->length);
	if (status == -EINPROGRESS ||
	    (!status && (copy->length || (copy->engine && is_behind_another(copy)))))
		return copy->length != before;
	finish(copy, status ? status : copy->status);
	return true;
}

bool weft_copy_arm(struct weft_copy *copy)
{
	if (copy->may_grow || !copy->length)
		return is_behind_another(copy);
	return copy->engine && copy->engine->arm(copy);
}

void weft_copies_abandon(struct weft_scheduler *scheduler, const void *who, int status)
{
	struct weft_copy *copy;

	/* A hook may abandon others, so each search starts afresh. */
	while ((copy = find(scheduler, who))) {
		if (copy->slice)
			step(copy, true);
		*(copy->owner == who ? &copy->owner : &copy->partner) = NULL;
		finish(copy, status);
	}
}
