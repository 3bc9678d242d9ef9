/* Allocate, send and free at mixed sizes: what each side holds as the cycles go by. */
#include <dirent.h>
#include <stdio.h>
#include <string.h>
#include <unistd.h>

#include "bench.h"

#define CYCLES 10000
#define REPORTS 5
#define SIZE_SHIFTS 18 /* Up to 8 MiB. */

struct holdings {
	double mappings; /* The kernel's, of any kind. */
	double descriptors;
	double resident_mib;
};

static FILE *open_or_die(const char *path)
{
	FILE *file = fopen(path, "r");

	if (!file)
		die("cannot read %s", path);
	return file;
}

static struct holdings holdings_now(void)
{
	struct holdings now = {0};
	FILE *maps = open_or_die("/proc/self/maps"), *statm = open_or_die("/proc/self/statm");
	DIR *descriptors = opendir("/proc/self/fd");
	char line[128];

	for (int letter; (letter = getc(maps)) != EOF;)
		now.mappings += letter == '\n';
	if (!descriptors || !fgets(line, sizeof(line), statm))
		die("cannot read /proc/self");
	now.resident_mib = strtod(strchr(line, ' '), NULL) * getpagesize() / (1 << 20);
	for (const struct dirent *entry; (entry = readdir(descriptors));)
		now.descriptors += entry->d_name[0] != '.';
	closedir(descriptors);
	fclose(statm);
	fclose(maps);
	/* Those three were open just now. */
	now.descriptors -= 3;
	return now;
}

static void run_cycle(struct node *node, int rank, uint64_t cycle)
{
	uint64_t random = (cycle + 1) * 0x9e3779b97f4a7c15;
	struct job job = {.size = 1 +
				  (random >> 20) % (UINT64_C(64) << (random >> 56) % SIZE_SHIFTS)};
	struct run run = {.job = &job, .rank = rank, .sent = cycle, .received = cycle};
	void *buffer;

	must(weft_mem_alloc(job.size, &buffer));
	if (rank) {
		must(weft_recv_wait(node->endpoint, node->next, buffer, job.size, 0, 0, -1, NULL));
		run_check(&run, buffer);
	} else {
		run_fill(&run, buffer);
		must(weft_send_wait(node->endpoint, node->next, buffer, job.size, 0, -1));
	}
	must(weft_mem_free(buffer));
}

void bench_cycles(const struct bench_options *options)
{
	static const struct column columns[] = {
		{"cycles", "cycles", 0},
		{"side", "side", TEXT},
		{"mappings", "mappings", 0},
		{"descriptors", "descriptors", 0},
		{"resident_mib", "resident MiB", 1},
		{"us_per_cycle", "us per cycle", 1},
		{0},
	};
	uint64_t each = (count_or(options, CYCLES) + REPORTS - 1) / REPORTS;
	struct team team;
	struct node node;

	team_start(&team, 2);
	run_on_cpus(team.rank, 1);
	node_open(&node, &team, options->transport);
	if (!team.rank)
		report_begin("cycles", true, columns);
	for (uint64_t cycle = 0; cycle < REPORTS * each;) {
		uint64_t start = now_ns();
		struct holdings both[2];

		for (uint64_t end = cycle + each; cycle < end; cycle++)
			run_cycle(&node, team.rank, cycle);
		double us = (double)(now_ns() - start) / 1000 / (double)each;

		/* Each side hears of the other's last free. */
		pass_token(&node, &team, 2);
		struct holdings own = holdings_now();

		team_gather(&team, &own, both, sizeof(own));
		for (int side = 0; !team.rank && side < 2; side++)
			report_row((struct cell[]){{(double)cycle},
						   {.text = side ? "receiver" : "sender"},
						   {both[side].mappings},
						   {both[side].descriptors},
						   {both[side].resident_mib},
						   {us}});
	}
	node_close(&node, &team);
	team_finish(&team);
	report_end();
}
