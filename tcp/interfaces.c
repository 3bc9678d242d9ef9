/* Choosing the IP addresses at which peers reach this host. */
#include <ifaddrs.h>
#include <linux/ethtool.h>
#include <linux/if_addr.h>
#include <linux/sockios.h>
#include <net/if.h>
#include <net/route.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/ioctl.h>

#include "core/base/text.h"
#include "reactor/fork.h"
#include "tcp/net.h"

#define V4_PER_FIELD 4

/* What speaks against an address, the gravest in the highest bit. The lowest sum is the best. */
enum doubt {
	IPV6 = 1 << 0,
	FLEETING = 1 << 1,   /* Temporary, deprecated, or still being checked for duplicates. */
	NO_GATEWAY = 1 << 2, /* No route through its interface has one, or is the default. */
	NO_DEFAULT = 1 << 3, /* Its family's default route is not through its interface. */
	LINK_LOCAL = 1 << 4,
	BRIDGE = 1 << 5, /* With no gateway, it most likely leads to containers only. */
	NO_CARRIER = 1 << 6,
	DOUBT_BITS = 7
};

struct candidate {
	struct weft_inet inet;
	const struct ifaddrs *source;
	size_t index;    /* In the kernel's order. */
	unsigned choice; /* The first entry of the setting that matches it, from 1; or 0. */
	unsigned doubts;
	bool is_routed[2]; /* Its interface has the default route of IPv6, and of IPv4. */
};

struct candidates {
	size_t count;
	struct candidate at[];
};

#define each_candidate(one, all)                                                                   \
	for (struct candidate *one = (all)->at; one < (all)->at + (all)->count; one++)

/* An interface by name; or a subnet, of which a lone address is the smallest. */
struct choice {
	char name[INET6_ADDRSTRLEN + 4];
	bool is_subnet;
	struct weft_inet subnet;
	uint32_t bits;
};

static int parse_choice(struct weft_text text, struct choice *choice)
{
	snprintf(choice->name, sizeof(choice->name), "%.*s", (int)text.length, text.at);
	char *bits = strchr(choice->name, '/');

	if (bits)
		*bits++ = '\0';
	choice->is_subnet = weft_inet_parse(choice->name, &choice->subnet);
	uint32_t width = weft_inet_is_v4(&choice->subnet) ? 32 : 128;

	choice->bits = width;
	if (bits &&
	    (!choice->is_subnet || !weft_text_to_number(weft_text_of(bits), width, &choice->bits)))
		return weft_fail(-EINVAL,
				 "tcp_interfaces: \"%.*s\" is not a subnet such as 10.0.0.0/8",
				 WEFT_TEXT_ARGS(text));
	choice->bits += 128 - width;
	return 0;
}

static bool matches(const struct choice *choice, const struct candidate *candidate)
{
	const struct weft_inet *inet = &candidate->inet;

	if (!choice->is_subnet)
		return !strcmp(choice->name, candidate->source->ifa_name);
	for (unsigned bit = 0; bit < choice->bits; bit++)
		if ((inet->ip[bit / 8] ^ choice->subnet.ip[bit / 8]) & 0x80 >> bit % 8)
			return false;
	return weft_inet_is_v4(inet) == weft_inet_is_v4(&choice->subnet);
}

static int choose_as_told(struct candidates *all, struct weft_text rest)
{
	for (unsigned place = 1; rest.length; place++) {
		struct choice choice;
		int err = parse_choice(weft_text_cut(&rest, ","), &choice);

		if (err)
			return err;
		each_candidate (one, all)
			if (!one->choice && matches(&choice, one))
				one->choice = place;
	}
	return 0;
}

struct route {
	char interface[IF_NAMESIZE];
	bool is_default, has_gateway;
};

static bool parse_route(const char *line, bool v4, struct route *route)
{
	char prefix[16], flags[16];
	int fields = v4 ? sscanf(line, "%15s %*s %*s %15s %*s %*s %*s %15s", route->interface,
				 flags, prefix)
			: sscanf(line, "%*s %15s %*s %*s %*s %*s %*s %*s %15s %15s", prefix, flags,
				 route->interface);

	if (fields != 3)
		return false;
	unsigned long bits = strtoul(flags, NULL, 16);

	route->is_default = !prefix[strspn(prefix, "0")];
	route->has_gateway = bits & RTF_GATEWAY;
	return !(bits & RTF_REJECT) && strcmp(route->interface, "lo") != 0;
}

/* The kernel lists the default route of the lowest metric first. */
static void weigh_routes(struct candidates *all, bool v4)
{
	FILE *routes = fopen(v4 ? "/proc/net/route" : "/proc/net/ipv6_route", "re");
	bool default_seen = false;
	struct route route;
	char line[256];

	if (!routes)
		return;
	while (fgets(line, sizeof(line), routes)) {
		if (!parse_route(line, v4, &route) || (!route.is_default && !route.has_gateway))
			continue;
		each_candidate (one, all) {
			if (strcmp(one->source->ifa_name, route.interface) != 0)
				continue;
			one->doubts &= ~(unsigned)NO_GATEWAY;
			one->is_routed[v4] |= route.is_default && !default_seen;
		}
		default_seen |= route.is_default;
	}
	fclose(routes);
}

static bool is_bridge(int socket_fd, const char *name)
{
	struct ethtool_drvinfo driver = {.cmd = ETHTOOL_GDRVINFO};
	struct ifreq request = {.ifr_data = (void *)&driver};

	snprintf(request.ifr_name, sizeof(request.ifr_name), "%s", name);
	return !ioctl(socket_fd, SIOCETHTOOL, &request) && !strcmp(driver.driver, "bridge");
}

/* Every address but loopback ones, or else those. What cannot be read only worsens the order. */
static void choose_by_default(struct candidates *all)
{
	bool any = false;

	each_candidate (one, all) {
		one->choice = !weft_inet_is_loopback(&one->inet);
		one->doubts |= NO_GATEWAY | (one->source->ifa_flags & IFF_RUNNING ? 0 : NO_CARRIER);
		any |= one->choice;
	}
	if (!any) {
		each_candidate (one, all)
			one->choice = 1;
		return;
	}
	weigh_routes(all, true);
	weigh_routes(all, false);
	int fd = WEFT_FD_OPEN(socket(AF_UNIX, SOCK_DGRAM | SOCK_CLOEXEC, 0));

	each_candidate (one, all) {
		if (!one->is_routed[weft_inet_is_v4(&one->inet)])
			one->doubts |= NO_DEFAULT;
		if ((one->doubts & NO_GATEWAY) && is_bridge(fd, one->source->ifa_name))
			one->doubts |= BRIDGE;
	}
	weft_fd_close(&fd);
}

/* getifaddrs() does not give the flags of an IPv6 address. */
static void doubt_fleeting(struct candidates *all)
{
	FILE *file = fopen("/proc/net/if_inet6", "re");
	char digits[33], flags[9];

	if (!file)
		return;
	while (fscanf(file, "%32s %*s %*s %*s %8s %*s", digits, flags) == 2) {
		uint8_t ip[16];

		if (!(strtoul(flags, NULL, 16) &
		      (IFA_F_TEMPORARY | IFA_F_DEPRECATED | IFA_F_TENTATIVE)))
			continue;
		for (size_t i = 0; i < sizeof(ip); i++)
			ip[i] = (uint8_t)strtoul((char[]){digits[2 * i], digits[2 * i + 1], 0},
						 NULL, 16);
		each_candidate (one, all)
			if (!memcmp(one->inet.ip, ip, sizeof(ip)))
				one->doubts |= FLEETING;
	}
	fclose(file);
}

/* A link-local IPv6 address means nothing without its zone, which a peer cannot know. */
static struct candidates *list_candidates(const struct ifaddrs *interfaces)
{
	size_t room = 0;

	for (const struct ifaddrs *at = interfaces; at; at = at->ifa_next)
		room++;
	struct candidates *all = calloc(1, sizeof(*all) + room * sizeof(*all->at));

	for (const struct ifaddrs *at = interfaces; all && at; at = at->ifa_next) {
		struct candidate one = {.source = at, .index = all->count};

		if (!(at->ifa_flags & IFF_UP) || !weft_inet_from_sockaddr(at->ifa_addr, &one.inet))
			continue;
		one.doubts = (weft_inet_is_v4(&one.inet) ? 0 : IPV6) |
			     (weft_inet_is_link_local(&one.inet) ? LINK_LOCAL : 0);
		if (one.doubts != (IPV6 | LINK_LOCAL))
			all->at[all->count++] = one;
	}
	return all;
}

static uint64_t rank_of(const struct candidate *one)
{
	return ((uint64_t)one->choice << DOUBT_BITS | one->doubts) << 32 | one->index;
}

static int compare_ranks(const void *a, const void *b)
{
	return (rank_of(a) > rank_of(b)) - (rank_of(a) < rank_of(b));
}

/*
 * Release 0.1.0 reads one field only, so that keeps the family which 0.1.0 would publish: IPv4
 * unless the first choice, or else the default route's interface, has none.
 */
static bool release_0_1_takes_v4(struct candidates *all)
{
	bool has_v4_default = false;
	unsigned best = UINT_MAX;

	each_candidate (one, all)
		has_v4_default |= one->is_routed[true];
	each_candidate (one, all) {
		unsigned tier = one->is_routed[has_v4_default] ? 0
				: one->doubts & NO_CARRIER     ? 2
							       : 1;

		if (one->choice)
			best = (unsigned)weft_min(best, one->choice << 3 | tier << 1 |
								(one->doubts & IPV6));
	}
	return !(best & IPV6);
}

static bool is_listed(const struct weft_inet_list *inets, const struct weft_inet *inet)
{
	for (size_t i = 0; i < inets->count; i++)
		if (weft_inet_equal(&inets->at[i], inet))
			return true;
	return false;
}

/* The extra field takes the other family; or, if there is none, more of the same. */
static void fill_fields(struct candidates *all, bool with_efa, struct weft_inet_list *inets)
{
	struct candidate *best = all->at;

	while (best < all->at + all->count && !best->choice)
		best++;
	if (best == all->at + all->count)
		return;
	bool v4 = with_efa ? weft_inet_is_v4(&best->inet) : release_0_1_takes_v4(all);
	bool extra_v4 = v4;

	each_candidate (one, all)
		if (one->choice && weft_inet_is_v4(&one->inet) != v4)
			extra_v4 = !v4;
	unsigned room = v4 ? V4_PER_FIELD : 1;
	unsigned extra_room = with_efa ? 0 : extra_v4 ? V4_PER_FIELD : 1;

	each_candidate (one, all) {
		bool is_v4 = weft_inet_is_v4(&one->inet);

		if (!one->choice || is_listed(inets, &one->inet))
			continue;
		one->inet.is_extra = is_v4 != v4 || !room;
		if (one->inet.is_extra &&
		    (is_v4 != extra_v4 || !extra_room || weft_inet_is_loopback(&one->inet)))
			continue;
		--*(one->inet.is_extra ? &extra_room : &room);
		inets->at[inets->count++] = one->inet;
	}
}

static int choose(struct candidates *all, struct weft_text wanted, bool with_efa,
		  struct weft_inet_list *inets)
{
	int err = 0;

	if (weft_text_is(wanted, "auto"))
		choose_by_default(all);
	else if ((err = choose_as_told(all, wanted)))
		return err;
	doubt_fleeting(all);
	qsort(all->at, all->count, sizeof(*all->at), compare_ranks);
	inets->count = 0;
	fill_fields(all, with_efa, inets);
	return inets->count ? 0
			    : weft_fail(-ENODEV,
					"no interface that is up matches tcp_interfaces=%.*s (ip "
					"address lists them)",
					WEFT_TEXT_ARGS(wanted));
}

int weft_inet_list_choose(const char *wanted, bool with_efa, struct weft_inet_list *inets)
{
	struct ifaddrs *interfaces;

	if (getifaddrs(&interfaces))
		return weft_is_shortage(-errno)
			       ? weft_fail_errno("listing the network interfaces")
			       : weft_fail(-errno,
					   "listing the network interfaces: %s (allow AF_NETLINK "
					   "sockets, or set listen=named)",
					   strerror(errno));
	struct candidates *all = list_candidates(interfaces);
	int err = all ? choose(all, weft_text_of(wanted), with_efa, inets) : weft_fail_memory();

	free(all);
	freeifaddrs(interfaces);
	return err;
}

bool weft_inet_is_ours(const struct weft_inet *inet)
{
	struct weft_inet any_port = *inet;
	union weft_sockaddr address;

	any_port.port = 0;
	socklen_t size = weft_inet_to_sockaddr(&any_port, &address);
	int fd = WEFT_FD_OPEN(socket(address.any.sa_family, SOCK_STREAM | SOCK_CLOEXEC, 0));
	bool bound = fd >= 0 && !bind(fd, &address.any, size);

	weft_fd_close(&fd);
	return bound;
}
