/* Holds a rank up in the middle of a copy: the first touch of a page runs a function. */
#ifndef TESTS_SHM_TRAP_H
#define TESTS_SHM_TRAP_H

#include <signal.h>
#include <sys/mman.h>

#include "ranks.h"

static struct {
	struct rank *me;
	char *page;
	void (*meanwhile)(struct rank *me);
} trap;

static inline void spring_trap(int number)
{
	(void)number;
	check_ok(mprotect(trap.page, 1, PROT_READ | PROT_WRITE));
	trap.page = NULL;
	trap.meanwhile(trap.me);
}

/* On the first whole page from @at on. */
static inline void set_trap(struct rank *me, char *at, void (*meanwhile)(struct rank *me))
{
	struct sigaction once = {.sa_handler = spring_trap, .sa_flags = (int)SA_RESETHAND};

	trap.me = me;
	trap.page = at + -(uintptr_t)at % (size_t)sysconf(_SC_PAGESIZE);
	trap.meanwhile = meanwhile;
	check_ok(sigaction(SIGSEGV, &once, NULL));
	check_ok(mprotect(trap.page, 1, PROT_NONE));
}

#endif
