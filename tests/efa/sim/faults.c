/* Faults on demand, and processes and hosts that go quiet. */
#include <poll.h>
#include <stdio.h>
#include <sys/syscall.h>
#include <sys/wait.h>

#include "rig.h"

/* Sends a full queue, and returns how many arrived out of their place. */
static int displaced(struct side *me)
{
	int count = 0;

	for (uint32_t i = 0; i < DEPTH; i++) {
		if (me->id == 0)
			post(me, SEND_IMMEDIATE(i, .length = 8, .immediate = i));
		else
			post_receive(me, i, 0, 8);
	}
	for (uint32_t i = 0; i < DEPTH; i++) {
		struct completion got = await(me);

		check_ok(got.status);
		count += (me->id ? got.immediate : got.id) != i;
	}
	return count;
}

PAIR_TEST(requests_are_reordered_by_default)
{
	int count = 0;

	for (int round = 0; round < 20; round++)
		count += displaced(me);
	check(count > 0 && weft_efasim_count("reordered") > 0);
}

PAIR_TEST(requests_keep_their_order_with_reordering_off, .first.settings = "REORDER=0")
{
	for (int round = 0; round < 20; round++)
		check_equal(displaced(me), 0);
}

PAIR_TEST(sends_that_wait_for_a_receive_keep_their_order, .first.settings = "REORDER=0")
{
	for (uint32_t i = 0; me->id == 0 && i < DEPTH; i++)
		post(me, SEND_IMMEDIATE(.length = 8, .immediate = i));
	for (uint32_t i = 0; me->id == 1 && i < DEPTH; i++) {
		/* The end of any QP makes the device look at them all again. */
		check_ok(ibv_destroy_qp(make_qp(me, 8, 8)));
		post_receive(me, i, 0, 8);
		check_equal(await(me).immediate, i);
	}
}

PAIR_TEST(a_delay_holds_requests_back, .first.settings = "DELAY=100000")
{
	uint64_t start = clock_ns();

	check_ok(status_of(me, READ(.length = 8)));
	check(me->id == 1 || clock_ns() - start >= 50 * MS);
}

/* A bit for each request that met no receive, though there was one. */
static uint64_t refusals(struct side *me, const char *settings)
{
	uint64_t bits = 0;

	set_faults(settings);
	for (int i = 0; i < DEPTH; i++) {
		uint32_t status = status_of(me, SEND(.length = 8));

		check(!status || status == NOT_READY);
		bits |= (uint64_t) !!status << i;
		if (status)
			continue;
		/* The other side has posted the next. */
		meet(me);
	}
	return bits;
}

PAIR_TEST(the_seed_decides_which_requests_find_no_receive, .first.bounds_rnr = true)
{
	uint64_t first;

	if (me->id == 1) {
		post_receive(me, 1, 0, 8);
		meet(me);
		while (await(me).length) {
			post_receive(me, 1, 0, 8);
			meet(me);
		}
		return;
	}
	meet(me);
	first = refusals(me, "RNR=50 SEED=5");
	check(first && ~first);
	check_equal(refusals(me, "SEED=5"), first);
	check(refusals(me, "SEED=6") != first);
	check_equal(refusals(me, "RNR=100"), UINT64_MAX);
	set_faults("RNR=0");
	check_ok(status_of(me, SEND(.length = 0)));
}

PAIR_TEST(endless_retries_outlast_a_forced_refusal, .first.settings = "RNR=100")
{
	long long before = weft_efasim_count("rnr");

	meet(me);
	displaced(me);
	check(weft_efasim_count("rnr") - before >= DEPTH);
}

PAIR_TEST(every_status_comes_on_demand)
{
	if (me->id == 1)
		post_receive(me, 1, 0, 8);
	for (uint32_t status = 1; me->id == 0 && status <= MISMATCH; status++) {
		char text[32];
		long long before;

		snprintf(text, sizeof(text), "FAIL=%u", status);
		set_faults(text);
		snprintf(text, sizeof(text), "status-%u", status);
		before = weft_efasim_count(text);
		check_equal(status_of(me, SEND(.length = 8)), status);
		check_equal(weft_efasim_count(text) - before, 1);
		check_ok(status_of(me, READ(.length = 8)));
	}
	meet(me);
	check_quiet(me);
}

PAIR_TEST(a_failure_can_be_aimed, .first.settings = "FAIL=8 FAIL_OP=read FAIL_AFTER=2 FAIL_COUNT=3")
{
	for (int i = 0; me->id == 0 && i < 7; i++) {
		check_equal(status_of(me, SEND(.length = MESSAGE_MAX + 1)), TOO_LONG);
		check_equal(status_of(me, READ(.length = 8)), i >= 2 && i < 5 ? 8 : 0);
	}
	set_faults("FAIL=13 FAIL_OP=any FAIL_AFTER=0 FAIL_COUNT=0 FAIL_DELIVERED=1");
	for (int i = 0; i < 3; i++) {
		if (me->id == 1)
			post_receive(me, 1, 0, 8);
		else
			post(me, SEND(.length = 8));
		check_equal(await(me).status, me->id ? 0 : 13);
	}
}

PAIR_TEST(a_host_that_is_cut_off_is_silent_until_restored, .first.settings = "TIMEOUT=10",
	  .second.settings = "TIMEOUT=60000")
{
	if (me->id == 0) {
		check_ok(weft_efasim_cut(2));
		check_equal(status_of(me, READ(.length = 8)), NEVER_ANSWERED);
		check_ok(weft_efasim_restore(2));
		check_ok(status_of(me, READ(.length = 8)));
		post(me, SEND(.length = 8));
		check_ok(weft_efasim_cut(1));
		check_equal(await(me).status, STOPPED_ANSWERING);
	}
	meet(me);
	if (me->id == 1) {
		post(me, READ(.length = 8));
		check_quiet(me);
		check_ok(weft_efasim_restore(1));
		check_ok(await(me).status);
	}
}

PAIR_TEST(a_cut_spares_traffic_within_the_host, .second = {"HOST=1", .device = 1})
{
	check(memcmp(&me->own.gid, &me->other.gid, sizeof(me->own.gid)) != 0);
	check_ok(weft_efasim_cut(1));
	check_ok(status_of(me, READ(.length = 8)));
}

static void await_state(pid_t pid, char wanted)
{
	char path[64], state = 0;

	snprintf(path, sizeof(path), "/proc/%d/stat", pid);
	for (; state != wanted; usleep(1000)) {
		FILE *file = fopen(path, "re");

		check(file);
		check_equal(fscanf(file, "%*s %*s %c", &state), 1);
		fclose(file);
	}
}

PAIR_TEST(the_device_of_a_stopped_process_goes_on, .first.bounds_rnr = true)
{
	if (me->id == 1) {
		fill_pattern(me->memory + MIB, MIB, 1);
		post_receive(me, 1, 0, MESSAGE_MAX);
		raise(SIGSTOP);
		check_equal(await(me).length, 100);
		check(has_pattern(me->memory, 100, 2));
		return;
	}
	await_state(me->other.pid, 'T');
	fill_pattern(me->memory, 100, 2);
	check_ok(status_of(me, SEND(.length = 100)));
	check_equal(status_of(me, SEND(.length = 100)), NOT_READY);
	check_ok(status_of(me, READ(0, MIB, MIB)));
	check(has_pattern(me->memory + MIB, MIB, 1));
	check_ok(kill(me->other.pid, SIGCONT));
}

PAIR_TEST(a_killed_process_gives_status_9_though_its_child_lives, .second.ends_by = SIGKILL)
{
	/* The child lasts until the other side has ended. */
	if (me->id == 1 && !fork())
		_exit(poll(&(struct pollfd){me->line, POLLRDHUP}, 1, -1) != 1);
	meet(me);
	if (me->id == 1)
		pause();
	post(me, SEND(.length = 8));
	check_quiet(me);
	check_ok(kill(me->other.pid, SIGKILL));
	check_equal(await(me).status, NO_QP);
	check_equal(status_of(me, SEND(.length = 0)), NO_QP);
	check_equal(status_of(me, READ(.length = 8)), NO_QP);
}

static void die_amid_traffic(struct side *me)
{
	uint64_t random = test_seed() + (uint64_t)me->other.pid;
	uint64_t fatal_round = random_below(&random, 2 * (uint64_t)DEPTH);
	uint32_t status = 0;

	for (int i = 0; i < DEPTH; i++)
		post(me, READ(.length = random_below(&random, MIB)));
	for (uint64_t round = 0; !status || me->id == 1; round++) {
		if (me->id == 0 && round == fatal_round)
			check_ok(kill(me->other.pid, SIGKILL));
		status = await(me).status;
		post(me, READ(.length = random_below(&random, 64 * KIB)));
		check_ok(ibv_dereg_mr(ibv_reg_mr(me->pd, me->memory, 8, 0)));
	}
	check_equal(status, NO_QP);
	for (int i = 0; i < DEPTH; i++) {
		status = await(me).status;
		check(!status || status == NO_QP);
	}
}

TEST(a_death_amid_traffic_ends_every_request)
{
	for (int round = 0; round < 8; round++)
		run_pair(die_amid_traffic, (struct pair){.second.ends_by = SIGKILL});
}

PAIR_TEST(qp_numbers_are_reused_at_once_on_request, .first.settings = "HOST=11 REUSE_QPN=1",
	  .second.settings = "HOST=12")
{
	uint32_t before = me->own.qpn;

	check_ok(ibv_destroy_qp(me->qp));
	start_qp(me);
	check_equal(me->own.qpn == before, me->id == 0);
	meet(me);
	check_equal(status_of(me, READ(.length = 8)), NO_QP);
	swap_cards(me);
	check_ok(status_of(me, READ(.length = 8)));
}

PAIR_TEST(a_child_opens_the_device_afresh_and_leaves_its_parent_alone)
{
	pid_t child = fork();
	int status;

	if (!child) {
		struct side own = {0};

		refuse_system_call(SYS_ptrace, EPERM);
		refuse_system_call(SYS_process_vm_readv, EPERM);
		refuse_system_call(SYS_process_vm_writev, EPERM);
		check_equal(ibv_destroy_qp(me->qp), EIO);
		open_side(&own, (struct shape){"HOST=300 PROFILE=read"});
		check(own.own.gid.raw[14] == 1 && own.own.gid.raw[15] == 44);
		check(own.ah = make_ah(own.pd, own.own.gid));
		own.other = own.own;
		check_ok(status_of(&own, READ(.length = 8)));
		close_side(&own);
		_exit(0);
	}
	check(waitpid(child, &status, 0) == child && !status);
	check_ok(status_of(me, READ(.length = 8)));
}

PAIR_TEST(the_counts_say_what_was_carried)
{
	static const char *const names[] = {"sends", "send-bytes", "inline", "immediates",
					    "reads", "read-bytes", "errors", "registrations"};
	static const long long expected[] = {2, 108, 1, 1, 1, MIB, 1, 1};
	long long before[COUNT(names)];

	if (me->id == 1) {
		post_receive(me, 1, 0, 100);
		post_receive(me, 2, 0, 100);
		return;
	}
	for (size_t i = 0; i < COUNT(names); i++)
		before[i] = weft_efasim_count(names[i]);
	check_ok(status_of(me, SEND(0, 0, 8, true)));
	check_ok(status_of(me, SEND_IMMEDIATE(.length = 100)));
	check_ok(status_of(me, READ(.length = MIB)));
	check_equal(status_of(me, SEND(.length = MIB)), TOO_LONG);
	check_ok(ibv_dereg_mr(ibv_reg_mr(me->pd, me->memory, 8, 0)));
	for (size_t i = 0; i < COUNT(names); i++)
		check_equal(weft_efasim_count(names[i]) - before[i], expected[i]);
	check_equal(weft_efasim_count("send"), -ENOENT);
	check_equal(weft_efasim_cut(65536), -EINVAL);
}
