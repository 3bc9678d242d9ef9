/* IP addresses: as the kernel takes them, as text, and inside an endpoint's address. */
#include <arpa/inet.h>
#include <net/if.h>
#include <stdio.h>

#include "core/base/error.h"
#include "reactor/standard_fds.h"
#include "tcp/net.h"

#define V4_AT 12
#define V4_SIZE 4

static const uint8_t v4_prefix[V4_AT] = {[10] = 0xff, [11] = 0xff};

bool weft_inet_is_v4(const struct weft_inet *inet)
{
	return !memcmp(inet->ip, v4_prefix, V4_AT);
}

static struct weft_inet from_v4(const void *ip, uint16_t port)
{
	struct weft_inet inet = {.port = port};

	memcpy(mempcpy(inet.ip, v4_prefix, V4_AT), ip, V4_SIZE);
	return inet;
}

socklen_t weft_inet_to_sockaddr(const struct weft_inet *inet, union weft_sockaddr *address)
{
	if (weft_inet_is_v4(inet)) {
		address->v4 = (struct sockaddr_in){AF_INET, htons(inet->port)};
		memcpy(&address->v4.sin_addr, inet->ip + V4_AT, V4_SIZE);
		return sizeof(address->v4);
	}
	address->v6 =
		(struct sockaddr_in6){AF_INET6, htons(inet->port), .sin6_scope_id = inet->zone};
	memcpy(&address->v6.sin6_addr, inet->ip, sizeof(inet->ip));
	return sizeof(address->v6);
}

bool weft_inet_from_sockaddr(const struct sockaddr *address, struct weft_inet *inet)
{
	const struct sockaddr_in *v4 = (const void *)address;
	const struct sockaddr_in6 *v6 = (const void *)address;

	if (address && address->sa_family == AF_INET) {
		*inet = from_v4(&v4->sin_addr, ntohs(v4->sin_port));
		return true;
	}
	if (!address || address->sa_family != AF_INET6)
		return false;
	*inet = (struct weft_inet){.port = ntohs(v6->sin6_port), .zone = v6->sin6_scope_id};
	memcpy(inet->ip, &v6->sin6_addr, sizeof(inet->ip));
	return true;
}

bool weft_inet_parse(const char *text, struct weft_inet *inet)
{
	struct in_addr v4;

	*inet = (struct weft_inet){0};
	if (inet_pton(AF_INET, text, &v4) != 1)
		return inet_pton(AF_INET6, text, inet->ip) == 1;
	*inet = from_v4(&v4, 0);
	return true;
}

const char *weft_inet_format_ip(const struct weft_inet *inet, char text[INET6_ADDRSTRLEN])
{
	bool v4 = weft_inet_is_v4(inet);

	return inet_ntop(v4 ? AF_INET : AF_INET6, inet->ip + (v4 ? V4_AT : 0), text,
			 INET6_ADDRSTRLEN);
}

const char *weft_inet_format(const struct weft_inet *inet, char text[WEFT_INET_TEXT_SIZE])
{
	char ip[INET6_ADDRSTRLEN], zone[1 + IF_NAMESIZE] = "";
	bool v4 = weft_inet_is_v4(inet);

	weft_inet_format_ip(inet, ip);
	if (inet->zone) {
		int code = errno;

		snprintf(zone, sizeof(zone), "%%%u", inet->zone);
		WEFT_ABOVE_STANDARD_FDS(if_indextoname(inet->zone, zone + 1));
		errno = code;
	}
	/* Only an address that is not of fe80::/64 can be too long with its zone. */
	if (snprintf(text, WEFT_INET_TEXT_SIZE, "%s%s%s%s:%u", v4 ? "" : "[", ip, zone,
		     v4 ? "" : "]", inet->port) >= WEFT_INET_TEXT_SIZE)
		snprintf(text, WEFT_INET_TEXT_SIZE, "[%s]:%u", ip, inet->port);
	return text;
}

bool weft_inet_equal(const struct weft_inet *a, const struct weft_inet *b)
{
	return !memcmp(a->ip, b->ip, sizeof(a->ip)) && a->port == b->port && a->zone == b->zone;
}

bool weft_inet_is_link_local(const struct weft_inet *inet)
{
	return weft_inet_is_v4(inet) ? inet->ip[V4_AT] == 169 && inet->ip[V4_AT + 1] == 254
				     : inet->ip[0] == 0xfe && (inet->ip[1] & 0xc0) == 0x80;
}

bool weft_inet_is_loopback(const struct weft_inet *inet)
{
	return weft_inet_is_v4(inet) ? inet->ip[V4_AT] == IN_LOOPBACKNET
				     : !memcmp(inet->ip, &in6addr_loopback, sizeof(inet->ip));
}

/* One of the two fields of an address that hold four IPv4 addresses or one IPv6. */
struct field {
	uint8_t v4_flag, v6_flag;
	size_t offset;
};

static const struct field fields[] = {
	{WEFT_CONTACT_IPV4, WEFT_CONTACT_IPV6, offsetof(struct weft_contact, ip)},
	{WEFT_CONTACT_EXTRA_IPV4, WEFT_CONTACT_EXTRA_IPV6, offsetof(struct weft_contact, gid)},
};

void weft_inet_list_store(const struct weft_inet_list *inets, struct weft_contact *contact)
{
	size_t used[WEFT_COUNT(fields)] = {0};

	contact->flags &= (uint8_t) ~(WEFT_CONTACT_IPV4 | WEFT_CONTACT_IPV6 |
				      WEFT_CONTACT_EXTRA_IPV4 | WEFT_CONTACT_EXTRA_IPV6);
	contact->port = inets->at[0].port;
	memset(contact->ip, 0, sizeof(contact->ip));
	if (!(contact->flags & WEFT_CONTACT_EFA)) {
		memset(contact->gid, 0, sizeof(contact->gid));
		contact->qpn = 0;
	}
	for (size_t i = 0; i < inets->count; i++) {
		const struct weft_inet *inet = &inets->at[i];
		const struct field *field = &fields[inet->is_extra];
		bool v4 = weft_inet_is_v4(inet);
		size_t size = v4 ? V4_SIZE : sizeof(inet->ip);

		if (used[inet->is_extra] + size > sizeof(contact->ip) ||
		    (inet->is_extra && (contact->flags & WEFT_CONTACT_EFA)))
			continue;
		memcpy((uint8_t *)contact + field->offset + used[inet->is_extra],
		       inet->ip + sizeof(inet->ip) - size, size);
		used[inet->is_extra] += size;
		contact->flags |= v4 ? field->v4_flag : field->v6_flag;
		contact->qpn |= (uint16_t)(inet->is_extra << i);
	}
}

static struct weft_inet_list load_field(const struct weft_contact *contact, bool is_extra)
{
	static const uint8_t none[V4_SIZE];
	const uint8_t *bytes = (const uint8_t *)contact + fields[is_extra].offset;
	struct weft_inet_list inets = {0};

	if (contact->flags & fields[is_extra].v6_flag) {
		memcpy(inets.at[0].ip, bytes, sizeof(contact->ip));
		inets.at[inets.count++].port = contact->port;
	} else if (contact->flags & fields[is_extra].v4_flag) {
		for (size_t at = 0; at < sizeof(contact->ip); at += V4_SIZE)
			if (memcmp(bytes + at, none, V4_SIZE) != 0)
				inets.at[inets.count++] = from_v4(bytes + at, contact->port);
	}
	return inets;
}

struct weft_inet_list weft_inet_list_load(const struct weft_contact *contact)
{
	struct weft_inet_list plain = load_field(contact, false), all = {0};

	if (contact->flags & (WEFT_CONTACT_EFA | WEFT_CONTACT_NAMED))
		return plain;
	struct weft_inet_list extra = load_field(contact, true);

	for (size_t i = 0, j = 0; i < plain.count || j < extra.count; all.count++) {
		bool is_extra =
			j < extra.count && (i == plain.count || contact->qpn >> all.count & 1);

		all.at[all.count] = is_extra ? extra.at[j++] : plain.at[i++];
		all.at[all.count].is_extra = is_extra;
	}
	return all;
}
