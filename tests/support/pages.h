/* Batches of scattered pages, for tests of RMA. Page i of a batch has the pattern i + 1. */
#ifndef TESTS_PAGES_H
#define TESTS_PAGES_H

#include "access.h"

/* Each side's pool has twice as many pages as the batch, so that every other one is left alone. */
struct pages {
	struct weft_batch_opts opts;
	uint32_t *numbers[2]; /* The initiator's, and the target's. */
	char *pool;           /* The initiator's. */
	struct target target;
};

/* All ranks call these. The source's pages are filled. @count is a power of two. */
struct pages open_pages(struct rank *me, size_t count, size_t page_size, bool writing);
void close_pages(struct rank *me, struct pages *pages);

/* Checks that the post is accepted. */
void post_batch(struct rank *me, struct op *op, const struct target *target, struct weft_rma rma,
		const struct weft_batch_opts *opts, bool writing);

/* How many pages of the batch are whole at the target, or else at the initiator. */
size_t pages_landed(const struct pages *pages, bool at_target);
/* Checks that all are, and that the others are blank. */
void check_pages(const struct pages *pages, bool at_target);

#endif
