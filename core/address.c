#include "core/address.h"

#include <endian.h>

#include "core/base/error.h"
#include "core/base/text.h"

#define VERSION 1
#define PREFIX "weft:"
#define PREFIX_LENGTH (sizeof(PREFIX) - 1)

static const char hex_digits[] = "0123456789abcdef";

/* Numbers are little-endian. */
struct __attribute__((packed)) layout {
	uint8_t version;
	uint8_t flags;
	uint64_t identity;
	uint8_t secret[WEFT_SECRET_SIZE];
	uint8_t gid[16];
	uint16_t qpn;
	uint16_t port;
	uint8_t ip[16];
	uint16_t checksum;
};

_Static_assert(sizeof(struct layout) == WEFT_ADDRESS_SIZE, "the layout fills an address");
_Static_assert(PREFIX_LENGTH + 2 * sizeof(struct layout) + 1 == WEFT_ADDRESS_TEXT_SIZE,
	       "the text form fills its buffer");

/* CRC-16/CCITT-FALSE over all that comes before the checksum. */
static uint16_t checksum(const struct layout *layout)
{
	const uint8_t *bytes = (const uint8_t *)layout;
	uint16_t crc = 0xffff;

	for (size_t i = 0; i < offsetof(struct layout, checksum); i++) {
		unsigned top = (crc >> 8) ^ bytes[i];

		top ^= top >> 4;
		crc = (uint16_t)(crc << 8 ^ top << 12 ^ top << 5 ^ top);
	}
	return crc;
}

void weft_address_encode(const struct weft_contact *contact, struct weft_address *address)
{
	struct layout layout = {
		.version = VERSION,
		.flags = contact->flags,
		.identity = htole64(contact->identity),
		.qpn = htole16(contact->qpn),
		.port = htole16(contact->port),
	};

	memcpy(layout.secret, contact->secret, sizeof(layout.secret));
	memcpy(layout.gid, contact->gid, sizeof(layout.gid));
	memcpy(layout.ip, contact->ip, sizeof(layout.ip));
	layout.checksum = htole16(checksum(&layout));
	memcpy(address, &layout, sizeof(layout));
}

int weft_address_decode(const struct weft_address *address, struct weft_contact *contact)
{
	struct layout layout;

	memcpy(&layout, address, sizeof(layout));
	if (le16toh(layout.checksum) != checksum(&layout) || !layout.identity)
		return weft_fail(-EINVAL, "damaged address: its checksum is wrong");
	if (layout.version != VERSION)
		return weft_fail(-EPROTONOSUPPORT,
				 "the address has format version %u; this library reads version %u",
				 layout.version, VERSION);
	*contact = (struct weft_contact){
		.identity = le64toh(layout.identity),
		.qpn = le16toh(layout.qpn),
		.port = le16toh(layout.port),
		.flags = layout.flags & (uint8_t)~WEFT_CONTACT_NAMED,
	};
	memcpy(contact->secret, layout.secret, sizeof(layout.secret));
	memcpy(contact->gid, layout.gid, sizeof(layout.gid));
	memcpy(contact->ip, layout.ip, sizeof(layout.ip));
	return 0;
}

static int check(const struct weft_address *address)
{
	struct weft_contact unused;

	return weft_address_decode(address, &unused);
}

int weft_address_to_text(const struct weft_address *address, char text[WEFT_ADDRESS_TEXT_SIZE])
{
	int err = check(address);

	if (err)
		return err;
	text = stpcpy(text, PREFIX);
	for (size_t i = 0; i < WEFT_ADDRESS_SIZE; i++) {
		*text++ = hex_digits[address->bytes[i] >> 4];
		*text++ = hex_digits[address->bytes[i] & 15];
	}
	*text = '\0';
	return 0;
}

/* The messages leave the text out: it holds the secret. */
int weft_address_from_text(const char *string, struct weft_address *address)
{
	struct weft_text text = weft_text_of(string);
	struct weft_address parsed = {0};

	if (!weft_text_is((struct weft_text){text.at, weft_min(text.length, PREFIX_LENGTH)},
			  PREFIX))
		return weft_fail(-EINVAL, "not an address: it does not start with \"" PREFIX "\"");
	if (text.length != WEFT_ADDRESS_TEXT_SIZE - 1)
		return weft_fail(-EINVAL, "damaged address: it has %zu characters, not %d",
				 text.length, WEFT_ADDRESS_TEXT_SIZE - 1);
	for (size_t i = PREFIX_LENGTH; i < text.length; i++) {
		const char *digit = strchr(hex_digits, weft_lower(text.at[i]));
		uint8_t *byte = &parsed.bytes[(i - PREFIX_LENGTH) / 2];

		if (!digit)
			return weft_fail(-EINVAL,
					 "damaged address: character %zu is not a hex digit",
					 i + 1);
		*byte = (uint8_t)(*byte << 4 | (digit - hex_digits));
	}
	int err = check(&parsed);

	if (!err)
		*address = parsed;
	return err;
}
