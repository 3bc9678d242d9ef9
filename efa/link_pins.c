/* Pinning buffers for a link: it waits for the registrar, and keeps the reasons for slower paths.
 */
#include "efa/link.h"

enum note {
	COPYING = 1 << 0,
	STAGING = 1 << 1,
	PEER_MEMORY = 1 << 2
};

/* Each kind of reason is kept once, since its text may differ from buffer to buffer. */
static bool is_news(struct weft_efa_link *link, enum note note)
{
	bool was_noted = link->noted & note;

	link->noted |= note;
	return !was_noted;
}

static void note_failure(struct weft_efa_link *link, bool on_gpu)
{
	if (on_gpu && is_news(link, STAGING))
		weft_peer_note(link->base.peer, "efa: GPU memory is staged: %s", weft_error_text());
	else if (!on_gpu && is_news(link, COPYING))
		weft_peer_note(link->base.peer, "efa: copying, since we %s", weft_error_text());
}

void weft_efa_note_peer_memory(struct weft_efa_link *link,
			       const struct weft_efa_registration *registration)
{
	if (registration->by_peer_memory && registration->reason && is_news(link, PEER_MEMORY))
		weft_peer_note(link->base.peer,
			       "efa: GPU memory goes by the driver's peer memory: %s",
			       registration->reason);
}

int weft_efa_link_want(struct weft_efa_link *link, const struct weft_efa_pins *pins)
{
	int err = weft_efa_pins_want(pins);

	if (!err)
		weft_efa_note_peer_memory(link, pins->at[0].registration);
	else if (err == -EINPROGRESS)
		weft_list_append_once(&link->efa->registering, &link->in_registering);
	else if (err != -EFAULT)
		note_failure(link, pins->at[0].registration->gpu >= 0);
	return err;
}

/* A transfer's flush reads from its first buffer only. */
static int check_flushable(struct weft_efa_pins *pins)
{
	for (size_t i = 1; pins->written && i < pins->count; i++) {
		const struct weft_efa_registration *other = pins->at[i].registration;

		if (other->needs_flush && other->gpu != pins->at[0].registration->gpu) {
			weft_efa_unpin(pins);
			return weft_fail_plain(-EIO,
					       "the buffers are on several GPUs that need a flush");
		}
	}
	return 0;
}

int weft_efa_link_pin(struct weft_efa_link *link, struct weft_span buffers, size_t length,
		      unsigned access, struct weft_efa_pins *pins)
{
	/* The peer takes the same pair for its side. */
	const struct weft_efa_pair *first = &link->pairs[__builtin_ctz(link->up)];
	int err =
		weft_efa_pin(&link->efa->memory, buffers, length, access, first->rail->index, pins);

	if (err || (err = check_flushable(pins)))
		note_failure(link, !buffers.kind->cpu_access);
	if (err || !pins->count)
		return err ? err : -EOPNOTSUPP;
	err = weft_efa_link_want(link, pins);
	if (err && err != -EINPROGRESS)
		weft_efa_unpin(pins);
	return err;
}

void weft_efa_take_registered(struct weft_efa_memory *memory)
{
	struct weft_efa *efa = weft_container_of(memory, struct weft_efa, memory);

	weft_list_each_entry (struct weft_efa_link, link, &efa->registering, in_registering) {
		weft_list_detach(&link->in_registering);
		weft_efa_link_schedule(link);
	}
	weft_lookups_review(memory->endpoint);
}
