/* Kernels that lack one option of a system call. */
#ifndef TESTS_REFUSALS_H
#define TESTS_REFUSALS_H

#include <seccomp.h>

#include "test.h"

/* From here on, this process's @system_call fails with @code if all the @conditions hold. */
static inline void refuse_where(int system_call, int code, const struct scmp_arg_cmp *conditions,
				unsigned count)
{
	scmp_filter_ctx filter = seccomp_init(SCMP_ACT_ALLOW);

	check(filter);
	check_ok(seccomp_rule_add_array(filter, SCMP_ACT_ERRNO((unsigned)code), system_call, count,
					conditions));
	check_ok(seccomp_load(filter));
	seccomp_release(filter);
}

/* The conditions are made by SCMP_A0() and its kind. */
#define REFUSE_WHERE(system_call, code, ...)                                                       \
	({                                                                                         \
		const struct scmp_arg_cmp conditions_[] = {__VA_ARGS__};                           \
		refuse_where(system_call, code, conditions_, COUNT(conditions_));                  \
	})

#endif
