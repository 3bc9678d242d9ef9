/* Bandwidth over emulated paths, beside one bare TCP connection, in interleaved rounds. */
#include <arpa/inet.h>
#include <errno.h>
#include <sched.h>
#include <string.h>
#include <unistd.h>

#include "bench.h"
#include "path.h"

#define KIB ((size_t)1024)
#define MIB (1024 * KIB)
/* Transfers go round buffers of this size, and as much may be posted at once. */
#define RING (32 * MIB)
#define ROUNDS 5
#define ROUNDS_MAX 100
#define RUN_NS 400000000
#define BARE_PORT 4000
#define REGION_KEY 1
#define END_TAG 1

enum kind {
	SEND,
	WRITE,
	READ
};

static const struct transfer {
	const char *name;
	enum kind kind;
	size_t size;
} transfers[] = {
	{"4 MiB messages", SEND, 4 * MIB},  {"4 MiB writes", WRITE, 4 * MIB},
	{"4 MiB reads", READ, 4 * MIB},     {"32 KiB messages", SEND, 32 * KIB},
	{"32 KiB writes", WRITE, 32 * KIB}, {"32 KiB reads", READ, 32 * KIB},
};

#define TRANSFERS (sizeof(transfers) / sizeof(*transfers))

static const struct path {
	const char *name;
	struct path_shape shape;
} paths[] = {
	{"1 ms", {.round_trip_us = 1000}},
	{"10 ms", {.round_trip_us = 10000}},
	{"1 Gb/s for each flow", {.flow_mbit = 1000}},
};

/* Rank 0 sends, writes and reads. */
struct ends {
	struct team team;
	struct node node;
	int bare;
	char *pattern; /* What every transfer moves. */
	char *ring;    /* Where it lands. In rank 1, it is the region too. */
};

static int or_die(long result, const char *what)
{
	if (result < 0)
		die("%s: %s", what, strerror(errno));
	return (int)result;
}

static pid_t lay_path(struct team *team, struct path_shape shape)
{
	or_die(unshare(CLONE_NEWNET), "cannot make a network namespace (try under `unshare -r`)");
	team_barrier(team);
	pid_t relay = team->rank ? 0 : path_start(team->pids[1], shape);

	if (relay < 0)
		die("cannot join the namespaces through /dev/net/tun: %s", strerror(-relay));
	team_barrier(team);
	return relay;
}

static int connect_bare(struct team *team)
{
	struct sockaddr_in far = {AF_INET, htons(BARE_PORT), {inet_addr(PATH_FAR_ADDRESS)}};
	int fd = or_die(socket(AF_INET, SOCK_STREAM, 0), "socket");

	if (team->rank) {
		or_die(bind(fd, (struct sockaddr *)&far, sizeof(far)), "bind");
		or_die(listen(fd, 1), "listen");
	}
	team_barrier(team);
	if (team->rank)
		return or_die(accept(fd, NULL, NULL), "accept");
	or_die(connect(fd, (struct sockaddr *)&far, sizeof(far)), "connect");
	return fd;
}

static void open_ends(struct ends *ends)
{
	uint64_t key;

	ends->bare = connect_bare(&ends->team);
	ends->pattern = allocate(RING);
	ends->ring = allocate(RING);
	for (uint64_t at = 0; at < RING; at += sizeof(at))
		memcpy(ends->pattern + at, &(uint64_t){~at}, sizeof(at));
	node_open(&ends->node, &ends->team, "tcp; tcp_interfaces=" PATH_DEVICE);
	must(weft_region_register(ends->node.endpoint,
				  &(struct weft_region_opts){.start = ends->ring,
							     .length = RING,
							     .key = REGION_KEY,
							     .flags = WEFT_REGION_READ |
								      WEFT_REGION_WRITE |
								      WEFT_REGION_KEY},
				  &key));
}

static void move_bare(const struct ends *ends, size_t total)
{
	for (size_t done = 0; done < total;) {
		size_t at = done % RING, size = MIB - at % MIB;
		ssize_t moved = ends->team.rank ? recv(ends->bare, ends->ring + at, size, 0)
						: send(ends->bare, ends->pattern + at, size, 0);

		if (moved <= 0)
			die("the bare connection has ended");
		done += (size_t)moved;
	}
}

static int post(const struct ends *ends, const struct transfer *transfer, size_t at)
{
	struct weft_endpoint *endpoint = ends->node.endpoint;
	weft_peer_id peer = ends->node.next;
	size_t size = transfer->size;

	if (ends->team.rank)
		return weft_recv(endpoint, peer, ends->ring + at, size, 0, 0, NULL);
	if (transfer->kind == SEND)
		return weft_send(endpoint, peer, ends->pattern + at, size, 0, NULL);
	if (transfer->kind == WRITE)
		return weft_write(endpoint, peer, ends->pattern + at, size, REGION_KEY, at, NULL);
	return weft_read(endpoint, peer, ends->ring + at, size, REGION_KEY, at, NULL);
}

static void move_by_weft(const struct ends *ends, const struct transfer *transfer, size_t total)
{
	const struct node *node = &ends->node;
	bool posts = !ends->team.rank || transfer->kind == SEND;
	struct weft_completion done[64];

	for (size_t posted = 0, finished = 0; posts && finished < total;) {
		for (; posted < total && posted - finished < RING; posted += transfer->size)
			must(post(ends, transfer, posted % RING));
		for (int i = must(weft_wait(node->endpoint, done, 64, -1)); i--;) {
			if (done[i].status)
				die("%s: %s", transfer->name, weft_strerror(done[i].status));
			finished += done[i].length;
		}
	}
	/* The side that knows that everything has landed says so, and the other serves till then.
	 */
	if (ends->team.rank == (transfer->kind == SEND))
		must(weft_send_wait(node->endpoint, node->next, NULL, 0, END_TAG, -1));
	else
		must(weft_recv_wait(node->endpoint, node->next, NULL, 0, END_TAG, 0, -1, done));
}

/* Returns bytes for each nanosecond. With no @transfer, it is the bare connection's turn. */
static double run(struct ends *ends, const struct transfer *transfer, size_t total)
{
	bool lands_here = ends->team.rank != (transfer && transfer->kind == READ);

	if (lands_here)
		memset(ends->ring, 0, RING);
	else if (ends->team.rank)
		memcpy(ends->ring, ends->pattern, RING);
	team_barrier(&ends->team);
	uint64_t start = now_ns();

	if (transfer)
		move_by_weft(ends, transfer, total);
	else
		move_bare(ends, total);
	team_barrier(&ends->team);
	double rate = (double)total / (double)(now_ns() - start);

	if (lands_here && memcmp(ends->ring, ends->pattern, total < RING ? total : RING) != 0)
		die("%s: wrong bytes arrived", transfer ? transfer->name : "the bare connection");
	return rate;
}

static void report(const struct path *path, const struct transfer *transfer, const double *bare,
		   double *rates, size_t rounds)
{
	double ratios[ROUNDS_MAX], floors[ROUNDS_MAX];

	for (size_t i = 0; i < rounds; i++)
		ratios[i] = rates[i] / (floors[i] = bare[i]);
	report_row((struct cell[]){{.text = path->name},
				   {.text = transfer->name},
				   {1000 * quantile(rates, rounds, 0.5)},
				   {1000 * quantile(floors, rounds, 0.5)},
				   {quantile(ratios, rounds, 0.5)},
				   {quantile(ratios, rounds, 0.25)},
				   {quantile(ratios, rounds, 0.75)}});
}

static void measure_path(const struct bench_options *options, const struct path *path)
{
	size_t rounds = count_or(options, ROUNDS);
	/* Small transfers stay on one connection, so a limit for each flow tells nothing new. */
	size_t count = path->shape.flow_mbit ? TRANSFERS / 2 : TRANSFERS;
	double bare[TRANSFERS][ROUNDS_MAX], rates[TRANSFERS][ROUNDS_MAX];
	struct ends ends;

	team_start(&ends.team, 2);
	pid_t relay = lay_path(&ends.team, path->shape);

	open_ends(&ends);
	/* These open the windows, the kernel's and weft's, and tell how much a run should move. */
	for (size_t i = 0; i < count; i++)
		run(&ends, &transfers[i], RING);
	run(&ends, NULL, RING);
	double bytes = run(&ends, NULL, RING) * (double)duration_or(options, RUN_NS);
	size_t total = team_agree(&ends.team, ((size_t)bytes / (4 * MIB) + 1) * 4 * MIB);

	for (size_t round = 0; round < rounds; round++) {
		for (size_t i = 0; i < count; i++) {
			bare[i][round] = run(&ends, NULL, total);
			rates[i][round] = run(&ends, &transfers[i], total);
		}
	}
	node_close(&ends.node, &ends.team);
	team_finish(&ends.team);
	path_stop(relay);
	close(ends.bare);
	free(ends.pattern);
	free(ends.ring);
	for (size_t i = 0; i < count; i++)
		report(path, &transfers[i], bare[i], rates[i], rounds);
}

void bench_paths(const struct bench_options *options)
{
	static const struct column columns[] = {
		{"path", "path", TEXT},        {"transfer", "transfer", TEXT},
		{"weft_mb_s", "weft MB/s", 0}, {"bare_mb_s", "bare MB/s", 0},
		{"ratio", "ratio", 2},         {"ratio_q1", "quartile 1", 2},
		{"ratio_q3", "quartile 3", 2}, {0},
	};

	if (options->count > ROUNDS_MAX)
		die("paths runs at most %d rounds", ROUNDS_MAX);
	report_begin("paths", false, columns);
	for (size_t i = 0; i < sizeof(paths) / sizeof(*paths); i++)
		measure_path(options, &paths[i]);
	report_end();
}
