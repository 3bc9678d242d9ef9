#include "core/base/blocks.h"

#include <stdlib.h>

#ifdef __SANITIZE_ADDRESS__
#include <sanitizer/asan_interface.h>
#else
#define ASAN_POISON_MEMORY_REGION(start, size) ((void)0)
#define ASAN_UNPOISON_MEMORY_REGION(start, size) ((void)0)
#endif

#define SMALLEST_SHIFT 6
#define KEPT_PER_CLASS (2 * WEFT_MIB)

_Static_assert(1 << (SMALLEST_SHIFT + WEFT_BLOCK_CLASSES - 1) == WEFT_BLOCK_MAX &&
		       WEFT_BLOCK_MAX >= WEFT_ACTIVE_MAX,
	       "the largest block holds an active message");

static unsigned class_of(size_t payload)
{
	if (payload <= 1 << SMALLEST_SHIFT)
		return 0;
	return 64 - SMALLEST_SHIFT - (unsigned)__builtin_clzll(payload - 1);
}

size_t weft_block_size(size_t payload)
{
	return WEFT_BLOCK_HEADROOM + ((size_t)1 << (SMALLEST_SHIFT + class_of(payload)));
}

void *weft_block_get(struct weft_blocks *blocks, size_t payload)
{
	size_t size = weft_block_size(payload);

	if (!blocks || !blocks->classes[class_of(payload)].first)
		return malloc(size);
	struct weft_block_class *kept = &blocks->classes[class_of(payload)];
	void **block = kept->first;

	ASAN_UNPOISON_MEMORY_REGION(block, size);
	kept->first = *block;
	__builtin_prefetch(kept->first, 1);
	kept->bytes -= size;
	return block;
}

void weft_block_put(struct weft_blocks *blocks, void *block, size_t payload)
{
	size_t size = weft_block_size(payload);

	if (!blocks || blocks->classes[class_of(payload)].bytes >= KEPT_PER_CLASS) {
		free(block);
		return;
	}
	struct weft_block_class *kept = &blocks->classes[class_of(payload)];

	*(void **)block = kept->first;
	kept->first = block;
	kept->bytes += size;
	ASAN_POISON_MEMORY_REGION((void **)block + 1, size - sizeof(void *));
}

void weft_blocks_fini(struct weft_blocks *blocks)
{
	for (unsigned i = 0; i < WEFT_BLOCK_CLASSES; i++)
		while (blocks->classes[i].first)
			free(weft_block_get(blocks, (size_t)1 << (SMALLEST_SHIFT + i)));
}
