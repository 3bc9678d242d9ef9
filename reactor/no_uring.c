/* Takes the place of the io_uring back end in a build without liburing. */
#include "reactor/backend.h"
#include "reactor/intake.h"

static int refuse(struct weft_reactor *reactor)
{
	(void)reactor;
	return weft_fail_plain(-ENOSYS,
			       "this library was built without io_uring (Meson's option io_uring)");
}

const struct weft_backend weft_backend_uring = {.name = "io_uring", .open = refuse};

/* No intake opens, so the calls that need one are never reached. */
struct weft_intake *weft_intake_open(struct weft_reactor *reactor, struct weft_watch *watch)
{
	(void)reactor, (void)watch;
	return NULL;
}

void weft_intake_close(struct weft_intake *intake)
{
	(void)intake;
}

bool weft_intake_start(struct weft_intake *intake)
{
	(void)intake;
	return false;
}

void weft_intake_stop(struct weft_intake *intake)
{
	(void)intake;
}

bool weft_intake_has_news(const struct weft_intake *intake)
{
	(void)intake;
	return false;
}

bool weft_intake_holds_socket(const struct weft_intake *intake)
{
	(void)intake;
	return false;
}

ssize_t weft_intake_read(struct weft_intake *intake, void *to, size_t size)
{
	(void)intake, (void)to, (void)size;
	errno = ENOSYS;
	return -1;
}
