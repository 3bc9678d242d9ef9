/*
 * Tagged bandwidth between the GPU memory of two processes on this host, on the transport of
 * TEST_PROFILE. The data is checked.
 */
#include <stdio.h>
#include <time.h>

#include "gpu.h"

#define WINDOW 8
#define SIZE (4 * MIB)

static double seconds_each = 3;

static double now(void)
{
	struct timespec time;

	clock_gettime(CLOCK_MONOTONIC, &time);
	return (double)time.tv_sec + (double)time.tv_nsec / 1e9;
}

static const char *pass_window(struct rank *me, struct buffer buffer)
{
	struct op ops[WINDOW];

	for (size_t i = 0; i < WINDOW; i++)
		(me->id ? start_recv : start_send)(me, &ops[i], (struct weft_msg){0},
						   part_of(buffer, i * SIZE, SIZE));
	for (size_t i = 0; i < WINDOW; i++) {
		while (!ops[i].finished)
			pump(me, 0);
		check_ok(ops[i].done.status);
	}
	return ops[0].done.protocol;
}

/* The receiver keeps the time, and says after each window whether there is another. */
static bool goes_on(struct rank *me, double end)
{
	bool more = now() < end;

	check_ok(me->id ? weft_send_wait(me->endpoint, me->other, &more, sizeof(more), 1, -1)
			: weft_recv_wait(me->endpoint, me->other, &more, sizeof(more), 1, 0, -1,
					 NULL));
	return more;
}

static void measure(struct rank *me)
{
	struct buffer buffer = patterned_buffer(ON_GPU, WINDOW * SIZE, 0);
	const char *protocol = pass_window(me, buffer);
	double windows = 0;

	fill_buffer(buffer, (uint64_t)me->id + 1);
	barrier(me);
	double start = now();

	do {
		pass_window(me, buffer);
		windows++;
	} while (goes_on(me, start + seconds_each));
	double elapsed = now() - start;

	check_whole(buffer, 1);
	if (me->id)
		printf("%s, %s: %.2f GB/s, in messages of %zu MiB, %d at a time\n",
		       info_of(me, me->other).transport, protocol,
		       windows * WINDOW * SIZE / elapsed / 1e9, SIZE / MIB, WINDOW);
	barrier(me);
	free_buffer(buffer);
}

static void name_the_gpu(struct rank *me)
{
	char name[128];

	(void)me;
	check_cuda(cuDeviceGetName, name, sizeof(name), 0);
	printf("device 0: %s\n", name);
}

static void use_gpu_or_skip(struct rank *me)
{
	const char *refusal = load_driver();
	char reason[256];

	snprintf(reason, sizeof(reason), "there is no GPU: %s", refusal ? refusal : "");
	if (refusal)
		skip_ranks(reason);
	use_gpu(me);
}

TEST(the_gpu_is_named)
{
	run_ranks(name_the_gpu, (struct plan){.ranks = 1, .before_open = use_gpu_or_skip});
}

TEST(bandwidth)
{
	if (getenv("TEST_BRIEFLY"))
		seconds_each = 0;
	run_ranks(measure, (struct plan){.before_open = use_gpu_or_skip});
}
