/* What peers and addresses cost those who are not using them. */
#include <pthread.h>
#include <stdatomic.h>
#include <stdio.h>
#include <string.h>
#include <sys/resource.h>

#include "bench.h"
#include "heap.h"

#define PEERS 256
#define ADDRESSES_PER_PEER 4096
#define DESCRIPTORS 1024
#define HOLDERS 8 /* Processes that the idle peers are spread over. */
#define ROUNDS 51
#define ROUND_NS 4000000

void begin_measures(const char *test)
{
	static const struct column columns[] = {
		{"measure", "measure", TEXT},
		{"value", "value", 3},
		{"unit", "unit", TEXT},
		{0},
	};

	report_begin(test, false, columns);
}

void report_measure(const char *what, double value, const char *unit)
{
	report_row((struct cell[]){{.text = what}, {value}, {.text = unit}});
}

static double heap_bytes(void)
{
	return (double)heap_in_use();
}

/* The pages of shared memory that this process has touched, its peers' segments included. */
static double shared_bytes(void)
{
	FILE *file = fopen("/proc/self/status", "r");
	char line[256];
	double kib = 0;

	while (file && fgets(line, sizeof(line), file))
		if (!strncmp(line, "RssShmem:", 9))
			kib = strtod(line + 9, NULL);
	if (file)
		fclose(file);
	return kib * 1024;
}

/* Each endpoint exchanges a message with both measured processes, and falls silent. */
static void hold_peers(struct team *team, const struct weft_address *targets, uint64_t count)
{
	struct weft_reactor *reactor;

	must(weft_reactor_open(NULL, &reactor));
	for (uint64_t i = (uint64_t)team->rank - 2; i < count; i += HOLDERS) {
		struct weft_endpoint *endpoint;
		weft_peer_id id;

		must(weft_endpoint_open(reactor,
					&(struct weft_endpoint_opts){.settings = "transports=shm"},
					&endpoint));
		for (int rank = 0; rank < 2; rank++) {
			must(weft_table_insert(weft_endpoint_table(endpoint), &targets[rank], &id));
			must(weft_send_wait(endpoint, id, NULL, 0, 0, -1));
			must(weft_recv_wait(endpoint, id, NULL, 0, 0, 0, -1, NULL));
		}
	}
	team_barrier(team);
	must(weft_reactor_close(reactor));
}

static void take_peers(struct node *node, uint64_t count)
{
	struct weft_completion done;

	while (count--) {
		must(weft_recv_wait(node->endpoint, WEFT_PEER_ANY, NULL, 0, 0, 0, -1, &done));
		must(weft_send_wait(node->endpoint, done.peer, NULL, 0, 0, -1));
	}
}

static void idle_peers(uint64_t count, uint64_t round_ns)
{
	struct weft_address own = {0}, all[2 + HOLDERS];
	struct node crowded = {0}, alone = {0};
	struct team team, pair;

	team_start(&team, 2 + HOLDERS);
	pair = team;
	pair.size = 2;
	if (team.rank < 2) {
		run_on_cpus(team.rank, 1);
		node_open(&crowded, &pair, "shm");
		node_open(&alone, &pair, "shm");
		must(weft_endpoint_address(crowded.endpoint, &own));
	}
	team_gather(&team, &own, all, sizeof(own));
	if (team.rank >= 2) {
		hold_peers(&team, all, count);
		team_finish(&team);
	}
	double bytes = heap_bytes() + shared_bytes();

	take_peers(&crowded, count);
	bytes = heap_bytes() + shared_bytes() - bytes;
	double ratio = latency_ratio(&crowded, &alone, &pair, round_ns).ratio;

	team_barrier(&team);
	node_close(&crowded, &pair);
	node_close(&alone, &pair);
	team_finish(&team);
	report_measure("idle local peers", (double)count, "peers");
	report_measure("8 B latency beside them", ratio, "of that without");
	report_measure("memory, shared included", bytes / (double)count / 1024, "KiB each");
}

/* The format is public: these bytes hold the identity, and the last two a CRC-16. */
static void make_address(struct weft_address *address, uint64_t identity)
{
	uint16_t crc = 0xffff;

	memcpy(&address->bytes[2], &identity, sizeof(identity));
	for (int i = 0; i < WEFT_ADDRESS_SIZE - 2; i++) {
		crc ^= (uint16_t)(address->bytes[i] << 8);
		for (int bit = 0; bit < 8; bit++)
			crc = (uint16_t)(crc << 1 ^ (crc & 0x8000 ? 0x1021 : 0));
	}
	memcpy(&address->bytes[WEFT_ADDRESS_SIZE - 2], &crc, sizeof(crc));
}

static struct weft_address *make_addresses(size_t count)
{
	struct weft_address *addresses = allocate(count * sizeof(*addresses)), model;
	struct node node;

	node_open_alone(&node, "transports=shm");
	must(weft_endpoint_address(node.endpoint, &model));
	must(weft_reactor_close(node.reactor));
	for (size_t i = 0; i < count; i++) {
		addresses[i] = model;
		make_address(&addresses[i], (i + 1) * 0x9e3779b97f4a7c15);
	}
	return addresses;
}

static void unused_addresses(const struct weft_address *addresses, size_t count)
{
	struct node node;
	weft_peer_id id;

	node_open_alone(&node, "transports=shm");
	double bytes = heap_bytes();
	uint64_t start = now_ns();

	for (size_t i = 0; i < count; i++)
		must(weft_table_insert(weft_endpoint_table(node.endpoint), &addresses[i], &id));
	report_measure("addresses inserted", (double)count, "addresses");
	report_measure("time for all", (double)(now_ns() - start) / 1e9, "s");
	report_measure("memory", (heap_bytes() - bytes) / (double)count, "B each");
	must(weft_reactor_close(node.reactor));
}

/* A reactor with two endpoints on a shared table, one of which sends to the other. */
struct talker {
	struct weft_reactor *reactor;
	struct weft_endpoint *sender, *receiver;
	weft_peer_id to;
};

static struct talker open_talker(struct weft_table *table)
{
	struct weft_endpoint_opts opts = {.settings = "transports=shm", .table = table};
	struct weft_address address;
	struct talker talker;

	must(weft_reactor_open(NULL, &talker.reactor));
	must(weft_endpoint_open(talker.reactor, &opts, &talker.sender));
	must(weft_endpoint_open(talker.reactor, &opts, &talker.receiver));
	must(weft_endpoint_address(talker.sender, &address));
	must(weft_table_insert(table, &address, &talker.to));
	must(weft_endpoint_address(talker.receiver, &address));
	must(weft_table_insert(table, &address, &talker.to));
	return talker;
}

static void talk(struct talker *talker)
{
	struct weft_completion done[WINDOW];

	for (int i = 0; i < WINDOW; i++) {
		must(weft_recv(talker->receiver, WEFT_PEER_ANY, NULL, 0, 0, 0, NULL));
		while (weft_inject(talker->sender, talker->to, NULL, 0, 0))
			must(weft_reactor_progress(talker->reactor));
	}
	for (int left = WINDOW; left;)
		left -= must(weft_poll(talker->receiver, done, left));
}

static double windows_in(struct talker *talker, uint64_t ns)
{
	uint64_t start = now_ns(), windows = 0;

	for (; !windows || now_ns() - start < ns; windows++)
		talk(talker);
	return (double)windows / (double)(now_ns() - start);
}

struct neighbour {
	struct weft_table *table;
	const struct weft_address *next, *end;
	atomic_bool stop;
};

static void *talk_and_insert(void *argument)
{
	struct neighbour *neighbour = argument;
	weft_peer_id id;

	run_on_cpus(1, 1);
	struct talker talker = open_talker(neighbour->table);

	while (!neighbour->stop) {
		talk(&talker);
		for (int i = 0; i < 8 && neighbour->next != neighbour->end; i++)
			must(weft_table_insert(neighbour->table, neighbour->next++, &id));
	}
	must(weft_reactor_close(talker.reactor));
	return NULL;
}

static double rate_beside(struct talker *talker, struct neighbour *neighbour, uint64_t round_ns)
{
	double alone = windows_in(talker, round_ns);
	pthread_t thread;

	neighbour->stop = false;
	if (pthread_create(&thread, NULL, talk_and_insert, neighbour))
		die("cannot start a thread");
	/* The neighbour opens its reactor meanwhile. */
	windows_in(talker, round_ns);
	double ratio = windows_in(talker, round_ns) / alone;

	neighbour->stop = true;
	pthread_join(thread, NULL);
	return ratio;
}

/* A neighbour with a table of its own shows what the machine takes for a second busy core. */
static void shared_table(const struct weft_address *addresses, size_t count, uint64_t round_ns)
{
	struct neighbour sharing = {.next = addresses, .end = addresses + count};
	struct neighbour apart = {.next = addresses, .end = addresses + count};
	double shared[ROUNDS], unshared[ROUNDS];

	run_on_cpus(0, 1);
	must(weft_table_open(&sharing.table));
	must(weft_table_open(&apart.table));
	struct talker talker = open_talker(sharing.table);

	for (int round = 0; round < ROUNDS; round++) {
		shared[round] = rate_beside(&talker, &sharing, round_ns);
		unshared[round] = rate_beside(&talker, &apart, round_ns);
	}
	report_measure("rate as a thread inserts", quantile(shared, ROUNDS, 0.5), "of that alone");
	report_measure("the same, in its own table", quantile(unshared, ROUNDS, 0.5),
		       "of that alone");
	must(weft_reactor_close(talker.reactor));
	must(weft_table_close(sharing.table));
	must(weft_table_close(apart.table));
}

void bench_scale(const struct bench_options *options)
{
	uint64_t peers = count_or(options, PEERS), round_ns = duration_or(options, ROUND_NS);
	size_t count = peers * ADDRESSES_PER_PEER;
	struct rlimit limit;

	if (!getrlimit(RLIMIT_NOFILE, &limit) && limit.rlim_cur > DESCRIPTORS && peers <= PEERS)
		setrlimit(RLIMIT_NOFILE, &(struct rlimit){DESCRIPTORS, limit.rlim_max});
	begin_measures("scale");
	idle_peers(peers, round_ns);
	struct weft_address *addresses = make_addresses(count);

	unused_addresses(addresses, count);
	shared_table(addresses, count, round_ns);
	free(addresses);
	report_end();
}
