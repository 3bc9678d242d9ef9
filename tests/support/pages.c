#include "pages.h"

static char *page_at(const struct pages *pages, bool at_target, size_t number)
{
	return (at_target ? pages->target.memory : pages->pool) + number * pages->opts.page_size;
}

struct pages open_pages(struct rank *me, size_t count, size_t page_size, bool writing)
{
	struct pages pages = {.opts = {count, .pool_size = 2 * count * page_size, page_size}};

	for (int side = 0; side < 2; side++) {
		check(pages.numbers[side] = malloc(count * sizeof(uint32_t)));
		for (size_t i = 0; i < count; i++)
			pages.numbers[side][i] = (uint32_t)(i * (side ? 7919 : 1297) % count * 2);
	}
	pages.opts.local_pages = pages.numbers[0];
	pages.opts.remote_pages = pages.numbers[1];
	pages.opts.pool = pages.pool = is_initiator(me) ? blank(pages.opts.pool_size) : NULL;
	pages.target = open_target(
		me, (struct weft_region_opts){.length = pages.opts.pool_size, .flags = READ_WRITE});
	for (size_t i = 0; i < count && (writing ? is_initiator(me) : is_target(me)); i++)
		fill_pattern(page_at(&pages, !writing, pages.numbers[!writing][i]), page_size,
			     i + 1);
	barrier(me);
	return pages;
}

void close_pages(struct rank *me, struct pages *pages)
{
	close_target(me, &pages->target);
	free(pages->numbers[0]);
	free(pages->numbers[1]);
	free(pages->pool);
}

void post_batch(struct rank *me, struct op *op, const struct target *target, struct weft_rma rma,
		const struct weft_batch_opts *opts, bool writing)
{
	rma.peer = target->peer;
	rma.key = target->key;
	rma.address += target->start;
	rma.context = op;
	*op = (struct op){0};
	check_ok((writing ? weft_write_batch : weft_read_batch)(me->endpoint, &rma, opts));
}

size_t pages_landed(const struct pages *pages, bool at_target)
{
	size_t landed = 0;

	for (size_t i = 0; i < pages->opts.count; i++)
		landed += has_pattern(page_at(pages, at_target, pages->numbers[at_target][i]),
				      pages->opts.page_size, i + 1);
	return landed;
}

void check_pages(const struct pages *pages, bool at_target)
{
	check_equal(pages_landed(pages, at_target), pages->opts.count);
	for (size_t i = 0; i < pages->opts.count; i++)
		check(is_blank(page_at(pages, at_target, 2 * i + 1), pages->opts.page_size));
}
