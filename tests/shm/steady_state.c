/* Small messages in a steady state: no allocation, no lock and no system call. */
#include <dlfcn.h>
#include <pthread.h>
#include <seccomp.h>
#include <signal.h>
#include <sys/syscall.h>
#include <time.h>

#include "ranks.h"

#ifdef SANITIZED

TEST(small_messages_cost_no_allocation_lock_or_system_call)
{
	print_message(
		"skipped: the sanitizer has the allocator, and makes system calls of its own\n");
	skip();
}

#else

#define WINDOW 32
#define ROUNDS 2000

static volatile unsigned allocations, locks, system_calls;

/* These stand in front of the C library's, for the library under test too. */
#define COUNTED(counter, type, name, parameters, arguments)                                        \
	type name parameters                                                                       \
	{                                                                                          \
		static __typeof__(&(name)) real;                                                   \
		if (!real)                                                                         \
			*(void **)&real = dlsym(RTLD_NEXT, #name);                                 \
		(counter)++;                                                                       \
		return real arguments;                                                             \
	}

COUNTED(allocations, void *, malloc, (size_t size), (size))
COUNTED(allocations, void *, calloc, (size_t nmemb, size_t size), (nmemb, size))
COUNTED(allocations, void *, realloc, (void *ptr, size_t size), (ptr, size))
COUNTED(allocations, void *, reallocarray, (void *ptr, size_t nmemb, size_t size),
	(ptr, nmemb, size))
COUNTED(allocations, void *, aligned_alloc, (size_t alignment, size_t size), (alignment, size))
COUNTED(locks, int, pthread_mutex_lock, (pthread_mutex_t * mutex), (mutex))

static void count_call(int signal)
{
	(void)signal;
	system_calls++;
}

/*
 * From here on, a system call is counted instead of made. The clock may need one on some hosts, and
 * the epoll back end looks at its descriptors by the clock, not for each message.
 */
static void trap_system_calls(bool epoll)
{
	static const int allowed[] = {SYS_exit_group, SYS_rt_sigreturn, SYS_clock_gettime,
				      SYS_sched_yield};
	scmp_filter_ctx filter = seccomp_init(SCMP_ACT_TRAP);

	signal(SIGSYS, count_call);
	for (size_t i = 0; i < COUNT(allowed); i++)
		check_ok(seccomp_rule_add(filter, SCMP_ACT_ALLOW, allowed[i], 0));
	check_ok(seccomp_rule_add(filter, SCMP_ACT_ALLOW, SYS_write, 1,
				  SCMP_A0(SCMP_CMP_EQ, STDERR_FILENO)));
	if (epoll) {
		check_ok(seccomp_rule_add(filter, SCMP_ACT_ALLOW, SCMP_SYS(epoll_wait), 0));
		check_ok(seccomp_rule_add(filter, SCMP_ACT_ALLOW, SCMP_SYS(epoll_pwait), 0));
	}
	check_ok(seccomp_load(filter));
}

static void poll_for(struct rank *me, struct op *op)
{
	for (int polls = 1; !op->finished; polls++) {
		pump(me, 0);
		if (polls % 1000 == 0)
			sched_yield();
	}
	check_ok(op->done.status);
}

/* Expected and unexpected, in and out of order, inline and inject. */
static void exchange(struct rank *me, int rounds)
{
	static char out[SMALL], in[WINDOW][SMALL];
	struct op sends[WINDOW], receives[WINDOW];

	for (int round = 0; round < rounds; round++) {
		for (uint64_t tag = 0; tag < WINDOW; tag++)
			post_send(me, &sends[tag], (struct weft_msg){.peer = me->other, .tag = tag},
				  out, tag % 2 ? 8 : SMALL);
		for (uint64_t i = 0; i < WINDOW; i++) {
			uint64_t tag = round % 2 ? i : WINDOW - 1 - i;

			post_recv(me, &receives[tag],
				  (struct weft_msg){.peer = me->other, .tag = tag}, in[tag], SMALL);
			if (!i && round % 3)
				poll_for(me, &receives[tag]);
		}
		for (int i = 0; i < WINDOW; i++) {
			poll_for(me, &sends[i]);
			poll_for(me, &receives[i]);
		}
	}
}

/* With TCP open too. */
RANKS_TEST(small_messages_cost_no_allocation_lock_or_system_call, .settings = "transports=shm,tcp")
{
	struct weft_reactor_info info;

	check_ok(weft_reactor_query(me->reactor, &info));
	exchange(me, ROUNDS);
	check(allocations && locks);
	trap_system_calls(!strcmp(info.backend, "epoll"));
	allocations = locks = 0;
	exchange(me, ROUNDS);
	/* A pool may still meet a new high-water mark: far fewer times than there are messages. */
	check(allocations <= 4 * WINDOW);
	check_equal(locks, 0);
	check_equal(system_calls, 0);
	/* Neither may leave, which the other would hear of, before both have counted. */
	exchange(me, 1);
	_exit(0);
}

#endif
