/* The time of MPI_Init() and MPI_Finalize() at rank 0, as a contender prints it. */
#include <mpi.h>
#include <stdio.h>

#include "team.h"

int main(void)
{
	uint64_t start = now_ns();
	int rank;

	MPI_Init(NULL, NULL);
	MPI_Comm_rank(MPI_COMM_WORLD, &rank);
	MPI_Finalize();
	if (!rank)
		printf("= %f 0 0\n", (double)(now_ns() - start));
	return 0;
}
