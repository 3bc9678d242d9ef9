#include <errno.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <sys/resource.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "preload.h"

/* Older C libraries lack the names. */
#define POPULATE_READ 22
#define POPULATE_WRITE 23

int pin_pages(uint64_t start, uint64_t length, bool writable)
{
	uint64_t first = start & -(uint64_t)getpagesize(), span = start + length - first;
	int advice = writable ? POPULATE_WRITE : POPULATE_READ;

	/* Before Linux 5.14 all that can be told is whether the range is mapped. */
	if (syscall(SYS_madvise, first, 0, advice))
		return syscall(SYS_msync, first, span, MS_ASYNC) ? -EFAULT : 0;
	return syscall(SYS_madvise, first, span, advice) ? -EFAULT : 0;
}

uint64_t memlock_limit(void)
{
	const char *text = getenv(MEMLOCK_VARIABLE);
	struct rlimit limit;
	uint64_t inherited;

	if (getrlimit(RLIMIT_MEMLOCK, &limit) ||
	    (text && parse_number(text, 0, UINT64_MAX, &inherited) && inherited == limit.rlim_cur))
		return UINT64_MAX;
	return limit.rlim_cur;
}
