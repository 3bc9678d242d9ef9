/* Naming IP addresses, and choosing this host's. */
#include <arpa/inet.h>
#include <ifaddrs.h>
#include <net/if.h>
#include <netdb.h>
#include <stdio.h>
#include <stdlib.h>

#include "core/base/text.h"
#include "tcp/net.h"
#include "tcp/tcp.h"

#define V4_AT 12
#define V4_SIZE 4

static const uint8_t v4_prefix[V4_AT] = {[10] = 0xff, [11] = 0xff};

static bool is_v4(const struct weft_inet *inet)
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
	if (is_v4(inet)) {
		address->v4 = (struct sockaddr_in){AF_INET, htons(inet->port)};
		memcpy(&address->v4.sin_addr, inet->ip + V4_AT, V4_SIZE);
		return sizeof(address->v4);
	}
	address->v6 = (struct sockaddr_in6){AF_INET6, htons(inet->port)};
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
	/* A link-local address means nothing without its interface, which the peer cannot know. */
	if (!address || address->sa_family != AF_INET6 || IN6_IS_ADDR_LINKLOCAL(&v6->sin6_addr))
		return false;
	memcpy(inet->ip, &v6->sin6_addr, sizeof(inet->ip));
	inet->port = ntohs(v6->sin6_port);
	return true;
}

const char *weft_inet_format_ip(const struct weft_inet *inet, char text[INET6_ADDRSTRLEN])
{
	bool v4 = is_v4(inet);

	return inet_ntop(v4 ? AF_INET : AF_INET6, inet->ip + (v4 ? V4_AT : 0), text,
			 INET6_ADDRSTRLEN);
}

const char *weft_inet_format(const struct weft_inet *inet, char text[WEFT_INET_TEXT_SIZE])
{
	char ip[INET6_ADDRSTRLEN];
	bool v4 = is_v4(inet);

	weft_inet_format_ip(inet, ip);
	snprintf(text, WEFT_INET_TEXT_SIZE, "%s%s%s:%u", v4 ? "" : "[", ip, v4 ? "" : "]",
		 inet->port);
	return text;
}

bool weft_inet_is_loopback(const struct weft_inet *inet)
{
	return is_v4(inet) ? inet->ip[V4_AT] == IN_LOOPBACKNET
			   : !memcmp(inet->ip, &in6addr_loopback, sizeof(inet->ip));
}

void weft_inet_list_store(const struct weft_inet_list *inets, struct weft_contact *contact)
{
	bool v4 = is_v4(inets->at);

	contact->flags &= (uint8_t) ~(WEFT_CONTACT_IPV4 | WEFT_CONTACT_IPV6);
	contact->flags |= v4 ? WEFT_CONTACT_IPV4 : WEFT_CONTACT_IPV6;
	contact->port = inets->at[0].port;
	memset(contact->ip, 0, sizeof(contact->ip));
	if (!v4)
		memcpy(contact->ip, inets->at[0].ip, sizeof(contact->ip));
	for (size_t i = 0; v4 && i < inets->count; i++)
		memcpy(contact->ip + i * V4_SIZE, inets->at[i].ip + V4_AT, V4_SIZE);
}

struct weft_inet_list weft_inet_list_load(const struct weft_contact *contact)
{
	static const uint8_t none[V4_SIZE];
	struct weft_inet_list inets = {0};

	if (contact->flags & WEFT_CONTACT_IPV6) {
		memcpy(inets.at[0].ip, contact->ip, sizeof(contact->ip));
		inets.at[inets.count++].port = contact->port;
	} else if (contact->flags & WEFT_CONTACT_IPV4) {
		for (size_t at = 0; at < sizeof(contact->ip); at += V4_SIZE)
			if (memcmp(contact->ip + at, none, V4_SIZE) != 0)
				inets.at[inets.count++] = from_v4(contact->ip + at, contact->port);
	}
	return inets;
}

static void add_once(struct weft_inet_list *inets, const struct weft_inet *inet)
{
	for (size_t i = 0; i < inets->count; i++)
		if (!memcmp(inets->at[i].ip, inet->ip, sizeof(inet->ip)))
			return;
	if (inets->count < WEFT_INET_LIST_MAX)
		inets->at[inets->count++] = *inet;
}

static bool parse_number(const char *text, unsigned long max, unsigned *value)
{
	size_t digits = strspn(text, "0123456789");
	unsigned long number = strtoul(text, NULL, 10);

	*value = (unsigned)number;
	return digits && !text[digits] && number <= max;
}

/* An interface by name; or a subnet, of which a lone address is the smallest. */
struct choice {
	char name[INET6_ADDRSTRLEN + 4];
	bool needs_carrier;
	bool is_subnet;
	struct weft_inet subnet;
	unsigned bits;
};

static int parse_choice(struct weft_text text, struct choice *choice)
{
	struct in_addr v4;

	*choice = (struct choice){0};
	snprintf(choice->name, sizeof(choice->name), "%.*s", (int)text.length, text.at);
	char *bits = strchr(choice->name, '/');

	if (bits)
		*bits++ = '\0';
	if (inet_pton(AF_INET, choice->name, &v4) == 1)
		choice->subnet = from_v4(&v4, 0);
	choice->is_subnet =
		is_v4(&choice->subnet) || inet_pton(AF_INET6, choice->name, choice->subnet.ip) == 1;
	unsigned width = is_v4(&choice->subnet) ? 32 : 128;

	choice->bits = width;
	if (bits && (!choice->is_subnet || !parse_number(bits, width, &choice->bits)))
		return weft_fail(-EINVAL,
				 "tcp_interfaces: \"%.*s\" is not a subnet such as 10.0.0.0/8",
				 WEFT_TEXT_ARGS(text));
	choice->bits += 128 - width;
	return 0;
}

static bool is_chosen(const struct choice *choice, const struct ifaddrs *interface,
		      const struct weft_inet *inet)
{
	if (choice->needs_carrier && !(interface->ifa_flags & IFF_RUNNING))
		return false;
	if (!choice->is_subnet)
		return choice->name[0] ? !strcmp(choice->name, interface->ifa_name)
				       : !weft_inet_is_loopback(inet);
	for (unsigned bit = 0; bit < choice->bits; bit++)
		if ((inet->ip[bit / 8] ^ choice->subnet.ip[bit / 8]) & 0x80 >> bit % 8)
			return false;
	return is_v4(inet) == is_v4(&choice->subnet);
}

/* An empty choice is all but loopback. IPv4 comes first, and the first address fixes the family. */
static void add_chosen(const struct ifaddrs *all, const struct choice *choice,
		       struct weft_inet_list *inets)
{
	for (int v4 = 1; v4 >= 0; v4--) {
		for (const struct ifaddrs *at = all; at; at = at->ifa_next) {
			struct weft_inet inet;

			if ((at->ifa_flags & IFF_UP) &&
			    weft_inet_from_sockaddr(at->ifa_addr, &inet) && is_v4(&inet) == v4 &&
			    is_chosen(choice, at, &inet) &&
			    (!inets->count || (v4 && is_v4(inets->at))))
				add_once(inets, &inet);
		}
	}
}

/* Names the interface of the default route in one of the kernel's tables, if there is one. */
static bool find_default_route(bool v4, struct choice *choice)
{
	FILE *routes = fopen(v4 ? "/proc/net/route" : "/proc/net/ipv6_route", "re");
	char line[256], prefix[16];
	bool found = false;

	while (routes && !found && fgets(line, sizeof(line), routes)) {
		int fields =
			v4 ? sscanf(line, "%15s %*s %*s %*s %*s %*s %*s %15s", choice->name, prefix)
			   : sscanf(line, "%*s %15s %*s %*s %*s %*s %*s %*s %*s %15s", prefix,
				    choice->name);

		found = fields == 2 && !prefix[strspn(prefix, "0")] &&
			strcmp(choice->name, "lo") != 0;
	}
	if (routes)
		fclose(routes);
	return found;
}

/* The likeliest first, so that a container bridge neither fixes the family nor takes the room. */
static void add_all_but_loopback(const struct ifaddrs *all, struct weft_inet_list *inets)
{
	struct choice routed = {0};

	if (find_default_route(true, &routed) || find_default_route(false, &routed))
		add_chosen(all, &routed, inets);
	add_chosen(all, &(struct choice){.needs_carrier = true}, inets);
	add_chosen(all, &(struct choice){0}, inets);
}

int weft_inet_list_choose(const char *wanted, struct weft_inet_list *inets)
{
	struct weft_text rest = weft_text_of(wanted);
	struct ifaddrs *all;
	int err = 0;

	if (getifaddrs(&all))
		return weft_fail_errno("listing the network interfaces");
	inets->count = 0;
	if (weft_text_is(rest, "auto")) {
		add_all_but_loopback(all, inets);
		rest = weft_text_of(inets->count ? "" : "127.0.0.0/8, ::1");
	}
	while (rest.length && !err) {
		struct choice choice;

		err = parse_choice(weft_text_cut(&rest, ","), &choice);
		if (!err && choice.name[0])
			add_chosen(all, &choice, inets);
	}
	freeifaddrs(all);
	if (!err && !inets->count)
		return weft_fail(-ENODEV, "no interface that is up matches tcp_interfaces=%s",
				 wanted);
	return err;
}

/* Cuts "host:port" or "[host]:port" in two, in place. */
static bool split_name(char *text, char **host, unsigned *port)
{
	char *colon = strrchr(text, ':');

	if (!colon || colon == text || !parse_number(colon + 1, UINT16_MAX, port))
		return false;
	*colon = '\0';
	*host = text;
	if (*text != '[')
		return !strchr(text, ':');
	++*host;
	bool closed = colon[-1] == ']';

	colon[-1] = '\0';
	return closed;
}

int weft_tcp_resolve(const char *text, const char *key, struct weft_name *name)
{
	struct addrinfo hints = {.ai_socktype = SOCK_STREAM}, *found;
	struct weft_text trimmed = weft_text_of(text);
	char copy[NI_MAXHOST], *host;
	unsigned port;

	if (key && (!*key || strlen(key) > sizeof(name->key)))
		return weft_fail(-EINVAL, "a key has 1 to %zu bytes", sizeof(name->key));
	snprintf(copy, sizeof(copy), "%.*s", (int)trimmed.length, trimmed.at);
	if (!split_name(copy, &host, &port))
		return weft_fail(-EINVAL, "\"%.*s\" is not host:port or [IPv6 address]:port",
				 WEFT_TEXT_ARGS(trimmed));
	int code = getaddrinfo(host, NULL, &hints, &found);

	if (code)
		return weft_fail(-EHOSTUNREACH, "cannot look up \"%s\": %s", host,
				 gai_strerror(code));
	*name = (struct weft_name){0};
	for (const struct addrinfo *at = found; at; at = at->ai_next) {
		struct weft_inet inet;

		if (weft_inet_from_sockaddr(at->ai_addr, &inet)) {
			inet.port = (uint16_t)port;
			add_once(&name->inets, &inet);
		}
	}
	freeaddrinfo(found);
	if (key)
		memcpy(name->key, key, strlen(key));
	return name->inets.count ? 0
				 : weft_fail(-EINVAL, "\"%s\" has only link-local addresses", host);
}
