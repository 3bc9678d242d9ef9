/* Loading rdma-core while the program forks. */
#include <dlfcn.h>
#include <sys/wait.h>

#include "ranks.h"

static int forks;

/* This stands in front of the C library's. A fork here would wait for any lock that weft holds. */
// NOLINTNEXTLINE(readability-inconsistent-declaration-parameter-name)
__attribute__((visibility("default"))) void *dlopen(const char *name, int flags)
{
	void *(*real)(const char *, int), *symbol = dlsym(RTLD_NEXT, "dlopen");

	memcpy(&real, &symbol, sizeof(real));
	if (name && !strcmp(name, "libibverbs.so.1")) {
		pid_t child = fork();

		if (!child)
			_exit(0);
		forks += waitpid(child, NULL, 0) == child;
	}
	return real(name, flags);
}

RANKS_TEST(a_fork_does_not_wait_for_rdma_core_to_load)
{
	check_equal(forks, 1);
	shake_hands(me);
}
