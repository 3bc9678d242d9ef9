/* The failure of one device. */
#include "rig.h"

PAIR_TEST(a_silent_device_reaches_only_itself_until_restored, BOTH("TIMEOUT=10"))
{
	struct side neighbour = {0};

	check_ok(status_of(me, READ(.length = 8)));
	meet(me);
	check_ok(weft_efasim_fail_device(2, 0));
	check_equal(status_of(me, READ(.length = 8)), STOPPED_ANSWERING);
	open_side(&neighbour, (struct shape){.device = 1});
	neighbour.line = me->line;
	swap_cards(&neighbour);
	check(neighbour.ah = make_ah(neighbour.pd, neighbour.other.gid));
	meet(me);
	check_ok(status_of(&neighbour, READ(.length = 8)));
	meet(me);
	close_side(&neighbour);

	open_side(memset(&neighbour, 0, sizeof(neighbour)), (struct shape){0});
	neighbour.other = neighbour.own;
	check(neighbour.ah = make_ah(neighbour.pd, neighbour.own.gid));
	check_ok(status_of(&neighbour, READ(.length = 8)));
	close_side(&neighbour);
	meet(me);
	check_ok(weft_efasim_restore_device(2, 0));
	check_ok(status_of(me, READ(.length = 8)));
}

/* The delay keeps a full queue of sends in flight while the device of @host fails. */
static void fail_amid_sends(struct side *me, int host, const char *settings)
{
	check_ok(status_of(me, READ(.length = 8)));
	meet(me);
	if (me->id == 1)
		return;
	set_faults(settings);
	for (uint32_t i = 0; i < DEPTH; i++)
		post(me, SEND_IMMEDIATE(i, .length = 8, .immediate = i));
	check_ok(weft_efasim_fail_device(host, 0));
}

/* A bit for each send that has arrived. Their receives are posted again. */
static uint64_t arrivals(struct side *me)
{
	struct completion got;
	uint64_t bits = 0;

	while (poll_once(me, &got)) {
		check(!got.status && !(bits >> got.immediate & 1));
		bits |= UINT64_C(1) << got.immediate;
		post_receive(me, 0, 0, 8);
	}
	return bits;
}

static uint64_t arrivals_despite_status_13(struct side *me, int host, const char *settings)
{
	fail_amid_sends(me, host, settings);
	for (int i = 0; me->id == 0 && i < DEPTH; i++)
		check_equal(await(me).status, STOPPED_ANSWERING);
	meet(me);
	check_ok(weft_efasim_restore_device(host, 0));
	set_faults("DELAY=0");
	return arrivals(me);
}

PAIR_TEST(the_seed_decides_which_requests_in_flight_arrive_despite_status_13)
{
	uint64_t first, again, other;

	for (int i = 0; me->id == 1 && i < DEPTH; i++)
		post_receive(me, 0, 0, 8);
	first = arrivals_despite_status_13(me, 1, "DELAY=1000000 SEED=5");
	again = arrivals_despite_status_13(me, 2, "DELAY=1000000 SEED=5");
	other = arrivals_despite_status_13(me, 2, "DELAY=1000000 SEED=6");
	check(me->id == 0 || (first && ~first && again == first && other != first));
}

PAIR_TEST(requests_outlast_a_short_silence_and_arrive_once, BOTH("TIMEOUT=60000"))
{
	for (int i = 0; me->id == 1 && i < DEPTH; i++)
		post_receive(me, 0, 0, 8);
	fail_amid_sends(me, 2, "DELAY=20000");
	if (me->id == 0) {
		usleep(50000);
		check_ok(weft_efasim_restore_device(2, 0));
		for (int i = 0; i < DEPTH; i++)
			check_ok(await(me).status);
	}
	meet(me);
	check_equal(arrivals(me), me->id ? UINT64_MAX : 0);
}

PAIR_TEST(a_send_that_waits_for_a_receive_times_out_in_silence, BOTH("TIMEOUT=10"))
{
	fail_amid_sends(me, 2, "DELAY=0");
	for (int i = 0; me->id == 0 && i < DEPTH; i++)
		check_equal(await(me).status, STOPPED_ANSWERING);
}

static void break_and_revive(struct side *me)
{
	if (me->id == 0) {
		post_receive(me, 1, 0, 8);
		post(me, SEND(.length = 8));
		check_ok(weft_efasim_break_device(1, 0));
		post(me, READ(.length = 8));
		for (int i = 0; i < 3; i++)
			check_equal(await(me).status, FLUSHED);
	}
	meet(me);
	if (me->id == 1)
		check_equal(status_of(me, READ(.length = 8)), NO_QP);
	meet(me);
	if (me->id == 0) {
		check_ok(move_qp(me->qp, IBV_QPS_RESET));
		check_equal(ready_qp(me), EIO);
		check_ok(weft_efasim_restore_device(1, 0));
		check_ok(ready_qp(me));
	}
	meet(me);
}

PAIR_TEST(a_qp_of_a_broken_device_is_revived_with_its_number)
{
	/* Each round ends on an even lap of the send queue. */
	for (int round = 0; round < 3; round++) {
		break_and_revive(me);
		for (int i = 0; i < 2 * DEPTH; i++)
			check_ok(status_of(me, READ(.length = 8)));
		if (me->id == 0)
			post_receive(me, 7, 0, 8);
		else
			post(me, SEND(7, .length = 8));
		check_equal(await(me).id, 7);
		meet(me);
	}
}

PAIR_TEST(a_reset_on_an_odd_lap_puts_libefa_out_of_phase, .first.ends_by = SIGABRT)
{
	for (int i = 0; i < DEPTH; i++)
		check_ok(status_of(me, READ(.length = 8)));
	meet(me);
	if (me->id == 1)
		return;
	check_ok(move_qp(me->qp, IBV_QPS_RESET));
	check_ok(ready_qp(me));
	post(me, READ(.length = 8));
	pause();
}

PAIR_TEST(each_device_counts_what_it_has_posted, .first = {"HOST=30", .device = 1},
	  .second.settings = "HOST=31")
{
	check_ok(status_of(me, READ(.length = me->id ? 5 : 100)));
	meet(me);
	check_equal(weft_efasim_count("read-bytes:30:1"), 100);
	check_equal(weft_efasim_count("read-bytes:30:0"), 0);
	check_equal(weft_efasim_count("read-bytes:31:0"), 5);
	check_equal(weft_efasim_count("read:30:1"), -ENOENT);
	check_equal(weft_efasim_count("reads:30"), -EINVAL);
	check_equal(weft_efasim_count("reads:30:32"), -EINVAL);
	check_equal(weft_efasim_fail_device(30, 32), -EINVAL);
}
