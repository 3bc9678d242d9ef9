/* The subcommands of `weft`. Each returns the exit status. */
#ifndef TOOLS_COMMANDS_H
#define TOOLS_COMMANDS_H

#define EXIT_USAGE 2

int command_bench(int argc, char **argv);
int command_info(int argc, char **argv);
int command_ping(int argc, char **argv);
int command_run(int argc, char **argv);
int command_stat(int argc, char **argv);

/* Prints the message and where to find help, and returns EXIT_USAGE. */
int usage_error(const char *command, const char *format, ...) __attribute__((format(printf, 2, 3)));
/* The same for what getopt_long() returned about @argument. */
int option_error(const char *command, int option, const char *argument);

#endif
