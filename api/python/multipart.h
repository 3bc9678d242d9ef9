/*
 * A multipart message is a head with the user's tag. It holds the short parts. Each other part is
 * a message of its own, which is sent before the head. So a part that is missing when the head has
 * come was withdrawn, and nobody waits for it. docs/wire-formats.md has the layout.
 */
#ifndef WEFT_PYTHON_MULTIPART_H
#define WEFT_PYTHON_MULTIPART_H

#include "binding.h"

/* The upper half of a head's immediate data. The lower one is the message's serial. */
#define HEAD_MARK UINT64_C(0xf7706172)
/* In a length: the part is not in the head. */
#define PART_IS_APART (UINT64_C(1) << 63)
/* Longer parts are worth not copying, and can be borrowed. */
#define PART_INSIDE_MAX 16384
/*
 * Between hosts, parts up to this length go before their receive. Many would fill the receiver's
 * budget and so hold their own head back. So among more than a few parts, they stay inside.
 */
#define PART_EAGER_MAX 65536
#define FEW_PARTS 4
#define PART_ALIGNMENT 16

/* The parts that are inside follow, each aligned. */
struct head {
	uint64_t count;
	uint64_t lengths[];
};

static inline uint64_t tag_of_parts(uint32_t serial)
{
	return TAG_MAX + 1 + serial;
}

static inline size_t align_part(size_t offset)
{
	return (offset + PART_ALIGNMENT - 1) & ~(size_t)(PART_ALIGNMENT - 1);
}

static inline size_t size_of_lengths(size_t count)
{
	return sizeof(struct head) + count * sizeof(uint64_t);
}

#endif
