/* What an address holds, and its binary and text forms. docs/wire-formats.md has the layout. */
#ifndef WEFT_CORE_ADDRESS_H
#define WEFT_CORE_ADDRESS_H

#include "core/base/base.h"

#define WEFT_SECRET_SIZE 16

#define WEFT_INET_LIST_MAX 8
#define WEFT_HOST_SIZE 256

/* An IP address, with IPv4 in its IPv6-mapped form, and a port. */
struct weft_inet {
	uint8_t ip[16];
	uint16_t port;
	bool is_extra; /* An endpoint's address has it where EFA's GID would be. */
	bool v6_only;  /* For listening at [::], beside a socket at 0.0.0.0. */
	uint32_t zone; /* The interface of a link-local IPv6 address, or 0. */
};

struct weft_inet_list {
	size_t count;
	struct weft_inet at[WEFT_INET_LIST_MAX];
};

/* "host:port", and the key that goes with it, padded with zeros. */
struct weft_name {
	char host[WEFT_HOST_SIZE]; /* Without brackets or a zone. */
	uint16_t port;
	struct weft_inet_list inets; /* Empty if the host has to be looked up. */
	uint8_t key[WEFT_LISTEN_KEY_MAX];
};

struct weft_contact {
	uint64_t identity; /* Random and never 0. */
	uint8_t secret[WEFT_SECRET_SIZE];
	union {
		uint8_t gid[16];
		struct weft_name *name; /* With WEFT_CONTACT_NAMED. Its table owns it. */
	};
	uint8_t ip[16];
	uint16_t qpn;
	uint16_t port;
	uint8_t flags;
};

enum weft_contact_flag {
	WEFT_CONTACT_SHM = 1 << 0,
	WEFT_CONTACT_IPV4 = 1 << 1,
	WEFT_CONTACT_IPV6 = 1 << 2,
	WEFT_CONTACT_EFA = 1 << 3,
	/* Without EFA: `gid` holds more IP addresses, and `qpn` their places in the order. */
	WEFT_CONTACT_EXTRA_IPV4 = 1 << 4,
	WEFT_CONTACT_EXTRA_IPV6 = 1 << 5,
	/* Never in an address: added as host:port, with a made-up identity until it answers. */
	WEFT_CONTACT_NAMED = 1 << 7
};

/* Takes constant time, so that timing does not reveal where they differ. */
static inline bool weft_secrets_equal(const uint8_t *a, const uint8_t *b, size_t size)
{
	volatile uint8_t difference = 0;

	for (size_t i = 0; i < size; i++)
		difference |= a[i] ^ b[i];
	return !difference;
}

void weft_address_encode(const struct weft_contact *contact, struct weft_address *address);
int weft_address_decode(const struct weft_address *address, struct weft_contact *contact);

int weft_address_to_text(const struct weft_address *address, char text[WEFT_ADDRESS_TEXT_SIZE]);
int weft_address_from_text(const char *string, struct weft_address *address);

#endif
