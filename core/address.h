/* What an address holds, and its binary and text forms. docs/wire-formats.md has the layout. */
#ifndef WEFT_CORE_ADDRESS_H
#define WEFT_CORE_ADDRESS_H

#include "core/base.h"

#define WEFT_SECRET_SIZE 16

struct weft_contact {
	uint64_t identity; /* Random and never 0. */
	uint8_t secret[WEFT_SECRET_SIZE];
	uint8_t gid[16];
	uint8_t ip[16];
	uint16_t qpn;
	uint16_t port;
	uint8_t flags;
};

enum weft_contact_flag {
	WEFT_CONTACT_SHM = 1 << 0
};

void weft_address_encode(const struct weft_contact *contact, struct weft_address *address);
int weft_address_decode(const struct weft_address *address, struct weft_contact *contact);

int weft_address_to_text(const struct weft_address *address, char text[WEFT_ADDRESS_TEXT_SIZE]);
int weft_address_from_text(const char *string, struct weft_address *address);

#endif
