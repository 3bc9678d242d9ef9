/* Copying to, from and between lists of buffers. */
#ifndef WEFT_CORE_BASE_IOV_H
#define WEFT_CORE_BASE_IOV_H

#include <string.h>

#include "core/base/base.h"

struct weft_iov {
	const struct iovec *at;
	size_t count; /* If it is 0 and there are bytes, `at` has a struct weft_packer. */
};

/* Only gathering and scattering reach such bytes. */
static inline bool weft_iov_is_packed(struct weft_iov iov)
{
	return !iov.count && iov.at;
}

/* An address in another process, which only the kernel follows. */
static inline struct iovec weft_iovec_in_peer(uint64_t address, size_t length)
{
	// NOLINTNEXTLINE(performance-no-int-to-ptr)
	return (struct iovec){(void *)(uintptr_t)address, length};
}

/* glibc copies up to this much without `rep movsb`. */
#define WEFT_COPY_PIECE (2 * WEFT_KIB)

void weft_copy_long(void *to, const void *from, size_t length);

/* memmove(), for payloads. */
WEFT_INLINE void weft_copy_bytes(void *to, const void *from, size_t length)
{
	if (length <= WEFT_COPY_PIECE)
		memmove(to, from, length);
	else
		weft_copy_long(to, from, length);
}

/* Describes @length bytes from @offset in @out, which has room for as many buffers as @iov. */
size_t weft_iov_slice(struct weft_iov iov, size_t offset, size_t length, struct iovec *out);

void weft_iov_gather_pieces(void *to, struct weft_iov from, size_t offset, size_t length);
void weft_iov_scatter_pieces(struct weft_iov to, size_t offset, const void *from, size_t length);

/* Are the bytes, of which there are some, all in the first buffer? */
static inline bool weft_iov_is_flat(struct weft_iov iov, size_t offset, size_t length)
{
	return likely(length && iov.count && offset + length <= iov.at->iov_len);
}

static inline void weft_iov_gather(void *to, struct weft_iov from, size_t offset, size_t length)
{
	if (weft_iov_is_flat(from, offset, length))
		weft_copy_bytes(to, (const char *)from.at->iov_base + offset, length);
	else
		weft_iov_gather_pieces(to, from, offset, length);
}

static inline void weft_iov_scatter(struct weft_iov to, size_t offset, const void *from,
				    size_t length)
{
	if (weft_iov_is_flat(to, offset, length))
		weft_copy_bytes((char *)to.at->iov_base + offset, from, length);
	else
		weft_iov_scatter_pieces(to, offset, from, length);
}

void weft_iov_copy(struct weft_iov to, struct weft_iov from, size_t length);

#define WEFT_COPY_SMALL_MAX 64

/* Two overlapping moves are cheaper than a call to memcpy. */
WEFT_INLINE void weft_copy_ends(char *to, const char *from, size_t length, size_t width)
{
	char head[16], tail[16];

	memcpy(head, from, width);
	memcpy(tail, from + length - width, width);
	memcpy(to, head, width);
	memcpy(to + length - width, tail, width);
}

/* @length is at most WEFT_COPY_SMALL_MAX. It loads all before it stores, like memmove(). */
WEFT_INLINE void weft_copy_small(void *destination, const void *source, size_t length)
{
	char *to = destination;
	const char *from = source;

	if (likely(length - 8 <= 8)) {
		weft_copy_ends(to, from, length, 8);
	} else if (length > 32) {
		/* In halves, since the compiler would keep 32 bytes on the stack. */
		char second[16], third[16];

		memcpy(second, from + 16, 16);
		memcpy(third, from + length - 32, 16);
		weft_copy_ends(to, from, length, 16);
		memcpy(to + 16, second, 16);
		memcpy(to + length - 32, third, 16);
	} else if (length > 16) {
		weft_copy_ends(to, from, length, 16);
	} else if (length >= 4) {
		weft_copy_ends(to, from, length, 4);
	} else if (length) {
		char middle = from[length / 2];

		weft_copy_ends(to, from, length, 1);
		to[length / 2] = middle;
	}
}

WEFT_INLINE void weft_copy_any(void *to, const void *from, size_t length)
{
	if (likely(length <= WEFT_COPY_SMALL_MAX))
		weft_copy_small(to, from, length);
	else
		weft_copy_bytes(to, from, length);
}

#endif
