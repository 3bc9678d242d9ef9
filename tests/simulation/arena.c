#include "arena.h"

#include <sanitizer/asan_interface.h>

#define SIZE (192 * MIB)
#define LOW (32 * MIB)
#define GAP 16

static _Alignas(64) char arena[SIZE];
static size_t used;

char *arena_take(size_t size)
{
	char *buffer = arena + used;

	used += weft_round_up(size, 8) + GAP;
	insist(used <= SIZE, "the arena is too small");
	ASAN_POISON_MEMORY_REGION(buffer + size, (size_t)(arena + used - buffer) - size);
	return buffer;
}

void arena_give(char *buffer, size_t size)
{
	memset(buffer, 0, size);
	ASAN_POISON_MEMORY_REGION(buffer, size);
}

bool arena_is_low(void)
{
	return used > LOW;
}

bool is_all(const char *buffer, size_t size, char byte)
{
	return !size || (*buffer == byte && !memcmp(buffer, buffer + 1, size - 1));
}

void arena_reset(void)
{
	ASAN_UNPOISON_MEMORY_REGION(arena, used);
	insist(is_all(arena, used, 0), "memory was written outside a buffer, or after its end");
	used = 0;
}

static uint64_t word_at(uint64_t id, size_t offset)
{
	return id + offset * (id | 1) * 0x9e3779b97f4a7c15;
}

void stamp_bytes(char *buffer, size_t size, uint64_t id)
{
	size_t whole = size & ~(size_t)7;

	for (size_t at = 0; at < whole; at += 8)
		memcpy(buffer + at, &(uint64_t){word_at(id, at)}, 8);
	memcpy(buffer + whole, &(uint64_t){word_at(id, whole)}, size - whole);
}

bool has_bytes(const char *buffer, size_t size, uint64_t id)
{
	size_t whole = size & ~(size_t)7;
	uint64_t difference = 0, word;

	for (size_t at = 0; at < whole; at += 8) {
		memcpy(&word, buffer + at, 8);
		difference |= word ^ word_at(id, at);
	}
	return !difference &&
	       !memcmp(buffer + whole, &(uint64_t){word_at(id, whole)}, size - whole);
}

bool has_bytes_or(const char *buffer, size_t size, uint64_t id, char other)
{
	if (is_all(buffer, size, other))
		return true;
	for (size_t at = 0; at < size; at++)
		if (buffer[at] != other &&
		    buffer[at] != (char)(word_at(id, at & ~(size_t)7) >> at % 8 * 8))
			return false;
	return true;
}

uint32_t cut_up(char *buffer, size_t size, struct iovec pieces[WEFT_IOV_MAX])
{
	uint32_t count = one_in(4) ? (uint32_t)ONE_OF(2, 3, 5, WEFT_IOV_MAX) : 1;

	for (uint32_t i = 0; i < count; i++) {
		pieces[i] = (struct iovec){buffer, i + 1 < count ? below(size / 2 + 1) : size};
		buffer += pieces[i].iov_len;
		size -= pieces[i].iov_len;
	}
	return count;
}
