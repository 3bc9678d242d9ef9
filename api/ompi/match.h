/* MPI's envelope as one of weft's tags: 20 bits of context, 20 of source rank and 24 of tag. */
#ifndef WEFT_OMPI_MATCH_H
#define WEFT_OMPI_MATCH_H

#include "component.h"

/* The upper half of the 20 bits is for communicators that have no parent; see context_of(). */
#define CONTEXT_MAX ((1 << 19) - 1)
#define RANKS_MAX (1 << 20)
#define RANK_SHIFT 24
#define CONTEXT_SHIFT 44
/* Above it is the sign. Open MPI's own tags are negative, and MPI_ANY_TAG leaves them alone. */
#define TAG_MAX ((1 << 23) - 1)
#define TAG_SIGN (1 << 23)
#define TAG_FOLD (1U << 21)

INLINE uint64_t context_bits(uint32_t context)
{
	return (uint64_t)context << CONTEXT_SHIFT;
}

INLINE uint64_t rank_bits(int rank)
{
	return (uint64_t)rank << RANK_SHIFT;
}

/*
 * Blocking collectives have tags just below 0. Those of nonblocking ones count down from there to
 * -2^30, where the neighbourhood collectives' begin. Folding keeps the three kinds apart.
 */
INLINE uint64_t tag_bits(int tag)
{
	uint32_t depth = -(uint32_t)tag;

	if (likely(tag >= 0))
		return tag & TAG_MAX;
	if (unlikely(depth >= TAG_FOLD))
		depth = depth % TAG_FOLD + (depth < (1U << 30) - 1024 ? TAG_FOLD : 2 * TAG_FOLD);
	return TAG_SIGN | (-depth & TAG_MAX);
}

INLINE uint64_t send_tag(const ompi_communicator_t *comm, int tag)
{
	return comm->c_pml_comm->send_bits | tag_bits(tag);
}

/* What a receive or a probe asks for. */
struct pattern {
	weft_peer_id peer;
	uint64_t tag;
	uint64_t ignore;
};

INLINE struct pattern pattern_for(const ompi_communicator_t *comm, weft_peer_id peer, int source,
				  int tag)
{
	bool any_source = source == MPI_ANY_SOURCE, any_tag = tag == MPI_ANY_TAG;

	return (struct pattern){
		peer,
		comm->c_pml_comm->receive_bits | (any_source ? 0 : rank_bits(source)) |
			(any_tag ? 0 : tag_bits(tag)),
		(any_source ? rank_bits(RANKS_MAX - 1) : 0) | (any_tag ? TAG_MAX : 0)};
}

INLINE struct pattern pattern_of(ompi_communicator_t *comm, int source, int tag)
{
	return pattern_for(comm,
			   source == MPI_ANY_SOURCE ? WEFT_PEER_ANY : peer_of(comm, source).id,
			   source, tag);
}

/* Sets all but the error. */
INLINE void describe_message(ompi_status_public_t *status, uint64_t tag, size_t length)
{
	status->MPI_SOURCE = (int)(tag >> RANK_SHIFT) & (RANKS_MAX - 1);
	status->MPI_TAG = (int32_t)((uint32_t)tag << 8) >> 8;
	status->_cancelled = 0;
	status->_ucount = length;
}

#endif
