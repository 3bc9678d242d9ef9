/* Buffers with guards on both sides, for writes that no sanitizer sees: a kernel's, or a peer's. */
#ifndef TESTS_RUBBISH_GUARDED_H
#define TESTS_RUBBISH_GUARDED_H

#include "test.h"

#define GUARD ((size_t)64)

struct guarded {
	char *bytes; /* Blank at first. */
	size_t size;
	bool mappable;
};

static inline struct guarded guarded_make(size_t size, bool mappable)
{
	void *all = NULL;

	if (mappable)
		check_ok(weft_mem_alloc(size + 2 * GUARD, &all));
	else
		check(all = malloc(size + 2 * GUARD));
	memset(all, 0xee, size + 2 * GUARD);
	return (struct guarded){(char *)all + GUARD, size, mappable};
}

static inline void guarded_free(struct guarded *buffer)
{
	char *all = buffer->bytes - GUARD;

	check(is_blank(all, GUARD) && is_blank(buffer->bytes + buffer->size, GUARD));
	if (buffer->mappable)
		check_ok(weft_mem_free(all));
	else
		free(all);
	buffer->bytes = NULL;
}

#endif
