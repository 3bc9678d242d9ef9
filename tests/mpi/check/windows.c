/* One-sided MPI, on the program's own memory: an MPI would share what it allocates itself. */
#include "check.h"

#define SIZE (1 << 20)

static void put_and_get(void)
{
	static const int sizes[] = {1, 8, 4096, 4097, 70000, SIZE};
	char *memory = patterned(SIZE, 0);
	MPI_Win window;

	MPI_Win_create(memory, SIZE, 1, MPI_INFO_NULL, WORLD, &window);
	for (int i = 0; i < COUNT(sizes); i++) {
		int size = sizes[i], offset = (SIZE - size) / 2;
		char *out = patterned(size, 1 + rank + i), *in = patterned(size, 0);

		MPI_Win_fence(0, window);
		MPI_Put(out, size, MPI_BYTE, right, offset, size, MPI_BYTE, window);
		MPI_Win_fence(0, window);
		check(has_pattern(memory + offset, size, 1 + left + i));
		check(has_pattern(memory, offset, 0));
		MPI_Get(in, size, MPI_BYTE, right, offset, size, MPI_BYTE, window);
		MPI_Win_fence(MPI_MODE_NOSUCCEED, window);
		check(has_pattern(in, size, 1 + rank + i));
		free(out);
		free(in);
	}
	MPI_Win_free(&window);
	free(memory);
}

enum {
	ROUNDS = 50,
	ELEMENTS = 100,
	TICKETS = ELEMENTS,
	OWNER,
	GUARDED,
	WORDS
};

static void update(MPI_Win window)
{
	int64_t ones[ELEMENTS], ticket, last = -1, nobody = 0, me = rank, before = -1;
	int winners;

	for (int i = 0; i < ELEMENTS; i++)
		ones[i] = 1 + i;
	MPI_Win_lock_all(0, window);
	for (int round = 0; round < ROUNDS; round++) {
		MPI_Accumulate(ones, ELEMENTS, MPI_INT64_T, 0, 0, ELEMENTS, MPI_INT64_T, MPI_SUM,
			       window);
		MPI_Fetch_and_op(ones, &ticket, MPI_INT64_T, 0, TICKETS, MPI_SUM, window);
		MPI_Win_flush(0, window);
		check(ticket > last && ticket < ROUNDS * ranks);
		last = ticket;
	}
	/* Open MPI 4.1 crashes, on any provider, if a rank does this to itself. */
	if (rank)
		MPI_Compare_and_swap(&me, &nobody, &before, MPI_INT64_T, 0, OWNER, window);
	MPI_Win_unlock_all(window);
	int won = !before;

	MPI_Allreduce(&won, &winners, 1, MPI_INT, MPI_SUM, WORLD);
	check(winners == 1);
}

static void increment_under_lock(MPI_Win window)
{
	int64_t value;

	for (int round = 0; round < ROUNDS / 5; round++) {
		MPI_Win_lock(MPI_LOCK_EXCLUSIVE, 0, 0, window);
		MPI_Get(&value, 1, MPI_INT64_T, 0, GUARDED, 1, MPI_INT64_T, window);
		MPI_Win_flush(0, window);
		value++;
		MPI_Put(&value, 1, MPI_INT64_T, 0, GUARDED, 1, MPI_INT64_T, window);
		MPI_Win_unlock(0, window);
	}
}

static void atomics_and_locks(void)
{
	int64_t *words = calloc(WORDS, sizeof(*words));
	MPI_Win window;

	check(words);
	MPI_Win_create(words, WORDS * sizeof(*words), sizeof(*words), MPI_INFO_NULL, WORLD,
		       &window);
	update(window);
	increment_under_lock(window);
	MPI_Win_free(&window);
	for (int i = 0; !rank && i < ELEMENTS; i++)
		check(words[i] == (int64_t)(1 + i) * ROUNDS * ranks);
	check(rank || (words[TICKETS] == ROUNDS * ranks && words[GUARDED] == ROUNDS / 5 * ranks));
	free(words);
}

void check_dynamic(void)
{
	char *memory = patterned(SIZE, 0), *out = patterned(SIZE, 1 + rank);
	MPI_Aint mine, theirs;
	MPI_Win window;

	MPI_Win_create_dynamic(MPI_INFO_NULL, WORLD, &window);
	MPI_Win_attach(window, memory, SIZE);
	MPI_Get_address(memory, &mine);
	MPI_Sendrecv(&mine, 1, MPI_AINT, left, 0, &theirs, 1, MPI_AINT, right, 0, WORLD,
		     MPI_STATUS_IGNORE);
	MPI_Win_lock(MPI_LOCK_SHARED, right, 0, window);
	MPI_Put(out, SIZE, MPI_BYTE, right, theirs, SIZE, MPI_BYTE, window);
	MPI_Win_unlock(right, window);
	MPI_Barrier(WORLD);
	MPI_Win_detach(window, memory);
	MPI_Win_free(&window);
	check(has_pattern(memory, SIZE, 1 + left));
	free(memory);
	free(out);
}

void check_windows(void)
{
	put_and_get();
	atomics_and_locks();
}
