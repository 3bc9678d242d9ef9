/* Telling a bad buffer from one that the kernel merely cannot pin. */
#include "shm/soundness.h"

#include <errno.h>
#include <unistd.h>

#define PROBES_MAX 64
#define PROBE_STRIDE (4 * WEFT_KIB)

/* The kernel pins only the remote side of a copy, and touches the local side as the CPU would. */
static bool bytes_are_sound(const struct iovec *bytes, size_t count, bool writing)
{
	char scratch[PROBES_MAX] = {0};
	ssize_t copied = (writing ? process_vm_readv : process_vm_writev)(
		getpid(), bytes, count, &(struct iovec){scratch, count}, 1, 0);

	return copied < 0 ? errno != EFAULT : (size_t)copied == count;
}

static bool are_sound(struct weft_iov iov, size_t offset, size_t length, size_t stride,
		      bool writing)
{
	struct iovec pieces[WEFT_IOV_MAX], bytes[PROBES_MAX];
	size_t piece_count = weft_iov_slice(iov, offset, length, pieces), count = 0;

	for (const struct iovec *piece = pieces; piece < pieces + piece_count; piece++) {
		for (size_t at = 0; piece->iov_len && at < piece->iov_len + stride; at += stride) {
			bytes[count++] = (struct iovec){
				(char *)piece->iov_base + weft_min(at, piece->iov_len - 1), 1};
			if (count == PROBES_MAX && !bytes_are_sound(bytes, count, writing))
				return false;
			count %= PROBES_MAX;
		}
	}
	return !count || bytes_are_sound(bytes, count, writing);
}

bool weft_shm_pages_are_sound(struct weft_iov iov, size_t offset, size_t length, bool writing)
{
	return are_sound(iov, offset, length, PROBE_STRIDE, writing);
}

bool weft_shm_ends_are_sound(struct weft_iov iov, size_t length, bool writing)
{
	return are_sound(iov, 0, length, length, writing);
}
