/* How long a turn of the reactor takes during a huge transfer. Turns that did nothing do not count.
 */
#include "bench.h"

#define SIZE ((size_t)1 << 30)
#define SAMPLES_MAX ((size_t)1 << 22)

enum way {
	MESSAGE,
	WRITE,
	TO_SELF
};

static const struct transfer {
	const char *title;
	enum way way;
	const struct memory *memory;
} transfers[] = {
	{"message, malloc", MESSAGE, NULL},
	{"message, weft_mem_alloc", MESSAGE, &mappable_memory},
	{"write, malloc", WRITE, NULL},
	{"write, weft_mem_alloc", WRITE, &mappable_memory},
	{"message to itself", TO_SELF, NULL},
};

struct timing {
	double turns, p99_us, max_us;
};

/* The context of every operation. */
struct awaited {
	int pending;
	const char *protocol;
};

static void note_completion(struct weft_endpoint *endpoint, const struct weft_completion *done)
{
	struct awaited *awaited = done->context;

	(void)endpoint;
	if (done->status)
		die("%s", weft_strerror(done->status));
	awaited->protocol = done->protocol;
	awaited->pending--;
}

static struct timing time_turns(struct node *node, const struct awaited *awaited, double *samples)
{
	size_t count = 0;

	while (awaited->pending) {
		uint64_t start = now_ns();

		if (must(weft_reactor_progress(node->reactor)) && count < SAMPLES_MAX)
			samples[count++] = (double)(now_ns() - start) / 1000;
	}
	return (struct timing){(double)count, quantile(samples, count, 0.99),
			       quantile(samples, count, 1)};
}

/* Rank 1 has the destination. In a copy to itself, each rank has both ends. */
static void start_transfer(struct node *node, int rank, enum way way, struct iovec buffer,
			   uint64_t key, struct awaited *awaited)
{
	struct weft_msg msg = {.iov = &buffer,
			       .iov_count = 1,
			       .peer = node->next,
			       .callback = note_completion,
			       .context = awaited};
	struct weft_address own;

	awaited->pending = 1;
	if (way == TO_SELF) {
		must(weft_endpoint_address(node->endpoint, &own));
		must(weft_table_insert(weft_endpoint_table(node->endpoint), &own, &msg.peer));
		buffer.iov_len /= 2;
		must(weft_sendmsg(node->endpoint, &msg));
		buffer.iov_base = (char *)buffer.iov_base + buffer.iov_len;
		awaited->pending++;
	}
	if (way == WRITE && !rank) {
		must(weft_writemsg(node->endpoint, &(struct weft_rma){.iov = &buffer,
								      .iov_count = 1,
								      .peer = node->next,
								      .key = key,
								      .callback = note_completion,
								      .context = awaited}));
		return;
	}
	/* The target of a write waits for the message that follows it. */
	must(rank || way == TO_SELF ? weft_recvmsg(node->endpoint, &msg)
				    : weft_sendmsg(node->endpoint, &msg));
}

static void measure(struct node *node, struct team *team, const struct transfer *transfer,
		    size_t size, double *samples)
{
	size_t room = transfer->way == TO_SELF ? 2 * size : size;
	struct iovec buffer = {allocate_from(transfer->memory, room), room};
	struct weft_region_opts region = {buffer.iov_base, room, .flags = WEFT_REGION_WRITE};
	struct awaited awaited = {0};
	uint64_t keys[2], key;
	struct timing both[2];

	must(weft_region_register(node->endpoint, &region, &key));
	team_gather(team, &key, keys, sizeof(key));
	start_transfer(node, team->rank, transfer->way, buffer, keys[1], &awaited);
	struct timing own = time_turns(node, &awaited, samples);
	const char *protocol = awaited.protocol;

	if (transfer->way == WRITE && !team->rank)
		must(weft_send_wait(node->endpoint, node->next, NULL, 0, 0, -1));
	awaited.pending = 1;
	must(weft_region_deregister(node->endpoint, key, note_completion, &awaited));
	while (awaited.pending)
		must(weft_reactor_wait(node->reactor, -1));
	release_to(transfer->memory, buffer.iov_base);
	pass_token(node, team, 2);
	team_gather(team, &own, both, sizeof(own));
	for (int side = 0; !team->rank && side < 2 - (transfer->way == TO_SELF); side++)
		report_row((struct cell[]){{.text = transfer->title},
					   {.text = side ? "target" : "initiator"},
					   {both[side].turns},
					   {both[side].p99_us},
					   {both[side].max_us},
					   {.text = protocol}});
}

void bench_turns(const struct bench_options *options)
{
	static const struct column columns[] = {
		{"transfer", "transfer", TEXT},
		{"side", "side", TEXT},
		{"turns", "turns", 0},
		{"p99_us", "p99 us", 1},
		{"max_us", "max us", 1},
		{"protocol", "protocol", TEXT},
		{0},
	};
	struct team team;
	struct node node;

	team_start(&team, 2);
	run_on_cpus(team.rank, 1);
	node_open(&node, &team, options->transport);
	double *samples = allocate(SAMPLES_MAX * sizeof(*samples));

	pass_token(&node, &team, 2);
	if (!team.rank)
		report_begin("turns", false, columns);
	for (size_t i = 0; i < sizeof(transfers) / sizeof(*transfers); i++)
		measure(&node, &team, &transfers[i], count_or(options, SIZE), samples);
	free(samples);
	node_close(&node, &team);
	team_finish(&team);
	report_end();
}
