#include <stdlib.h>
#include <sys/socket.h>

#include "reactor/backend.h"

#define BYTES_SIZE (256 * WEFT_KIB)

static void flush_batch(struct weft_reactor *reactor, struct weft_list *due)
{
	struct weft_socket_send sends[WEFT_SOCKET_SENDS_MAX];
	struct weft_sender *senders[WEFT_SOCKET_SENDS_MAX];
	size_t count = 0, used = 0;

	while (!weft_list_empty(due) && count < WEFT_COUNT(sends) &&
	       used + WEFT_SOCKET_SEND_MAX <= BYTES_SIZE) {
		struct weft_sender *sender = weft_list_first(due, struct weft_sender, link);

		weft_list_detach(&sender->link);
		sends[count] = (struct weft_socket_send){.bytes = reactor->senders.bytes + used};
		if (sender->fill(sender, &sends[count])) {
			used += sends[count].size;
			senders[count++] = sender;
		}
	}
	/* For one, the plain call is faster. */
	for (size_t i = count > 1 ? reactor->backend->send(reactor, sends, count) : 0; i < count;
	     i++) {
		ssize_t result = send(sends[i].fd, sends[i].bytes, sends[i].size, sends[i].flags);

		sends[i].result = result < 0 ? -errno : result;
	}
	for (size_t i = 0; i < count; i++)
		senders[i]->sent(senders[i], &sends[i]);
}

void weft_senders_flush(struct weft_reactor *reactor)
{
	struct weft_list due;

	weft_task_cancel(&reactor->senders.task);
	weft_list_take(&due, &reactor->senders.due);
	while (!weft_list_empty(&due))
		flush_batch(reactor, &due);
	reactor->senders.recent[0].at = weft_ticks();
}

/* Callbacks are likely to add more, and the turn flushes after them. */
static void flush_unless_callbacks_follow(struct weft_task *task)
{
	struct weft_reactor *reactor = weft_container_of(task, struct weft_reactor, senders.task);

	if (!reactor->scheduler.callbacks.first)
		weft_senders_flush(reactor);
}

void weft_sender_schedule(struct weft_reactor *reactor, struct weft_sender *sender)
{
	weft_list_append_once(&reactor->senders.due, &sender->link);
	weft_task_schedule(&reactor->scheduler, &reactor->senders.task);
}

void weft_senders_note_other(struct weft_senders *senders, const struct weft_sender *sender,
			     uint64_t now)
{
	struct weft_reactor *reactor = weft_container_of(senders, struct weft_reactor, senders);
	bool is_third = sender != senders->recent[1].sender &&
			now - senders->recent[1].at < WEFT_LIVELY_STRIDES * weft_ticks_stride();

	senders->recent[1] = senders->recent[0];
	senders->recent[0].sender = sender;
	if (is_third && reactor->backend->send &&
	    (senders->bytes || (senders->bytes = malloc(BYTES_SIZE))))
		senders->crowded_until = now + WEFT_CROWD_STRIDES * weft_ticks_stride();
}

void weft_senders_init(struct weft_reactor *reactor)
{
	weft_list_init(&reactor->senders.due);
	weft_task_init(&reactor->senders.task, flush_unless_callbacks_follow);
}

void weft_senders_fini(struct weft_reactor *reactor)
{
	free(reactor->senders.bytes);
}
