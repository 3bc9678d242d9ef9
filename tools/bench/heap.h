/* What malloc() has handed out. */
#ifndef BENCH_HEAP_H
#define BENCH_HEAP_H

#include <malloc.h>

static inline size_t heap_in_use(void)
{
#if __GLIBC_PREREQ(2, 33)
	struct mallinfo2 heap = mallinfo2();

	return heap.uordblks + heap.hblkhd;
#else
	struct mallinfo heap = mallinfo();

	/* These wrap at 4 GiB. */
	return (size_t)(unsigned)heap.uordblks + (unsigned)heap.hblkhd;
#endif
}

#endif
