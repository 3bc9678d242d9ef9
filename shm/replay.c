/* Segments that no link has read: ours after a refusal, and the peer's of a link that is over. */
#include "core/replay.h"

#include "shm/inline.h"

/* Returns whether the cell holds a whole frame. */
static bool frame_in(struct weft_shm_segment *segment, uint32_t position,
		     struct weft_header *header, void **payload)
{
	struct weft_shm_cell *cell = &segment->cells[position];
	uint64_t word = atomic_load(&cell->word);
	size_t offset = atomic_load(&cell->place);

	if (WEFT_SHM_WORD_KIND(word) == WEFT_SHM_INLINE) {
		*header = weft_shm_inline_header(cell, word);
		*payload = cell->payload;
		return header->length <= WEFT_SHM_INLINE_MAX;
	}
	*header = weft_shm_read_header(cell);
	/* A link uses the pool only once its peer has read it. */
	if (WEFT_SHM_WORD_KIND(word) != WEFT_SHM_INJECT || header->length > WEFT_ACTIVE_MAX ||
	    !weft_within(WEFT_SHM_WINDOW, offset, header->length))
		return false;
	*payload = segment->spill + offset;
	return true;
}

static int replay_cell(struct weft_shm_link *link, uint32_t position)
{
	struct weft_header header;
	void *payload;

	/* An acknowledgement or a credit means nothing on another link. */
	if (frame_in(link->out, position, &header, &payload))
		return header.flags & WEFT_WIRE_CONTROL
			       ? 0
			       : weft_replay_copy(link->base.peer, &header, payload);
	/* Any other cell with the token of a pending send is that send's RTS. */
	struct weft_op *op = weft_op_find(link->base.peer, header.token, WEFT_OP_SENDING);

	if (op)
		weft_replay_send(op);
	return 0;
}

bool weft_shm_is_refused(struct weft_link *base)
{
	struct weft_shm_link *link = weft_shm_link_of(base);

	if (!base->peer_serial && !base->status)
		weft_shm_read_sockets(link);
	return link->refusal && base->peer->phase < WEFT_PHASE_LEAVING;
}

void weft_shm_fall_back(struct weft_shm_link *link)
{
	struct weft_replay replay;
	int err = 0;

	weft_replay_begin(&replay, link->base.peer);
	for (uint32_t i = 0; i < weft_min(link->tx_head, WEFT_SHM_CELLS) && !err; i++)
		err = replay_cell(link, i);
	weft_replay_end(&replay, link->base.peer);
	if (link->refusal == -ETIMEDOUT)
		link->base.status = -EAGAIN;
	link->refusal = 0;
	/* Without all of them the order would have a gap, so the link ends as any other does. */
	if (err) {
		link->base.status = err;
		return;
	}
	weft_link_cancel_transfers(&link->base);
	weft_link_refused(&link->base);
}

/* Moves *@position on to the next message of the user's. Returns false if there is none. */
static bool find_leftover(struct weft_shm_segment *segment, uint32_t *position,
			  struct weft_header *header, void **payload)
{
	for (; *position < WEFT_SHM_CELLS &&
	       WEFT_SHM_WORD_IS_AT(atomic_load(&segment->cells[*position].word), *position);
	     ++*position) {
		if (frame_in(segment, *position, header, payload) &&
		    !(header->flags & WEFT_WIRE_CONTROL) &&
		    (header->flags & WEFT_WIRE_RMA) != WEFT_WIRE_RMA)
			return true;
	}
	return false;
}

bool weft_shm_has_leftovers(struct weft_shm_segment *segment)
{
	return find_leftover(segment, &(uint32_t){0}, &(struct weft_header){0}, &(void *){0});
}

int weft_shm_take_leftovers(struct weft_shm_link *link, struct weft_shm_segment *segment,
			    uint32_t *next)
{
	struct weft_header header;

	weft_shm_welcome(link);
	for (void *payload; find_leftover(segment, next, &header, &payload); ++*next) {
		bool is_inline = payload == segment->cells[*next].payload;
		int err = weft_replay_received(link->base.peer, header, payload,
					       is_inline ? &weft_shm_inline : &weft_shm_inject);

		if (err)
			return err;
	}
	return 0;
}
