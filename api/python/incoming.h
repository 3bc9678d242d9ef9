/* A message from its match until Python has it. It outlives a receive that is cancelled. */
#ifndef WEFT_PYTHON_INCOMING_H
#define WEFT_PYTHON_INCOMING_H

#include "binding.h"

enum part_memory {
	PART_OWNED, /* From malloc(). */
	PART_VIEW,  /* Borrowed from its sender. */
	PART_INSIDE /* In the head of its message, or in the buffer of its receive. */
};

struct part {
	struct incoming *message;
	char *data;
	size_t length;
	enum part_memory memory;
	const char *protocol;
};

struct incoming {
	TAILQ_ENTRY(incoming) link;
	LIST_ENTRY(incoming) in_fetching;
	struct endpoint *endpoint;
	struct receive *receive; /* NULL while it is unreceived. */
	struct weft_completion found;
	weft_claim claim; /* Until the fetch begins. */
	unsigned fetches; /* Under way. */
	int status;
	bool borrows;
	bool is_dropped; /* The last fetch frees it. */

	struct part body; /* Or the head of the parts. */
	struct part *parts;
	size_t part_count;
	size_t parts_begun;
};

/* incoming.c. These need the lock. */

bool incoming_is_multipart(const struct incoming *message);
/* Into @buffer, or into new memory if that is NULL. It ends in receive_fetched(). */
void incoming_fetch(struct incoming *message, const struct buffer *buffer, bool borrows);
/* Copies a whole body out of the buffer that it was fetched into. Returns 0 or an error. */
int incoming_move_out(struct incoming *message, const struct buffer *buffer);
int incoming_copy_to(const struct incoming *message, const struct buffer *buffer);
/* For a receive that does not borrow, after one that did was given up. */
int incoming_copy_views(struct incoming *message);
void incoming_cancel(struct incoming *message);
void incoming_drop(struct incoming *message);

/* receive.c */
void receive_fetched(struct incoming *message);

/* message.c. With the GIL: moves the parts into a Message. */
extern PyTypeObject message_type;
PyObject *message_from(struct incoming *incoming);
PyObject *receipt_from(const struct incoming *incoming);

#endif
