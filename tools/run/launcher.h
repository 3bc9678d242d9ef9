/* What can be learnt of an MPI before its job starts. */
#ifndef TOOLS_RUN_LAUNCHER_H
#define TOOLS_RUN_LAUNCHER_H

#include <stdbool.h>

struct mpi {
	char open_mpi_version[32]; /* Or "", for another MPI or none. */
	char mpich_device[32];     /* What MPICH was configured with, if it says. */
};

/* Is it an MPI's own launcher? Slurm's srun belongs to none. */
bool is_launcher(const char *command);
struct mpi ask_launcher(const char *launcher);
/* Returns the argument that would give the variable @name a value other than @value, or NULL. */
const char *find_override(char *const *arguments, const char *name, const char *value);

#endif
