/* What share of its devices' line rate an endpoint reaches, by memory and by number of rails. */
#include <math.h>
#include <string.h>

#include "bulk.h"
#include "gpu.h"

#define DURATION_NS 500000000

struct sweep {
	struct bulk bulk;
	struct devices devices;
	unsigned rails_max; /* That both sides have. */
	uint64_t duration_ns;
	char reasons[sizeof(((struct weft_peer_info *)0)->reasons)]; /* The last that were told. */
};

static const char *const memory_names[] = {"registered host", "malloc", "GPU"};

static uint64_t least_of(struct team *team, uint64_t value)
{
	uint64_t both[2];

	team_gather(team, &value, both, sizeof(value));
	return both[0] < both[1] ? both[0] : both[1];
}

static void use_devices_of(struct sweep *sweep, struct weft_endpoint *endpoint)
{
	sweep->devices = devices_of(endpoint);
	sweep->rails_max = (unsigned)least_of(sweep->bulk.team, sweep->devices.count);
}

static void measure_row(struct sweep *sweep, unsigned rails, enum bulk_kind kind)
{
	struct bulk *bulk = &sweep->bulk;
	struct bulk_result result = bulk_measure(bulk, kind, sweep->duration_ns);
	struct weft_peer_info peer = bulk_peer(bulk);
	double line_rate = peer.line_rate ? (double)peer.line_rate : NAN;

	if (!bulk->team->rank)
		report_row((struct cell[]){{.text = memory_names[bulk->memory]},
					   {.text = bulk_kind_name(kind)},
					   {peer.rails ? peer.rails_up : rails},
					   {result.bytes_per_s / 1e9},
					   {100 * result.bytes_per_s / line_rate},
					   {(double)result.staged_bytes},
					   {.text = bulk->protocol}});
	if (*peer.reasons && strcmp(peer.reasons, sweep->reasons) != 0)
		fprintf(stderr, "note: %s\n", peer.reasons);
	memcpy(sweep->reasons, peer.reasons, sizeof(sweep->reasons));
}

static void measure_on(struct sweep *sweep, enum bulk_memory memory, unsigned rails)
{
	enum bulk_kind last = memory == BULK_MALLOC ? BULK_MESSAGES : BULK_READS;

	sweep->bulk.memory = memory;
	bulk_open(&sweep->bulk, &sweep->devices, rails);
	for (enum bulk_kind kind = BULK_MESSAGES; kind <= last; kind++)
		if (bulk_can(&sweep->bulk, kind))
			measure_row(sweep, rails, kind);
		else if (rails == 1 && !sweep->bulk.team->rank)
			fprintf(stderr,
				"%s are not measured: a side has no RDMA write, in its device or "
				"its rdma-core\n",
				bulk_kind_name(kind));
	bulk_close(&sweep->bulk);
}

static void sweep_rails(struct sweep *sweep, enum bulk_memory memory)
{
	for (unsigned rails = 1; rails < sweep->rails_max; rails *= 2)
		measure_on(sweep, memory, rails);
	measure_on(sweep, memory, sweep->rails_max);
}

/* If the devices of @endpoint were chosen for a GPU, the memory has to be on that one. */
static void sweep_gpu(struct sweep *sweep, struct weft_endpoint *endpoint)
{
	int gpu = 0;
	const char *refusal = gpu_open(efa_transport_of(endpoint).detail, &gpu);
	struct node node;

	if (!least_of(sweep->bulk.team, !refusal)) {
		if (!sweep->bulk.team->rank)
			fprintf(stderr, "GPU memory is not measured: %s\n",
				refusal ? refusal : "the other side has no GPU");
		return;
	}
	/* Now that a GPU is current, an endpoint chooses that GPU's devices. */
	node_open_alone(&node, "transports=efa");
	use_devices_of(sweep, node.endpoint);
	if (!sweep->bulk.team->rank)
		fprintf(stderr, "for the memory of GPU %d: %s\n", gpu,
			efa_transport_of(node.endpoint).detail);
	must(weft_reactor_close(node.reactor));
	sweep_rails(sweep, BULK_GPU);
}

void measure_rails(const struct bench_options *options, struct team *team, struct node *node)
{
	static const struct column columns[] = {
		{"memory", "memory", TEXT},
		{"transfer", "transfer", TEXT},
		{"rails", "rails", 0},
		{"gigabytes_per_s", "GB/s", 3},
		{"percent_of_line_rate", "% of line", 1},
		{"staged_bytes", "staged bytes", 0},
		{"protocol", "protocol", TEXT},
		{0},
	};
	struct sweep sweep = {{team, .size = team_agree(team, options->bulk_size)},
			      .duration_ns = duration_or(options, DURATION_NS)};
	char title[160];

	if (sweep.bulk.size > BULK_SIZE_MAX || sweep.bulk.size % BULK_PAGE)
		die("the caller is not this version of `weft bench efa`");
	if (!sweep.bulk.size)
		return;
	snprintf(title, sizeof(title),
		 "Messages of %zu KiB, and batches of as much in pages of %zu KiB; %d in flight:",
		 sweep.bulk.size >> 10, BULK_PAGE >> 10, BULK_WINDOW);
	if (!team->rank)
		report_next("rails", title, columns);
	use_devices_of(&sweep, node->endpoint);
	sweep_rails(&sweep, BULK_REGISTERED);
	measure_on(&sweep, BULK_MALLOC, sweep.rails_max);
	sweep_gpu(&sweep, node->endpoint);
}
