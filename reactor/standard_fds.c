/* A placeholder has O_PATH, so reads and writes fail with EBADF, as on a closed descriptor. */
#include "reactor/standard_fds.h"

#include <fcntl.h>
#include <unistd.h>

#include "reactor/fork.h"

/* Under the fork lock. */
static unsigned reservations;
static bool is_placeholder[STDERR_FILENO + 1];

static void fill_lowest(void)
{
	int fd = open("/", O_PATH | O_CLOEXEC);

	if (fd > STDERR_FILENO)
		close(fd);
	else if (fd >= 0)
		is_placeholder[fd] = true;
}

void weft_standard_fds_reserve(void)
{
	int saved = errno;

	weft_fork_lock();
	reservations++;
	for (int fd = 0; fd <= STDERR_FILENO; fd++)
		if (fcntl(fd, F_GETFD) < 0)
			fill_lowest();
	weft_fork_unlock();
	errno = saved;
}

void weft_standard_fds_forget(void)
{
	for (int fd = 0; fd <= STDERR_FILENO; fd++) {
		int flags = is_placeholder[fd] ? fcntl(fd, F_GETFL) : -1;

		/* The program may have put a file of its own there meanwhile. */
		if (flags >= 0 && (flags & O_PATH))
			close(fd);
		is_placeholder[fd] = false;
	}
	reservations = 0;
}

void weft_standard_fds_release(void)
{
	int saved = errno;

	weft_fork_lock();
	/* There is none in a child that a callback has forked. */
	if (reservations > 1)
		reservations--;
	else
		weft_standard_fds_forget();
	weft_fork_unlock();
	errno = saved;
}
