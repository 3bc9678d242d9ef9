/*
 * The copy engine for CUDA: a stream for each reactor and device. The host side of a copy goes
 * through pinned memory, since the driver would block on any other.
 */
#include <pthread.h>
#include <stdlib.h>

#include "core/endpoint.h"
#include "mem/cuda.h"
#include "reactor/reactor.h"

#define JOBS 64
#define PINNED_SIZE (256 * WEFT_KIB)
/* Between devices. A cancel waits for a slice, so this bounds how long it blocks. */
#define SLICE_MAX (256 * WEFT_MIB)

/* One slice on its way. */
struct job {
	struct job *next;
	struct lane *lane;
	CUevent event;
	void *pinned;
	void *unload_to; /* Where the pinned bytes go once they are there. */
};

struct lane {
	pthread_mutex_t lock;             /* For the next two, which the callback uses. */
	struct weft_scheduler *scheduler; /* NULL once the reactor has gone. */
	bool alarm_set; /* A callback that will wake the reactor is in the stream. */
	int device;
	CUstream stream;
	struct job *free;
	struct job jobs[JOBS];
};

struct engine {
	struct weft_tenant tenant;
	struct lane *lanes[WEFT_GPUS_MAX];
};

/* A stream that has failed cannot be waited for, so its callback may be the last to leave. */
static void unlock_lane(struct lane *lane)
{
	bool unused = !lane->scheduler && !lane->alarm_set;

	pthread_mutex_unlock(&lane->lock);
	if (!unused)
		return;
	pthread_mutex_destroy(&lane->lock);
	free(lane);
}

static void destroy_lane(struct lane *lane)
{
	if (!weft_cuda_enter(lane->device)) {
		weft_cuda.cuStreamSynchronize(lane->stream);
		for (struct job *job = lane->jobs; job < lane->jobs + JOBS; job++) {
			if (job->event)
				weft_cuda.cuEventDestroy(job->event);
			if (job->pinned)
				weft_cuda.cuMemFreeHost(job->pinned);
		}
		weft_cuda.cuStreamDestroy(lane->stream);
		weft_cuda_leave(0);
	}
	pthread_mutex_lock(&lane->lock);
	lane->scheduler = NULL;
	unlock_lane(lane);
}

static void evict(struct weft_tenant *tenant)
{
	struct engine *engine = weft_container_of(tenant, struct engine, tenant);

	for (int device = 0; device < WEFT_GPUS_MAX; device++)
		if (engine->lanes[device])
			destroy_lane(engine->lanes[device]);
	weft_list_unlink(&tenant->link);
	free(engine);
}

static struct engine *engine_of(struct weft_scheduler *scheduler)
{
	struct engine *engine = scheduler->gpu_state;

	if (engine || !(engine = calloc(1, sizeof(*engine))))
		return engine;
	engine->tenant.evict = evict;
	weft_list_append(&weft_reactor_of(scheduler)->tenants, &engine->tenant.link);
	scheduler->gpu_state = engine;
	return engine;
}

/* In the device's context. */
static int lane_for(struct weft_scheduler *scheduler, int device, struct lane **out)
{
	struct engine *engine = engine_of(scheduler);

	if (engine && (*out = engine->lanes[device]))
		return 0;
	struct lane *lane = engine ? calloc(1, sizeof(*lane)) : NULL;
	int err = lane ? WEFT_CUDA(cuStreamCreate, &lane->stream, CU_STREAM_NON_BLOCKING)
		       : weft_fail_memory();

	if (err) {
		free(lane);
		return err;
	}
	pthread_mutex_init(&lane->lock, NULL);
	lane->scheduler = scheduler;
	lane->device = device;
	for (int i = 0; i < JOBS; i++)
		lane->jobs[i] = (struct job){i + 1 < JOBS ? &lane->jobs[i + 1] : NULL, lane};
	lane->free = lane->jobs;
	*out = engine->lanes[device] = lane;
	return 0;
}

/*
 * A cancelled send in this process may have been freed. These calls refuse its address, which
 * cuMemcpyAsync() would take for host memory, and read.
 */
static int enqueue(struct lane *lane, const struct weft_copy *copy, void *to, const void *from)
{
	if (copy->from.kind->cpu_access)
		return WEFT_CUDA(cuMemcpyHtoDAsync, (uintptr_t)to, from, copy->slice, lane->stream);
	if (copy->to.kind->cpu_access)
		return WEFT_CUDA(cuMemcpyDtoHAsync, to, (uintptr_t)from, copy->slice, lane->stream);
	return WEFT_CUDA(cuMemcpyDtoDAsync, (uintptr_t)to, (uintptr_t)from, copy->slice,
			 lane->stream);
}

/* Returns @err. Nothing may touch the buffers once a failure has been reported. */
static int give_up_on(struct lane *lane, int err)
{
	if (err)
		weft_cuda.cuStreamSynchronize(lane->stream);
	return err;
}

static int start_job(struct lane *lane, struct weft_copy *copy, void *to, const void *from)
{
	struct job *job = lane->free;
	bool staged = copy->to.kind->cpu_access || copy->from.kind->cpu_access;
	int err = job->event ? 0 : WEFT_CUDA(cuEventCreate, &job->event, CU_EVENT_DISABLE_TIMING);

	if (!err && staged && !job->pinned)
		err = WEFT_CUDA(cuMemHostAlloc, &job->pinned, PINNED_SIZE,
				CU_MEMHOSTALLOC_PORTABLE);
	if (err)
		return err;
	copy->slice = weft_min(copy->slice, staged ? PINNED_SIZE : SLICE_MAX);
	job->unload_to = !copy->to.kind->cpu_access ? NULL : to;
	if (copy->from.kind->cpu_access)
		from = memcpy(job->pinned, from, copy->slice);
	if ((err = enqueue(lane, copy, job->unload_to ? job->pinned : to, from)) ||
	    (err = give_up_on(lane, WEFT_CUDA(cuEventRecord, job->event, lane->stream))))
		return err;
	lane->free = job->next;
	copy->job = job;
	return 0;
}

static int start_in_context(struct weft_copy *copy, void *to, const void *from, bool urgent)
{
	struct lane *lane;
	int err = lane_for(copy->endpoint->scheduler, copy->gpu_hint - 1, &lane);

	copy->job = NULL;
	if (err)
		return err;
	if (lane->free)
		return start_job(lane, copy, to, from);
	if (!urgent)
		return -EAGAIN;
	err = enqueue(lane, copy, to, from);
	return err ? err : WEFT_CUDA(cuStreamSynchronize, lane->stream);
}

static int report(const struct weft_copy *copy, int err)
{
	if (err && err != -EAGAIN)
		weft_log(&copy->endpoint->scheduler->log, WEFT_LOG_ERROR, "a GPU copy failed: %s",
			 weft_error_text());
	return err == -EINVAL ? -EIO : err;
}

static struct lane *lane_of(const struct weft_copy *copy)
{
	struct engine *engine = copy->endpoint->scheduler->gpu_state;

	return engine && copy->gpu_hint ? engine->lanes[copy->gpu_hint - 1] : NULL;
}

static int cuda_start(struct weft_copy *copy, void *to, const void *from, bool urgent)
{
	struct weft_allocation found;
	int err = 0;

	if (!copy->gpu_hint &&
	    !(err = weft_cuda_kind.locate(!copy->to.kind->cpu_access ? to : from, 1, &found)))
		copy->gpu_hint = (int)found.place + 1;
	if (!err && !urgent && lane_of(copy) && !lane_of(copy)->free)
		return -EAGAIN;
	if (!err && !(err = weft_cuda_enter(copy->gpu_hint - 1)))
		err = weft_cuda_leave(start_in_context(copy, to, from, urgent));
	return report(copy, err);
}

static int check_in_context(struct job *job, bool wait)
{
	CUresult result = wait ? weft_cuda.cuEventSynchronize(job->event)
			       : weft_cuda.cuEventQuery(job->event);

	if (result == CUDA_ERROR_NOT_READY)
		return -EINPROGRESS;
	return give_up_on(job->lane, weft_cuda_check(result, "the stream"));
}

static int cuda_check(struct weft_copy *copy, bool wait)
{
	struct job *job = copy->job;

	if (!job)
		return 0;
	int err = weft_cuda_enter(job->lane->device);

	if (!err && (err = weft_cuda_leave(check_in_context(job, wait))) == -EINPROGRESS)
		return err;
	if (!err && job->unload_to)
		memcpy(job->unload_to, job->pinned, copy->slice);
	job->next = job->lane->free;
	job->lane->free = job;
	return report(copy, err);
}

/* On a thread of the driver's. Unlike a host function, this runs after an error too. */
static void CUDA_CB wake(CUstream stream, CUresult status, void *context)
{
	struct lane *lane = context;

	(void)stream, (void)status;
	pthread_mutex_lock(&lane->lock);
	lane->alarm_set = false;
	if (lane->scheduler)
		weft_scheduler_signal(lane->scheduler, WEFT_ALERT_MAIL);
	unlock_lane(lane);
}

/* Returns what it was. */
static bool set_alarm(struct lane *lane, bool set)
{
	pthread_mutex_lock(&lane->lock);
	bool before = lane->alarm_set;

	lane->alarm_set = set;
	pthread_mutex_unlock(&lane->lock);
	return before;
}

static bool cuda_arm(struct weft_copy *copy)
{
	struct lane *lane = lane_of(copy);

	if (!lane || (!copy->slice && lane->free))
		return false;
	if (set_alarm(lane, true))
		return true;
	if (!weft_cuda_enter(lane->device) &&
	    !weft_cuda_leave(WEFT_CUDA(cuStreamAddCallback, lane->stream, wake, lane, 0)))
		return true;
	set_alarm(lane, false);
	return false;
}

const struct weft_copy_engine weft_cuda_engine = {cuda_start, cuda_check, cuda_arm};
