/* Names such as "host:port", and the addresses that they stand for. */
#include <arpa/inet.h>
#include <net/if.h>
#include <netdb.h>
#include <stdio.h>
#include <stdlib.h>

#include "core/base/text.h"
#include "reactor/standard_fds.h"
#include "tcp/lookup.h"
#include "tcp/net.h"
#include "tcp/tcp.h"

struct parts {
	struct weft_text host;
	struct weft_text zone; /* `at` is NULL if there is none. */
	uint32_t port;
};

static bool has_any(struct weft_text text, const char *characters)
{
	for (size_t i = 0; i < text.length; i++)
		if (strchr(characters, text.at[i]))
			return true;
	return false;
}

static bool split(struct weft_text text, struct parts *parts)
{
	const char *colon = memrchr(text.at, ':', text.length);

	if (!colon)
		return false;
	size_t before = (size_t)(colon - text.at);
	struct weft_text host = weft_text_trim(text.at, before);
	bool bracketed = host.length >= 2 && *host.at == '[' && host.at[host.length - 1] == ']';

	if (bracketed)
		host = weft_text_trim(host.at + 1, host.length - 2);
	*parts = (struct parts){.host = host};
	if (has_any(host, "%")) {
		parts->zone = host;
		parts->host = weft_text_cut(&parts->zone, "%");
	}
	return weft_text_to_number(weft_text_trim(colon + 1, text.length - before - 1), UINT16_MAX,
				   &parts->port) &&
	       !has_any(parts->host, bracketed ? "[] \t\r\n" : ":[] \t\r\n") &&
	       (parts->host.length || (!bracketed && !parts->zone.at));
}

/* An interface's name, or its index. */
static int parse_zone(struct weft_text text, uint32_t *zone)
{
	char name[IF_NAMESIZE + 1];

	snprintf(name, sizeof(name), "%.*s", (int)text.length, text.at);
	*zone = WEFT_ABOVE_STANDARD_FDS(if_nametoindex(name));
	if (!*zone && weft_is_shortage(-errno))
		return weft_fail_errno("if_nametoindex");
	if (*zone || (weft_text_to_number(text, INT32_MAX, zone) &&
		      WEFT_ABOVE_STANDARD_FDS(if_indextoname(*zone, name))))
		return 0;
	return weft_fail(-ENODEV, "the zone \"%.*s\" is not an interface of this host",
			 WEFT_TEXT_ARGS(text));
}

/* Also in the short forms that the resolver would take, such as 127.1. */
static bool parse_ip(const char *host, struct weft_inet *inet)
{
	union weft_sockaddr address = {.v4.sin_family = AF_INET};

	return weft_inet_parse(host, inet) || (inet_aton(host, &address.v4.sin_addr) &&
					       weft_inet_from_sockaddr(&address.any, inet));
}

static bool needs_zone(const struct weft_inet *inet)
{
	return !weft_inet_is_v4(inet) && weft_inet_is_link_local(inet);
}

/* Fills in the address of a host that is given as one. */
static int take_ip(struct weft_name *name, struct weft_text zone)
{
	struct weft_inet inet;
	bool is_ip = parse_ip(name->host, &inet);

	if (!is_ip && strchr(name->host, ':'))
		return weft_fail(-EINVAL, "\"%s\" is not an IPv6 address", name->host);
	if (zone.at && (!is_ip || weft_inet_is_v4(&inet)))
		return weft_fail(-EINVAL, "\"%s\" takes no zone: only an IPv6 address does",
				 name->host);
	if (!is_ip)
		return 0;
	if (!zone.at && needs_zone(&inet))
		return weft_fail(-EINVAL, "a link-local address needs a zone, as in [%s%%eth0]:%u",
				 name->host, name->port);
	inet.port = name->port;
	name->inets = (struct weft_inet_list){1, {inet}};
	return zone.at ? parse_zone(zone, &name->inets.at[0].zone) : 0;
}

static int parse(const char *string, const char *key, struct weft_name *name)
{
	struct weft_text text = weft_text_of(string);
	struct parts parts;

	if (key && (!*key || strlen(key) > sizeof(name->key)))
		return weft_fail(-EINVAL, "a key has 1 to %zu bytes", sizeof(name->key));
	if (!split(text, &parts))
		return weft_fail(-EINVAL, "\"%.*s\" is not host:port or [IPv6 address]:port",
				 WEFT_TEXT_ARGS(text));
	if (parts.host.length >= sizeof(name->host))
		return weft_fail(-EINVAL, "a host's name has at most %zu characters",
				 sizeof(name->host) - 1);
	*name = (struct weft_name){.port = (uint16_t)parts.port};
	memcpy(name->host, parts.host.at, parts.host.length);
	if (key)
		memcpy(name->key, key, strlen(key));
	return take_ip(name, parts.zone);
}

static void set_both_families(struct weft_name *name, const char *v4, const char *v6)
{
	struct weft_inet *at = name->inets.at;

	weft_inet_parse(v4, &at[0]);
	weft_inet_parse(v6, &at[1]);
	at[0].port = at[1].port = name->port;
	at[1].v6_only = true;
	name->inets.count = 2;
}

int weft_tcp_parse_name(const char *text, const char *key, struct weft_name *name)
{
	int err = parse(text, key, name);

	if (err)
		return err;
	if (!name->host[0]) {
		strcpy(name->host, "localhost");
		set_both_families(name, "127.0.0.1", "::1");
	}
	return name->port
		       ? 0
		       : weft_fail(-EINVAL,
				   "nobody listens at port 0: give the port that the listener got");
}

/* Adds the next usable address of @family from *@cursor on, if there is one. */
static void add_next(const struct addrinfo **cursor, int family, uint16_t port,
		     struct weft_inet_array *found)
{
	for (; *cursor; *cursor = (*cursor)->ai_next) {
		struct weft_inet *inet = &found->at[found->count];
		size_t same = 0;

		if ((*cursor)->ai_family != family ||
		    !weft_inet_from_sockaddr((*cursor)->ai_addr, inet) ||
		    (needs_zone(inet) && !inet->zone))
			continue;
		inet->port = port;
		while (!weft_inet_equal(&found->at[same], inet))
			same++;
		if (same == found->count) {
			found->count++;
			return;
		}
	}
}

/* The resolver's first choice leads, and then the families take turns, as in RFC 8305. */
static int interleave(const struct addrinfo *all, uint16_t port, struct weft_inet_array *found)
{
	const struct addrinfo *leading = all, *other = all;
	bool v4_leads = all->ai_family == AF_INET;
	size_t room = 1;

	for (const struct addrinfo *at = all; at; at = at->ai_next)
		room++;
	*found = (struct weft_inet_array){.at = calloc(room, sizeof(*found->at))};
	if (!found->at)
		return weft_fail_memory();
	while (leading || other) {
		add_next(&leading, v4_leads ? AF_INET : AF_INET6, port, found);
		add_next(&other, v4_leads ? AF_INET6 : AF_INET, port, found);
	}
	return 0;
}

int weft_name_look_up(const struct weft_name *name, struct weft_inet_array *found)
{
	struct addrinfo hints = {.ai_socktype = SOCK_STREAM}, *all;
	int code = WEFT_ABOVE_STANDARD_FDS(getaddrinfo(name->host, NULL, &hints, &all));

	*found = (struct weft_inet_array){0};
	if (code)
		return weft_fail(-EHOSTUNREACH, "cannot look up \"%s\": %s", name->host,
				 code == EAI_SYSTEM ? strerror(errno) : gai_strerror(code));
	int err = interleave(all, name->port, found);

	freeaddrinfo(all);
	if (!err && !found->count)
		return weft_fail(-EINVAL,
				 "\"%s\" has only link-local addresses: give one with its zone, as "
				 "in [fe80::1%%eth0]",
				 name->host);
	return err;
}

int weft_tcp_resolve(const char *text, struct weft_name *name)
{
	struct weft_inet_array found;
	int err = parse(text, NULL, name);

	if (!err && !name->host[0])
		set_both_families(name, "0.0.0.0", "::");
	if (err || name->inets.count)
		return err;
	err = weft_name_look_up(name, &found);
	/* The name of a service may stand for many hosts, and theirs must not take the room. */
	for (size_t i = 0; i < found.count && name->inets.count < WEFT_INET_LIST_MAX; i++)
		if (found.count <= WEFT_INET_LIST_MAX || weft_inet_is_ours(&found.at[i]))
			name->inets.at[name->inets.count++] = found.at[i];
	free(found.at);
	if (!err && !name->inets.count)
		return weft_fail(-EADDRNOTAVAIL,
				 "no address of \"%s\" is this host's: listen at one that is, or "
				 "at \":PORT\"",
				 name->host);
	return err;
}
