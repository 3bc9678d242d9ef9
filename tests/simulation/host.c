/* The linker sends the library's allocations here, and its questions about GPU memory. */
#include "host.h"

#include "mem/kind.h"
#include "wire.h"

struct shortage shortage;

static bool runs_short(void)
{
	return shortage.exposed && !shortage.spared && one_in(shortage.odds);
}

#define WRAP(name, parameters, arguments)                                                          \
	void *__real_##name parameters;                                                            \
	void *__wrap_##name parameters;                                                            \
	void *__wrap_##name parameters                                                             \
	{                                                                                          \
		return runs_short() ? NULL : __real_##name arguments;                              \
	}

WRAP(malloc, (size_t size), (size))
WRAP(calloc, (size_t count, size_t size), (count, size))
WRAP(aligned_alloc, (size_t alignment, size_t size), (alignment, size))
WRAP(reallocarray, (void *old, size_t count, size_t size), (old, count, size))

void *own_memory(size_t size)
{
	void *memory = __real_calloc(1, size);

	check(memory);
	return memory;
}

static int locate(const void *start, size_t length, struct weft_allocation *found)
{
	(void)start, (void)length, (void)found;
	return 0;
}

/* The bytes move as late as they can. */
struct job {
	void *to;
	const void *from;
	uint64_t due;
};

static int start(struct weft_copy *copy, void *to, const void *from, bool urgent)
{
	if (!urgent && one_in(8))
		return -EAGAIN;
	struct job *job = own_memory(sizeof(*job));

	*job = (struct job){to, from, after_a_while()};
	copy->job = job;
	if (one_in(4))
		copy->slice = 1 + below(copy->slice);
	return 0;
}

static uint64_t due_of(const struct weft_copy *copy)
{
	return copy->slice ? ((const struct job *)copy->job)->due : 0;
}

static int finish(struct weft_copy *copy, bool wait)
{
	struct job *job = copy->job;

	if (!wait && job->due > chance.now)
		return -EINPROGRESS;
	int status = one_in(shortage.gpu_odds) ? -EIO : 0;

	if (!status)
		memmove(job->to, job->from, copy->slice);
	free(job);
	return status;
}

static bool arm(struct weft_copy *copy)
{
	return due_of(copy) > chance.now;
}

static const struct weft_copy_engine slow_gpu = {start, finish, arm};

/* With this defined here, the linker leaves the real one out. */
const struct weft_memory_kind weft_cuda_kind = {.engine = &slow_gpu, .locate = locate};

uint64_t gpu_due(const struct weft_scheduler *scheduler)
{
	uint64_t due = WEFT_NEVER;

	weft_list_each (link, &scheduler->copies) {
		const struct weft_copy *copy = weft_container_of(link, struct weft_copy, link);

		if (copy->slice)
			due = weft_min(due, due_of(copy));
	}
	return due;
}
