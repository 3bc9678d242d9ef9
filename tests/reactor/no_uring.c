/* A build without liburing. */
#include "ranks.h"

RANKS_TEST(epoll_is_used_and_asking_for_io_uring_fails, .settings = "backend=auto; transports=tcp")
{
	struct weft_reactor_opts demanding = {.settings = "backend=io_uring"};
	struct weft_reactor_info info;
	struct weft_reactor *reactor;

	check_ok(weft_reactor_query(me->reactor, &info));
	check_text(info.backend, "epoll");
	check_mentions(info.backend_reason, "built without io_uring");
	check_text(me->log, "");
	check_refused(weft_reactor_open(&demanding, &reactor), -ENOSYS, "built without io_uring");
	shake_hands(me);
}
