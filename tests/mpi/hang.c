/* Both ranks print their pids. Rank 0 waits for what rank 1 sends once the file argv[1] exists. */
#include <mpi.h>
#include <stdio.h>
#include <unistd.h>

int main(int argc, char **argv)
{
	int rank, number = 0;

	MPI_Init(&argc, &argv);
	MPI_Comm_rank(MPI_COMM_WORLD, &rank);
	MPI_Barrier(MPI_COMM_WORLD);
	printf("rank %d is %d\n", rank, getpid());
	fflush(stdout);
	if (rank) {
		while (access(argv[1], F_OK))
			usleep(10000);
		MPI_Send(&(int){42}, 1, MPI_INT, 0, 7, MPI_COMM_WORLD);
	} else {
		MPI_Recv(&number, 1, MPI_INT, 1, 7, MPI_COMM_WORLD, MPI_STATUS_IGNORE);
		printf("received %d\n", number);
	}
	return MPI_Finalize();
}
