/* A host that forbids io_uring. */
#include <sys/resource.h>
#include <sys/syscall.h>

#include "ranks.h"

static void refuse_uring(struct rank *me)
{
	static const int calls[] = {SYS_io_uring_setup, SYS_io_uring_setup, SYS_io_uring_enter};
	static const int codes[] = {EPERM, ENOMEM, ENOSYS};

	refuse_system_call(calls[me->id], codes[me->id]);
	add_setting(me, "backend=auto; log=info");
}

RANKS_TEST(epoll_takes_over_when_io_uring_is_refused_and_says_so, .ranks = 3,
	   .before_open = refuse_uring)
{
	struct weft_reactor_info info;
	struct weft_reactor *reactor;

	check_ok(weft_reactor_query(me->reactor, &info));
	check_text(info.backend, "epoll");
	check_mentions(info.backend_reason, me->id == 1 ? "ulimit -l" : "io_uring is refused");
	check_mentions(me->log, "using epoll");
	check(weft_reactor_open(&(struct weft_reactor_opts){.settings = "backend=io_uring"},
				&reactor) < 0);
	check_mentions(weft_last_error(), "io_uring is refused");
	shake_hands(me);
}

#ifndef SANITIZED /* A sanitizer needs the call. */
static void refuse_madvise(struct rank *me)
{
	refuse_system_call(SYS_madvise, EPERM);
	add_setting(me, "backend=auto");
}

RANKS_TEST(a_refused_madvise_is_not_blamed_on_io_uring, .before_open = refuse_madvise)
{
	struct weft_reactor_info info;

	check_ok(weft_reactor_query(me->reactor, &info));
	check_text(info.backend, "epoll");
	check_mentions(info.backend_reason, "needs madvise()");
	shake_hands(me);
}
#endif

static void forbid_locked_memory(struct rank *me)
{
	check_ok(setrlimit(RLIMIT_MEMLOCK, &(struct rlimit){0, 0}));
	/* Root is exempt from the limit. */
	if (!geteuid())
		check_ok(seteuid(65534));
	add_setting(me, "backend=auto; single_copy=off");
}

/* Whether rings count against the limit depends on the kernel. */
RANKS_TEST(a_reactor_opens_with_no_locked_memory, .before_open = forbid_locked_memory)
{
	struct weft_reactor_info info;

	check_ok(weft_reactor_query(me->reactor, &info));
	if (!strcmp(info.backend, "epoll"))
		check_mentions(info.backend_reason, "io_uring is refused");
	shake_hands(me);
	if (!getuid())
		check_ok(seteuid(0));
}
