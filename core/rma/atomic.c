#include "core/rma/atomic.h"

#include <math.h>
#include <string.h>

union value {
	int32_t i32;
	uint32_t u32;
	int64_t i64;
	uint64_t u64;
	float f32;
	double f64;
};

static bool is_less(uint8_t type, union value a, union value b)
{
	switch (type) {
	case WEFT_INT32:
		return a.i32 < b.i32;
	case WEFT_UINT32:
		return a.u32 < b.u32;
	case WEFT_INT64:
		return a.i64 < b.i64;
	case WEFT_UINT64:
		return a.u64 < b.u64;
	case WEFT_FLOAT:
		return isless(a.f32, b.f32);
	default:
		return isless(a.f64, b.f64);
	}
}

/* The operations that the CPU has no instruction for. A NaN neither wins nor is replaced. */
static union value combine(struct weft_atomic_code code, union value old, union value operand,
			   union value mask)
{
	if (code.op == WEFT_ATOMIC_MASKED_SWAP)
		return (union value){.u64 = (old.u64 & ~mask.u64) | (operand.u64 & mask.u64)};
	if (code.op == WEFT_ATOMIC_MIN)
		return is_less(code.type, operand, old) ? operand : old;
	if (code.op == WEFT_ATOMIC_MAX)
		return is_less(code.type, old, operand) ? operand : old;
	if (code.type == WEFT_FLOAT)
		old.f32 += operand.f32;
	else
		old.f64 += operand.f64;
	return old;
}

#define ORDER __ATOMIC_SEQ_CST

/* Calls a builtin on whichever width @wide says. */
#define ON_WORD(builtin, operand)                                                                  \
	(wide ? (union value){.u64 = builtin((uint64_t *)target, (operand).u64, ORDER)}            \
	      : (union value){.u32 = builtin((uint32_t *)target, (operand).u32, ORDER)})

static union value load(void *target, bool wide)
{
	return wide ? (union value){.u64 = __atomic_load_n((uint64_t *)target, ORDER)}
		    : (union value){.u32 = __atomic_load_n((uint32_t *)target, ORDER)};
}

/* Leaves in *@old what was there. */
static bool swap_if(void *target, bool wide, union value *old, union value new)
{
	return wide ? __atomic_compare_exchange_n((uint64_t *)target, &old->u64, new.u64, false,
						  ORDER, ORDER)
		    : __atomic_compare_exchange_n((uint32_t *)target, &old->u32, new.u32, false,
						  ORDER, ORDER);
}

WEFT_INLINE union value apply_one(struct weft_atomic_code code, void *target, bool wide,
				  union value operand, union value compare)
{
	switch (code.op) {
	case WEFT_ATOMIC_AND:
		return ON_WORD(__atomic_fetch_and, operand);
	case WEFT_ATOMIC_OR:
		return ON_WORD(__atomic_fetch_or, operand);
	case WEFT_ATOMIC_XOR:
		return ON_WORD(__atomic_fetch_xor, operand);
	case WEFT_ATOMIC_SWAP:
		return ON_WORD(__atomic_exchange_n, operand);
	case WEFT_ATOMIC_READ:
		return load(target, wide);
	case WEFT_ATOMIC_COMPARE_SWAP:
		swap_if(target, wide, &compare, operand);
		return compare;
	default:
		break;
	}
	if (code.op == WEFT_ATOMIC_ADD && code.type < WEFT_FLOAT)
		return ON_WORD(__atomic_fetch_add, operand);
	union value old = load(target, wide);

	while (!swap_if(target, wide, &old, combine(code, old, operand, compare)))
		continue;
	return old;
}

WEFT_INLINE void apply_all(struct weft_atomic_code code, size_t width, char *target,
			   const char *operands, const char *compares, char *results, size_t length)
{
	size_t inputs = weft_atomic_inputs(code.op);

	for (size_t at = 0; at < length; at += width) {
		union value operand = {.u64 = 0}, compare = {.u64 = 0};

		if (inputs > 0)
			memcpy(&operand, operands + at, width);
		if (inputs > 1)
			memcpy(&compare, compares + at, width);
		union value old = apply_one(code, target + at, width == 8, operand, compare);

		if (results)
			memcpy(results + at, &old, width);
	}
}

void weft_atomic_apply(struct weft_atomic_code code, void *target, const void *operand,
		       const void *compare, void *result, size_t length)
{
	if (weft_atomic_width(code.type) == 8)
		apply_all(code, 8, target, operand, compare, result, length);
	else
		apply_all(code, 4, target, operand, compare, result, length);
}
