/* An episode from beginning to end: its parameters, the random steps, and coming to rest. */
#include "world.h"

#include <stdio.h>

#define ROUNDS_MAX 2000000

struct chance chance;
struct world world;
struct tally tally;

void print_event(const char *what, int node, uint64_t first, int64_t second)
{
	fprintf(stderr, "%12llu node %2d %s %llu %lld\n", (unsigned long long)chance.now, node,
		what, (unsigned long long)first, (long long)second);
}

static void close_somehow(struct node *node)
{
	close_node(node, (int)ONE_OF(0, 1, 3, 100) - 1);
}

static void flush_caches(struct node *node)
{
	check_ok(CALL(node, weft_cache_flush(node->endpoint)));
}

/* Each episode gives an action one of its weights. */
static const struct action {
	void (*run)(struct node *node);
	uint16_t weights[4];
} actions[] = {
	{send_some, {0, 1000, 2000, 3000}},    {receive_some, {300, 1000, 2000, 2000}},
	{peek, {0, 100, 300, 1000}},           {release_some, {0, 100, 300, 1000}},
	{access_some, {0, 1000, 2000, 10000}}, {cancel_some, {0, 0, 100, 1000}},
	{change_site, {0, 10, 100, 1000}},     {flush_caches, {0, 0, 20, 500}},
	{remove_peer, {0, 0, 10, 100}},        {cut_off, {0, 0, 0, 5}},
	{close_somehow, {0, 0, 3, 10}},        {crash, {0, 0, 0, 5}},
};

static uint64_t weights[COUNT(actions)], total_weight;
static size_t length; /* Of the episode, in operations. */

static bool is_over(void)
{
	return world.op_count >= length || arena_is_low();
}

static bool hoards(const struct node *node)
{
	return world.flooded && !node->number;
}

static void act(struct node *node)
{
	size_t action = 0;

	if (hoards(node))
		return;
	if (node->closing) {
		if (!node->closed && !node->leaving && one_in(8))
			cancel_some(node);
		return;
	}
	for (uint64_t pick = below(total_weight); pick >= weights[action]; action++)
		pick -= weights[action];
	actions[action].run(node);
}

void react(struct node *node)
{
	while (!is_over() && one_in(world.reactions))
		act(node);
}

/* A peer is inside one of the node's gates, and is slow to leave. */
static void meanwhile(int number)
{
	struct node *node = &world.nodes[number];

	if (node->loop->turning || node->loop->calls || world.flooded || node->closing ||
	    is_over() || !one_in(world.overlaps))
		return;
	tally.overlaps++;
	if (one_in(64))
		close_node(node, 0);
	else
		(one_in(16) ? remove_peer : change_site)(node);
	for (int i = 0; i < 3; i++) {
		chance.now += network.delay;
		turn(node->loop);
		take_completions(node);
	}
}

static uint64_t read_clock(void *context)
{
	(void)context;
	return chance.now;
}

static void choose_temper(void)
{
	network = (struct network){.meanwhile = meanwhile};
	network.native = (enum native)below(NATIVE_KINDS);
	network.eager_max = (uint32_t)ONE_OF(16, 64, 64, 256);
	network.credit_max = (uint32_t)ONE_OF(2, 4, 16, 256) * (network.eager_max + 256);
	network.capacity = (uint32_t)ONE_OF(1, 4, 32, 4096);
	network.delay = ONE_OF(0, 10, 100, 1000) * WEFT_US;
	network.sends_early = one_in(2);
	network.shares_claims = one_in(2);

	/* Some sizes take several chunks, and a few take several slices of a copy. */
	world = (struct world){.size_max = one_in(40)   ? 1200 * KIB
					   : one_in(10) ? 100 * KIB
							: 2 * KIB};
	world.loop_count = 1 + (int)below(REACTORS);
	world.tags = ONE_OF(1, 2, 4, 32);
	world.timeouts = ONE_OF(0, 0, 4, 32);
	world.reactions = ONE_OF(0, 3, 8);
	world.notices = ONE_OF(1, 4, 4);
	world.overlaps = ONE_OF(0, 4, 64);
	world.natives = ONE_OF(0, 2, 8);
	world.gpus = ONE_OF(0, 0, 2, 8);
	world.batches = ONE_OF(0, 2, 8);
	world.borrows = ONE_OF(0, 2, 8);
	world.starved = one_in(6);
	shortage.odds = world.starved ? ONE_OF(3, 20) : 0;
	shortage.gpu_odds = ONE_OF(0, 0, 0, 32);
	world.flooded = chance.episode % FLOODS_APART == 0;
	length = one_in(50) ? 20000 : 2000;
	total_weight = 0;
	for (size_t i = 0; i < COUNT(actions); i++)
		total_weight += weights[i] =
			actions[i].weights[world.flooded ? 3 * (actions[i].run == access_some)
							 : below(4)];
	if (world.flooded) {
		world.size_max = 2 * KIB;
		world.notices = 1;
		world.batches = 0;
		network.capacity = 4096;
		length = 40000;
	}
}

static void play(void)
{
	int wanted = world.flooded ? 2 : (int)ONE_OF(2, 2, 3, 4, 8);
	uint64_t turns = ONE_OF(2, 2, 4, 16), stalled = NODES;

	while (!is_over()) {
		int open = 0;

		each_node (node)
			open += !node->closing;
		if (open < wanted && world.node_count < NODES)
			open_node();
		else if (!open)
			length = 0;
		struct node *node = &world.nodes[below((uint64_t)world.node_count)];

		/* Now and then a node posts, but makes no progress. */
		if (one_in(1000))
			stalled = below(2 * (uint64_t)world.node_count);
		chance.now += below(20 * WEFT_US);
		if (!one_in(turns) || (uint64_t)node->number == stalled) {
			act(node);
			continue;
		}
		if (!node->polled || hoards(node) || one_in(4))
			turn(node->loop);
		while (!hoards(node) && take_completions(node) && !one_in(4))
			continue;
	}
}

/* When @loop says that it next needs a turn, so a wake-up that it forgets leaves work undone.
 */
static uint64_t next_turn(struct loop *loop)
{
	uint64_t due = gpu_due(&loop->reactor->scheduler);
	int timeout_ms;

	check_ok(weft_reactor_prepare_sleep(loop->reactor, &timeout_ms));
	if (timeout_ms >= 0)
		due = weft_min(due, chance.now + (uint64_t)timeout_ms * WEFT_MS);
	each_node (node)
		if (node->loop == loop)
			due = weft_min(due, port_due(&network.ports[node->number]));
	return due;
}

static void drive(struct loop *loop)
{
	for (int work = 1; work;) {
		work = turn(loop);
		each_node (node)
			if (node->loop == loop)
				work += take_completions(node);
		insist(--world.rounds_left, "the reactors never come to rest");
	}
}

/* Runs until all reactors would sleep for ever. */
static void settle(void)
{
	for (;;) {
		struct loop *next = NULL;
		uint64_t first = WEFT_NEVER;

		for (struct loop *loop = world.loops; loop < world.loops + world.loop_count;
		     loop++) {
			uint64_t due = next_turn(loop);

			if (due < first) {
				first = due;
				next = loop;
			}
		}
		if (!next)
			return;
		chance.now = weft_max(chance.now, first + (first ? network.delay : 0));
		drive(next);
	}
}

static void wind_down(void)
{
	tally.floods += world.flooded && world.nodes->endpoint->notices.held_back;
	world.draining = true;
	shortage.odds = 0;
	world.rounds_left = ROUNDS_MAX;
	trace("drain", 0, 0, 0);
	for (int i = 0; i < world.loop_count; i++)
		drive(&world.loops[i]);
	for (bool more = true; more;) {
		settle();
		more = false;
		each_node (node)
			more |= !node->closing && receive_waiting(node);
	}
	each_node (node) {
		insist(node->closed || !node->closing, "the close of node %d is stuck",
		       node->number);
		if (!node->closed)
			check_at_rest(node);
	}
	each_node (node)
		if (!node->closed)
			close_node(node, -1);
	settle();
	each_node (node) {
		insist(node->closed, "the close of node %d is stuck", node->number);
		check_ok(weft_table_close(world.books[node->number].table));
	}
}

void run_episode(uint64_t seed)
{
	struct weft_reactor_opts opts = {.settings = "log=off", .clock = read_clock};

	chance = (struct chance){seed, weft_mix(seed), WEFT_SECOND, chance.digest, chance.verbose};
	choose_temper();
	for (int i = 0; i < world.loop_count; i++)
		check_ok(weft_reactor_open(&opts, &world.loops[i].reactor));
	play();
	wind_down();
	for (int i = 0; i < world.loop_count; i++)
		check_ok(weft_reactor_close(world.loops[i].reactor));
	audit_messages();
	audit_accesses();
	arena_reset();
	tally.episodes++;
}
