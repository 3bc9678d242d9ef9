/* Two-sided MPI. Most parts pass messages round the ring of ranks. */
#include <pthread.h>

#include "check.h"

#define LARGE (3 << 20)

/* Around the thresholds of weft's protocols, and of the MPIs'. */
static const int sizes[] = {0, 1, 8, 40, 41, 4096, 4097, 16384, 16385, 65536, 65537, LARGE + 5};

static void pass_on(int size, int tag, bool expected, MPI_Comm comm)
{
	char *out = patterned(size, 1 + rank + tag), *in = patterned(size, 0);
	MPI_Request requests[2];
	MPI_Status statuses[2];

	if (expected)
		MPI_Irecv(in, size, MPI_BYTE, left, tag, comm, &requests[0]);
	else
		MPI_Isend(out, size, MPI_BYTE, right, tag, comm, &requests[1]);
	MPI_Barrier(comm);
	if (expected)
		MPI_Isend(out, size, MPI_BYTE, right, tag, comm, &requests[1]);
	else
		MPI_Irecv(in, size, MPI_BYTE, left, tag, comm, &requests[0]);
	MPI_Waitall(2, requests, statuses);
	check(statuses[0].MPI_SOURCE == left && statuses[0].MPI_TAG == tag);
	check(bytes_of(&statuses[0]) == size && has_pattern(in, size, 1 + left + tag));
	free(out);
	free(in);
}

static void check_strided(void)
{
	enum {
		ROWS = 5000
	};
	static int out[ROWS][3], in[ROWS];
	MPI_Datatype column;

	for (int i = 0; i < ROWS; i++)
		out[i][0] = i * ranks + rank;
	MPI_Type_vector(ROWS, 1, 3, MPI_INT, &column);
	MPI_Type_commit(&column);
	MPI_Sendrecv(out, 1, column, right, 1, in, ROWS, MPI_INT, left, 1, WORLD,
		     MPI_STATUS_IGNORE);
	for (int i = 0; i < ROWS; i++)
		check(in[i] == i * ranks + left);
	MPI_Sendrecv(out, 1, column, rank, 2, in, ROWS, MPI_INT, rank, 2, WORLD, MPI_STATUS_IGNORE);
	check(in[ROWS - 1] == out[ROWS - 1][0]);
	MPI_Type_free(&column);
}

void check_sizes(void)
{
	for (int i = 0; i < 2 * COUNT(sizes); i++)
		pass_on(sizes[i / 2], i, i % 2, WORLD);
	check_strided();
}

/* Each sender's messages must come in its order, whatever their sizes. */
void check_wildcards(void)
{
	int *next = calloc((size_t)ranks, sizeof(*next));
	char *in = patterned(LARGE + 5, 0);
	MPI_Status status;

	check(next);
	for (int i = 0; rank && i < COUNT(sizes); i++) {
		int size = sizes[i * 5 % COUNT(sizes)];
		char *out = patterned(size, rank + i);

		MPI_Send(out, size, MPI_BYTE, 0, i, WORLD);
		free(out);
	}
	for (int i = 0; !rank && i < (ranks - 1) * COUNT(sizes); i++) {
		MPI_Recv(in, LARGE + 5, MPI_BYTE, MPI_ANY_SOURCE, MPI_ANY_TAG, WORLD, &status);
		check(status.MPI_SOURCE > 0 && status.MPI_TAG == next[status.MPI_SOURCE]++);
		check(bytes_of(&status) == sizes[status.MPI_TAG * 5 % COUNT(sizes)]);
		check(has_pattern(in, bytes_of(&status), status.MPI_SOURCE + status.MPI_TAG));
	}
	free(in);
	free(next);
}

static void probe_one(int size)
{
	char *out = patterned(size, 1 + rank), *in = patterned(size, 0);
	MPI_Request sends[2];
	MPI_Message message;
	MPI_Status status, ignored[2];
	int found;

	MPI_Iprobe(MPI_ANY_SOURCE, 7, WORLD, &found, &status);
	check(!found);
	MPI_Barrier(WORLD);
	MPI_Isend(out, size, MPI_BYTE, right, 7, WORLD, &sends[0]);
	MPI_Isend(out, size / 2, MPI_BYTE, right, 7, WORLD, &sends[1]);
	MPI_Probe(MPI_ANY_SOURCE, 7, WORLD, &status);
	check(status.MPI_SOURCE == left && bytes_of(&status) == size);
	MPI_Mprobe(left, MPI_ANY_TAG, WORLD, &message, &status);
	check(status.MPI_TAG == 7 && bytes_of(&status) == size);
	/* The first is claimed, so this gets the second. */
	MPI_Recv(in, size, MPI_BYTE, left, 7, WORLD, &status);
	check(bytes_of(&status) == size / 2);
	MPI_Mrecv(in, size, MPI_BYTE, &message, &status);
	check(bytes_of(&status) == size && has_pattern(in, size, 1 + left));
	MPI_Waitall(2, sends, ignored);
	MPI_Barrier(WORLD);
	free(out);
	free(in);
}

/* A rank that does nothing but probe must still answer a synchronous send. */
static void probe_while_receiving(void)
{
	int value = 5, found = 0;
	MPI_Request request;

	if (rank == 1) {
		MPI_Ssend(&value, 1, MPI_INT, 0, 1, WORLD);
		MPI_Send(&value, 1, MPI_INT, 0, 2, WORLD);
	} else if (!rank) {
		MPI_Irecv(&value, 1, MPI_INT, 1, 1, WORLD, &request);
		while (!found)
			MPI_Iprobe(1, 2, WORLD, &found, MPI_STATUS_IGNORE);
		MPI_Wait(&request, MPI_STATUS_IGNORE);
		MPI_Recv(&value, 1, MPI_INT, 1, 2, WORLD, MPI_STATUS_IGNORE);
		check(value == 5);
	}
}

void check_probes(void)
{
	probe_one(16);
	probe_one(LARGE);
	probe_while_receiving();
}

void check_cancel(void)
{
	int value = -1, cancelled;
	MPI_Request request;
	MPI_Status status;

	for (int any = 0; any < 2; any++) {
		MPI_Irecv(&value, 1, MPI_INT, any ? MPI_ANY_SOURCE : left, 3, WORLD, &request);
		MPI_Cancel(&request);
		MPI_Wait(&request, &status);
		MPI_Test_cancelled(&status, &cancelled);
		check(cancelled && value == -1);
	}
	MPI_Barrier(WORLD);
	/* The cancelled receives take nothing. */
	MPI_Sendrecv(&rank, 1, MPI_INT, right, 3, &value, 1, MPI_INT, left, 3, WORLD, &status);
	check(value == left);
}

void check_truncation(void)
{
	static const int lengths[] = {16, 10000, LARGE};
	MPI_Request request;
	MPI_Comm comm = returning_errors(WORLD);

	for (int i = 0; i < COUNT(lengths); i++) {
		int size = lengths[i], half = size / 2;
		char *out = patterned(size, 1 + rank), *in = patterned(size, 0);

		MPI_Isend(out, size, MPI_BYTE, right, i, comm, &request);
		int kind = class_of(MPI_Recv(in, half, MPI_BYTE, left, i, comm, MPI_STATUS_IGNORE));

		/* What lies behind is not checked: Open MPI's ob1 overruns it on any transport. */
		check(kind == MPI_ERR_TRUNCATE && has_pattern(in, half, 1 + left));
		check(MPI_Wait(&request, MPI_STATUS_IGNORE) == MPI_SUCCESS);
		free(out);
		free(in);
	}
	pass_on(100, 0, true, comm);
	MPI_Comm_free(&comm);
}

void check_synchronous(void)
{
	for (int i = 0; i < COUNT(sizes); i += 2) {
		char *out = patterned(sizes[i], 1 + rank), *in = patterned(sizes[i], 0);
		MPI_Request request;
		int done;

		MPI_Issend(out, sizes[i], MPI_BYTE, right, 4, WORLD, &request);
		MPI_Probe(left, 4, WORLD, MPI_STATUS_IGNORE);
		MPI_Barrier(WORLD);
		/* The message has arrived, but nothing has matched it. */
		MPI_Test(&request, &done, MPI_STATUS_IGNORE);
		check(!done);
		MPI_Barrier(WORLD);
		MPI_Recv(in, sizes[i], MPI_BYTE, left, 4, WORLD, MPI_STATUS_IGNORE);
		MPI_Wait(&request, MPI_STATUS_IGNORE);
		check(has_pattern(in, sizes[i], 1 + left));
		free(out);
		free(in);
	}
}

/* Legal with no buffering at all, and none is wanted: it would cost the receiver's memory. */
static void check_barrier_behind_large_sends(void)
{
	enum {
		MESSAGES = 300,
		SIZE = 128 << 10
	};
	static MPI_Request requests[MESSAGES];
	static MPI_Status statuses[MESSAGES];
	static int indices[MESSAGES];
	char *out = patterned(SIZE + MESSAGES, 1 + rank), *in = patterned(SIZE, 0);
	char *wanted = patterned(SIZE + MESSAGES, 1 + left);
	int finished;

	for (int i = 0; i < MESSAGES; i++)
		MPI_Isend(out + i, SIZE, MPI_BYTE, right, 0, WORLD, &requests[i]);
	MPI_Barrier(WORLD);
	MPI_Testsome(MESSAGES, requests, &finished, indices, statuses);
	check(finished == 0);
	MPI_Barrier(WORLD);
	for (int i = 0; i < MESSAGES; i++) {
		MPI_Recv(in, SIZE, MPI_BYTE, left, 0, WORLD, MPI_STATUS_IGNORE);
		check(!memcmp(in, wanted + i, SIZE));
	}
	MPI_Waitall(MESSAGES, requests, statuses);
	free(out);
	free(in);
	free(wanted);
}

/* Far more in flight than the MPI's completion queue is sized for, received last first. */
static void check_many_small(void)
{
	enum {
		MESSAGES = 3000
	};
	static MPI_Request requests[2 * MESSAGES];
	static MPI_Status statuses[2 * MESSAGES];
	static int out[MESSAGES], in[MESSAGES];

	for (int i = 0; i < MESSAGES; i++) {
		out[i] = i * ranks + rank;
		MPI_Isend(&out[i], 1, MPI_INT, right, i, WORLD, &requests[i]);
	}
	for (int i = MESSAGES; i--;)
		MPI_Irecv(&in[i], 1, MPI_INT, left, i, WORLD, &requests[MESSAGES + i]);
	MPI_Waitall(2 * MESSAGES, requests, statuses);
	for (int i = 0; i < MESSAGES; i++)
		check(in[i] == i * ranks + left);
}

void check_flood(void)
{
	check_many_small();
	check_barrier_behind_large_sends();
}

static void collect(MPI_Comm comm, int count)
{
	int me, size;

	MPI_Comm_rank(comm, &me);
	MPI_Comm_size(comm, &size);
	int total = count * size;
	int *out = patterned(total * (int)sizeof(int), 0),
	    *in = patterned(total * (int)sizeof(int), 0);

	for (int i = 0; i < total; i++)
		out[i] = i + me;
	MPI_Allreduce(out, in, total, MPI_INT, MPI_SUM, comm);
	for (int i = 0; i < total; i++)
		check(in[i] == size * i + size * (size - 1) / 2);
	MPI_Alltoall(out, count, MPI_INT, in, count, MPI_INT, comm);
	for (int i = 0; i < total; i++)
		check(in[i] == me * count + i % count + i / count);
	MPI_Allgather(out, count, MPI_INT, in, count, MPI_INT, comm);
	for (int i = 0; i < total; i++)
		check(in[i] == i % count + i / count);
	MPI_Bcast(out, total, MPI_INT, size - 1, comm);
	for (int i = 0; i < total; i++)
		check(out[i] == i + size - 1);
	free(out);
	free(in);
}

void check_collectives(void)
{
	MPI_Comm half;

	MPI_Comm_split(WORLD, rank % 2, -rank, &half);
	for (int count = 1; count <= 100000; count *= 10) {
		collect(WORLD, count);
		collect(half, count);
	}
	MPI_Comm_free(&half);
}

/* Each takes another tag, and there are more of those than a message has bits for. */
void check_many_collectives(void)
{
	MPI_Request request;

	for (int i = 0; i < (1 << 23) + 100; i++) {
		int one = 1, ones = 0, tens = 0;
		bool overlaps = (i + 100) % (1 << 20) < 200;

		if (overlaps) {
			MPI_Iallreduce(&one, &ones, 1, MPI_INT, MPI_SUM, WORLD, &request);
			MPI_Allreduce(&(int){10}, &tens, 1, MPI_INT, MPI_SUM, WORLD);
		} else {
			MPI_Ibcast(&one, 1, MPI_INT, i / 256 % 2, WORLD, &request);
		}
		MPI_Wait(&request, MPI_STATUS_IGNORE);
		check(!overlaps || (ones == ranks && tens == 10 * ranks));
	}
}

static void *run_thread(void *comm)
{
	for (int i = 0; i < 60; i++)
		pass_on(sizes[i % (COUNT(sizes) - 1)], i, i / COUNT(sizes) % 2, *(MPI_Comm *)comm);
	collect(*(MPI_Comm *)comm, 1000);
	return NULL;
}

void check_threads(void)
{
	pthread_t threads[3];
	MPI_Comm comms[COUNT(threads)];

	for (int i = 0; i < COUNT(threads); i++)
		MPI_Comm_dup(WORLD, &comms[i]);
	for (int i = 0; i < COUNT(threads); i++)
		check(!pthread_create(&threads[i], NULL, run_thread, &comms[i]));
	for (int i = 0; i < COUNT(threads); i++)
		check(!pthread_join(threads[i], NULL));
	for (int i = 0; i < COUNT(threads); i++)
		MPI_Comm_free(&comms[i]);
}

void check_alloc_mem(void)
{
	char *out, *in;

	MPI_Alloc_mem(LARGE, MPI_INFO_NULL, &out);
	MPI_Alloc_mem(LARGE, MPI_INFO_NULL, &in);
	char *pattern = patterned(LARGE, 1 + rank);

	memcpy(out, pattern, LARGE);
	MPI_Sendrecv(out, LARGE, MPI_BYTE, right, 0, in, LARGE, MPI_BYTE, left, 0, WORLD,
		     MPI_STATUS_IGNORE);
	check(has_pattern(in, LARGE, 1 + left));
	MPI_Free_mem(out);
	MPI_Free_mem(in);
	free(pattern);
}
