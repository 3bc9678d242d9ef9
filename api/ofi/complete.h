/* From a post to its end: what all kinds of operation share. */
#ifndef WEFT_OFI_COMPLETE_H
#define WEFT_OFI_COMPLETE_H

#include <inttypes.h>

#include "hmem.h"

/* Never one of libfabric's flags here: no entry on success, even without selective completion. */
#define OFI_NO_ENTRY (UINT64_C(1) << 62)
/* What the inject calls mean. */
#define OFI_INJECT_CALL (FI_INJECT | OFI_NO_ENTRY)

#define OFI_FIRST_KIND_BIT 16
#define OFI_KINDS 16
#define OFI_TRAITS (WEFT_UNTAGGED | WEFT_IMM)
#define OFI_TRAIT_ROOM 8

_Static_assert(WEFT_SENT == 1 << OFI_FIRST_KIND_BIT, "the completion flags start here");

extern const uint32_t ofi_flags_by_kind[OFI_KINDS][OFI_TRAIT_ROOM];

/* libfabric's flags for a completion with weft's @flags. */
OFI_INLINE uint64_t ofi_flags_of(uint32_t flags)
{
	return ofi_flags_by_kind[(unsigned)__builtin_ctz(flags >> OFI_FIRST_KIND_BIT)]
				[flags & OFI_TRAITS];
}

/* An address out of range becomes an id that no table has, and never an implicit peer's. */
OFI_INLINE weft_peer_id ofi_peer(fi_addr_t address)
{
	/* FI_ADDR_UNSPEC wraps to 0 here, and is cut to WEFT_PEER_ANY. */
	return address + 1 < WEFT_PEER_IMPLICIT ? (weft_peer_id)address : WEFT_PEER_IMPLICIT - 1;
}

/* The first fields of any of libfabric's messages, for one buffer. */
#define OFI_ONE(buffer, length, desc) (&(struct iovec){(void *)(buffer), length}), desc, 1

/* For the calls that take no flags. */
static inline uint64_t ofi_tx_flags(struct fid_ep *fid)
{
	return ((struct ofi_endpoint *)fid)->tx.op_flags;
}

static inline bool ofi_wants_entry(const struct ofi_side *side, uint64_t flags)
{
	return side->cq && !(flags & OFI_NO_ENTRY) && (!side->selective || (flags & FI_COMPLETION));
}

/* A send's completion level, in weft's flags. */
static inline uint32_t ofi_level(uint64_t flags)
{
	if (flags & FI_MATCH_COMPLETE)
		return WEFT_MATCHED;
	return flags & (FI_TRANSMIT_COMPLETE | FI_DELIVERY_COMPLETE) ? WEFT_DELIVERED : 0;
}

/* Checks a post, and enters the domain if it returns 0. */
OFI_INLINE ssize_t ofi_post_begin(struct ofi_endpoint *endpoint, const struct ofi_side *side,
				  uint64_t flags, uint64_t allowed, size_t iov_count)
{
	if (unlikely(!endpoint->weft))
		return ofi_fail(-FI_EOPBADSTATE, FI_LOG_EP_DATA, "the endpoint is not enabled\n");
	if (unlikely(flags & ~allowed))
		return ofi_fail(-FI_EBADFLAGS, FI_LOG_EP_DATA,
				"flags %#" PRIx64 " are not supported for this call\n",
				flags & ~allowed);
	if (unlikely(iov_count > WEFT_IOV_MAX))
		return ofi_fail(-FI_EINVAL, FI_LOG_EP_DATA,
				"%zu buffers are more than the limit of %d\n", iov_count,
				WEFT_IOV_MAX);
	ofi_enter(endpoint->domain);
	if (unlikely(ofi_cq_is_full(side->cq)) && ofi_wants_entry(side, flags))
		return ofi_leave(endpoint->domain, -FI_EAGAIN);
	return 0;
}

/* Has all that was posted to @peer completed? It makes progress if need be. */
bool ofi_is_quiet(struct ofi_endpoint *endpoint, fi_addr_t peer);

/* ofi_post_begin() for what goes to @peer. Refusing a fence until it is due also keeps later posts
 * back. */
OFI_INLINE ssize_t ofi_transmit_begin(struct ofi_endpoint *endpoint, fi_addr_t peer, uint64_t flags,
				      uint64_t allowed, size_t iov_count)
{
	ssize_t err = ofi_post_begin(endpoint, &endpoint->tx, flags, allowed, iov_count);

	if (!err && unlikely(flags & FI_FENCE) && !ofi_is_quiet(endpoint, peer))
		return ofi_leave_poll(endpoint->domain, false, -FI_EAGAIN);
	return err;
}

/*
 * The answer to a post that weft has refused with @status. If its peer is gone, it is accepted and
 * fails as an entry with @entry_flags, just as it would have a moment earlier; unless it is one of
 * the inject calls.
 */
ssize_t ofi_post_refused(struct ofi_endpoint *endpoint, int status, uint64_t flags,
			 uint64_t entry_flags, void *context);

/* Counts the end of an operation, and adds its entry if it failed or @wanted says so. */
void ofi_finish(struct ofi_endpoint *endpoint, const struct weft_completion *done,
		uint64_t entry_flags, bool wanted);

/* Callbacks for weft. The second adds no entry for a success. */
void ofi_report(struct weft_endpoint *weft, const struct weft_completion *done);
void ofi_report_failure(struct weft_endpoint *weft, const struct weft_completion *done);

/* An operation on a copy of the caller's data. It is weft's context, and frees itself. */
struct ofi_copy {
	void *context;
	uint64_t entry_flags;
	bool wanted;
	struct weft_counter *count; /* For RMA and atomics, which weft is not asked to count. */
	const void *result;         /* In @bytes: what is scattered at the end. */
	size_t result_count;
	struct iovec results[WEFT_IOV_MAX];
	max_align_t bytes[];
};

struct ofi_copy *ofi_copy_make(struct ofi_endpoint *endpoint, size_t size, uint64_t flags,
			       uint64_t entry_flags, void *context);
/* A copy of @iov, which @whole then describes. Fails above the limit for an inject. */
int ofi_copy_inject(struct ofi_endpoint *endpoint, const struct iovec *iov, size_t count,
		    uint64_t flags, uint64_t entry_flags, void *context, struct ofi_copy **copy,
		    struct iovec *whole);
void ofi_report_copy(struct weft_endpoint *weft, const struct weft_completion *done);

#endif
