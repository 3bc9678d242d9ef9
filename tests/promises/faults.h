/* Stands between the library and what it asks of the system, by the linker's --wrap. */
#ifndef TESTS_FAULTS_H
#define TESTS_FAULTS_H

#include <stdint.h>

enum fault_kind {
	FAULT_NONE,
	FAULT_ALLOCATION,
	FAULT_SYSTEM_CALL
};

/* Calls of one kind are counted from 0. */
extern struct faults {
	enum fault_kind kind;
	uint64_t first, count; /* These fail. */
	uint64_t calls;
	const char *failed; /* The first that did. */
	int codes[3];       /* The errnos of the first few. */
} faults;

#endif
