/*
 * Random traffic while devices fail and mend at random. In each round some devices are shaky, and
 * the rest leave every two ranks a way through. TEST_SEED varies it all.
 */
#include <sys/mman.h>

#include "pages.h"
#include "simulated.h"

#define RANKS 3
#define RAILS 4
#define JOBS 40 /* From each rank to each other, in a round. */
#define PAGES 8
#define TOTALS_SIZE (RANKS * sizeof(uint64_t)) /* A region starts with a word for each rank. */

/* A message that may be cancelled is received by its tag. The others match in order. */
#define BY_TAG (UINT64_C(1) << 32)
#define LAST_TAG (UINT64_C(1) << 33)

enum kind {
	MESSAGE,
	WRITE,
	READ,
	BATCH_WRITE,
	BATCH_READ,
	ADD,
	KINDS
};

enum canceller {
	NOBODY,
	ORIGIN,
	RECEIVER
};

/* Both ends work these out from the seed. */
struct job {
	enum kind kind;
	enum canceller canceller;
	bool notifies;
	size_t size, offset;
	uint64_t pattern;
};

/* One end's part in a job. */
struct part {
	struct op op;
	char *buffer;
	bool in_heap, pending;
	int notices;
	uint64_t cancel_at; /* A step, or 0. */
	uint64_t fetched;
};

static struct {
	int ranks, rails[RANKS];
	uint64_t seed;
} world;

/* What the ranks tell each other outside weft. */
static struct board {
	uint64_t keys[RANKS];
	int statuses[RANKS][RANKS][JOBS];
	_Atomic int finished;
} * board;

static struct round {
	uint64_t random, step;
	struct job jobs[RANKS][RANKS][JOBS];
	struct part out[RANKS][JOBS], in[RANKS][JOBS];
	struct part region;
	unsigned shaky[RANKS], down[RANKS];
	uint64_t change_at;
} now;

#define each_node(peer, me)                                                                        \
	for (int peer = 0; (peer) < (me)->count; (peer)++)                                         \
		if ((peer) != (me)->id)

static uint64_t roll(uint64_t limit)
{
	return random_below(&now.random, limit);
}

static void use_rails(struct rank *me)
{
	char setting[64] = "efa_device=efa_0";

	for (int i = 1; i < world.rails[me->id]; i++)
		sprintf(setting + strlen(setting), ",efa_%d", i);
	add_setting(me, setting);
	open_heap(me);
	set_device("TIMEOUT", 20);
}

/* Pair k joins rail k of each side, and the side with fewer starts again from its first. */
static bool has_way(int a, int b)
{
	for (int k = 0; k < world.rails[a] || k < world.rails[b]; k++)
		if (!(now.shaky[a] >> k % world.rails[a] & 1) &&
		    !(now.shaky[b] >> k % world.rails[b] & 1))
			return true;
	return false;
}

static void choose_shaky(void)
{
	for (int tries = 0; tries < 6; tries++) {
		int rank = (int)roll((uint64_t)world.ranks);
		unsigned before = now.shaky[rank];

		now.shaky[rank] |= 1U << roll((uint64_t)world.rails[rank]);
		for (int other = 0; other < world.ranks; other++)
			if (other != rank && !has_way(rank, other))
				now.shaky[rank] = before;
	}
}

static void toggle(int rank, int device)
{
	if (now.down[rank] >> device & 1)
		check_ok(weft_efasim_restore_device(host_of(rank), device));
	else if (roll(2))
		check_ok(weft_efasim_fail_device(host_of(rank), device));
	else
		check_ok(weft_efasim_break_device(host_of(rank), device));
	now.down[rank] ^= 1U << device;
}

/* Each rank strikes its own devices. */
static void change_weather(struct rank *me)
{
	int device = (int)roll(RAILS);

	if (now_ms() < now.change_at || !(now.shaky[me->id] >> device & 1))
		return;
	toggle(me->id, device);
	now.change_at = now_ms() + roll(now.down[me->id] ? 80 : 10);
}

static size_t random_size(void)
{
	static const size_t limits[] = {9, 9, 600, 8 * KIB, 8 * KIB, 64 * KIB, 256 * KIB, 3 * MIB};

	/* The largest is registered in more than one slice. */
	return roll(400) ? roll(limits[roll(COUNT(limits))]) : 33 * MIB + roll(MIB);
}

static struct job random_job(size_t offset)
{
	struct job job = {roll(2) ? MESSAGE : (enum kind)roll(KINDS), .offset = offset};

	job.size = random_size();
	job.pattern = roll(1 << 24);
	job.notifies = (job.kind == WRITE || job.kind == BATCH_WRITE) && roll(3);
	if (job.kind != ADD && !roll(job.size > 64 * KIB ? 3 : 8))
		job.canceller = job.kind == MESSAGE && roll(2) ? RECEIVER : ORIGIN;
	if (job.kind == BATCH_WRITE || job.kind == BATCH_READ)
		job.size = (job.size / PAGES + 1) * PAGES;
	return job;
}

static bool is_read(const struct job *job)
{
	return job->kind == READ || job->kind == BATCH_READ;
}

static bool is_write(const struct job *job)
{
	return job->kind == WRITE || job->kind == BATCH_WRITE;
}

/* Returns the size of the target's region. A blank byte follows each job's place in it. */
static size_t plan_jobs(int target)
{
	size_t size = TOTALS_SIZE;

	for (int origin = 0; origin < world.ranks; origin++) {
		for (int i = 0; origin != target && i < JOBS; i++) {
			struct job *job = &now.jobs[origin][target][i];

			*job = random_job(size);
			size += is_read(job) || is_write(job) ? job->size + 1 : 0;
		}
	}
	return size;
}

static void take_memory(struct part *part, size_t size)
{
	setup.mapped = part->in_heap = roll(2);
	part->buffer = region_memory(size);
}

static void free_memory(struct part *part)
{
	setup.mapped = part->in_heap;
	if (part->buffer)
		free_region_memory(part->buffer);
	part->buffer = NULL;
}

static bool holds(const char *buffer, const struct job *job)
{
	return has_pattern(buffer, job->size, job->pattern) && is_blank(buffer + job->size, 1);
}

static void open_region(struct rank *me, size_t size)
{
	take_memory(&now.region, size);
	memset(now.region.buffer, 0, TOTALS_SIZE);
	each_node (peer, me) {
		for (int i = 0; i < JOBS; i++) {
			const struct job *job = &now.jobs[peer][me->id][i];

			if (is_read(job))
				fill_pattern(now.region.buffer + job->offset, job->size,
					     job->pattern);
		}
	}
	struct weft_region_opts opts = {now.region.buffer, size,
					.flags = READ_WRITE | (roll(2) ? WEFT_REGION_PINNED : 0)};

	check_ok(weft_region_register(me->endpoint, &opts, &board->keys[me->id]));
}

static void take_notice(struct rank *me, const struct weft_completion *done)
{
	uint64_t origin = done->imm / JOBS, i = done->imm % JOBS;

	check_equal(done->flags, WEFT_NOTIFIED | WEFT_IMM);
	check(origin < RANKS && done->peer == me->peers[origin]);
	const struct job *job = &now.jobs[origin][me->id][i];

	check(job->notifies && holds(now.region.buffer + job->offset, job));
	check_equal(now.in[origin][i].notices++, 0);
}

static uint64_t tag_of(const struct job *job, int i)
{
	return (uint64_t)i | (job->canceller ? BY_TAG : 0);
}

static void start_access(struct rank *me, int peer, int i)
{
	static const uint32_t pages[PAGES] = {3, 0, 6, 1, 7, 4, 2, 5};
	const struct job *job = &now.jobs[me->id][peer][i];
	struct part *part = &now.out[peer][i];
	struct target target = {.peer = me->peers[peer], .key = board->keys[peer]};
	struct weft_rma rma = {.address = job->offset,
			       .imm = (uint64_t)me->id * JOBS + (uint64_t)i,
			       .flags = job->notifies ? WEFT_IMM : 0};
	struct weft_batch_opts batch = {
		PAGES, NULL, pages, pages, part->buffer, job->size, job->size / PAGES};

	if (job->kind == WRITE)
		post_write(me, &part->op, &target, rma, part->buffer, job->size);
	else if (job->kind == READ)
		post_read(me, &part->op, &target, rma, part->buffer, job->size);
	else
		post_batch(me, &part->op, &target, rma, &batch, is_write(job));
}

static void start_job(struct rank *me, int peer, int i)
{
	const struct job *job = &now.jobs[me->id][peer][i];
	struct part *part = &now.out[peer][i];

	part->pending = true;
	part->cancel_at = job->canceller == ORIGIN ? now.step + roll(12) : 0;
	if (job->kind == ADD) {
		check_ok(weft_fetch_add(me->endpoint, me->peers[peer], 1, &part->fetched,
					board->keys[peer], (uint64_t)me->id * sizeof(uint64_t),
					&part->op));
		return;
	}
	take_memory(part, job->size);
	if (!is_read(job))
		fill_pattern(part->buffer, job->size, job->pattern);
	if (job->kind == MESSAGE)
		post_send(me, &part->op,
			  (struct weft_msg){.peer = me->peers[peer], .tag = tag_of(job, i)},
			  part->buffer, job->size);
	else
		start_access(me, peer, i);
}

static void start_receive(struct rank *me, int peer, int i)
{
	const struct job *job = &now.jobs[peer][me->id][i];
	struct part *part = &now.in[peer][i];
	struct weft_msg msg = {.peer = me->peers[peer],
			       .tag = tag_of(job, i),
			       .ignore = job->canceller ? 0 : BY_TAG - 1};

	if (job->kind != MESSAGE)
		return;
	part->cancel_at = job->canceller == RECEIVER && !part->buffer ? now.step + roll(40) : 0;
	part->pending = true;
	free_memory(part);
	take_memory(part, job->size);
	post_recv(me, &part->op, msg, part->buffer, job->size);
}

/* Cancels it if that is due. Returns true once, when it has finished. */
static bool has_ended(struct rank *me, struct part *part, const struct job *job)
{
	if (part->pending && part->cancel_at == now.step)
		check_ok(weft_cancel(me->endpoint, &part->op, 0));
	if (!part->pending || !part->op.finished)
		return false;
	part->pending = false;
	if (!job->canceller || part->op.done.status != -ECANCELED)
		check_ok(part->op.done.status);
	return true;
}

/* Returns whether it is still pending. Its buffer goes at once, so that a late use would show. */
static bool tend_job(struct rank *me, int peer, int i)
{
	const struct job *job = &now.jobs[me->id][peer][i];
	struct part *part = &now.out[peer][i];

	if (!has_ended(me, part, job))
		return part->pending;
	board->statuses[me->id][peer][i] = part->op.done.status;
	check(part->op.done.status || !is_read(job) || holds(part->buffer, job));
	if (part->buffer)
		memset(part->buffer, 0, job->size);
	free_memory(part);
	return false;
}

static void tend_receive(struct rank *me, int peer, int i)
{
	const struct job *job = &now.jobs[peer][me->id][i];
	struct part *part = &now.in[peer][i];

	if (!has_ended(me, part, job))
		return;
	if (!part->op.done.status) {
		check_equal(part->op.done.tag, tag_of(job, i));
		check_equal(part->op.done.full_length, job->size);
		check(holds(part->buffer, job));
	} else if (part->cancel_at) {
		/* Its message may be yet to come. */
		start_receive(me, peer, i);
	}
}

/* Returns whether any of this rank's jobs is pending. */
static bool step(struct rank *me)
{
	bool pending = false;

	change_weather(me);
	pump(me, (int)roll(2));
	each_node (peer, me) {
		for (int i = 0; i < JOBS; i++) {
			pending |= tend_job(me, peer, i);
			tend_receive(me, peer, i);
		}
	}
	now.step++;
	return pending;
}

static void run_jobs(struct rank *me, int rounds_so_far)
{
	int started[RANKS] = {0}, received[RANKS] = {0};

	for (int left = 2 * JOBS * (me->count - 1); left;) {
		int peer = (me->id + 1 + (int)roll((uint64_t)me->count - 1)) % me->count;
		bool sends = roll(2);
		int *next = sends ? &started[peer] : &received[peer];

		if (*next == JOBS)
			continue;
		(sends ? start_job : start_receive)(me, peer, (*next)++);
		left--;
		if (!roll(3))
			step(me);
	}
	while (step(me))
		;
	board->finished++;
	while (board->finished < (rounds_so_far + 1) * me->count)
		step(me);
}

/* Whatever the peers have sent comes before this, so a repeat would have shown. */
static void exchange_last_messages(struct rank *me)
{
	each_node (peer, me) {
		check_ok(flush(me, me->peers[peer]));
		send_pattern(me, me->peers[peer], 8, LAST_TAG);
	}
	each_node (peer, me)
		receive_pattern(me, me->peers[peer], 8, LAST_TAG);
}

static void check_arrival(struct rank *me, int peer, int i)
{
	const struct job *job = &now.jobs[peer][me->id][i];
	struct part *part = &now.in[peer][i];
	bool succeeded = !board->statuses[peer][me->id][i];

	if (job->kind == MESSAGE) {
		bool is_due = succeeded && job->canceller != RECEIVER;

		part->cancel_at = 0;
		if (!is_due)
			check_ok(weft_cancel(me->endpoint, &part->op, 0));
		await(me, &part->op);
		tend_receive(me, peer, i);
		check(!is_due || !part->op.done.status);
		free_memory(part);
	} else if (is_write(job) && succeeded) {
		check(holds(now.region.buffer + job->offset, job));
		while (job->notifies && !part->notices)
			pump(me, -1);
	}
}

/* Each of ours has fetched another value, and each of the peer's has counted once. */
static void check_adds(struct rank *me, int peer)
{
	uint64_t fetched = 0, ours = 0, theirs = 0, total;

	for (int i = 0; i < JOBS; i++) {
		theirs += now.jobs[peer][me->id][i].kind == ADD;
		if (now.jobs[me->id][peer][i].kind != ADD)
			continue;
		check(now.out[peer][i].fetched < JOBS);
		fetched |= UINT64_C(1) << now.out[peer][i].fetched;
		ours++;
	}
	memcpy(&total, now.region.buffer + (size_t)peer * sizeof(total), sizeof(total));
	check_equal(fetched, (UINT64_C(1) << ours) - 1);
	check_equal(total, theirs);
}

static void await_all_rails(struct rank *me)
{
	for (int device = 0; device < RAILS; device++)
		if (now.down[me->id] >> device & 1)
			toggle(me->id, device);
	barrier(me);
	settle(me);
	each_node (peer, me) {
		struct op op;

		/* A pending receive has the peer watched. */
		post_recv(me, &op, (struct weft_msg){.peer = me->peers[peer], .tag = UINT64_MAX},
			  NULL, 0);
		while (!op.finished &&
		       info_of(me, me->peers[peer]).rails_up != info_of(me, me->peers[peer]).rails)
			pump(me, 5);
		check_ok(weft_cancel(me->endpoint, &op, 0));
		check_equal(await(me, &op), -ECANCELED);
	}
	barrier(me);
}

static void play_round(struct rank *me, int number)
{
	size_t sizes[RANKS];

	now = (struct round){.random = world.seed << 16 | (uint64_t)number, .step = 1};
	choose_shaky();
	for (int rank = 0; rank < me->count; rank++)
		sizes[rank] = plan_jobs(rank);
	/* From here on, each rank has dice of its own. */
	now.random += (uint64_t)me->id + 1;
	open_region(me, sizes[me->id]);
	barrier_without_progress(me);
	run_jobs(me, number);
	exchange_last_messages(me);
	each_node (peer, me) {
		for (int i = 0; i < JOBS; i++)
			check_arrival(me, peer, i);
		check_adds(me, peer);
		check_equal(info_of(me, me->peers[peer]).pending_sends, 0);
	}
	barrier(me);
	deregister(me, board->keys[me->id]);
	free_memory(&now.region);
	await_all_rails(me);
	struct weft_endpoint_info stats = stats_of(me);

	check_equal(stats.unexpected_messages, 0);
	check_equal(stats.regions, 0);
	check_equal(stats.registering_bytes, 0);
}

static void play(struct rank *me)
{
	me->on_unasked = take_notice;
	now = (struct round){0};
	/* A first call needs the peer's first rail. */
	each_node (peer, me)
		send_pattern(me, me->peers[peer], 8, LAST_TAG);
	each_node (peer, me)
		receive_pattern(me, me->peers[peer], 8, LAST_TAG);
	for (int round = 0; round < (int)test_scale(3, 40); round++)
		play_round(me, round);
	each_node (peer, me)
		check_text(info_of(me, me->peers[peer]).transport, "efa");
	barrier(me);
	check_ok(close_endpoint(me, -1));
	barrier(me);
	check_equal(counted("live-registrations"), 0);
}

TEST(everything_arrives_once_whole_and_in_order_while_devices_fail_and_mend)
{
	uint64_t random = test_seed();

	board = mmap(NULL, sizeof(*board), PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1,
		     0);
	check(board != MAP_FAILED);
	for (world.ranks = 2; world.ranks <= RANKS; world.ranks++) {
		int first = (int)random_below(&random, RAILS);

		world.seed = random_below(&random, UINT32_MAX);
		for (int rank = 0; rank < world.ranks; rank++)
			world.rails[rank] = 1 + (first + rank * (world.seed & 1 ? 1 : 3)) % RAILS;
		printf("%d ranks; the first two have %d and %d rails\n", world.ranks,
		       world.rails[0], world.rails[1]);
		board->finished = 0;
		run_ranks(play, (struct plan){world.ranks, .before_open = use_rails});
	}
	munmap(board, sizeof(*board));
}
