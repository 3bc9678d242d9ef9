/* All ranks accumulate into the same elements at once, with MPI_Allreduce() as the reference. */
#include <pthread.h>

#include "check.h"

#define ELEMENTS 40
#define ROUNDS 3
#define BYTES (ELEMENTS * 32)

/* Small whole numbers, so that the order of floating-point operations does not matter. */
static void fill(void *buffer, MPI_Datatype type, int seed)
{
	struct pair {
		double value;
		int index;
	};

	memset(buffer, 0, BYTES);
	for (int i = 0; i < ELEMENTS; i++) {
		int value = 1 + (seed + i) % 2;

		if (type == MPI_INT8_T)
			((int8_t *)buffer)[i] = (int8_t)(value - 1);
		else if (type == MPI_INT)
			((int *)buffer)[i] = 3 - 2 * value;
		else if (type == MPI_UINT64_T)
			((uint64_t *)buffer)[i] = (uint64_t)value << 20 | 1;
		else if (type == MPI_DOUBLE)
			((double *)buffer)[i] = value;
		else if (type == MPI_C_DOUBLE_COMPLEX)
			((double *)buffer)[2 * i] = value;
		else
			((struct pair *)buffer)[i].value = value,
				      ((struct pair *)buffer)[i].index = seed;
	}
}

static void reduce(MPI_Win window, char *memory, int offset, MPI_Datatype type, MPI_Op op)
{
	_Alignas(16) char operand[BYTES], wanted[BYTES], all[BYTES] = {0}, found[BYTES] = {0};

	fill(wanted, type, 100);
	memcpy(memory + offset, wanted, BYTES);
	fill(operand, type, rank);
	MPI_Allreduce(operand, all, ELEMENTS, type, op, WORLD);
	MPI_Win_fence(0, window);
	for (int round = 0; round < ROUNDS; round++) {
		MPI_Accumulate(operand, ELEMENTS, type, 0, offset, ELEMENTS, type, op, window);
		MPI_Reduce_local(all, wanted, ELEMENTS, type, op);
	}
	MPI_Win_fence(0, window);
	MPI_Get_accumulate(NULL, 0, MPI_BYTE, found, ELEMENTS, type, 0, offset, ELEMENTS, type,
			   MPI_NO_OP, window);
	MPI_Win_fence(0, window);
	check(!memcmp(found, wanted, BYTES));
}

/* Accumulates of one origin take effect in order, whichever way each of them goes. */
static void keep_order(MPI_Win window)
{
	int value;
	int8_t before;

	MPI_Win_lock(MPI_LOCK_EXCLUSIVE, right, 0, window);
	MPI_Accumulate(&(int){3}, 1, MPI_INT, right, 0, 1, MPI_INT, MPI_REPLACE, window);
	MPI_Accumulate(&(int){5}, 1, MPI_INT, right, 0, 1, MPI_INT, MPI_PROD, window);
	MPI_Accumulate(&(int){1}, 1, MPI_INT, right, 0, 1, MPI_INT, MPI_SUM, window);
	MPI_Fetch_and_op(NULL, &value, MPI_INT, right, 0, MPI_NO_OP, window);
	MPI_Accumulate(&(int8_t){4}, 1, MPI_INT8_T, right, 9, 1, MPI_INT8_T, MPI_REPLACE, window);
	for (int8_t i = 3; i < 6; i++) {
		MPI_Compare_and_swap(&(int8_t){9}, &i, &before, MPI_INT8_T, right, 9, window);
		MPI_Win_flush_local(right, window);
		check(before == (i < 5 ? 4 : 9));
	}
	MPI_Win_unlock(right, window);
	check(value == 16);
}

static void accumulate_less_than_the_target(MPI_Win window)
{
	int values[2] = {5, 5};

	MPI_Win_lock(MPI_LOCK_EXCLUSIVE, right, 0, window);
	MPI_Accumulate(values, 2, MPI_INT, right, 16, 2, MPI_INT, MPI_REPLACE, window);
	for (int count = 0; count < 2; count++) {
		MPI_Accumulate(&(int){1}, count, MPI_INT, right, 16, 2, MPI_INT, MPI_SUM, window);
		MPI_Accumulate(&(int){2}, count, MPI_INT, right, 16, 2, MPI_INT, MPI_PROD, window);
	}
	MPI_Win_flush(right, window);
	MPI_Get(values, 2, MPI_INT, right, 16, 2, MPI_INT, window);
	MPI_Win_unlock(right, window);
	check(values[0] == 12 && values[1] == 5);
}

void check_accumulates(void)
{
	const struct {
		MPI_Datatype type;
		MPI_Op ops[9];
	} cases[] = {
		{MPI_INT8_T, {MPI_SUM, MPI_MAX, MPI_BXOR}},
		{MPI_INT,
		 {MPI_SUM, MPI_PROD, MPI_MIN, MPI_MAX, MPI_LAND, MPI_LOR, MPI_BAND, MPI_BOR}},
		{MPI_UINT64_T, {MPI_SUM, MPI_PROD, MPI_BXOR}},
		{MPI_DOUBLE, {MPI_SUM, MPI_PROD, MPI_MIN, MPI_MAX}},
		{MPI_C_DOUBLE_COMPLEX, {MPI_SUM}},
		{MPI_DOUBLE_INT, {MPI_MAXLOC, MPI_MINLOC}},
	};
	char *memory;
	MPI_Win window;

	MPI_Alloc_mem(BYTES + 1, MPI_INFO_NULL, &memory);
	MPI_Win_create(memory, BYTES + 1, 1, MPI_INFO_NULL, WORLD, &window);
	for (int i = 0; i < COUNT(cases); i++)
		for (const MPI_Op *op = cases[i].ops; *op; op++)
			for (int offset = 0; offset < 2; offset++)
				reduce(window, memory, offset, cases[i].type, *op);
	MPI_Win_fence(MPI_MODE_NOSUCCEED, window);
	keep_order(window);
	accumulate_less_than_the_target(window);
	MPI_Win_free(&window);
	MPI_Free_mem(memory);
}

#define THREADS 3
#define TICKETS 200

/* Each ticket is drawn from rank 0's window, and sent to any thread of the next rank. */
static void *draw_tickets(void *window)
{
	long *sum = calloc(1, sizeof(*sum)), ticket;
	MPI_Message message;

	check(sum);
	for (int i = 0; i < TICKETS; i++) {
		MPI_Fetch_and_op(&(long){1}, &ticket, MPI_LONG, 0, 0, MPI_SUM, *(MPI_Win *)window);
		MPI_Win_flush(0, *(MPI_Win *)window);
		MPI_Send(&ticket, 1, MPI_LONG, right, 0, WORLD);
		if (i % 2) {
			MPI_Mprobe(MPI_ANY_SOURCE, 0, WORLD, &message, MPI_STATUS_IGNORE);
			MPI_Mrecv(&ticket, 1, MPI_LONG, &message, MPI_STATUS_IGNORE);
		} else {
			MPI_Recv(&ticket, 1, MPI_LONG, MPI_ANY_SOURCE, 0, WORLD, MPI_STATUS_IGNORE);
		}
		*sum += ticket;
	}
	return sum;
}

void check_threads_on_a_window(void)
{
	long counter = 0, sum = 0, drawn = (long)THREADS * TICKETS * ranks;
	pthread_t threads[THREADS];
	MPI_Win window;

	MPI_Win_create(&counter, sizeof(counter), 1, MPI_INFO_NULL, WORLD, &window);
	MPI_Win_lock_all(0, window);
	for (int i = 0; i < THREADS; i++)
		check(!pthread_create(&threads[i], NULL, draw_tickets, &window));
	for (int i = 0; i < THREADS; i++) {
		void *part;

		check(!pthread_join(threads[i], &part));
		sum += *(long *)part;
		free(part);
	}
	MPI_Win_unlock_all(window);
	MPI_Win_free(&window);
	MPI_Allreduce(MPI_IN_PLACE, &sum, 1, MPI_LONG, MPI_SUM, WORLD);
	check(sum == drawn * (drawn - 1) / 2);
}
