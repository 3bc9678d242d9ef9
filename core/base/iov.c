#include "core/base/iov.h"

/*
 * On AMD's Zen 3, `rep movsb` is 30 times slower if the destination is 1 to 31 bytes past the
 * source, modulo 4 KiB. That is common: large blocks from malloc() start 16 bytes into a page.
 */
void weft_copy_long(void *to, const void *from, size_t length)
{
	uintptr_t distance = (uintptr_t)to - (uintptr_t)from;
	bool is_slow = (distance - 1) % (4 * WEFT_KIB) < 31;

	/* Pieces would overwrite their own source, if that reaches into the destination. */
	if (likely(!is_slow) || distance < length) {
		memmove(to, from, length);
		return;
	}
	for (size_t at = 0; at < length; at += WEFT_COPY_PIECE)
		memmove((char *)to + at, (const char *)from + at,
			weft_min(length - at, WEFT_COPY_PIECE));
}

/* Walks a list of buffers in contiguous pieces. */
struct cursor {
	struct weft_iov rest;
	size_t offset;
	size_t left;
};

static bool next_piece(struct cursor *cursor, struct iovec *piece)
{
	while (cursor->left && cursor->rest.count) {
		struct iovec buffer = *cursor->rest.at;

		cursor->rest.at++;
		cursor->rest.count--;
		if (cursor->offset >= buffer.iov_len) {
			cursor->offset -= buffer.iov_len;
			continue;
		}
		/* As a number: it may be a peer's address, which is NULL or wraps. */
		// NOLINTNEXTLINE(performance-no-int-to-ptr)
		piece->iov_base = (void *)((uintptr_t)buffer.iov_base + cursor->offset);
		piece->iov_len = weft_min(buffer.iov_len - cursor->offset, cursor->left);
		cursor->offset = 0;
		cursor->left -= piece->iov_len;
		return true;
	}
	return false;
}

size_t weft_iov_slice(struct weft_iov iov, size_t offset, size_t length, struct iovec *out)
{
	struct cursor cursor = {iov, offset, length};
	size_t count = 0;

	while (next_piece(&cursor, &out[count]))
		count++;
	return count;
}

static struct weft_packer *packer_of(struct weft_iov iov)
{
	return iov.at->iov_base;
}

void weft_iov_gather_pieces(void *to, struct weft_iov from, size_t offset, size_t length)
{
	struct cursor cursor = {from, offset, length};
	struct iovec piece;

	if (length && weft_iov_is_packed(from))
		packer_of(from)->pack(packer_of(from), offset, to, length);
	for (size_t done = 0; next_piece(&cursor, &piece); done += piece.iov_len)
		weft_copy_bytes((char *)to + done, piece.iov_base, piece.iov_len);
}

void weft_iov_scatter_pieces(struct weft_iov to, size_t offset, const void *from, size_t length)
{
	struct cursor cursor = {to, offset, length};
	struct iovec piece;

	if (length && weft_iov_is_packed(to))
		packer_of(to)->unpack(packer_of(to), offset, from, length);
	for (size_t done = 0; next_piece(&cursor, &piece); done += piece.iov_len)
		weft_copy_bytes(piece.iov_base, (const char *)from + done, piece.iov_len);
}

void weft_iov_copy(struct weft_iov to, struct weft_iov from, size_t length)
{
	struct cursor cursor = {from, 0, length};
	struct iovec piece;

	for (size_t done = 0; next_piece(&cursor, &piece); done += piece.iov_len)
		weft_iov_scatter(to, done, piece.iov_base, piece.iov_len);
}
