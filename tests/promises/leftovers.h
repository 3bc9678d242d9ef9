/* What a process could leave behind. The leak sanitizer looks after the heap. */
#ifndef TESTS_LEFTOVERS_H
#define TESTS_LEFTOVERS_H

#include "test.h"

struct holdings {
	int descriptors; /* Not counting one for weft_mem_alloc(), which lasts. */
	int shared_mappings;
};

/* That of weft_mem_alloc(), or -1. */
int heap_descriptor(void);
struct holdings holdings(void);
bool same_holdings(struct holdings before);
void check_holdings(struct holdings before);

/*
 * Moves this process to a mount namespace with an empty /dev/shm of 1 MiB, which is its working
 * and its temporary folder too. Where that is refused, it reports the skip and returns false.
 */
bool enter_private_files(void);
void check_no_files(void);

#endif
