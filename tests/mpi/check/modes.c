/* Buffered and ready sends, and persistent requests. */
#include "check.h"

static void buffered(int size)
{
	int room = 2 * (size + MPI_BSEND_OVERHEAD), detached_size;
	char *attached = patterned(room, 0), *in = patterned(size, 0), *detached;
	MPI_Request request;

	MPI_Buffer_attach(attached, room);
	for (int round = 0; round < 3; round++) {
		char *out = patterned(size, 1 + rank + round);

		/* Neither waits for its receive, and the program's buffer is free at once. */
		MPI_Bsend(out, size, MPI_BYTE, right, 0, WORLD);
		MPI_Ibsend(out, size, MPI_BYTE, right, 1, WORLD, &request);
		MPI_Wait(&request, MPI_STATUS_IGNORE);
		memset(out, 0, (size_t)size);
		MPI_Barrier(WORLD);
		for (int tag = 2; tag--;) {
			MPI_Recv(in, size, MPI_BYTE, left, tag, WORLD, MPI_STATUS_IGNORE);
			check(has_pattern(in, size, 1 + left + round));
		}
		MPI_Barrier(WORLD);
		free(out);
	}
	MPI_Buffer_detach(&detached, &detached_size);
	check(detached == attached && detached_size == room);
	free(attached);
	free(in);
}

static void buffered_without_room(void)
{
	static char attached[1000], out[100000];
	MPI_Comm comm = returning_errors(WORLD);
	void *detached;
	int size;

	MPI_Buffer_attach(attached, sizeof(attached));
	check(class_of(MPI_Bsend(out, sizeof(out), MPI_BYTE, right, 0, comm)) == MPI_ERR_BUFFER);
	MPI_Buffer_detach(&detached, &size);
	MPI_Comm_free(&comm);
}

static void ready(int size)
{
	char *out = patterned(size, 1 + rank), *in = patterned(size, 0);
	MPI_Request request;

	MPI_Irecv(in, size, MPI_BYTE, left, 0, WORLD, &request);
	MPI_Barrier(WORLD);
	MPI_Rsend(out, size, MPI_BYTE, right, 0, WORLD);
	MPI_Wait(&request, MPI_STATUS_IGNORE);
	check(has_pattern(in, size, 1 + left));
	free(out);
	free(in);
}

static void highest_tag(void)
{
	int *highest, found, value = -1;
	MPI_Status status;

	MPI_Comm_get_attr(WORLD, MPI_TAG_UB, &highest, &found);
	check(found);
	MPI_Sendrecv(&rank, 1, MPI_INT, right, *highest, &value, 1, MPI_INT, left, MPI_ANY_TAG,
		     WORLD, &status);
	check(value == left && status.MPI_TAG == *highest);
}

void check_modes(void)
{
	for (int size = 0; size < 2000000; size = 20 * size + 10) {
		buffered(size);
		ready(size);
	}
	buffered_without_room();
	highest_tag();
}

typedef int (*send_init)(const void *, int, MPI_Datatype, int, int, MPI_Comm, MPI_Request *);

/* The datatype and the communicator are freed while the requests still need them. */
static void restart(send_init init, int count)
{
	int *out = patterned(2 * count * (int)sizeof(int), 0), *in = calloc(count, sizeof(int));
	MPI_Request requests[2];
	MPI_Status statuses[2];
	MPI_Datatype evens;
	MPI_Comm comm;

	MPI_Comm_dup(WORLD, &comm);
	MPI_Type_vector(count, 1, 2, MPI_INT, &evens);
	MPI_Type_commit(&evens);
	MPI_Recv_init(in, count, MPI_INT, MPI_ANY_SOURCE, 5, comm, &requests[0]);
	init(out, 1, evens, right, 5, comm, &requests[1]);
	MPI_Type_free(&evens);
	MPI_Comm_free(&comm);
	for (int round = 0; round < 4; round++) {
		for (int i = 0; i < count; i++)
			out[2 * i] = i + round + rank;
		MPI_Start(&requests[0]);
		MPI_Barrier(WORLD);
		MPI_Start(&requests[1]);
		MPI_Waitall(2, requests, statuses);
		check(statuses[0].MPI_SOURCE == left && requests[0] != MPI_REQUEST_NULL);
		for (int i = 0; i < count; i++)
			check(in[i] == i + round + left);
	}
	MPI_Request_free(&requests[0]);
	MPI_Request_free(&requests[1]);
	free(out);
	free(in);
}

static void cancel_and_restart(void)
{
	int value = -1, cancelled;
	MPI_Request request;
	MPI_Status status;

	MPI_Recv_init(&value, 1, MPI_INT, left, 6, WORLD, &request);
	MPI_Start(&request);
	MPI_Cancel(&request);
	MPI_Wait(&request, &status);
	MPI_Test_cancelled(&status, &cancelled);
	check(cancelled);
	MPI_Barrier(WORLD);
	MPI_Startall(1, &request);
	MPI_Send(&rank, 1, MPI_INT, right, 6, WORLD);
	MPI_Wait(&request, &status);
	MPI_Test_cancelled(&status, &cancelled);
	check(!cancelled && value == left);
	MPI_Request_free(&request);
}

static void free_while_active(void)
{
	int size = 1 << 20;
	char *out = patterned(size, 1 + rank), *in = patterned(size, 0);
	MPI_Request request;

	MPI_Isend(out, size, MPI_BYTE, right, 7, WORLD, &request);
	MPI_Request_free(&request);
	MPI_Barrier(WORLD);
	MPI_Recv(in, size, MPI_BYTE, left, 7, WORLD, MPI_STATUS_IGNORE);
	check(has_pattern(in, size, 1 + left));
	MPI_Barrier(WORLD);
	free(out);
	free(in);
}

void check_persistent(void)
{
	static const send_init inits[] = {MPI_Send_init, MPI_Ssend_init, MPI_Rsend_init,
					  MPI_Bsend_init};
	static char attached[4 << 20];
	void *detached;
	int size;

	MPI_Buffer_attach(attached, sizeof(attached));
	for (int i = 0; i < COUNT(inits); i++)
		for (int count = 1; count < 200000; count *= 50)
			restart(inits[i], count);
	MPI_Buffer_detach(&detached, &size);
	cancel_and_restart();
	free_while_active();
}

/* Requests of every kind in one array, first without an error and then with one behind them. */
void check_waits(void)
{
	MPI_Comm comm = returning_errors(WORLD);
	int in[3], pair[2] = {rank, rank};
	MPI_Request requests[6] = {MPI_REQUEST_NULL}, kept;
	MPI_Status statuses[6];

	MPI_Recv_init(&in[0], 1, MPI_INT, left, 1, comm, &kept);
	MPI_Start(&kept);
	requests[0] = kept;
	MPI_Isend(&rank, 1, MPI_INT, right, 1, comm, &requests[1]);
	MPI_Irecv(&in[1], 1, MPI_INT, left, 2, comm, &requests[2]);
	requests[3] = MPI_REQUEST_NULL;
	MPI_Ibarrier(comm, &requests[4]);
	MPI_Issend(&rank, 1, MPI_INT, right, 2, comm, &requests[5]);
	check(!MPI_Waitall(6, requests, statuses) && in[0] == left && in[1] == left);
	check(statuses[0].MPI_TAG == 1 && statuses[2].MPI_TAG == 2 &&
	      statuses[3].MPI_TAG == MPI_ANY_TAG);
	for (int i = 0; i < 6; i++)
		check(requests[i] == (i ? MPI_REQUEST_NULL : kept));
	check(!MPI_Wait(&kept, statuses) && statuses[0].MPI_TAG == MPI_ANY_TAG);
	MPI_Request_free(&kept);

	/* The second has no message yet, and must not hide the error of the third. */
	for (int tag = 0; tag < 3; tag++)
		MPI_Irecv(&in[tag], 1, MPI_INT, left, tag, comm, &requests[tag]);
	MPI_Send(pair, 1, MPI_INT, right, 0, comm);
	MPI_Send(pair, 2, MPI_INT, right, 2, comm);
	check(class_of(MPI_Waitall(3, requests, statuses)) != MPI_SUCCESS);
	check(!statuses[0].MPI_ERROR && statuses[1].MPI_ERROR == MPI_ERR_PENDING &&
	      class_of(statuses[2].MPI_ERROR) == MPI_ERR_TRUNCATE);
	MPI_Barrier(comm);
	MPI_Send(pair, 1, MPI_INT, right, 1, comm);
	check(!MPI_Wait(&requests[1], MPI_STATUS_IGNORE) && in[1] == left);
	MPI_Comm_free(&comm);
}
