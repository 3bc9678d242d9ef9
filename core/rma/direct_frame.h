/* What the two sides of direct frames share. core/rma/direct.h has the plan. */
#ifndef WEFT_CORE_RMA_DIRECT_FRAME_H
#define WEFT_CORE_RMA_DIRECT_FRAME_H

#include "core/rma/batch.h"
#include "core/rma/direct.h"

/* In the headroom of a frame's block. The payload has its buffers, and then its prefix. */
struct weft_direct_frame {
	struct weft_list link; /* On its region's list or its run's, while it uses their memory. */
	struct weft_op *op;
	void *copy;        /* Stands in for that memory afterwards. */
	uint32_t *account; /* Where `cost` counts, or NULL. */
	uint32_t cost;
	struct weft_op *reply; /* To a write that is arriving. */
	struct {
		struct weft_header header;
		struct weft_reply reply;
	} answer; /* The prefix of a read's data that is arriving. */
};

_Static_assert(sizeof(struct weft_direct_frame) <= WEFT_BLOCK_HEADROOM,
	       "it fits in front of a payload");

/* What one request covers. */
struct weft_direct_slice {
	struct weft_request request;
	struct weft_wire_range ranges[WEFT_DIRECT_RANGES_MAX];
	struct iovec buffers[WEFT_DIRECT_RANGES_MAX];
	size_t count;
};

static inline struct weft_direct_frame *weft_direct_frame_of(const struct weft_op *op)
{
	return op->block.start;
}

/* core/rma/direct_frame.c */

/* One that arrives has no @prefix. It joins the list @users. NULL: no memory. */
struct weft_op *weft_direct_create(struct weft_peer *peer, struct iovec prefix,
				   const struct weft_direct_slice *slice, struct weft_list *users);
/* It counts in *@account as a request of @size bytes, until it has left. */
void weft_direct_send(struct weft_op *op, uint64_t tag, uint64_t imm, uint32_t *account,
		      size_t size);
void weft_direct_drop_unsent(struct weft_op *op);
/* None of @frames uses the user's memory afterwards. Requests that can be dropped have been. */
void weft_direct_take_memory(struct weft_list *frames, int status);

/* core/rma/direct_request.c and direct_serve.c. The first two are as weft_direct_arriving(). */

int weft_direct_read_arriving(struct weft_peer *peer, const struct weft_header *header,
			      const char *prefix, size_t size, struct weft_op **out);
int weft_direct_write_arriving(struct weft_peer *peer, const struct weft_header *header,
			       const char *prefix, size_t size, struct weft_op **out);
int weft_direct_take_answer(struct weft_peer *peer, const struct weft_header *header,
			    const struct weft_reply *reply, int status);

#endif
