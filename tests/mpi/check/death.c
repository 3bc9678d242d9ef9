/* The last rank dies. The launcher has been told to let the others go on. */
#include <signal.h>
#include <stdio.h>
#include <unistd.h>

#include "check.h"

#define LARGE (1 << 20)

static bool fails(MPI_Request *request)
{
	return MPI_Wait(request, MPI_STATUS_IGNORE) != MPI_SUCCESS;
}

/* MPI_Finalize() would wait for the dead. The others may still be in a barrier. */
static void outlive(int victim)
{
	printf("rank %d has outlived rank %d\n", rank, victim);
	fflush(stdout);
	sleep(1);
	_exit(0);
}

/* Rank 0 never talks to the victim, and waits for ranks that give up. */
void check_death_in_collectives(void)
{
	static char large[LARGE];
	int victim = ranks - 1;
	MPI_Group all, living;
	MPI_Comm others;

	MPI_Comm_set_errhandler(WORLD, MPI_ERRORS_RETURN);
	if (rank == victim) {
		MPI_Recv(NULL, 0, MPI_INT, left, 0, WORLD, MPI_STATUS_IGNORE);
		raise(SIGKILL);
	}
	if (right == victim)
		MPI_Send(NULL, 0, MPI_INT, victim, 0, WORLD);
	check(MPI_Allreduce(&rank, &(int){0}, 1, MPI_INT, MPI_SUM, WORLD));
	/* It must end, and may succeed where the victim is not needed. */
	MPI_Bcast(large, LARGE, MPI_BYTE, 0, WORLD);
	check(MPI_Barrier(WORLD));

	MPI_Comm_group(WORLD, &all);
	MPI_Group_excl(all, 1, &victim, &living);
	check(!MPI_Comm_create_group(WORLD, living, 0, &others) && !MPI_Barrier(others));
	outlive(victim);
}

void check_death(void)
{
	static char large[LARGE];
	int victim = ranks - 1, value = 0, *memory;
	MPI_Comm comm = returning_errors(WORLD), others;
	MPI_Request named, any, send;
	MPI_Win window;

	MPI_Comm_split(comm, rank == victim, rank, &others);
	MPI_Win_allocate(sizeof(int), 1, MPI_INFO_NULL, comm, &memory, &window);
	MPI_Win_set_errhandler(window, MPI_ERRORS_RETURN);
	if (rank == victim) {
		MPI_Win_lock(MPI_LOCK_EXCLUSIVE, 0, 0, window);
		MPI_Barrier(WORLD);
		for (int i = 0; i < victim; i++)
			MPI_Recv(NULL, 0, MPI_INT, i, 1, comm, MPI_STATUS_IGNORE);
		raise(SIGKILL);
	}
	MPI_Barrier(WORLD);
	MPI_Irecv(&value, 1, MPI_INT, victim, 0, comm, &named);
	MPI_Irecv(&value, 1, MPI_INT, MPI_ANY_SOURCE, 0, comm, &any);
	MPI_Isend(large, LARGE, MPI_BYTE, victim, 0, comm, &send);
	MPI_Send(NULL, 0, MPI_INT, victim, 1, comm);
	check(fails(&named) && fails(&any) && fails(&send));

	check(MPI_Send(&value, 1, MPI_INT, victim, 0, comm));
	check(MPI_Recv(&value, 1, MPI_INT, victim, 0, comm, MPI_STATUS_IGNORE));
	check(MPI_Recv(&value, 1, MPI_INT, MPI_ANY_SOURCE, 0, comm, MPI_STATUS_IGNORE));
	check(MPI_Probe(victim, 0, comm, MPI_STATUS_IGNORE));
	check(MPI_Probe(MPI_ANY_SOURCE, 0, comm, MPI_STATUS_IGNORE));
	check(MPI_Win_lock(MPI_LOCK_EXCLUSIVE, 0, 0, window));
	check(MPI_Win_lock(MPI_LOCK_SHARED, victim, 0, window));

	/* Communicators without it go on, with wildcards too. */
	check(!MPI_Sendrecv(&rank, 1, MPI_INT, (rank + 1) % victim, 0, &value, 1, MPI_INT,
			    MPI_ANY_SOURCE, 0, others, MPI_STATUS_IGNORE));
	check(value == (rank + victim - 1) % victim && !MPI_Barrier(others));
	outlive(victim);
}
