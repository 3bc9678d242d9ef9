#include "reactor/mailbox.h"

#include <stdlib.h>

#include "core/base/error.h"

/* A slot's turn counts its uses: even when it is a writer's, odd when it is a reader's. */
struct slot {
	_Atomic size_t turn;
	max_align_t body[];
};

int weft_mailbox_init(struct weft_mailbox *mailbox, size_t count, size_t size)
{
	*mailbox = (struct weft_mailbox){
		.stride = weft_round_up(sizeof(struct slot) + size, WEFT_CACHE_LINE),
		.count = count,
	};
	mailbox->slots = calloc(count, mailbox->stride);
	return mailbox->slots ? 0 : weft_fail_memory();
}

void weft_mailbox_fini(struct weft_mailbox *mailbox)
{
	free(mailbox->slots);
}

static struct slot *slot_at(const struct weft_mailbox *mailbox, size_t position)
{
	return (void *)(mailbox->slots + (position & (mailbox->count - 1)) * mailbox->stride);
}

/* Negative if the slot is not ready for @position yet; positive if someone else took it. */
static ptrdiff_t lead(const struct weft_mailbox *mailbox, size_t position, bool reading)
{
	size_t lap = position >> __builtin_ctzl(mailbox->count);

	/* Pairs with weft_mailbox_pass(): the last user has finished with the body. */
	return (ptrdiff_t)(atomic_load(&slot_at(mailbox, position)->turn) - (2 * lap + reading));
}

static void *take(struct weft_mailbox *mailbox, _Atomic size_t *cursor, bool reading)
{
	for (;;) {
		size_t position = atomic_load(cursor);
		ptrdiff_t ahead = lead(mailbox, position, reading);

		if (ahead < 0)
			return NULL;
		if (!ahead && atomic_compare_exchange_weak(cursor, &position, position + 1))
			return slot_at(mailbox, position)->body;
	}
}

void *weft_mailbox_to_write(struct weft_mailbox *mailbox)
{
	return take(mailbox, &mailbox->written, false);
}

void *weft_mailbox_to_read(struct weft_mailbox *mailbox)
{
	return take(mailbox, &mailbox->read, true);
}

/* Sequentially consistent, because callers go on to ask whether the other side sleeps. */
void weft_mailbox_pass(void *slot)
{
	atomic_fetch_add(&weft_container_of(slot, struct slot, body)->turn, 1);
}

bool weft_mailbox_readable(struct weft_mailbox *mailbox)
{
	return lead(mailbox, atomic_load(&mailbox->read), true) >= 0;
}
