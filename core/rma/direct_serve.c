/* Direct frames, at the target. */
#include "core/rma/direct_frame.h"

static int parse(const struct weft_header *header, const char *payload,
		 struct weft_direct_slice *slice)
{
	size_t ranges = header->length - sizeof(slice->request), left;

	if (header->length < sizeof(slice->request) || header->length > WEFT_DIRECT_PREFIX_MAX ||
	    ranges % sizeof(*slice->ranges))
		return weft_fail(-EPROTO, "it sent a direct request of a wrong length");
	memcpy(slice, payload, header->length);
	slice->count = ranges / sizeof(*slice->ranges);
	left = slice->request.size;
	bool fits = left <= WEFT_DIRECT_DATA_MAX;

	for (size_t i = 0; fits && i < slice->count; i++)
		fits = !__builtin_sub_overflow(left, slice->ranges[i].length, &left);
	return fits && !left ? 0
			     : weft_fail(-EPROTO, "the ranges of its request do not add up to it");
}

/* The header's imm is the serial of the region that the initiator has checked its batch against. */
static int find_buffers(struct weft_peer *peer, const struct weft_header *header, uint32_t rights,
			struct weft_direct_slice *slice, struct weft_region **region)
{
	int status = weft_region_find_for_peer(peer->endpoint, header->tag, region);

	if (status)
		return status;
	const struct weft_region_attr *attr = &(*region)->attr;

	if (attr->serial != header->imm || !weft_region_is_direct(*region))
		return -ESTALE;
	for (size_t i = 0; !status && i < slice->count; i++) {
		struct weft_wire_range range = slice->ranges[i];

		status = weft_region_check(
			attr, (struct weft_access_spec){range.address, range.length, rights});
		slice->buffers[i] =
			(struct iovec){weft_region_at(attr, range.address), range.length};
	}
	return status;
}

static struct weft_frame reply_to(const struct weft_direct_slice *slice,
				  const struct weft_region *region, int status,
				  struct weft_reply *reply)
{
	*reply = (struct weft_reply){WEFT_RMA_REPLY, slice->request.kind, (uint16_t)-status,
				     slice->request.size};
	return (struct weft_frame){.tag = slice->request.token,
				   .imm = region ? region->attr.serial : 0,
				   .head = {reply, sizeof(*reply)}};
}

int weft_direct_serve_read(struct weft_peer *peer, const struct weft_header *header,
			   const char *payload)
{
	struct weft_region *region;
	struct weft_reply reply;
	struct weft_direct_slice slice;
	int err =
		peer->link->ops->direct
			? parse(header, payload, &slice)
			: weft_fail(-EPROTO, "it asked for a direct frame, which this link lacks");

	if (err || peer->link->status)
		return err;
	int status = find_buffers(peer, header, WEFT_REGION_READ, &slice, &region);
	struct weft_frame answer = reply_to(&slice, region, status, &reply);

	if (status)
		return weft_frame_send(peer, &answer, false);
	struct weft_op *frame = weft_direct_create(peer, answer.head, &slice, &region->frames);

	if (!frame)
		return weft_fail_memory();
	/* Its data stays in the region, so only its list of buffers counts. */
	weft_direct_send(frame, answer.tag, answer.imm, &peer->rma.serving, frame->block.payload);
	return 0;
}

int weft_direct_write_arriving(struct weft_peer *peer, const struct weft_header *header,
			       const char *prefix, size_t size, struct weft_op **out)
{
	struct weft_region *region;
	struct weft_reply reply;
	struct weft_direct_slice slice;
	int err = parse(header, prefix, &slice);

	if (err)
		return err;
	if (slice.request.kind != WEFT_RMA_DIRECT_WRITE || slice.request.size != size)
		return weft_fail(-EPROTO, "it sent a malformed direct frame");
	int status = find_buffers(peer, header, WEFT_REGION_WRITE, &slice, &region);
	struct weft_frame answer = reply_to(&slice, region, status, &reply);

	if (status)
		return weft_frame_send(peer, &answer, false);
	struct weft_op *prepared = weft_frame_prepare(peer, &answer);

	if (prepared &&
	    (*out = weft_direct_create(peer, (struct iovec){0}, &slice, &region->frames))) {
		weft_direct_frame_of(*out)->reply = prepared;
		return 0;
	}
	if (prepared)
		weft_frame_drop(prepared);
	return weft_fail_memory();
}

void weft_direct_revoke(struct weft_region *region)
{
	weft_direct_take_memory(&region->frames, region->endpoint->closing ? -ESHUTDOWN : -ENOKEY);
}
