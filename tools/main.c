#include <stdarg.h>
#include <stdio.h>
#include <string.h>
#include <weft.h>

#include "bench/team.h"
#include "commands.h"

static const char usage[] =
	"usage: weft COMMAND [OPTION...]\n"
	"\n"
	"  bench      measure messages between processes that it starts\n"
	"  info       check this host, and list the transports and the settings\n"
	"  ping       check a listener or an address, and print the path to it\n"
	"  run        run a command, such as mpirun, with its MPI on weft\n"
	"  stat       show what a live process is doing, and what it waits for\n"
	"  --version  print the library's version\n"
	"\n"
	"Exit status: 0 for success, 1 for a failure, 2 for a bad command line.\n";

int usage_error(const char *command, const char *format, ...)
{
	va_list arguments;

	va_start(arguments, format);
	fprintf(stderr, "%s: ", command);
	print_line(stderr, format, arguments);
	fprintf(stderr, "Try `%s --help`.\n", command);
	va_end(arguments);
	return EXIT_USAGE;
}

int option_error(const char *command, int option, const char *argument)
{
	if (option == ':')
		return usage_error(command, "%s needs a value", argument);
	return usage_error(command, "unknown option \"%s\"", argument);
}

static int run(int argc, char **argv)
{
	if (argc < 2) {
		fputs(usage, stderr);
		return EXIT_USAGE;
	}
	if (!strcmp(argv[1], "bench"))
		return command_bench(argc - 1, argv + 1);
	if (!strcmp(argv[1], "info"))
		return command_info(argc - 1, argv + 1);
	if (!strcmp(argv[1], "ping"))
		return command_ping(argc - 1, argv + 1);
	if (!strcmp(argv[1], "run"))
		return command_run(argc - 1, argv + 1);
	if (!strcmp(argv[1], "stat"))
		return command_stat(argc - 1, argv + 1);
	if (!strcmp(argv[1], "--version"))
		printf("weft %s\n", weft_version());
	else if (!strcmp(argv[1], "--help") || !strcmp(argv[1], "-h"))
		fputs(usage, stdout);
	else
		return usage_error("weft", "unknown command \"%s\"", argv[1]);
	return 0;
}

int main(int argc, char **argv)
{
	int status = run(argc, argv);

	if (fflush(stdout) || ferror(stdout)) {
		perror("weft: writing the output");
		return 1;
	}
	return status;
}
