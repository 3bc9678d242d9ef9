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

static const char usage[] =
	"usage: weft bench [TEST] [OPTION...]\n"
	"\n"
	"Tests:\n"
	"  messages  latency (half a round trip), rate and bandwidth by size; the default\n"
	"\n"
	"Options:\n"
	"  --sizes LIST   message sizes, such as 8,4k,1M\n"
	"  --verify       write and check every byte\n"
	"  --completions  send small messages with completions, not by inject\n"
	"  --time MS      how long each measurement runs\n"
	"  --json         print JSON instead of a table\n";

static const struct test {
	const char *name;
	void (*run)(const struct bench_options *options);
} tests[] = {
	{"messages", bench_messages},
};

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

/* Returns an exit status, or -1 to go on. */
static int parse_options(int argc, char **argv, struct bench_options *options)
{
	static const struct option known[] = {
		{"sizes", required_argument, NULL, 's'},
		{"verify", no_argument, NULL, 'v'},
		{"completions", no_argument, NULL, 'c'},
		{"time", required_argument, NULL, 't'},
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
		case 't':
			status = parse_positive("--time", optarg, &options->duration_ns);
			options->duration_ns *= 1000000;
			break;
		case 'j':
			report_use_json();
			break;
		case 'h':
			fputs(usage, stdout);
			return 0;
		case ':':
			return usage_error(COMMAND, "%s needs a value", argv[optind - 1]);
		default:
			return usage_error(COMMAND, "unknown option \"%s\"", argv[optind - 1]);
		}
	}
	return status ? status : -1;
}

int command_bench(int argc, char **argv)
{
	char sizes[] = "0,8,64,256,1k,4k,16k,64k,256k,1M,16M";
	struct bench_options options = {.transport = "shm"};

	parse_sizes(sizes, &options);
	int status = parse_options(argc, argv, &options);

	if (status >= 0)
		return status;
	const char *name = optind < argc ? argv[optind++] : tests[0].name;

	if (optind < argc)
		return usage_error(COMMAND, "unexpected argument \"%s\"", argv[optind]);
	for (size_t i = 0; i < sizeof(tests) / sizeof(*tests); i++) {
		if (!strcmp(name, tests[i].name)) {
			tests[i].run(&options);
			return 0;
		}
	}
	return usage_error(COMMAND, "unknown test \"%s\"", name);
}
