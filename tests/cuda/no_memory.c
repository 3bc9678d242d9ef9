/* With no memory to keep a message in, a receiver waits for its GPU, and loses nothing. */
#include <dlfcn.h>

#include "gpu.h"

#ifdef SANITIZED

TEST(messages_reach_a_gpu_when_malloc_fails)
{
	print_message("skipped: the sanitizer has the allocator\n");
	skip();
}

#else

#define MESSAGES ((size_t)200)

static volatile bool exhausted;

/* This stands in front of the C library's. The stand-in driver queues its work without it. */
void *malloc(size_t size)
{
	static void *(*real)(size_t size);

	if (!real)
		*(void **)&real = dlsym(RTLD_NEXT, "malloc");
	return exhausted ? NULL : real(size);
}

static void send_half(struct rank *me, size_t first)
{
	for (size_t i = first; !me->id && i < first + MESSAGES / 2; i++)
		send_pattern(me, me->other, SMALL, i);
}

/* The first half of the messages fills the stream, so that the second finds no slot. */
GPU_TEST(messages_reach_a_gpu_when_malloc_fails)
{
	need_standin();
	struct buffer buffer = blank_buffer(ON_GPU, MESSAGES * SMALL);
	struct op ops[MESSAGES];

	/* The GPU's thread needs memory to start. */
	transfer(me, part_of(buffer, 0, 8), MESSAGES);
	allow_copies(0);
	for (size_t i = 0; me->id && i < MESSAGES; i++)
		start_recv(me, &ops[i], (struct weft_msg){.tag = i},
			   part_of(buffer, i * SMALL, SMALL));
	barrier(me);
	send_half(me, 0);
	shake_hands(me);
	exhausted = me->id;
	barrier_without_progress(me);
	send_half(me, MESSAGES / 2);
	while (me->id && !standin->counts().blocking_copies)
		pump(me, 1);
	exhausted = false;
	allow_copies(STANDIN_ALWAYS);
	for (size_t i = 0; me->id && i < MESSAGES; i++) {
		check_ok(await(me, &ops[i]));
		check(holds_pattern(part_of(buffer, i * SMALL, SMALL), i));
	}
	free_buffer(buffer);
}

#endif
