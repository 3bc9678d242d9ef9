/* What /proc tells of the process that `weft stat` looks at. */
#ifndef STAT_PROCESS_H
#define STAT_PROCESS_H

#include <stdbool.h>
#include <stdint.h>
#include <sys/types.h>

struct process {
	pid_t pid;
	pid_t own_pid; /* In its own pid namespace. */
	uid_t user;
	gid_t group;
	int folder; /* /proc/PID, which a later process with that pid does not revive. */
	int barred; /* Why we could not enter its network namespace, as an errno; or 0. */
	char name[64];
	const char *state;     /* Its main thread's. */
	char kernel_call[128]; /* Where that thread sleeps, or "". */
	double cpu_percent;    /* Between the last two refreshes. */
	uint64_t cpu_ticks, refreshed_ns;
};

/* Enters its network namespace too. Root becomes its user; any other must be that. */
void process_open(struct process *process, pid_t pid);
/* Returns false once it has ended. */
bool process_refresh(struct process *process);

/* Calls @found with the abstract name of each socket that may be one of its reactors'. */
void process_list_sockets(const struct process *process,
			  void (*found)(const char *name, void *context), void *context);
/* Says why none of its reactors can be reached. */
_Noreturn void process_explain_absence(const struct process *process, bool has_sockets);

#endif
