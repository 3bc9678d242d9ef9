/* The CPU atomics that every path ends in. */
#ifndef WEFT_CORE_RMA_ATOMIC_H
#define WEFT_CORE_RMA_ATOMIC_H

#include "core/op.h"

static inline size_t weft_atomic_width(uint32_t type)
{
	return type == WEFT_INT32 || type == WEFT_UINT32 || type == WEFT_FLOAT ? 4 : 8;
}

/* Returns 0, -EINVAL for unknown numbers, or -EOPNOTSUPP if the type lacks the operation. */
static inline int weft_atomic_validate(uint32_t op, uint32_t type)
{
	if (op > WEFT_ATOMIC_MASKED_SWAP || type > WEFT_DOUBLE)
		return -EINVAL;
	bool on_bits = op == WEFT_ATOMIC_AND || op == WEFT_ATOMIC_OR || op == WEFT_ATOMIC_XOR ||
		       op >= WEFT_ATOMIC_COMPARE_SWAP;

	return on_bits && type >= WEFT_FLOAT ? -EOPNOTSUPP : 0;
}

/* How many arrays an operation takes in: the operands, and then what it compares with, or its
 * masks. */
static inline size_t weft_atomic_inputs(uint32_t op)
{
	if (op == WEFT_ATOMIC_READ)
		return 0;
	return op >= WEFT_ATOMIC_COMPARE_SWAP ? 2 : 1;
}

static inline uint32_t weft_atomic_rights(uint32_t op, bool fetches)
{
	if (op == WEFT_ATOMIC_READ)
		return WEFT_REGION_READ;
	return fetches ? WEFT_REGION_READ | WEFT_REGION_WRITE : WEFT_REGION_WRITE;
}

/* On @length bytes. Only @target need be aligned, and @result may be NULL. */
void weft_atomic_apply(struct weft_atomic_code code, void *target, const void *operand,
		       const void *compare, void *result, size_t length);

#endif
