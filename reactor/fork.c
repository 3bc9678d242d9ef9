#include "reactor/fork.h"

#include <fcntl.h>
#include <pthread.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

#include "core/endpoint.h"

static pthread_once_t once = PTHREAD_ONCE_INIT;
static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static struct weft_list guards = {&guards, &guards};
static bool *tracked; /* By descriptor. */
static size_t tracked_size;
static size_t tracked_count;
static unsigned generation;

static void before_fork(void)
{
	pthread_mutex_lock(&lock);
}

void weft_fork_unlock(void)
{
	pthread_mutex_unlock(&lock);
}

static void free_tracked(void)
{
	free(tracked);
	tracked = NULL;
	tracked_size = tracked_count = 0;
}

static void in_child(void)
{
	for (size_t fd = 0; fd < tracked_size; fd++)
		if (tracked[fd])
			close((int)fd);
	free_tracked();
	weft_standard_fds_forget();
	weft_list_each_entry (struct weft_fork_guard, guard, &guards, link)
		guard->scheduler->alerts = WEFT_ALERT_FORKED;
	weft_endpoints_forget();
	generation++;
	weft_fork_unlock();
}

static void register_handlers(void)
{
	pthread_atfork(before_fork, weft_fork_unlock, in_child);
}

void weft_fork_lock(void)
{
	pthread_once(&once, register_handlers);
	pthread_mutex_lock(&lock);
}

bool weft_fork_lock_if_idle(void)
{
	if (pthread_mutex_trylock(&lock))
		return false;
	if (weft_list_empty(&guards))
		return true;
	weft_fork_unlock();
	return false;
}

unsigned weft_fork_generation(void)
{
	pthread_once(&once, register_handlers);
	return generation;
}

/* For one that was made outside a reservation, or just as the program closed its own. */
static int move_up(int fd)
{
	int higher = fcntl(fd, F_DUPFD_CLOEXEC, STDERR_FILENO + 1);

	close(fd);
	if (higher < 0)
		errno = EMFILE;
	return higher;
}

int weft_fd_track(int fd)
{
	if (fd >= 0 && fd <= STDERR_FILENO)
		fd = move_up(fd);
	if (fd < 0)
		return fd;
	if ((size_t)fd >= tracked_size) {
		size_t size = 2 * (size_t)fd + 64;
		bool *grown = realloc(tracked, size);

		if (!grown) {
			close(fd);
			errno = ENOMEM;
			return -1;
		}
		memset(grown + tracked_size, 0, size - tracked_size);
		tracked = grown;
		tracked_size = size;
	}
	tracked[fd] = true;
	tracked_count++;
	return fd;
}

void weft_fd_untrack(int fd)
{
	tracked[fd] = false;
	if (!--tracked_count)
		free_tracked();
}

void weft_fd_close(int *fd)
{
	if (*fd < 0)
		return;
	weft_fork_lock();
	weft_fd_untrack(*fd);
	close(*fd);
	weft_fork_unlock();
	*fd = -1;
}

static void *map_unforked(void *place, int flags, int fd, uint64_t offset, size_t size)
{
	flags |= (place ? MAP_FIXED : 0) | (fd < 0 ? MAP_ANONYMOUS : 0);
	weft_fork_lock();
	void *map = mmap(place, size, PROT_READ | PROT_WRITE, flags, fd, (off_t)offset);

	if (map != MAP_FAILED)
		madvise(map, size, MADV_DONTFORK);
	weft_fork_unlock();
	return map == MAP_FAILED ? NULL : map;
}

void *weft_map_shared_at(void *place, int fd, uint64_t offset, size_t size)
{
	return map_unforked(place, MAP_SHARED, fd, offset, size);
}

void *weft_map_private_at(void *place, int fd, uint64_t offset, size_t size)
{
	return map_unforked(place, MAP_PRIVATE | MAP_NORESERVE, fd, offset, size);
}

void weft_fork_guard_add(struct weft_fork_guard *guard, struct weft_scheduler *scheduler)
{
	guard->scheduler = scheduler;
	weft_fork_lock();
	weft_list_append(&guards, &guard->link);
	weft_fork_unlock();
}

void weft_fork_guard_remove(struct weft_fork_guard *guard)
{
	weft_fork_lock();
	weft_list_unlink(&guard->link);
	weft_fork_unlock();
}
