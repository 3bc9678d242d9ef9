/* Addresses of version 1. If these must change, so must the version. */
#include <stdio.h>

#include "core/address.h"
#include "hex.h"
#include "tcp/net.h"

#define IDENTITY "efcdab8967452301"
#define SECRET "101112131415161718191a1b1c1d1e1f"
#define GID "fe80000000000000020304fffe050607"
#define QPN_AND_PORT "3412a00f"
#define TWO_IPV4 "c0000201c63364020000000000000000"
#define ONE_IPV6 "20010db8000000000000000000000001"

static void check_address(const char *text, unsigned flags, const char *ip)
{
	struct weft_address parsed, encoded;
	struct weft_contact contact;
	char formatted[WEFT_ADDRESS_TEXT_SIZE];

	check_ok(weft_address_parse(text, &parsed));
	check_bytes(&parsed, text + strlen("weft:"));
	check_ok(weft_address_decode(&parsed, &contact));
	check_equal(contact.flags, flags);
	check_equal(contact.identity, 0x0123456789abcdef);
	check_bytes(contact.secret, SECRET);
	check_bytes(contact.gid, GID);
	check_equal(contact.qpn, 0x1234);
	check_equal(contact.port, 4000);
	check_bytes(contact.ip, ip);

	weft_address_encode(&contact, &encoded);
	check_ok(weft_address_format(&encoded, formatted));
	check_text(formatted, text);
}

TEST(an_address_with_every_transport_keeps_its_bytes_and_text)
{
	check_address("weft:010b" IDENTITY SECRET GID QPN_AND_PORT TWO_IPV4 "7b3b",
		      WEFT_CONTACT_SHM | WEFT_CONTACT_IPV4 | WEFT_CONTACT_EFA, TWO_IPV4);
}

TEST(an_ipv6_address_keeps_its_bytes_and_text)
{
	check_address("weft:0104" IDENTITY SECRET GID QPN_AND_PORT ONE_IPV6 "17b6",
		      WEFT_CONTACT_IPV6, ONE_IPV6);
}

/* Returns the contact, having checked the IP addresses that a caller would try. */
static struct weft_contact check_order(const char *text, const char *wanted)
{
	char all[256] = "", one[WEFT_INET_TEXT_SIZE];
	struct weft_address parsed;
	struct weft_contact contact;

	check_ok(weft_address_parse(text, &parsed));
	check_ok(weft_address_decode(&parsed, &contact));
	struct weft_inet_list inets = weft_inet_list_load(&contact);

	for (size_t i = 0; i < inets.count; i++)
		snprintf(all + strlen(all), sizeof(all) - strlen(all), "%s%s", i ? " " : "",
			 weft_inet_format(&inets.at[i], one));
	check_text(all, wanted);
	return contact;
}

static void check_both_families(const char *text, const char *wanted)
{
	struct weft_contact read = check_order(text, wanted), written = {read.identity};
	struct weft_inet_list inets = weft_inet_list_load(&read);
	struct weft_address encoded;

	memcpy(written.secret, read.secret, sizeof(read.secret));
	weft_inet_list_store(&inets, &written);
	weft_address_encode(&written, &encoded);
	check_bytes(&encoded, text + strlen("weft:"));
}

TEST(an_address_with_both_families_keeps_its_bytes_and_its_order)
{
	check_both_families("weft:0122" IDENTITY SECRET ONE_IPV6 "0200a00f" TWO_IPV4 "5e02",
			    "192.0.2.1:4000 [2001:db8::1]:4000 198.51.100.2:4000");
	check_both_families("weft:0114" IDENTITY SECRET TWO_IPV4 "0600a00f" ONE_IPV6 "e1a8",
			    "[2001:db8::1]:4000 192.0.2.1:4000 198.51.100.2:4000");
}

TEST(the_gid_of_an_open_efa_device_is_never_taken_for_an_ip_address)
{
	check_order("weft:012a" IDENTITY SECRET GID QPN_AND_PORT TWO_IPV4 "a0e5",
		    "192.0.2.1:4000 198.51.100.2:4000");
}
