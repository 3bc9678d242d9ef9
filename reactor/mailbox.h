/* A bounded queue of fixed-size slots between threads. Nobody takes a lock or waits in it. */
#ifndef WEFT_REACTOR_MAILBOX_H
#define WEFT_REACTOR_MAILBOX_H

#include "core/base/base.h"

struct weft_mailbox {
	char *slots;
	size_t stride;
	size_t count;
	char apart_from_writers[WEFT_CACHE_LINE];
	_Atomic size_t written;
	char apart_from_readers[WEFT_CACHE_LINE];
	_Atomic size_t read;
	char apart_from_the_rest[WEFT_CACHE_LINE];
};

/* @count is a power of two. */
int weft_mailbox_init(struct weft_mailbox *mailbox, size_t count, size_t size);
void weft_mailbox_fini(struct weft_mailbox *mailbox);

/* Each returns a slot that is the caller's until weft_mailbox_pass(), or NULL. */
void *weft_mailbox_to_write(struct weft_mailbox *mailbox);
void *weft_mailbox_to_read(struct weft_mailbox *mailbox);
void weft_mailbox_pass(void *slot);

bool weft_mailbox_readable(struct weft_mailbox *mailbox);

#endif
