/* The timing model. A busy machine only makes things slower, so these check the least time. */
#include <sys/mman.h>

#include "rig.h"

#define US UINT64_C(1000)
/* With TIMING=100, at 100 Gb/s. */
#define BYTE_TIME 8
#define LATENCY (800 * US)
#define BACKLOG 32

static void await_successes(struct side *me, int count)
{
	while (count--)
		check_ok(await(me).status);
}

/* Returns the time that side 0 takes to move all of its memory in @count requests. */
static uint64_t time_to_move(struct side *me, enum ibv_wr_opcode opcode, int count)
{
	size_t size = MEMORY_SIZE / (size_t)count;
	uint64_t start;

	if (me->id == (opcode == IBV_WR_RDMA_READ))
		fill_pattern(me->memory, MEMORY_SIZE, (uint64_t)count);
	start = clock_ns();
	meet(me);
	for (int i = 0; me->id == 0 && i < count; i++)
		post(me, (struct request){opcode, 0, (size_t)i * size, size});
	await_successes(me, me->id ? 0 : count);
	meet(me);
	check(has_pattern(me->memory, MEMORY_SIZE, (uint64_t)count));
	return clock_ns() - start;
}

PAIR_TEST(reads_keep_to_the_link_rate, BOTH("TIMING=100"))
{
	check(time_to_move(me, IBV_WR_RDMA_READ, 1) >= MEMORY_SIZE * BYTE_TIME);
	check(time_to_move(me, IBV_WR_RDMA_READ, DEPTH) >= MEMORY_SIZE * BYTE_TIME);
}

PAIR_TEST(writes_keep_to_the_link_rate, BOTH("TIMING=100"), .need = NEEDS_WRITE)
{
	check(time_to_move(me, IBV_WR_RDMA_WRITE, 4) >= MEMORY_SIZE * BYTE_TIME);
}

static void check_slower_port_decides(struct side *me)
{
	check(time_to_move(me, IBV_WR_RDMA_READ, 4) >= MEMORY_SIZE * BYTE_TIME);
}

TEST(the_slower_of_two_ports_sets_the_rate)
{
	struct shape slow = {"TIMING=100"}, fast = {"TIMING=100 LAYOUT=p6"};

	run_pair(check_slower_port_decides, (struct pair){slow, fast});
	run_pair(check_slower_port_decides, (struct pair){fast, slow});
}

PAIR_TEST(the_processes_on_a_device_share_its_port, BOTH("TIMING=100 HOST=1"))
{
	uint64_t start = clock_ns();

	meet(me);
	check_ok(status_of(me, READ(.length = MEMORY_SIZE)));
	meet(me);
	check(clock_ns() - start >= 2 * MEMORY_SIZE * BYTE_TIME);
}

PAIR_TEST(a_request_takes_a_round_trip, BOTH("TIMING=1000"))
{
	uint64_t start = clock_ns();

	check_ok(status_of(me, READ(.length = 0)));
	check(clock_ns() - start >= 20 * LATENCY);
	start = clock_ns();
	meet(me);
	if (me->id == 0)
		post(me, SEND(.length = 8));
	else
		post_receive(me, 1, 0, 8);
	check_ok(await(me).status);
	check(clock_ns() - start >= (me->id ? 10 : 20) * LATENCY);
}

/* With TIMING=1000, this is ten seconds of reads. */
static void post_backlog(struct side *me)
{
	for (int i = 0; i < BACKLOG; i++)
		post(me, READ(.length = MEMORY_SIZE));
}

PAIR_TEST(a_short_request_passes_a_backlog_of_long_ones, BOTH("TIMING=1000"))
{
	int short_ones = 0, long_ones = 0;

	if (me->id == 1)
		return;
	post_backlog(me);
	post(me, READ(1, .length = 8));
	post(me, READ(1, .length = 64 * KIB));
	while (short_ones < 2) {
		struct completion got = await(me);

		check_ok(got.status);
		short_ones += got.id == 1;
		long_ones += got.id == 0;
	}
	check(long_ones < BACKLOG / 2);
	check_ok(move_qp(me->qp, IBV_QPS_ERR));
	for (; long_ones < BACKLOG - 1; long_ones++)
		await(me);
	check_equal(await(me).status, FLUSHED);
}

PAIR_TEST(a_backlog_times_out_when_its_device_goes_silent, BOTH("TIMING=1000 TIMEOUT=10"))
{
	uint32_t status = 0;

	if (me->id == 1)
		return;
	check_ok(status_of(me, READ(.length = 8)));
	post_backlog(me);
	usleep(50000);
	check_ok(weft_efasim_fail_device(2, 0));
	for (int i = 0; i < BACKLOG; i++)
		status |= await(me).status;
	check_equal(status, STOPPED_ANSWERING);
	check_ok(weft_efasim_restore_device(2, 0));
	check_ok(status_of(me, READ(.length = 100 * KIB)));
}

PAIR_TEST(registering_blocks_for_a_time_that_grows_with_the_pages, BOTH("TIMING=100"))
{
	uint64_t least = 100 * (50 * US + MEMORY_SIZE / (size_t)getpagesize() * 188);
	int file = memfd_create("gpu", MFD_CLOEXEC);
	uint64_t start = clock_ns();
	struct ibv_mr *mr = ibv_reg_mr(me->pd, me->memory, MEMORY_SIZE, 0);

	check(mr && clock_ns() - start >= least);
	start = clock_ns();
	check_ok(ibv_dereg_mr(mr));
	check(clock_ns() - start >= least / 3);

	check_ok(ftruncate(file, 64 * MIB));
	start = clock_ns();
	check(mr = ibv_reg_dmabuf_mr(me->pd, 0, 64 * MIB, 0, file, 0));
	check(clock_ns() - start >= 100 * (50 * US + 1024 * UINT64_C(188)));
	check_ok(ibv_dereg_mr(mr));
}
