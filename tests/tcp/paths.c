/* Paths with a long round trip, or with a limit for each flow. */
#include "access.h"
#include "hosts.h"

#define TCP "transports=tcp"
#define CHUNK (32 * KIB)
#define CHUNKS_IN(size) ((size) / CHUNK)
/* Far more rounds than a window needs to grow, even on a busy machine. */
#define ROUNDS_MAX 200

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

/*
 * Moves @size bytes in messages that are posted at once. Returns how many bytes did not have to
 * wait for credit. The receiver sleeps for @pause_us before each turn.
 */
static size_t send_burst(struct rank *me, size_t size, unsigned pause_us)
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
	while (me->id && pause_us && !ops[CHUNKS_IN(size) - 1].finished) {
		usleep(pause_us);
		pump(me, 0);
	}
	for (size_t i = 0; i < CHUNKS_IN(size); i++)
		check_ok(await(me, &ops[i]));
	check(has_pattern(data, size, 1));
	free(data);
	barrier(me);
	return (size_t)share(me, (int)(size - delays * CHUNK));
}

static void send_until_credit_passes(struct rank *me, size_t credit, unsigned pause_us)
{
	shake_hands(me);
	check(send_burst(me, 8 * MIB, pause_us) < MIB);
	for (int round = 0; send_burst(me, 8 * MIB, pause_us) <= credit; round++)
		check(round < ROUNDS_MAX);
}

RANKS_TEST(credit_grows_on_a_long_path, .before_open = on_a_long_path)
{
	send_until_credit_passes(me, 2 * MIB, 0);
}

/* As behind a local proxy, the kernel sees a short round trip, and every answer comes late. */
RANKS_TEST(credit_grows_where_only_probes_see_the_delay, .settings = TCP)
{
	send_until_credit_passes(me, MIB, 1500);
}

RANKS_TEST(a_receiver_with_a_small_budget_grants_nothing, .before_open = on_a_long_path,
	   .settings = "unexpected_budget=15MiB")
{
	shake_hands(me);
	for (int round = 0; round < 3; round++)
		check(send_burst(me, 6 * MIB, 0) < MIB);
}

/* This budget affords one link 1 MiB more. */
RANKS_TEST(a_grown_window_still_holds_a_flood_back, .before_open = on_a_long_path,
	   .settings = "unexpected_budget=16MiB")
{
	char *data = patterned(CHUNK, 0);

	send_until_credit_passes(me, MIB, 0);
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
