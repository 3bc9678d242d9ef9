/* A self-checking MPI program. It knows nothing of weft or libfabric. */
#ifndef TESTS_MPI_CHECK_H
#define TESTS_MPI_CHECK_H

#include <mpi.h>
#include <stdbool.h>
#include <stdint.h>
#include <stdlib.h>
#include <string.h>

#define COUNT(array) ((int)(sizeof(array) / sizeof((array)[0])))
#define WORLD MPI_COMM_WORLD

extern int rank, ranks, left, right;
extern const char *program;

_Noreturn void fail(const char *file, int line, const char *condition);
#define check(condition) ((condition) ? (void)0 : fail(__FILE__, __LINE__, #condition))

/* Bytes that depend on @seed and on their position. A seed of 0 gives a blank. */
void *patterned(int size, int seed);
bool has_pattern(const void *buffer, int size, int seed);
int bytes_of(const MPI_Status *status);
int class_of(int error);
/* A duplicate whose errors are returned. */
MPI_Comm returning_errors(MPI_Comm comm);

/* messages.c */
void check_sizes(void);
void check_wildcards(void);
void check_probes(void);
void check_cancel(void);
void check_truncation(void);
void check_synchronous(void);
void check_flood(void);
void check_collectives(void);
void check_many_collectives(void);
void check_threads(void);
void check_alloc_mem(void);

/* modes.c */
void check_modes(void);
void check_persistent(void);
void check_waits(void);

/* datatypes.c */
void check_datatypes(void);

/* groups.c */
void talk_across(MPI_Comm inter);
void check_intercommunicators(void);
void check_connect(void);
void check_spawn(void);

/* death.c */
void check_death(void);
void check_death_in_collectives(void);

/* windows.c */
void check_windows(void);
void check_dynamic(void);

/* epochs.c */
void check_epochs(void);
void check_busy_target(void);

/* accumulates.c */
void check_accumulates(void);
void check_threads_on_a_window(void);

/* gpu.c */
void check_gpu_messages(void);
void check_gpu_datatypes(void);
void check_gpu_windows(void);
void check_gpu_accumulates(void);

#endif
