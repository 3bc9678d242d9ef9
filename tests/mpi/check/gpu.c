/* GPU buffers, from tests/mpi/gpu/device.h. The process dies if its CPU touches one. */
#include <dlfcn.h>

#include "../gpu/device.h"
#include "check.h"

#define TAG 3
#define LARGE 300000

static const struct device_calls *device;

static void find_device(void)
{
	device = dlsym(dlopen(NULL, RTLD_NOW), DEVICE_SYMBOL);
	check(device);
}

/* Takes over @bytes. */
static void *place(void *bytes, int size, bool on_gpu)
{
	if (!on_gpu)
		return bytes;
	void *memory = device->allocate((size_t)size + 1);

	device->copy(memory, bytes, (size_t)size);
	free(bytes);
	return memory;
}

static char *make(int size, int seed, bool on_gpu)
{
	return place(patterned(size, seed), size, on_gpu);
}

static void drop(void *memory)
{
	(device->holds(memory) ? device->free : free)(memory);
}

static char *contents(const void *memory, int size)
{
	char *bytes = patterned(size, 0);

	device->copy(bytes, memory, (size_t)size);
	return bytes;
}

static void expect(const void *memory, int size, int seed)
{
	char *bytes = contents(memory, size);

	check(has_pattern(bytes, size, seed));
	free(bytes);
}

enum way {
	STANDARD,
	SYNCHRONOUS,
	BUFFERED,
	PERSISTENT,
	MATCHED_PROBE,
	SENDRECV,
	WAYS
};

/* From the left neighbour and to the right one. */
static void pass_on(enum way way, void *out, MPI_Datatype sent, void *in, MPI_Datatype received)
{
	MPI_Request requests[2] = {MPI_REQUEST_NULL, MPI_REQUEST_NULL};
	MPI_Message message;

	if (way == SENDRECV) {
		MPI_Sendrecv(out, 1, sent, right, TAG, in, 1, received, MPI_ANY_SOURCE, TAG, WORLD,
			     MPI_STATUS_IGNORE);
	} else if (way == PERSISTENT) {
		MPI_Send_init(out, 1, sent, right, TAG, WORLD, &requests[0]);
		MPI_Recv_init(in, 1, received, left, TAG, WORLD, &requests[1]);
		MPI_Startall(2, requests);
	} else if (way == MATCHED_PROBE) {
		MPI_Isend(out, 1, sent, right, TAG, WORLD, &requests[0]);
		MPI_Mprobe(left, TAG, WORLD, &message, MPI_STATUS_IGNORE);
		MPI_Mrecv(in, 1, received, &message, MPI_STATUS_IGNORE);
	} else {
		MPI_Irecv(in, 1, received, left, TAG, WORLD, &requests[1]);
		(way == STANDARD   ? MPI_Send
		 : way == BUFFERED ? MPI_Bsend
				   : MPI_Ssend)(out, 1, sent, right, TAG, WORLD);
	}
	// NOLINTNEXTLINE(clang-analyzer-optin.mpi.MPI-Checker): it knows no persistent requests
	MPI_Waitall(2, requests, MPI_STATUSES_IGNORE);
	for (int i = 0; i < 2 && way == PERSISTENT; i++)
		MPI_Request_free(&requests[i]);
	MPI_Barrier(WORLD);
}

/* @size bytes in @blocks, with a gap as long as a block behind each. */
static MPI_Datatype spread(int size, int blocks)
{
	MPI_Datatype type;

	MPI_Type_vector(blocks, size / blocks, 2 * (size / blocks), MPI_BYTE, &type);
	MPI_Type_commit(&type);
	return type;
}

/* Twice @size bytes: the pattern in the blocks, and blanks in the gaps. */
static char *spread_pattern(int size, int blocks, int seed)
{
	char *whole = patterned(2 * size, 0), *pattern = patterned(size, seed);
	size_t block = (size_t)(size / blocks);

	for (size_t i = 0; i < (size_t)blocks; i++)
		memcpy(whole + 2 * i * block, pattern + i * block, block);
	free(pattern);
	return whole;
}

static void expect_spread(const void *memory, int size, int blocks, int seed)
{
	char *bytes = contents(memory, 2 * size), *wanted = spread_pattern(size, blocks, seed);

	check(!memcmp(bytes, wanted, 2 * (size_t)size));
	free(bytes);
	free(wanted);
}

/* The bits of @shape: the sender's GPU, the receiver's, the sender's gaps, the receiver's. */
static void pass_shape(enum way way, int size, int shape)
{
	int out_blocks = shape & 4 ? 4 : 1, in_blocks = shape & 8 ? 5 : 1;
	MPI_Datatype sent = spread(size, out_blocks), received = spread(size, in_blocks);
	char *out = place(spread_pattern(size, out_blocks, rank + 1), 2 * size, shape & 1);
	char *in = make(2 * size, 0, shape & 2);

	pass_on(way, out, sent, in, received);
	expect_spread(in, size, in_blocks, left + 1);
	drop(out);
	drop(in);
	MPI_Type_free(&sent);
	MPI_Type_free(&received);
}

static void pass_shapes(enum way way, int shapes)
{
	for (int shape = 0; shape < shapes; shape++)
		for (int size = 100; size <= LARGE && (shape & 3); size *= LARGE / 100)
			pass_shape(way, size, shape);
}

static void use_collectives(void)
{
	char *mine = make(LARGE, rank + 1, true), *all = make(ranks * LARGE, 0, true);

	MPI_Allgather(mine, LARGE, MPI_BYTE, all, LARGE, MPI_BYTE, WORLD);
	for (int i = 0; i < ranks; i++)
		expect(all + (size_t)i * LARGE, LARGE, i + 1);
	MPI_Bcast(mine, LARGE, MPI_BYTE, 0, WORLD);
	expect(mine, LARGE, 1);
	drop(mine);
	drop(all);
}

void check_gpu_messages(void)
{
	int room = 4 * LARGE;
	void *attached = malloc((size_t)room);

	find_device();
	MPI_Buffer_attach(attached, room);
	for (int way = 0; way < WAYS; way++)
		pass_shapes(way, way == MATCHED_PROBE ? 8 : 16);
	MPI_Buffer_detach(&attached, &room);
	free(attached);
	use_collectives();
	check(!device->misuses());
}

/* Two blocks, by their addresses. */
static MPI_Datatype absolute(const char *memory, int size)
{
	MPI_Datatype type;
	MPI_Aint starts[2];

	MPI_Get_address(memory, &starts[0]);
	MPI_Get_address(memory + size, &starts[1]);
	MPI_Type_create_hindexed_block(2, size / 2, starts, MPI_BYTE, &type);
	MPI_Type_commit(&type);
	return type;
}

/* For the components only: MPI_Mrecv() into a type with gaps, and MPI_BOTTOM. */
void check_gpu_datatypes(void)
{
	find_device();
	pass_shapes(MATCHED_PROBE, 16);
	char *out = place(spread_pattern(LARGE, 2, rank + 1), 2 * LARGE, true);
	char *in = make(2 * LARGE, 0, true);
	MPI_Datatype sent = absolute(out, LARGE), received = absolute(in, LARGE);

	pass_on(STANDARD, MPI_BOTTOM, sent, MPI_BOTTOM, received);
	expect_spread(in, LARGE, 2, left + 1);
	drop(out);
	drop(in);
	MPI_Type_free(&sent);
	MPI_Type_free(&received);
}

enum exposure {
	GPU_CREATED,
	GPU_ATTACHED,
	HOST_ALLOCATED,
	EXPOSURES
};

struct window {
	MPI_Win win;
	char *memory;
	MPI_Aint *starts; /* By rank. */
};

static struct window open_window(enum exposure exposure, int size)
{
	struct window window = {.starts = calloc((size_t)ranks, sizeof(MPI_Aint))};
	MPI_Aint start = 0;

	if (exposure == HOST_ALLOCATED) {
		MPI_Win_allocate(size, 1, MPI_INFO_NULL, WORLD, &window.memory, &window.win);
	} else if (exposure == GPU_CREATED) {
		window.memory = make(size, 0, true);
		MPI_Win_create(window.memory, size, 1, MPI_INFO_NULL, WORLD, &window.win);
	} else {
		window.memory = make(size, 0, true);
		MPI_Win_create_dynamic(MPI_INFO_NULL, WORLD, &window.win);
		MPI_Win_attach(window.win, window.memory, size);
		MPI_Get_address(window.memory, &start);
	}
	MPI_Allgather(&start, 1, MPI_AINT, window.starts, 1, MPI_AINT, WORLD);
	MPI_Win_fence(0, window.win);
	return window;
}

static void close_window(struct window window)
{
	bool is_ours = device->holds(window.memory);

	MPI_Win_free(&window.win);
	if (is_ours)
		drop(window.memory);
	free(window.starts);
}

static void put_and_get(struct window window, int size, int blocks, bool on_gpu)
{
	int seed = size + blocks + on_gpu;
	char *out = place(spread_pattern(size, blocks, seed + rank), 2 * size, on_gpu);
	char *in = make(2 * size, 0, on_gpu);
	MPI_Datatype spaced = spread(size, blocks), type = blocks > 1 ? spaced : MPI_BYTE;
	int count = blocks > 1 ? 1 : size;

	MPI_Put(out, count, type, right, window.starts[right], size, MPI_BYTE, window.win);
	MPI_Win_fence(0, window.win);
	expect(window.memory, size, seed + left);
	MPI_Get(in, count, type, right, window.starts[right], size, MPI_BYTE, window.win);
	MPI_Win_fence(0, window.win);
	expect_spread(in, size, blocks, seed + rank);
	drop(out);
	drop(in);
	MPI_Type_free(&spaced);
}

void check_gpu_windows(void)
{
	find_device();
	for (int exposure = 0; exposure < EXPOSURES; exposure++) {
		struct window window = open_window(exposure, LARGE);

		for (int shape = 0; shape < 8; shape++)
			put_and_get(window, shape & 1 ? LARGE : 100, shape & 2 ? 4 : 1, shape & 4);
		close_window(window);
	}
	check(!device->misuses());
}

static long load(const long *word)
{
	long value;

	device->copy(&value, word, sizeof(value));
	return value;
}

static long *word_of(long value, bool on_gpu)
{
	long *word = malloc(sizeof(*word));

	check(word);
	*word = value;
	return place(word, sizeof(*word), on_gpu);
}

/* All ranks add to rank 0's first word at once. Then exactly one of them swaps it. */
static void contend(struct window window, bool on_gpu)
{
	const long rounds = 10, total = 2 * rounds * ranks;
	long *one = word_of(1, on_gpu), *result = word_of(-1, on_gpu);
	long *expected = word_of(total, on_gpu), last = -1;
	int winners;

	device->copy(window.memory, &(long){0}, sizeof(long));
	MPI_Win_fence(0, window.win);
	for (int i = 0; i < rounds; i++) {
		MPI_Accumulate(one, 1, MPI_LONG, 0, window.starts[0], 1, MPI_LONG, MPI_SUM,
			       window.win);
		MPI_Fetch_and_op(one, result, MPI_LONG, 0, window.starts[0], MPI_SUM, window.win);
		MPI_Win_fence(0, window.win);
		check(load(result) > last);
		last = load(result);
	}
	MPI_Compare_and_swap(one, expected, result, MPI_LONG, 0, window.starts[0], window.win);
	MPI_Win_fence(0, window.win);
	MPI_Allreduce(&(int){load(result) == total}, &winners, 1, MPI_INT, MPI_SUM, WORLD);
	check(winners == 1 && (rank || load((long *)window.memory) == 1));
	drop(one);
	drop(result);
	drop(expected);
}

void check_gpu_accumulates(void)
{
	find_device();
	for (int exposure = 0; exposure < EXPOSURES; exposure++) {
		struct window window = open_window(exposure, 64);

		contend(window, false);
		contend(window, true);
		close_window(window);
	}
	check(!device->misuses());
}
