/* `weft stat`: what a live process is doing, and what it waits for. */
#include "stat.h"

#include <getopt.h>
#include <limits.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "../bench/team.h"
#include "../commands.h"
#include "../times.h"

#define COMMAND "weft stat"
#define EXIT_NO_ANSWER 3
#define SECOND UINT64_C(1000000000)
#define CLEAR_SCREEN "\033[H\033[2J"

static const char usage[] =
	"usage: weft stat [OPTION...] PID\n"
	"\n"
	"Shows the endpoints, peers, rates and pending operations of a process.\n"
	"It must be your own, unless you are root.\n"
	"\n"
	"  --watch          show it again after each interval, until it ends\n"
	"  --json           print each report as one line of JSON\n"
	"  --all            do not shorten long lists\n"
	"  --interval TIME  between the two samples that rates come from; 1s by default\n"
	"  --timeout TIME   how long a reactor has to answer; 2s by default\n"
	"\n"
	"The status is 3 if a reactor did not answer in time.\n";

struct options {
	bool watch, json, all;
	uint64_t interval_ns, timeout_ns;
};

/* Returns false if the process has ended. */
static bool sample_after(struct survey *survey, uint64_t ns)
{
	nanosleep(&(struct timespec){(time_t)(ns / SECOND), (long)(ns % SECOND)}, NULL);
	take_sample(survey);
	return process_refresh(&survey->process);
}

static bool needs_second_answer(const struct survey *survey)
{
	for (const struct reactor *reactor = survey->reactors; reactor; reactor = reactor->next)
		if (!reactor->is_asked && !reactor->error && !reactor->earlier.records)
			return true;
	return false;
}

static void take_first_samples(struct survey *survey, const struct options *options)
{
	bool alive = sample_after(survey, 0);

	/* The kernel's list of sockets can skip one while others close. */
	if (alive && !survey->reactors)
		alive = sample_after(survey, 0);
	if (alive && !survey->reactors)
		process_explain_absence(&survey->process, survey->reactors_seen);
	/* The second round is for a reactor whose first answer came late. */
	for (int round = 0; alive && round < 2 && needs_second_answer(survey); round++)
		alive = sample_after(survey, options->interval_ns);
	if (!alive)
		die("process %d has ended", survey->process.pid);
}

static bool report(const struct survey *survey, const struct options *options)
{
	if (options->json) {
		print_as_json(survey);
	} else {
		if (options->watch)
			fputs(isatty(STDOUT_FILENO) ? CLEAR_SCREEN : "\n", stdout);
		print_as_text(survey, options->all);
	}
	return !fflush(stdout);
}

static int exit_status(const struct survey *survey)
{
	for (const struct reactor *reactor = survey->reactors; reactor; reactor = reactor->next)
		if (reactor->error)
			return 1;
	return process_progress(survey) == UNRESPONSIVE ? EXIT_NO_ANSWER : 0;
}

static int show(pid_t pid, const struct options *options)
{
	struct survey survey = {.timeout_ns = options->timeout_ns};

	process_open(&survey.process, pid);
	take_first_samples(&survey, options);
	while (report(&survey, options) && options->watch) {
		if (!sample_after(&survey, options->interval_ns)) {
			fprintf(stderr, COMMAND ": process %d has ended\n", survey.process.pid);
			break;
		}
	}
	int status = options->watch ? 0 : exit_status(&survey);

	free_reactors(&survey);
	return status;
}

static int show_named(const char *text, const struct options *options)
{
	char *end;
	long pid = strtol(text, &end, 10);

	if (end[strspn(end, " \t\r\n")] || pid <= 0 || pid > INT_MAX)
		return usage_error(COMMAND, "\"%s\" is not a pid", text);
	return show((pid_t)pid, options);
}

int command_stat(int argc, char **argv)
{
	static const struct option known[] = {{"watch", no_argument, NULL, 'w'},
					      {"json", no_argument, NULL, 'j'},
					      {"all", no_argument, NULL, 'a'},
					      {"interval", required_argument, NULL, 'i'},
					      {"timeout", required_argument, NULL, 't'},
					      {"help", no_argument, NULL, 'h'},
					      {0}};
	struct options options = {.interval_ns = SECOND, .timeout_ns = 2 * SECOND};

	for (int option; (option = getopt_long(argc, argv, ":h", known, NULL)) != -1;) {
		if (option == 'h') {
			fputs(usage, stdout);
			return 0;
		}
		if (option == '?' || option == ':')
			return option_error(COMMAND, option, argv[optind - 1]);
		options.watch |= option == 'w';
		options.json |= option == 'j';
		options.all |= option == 'a';
		if (option == 'i')
			options.interval_ns = parse_time_option(COMMAND, "--interval", optarg);
		if (option == 't')
			options.timeout_ns = parse_time_option(COMMAND, "--timeout", optarg);
		if (!options.interval_ns || !options.timeout_ns)
			return EXIT_USAGE;
	}
	if (optind != argc - 1)
		return usage_error(COMMAND, "it needs one pid");
	return show_named(argv[optind], &options);
}
