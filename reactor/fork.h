/*
 * Everything of weft's that a forked child would keep alive. The child closes the descriptors,
 * lacks the mappings, and finds WEFT_ALERT_FORKED in every reactor.
 */
#ifndef WEFT_REACTOR_FORK_H
#define WEFT_REACTOR_FORK_H

#include "core/scheduler.h"
#include "reactor/standard_fds.h"

/* No thread forks between these two. They keep errno. */
void weft_fork_lock(void);
void weft_fork_unlock(void);
/* For a destructor: takes the lock only if that needs no wait, and no reactor is open. */
bool weft_fork_lock_if_idle(void);

/*
 * With the lock held. Returns @fd, or a duplicate that replaces it if it is below 3. Passes on a
 * negative @fd; closes @fd and sets errno if it cannot keep it.
 */
int weft_fd_track(int fd);
void weft_fd_untrack(int fd);

/* Makes a descriptor by @call, which follows the errno convention. */
#define WEFT_FD_OPEN(call)                                                                         \
	({                                                                                         \
		weft_standard_fds_reserve();                                                       \
		weft_fork_lock();                                                                  \
		int fd_ = weft_fd_track(call);                                                     \
		weft_fork_unlock();                                                                \
		weft_standard_fds_release();                                                       \
		fd_;                                                                               \
	})

/* Closes *@fd unless it is negative, and makes it so. */
void weft_fd_close(int *fd);

/*
 * Maps a shared file, or new memory if @fd is negative, over what is at @place unless that is NULL.
 * Returns NULL with errno set.
 */
void *weft_map_shared_at(void *place, int fd, uint64_t offset, size_t size);
void *weft_map_private_at(void *place, int fd, uint64_t offset, size_t size);

static inline void *weft_map_shared(int fd, size_t size)
{
	return weft_map_shared_at(NULL, fd, 0, size);
}

struct weft_fork_guard {
	struct weft_list link;
	struct weft_scheduler *scheduler;
};

void weft_fork_guard_add(struct weft_fork_guard *guard, struct weft_scheduler *scheduler);
void weft_fork_guard_remove(struct weft_fork_guard *guard);

/* Differs between a process and its forked children. */
unsigned weft_fork_generation(void);

static inline int weft_fail_forked(void)
{
	return weft_fail(-EBADF, "the handle was inherited through fork; open a new one");
}

#endif
