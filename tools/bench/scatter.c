/* Scattered pages to and from a local peer's ordinary memory, beside the bare system call. */
#include <errno.h>
#include <string.h>
#include <sys/uio.h>

#include "bench.h"

#define PAGES 2000
#define PAGE_MIN 4096
#define PAGE_MAX 65536
#define POOL ((size_t)2048 * PAGE_MAX)
#define ROUNDS 15
#define ROUNDS_MAX 99

enum way {
	BARE,
	TARGET_POLLS,
	TARGET_BUSY,
	WAYS
};

static struct team team;
static struct node node;
static _Atomic unsigned *batches_done;
static struct iovec ours[PAGES], theirs[PAGES];

static struct {
	char *pool;
	uint64_t key;
} own, both[2];

static void pick_pages(size_t page, unsigned batch)
{
	size_t count = POOL / page;

	/* An odd step visits no page twice. */
	for (size_t i = 0; i < PAGES; i++) {
		ours[i] = (struct iovec){both[0].pool + (batch + i * 1297) % count * page, page};
		theirs[i] = (struct iovec){both[1].pool + (batch + i * 7919) % count * page, page};
	}
}

static void move_bare(bool writing)
{
	for (size_t i = 0; i < PAGES; i += PAGES / 2)
		if ((writing ? process_vm_writev : process_vm_readv)(
			    team.pids[1], ours + i, PAGES / 2, theirs + i, PAGES / 2, 0) < 0)
			die("single copy: %s", strerror(errno));
}

static void move_by_weft(bool writing)
{
	struct weft_counter counter = {0};

	for (size_t i = 0; i < PAGES; i++) {
		struct weft_rma rma = {.iov = &ours[i],
				       .iov_count = 1,
				       .peer = node.next,
				       .key = both[1].key,
				       .address = (uintptr_t)theirs[i].iov_base,
				       .flags = WEFT_SILENT | WEFT_MORE,
				       .counter = &counter};

		must(writing ? weft_writemsg(node.endpoint, &rma)
			     : weft_readmsg(node.endpoint, &rma));
	}
	must(weft_counter_wait(node.reactor, &counter, PAGES, STUCK_SECONDS * 1000));
	if (counter.failed)
		die("an access has failed");
}

static uint64_t *word_at(struct iovec page, size_t offset)
{
	return (uint64_t *)page.iov_base + offset / sizeof(uint64_t);
}

/* The source stamps each page's ends, and the other side checks that. Returns GB/s, in rank 0. */
static double time_batch(enum way way, bool writing, size_t page)
{
	static unsigned batch;
	const struct iovec *pages = team.rank ? theirs : ours;
	bool is_source = writing == !team.rank;

	pick_pages(page, ++batch);
	for (size_t i = 0; is_source && i < PAGES; i++)
		*word_at(pages[i], 0) = *word_at(pages[i], page - 8) = (uint64_t)batch * PAGES + i;
	must(weft_reactor_progress(node.reactor));
	team_barrier(&team);
	uint64_t start = now_ns();

	if (!team.rank) {
		(way == BARE ? move_bare : move_by_weft)(writing);
		*batches_done = batch;
	}
	while (*batches_done != batch)
		if (way == TARGET_POLLS)
			must(weft_reactor_progress(node.reactor));
	double speed = (double)(PAGES * page) / (double)(now_ns() - start);

	for (size_t i = 0; !is_source && i < PAGES; i++)
		if (*word_at(pages[i], 0) != (uint64_t)batch * PAGES + i ||
		    *word_at(pages[i], page - 8) != *word_at(pages[i], 0))
			die("wrong data in a page of %zu bytes", page);
	return speed;
}

static void measure(bool writing, size_t page, size_t rounds)
{
	double figures[WAYS][ROUNDS_MAX];

	for (size_t round = 0; round < rounds; round++)
		for (enum way way = BARE; way < WAYS; way++)
			figures[way][round] = time_batch(way, writing, page) /
					      (way == BARE ? 1 : figures[BARE][round]);
	if (!team.rank)
		report_row((struct cell[]){{.text = writing ? "write" : "read"},
					   {(double)page},
					   {quantile(figures[BARE], rounds, 0.5)},
					   {quantile(figures[TARGET_POLLS], rounds, 0.5)},
					   {quantile(figures[TARGET_BUSY], rounds, 0.5)}});
}

void bench_scatter(const struct bench_options *options)
{
	static const struct column columns[] = {
		{"access", "access", TEXT},
		{"bytes", "bytes", 0},
		{"bare_gigabytes_per_s", "bare GB/s", 2},
		{"ratio_target_polls", "target polls", 2},
		{"ratio_target_busy", "target busy", 2},
		{0},
	};
	uint64_t rounds = count_or(options, ROUNDS);

	if (rounds > ROUNDS_MAX)
		die("scatter runs at most %d rounds", ROUNDS_MAX);
	batches_done = allocate_shared(sizeof(*batches_done));
	team_start(&team, 2);
	run_on_cpus(team.rank, 1);
	node_open(&node, &team, "shm");
	own.pool = allocate(POOL);
	must(weft_region_register(node.endpoint,
				  &(struct weft_region_opts){own.pool, POOL,
							     .flags = WEFT_REGION_READ |
								      WEFT_REGION_WRITE |
								      WEFT_REGION_VIRTUAL},
				  &own.key));
	team_gather(&team, &own, both, sizeof(own));
	/* These look the key up, and end the run if single copy is refused. */
	time_batch(TARGET_POLLS, true, PAGE_MIN);
	time_batch(BARE, true, PAGE_MIN);
	if (!team.rank)
		report_begin("scatter", false, columns);
	for (int writing = 1; writing >= 0; writing--)
		for (size_t page = PAGE_MIN; page <= PAGE_MAX; page *= 4)
			measure(writing, page, rounds);
	node_close(&node, &team);
	team_finish(&team);
	report_end();
}
