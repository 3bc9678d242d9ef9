/* What one message costs while others stand in the queues. Both ends are in this process. */
#include "bench.h"

#define ROUNDS 5
#define MATCHES 100000
#define WANTED_TAG (UINT64_C(1) << 32)

static struct weft_endpoint *sender, *receiver;
static weft_peer_id to_receiver, to_sender;

static weft_peer_id introduce(struct weft_endpoint *to, struct weft_endpoint *other)
{
	struct weft_address address;
	weft_peer_id id;

	must(weft_endpoint_address(other, &address));
	must(weft_table_insert(weft_endpoint_table(to), &address, &id));
	return id;
}

/* Two ignore masks, directed and not, as an MPI's receives have. */
static void post_receive(uint64_t tag, uint64_t variant)
{
	must(weft_recv(receiver, variant & 1 ? to_sender : WEFT_PEER_ANY, NULL, 0, tag,
		       (variant & 2 ? UINT64_C(3) : 1) << 60, NULL));
}

static void send_and_ingest(uint64_t tag)
{
	struct weft_completion done;

	while (weft_inject(sender, to_receiver, NULL, 0, tag))
		must(weft_poll(sender, &done, 1));
	must(weft_poll(sender, &done, 1));
}

static double time_matches(bool unexpected, uint64_t queued, uint64_t matches)
{
	struct weft_reactor *reactor;
	struct weft_completion done;
	struct weft_endpoint_opts opts = {.settings = "transports=shm"};

	must(weft_reactor_open(NULL, &reactor));
	must(weft_endpoint_open(reactor, &opts, &sender));
	must(weft_endpoint_open(reactor, &opts, &receiver));
	to_receiver = introduce(sender, receiver);
	to_sender = introduce(receiver, sender);
	for (uint64_t tag = 0; tag < queued; tag++)
		unexpected ? send_and_ingest(tag) : post_receive(tag, tag);
	uint64_t start = now_ns();

	for (uint64_t match = 0; match < matches; match++) {
		if (unexpected)
			send_and_ingest(WANTED_TAG + match);
		post_receive(WANTED_TAG + match, match);
		if (!unexpected)
			send_and_ingest(WANTED_TAG + match);
		while (!must(weft_poll(receiver, &done, 1)))
			continue;
		if (done.status || done.tag != WANTED_TAG + match)
			die("the wrong message matched");
	}
	double each = (double)(now_ns() - start) / (double)matches;

	must(weft_reactor_close(reactor));
	return each;
}

void bench_matching(const struct bench_options *options)
{
	static const struct column columns[] = {
		{"queue", "queue", TEXT},
		{"queued", "entries", 0},
		{"ns_per_match", "ns per message", 1},
		{0},
	};
	static const uint64_t depths[] = {1, 100, 10000};
	double times[6][ROUNDS];

	for (int round = 0; round < ROUNDS; round++)
		for (int row = 0; row < 6; row++)
			times[row][round] =
				time_matches(row / 3, depths[row % 3], count_or(options, MATCHES));
	report_begin("matching", false, columns);
	for (int row = 0; row < 6; row++)
		report_row((struct cell[]){
			{.text = row / 3 ? "unexpected messages" : "posted receives"},
			{(double)depths[row % 3]},
			{quantile(times[row], ROUNDS, 0.5)}});
	report_end();
}
