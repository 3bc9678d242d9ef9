/* Which of a host's IP addresses an endpoint publishes, and at which port. */
#include <arpa/inet.h>
#include <stdio.h>

#include "hosts.h"
#include "tcp/net.h"

/* Offsets in an address, from docs/wire-formats.md. */
#define FLAGS 1
#define PORT 44
#define IP 46
#define IP_IS_V6 4

/* All that release 0.1.0 reads of an address. */
static void check_ip_field_starts_with(struct rank *me, const char *wanted)
{
	const uint8_t *bytes = address_of(me, me->id)->bytes;
	char text[INET6_ADDRSTRLEN];

	inet_ntop(bytes[FLAGS] & IP_IS_V6 ? AF_INET6 : AF_INET, bytes + IP, text, sizeof(text));
	check_mentions(text, wanted);
}

/* Rank 0's IP addresses in the order that they are tried, each followed by a space. */
static void check_published(struct rank *me, const char *start)
{
	char all[512] = "", ip[INET6_ADDRSTRLEN];
	struct weft_contact contact;

	check_ok(weft_address_decode(address_of(me, 0), &contact));
	struct weft_inet_list inets = weft_inet_list_load(&contact);

	for (size_t i = 0; i < inets.count; i++)
		sprintf(all + strlen(all), "%s ", weft_inet_format_ip(&inets.at[i], ip));
	all[strlen(start)] = '\0';
	check_text(all, start);
}

static void check_reached_at(struct rank *me, const char *route)
{
	me->id ? send_pattern(me, me->other, 8, 1) : (void)receive_pattern(me, WEFT_PEER_ANY, 8, 1);
	if (me->id)
		check_mentions(info_of(me, me->other).route, route);
}

static void add_interface(const char *name, const char *address)
{
	check(shell("ip link add %1$s type veth peer name %1$s-p; ip addr add %2$s dev %1$s; "
		    "ip link set %1$s up; ip link set %1$s-p up",
		    name, address));
}

/* The kernel tells of a carrier up to a second late. */
static void await_carrier(const char *name)
{
	check(shell("until ip link show %s | grep -q 'state UP'; do sleep 0.01; done", name));
}

/* Each also has a node-local IPv4 interface for egress, with a default route. */
static void two_ipv6_pods(struct rank *me)
{
	two_hosts(me);
	add_interface("v4if0", "169.254.172.2/22");
	check(shell("ip -4 addr flush dev wire; ip -6 route add default dev wire; "
		    "ip route add default dev v4if0"));
	await_carrier("wire");
}

RANKS_TEST(ipv6_pods_are_reached_at_their_routable_address, .before_open = two_ipv6_pods)
{
	check_published(me, "fd07::1 169.254.172.2 ");
	check_reached_at(me, "[fd07::1]");
	check_ip_field_starts_with(me, "169.254.172.2");
}

static void a_client_without_ipv4(struct rank *me)
{
	two_hosts(me);
	check(!me->id || shell("ip -4 addr flush dev wire"));
}

RANKS_TEST(an_ipv6_client_reaches_a_dual_stack_host, .before_open = a_client_without_ipv4)
{
	check_reached_at(me, "[fd07::1]");
	check_ip_field_starts_with(me, me->id ? "fd07::2" : "10.7.0.1");
}

/* Only the server's default route is of IPv6, and its IPv4 is on another interface. */
static void a_client_without_ipv6(struct rank *me)
{
	two_hosts(me);
	if (me->id) {
		check(shell("ip -6 addr flush dev wire"));
		return;
	}
	add_interface("uplink", "fd08::1/64 nodad");
	check(shell("ip -6 route add default dev uplink"));
	await_carrier("uplink");
}

RANKS_TEST(an_ipv4_client_reaches_a_host_that_prefers_ipv6, .before_open = a_client_without_ipv6)
{
	check_reached_at(me, "10.7.0.1");
	check_ip_field_starts_with(me, me->id ? "10.7.0.2" : "fd08::1");
}

/* The bridges come first in the kernel's list, and there is no default route to go by. */
static void two_hosts_with_many_bridges(struct rank *me)
{
	make_host(me);
	check(shell("for i in $(seq 10); do echo \"link add br$i up type bridge\n"
		    "addr add 172.$((16 + i)).0.1/16 dev br$i\n"
		    "link add in$i up master br$i type veth peer name out$i\n"
		    "link set out$i up\"; done | ip -batch -"));
	join_hosts(me);
	await_carrier("br10");
	await_carrier("wire");
}

RANKS_TEST(many_bridges_do_not_hide_the_way_out, .before_open = two_hosts_with_many_bridges)
{
	check_published(me, "10.7.0.1 fd07::1 172.17.0.1 ");
	check_reached_at(me, "");
	check_ip_field_starts_with(me, "10.7.0.");
}

static void two_hosts_with_a_gateway(struct rank *me)
{
	make_host(me);
	add_interface("other", "10.99.0.1/24");
	join_hosts(me);
	check(shell("ip route add 10.0.0.0/8 via 10.7.0.254; ip route add unreachable default"));
	await_carrier("other");
	await_carrier("wire");
}

RANKS_TEST(an_interface_with_a_gateway_comes_first, .before_open = two_hosts_with_a_gateway)
{
	check_published(me, "10.7.0.1 fd07::1 10.99.0.1 ");
}

static void two_hosts_with_six_networks(struct rank *me)
{
	make_host(me);
	add_interface("other", "10.91.0.1/24");
	check(shell("for i in 2 3 4 5; do ip addr add 10.9$i.0.1/24 dev other; done"));
	join_hosts(me);
	check(shell("ip -6 addr flush dev wire"));
}

RANKS_TEST(a_host_without_ipv6_publishes_more_than_four_addresses,
	   .before_open = two_hosts_with_six_networks)
{
	check_reached_at(me, "10.7.0.1");
}

static void two_hosts_with_a_deprecated_address(struct rank *me)
{
	two_hosts(me);
	check(shell("ip -4 addr flush dev wire; "
		    "ip addr add fd07::1:%d/64 dev wire nodad preferred_lft 0",
		    me->id));
}

RANKS_TEST(a_lasting_ipv6_address_is_preferred, .before_open = two_hosts_with_a_deprecated_address)
{
	check_published(me, "fd07::1 ");
}

static void two_hosts_told_the_order(struct rank *me)
{
	two_hosts(me);
	add_interface("other", "10.99.0.1/24");
	add_setting(me, "tcp_interfaces=other, fd07::/16, 10.7.0.0/24");
}

RANKS_TEST(the_order_of_the_setting_holds_across_families, .before_open = two_hosts_told_the_order)
{
	check_published(me, "10.99.0.1 fd07::1 10.7.0.1 ");
}

/* The GID then takes the room of one family. */
RANKS_TEST(beside_efa_only_the_family_of_the_best_address_is_published,
	   .before_open = two_ipv6_pods)
{
	struct weft_contact contact = {.flags = WEFT_CONTACT_EFA, .gid = {0xfe, 0x80}, .qpn = 6};
	struct weft_inet_list inets;
	char ip[INET6_ADDRSTRLEN];

	check_ok(weft_inet_list_choose("auto", true, &inets));
	check_equal(inets.count, 1);
	weft_inet_list_store(&inets, &contact);
	check_equal(contact.flags, WEFT_CONTACT_EFA | WEFT_CONTACT_IPV6);
	check(contact.gid[0] == 0xfe && contact.qpn == 6);
	inets = weft_inet_list_load(&contact);
	check_text(weft_inet_format_ip(inets.at, ip), me->id ? "fd07::2" : "fd07::1");
}

static int port_of(const struct weft_address *address)
{
	return address->bytes[PORT] | address->bytes[PORT + 1] << 8;
}

static void two_hosts_with_one_open_port(struct rank *me)
{
	two_hosts(me);
	if (me->id)
		return;
	drop_packets("iifname wire tcp dport != 4000");
	add_setting(me, "tcp_ports=4000");
}

RANKS_TEST(a_fixed_port_passes_a_firewall, .before_open = two_hosts_with_one_open_port)
{
	check_reached_at(me, ":4000");
}

/* A new endpoint of rank 1's sends to rank 0, by @name or else by address. */
static void call_afresh(struct rank *me, const char *name)
{
	barrier(me);
	if (me->id) {
		struct rank client = *me;

		check_ok(weft_endpoint_open(me->reactor, NULL, &client.endpoint));
		client.table = weft_endpoint_table(client.endpoint);
		if (name)
			check_ok(weft_table_insert_name(client.table, name, "key", &client.other));
		else
			insert_rank(&client, 0);
		send_pattern(&client, client.other, 8, 1);
		check_ok(close_endpoint(&client, -1));
	} else {
		receive_pattern(me, WEFT_PEER_ANY, 8, 1);
	}
	barrier(me);
}

RANKS_TEST(a_listener_may_have_the_one_open_port_too, .before_open = two_hosts_with_one_open_port,
	   .strangers = 1)
{
	static const char *const names[] = {":4000", "0.0.0.0:4000", "10.7.0.1:4000", "[::]:4000"};
	struct weft_listener *listener = NULL;
	struct op closed;

	for (size_t i = 0; i < COUNT(names); i++) {
		struct weft_listener_opts opts = {.name = names[i], .key = "key"};

		if (!me->id)
			check_equal(weft_listener_open(me->endpoint, &opts, &listener), 4000);
		call_afresh(me, "10.7.0.1:4000");
		call_afresh(me, NULL);
		if (!me->id) {
			closed = (struct op){0};
			check_ok(weft_listener_close(listener, NULL, &closed));
			check_ok(await(me, &closed));
		}
		call_afresh(me, NULL);
	}
	if (!me->id)
		check_refused(weft_endpoint_listen(me->endpoint, "10.9.9.9:4000", "key", 0),
			      -EADDRNOTAVAIL, "10.9.9.9:4000");
	call_afresh(me, NULL);
}

RANKS_TEST(a_caller_by_name_waits_for_a_listener_at_the_one_open_port,
	   .before_open = two_hosts_with_one_open_port, .strangers = 3)
{
	struct op op;

	if (me->id) {
		check_ok(weft_table_insert_name(me->table, "10.7.0.1:4000", "key", &me->other));
		post_send(me, &op, (struct weft_msg){.peer = me->other, .flags = WEFT_DELIVERED},
			  NULL, 0);
		while (!*info_of(me, me->other).reasons)
			pump(me, 1);
		check_mentions(info_of(me, me->other).reasons, "no listener");
	}
	barrier(me);
	if (me->id)
		check_ok(await(me, &op));
	else
		check_equal(weft_endpoint_listen(me->endpoint, ":4000", "key", 0), 4000);
	barrier(me);
	check_equal(stats_of(me).refused_callers, 0);
}

static int open_another(struct rank *me, const char *settings, struct weft_endpoint **endpoint)
{
	return weft_endpoint_open(me->reactor, &(struct weft_endpoint_opts){.settings = settings},
				  endpoint);
}

/* All ranks are on the host that rank 0 makes. */
static void share_a_host(struct rank *me)
{
	gain_right_to_make_hosts(me);
	if (!me->id) {
		make_host(me);
		add_interface("other", "10.99.0.1/24");
		check(shell("ip addr add fd09::1/64 dev other nodad"));
	}
	barrier_without_progress(me);
	join_namespace(pid_of(me, 0), "net");
	add_setting(me, "transports=tcp; tcp_interfaces=auto; tcp_ports = 4000 - 4015");
	barrier_without_progress(me);
}

RANKS_TEST(ranks_that_start_at_once_fill_a_range_exactly, .before_open = share_a_host, .ranks = 16)
{
	struct weft_endpoint *endpoint;
	unsigned taken = 0;

	for (int rank = 0; rank < me->count; rank++)
		taken |= 1U << (port_of(address_of(me, rank)) - 4000);
	check_equal(taken, 0xffff);
	send_pattern(me, me->peers[(me->id + 1) % me->count], 8, 1);
	receive_pattern(me, WEFT_PEER_ANY, 8, 1);
	check_refused(open_another(me, "transports=auto", &endpoint), -EADDRINUSE,
		      "every port of tcp_ports=4000-4015 is in use");
	check_ok(open_another(me, "transports=shm", &endpoint));
}

RANKS_TEST(a_port_is_taken_from_the_open_and_free_again_after_the_close,
	   .before_open = two_hosts_with_one_open_port)
{
	struct weft_endpoint *first, *second;

	check_reached_at(me, ":4000");
	barrier(me);
	if (me->id)
		return;
	check_ok(close_endpoint(me, 1000));
	check_ok(open_another(me, NULL, &first));
	check_refused(open_another(me, NULL, &second), -EADDRINUSE, "tcp_ports=4000 is in use");
}
