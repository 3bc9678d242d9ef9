#include "shm/single_copy.h"

#include <linux/futex.h>
#include <sys/prctl.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "shm/diagnosis.h"

_Static_assert(WEFT_IOV_MAX == WEFT_SHM_IOV_MAX, "a command holds any operation's buffers");
_Static_assert((int)WEFT_SHM_READS == (int)WEFT_COPY_READ &&
		       (int)WEFT_SHM_WRITES == (int)WEFT_COPY_WRITE,
	       "methods are reported as they are");

void weft_shm_allow_ptracer(const struct weft_endpoint *endpoint)
{
	uint64_t choice = endpoint->settings.ptracer;

	if (choice == WEFT_PTRACER_OFF)
		return;
	unsigned long who =
		choice == WEFT_PTRACER_ANY ? PR_SET_PTRACER_ANY : (unsigned long)getppid();

	/* EINVAL: there is no Yama, and so nothing to allow. */
	if (prctl(PR_SET_PTRACER, who, 0, 0, 0) && errno != EINVAL)
		weft_log(&endpoint->scheduler->log, WEFT_LOG_WARN,
			 "WEFT_PTRACER has no effect: PR_SET_PTRACER: %s", strerror(errno));
}

static void publish_methods(struct weft_shm_link *link)
{
	atomic_store_explicit(&link->in->reader_methods, link->methods | WEFT_SHM_PROBED,
			      memory_order_relaxed);
}

uint32_t weft_shm_peer_methods(const struct weft_shm_link *link)
{
	return atomic_load_explicit(&link->out->reader_methods, memory_order_relaxed);
}

static int lose_methods(struct weft_shm_link *link, uint32_t methods)
{
	link->methods &= ~methods;
	publish_methods(link);
	return -EPERM;
}

/* A call to read or to write has just failed. */
static int refused(struct weft_shm_link *link, bool writing)
{
	static atomic_flag warned = ATOMIC_FLAG_INIT;
	int code = errno;
	const char *call = writing ? "process_vm_writev" : "process_vm_readv";
	const char *cause = weft_shm_diagnose(link->pid, writing, code);

	weft_peer_note(link->base.peer, "single copy: %s: %s: %s", call, strerror(code), cause);
	if (!atomic_flag_test_and_set(&warned))
		weft_log(&link->shm->reactor->scheduler.log, WEFT_LOG_WARN,
			 "single copy is refused, so large messages and RMA are slower: %s on "
			 "process %d: %s",
			 call, link->pid, cause);
	return lose_methods(link, writing ? WEFT_SHM_WRITES : link->methods);
}

/* The first entries fetch the peer's cookie, since the pid may be another process's by now. */
static ssize_t read_checked(struct weft_shm_link *link, struct iovec *ours, size_t our_count,
			    struct iovec *theirs, size_t their_count)
{
	uint64_t cookie = ~link->peer_cookie;

	ours[0] = (struct iovec){&cookie, sizeof(cookie)};
	theirs[0] = weft_iovec_in_peer(
		link->peer_segment + offsetof(struct weft_shm_segment, cookie), sizeof(cookie));
	ssize_t copied =
		process_vm_readv(link->pid, ours, 1 + our_count, theirs, 1 + their_count, 0);

	ours[0].iov_base = NULL;
	if (copied < 0 && errno != ESRCH && errno != EFAULT)
		return refused(link, false);
	/* The peer is on its way out, and its socket is about to say so. */
	if (cookie != link->peer_cookie)
		return lose_methods(link, link->methods);
	return copied - (ssize_t)sizeof(cookie);
}

ssize_t weft_shm_copy_lists(struct weft_shm_link *link, enum weft_shm_method method,
			    struct iovec *ours, size_t our_count, struct iovec *theirs,
			    size_t their_count)
{
	if (method == WEFT_SHM_READS)
		return read_checked(link, ours, our_count, theirs, their_count);
	/* The writes of one pass follow each other closely, so they share a check. */
	ssize_t copied = link->seen_alive ? 0 : read_checked(link, ours, 0, theirs, 0);

	if (copied)
		return copied;
	link->seen_alive = true;
	copied = process_vm_writev(link->pid, ours + 1, our_count, theirs + 1, their_count, 0);
	if (copied >= 0 || errno == EFAULT)
		return copied < 0 ? 0 : copied;
	if (errno == ESRCH)
		return lose_methods(link, link->methods);
	return refused(link, true);
}

/* The kernel compares, so a bad address is no crash. This wakes and moves nobody. */
static bool holds(uint64_t address, uint32_t value)
{
	uint32_t unused = 0;

	return !syscall(SYS_futex, address, FUTEX_CMP_REQUEUE_PRIVATE, 0, 0L, &unused, value);
}

/*
 * Some kernels give a socket's own pid as its peer's. Only if the peer is this process does its own
 * mapping of its segment lie in our memory, besides the one that we have made.
 */
static bool is_this_process(const struct weft_shm_link *link)
{
	uint64_t place = link->peer_segment + offsetof(struct weft_shm_segment, cookie);
	uint32_t halves[2];

	memcpy(halves, &link->peer_cookie, sizeof(halves));
	return link->pid == getpid() && link->peer_segment != (uintptr_t)link->in &&
	       holds(place, halves[0]) && holds(place + sizeof(*halves), halves[1]);
}

void weft_shm_probe(struct weft_shm_link *link)
{
	uint64_t word = 0;
	uint64_t place = link->peer_segment + offsetof(struct weft_shm_segment, probe);
	struct iovec ours[] = {{0}, {&word, sizeof(word)}};
	struct iovec theirs[] = {{0}, weft_iovec_in_peer(place, sizeof(word))};

	link->is_this_process = is_this_process(link);
	link->methods = WEFT_SHM_READS | WEFT_SHM_WRITES;
	if (!link->shm->transport.endpoint->settings.single_copy) {
		weft_peer_note(link->base.peer, "single copy: the single_copy setting is off");
		link->methods = 0;
	} else if (!link->pid) {
		weft_peer_note(link->base.peer, "single copy: the peer is in another pid namespace "
						"(share one, or " WEFT_SHM_USE_HEAP ")");
		link->methods = 0;
	} else if (link->pid == getpid() && link->peer_segment == (uintptr_t)link->in) {
		/* The pid is wrong, and our own mapping would pass the check of the cookie. */
		link->methods = 0;
	} else if (weft_shm_copy_lists(link, WEFT_SHM_WRITES, ours, 1, theirs, 1) != sizeof(word)) {
		link->methods &= ~(uint32_t)WEFT_SHM_WRITES;
	}
	if (!link->methods && link->pid == getpid() && !link->is_this_process)
		weft_peer_note(link->base.peer,
			       "single copy: this kernel does not tell its pid (" WEFT_SHM_USE_HEAP
			       ")");
	publish_methods(link);
}

/* Returns how many buffers it has described, or 0 if the peer's are too short. */
static size_t slice_in_peer(const struct weft_shm_buffers *remote, struct weft_shm_slice slice,
			    struct iovec *out)
{
	struct iovec all[WEFT_IOV_MAX];
	size_t count = weft_min(remote->count, WEFT_IOV_MAX), bytes = 0;

	for (size_t i = 0; i < count; i++)
		all[i] = weft_iovec_in_peer(remote->at[i].address, remote->at[i].length);
	count = weft_iov_slice((struct weft_iov){all, count}, slice.offset, slice.length, out);
	for (size_t i = 0; i < count; i++)
		bytes += out[i].iov_len;
	return bytes == slice.length ? count : 0;
}

int weft_shm_single_copy(struct weft_shm_link *link, enum weft_shm_method method,
			 const struct weft_shm_slice *slices, size_t count)
{
	struct iovec ours[1 + WEFT_SHM_BATCH_MAX * WEFT_IOV_MAX], theirs[WEFT_COUNT(ours)];
	size_t our_count = 1, their_count = 1, length = 0;

	if (!(link->methods & method))
		return -EPERM;
	for (const struct weft_shm_slice *slice = slices; slice < slices + count; slice++) {
		size_t added = slice_in_peer(method == WEFT_SHM_WRITES ? &slice->command->target
								       : &slice->command->source,
					     *slice, theirs + their_count);

		if (!added)
			return -EFAULT;
		their_count += added;
		our_count += weft_iov_slice(weft_op_iov(slice->op), slice->offset, slice->length,
					    ours + our_count);
		length += slice->length;
	}
	ssize_t copied =
		weft_shm_copy_lists(link, method, ours, our_count - 1, theirs, their_count - 1);

	return copied < 0 ? (int)copied : (size_t)copied == length ? 0 : -EFAULT;
}
