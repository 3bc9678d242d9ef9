/* The command line of `weft bench`. */
#include "bench/bench.h"

#include <ctype.h>
#include <errno.h>
#include <getopt.h>
#include <stdio.h>
#include <string.h>
#include <strings.h>

#include "commands.h"

#define COMMAND "weft bench"

static const struct test {
	const char *name;
	void (*run)(const struct bench_options *options);
	const char *help;
} tests[] = {
	{"messages", bench_messages,
	 "latency (half a round trip), rate and bandwidth; the default"},
	{"access", bench_access, "an 8-byte write with its flush, and a fetch-add"},
	{"pages", bench_pages, "a batch of 2,000 scattered pages, and one page behind it"},
	{"scatter", bench_scatter,
	 "the same pages as separate accesses, beside the bare system call"},
	{"cycles", bench_cycles, "allocate, send and free at mixed sizes; what each side holds"},
	{"turns", bench_turns, "how long a turn takes during a transfer of 1 GiB"},
	{"matching", bench_matching, "the cost of a message while others stand in the queues"},
	{"idle", bench_idle, "CPU time while nothing happens, in each way of waiting"},
	{"wake", bench_wake, "waking a process that sleeps, beside a bare eventfd"},
#ifdef HAVE_LIBEV
	{"libev", bench_libev, "ping-pong inside a libev loop, beside polling"},
#endif
	{"connections", bench_connections,
	 "what idle TCP connections cost in memory and shm latency"},
	{"clients", bench_clients,
	 "a server with 64 and 512 busy TCP clients: CPU and system calls"},
	{"paths", bench_paths,
	 "TCP over long paths and capped flows, beside a bare socket; needs root"},
	{"scale", bench_scale,
	 "256 idle local peers; a million addresses; a table that threads share"},
	{"endings", bench_endings,
	 "CPU time of cancels, drops, removals and departures on a busy endpoint"},
	{"crowd", bench_crowd, "more processes than cores, beside bare eventfds"},
	{"pauses", bench_pauses, "random pauses and sleeps with no timeout; fails if one is stuck"},
	{"efa", bench_efa, "check EFA byte for byte; then messages, and the share of line rate"},
};

static void print_usage(void)
{
	puts("usage: weft bench [TEST] [OPTION...]\n\nTests:");
	for (size_t i = 0; i < sizeof(tests) / sizeof(*tests); i++)
		printf("  %-12s %s\n", tests[i].name, tests[i].help);
	puts("\nOptions:\n"
	     "  --sizes LIST   messages: their sizes, such as 8,4k,1M\n"
	     "  --verify       messages: write and check every byte\n"
	     "  --completions  messages: send small ones with completions, not by inject\n"
	     "  --mappable     messages, pages: use buffers from weft_mem_alloc()\n"
	     "  --bulk SIZE    efa: the size of its large transfers; 64M, or 0 for none\n"
	     "  --time MS      messages, access, idle, paths, efa: how long each measurement runs\n"
	     "  --count N      the others: how many repetitions; for turns, bytes\n"
	     "  --json         print JSON instead of a table\n"
	     "  --transport T  shm, the default; efa; or tcp on loopback\n"
	     "\nMessages between two hosts; the connecting side's options decide what is "
	     "measured:\n"
	     "  --listen HOST:PORT   wait for one caller\n"
	     "  --connect HOST:PORT  call, measure over the best transport, and report\n"
	     "  --key KEY            the key that both share\n"
	     "  --open               listen beyond loopback with no key");
}

/* A whole number up to @max, with an optional k, M or G for powers of 1024. */
static bool parse_number(const char *text, uint64_t max, uint64_t *value)
{
	static const char scales[] = "kmg";
	char *end;

	text += strspn(text, " ");
	errno = 0;
	*value = strtoull(text, &end, 10);
	if (errno || !isdigit((unsigned char)*text))
		return false;
	end += strspn(end, " ");
	const char *scale = *end ? strchr(scales, tolower((unsigned char)*end)) : NULL;
	unsigned shift = scale ? 10 * (unsigned)(scale - scales + 1) : 0;

	if (scale)
		end += 1 + (tolower((unsigned char)end[1]) == 'i');
	end += tolower((unsigned char)*end) == 'b';
	if (end[strspn(end, " \r\n")] || *value > max >> shift)
		return false;
	*value <<= shift;
	return true;
}

static int parse_sizes(char *list, struct bench_options *options)
{
	options->size_count = 0;
	for (char *item; (item = strsep(&list, ","));) {
		uint64_t size;

		if (options->size_count == SIZES_MAX)
			return usage_error(COMMAND, "--sizes takes at most %d sizes", SIZES_MAX);
		if (!parse_number(item, WEFT_MESSAGE_MAX, &size))
			return usage_error(COMMAND,
					   "\"%s\" is not a message size, such as 8 or 64k", item);
		options->sizes[options->size_count++] = size;
	}
	return 0;
}

static int parse_positive(const char *option, const char *text, uint64_t *value)
{
	if (parse_number(text, UINT32_MAX, value) && *value)
		return 0;
	return usage_error(COMMAND, "%s needs a positive whole number, not \"%s\"", option, text);
}

static int parse_bulk(const char *text, uint64_t *size)
{
	if (parse_number(text, BULK_SIZE_MAX, size) && *size % BULK_PAGE == 0)
		return 0;
	return usage_error(COMMAND, "--bulk needs a multiple of 64k up to 4G, not \"%s\"", text);
}

/* Returns an exit status, or -1 to go on. */
static int parse_options(int argc, char **argv, struct bench_options *options)
{
	static const struct option known[] = {
		{"sizes", required_argument, NULL, 's'},
		{"verify", no_argument, NULL, 'v'},
		{"completions", no_argument, NULL, 'c'},
		{"mappable", no_argument, NULL, 'm'},
		{"bulk", required_argument, NULL, 'b'},
		{"time", required_argument, NULL, 't'},
		{"count", required_argument, NULL, 'n'},
		{"transport", required_argument, NULL, 'T'},
		{"listen", required_argument, NULL, 'l'},
		{"connect", required_argument, NULL, 'C'},
		{"key", required_argument, NULL, 'k'},
		{"open", no_argument, NULL, 'o'},
		{"json", no_argument, NULL, 'j'},
		{"help", no_argument, NULL, 'h'},
		{0},
	};
	int status = 0;

	for (int option; !status && (option = getopt_long(argc, argv, ":h", known, NULL)) != -1;) {
		switch (option) {
		case 's':
			status = parse_sizes(optarg, options);
			break;
		case 'v':
			options->verify = true;
			break;
		case 'c':
			options->style = SEND_WITH_COMPLETIONS;
			break;
		case 'm':
			options->mappable = true;
			break;
		case 'b':
			status = parse_bulk(optarg, &options->bulk_size);
			break;
		case 't':
			status = parse_positive("--time", optarg, &options->duration_ns);
			options->duration_ns *= 1000000;
			break;
		case 'n':
			status = parse_positive("--count", optarg, &options->count);
			break;
		case 'j':
			report_use_json();
			break;
		case 'h':
			print_usage();
			return 0;
		case 'T':
			options->transport = optarg;
			break;
		case 'l':
			options->listen = optarg;
			break;
		case 'C':
			options->connect = optarg;
			break;
		case 'k':
			options->key = optarg;
			break;
		case 'o':
			options->open = true;
			break;
		default:
			return option_error(COMMAND, option, argv[optind - 1]);
		}
	}
	return status ? status : -1;
}

int command_bench(int argc, char **argv)
{
	char sizes[] = "0,8,64,256,1k,4k,16k,64k,256k,1M,16M";
	struct bench_options options = {.bulk_size = BULK_SIZE};

	parse_sizes(sizes, &options);
	int status = parse_options(argc, argv, &options);

	if (status >= 0)
		return status;
	const char *name = optind < argc ? argv[optind++] : tests[0].name;

	if (optind < argc)
		return usage_error(COMMAND, "unexpected argument \"%s\"", argv[optind]);
	bool remote = options.listen || options.connect;

	if ((options.listen && options.connect) ||
	    (remote && strcmp(name, tests[0].name) != 0 && strcmp(name, "efa") != 0))
		return usage_error(
			COMMAND,
			"give one of --listen and --connect, and only for messages or efa");
	if (!remote && (options.key || options.open))
		return usage_error(COMMAND, "--key and --open go with --listen or --connect");
	if (!remote && !options.transport)
		options.transport = "shm";
	for (size_t i = 0; i < sizeof(tests) / sizeof(*tests); i++) {
		if (!strcmp(name, tests[i].name)) {
			tests[i].run(&options);
			return 0;
		}
	}
	return usage_error(COMMAND, "unknown test \"%s\"", name);
}
