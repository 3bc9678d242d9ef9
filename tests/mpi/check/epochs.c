/* Windows of each flavour: every kind of epoch, requests, datatypes, and misuse. */
#include <sched.h>

#include "check.h"

#define WORDS 6000

struct window {
	MPI_Win handle;
	int *memory;
	MPI_Aint at_right; /* The displacement of the right neighbour's first word. */
	int unit;
};

static void clear(const struct window *window)
{
	MPI_Barrier(WORLD);
	MPI_Win_lock(MPI_LOCK_EXCLUSIVE, rank, 0, window->handle);
	memset(window->memory, 0, WORDS * sizeof(int));
	MPI_Win_unlock(rank, window->handle);
	MPI_Barrier(WORLD);
}

static void post_and_start(const struct window *window)
{
	MPI_Group world, origins, targets;

	MPI_Comm_group(WORLD, &world);
	MPI_Group_incl(world, 1, &left, &origins);
	MPI_Group_incl(world, 1, &right, &targets);
	for (int round = 0, done = 0; round < 10; round++, done = 0) {
		int value = round + rank;

		MPI_Win_post(origins, 0, window->handle);
		MPI_Win_start(targets, 0, window->handle);
		MPI_Put(&value, 1, MPI_INT, right, window->at_right, 1, MPI_INT, window->handle);
		MPI_Win_complete(window->handle);
		if (round % 2)
			MPI_Win_wait(window->handle);
		while (round % 2 == 0 && !done)
			MPI_Win_test(window->handle, &done);
		check(window->memory[0] == round + left);
	}
	MPI_Group_free(&world);
	MPI_Group_free(&origins);
	MPI_Group_free(&targets);
}

/* From every second word to every third, added to once more, and back. */
static void strided_requests(const struct window *window)
{
	enum {
		USED = WORDS / 3
	};
	static int out[2 * USED], in[2 * USED], before[2 * USED];
	MPI_Datatype seconds, thirds;
	MPI_Request request;
	MPI_Win win = window->handle;

	for (int i = 0; i < 2 * USED; i++)
		out[i] = 1 + i + rank;
	MPI_Type_vector(USED, 1, 2, MPI_INT, &seconds);
	MPI_Type_vector(USED, 1, 3, MPI_INT, &thirds);
	MPI_Type_commit(&seconds);
	MPI_Type_commit(&thirds);
	MPI_Win_lock_all(0, win);
	MPI_Rput(out, 1, seconds, right, window->at_right, 1, thirds, win, &request);
	MPI_Wait(&request, MPI_STATUS_IGNORE);
	MPI_Win_flush(right, win);
	MPI_Rget_accumulate(out, 1, seconds, before, 1, seconds, right, window->at_right, 1, thirds,
			    MPI_SUM, win, &request);
	MPI_Wait(&request, MPI_STATUS_IGNORE);
	MPI_Win_flush_all(win);
	MPI_Rget(in, 1, seconds, right, window->at_right, 1, thirds, win, &request);
	MPI_Wait(&request, MPI_STATUS_IGNORE);
	for (int i = 0; i < 2 * USED; i++)
		check(before[i] == (i % 2 ? 0 : out[i]) && in[i] == 2 * before[i]);
	MPI_Barrier(WORLD);
	MPI_Win_sync(win);
	for (int i = 0; i < WORDS; i++)
		check(window->memory[i] == (i % 3 ? 0 : 2 * (1 + i / 3 * 2 + left)));
	MPI_Win_unlock_all(win);
	MPI_Type_free(&seconds);
	MPI_Type_free(&thirds);
}

static void misuse(const struct window *window)
{
	MPI_Aint last = window->at_right + (WORDS - 1) * (MPI_Aint)sizeof(int) / window->unit;
	MPI_Win win = window->handle;
	int two[2] = {0};

	MPI_Win_set_errhandler(win, MPI_ERRORS_RETURN);
	check(class_of(MPI_Put(two, 1, MPI_INT, right, last, 1, MPI_INT, win)) == MPI_ERR_RMA_SYNC);
	check(class_of(MPI_Win_unlock(right, win)) == MPI_ERR_RMA_SYNC);
	check(class_of(MPI_Win_complete(win)) == MPI_ERR_RMA_SYNC);
	MPI_Win_lock(MPI_LOCK_SHARED, right, 0, win);
	check(class_of(MPI_Win_lock(MPI_LOCK_SHARED, right, 0, win)) == MPI_ERR_RMA_SYNC);
	check(class_of(MPI_Put(two, 2, MPI_INT, right, last, 2, MPI_INT, win)) ==
	      MPI_ERR_RMA_RANGE);
	check(!MPI_Put(two, 1, MPI_INT, right, last, 1, MPI_INT, win) &&
	      !MPI_Win_unlock(right, win));
	MPI_Win_set_errhandler(win, MPI_ERRORS_ARE_FATAL);
}

static void exercise(const struct window *window)
{
	void (*steps[])(const struct window *) = {post_and_start, strided_requests, misuse};

	for (int i = 0; i < COUNT(steps); i++) {
		clear(window);
		steps[i](window);
	}
	MPI_Barrier(WORLD);
}

/* Tells the left rank where our memory is, and returns that address. */
static MPI_Aint tell_address(struct window *window)
{
	MPI_Aint mine;

	MPI_Get_address(window->memory, &mine);
	MPI_Sendrecv(&mine, 1, MPI_AINT, left, 0, &window->at_right, 1, MPI_AINT, right, 0, WORLD,
		     MPI_STATUS_IGNORE);
	return mine;
}

/* Origins must notice that the same addresses come back as another attachment. */
static void exercise_dynamic(void)
{
	static int memory[WORDS + 2], other;
	struct window window = {.unit = 1};

	MPI_Win_create_dynamic(MPI_INFO_NULL, WORLD, &window.handle);
	MPI_Win_attach(window.handle, &other, sizeof(other));
	for (int shift = 0; shift < 3; shift++) {
		window.memory = memory + shift;
		MPI_Win_attach(window.handle, window.memory, WORDS * sizeof(int));
		tell_address(&window);
		exercise(&window);
		MPI_Win_detach(window.handle, window.memory);
	}
	MPI_Win_free(&window.handle);
}

/* Nothing is mapped where this window starts. */
static void exercise_from_the_bottom(void)
{
	static int memory[WORDS];
	struct window window = {.memory = memory, .unit = 1};
	MPI_Aint mine = tell_address(&window);

	MPI_Win_create(MPI_BOTTOM, mine + (MPI_Aint)sizeof(memory), 1, MPI_INFO_NULL, WORLD,
		       &window.handle);
	exercise(&window);
	MPI_Win_free(&window.handle);
}

void check_epochs(void)
{
	static int memory[WORDS];
	struct window window = {.memory = memory, .unit = sizeof(int)};

	MPI_Win_create(memory, sizeof(memory), window.unit, MPI_INFO_NULL, WORLD, &window.handle);
	exercise(&window);
	MPI_Win_free(&window.handle);
	MPI_Win_allocate(sizeof(memory), window.unit, MPI_INFO_NULL, WORLD, &window.memory,
			 &window.handle);
	exercise(&window);
	MPI_Win_free(&window.handle);
	exercise_dynamic();
	exercise_from_the_bottom();
}

/* Only over shared memory. Rank 0 makes no call while the others lock, add and put. */
void check_busy_target(void)
{
	volatile int *memory;
	MPI_Win window;

	MPI_Win_allocate(2 * sizeof(int), sizeof(int), MPI_INFO_NULL, WORLD, &memory, &window);
	memory[0] = memory[1] = 0;
	MPI_Barrier(WORLD);
	if (rank) {
		MPI_Win_lock(MPI_LOCK_EXCLUSIVE, 0, 0, window);
		MPI_Put(&(int){7}, 1, MPI_INT, 0, 1, 1, MPI_INT, window);
		MPI_Win_flush(0, window);
		MPI_Accumulate(&(int){1}, 1, MPI_INT, 0, 0, 1, MPI_INT, MPI_SUM, window);
		MPI_Win_unlock(0, window);
	}
	while (!rank && memory[0] < ranks - 1)
		sched_yield();
	check(rank || memory[1] == 7);
	MPI_Win_free(&window);
}
