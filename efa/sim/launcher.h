#ifndef EFASIM_LAUNCHER_H
#define EFASIM_LAUNCHER_H

#include <limits.h>
#include <sys/types.h>

#include "protocol.h"

#define EXIT_LAUNCHER_FAILED 125

struct membership {
	char folder[PATH_MAX];
	char sysfs[PATH_MAX];
	int connection;
	pid_t own_device; /* the device process, if it serves nobody else */
};

/* All of these explain a failure on standard error. */

/* membership.c. With no @name, the network is a new one. */
bool folder_of_network(const char *name, char folder[PATH_MAX]);
bool join_network(const char *name, const struct machine *machine, struct membership *membership);
void leave_network(struct membership *membership);

/* job.c */
bool prepare_environment(const struct membership *membership, const uint64_t *memlock);
/* Tells the stand-in CUDA driver of the tests which GPUs the layout has. */
bool export_gpus(const struct instance *instance);
/* Returns the launcher's exit status. */
int run_job(char **command, const struct membership *membership);

#endif
