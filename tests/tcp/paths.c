/* Paths with a long round trip, or with a limit for each flow. */
#include "access.h"
#include "relay.h"

#define TCP "transports=tcp"
#define CHUNK (32 * KIB)
#define CHUNKS_IN(size) ((size) / CHUNK)
/* Far more rounds than a window needs to grow, even on a busy machine. */
#define ROUNDS_MAX 100

static struct op ops[CHUNKS_IN(32 * MIB)];

static void on_a_long_capped_path(struct rank *me)
{
	two_hosts_on_path(me, (struct path_shape){.round_trip_us = 4000, .flow_mbit = 1000});
	add_setting(me, TCP);
}

RANKS_TEST(messages_cross_a_long_capped_path, .before_open = on_a_long_capped_path)
{
	for (size_t size = 1; size <= 4 * MIB; size *= 8) {
		if (me->id)
			receive_pattern(me, me->other, size, size);
		else
			send_pattern(me, me->other, size, size);
	}
	check_mentions(info_of(me, me->other).route, me->id ? PATH_NEAR_ADDRESS : PATH_FAR_ADDRESS);
	barrier(me);
}

static void on_a_long_path(struct rank *me)
{
	two_hosts_on_path(me, (struct path_shape){.round_trip_us = 10000});
	add_setting(me, TCP);
}

/* Moves @size bytes in messages that are posted at once. Returns how many had credit then. */
static size_t send_burst(struct rank *me, size_t size)
{
	char *data = me->id ? blank(size) : patterned(size, 1);
	struct weft_msg msg = {.peer = me->other};
	uint64_t delays = info_of(me, me->other).delays;

	for (size_t i = 0; i < CHUNKS_IN(size); i++) {
		if (me->id)
			post_recv(me, &ops[i], msg, data + i * CHUNK, CHUNK);
		else
			post_send(me, &ops[i], msg, data + i * CHUNK, CHUNK);
	}
	delays = info_of(me, me->other).delays - delays;
	for (size_t i = 0; i < CHUNKS_IN(size); i++)
		check_ok(await(me, &ops[i]));
	check(has_pattern(data, size, 1));
	free(data);
	barrier(me);
	return (size_t)share(me, (int)(size - delays * CHUNK));
}

static void send_until_credit_passes(struct rank *me, size_t credit)
{
	shake_hands(me);
	check(send_burst(me, 8 * MIB) < MIB);
	for (int round = 0; send_burst(me, 8 * MIB) <= credit; round++)
		check(round < ROUNDS_MAX);
}

RANKS_TEST(credit_grows_on_a_long_path, .before_open = on_a_long_path)
{
	send_until_credit_passes(me, 2 * MIB);
}

static bool delay_answers(struct passage *passage)
{
	if (!passage->to_listener)
		usleep(2000);
	return true;
}

static void send_through_proxy(struct rank *me)
{
	if (me->id) {
		receive_pattern(me, WEFT_PEER_ANY, 8, 0);
	} else {
		struct weft_address address = through_relay(*address_of(me, 1));

		relay_start(
			(struct relay_plan){{port_in(address_of(me, 1))}, .tamper = delay_answers});
		check_ok(weft_table_insert(me->table, &address, &me->other));
		send_pattern(me, me->other, 8, 0);
	}
	send_until_credit_passes(me, MIB);
	if (!me->id)
		relay_stop();
}

/* The kernel sees only the round trip to the proxy. */
TEST(credit_grows_behind_a_local_proxy)
{
	make_common_host();
	run_ranks(send_through_proxy, (struct plan){.settings = TCP, .strangers = 1});
}

RANKS_TEST(a_receiver_with_a_small_budget_grants_nothing, .before_open = on_a_long_path,
	   .settings = "unexpected_budget=15MiB")
{
	shake_hands(me);
	for (int round = 0; round < 3; round++)
		check(send_burst(me, 6 * MIB) < MIB);
}

/* This budget affords one link 1 MiB more. */
RANKS_TEST(a_grown_window_still_holds_a_flood_back, .before_open = on_a_long_path,
	   .settings = "unexpected_budget=16MiB")
{
	char *data = patterned(CHUNK, 0);

	send_until_credit_passes(me, MIB);
	for (size_t i = 0; !me->id && i < COUNT(ops); i++)
		post_send(me, &ops[i], (struct weft_msg){.peer = me->other}, data, CHUNK);
	while (me->id && stats_of(me).unexpected_bytes < 17 * MIB + MIB / 4)
		pump(me, 1);
	barrier(me);
	settle(me);
	check(me->id ? stats_of(me).unexpected_bytes < 18 * MIB + 2 * CHUNK
		     : !ops[CHUNKS_IN(18 * MIB)].finished);
	barrier(me);
	for (size_t i = 0; i < COUNT(ops); i++)
		me->id ? (void)receive_pattern(me, me->other, CHUNK, 0)
		       : check_ok(await(me, &ops[i]));
	barrier(me);
	free(data);
}

/* Returns whether the access that ends at @size began in its post, with no answer taken. */
static bool access_burst(struct rank *me, const struct target *target, char *data, size_t size,
			 bool writes)
{
	size_t count = target->size / CHUNK;
	struct op *last = &ops[size / CHUNK - 1];

	for (size_t i = 0; i < count; i++) {
		struct weft_rma rma = {.address = i * CHUNK};

		if (writes)
			post_write(me, &ops[i], target, rma, data + i * CHUNK, CHUNK);
		else
			post_read(me, &ops[i], target, rma, data + i * CHUNK, CHUNK);
	}
	check_ok(weft_cancel(me->endpoint, last, WEFT_UNSTARTED));
	for (size_t i = 0; i < count; i++)
		check(!await(me, &ops[i]) || &ops[i] == last);
	return !last->done.status;
}

static void access_until_window_passes(struct rank *me, size_t window, bool writes)
{
	struct target target =
		open_target(me, (struct weft_region_opts){.length = 8 * MIB, .flags = READ_WRITE});
	char *data = writes ? patterned(target.size, 1) : blank(target.size);

	if (is_target(me) && !writes)
		fill_pattern(target.memory, target.size, 1);
	shake_hands(me);
	check(is_target(me) || !access_burst(me, &target, data, MIB, writes));
	for (int round = 0; is_initiator(me) && !access_burst(me, &target, data, window, writes);
	     round++)
		check(round < ROUNDS_MAX);
	barrier(me);
	check(has_pattern(is_target(me) ? target.memory : data, target.size, 1));
	close_target(me, &target);
	free(data);
}

RANKS_TEST(more_writes_are_in_flight_on_a_long_path, .before_open = on_a_long_path)
{
	access_until_window_passes(me, 3 * MIB / 2, true);
}

RANKS_TEST(more_reads_are_in_flight_on_a_long_path, .before_open = on_a_long_path)
{
	access_until_window_passes(me, 3 * MIB, false);
}
