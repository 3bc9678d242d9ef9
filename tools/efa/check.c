/* `weft bench efa`: does everything that goes over EFA arrive intact, and then how fast is it? */
#include <errno.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "bulk.h"

#define KIB ((size_t)1024)
#define MIB (1024 * KIB)
#define MEMORY (2 * MIB + 1)
#define KEY 1
#define TAG 200
#define VERIFY_NS 20000000

/* Each protocol's first and last size. */
static const size_t sizes[] = {0,       8,   9,     8 * KIB, 8 * KIB + 1, 64 * KIB, 64 * KIB + 1,
			       MIB - 1, MIB, MEMORY};

struct trial {
	struct team team;
	struct node node;
	char *region, *local;
	uint8_t round;
};

static void passed(const struct trial *trial, const char *what, const char *how)
{
	if (!trial->team.rank)
		fprintf(stderr, "ok  %-46s %s\n", what, how);
}

static struct weft_completion await(struct trial *trial, int expected, const char *what)
{
	struct weft_completion done;
	struct weft_peer_info info;

	if (!must(weft_wait(trial->node.endpoint, &done, 1, STUCK_SECONDS * 1000)))
		die("%s did not complete in %d seconds", what, STUCK_SECONDS);
	if (done.status == expected)
		return done;
	must(weft_peer_query(trial->node.endpoint, trial->node.next, &info));
	die("%s: %s; %s", what, weft_strerror(done.status), info.reasons);
}

/* Unlike the team's own on one host, this one makes progress. */
static void meet(struct trial *trial)
{
	must(weft_send_wait(trial->node.endpoint, trial->node.next, NULL, 0, TAG, -1));
	must(weft_recv_wait(trial->node.endpoint, trial->node.next, NULL, 0, TAG, 0, -1, NULL));
}

static char byte_at(const struct trial *trial, size_t offset)
{
	return (char)(offset * 131 + offset / 251 + trial->round);
}

static void fill(const struct trial *trial, char *bytes, size_t size)
{
	for (size_t i = 0; i < size; i++)
		bytes[i] = byte_at(trial, i);
}

static void verify(const struct trial *trial, const char *bytes, size_t size, const char *what)
{
	for (size_t i = 0; i < size; i++)
		if (bytes[i] != byte_at(trial, i))
			die("%s of %zu bytes: byte %zu is wrong", what, size, i);
}

static void check_path(struct trial *trial)
{
	struct weft_peer_info info;

	meet(trial);
	must(weft_peer_query(trial->node.endpoint, trial->node.next, &info));
	if (!info.transport || strcmp(info.transport, "efa") != 0)
		die("the other side is not reached over EFA: %s",
		    *info.reasons ? info.reasons : "see what it says");
	passed(trial, "devices", efa_transport_of(trial->node.endpoint).detail);
	passed(trial, "connected", info.route);
}

static void check_messages(struct trial *trial)
{
	for (size_t i = 0; i < sizeof(sizes) / sizeof(*sizes); i++) {
		struct job job = {STREAM, sizes[i], VERIFY_NS, true};
		const char *protocol;
		char what[64];

		node_run(&trial->node, &trial->team, &job, SEND_INJECT, NULL);
		job.pattern = PING_PONG;
		node_run(&trial->node, &trial->team, &job, SEND_WITH_COMPLETIONS, &protocol);
		snprintf(what, sizeof(what), "messages of %zu bytes", sizes[i]);
		passed(trial, what, protocol);
	}
}

/* Rank 0 writes with a notice, rank 1 looks at what came, and rank 0 reads it back. */
static void check_access(struct trial *trial, size_t size, uint64_t imm)
{
	struct weft_rma rma = {.iov = &(struct iovec){trial->local, size},
			       .iov_count = 1,
			       .peer = trial->node.next,
			       .key = KEY,
			       .imm = imm,
			       .flags = WEFT_IMM};
	char what[64], how[64];

	trial->round++;
	if (trial->team.rank) {
		struct weft_completion notice = await(trial, 0, "the notice of a write");

		if (notice.imm != imm || notice.length != size)
			die("the notice of a write of %zu bytes is wrong", size);
		verify(trial, trial->region, size, "a write");
		meet(trial);
		return;
	}
	fill(trial, trial->local, size);
	must(weft_writemsg(trial->node.endpoint, &rma));
	const char *written_by = await(trial, 0, "a write").protocol;

	memset(trial->local, 0, size);
	rma.flags = 0;
	must(weft_readmsg(trial->node.endpoint, &rma));
	snprintf(how, sizeof(how), "%s, %s", written_by, await(trial, 0, "a read").protocol);
	verify(trial, trial->local, size, "a read");
	snprintf(what, sizeof(what), "write and read of %zu bytes, %d-bit imm", size,
		 imm >> 32 ? 64 : 32);
	passed(trial, what, how);
	meet(trial);
}

static void open_region(struct trial *trial, uint64_t key)
{
	struct weft_region_opts opts = {trial->region, MEMORY, key,
					.flags = WEFT_REGION_READ | WEFT_REGION_WRITE |
						 WEFT_REGION_KEY};

	must(weft_region_register(trial->node.endpoint, &opts, &key));
	meet(trial);
	/* From here on the key is known, and the device may be used. */
	must(weft_read(trial->node.endpoint, trial->node.next, trial->local, MIB, key, 0, NULL));
	await(trial, 0, "a first read");
	meet(trial);
}

static void check_stale_key(struct trial *trial)
{
	must(weft_region_deregister(trial->node.endpoint, KEY, NULL, NULL));
	await(trial, 0, "a deregistration");
	open_region(trial, KEY + 1);
	must(weft_read(trial->node.endpoint, trial->node.next, trial->local, 8, KEY, 0, NULL));
	await(trial, -ENOKEY, "a read with a stale key");
	meet(trial);
	passed(trial, "a stale key misses a new region in its place", "");
}

static void check_atomics(struct trial *trial)
{
	uint64_t before[2];

	for (int i = 0; i < 2; i++) {
		must(weft_fetch_add(trial->node.endpoint, trial->node.next, 5, &before[i], KEY, 0,
				    NULL));
		await(trial, 0, "an atomic");
	}
	if (before[1] != before[0] + 5)
		die("an atomic gave the wrong result");
	meet(trial);
	passed(trial, "atomics", "");
}

/* One side stops making progress while the other sends more than its window holds. */
static void check_busy_receiver(struct trial *trial)
{
	if (trial->team.rank)
		pause_for(300000000);
	for (uint64_t i = 0, word; i < 2000; i++) {
		if (!trial->team.rank) {
			must(weft_send_wait(trial->node.endpoint, trial->node.next, &i, 8, TAG,
					    -1));
			continue;
		}
		must(weft_recv_wait(trial->node.endpoint, trial->node.next, &word, 8, TAG, 0, -1,
				    NULL));
		if (word != i)
			die("messages to a busy receiver came out of order");
	}
	meet(trial);
	passed(trial, "a busy receiver", "");
}

static void meet_over_efa(struct bench_options *options, struct trial *trial)
{
	if (options->listen || options->connect) {
		/* Two hosts meet by name, which takes TCP. */
		options->transport = "efa,tcp";
		meet_remote(options, &trial->team, &trial->node);
	} else {
		team_start(&trial->team, 2);
		/* Before it is bound to one CPU, which would narrow its choice of devices. */
		node_open(&trial->node, &trial->team, "efa");
		run_on_cpus(trial->team.rank, 1);
	}
	/* Only a simulated device reaches another. */
	if (is_simulated())
		report_simulated();
}

void bench_efa(const struct bench_options *given)
{
	struct bench_options options = *given;
	struct trial trial = {.region = allocate(MEMORY), .local = allocate(MEMORY)};

	meet_over_efa(&options, &trial);
	check_path(&trial);
	check_messages(&trial);
	open_region(&trial, KEY);
	for (size_t i = 0; i < sizeof(sizes) / sizeof(*sizes); i++)
		check_access(&trial, sizes[i], UINT32_MAX - i);
	check_access(&trial, 8, UINT64_MAX);
	check_atomics(&trial);
	check_stale_key(&trial);
	check_busy_receiver(&trial);
	measure_messages(&options, &trial.team, &trial.node);
	measure_rails(&options, &trial.team, &trial.node);
	leave_partner(&trial.team, &trial.node);
	free(trial.region);
	free(trial.local);
}
