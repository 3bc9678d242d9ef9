/* Batches and borrowed receives, as weft's side of a benchmark. */
#include "node.h"

#define NOTICE_TAG 3

static struct {
	const struct node *node;
	uint64_t key;
	const char *protocol;
	uint64_t behind_ns;
	void *lent;
	size_t lent_size;
	char their_mark; /* The last byte of the other side's message. */
	int pending;
	bool sleeps;
} state;

static void use(const struct node *node)
{
	state.node = node;
	state.sleeps = cpu_count() < 2;
}

static struct weft_completion next_completion(void)
{
	struct weft_completion done;

	while (!must(state.sleeps ? weft_wait(state.node->endpoint, &done, 1, -1)
				  : weft_poll(state.node->endpoint, &done, 1)))
		continue;
	if (done.status)
		die("%s", weft_strerror(done.status));
	return done;
}

uint64_t node_open_pool(const struct node *node, struct team *team, struct pool *pool, size_t count,
			const struct memory *memory)
{
	struct weft_region_opts opts = {allocate_from(memory, POOL_SIZE), POOL_SIZE,
					.flags = WEFT_REGION_READ | WEFT_REGION_WRITE};
	uint64_t own, all[2];

	must(weft_region_register(node->endpoint, &opts, &own));
	pool_open(pool, team, opts.start, count);
	team_gather(team, &own, all, sizeof(own));
	use(node);
	return state.key = all[!team->rank];
}

void node_free_pool(struct pool *pool, const struct memory *memory)
{
	release_to(memory, pool->starts[pool->team->rank]);
	free(pool->numbers[0]);
	free(pool->numbers[1]);
}

static void post_batch(const struct pool *pool, size_t count, uint32_t flags)
{
	struct weft_rma rma = {
		.peer = state.node->next, .key = state.key, .imm = NOTICE_TAG, .flags = flags};
	struct weft_batch_opts pages = {.count = count,
					.local_pages = pool->numbers[0],
					.remote_pages = pool->numbers[1],
					.pool = pool->starts[0],
					.pool_size = POOL_SIZE,
					.page_size = pool->page_size};

	must((pool->writing ? weft_write_batch : weft_read_batch)(state.node->endpoint, &rma,
								  &pages));
}

void move_by_batch(const struct pool *pool)
{
	if (pool->team->rank)
		must(weft_recv(state.node->endpoint, state.node->next, NULL, 0, NOTICE_TAG, 0,
			       NULL));
	else
		post_batch(pool, pool->count, WEFT_NOTICE_MESSAGE);
	state.protocol = next_completion().protocol;
}

const char *batch_protocol(void)
{
	return state.protocol;
}

static void move_with_one_behind(const struct pool *pool)
{
	if (pool->team->rank) {
		move_by_batch(pool);
		return;
	}
	post_batch(pool, pool->count, WEFT_NOTICE_MESSAGE);
	/* So that the first has filled every queue on the way. */
	for (int turn = 0; turn < 16; turn++)
		must(weft_reactor_progress(state.node->reactor));
	uint64_t start = now_ns();

	post_batch(pool, 1, 0);
	for (int i = 0; i < 2; i++)
		if (next_completion().length == pool->page_size)
			state.behind_ns = now_ns() - start;
}

double time_one_page_behind(struct pool *pool)
{
	pool_time(pool, move_with_one_behind);
	return (double)state.behind_ns;
}

static inline void lend(const void *buffer, size_t length, uint64_t tag)
{
	(void)buffer, (void)length;
	must(weft_send(state.node->endpoint, state.node->next, state.lent, state.lent_size, tag,
		       NULL));
	state.pending++;
}

static inline void borrow(void *buffer, size_t length, uint64_t tag)
{
	(void)buffer, (void)length;
	must(weft_borrow(state.node->endpoint, state.node->next, 0, tag, 0, NULL));
	state.pending++;
}

static inline void finish(void)
{
	for (; state.pending; state.pending--) {
		struct weft_completion done = next_completion();

		if (done.flags & WEFT_SENT)
			continue;
		if (((const char *)done.buffer)[done.length - 1] != state.their_mark)
			die("wrong data in a view");
		must(weft_release(state.node->endpoint, done.buffer, done.length));
	}
}

struct result node_run_borrowed(const struct node *node, struct team *team, const struct job *job)
{
	static const struct driver driver = {lend, borrow, finish};

	if (!state.lent)
		state.lent = allocate_from(&mappable_memory, job->size);
	use(node);
	state.lent_size = job->size;
	((char *)state.lent)[job->size - 1] = (char)team->rank;
	state.their_mark = (char)!team->rank;
	return run_job(&driver, team, &(struct job){PING_PONG, 0, job->duration_ns});
}
