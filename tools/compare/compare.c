/* The rows of the comparison, and its command line. */
#include <math.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "rounds.h"

static const struct row rows[] = {
	{"shm 16 KiB halo", "shm", "halo", 16384, LATENCY, SHM_RIVALS},
	{"shm 64 KiB halo", "shm", "halo", 65536, LATENCY, SHM_RIVALS},
	{"shm 256 KiB halo", "shm", "halo", 262144, LATENCY, SHM_RIVALS},
	{"shm 1 MiB halo", "shm", "halo", 1048576, LATENCY, SHM_RIVALS},
	{"shm 1 MiB halo, weft on weft_mem_alloc", "shm", "halo-mappable", 1048576, LATENCY,
	 SHM_RIVALS},
	{"shm 1 MiB halo, single copy refused", "shm-refused", "halo", 1048576, LATENCY, RIVALS},
	{"shm 16 KiB relay", "shm", "relay", 16384, LATENCY, SHM_RIVALS},
	{"shm 64 KiB relay", "shm", "relay", 65536, LATENCY, SHM_RIVALS},
	{"shm 256 KiB relay", "shm", "relay", 262144, LATENCY, SHM_RIVALS},
	{"shm 1 MiB relay", "shm", "relay", 1048576, LATENCY, SHM_RIVALS},
	{"shm 1 MiB relay, weft on weft_mem_alloc", "shm", "relay-mappable", 1048576, LATENCY,
	 SHM_RIVALS},
	{"shm 1 MiB relay, single copy refused", "shm-refused", "relay", 1048576, LATENCY, RIVALS},
	{"shm 8 B latency", "shm", "ping-pong", 8, LATENCY, RIVALS | BIT(FLOOR)},
	{"shm 8 B rate", "shm", "stream", 8, RATE, RIVALS | BIT(FLOOR)},
	{"shm 8 B rate with completions", "shm", "stream-completions", 8, RATE, RIVALS},
	{"shm 8 B rate of active messages", "shm", "stream-active", 8, RATE, BIT(UCX)},
	{"shm 64 B rate", "shm", "stream", 64, RATE, RIVALS},
	{"shm 256 B latency", "shm", "ping-pong", 256, LATENCY, RIVALS},
	{"shm 4 KiB latency", "shm", "ping-pong", 4096, LATENCY, SHM_RIVALS},
	{"shm 64 KiB bandwidth, untouched", "shm", "stream", 65536, BANDWIDTH,
	 SHM_RIVALS | BIT(FLOOR)},
	{"shm 1 MiB bandwidth, untouched", "shm", "stream", 1048576, BANDWIDTH,
	 SHM_RIVALS | BIT(FLOOR)},
	{"shm 64 KiB bandwidth, data written and read", "shm", "stream-touched", 65536, BANDWIDTH,
	 SHM_RIVALS},
	{"shm 1 MiB bandwidth, data written and read", "shm", "stream-touched", 1048576, BANDWIDTH,
	 SHM_RIVALS},
	{"shm 1 MiB bandwidth, single copy refused", "shm-refused", "stream", 1048576, BANDWIDTH,
	 RIVALS},
	{"shm 1 MiB bandwidth, weft on weft_mem_alloc and rivals on malloc", "shm",
	 "stream-mappable", 1048576, BANDWIDTH, SHM_RIVALS},
	{"shm 8 B write and flush, each on its own memory", "shm", "write-flush", 8, LATENCY,
	 BIT(UCX)},
	{"shm 8 B fetch-add, each on its own memory", "shm", "fetch-add", 8, LATENCY, BIT(UCX)},
	{"shm match among 10,000 receives", "shm", "match-posted", 10000, LATENCY, BIT(UCX)},
	{"shm match among 100,000 receives", "shm", "match-posted", 100000, LATENCY, BIT(UCX)},
	{"shm match among 10,000 messages", "shm", "match-unexpected", 10000, LATENCY, BIT(UCX)},
	{"shm match among 100,000 messages", "shm", "match-unexpected", 100000, LATENCY, BIT(UCX)},
	{"tcp 8 B latency", "tcp", "ping-pong", 8, LATENCY, RIVALS | BIT(FLOOR)},
	{"tcp 8 B rate with completions", "tcp", "stream-completions", 8, RATE, RIVALS},
	{"tcp 1 MiB bandwidth", "tcp", "stream", 1048576, BANDWIDTH, RIVALS},
	{"TLS 8 B latency", "tcp; encryption=required", "ping-pong", 8, LATENCY, BIT(BARE_TLS)},
	{"TLS 1 MiB bandwidth", "tcp; encryption=required", "stream", 1048576, BANDWIDTH,
	 BIT(BARE_TLS)},
	{"shm batch of 2,000 pages of 4 KiB", "shm", "pages", 4096, BANDWIDTH,
	 BIT(UCX) | BIT(FLOOR)},
	{"shm batch of 2,000 pages of 16 KiB", "shm", "pages", 16384, BANDWIDTH,
	 BIT(UCX) | BIT(FLOOR)},
	{"shm batch of 2,000 pages of 64 KiB", "shm", "pages", 65536, BANDWIDTH,
	 BIT(UCX) | BIT(FLOOR)},
	{"shm batch of 2,000 pages of 4 KiB, weft_mem_alloc pools", "shm", "pages-mappable", 4096,
	 BANDWIDTH, BIT(FLOOR)},
	{"shm batch of 2,000 pages of 16 KiB, weft_mem_alloc pools", "shm", "pages-mappable", 16384,
	 BANDWIDTH, BIT(FLOOR)},
	{"shm batch of 2,000 pages of 64 KiB, weft_mem_alloc pools", "shm", "pages-mappable", 65536,
	 BANDWIDTH, BIT(FLOOR)},
	{"tcp batch of 2,000 pages of 4 KiB", "tcp", "pages", 4096, BANDWIDTH, BIT(FLOOR)},
	{"tcp batch of 2,000 pages of 16 KiB", "tcp", "pages", 16384, BANDWIDTH, BIT(FLOOR)},
	{"tcp batch of 2,000 pages of 64 KiB", "tcp", "pages", 65536, BANDWIDTH, BIT(FLOOR)},
	{"shm batch of one page behind 125 MiB", "shm", "pages-behind", 65536, LATENCY},
	{"shm batch of 100,000 segments beside 10,000", "shm", "pages-100000", 1024, LATENCY,
	 BIT(WEFT_BASE), WEFT, "pages-10000", 1024},
	{"shm borrowed latency of 64 KiB beside 8 B", "shm", "borrow", 65536, LATENCY,
	 BIT(WEFT_BASE), WEFT, "ping-pong", 8},
	{"shm borrowed latency of 16 MiB beside 8 B", "shm", "borrow", 16777216, LATENCY,
	 BIT(WEFT_BASE), WEFT, "ping-pong", 8},
	{"shm borrowed latency of 1 GiB beside 8 B", "shm", "borrow", 1073741824, LATENCY,
	 BIT(WEFT_BASE), WEFT, "ping-pong", 8},
	{"libfabric API 8 B latency", "shm", "ping-pong", 8, LATENCY, BIT(LIBFABRIC),
	 WEFT_PROVIDER},
	{"libfabric API 8 B rate", "shm", "stream", 8, RATE, BIT(LIBFABRIC), WEFT_PROVIDER},
	{"Open MPI 8 B latency", "shm", "ping-pong", 8, LATENCY, MPI_RIVALS, MPI_WEFT},
	{"Open MPI 8 B rate", "shm", "stream", 8, RATE, MPI_RIVALS, MPI_WEFT},
	{"Open MPI 4 KiB latency", "shm", "ping-pong", 4096, LATENCY, MPI_RIVALS, MPI_WEFT},
	{"Open MPI 1 MiB bandwidth, untouched", "shm", "stream", 1048576, BANDWIDTH, MPI_RIVALS,
	 MPI_WEFT},
	{"Open MPI match among 10,000 receives", "shm", "match", 8, LATENCY, BIT(MPI_UCX),
	 MPI_WEFT},
	{"Open MPI 8 B allreduce", "shm", "allreduce", 8, LATENCY, MPI_RIVALS, MPI_WEFT},
	{"Open MPI 1 MiB vector of 8 B blocks", "shm", "vector", 8, LATENCY, MPI_RIVALS, MPI_WEFT},
	{"Open MPI 1 MiB vector of 1 KiB blocks", "shm", "vector", 1024, LATENCY, MPI_RIVALS,
	 MPI_WEFT},
	{"Open MPI 8 B put and flush", "shm", "put-flush", 8, LATENCY, MPI_RIVALS, MPI_WEFT},
	{"Open MPI 64 KiB halo", "shm", "halo", 65536, LATENCY, MPI_BULK_RIVALS, MPI_WEFT},
	{"Open MPI 64 KiB relay", "shm", "relay", 65536, LATENCY, MPI_BULK_RIVALS, MPI_WEFT},
	{"Open MPI 1 MiB halo on MPI_Alloc_mem", "shm", "halo-mappable", 1048576, LATENCY,
	 MPI_BULK_RIVALS, MPI_WEFT},
	{"Open MPI 1 MiB relay on MPI_Alloc_mem", "shm", "relay-mappable", 1048576, LATENCY,
	 MPI_BULK_RIVALS, MPI_WEFT},
	{"Open MPI MPI_Init and MPI_Finalize", "shm", "start-up", 0, LATENCY, BIT(MPI_SM),
	 MPI_WEFT},
	{"the provider under MPI, 8 B latency", "shm", "ping-pong", 8, LATENCY, MPI_RIVALS,
	 MPI_PROVIDER},
	{"the provider under MPI, 8 B rate", "shm", "stream", 8, RATE, MPI_RIVALS, MPI_PROVIDER},
	{"Python 64 B round trip, blocking, bare", "shm", "blocking-bare", 64, LATENCY, ZMQ_RIVALS,
	 PYTHON_WEFT},
	{"Python 64 B round trip, blocking", "shm", "blocking", 64, LATENCY, ZMQ_RIVALS,
	 PYTHON_WEFT},
	{"Python 64 B round trip, asyncio", "shm", "asyncio", 64, LATENCY, ZMQ_RIVALS, PYTHON_WEFT},
	{"Python 1 MiB round trip, blocking", "shm", "blocking", 1048576, LATENCY, ZMQ_RIVALS,
	 PYTHON_WEFT},
	{"Python 1 MiB round trip, asyncio", "shm", "asyncio", 1048576, LATENCY, ZMQ_RIVALS,
	 PYTHON_WEFT},
	{"Python 64 MiB round trip, blocking", "shm", "blocking", 67108864, LATENCY,
	 ZMQ_BULK_RIVALS, PYTHON_WEFT},
	{"Python 64 MiB round trip, asyncio", "shm", "asyncio", 67108864, LATENCY, ZMQ_BULK_RIVALS,
	 PYTHON_WEFT},
	{"Python 1 MiB round trip, blocking, data written and read", "shm", "blocking-used",
	 1048576, LATENCY, ZMQ_RIVALS, PYTHON_WEFT},
	{"Python 1 MiB round trip, asyncio, data written and read", "shm", "asyncio-used", 1048576,
	 LATENCY, ZMQ_RIVALS, PYTHON_WEFT},
	{"Python 64 MiB round trip, blocking, data written and read", "shm", "blocking-used",
	 67108864, LATENCY, ZMQ_BULK_RIVALS, PYTHON_WEFT},
	{"Python 64 MiB round trip, asyncio, data written and read", "shm", "asyncio-used",
	 67108864, LATENCY, ZMQ_BULK_RIVALS, PYTHON_WEFT},
	{"Python 64 MiB round trip, borrowed from weft.empty()", "shm", "blocking-borrowed",
	 67108864, LATENCY, ZMQ_BULK_RIVALS, PYTHON_WEFT},
	{"Python 1 GiB between two Dask workers", "shm", "dask", 1073741824, LATENCY, BIT(DASK_TCP),
	 PYTHON_WEFT},
};

static void print_rounds(const struct row *row, const char *label, const struct round *rounds,
			 size_t count)
{
	static const char *const units[] = {"ns", "M/s", "GB/s"};

	/* A row that starts a job for each run does not measure it. */
	if (rounds->line > 0)
		printf("  %s%zu rounds, with a cache line at %.0f ns\n", label, count,
		       rounds[count / 2].line);
	for (enum contender contender = WEFT; contender < CONTENDERS; contender++) {
		if (!takes_part(contender, row))
			continue;
		printf("    %-13s %9.2f %s", name_of(contender), figure(rounds, count, contender),
		       units[row->measure]);
		double median = ratio(rounds, count, row->ours, contender, 0.5);
		int digits = median < 0.1 ? 4 : 2;

		if (contender != row->ours)
			printf("   weft is %.*f (%.*f to %.*f)", digits, median, digits,
			       ratio(rounds, count, row->ours, contender, 0.25), digits,
			       ratio(rounds, count, row->ours, contender, 0.75));
		puts(contender != row->ours && contender == best_rival(row, rounds, count)
			     ? "   best rival"
			     : "");
	}
}

static void compare_row(const struct row *row, size_t wanted)
{
	static struct round rounds[ROUNDS_MAX];
	size_t tries;

	if (!takes_part(row->ours, row)) {
		printf("\n%s: skipped: %s is not built\n", row->title, name_of(row->ours));
		return;
	}
	size_t count = run_rounds_of(row, wanted, rounds, &tries);
	size_t near = count_near(rounds, count);

	printf("\n%s: %zu of %zu rounds kept\n", row->title, count, tries);
	if (near)
		print_rounds(row, "cores near: ", rounds, near);
	if (near < count)
		print_rounds(row, "cores far: ", rounds + near, count - near);
}

int main(int argc, char **argv)
{
	size_t rounds = 0, matched = 0;

	if (argc > 2 && !strcmp(argv[1], "--rounds")) {
		rounds = strtoul(argv[2], NULL, 10);
		rounds = rounds ? rounds : SIZE_MAX;
		argc -= 2;
		argv += 2;
	}
	bool used = argc == 3 && !strcmp(argv[1], "--sweep-used");
	bool sweeping = used || (argc == 3 && !strcmp(argv[1], "--sweep"));

	if ((!sweeping && (argc > 2 || (argc == 2 && argv[1][0] == '-'))) || rounds > ROUNDS_MAX)
		die("usage: compare [--rounds 1..%d] [PART OF A ROW'S TITLE | --sweep[-used] "
		    "shm|shm-refused|tcp|mpi]",
		    ROUNDS_MAX);
	if (cpu_count() < 2)
		die("the comparison needs two CPUs");
	find_contenders();
	if (sweeping) {
		sweep(argv[2], used, rounds ? rounds : 9);
		return 0;
	}
	puts("Figures are medians, with the quartiles in brackets.");
	for (size_t i = 0; i < sizeof(rows) / sizeof(*rows); i++) {
		if (argc < 2 || strstr(rows[i].title, argv[1])) {
			compare_row(&rows[i], rounds ? rounds : 61);
			matched++;
		}
	}
	if (!matched)
		die("no row's title has \"%s\" in it", argv[1]);
	return 0;
}
