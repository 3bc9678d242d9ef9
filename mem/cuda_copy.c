/*
 * The copy engine for CUDA: a stream for each reactor and GPU. The host side of a copy goes
 * through pinned memory, since the driver would block on any other.
 */
#include <pthread.h>
#include <stdlib.h>

#include "core/endpoint.h"
#include "mem/cuda.h"
#include "reactor/reactor.h"

#define JOBS 64
#define PINNED_SIZE (256 * WEFT_KIB)
/* Between GPUs. A cancel waits for a slice, so this bounds how long it blocks. */
#define SLICE_MAX (256 * WEFT_MIB)

/* One slice on its way. */
struct job {
	struct job *next;
	struct channel *channel;
	CUevent event;
	void *pinned;
	void *unload_to; /* Where the pinned bytes go once they are there. */
};

/* One reactor's stream on one GPU. */
struct channel {
	struct weft_tenant tenant;
	struct channel *next;             /* The reactor's list starts at its gpu_state. */
	pthread_mutex_t lock;             /* For the next two, which the callback uses. */
	struct weft_scheduler *scheduler; /* NULL once the reactor has gone. */
	bool alarm_set; /* A callback that will wake the reactor is in the stream. */
	int gpu;
	CUstream stream;
	struct job *free;
	struct job jobs[JOBS];
};

/* Frees the channel with its last user. After a failure, a callback can outlive the reactor. */
static void unlock_channel(struct channel *channel)
{
	bool unused = !channel->scheduler && !channel->alarm_set;

	pthread_mutex_unlock(&channel->lock);
	if (!unused)
		return;
	pthread_mutex_destroy(&channel->lock);
	free(channel);
}

static void destroy_channel(struct weft_tenant *tenant)
{
	struct channel *channel = weft_container_of(tenant, struct channel, tenant);

	weft_list_unlink(&tenant->link);
	if (!weft_cuda_enter(channel->gpu)) {
		weft_cuda.cuStreamSynchronize(channel->stream);
		for (struct job *job = channel->jobs; job < channel->jobs + JOBS; job++) {
			if (job->event)
				weft_cuda.cuEventDestroy(job->event);
			if (job->pinned)
				weft_cuda.cuMemFreeHost(job->pinned);
		}
		weft_cuda.cuStreamDestroy(channel->stream);
		weft_cuda_leave(0);
	}
	pthread_mutex_lock(&channel->lock);
	channel->scheduler = NULL;
	unlock_channel(channel);
}

static struct channel *channel_of(const struct weft_copy *copy)
{
	struct channel *channel = copy->endpoint->scheduler->gpu_state;

	while (channel && channel->gpu != copy->gpu_hint - 1)
		channel = channel->next;
	return channel;
}

/* In the GPU's context. */
static int create_channel(struct weft_scheduler *scheduler, int gpu, struct channel **out)
{
	struct channel *channel = calloc(1, sizeof(*channel));
	int err = channel ? WEFT_CUDA(cuStreamCreate, &channel->stream, CU_STREAM_NON_BLOCKING)
			  : weft_fail_memory();

	if (err) {
		free(channel);
		return err;
	}
	pthread_mutex_init(&channel->lock, NULL);
	channel->scheduler = scheduler;
	channel->gpu = gpu;
	for (int i = 0; i < JOBS; i++)
		channel->jobs[i] =
			(struct job){i + 1 < JOBS ? &channel->jobs[i + 1] : NULL, channel};
	channel->free = channel->jobs;
	channel->tenant.evict = destroy_channel;
	weft_list_append(&weft_reactor_of(scheduler)->tenants, &channel->tenant.link);
	channel->next = scheduler->gpu_state;
	scheduler->gpu_state = *out = channel;
	return 0;
}

/*
 * A cancelled send in this process may have been freed. These calls refuse its address, which
 * cuMemcpyAsync() would take for host memory, and read.
 */
static int enqueue(struct channel *channel, const struct weft_copy *copy, void *to,
		   const void *from)
{
	if (copy->from.kind->cpu_access)
		return WEFT_CUDA(cuMemcpyHtoDAsync, (uintptr_t)to, from, copy->slice,
				 channel->stream);
	if (copy->to.kind->cpu_access)
		return WEFT_CUDA(cuMemcpyDtoHAsync, to, (uintptr_t)from, copy->slice,
				 channel->stream);
	return WEFT_CUDA(cuMemcpyDtoDAsync, (uintptr_t)to, (uintptr_t)from, copy->slice,
			 channel->stream);
}

/* Returns @err. Nothing may touch the buffers once a failure has been reported. */
static int drain_if_failed(struct channel *channel, int err)
{
	if (err)
		weft_cuda.cuStreamSynchronize(channel->stream);
	return err;
}

static int start_job(struct channel *channel, struct weft_copy *copy, void *to, const void *from)
{
	struct job *job = channel->free;
	bool staged = copy->to.kind->cpu_access || copy->from.kind->cpu_access;
	int err = job->event ? 0 : WEFT_CUDA(cuEventCreate, &job->event, CU_EVENT_DISABLE_TIMING);

	if (!err && staged && !job->pinned)
		err = WEFT_CUDA(cuMemHostAlloc, &job->pinned, PINNED_SIZE,
				CU_MEMHOSTALLOC_PORTABLE);
	if (err)
		return err;
	copy->slice = weft_min(copy->slice, staged ? PINNED_SIZE : SLICE_MAX);
	job->unload_to = copy->to.kind->cpu_access ? to : NULL;
	if (copy->from.kind->cpu_access)
		from = memcpy(job->pinned, from, copy->slice);
	if ((err = enqueue(channel, copy, job->unload_to ? job->pinned : to, from)) ||
	    (err = drain_if_failed(channel, WEFT_CUDA(cuEventRecord, job->event, channel->stream))))
		return err;
	channel->free = job->next;
	copy->job = job;
	return 0;
}

static int start_in_context(struct weft_copy *copy, void *to, const void *from, bool urgent)
{
	struct channel *channel = channel_of(copy);
	int err = channel ? 0
			  : create_channel(copy->endpoint->scheduler, copy->gpu_hint - 1, &channel);

	copy->job = NULL;
	if (err)
		return err;
	if (channel->free)
		return start_job(channel, copy, to, from);
	if (!urgent)
		return -EAGAIN;
	err = enqueue(channel, copy, to, from);
	return err ? err : WEFT_CUDA(cuStreamSynchronize, channel->stream);
}

static int report(const struct weft_copy *copy, int err)
{
	if (err && err != -EAGAIN)
		weft_log(&copy->endpoint->scheduler->log, WEFT_LOG_ERROR, "a GPU copy failed: %s",
			 weft_error_text());
	return err == -EINVAL ? -EIO : err;
}

static int cuda_start(struct weft_copy *copy, void *to, const void *from, bool urgent)
{
	struct weft_cuda_pointer found;
	int err = 0;

	if (!copy->gpu_hint &&
	    !(err = weft_cuda_find_buffer(copy->to.kind->cpu_access ? from : to, 1, &found)))
		copy->gpu_hint = found.gpu + 1;
	if (!err && !urgent && channel_of(copy) && !channel_of(copy)->free)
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
	return drain_if_failed(job->channel, weft_cuda_check(result, "the stream"));
}

static int cuda_check(struct weft_copy *copy, bool wait)
{
	struct job *job = copy->job;

	if (!job)
		return 0;
	int err = weft_cuda_enter(job->channel->gpu);

	if (!err && (err = weft_cuda_leave(check_in_context(job, wait))) == -EINPROGRESS)
		return err;
	if (!err && job->unload_to)
		memcpy(job->unload_to, job->pinned, copy->slice);
	job->next = job->channel->free;
	job->channel->free = job;
	return report(copy, err);
}

/* On a thread of the driver's. Unlike a host function, this runs after an error too. */
static void CUDA_CB wake(CUstream stream, CUresult status, void *context)
{
	struct channel *channel = context;

	(void)stream, (void)status;
	pthread_mutex_lock(&channel->lock);
	channel->alarm_set = false;
	if (channel->scheduler)
		weft_scheduler_signal(channel->scheduler, WEFT_ALERT_MAIL);
	unlock_channel(channel);
}

/* Returns whether it was set before. */
static bool set_alarm(struct channel *channel, bool set)
{
	pthread_mutex_lock(&channel->lock);
	bool before = channel->alarm_set;

	channel->alarm_set = set;
	pthread_mutex_unlock(&channel->lock);
	return before;
}

static bool cuda_arm(struct weft_copy *copy)
{
	struct channel *channel = channel_of(copy);

	if (!channel || (!copy->slice && channel->free))
		return false;
	if (set_alarm(channel, true))
		return true;
	if (!weft_cuda_enter(channel->gpu) &&
	    !weft_cuda_leave(WEFT_CUDA(cuStreamAddCallback, channel->stream, wake, channel, 0)))
		return true;
	set_alarm(channel, false);
	return false;
}

const struct weft_copy_engine weft_cuda_engine = {cuda_start, cuda_check, cuda_arm};
