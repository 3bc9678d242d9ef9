/* Large transfers over several connections. */
#include <linux/tcp.h>
#include <netinet/in.h>

#include "hosts.h"

#define STRIPED "transports=tcp; tcp_stripes=4"
#define DESCRIPTORS 128

static uint64_t bytes_through(int fd)
{
	struct tcp_info info;

	if (getsockopt(fd, IPPROTO_TCP, TCP_INFO, &info, &(socklen_t){sizeof(info)}))
		return 0;
	return info.tcpi_bytes_acked + info.tcpi_bytes_received;
}

static int connections_above(uint64_t bytes)
{
	int count = 0;

	for (int fd = 0; fd < DESCRIPTORS; fd++)
		count += bytes_through(fd) > bytes;
	return count;
}

/* A receive that named its sender would dial too, and either call could win. */
static void transfer(struct rank *me, int from, size_t size)
{
	if (me->id == from)
		send_pattern(me, me->other, size, size);
	else
		receive_pattern(me, WEFT_PEER_ANY, size, size);
}

/* Rank 1 dials. Returns once each of four stripes has carried data. */
static void open_stripes(struct rank *me)
{
	do {
		transfer(me, 1, MIB);
		barrier(me);
	} while (!agree(me, connections_above(64 * KIB) == 5));
}

static void on_a_capped_path(struct rank *me)
{
	two_hosts_on_path(me, (struct path_shape){.round_trip_us = 200, .flow_mbit = 1000});
	add_setting(me, "transports=tcp");
}

/* A share of the bytes on each flow is what multiplies the rate; the benchmark times it. */
RANKS_TEST(by_default_bulk_between_hosts_spreads_evenly_over_four_flows,
	   .before_open = on_a_capped_path)
{
	uint64_t before[DESCRIPTORS];

	transfer(me, 1, 8 * MIB);
	check_equal(connections_above(1), 1);
	open_stripes(me);
	for (int fd = 0; fd < DESCRIPTORS; fd++)
		before[fd] = bytes_through(fd);
	transfer(me, 0, 16 * MIB);
	transfer(me, 1, 16 * MIB);
	shake_hands(me);
	int carriers = 0;

	for (int fd = 0; fd < DESCRIPTORS; fd++)
		carriers += bytes_through(fd) - before[fd] > 7 * MIB;
	check_equal(carriers, 4);
	barrier(me);
}

RANKS_TEST(by_default_loopback_has_no_stripes, .settings = "transports=tcp")
{
	for (int i = 0; i < 3; i++)
		transfer(me, 1, 16 * MIB);
	check_equal(connections_above(1), 1);
	barrier(me);
}

static void listener_wants_none(struct rank *me)
{
	add_setting(me, me->id ? STRIPED : "transports=tcp; tcp_stripes=0");
}

RANKS_TEST(a_peer_may_decline_stripes, .before_open = listener_wants_none)
{
	for (int i = 0; i < 3; i++)
		transfer(me, 1, MIB);
	shake_hands(me);
	check_equal(connections_above(1), 1);
	if (me->id)
		check_mentions(info_of(me, me->other).reasons, "WEFT_TCP_STRIPES");
	barrier(me);
}

RANKS_TEST(odd_sizes_and_small_messages_between_them_keep_their_order, .settings = STRIPED)
{
	enum {
		MESSAGES = 60
	};
	static struct op sends[MESSAGES], receives[MESSAGES];
	char *out[MESSAGES], *in[MESSAGES];
	size_t sizes[MESSAGES];
	uint64_t random = test_seed();

	open_stripes(me);
	for (int i = 0; i < MESSAGES; i++) {
		struct weft_msg msg = {.peer = me->other};

		sizes[i] = random_below(&random, i % 2 ? 3 * MIB : 64 * KIB);
		post_recv(me, &receives[i], msg, in[i] = blank(sizes[i]), sizes[i]);
		post_send(me, &sends[i], msg, out[i] = patterned(sizes[i], (uint64_t)i), sizes[i]);
	}
	for (int i = 0; i < MESSAGES; i++) {
		check_ok(await(me, &sends[i]));
		check_ok(await(me, &receives[i]));
		check_equal(receives[i].done.length, sizes[i]);
		check(has_pattern(in[i], sizes[i], (uint64_t)i));
		free(in[i]);
		free(out[i]);
	}
}

struct unpacker {
	struct weft_packer base;
	char *bytes;
	size_t next;
};

static void unpack_in_order(struct weft_packer *base, size_t offset, const void *from,
			    size_t length)
{
	struct unpacker *unpacker = (struct unpacker *)base;

	check_equal(offset, unpacker->next);
	memcpy(unpacker->bytes + offset, from, length);
	unpacker->next += length;
}

RANKS_TEST(a_packer_gets_its_bytes_in_order, .settings = STRIPED)
{
	size_t size = 3 * MIB + 5;
	struct unpacker unpacker = {{.unpack = unpack_in_order}, blank(size)};
	struct op op;

	open_stripes(me);
	if (me->id) {
		send_pattern(me, me->other, size, 1);
	} else {
		post_recv(me, &op,
			  (struct weft_msg){.peer = me->other, .tag = 1, .flags = WEFT_PACKED},
			  &unpacker, size);
		check_ok(await(me, &op));
		check(has_pattern(unpacker.bytes, size, 1));
	}
	barrier(me);
	free(unpacker.bytes);
}

static void on_two_hosts(struct rank *me)
{
	two_hosts(me);
	/* With so small a budget, nothing goes early. */
	add_setting(me, STRIPED "; unexpected_budget=1MiB");
}

RANKS_TEST(a_reactor_sleeps_while_only_pieces_are_missing, .before_open = on_two_hosts)
{
	struct weft_msg msg = {.peer = me->other, .tag = 1};
	char *buffer = me->id ? patterned(128 * KIB, 1) : blank(128 * KIB);
	struct op op;

	open_stripes(me);
	/* Short reads bring the link back to the ring. */
	for (int i = 0; i < 20; i++)
		shake_hands(me);
	if (!me->id) {
		check(shell("nft add rule inet faults in tcp sport != %s drop",
			    strrchr(info_of(me, me->other).route, ':') + 1));
		post_recv(me, &op, msg, buffer, 128 * KIB);
	}
	barrier(me);
	if (me->id)
		post_send(me, &op, msg, buffer, 128 * KIB);
	barrier_without_progress(me);
	if (!me->id)
		settle(me);
	barrier_without_progress(me);
	if (me->id)
		settle(me);
	for (int i = 0; me->id && i < 4; i++)
		send_pattern(me, me->other, 4 * KIB, 2);
	barrier_without_progress(me);
	for (int turns = 0; !me->id && weft_reactor_progress(me->reactor); turns++)
		check(turns < 1000);
	check(me->id || shell("nft flush chain inet faults in"));
	check_ok(await(me, &op));
	check(has_pattern(buffer, 128 * KIB, 1));
	for (int i = 0; !me->id && i < 4; i++)
		receive_pattern(me, me->other, 4 * KIB, 2);
	barrier(me);
	free(buffer);
}

/* Rank 1 sends until its sockets are full. Returns the buffer. */
static char *stall_in_mid_frame(struct rank *me, struct op *op)
{
	struct weft_msg msg = {.peer = me->other, .tag = 1};
	size_t size = 128 * MIB;
	char *buffer = me->id ? patterned(size, 1) : blank(size);

	open_stripes(me);
	me->id ? post_send(me, op, msg, buffer, size) : post_recv(me, op, msg, buffer, size);
	while (!agree(me, me->id || !is_blank(buffer + MIB, 64)))
		pump(me, 0);
	if (me->id)
		settle(me);
	barrier_without_progress(me);
	check(!op->finished);
	return buffer;
}

static void cancel_in_mid_frame(struct rank *me, int canceller)
{
	struct op op;
	char *buffer = stall_in_mid_frame(me, &op);

	if (me->id == canceller)
		check_ok(weft_cancel(me->endpoint, &op, 0));
	check_equal(await(me, &op), -ECANCELED);
	free(buffer);
	transfer(me, 1, 3 * MIB + 1);
}

RANKS_TEST(a_send_that_is_cancelled_in_mid_frame_spares_the_next, .settings = STRIPED)
{
	cancel_in_mid_frame(me, 1);
}

RANKS_TEST(a_receive_that_is_cancelled_in_mid_frame_spares_the_next, .settings = STRIPED)
{
	cancel_in_mid_frame(me, 0);
}

RANKS_TEST(a_stripe_that_breaks_fails_the_link_on_both_sides, .settings = STRIPED)
{
	struct op op;
	char *buffer = stall_in_mid_frame(me, &op);
	int fd = DESCRIPTORS;

	/* The newest connection is a stripe. */
	while (bytes_through(--fd) < 64 * KIB)
		continue;
	if (me->id)
		check_ok(shutdown(fd, SHUT_RDWR));
	check_equal(await(me, &op), -ECONNRESET);
	free(buffer);
	barrier(me);
}

RANKS_TEST(a_completed_send_survives_the_close_of_its_stripes, .before_open = on_a_capped_path)
{
	open_stripes(me);
	transfer(me, 1, 8 * MIB);
	if (me->id)
		check_ok(close_endpoint(me, -1));
	else
		while (info_of(me, me->other).state != WEFT_PEER_GONE)
			pump(me, 1);
	check_equal(connections_above(1), 0);
	barrier_without_progress(me);
}
