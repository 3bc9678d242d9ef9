/* Bytes written as pairs of hex digits. Spaces do not count, and "??" is a byte that varies. */
#ifndef TESTS_GOLDEN_HEX_H
#define TESTS_GOLDEN_HEX_H

#include "test.h"

#define ZERO8 " 0000000000000000 "
#define ANY8 " ???????????????? "

struct bytes {
	_Alignas(8) uint8_t at[256];
	bool varies[256];
	size_t size;
};

static inline struct bytes hex(const char *text)
{
	struct bytes bytes = {0};

	for (; *(text += strspn(text, " ")); text += 2, bytes.size++) {
		check(bytes.size < sizeof(bytes.at) && strspn(text, "0123456789abcdef?") >= 2);
		bytes.varies[bytes.size] = *text == '?';
		bytes.at[bytes.size] = (uint8_t)strtoul((char[]){text[0], text[1], 0}, NULL, 16);
	}
	return bytes;
}

static inline void check_bytes(const void *got, const char *wanted)
{
	struct bytes bytes = hex(wanted);

	for (size_t i = 0; i < bytes.size; i++)
		if (!bytes.varies[i] && ((const uint8_t *)got)[i] != bytes.at[i])
			test_fail(__FILE__, __LINE__, "byte %zu is %02x, and should be as in %s", i,
				  ((const uint8_t *)got)[i], wanted);
}

#endif
