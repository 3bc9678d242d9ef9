/* What can be learnt of an MPI before its job starts. */
#ifndef TOOLS_RUN_LAUNCHER_H
#define TOOLS_RUN_LAUNCHER_H

struct mpi {
	char open_mpi_version[32]; /* Or "", for another MPI or none. */
	char mpich_device[32];     /* What MPICH was configured with, if it says. */
	int error;                 /* Why the launcher could not be run. */
};

/* An MPI's own, as in `timeout 60 mpirun`, or NULL. Slurm's srun belongs to none. */
const char *find_launcher(char *const *command);
struct mpi ask_launcher(const char *launcher);
/* Returns a value other than @value that the arguments would give the variable @name, or NULL. */
const char *find_override(char *const *arguments, const char *name, const char *value);

#endif
