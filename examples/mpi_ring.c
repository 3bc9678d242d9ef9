/* A native weft program under mpirun. MPI only starts the ranks and carries their addresses. */
#include <mpi.h>

#include "must.h"

int main(int argc, char **argv)
{
	struct weft_reactor *reactor;
	struct weft_endpoint *endpoint;
	struct weft_address mine;
	struct weft_completion done;
	weft_peer_id id;
	int rank, ranks, sum = 0;

	MPI_Init(&argc, &argv);
	MPI_Comm_rank(MPI_COMM_WORLD, &rank);
	MPI_Comm_size(MPI_COMM_WORLD, &ranks);
	must(weft_reactor_open(NULL, &reactor));
	must(weft_endpoint_open(reactor, NULL, &endpoint));
	must(weft_endpoint_address(endpoint, &mine));

	/* Ids are given lowest first, so each peer's id is its rank. */
	struct weft_address *all = calloc((size_t)ranks, sizeof(*all));

	if (!all)
		return MPI_Abort(MPI_COMM_WORLD, 1);
	MPI_Allgather(&mine, sizeof(mine), MPI_BYTE, all, sizeof(mine), MPI_BYTE, MPI_COMM_WORLD);
	for (int i = 0; i < ranks; i++)
		must(weft_table_insert(weft_endpoint_table(endpoint), &all[i], &id));
	free(all);

	/* A sum goes round the ring, from rank 0 and back to it. */
	weft_peer_id left = (weft_peer_id)((rank + ranks - 1) % ranks);
	weft_peer_id right = (weft_peer_id)((rank + 1) % ranks);

	if (rank)
		must(weft_recv_wait(endpoint, left, &sum, sizeof(sum), 0, 0, -1, NULL));
	sum += rank;
	must(weft_send_wait(endpoint, right, &sum, sizeof(sum), 0, -1));
	if (!rank) {
		must(weft_recv_wait(endpoint, left, &sum, sizeof(sum), 0, 0, -1, &done));
		printf("%d ranks add up to %d, over %s\n", ranks, sum, done.protocol);
	}
	must(weft_reactor_close(reactor));
	MPI_Finalize();
	return 0;
}
