/* Streams, events and copies. One thread is the device: it takes the streams in turn. */
#include <signal.h>
#include <time.h>

#include "driver.h"

#define STREAMS_MAX 64
#define EVENTS_MAX 1024
#define SECOND 1000000000
#define COPY_DELAY 100000
/* After a fault, waits return at once. Nothing says that the callbacks have run by then. */
#define LATE_CALLBACK_DELAY 30000000

/* A copy or a callback. */
struct work {
	struct work *next;
	char *to;
	const char *from;
	size_t size;
	CUstreamCallback callback;
	void *argument;
	int64_t due;
};

struct CUstream_st {
	CUcontext context;
	bool live;
	struct work *first; /* It stays here while it runs. */
	uint64_t submitted, finished;
	uint64_t urged; /* Somebody blocks until this much has finished. */
};

struct CUevent_st {
	CUcontext context; /* NULL while it is free. */
	CUstream stream;
	uint64_t position;
};

static struct CUstream_st streams[STREAMS_MAX];
static struct CUevent_st events[EVENTS_MAX];
static pthread_cond_t has_work = PTHREAD_COND_INITIALIZER;
static pthread_cond_t has_finished = PTHREAD_COND_INITIALIZER;
static int allowed = STANDIN_ALWAYS;
static bool started;

static int64_t now(void)
{
	struct timespec time;

	clock_gettime(CLOCK_REALTIME, &time);
	return (int64_t)time.tv_sec * SECOND + time.tv_nsec;
}

void allow_copies(int copies)
{
	pthread_mutex_lock(&lock);
	allowed = copies;
	pthread_cond_signal(&has_work);
	pthread_mutex_unlock(&lock);
}

static int64_t due_time(CUstream stream)
{
	const struct work *work = stream->first;

	if (!work)
		return INT64_MAX;
	if (work->callback)
		return stream->context->sticky ? stream->context->faulted + LATE_CALLBACK_DELAY : 0;
	if (stream->urged > stream->finished || stream->context->sticky)
		return 0;
	return allowed ? work->due : INT64_MAX;
}

static void run_first(CUstream stream)
{
	struct work *work = stream->first;

	if (!work->callback && strikes(STANDIN_DEVICE)) {
		stream->context->sticky = CUDA_ERROR_ILLEGAL_ADDRESS;
		stream->context->faulted = now();
	}
	CUresult status = stream->context->sticky;

	allowed -= !work->callback && allowed > 0;
	pthread_mutex_unlock(&lock);
	if (work->callback)
		work->callback(stream, status, work->argument);
	else if (!status)
		memcpy(work->to, work->from, work->size);
	pthread_mutex_lock(&lock);
	counts.callbacks += work->callback != NULL;
	counts.copies += !work->callback && !status;
	counts.pending -= !work->callback;
	stream->first = work->next;
	stream->finished++;
	free(work);
	pthread_cond_broadcast(&has_finished);
}

static void *be_the_device(void *unused)
{
	in_callback = true;
	pthread_mutex_lock(&lock);
	for (;;) {
		int64_t next = INT64_MAX;

		for (CUstream stream = streams; stream < streams + STREAMS_MAX; stream++) {
			int64_t due = due_time(stream);

			if (due != INT64_MAX && due <= now()) {
				run_first(stream);
				due = 0;
			}
			next = due < next ? due : next;
		}
		if (next == INT64_MAX)
			pthread_cond_wait(&has_work, &lock);
		else if (next)
			pthread_cond_timedwait(&has_work, &lock,
					       &(struct timespec){next / SECOND, next % SECOND});
	}
	return unused;
}

static bool start_device(void)
{
	sigset_t all, before;
	pthread_t thread;

	if (started)
		return true;
	sigfillset(&all);
	pthread_sigmask(SIG_SETMASK, &all, &before);
	started = !pthread_create(&thread, NULL, be_the_device, NULL) && !pthread_detach(thread);
	pthread_sigmask(SIG_SETMASK, &before, NULL);
	return started;
}

static CUresult wait_for(CUstream stream, uint64_t position)
{
	if (stream->urged < position)
		stream->urged = position;
	pthread_cond_signal(&has_work);
	/* A fault ends the copies, and leaves the callbacks to come. */
	while (stream->finished < position && !(stream->context->sticky && stream->first->callback))
		pthread_cond_wait(&has_finished, &lock);
	return stream->context->sticky;
}

void drain_streams(void)
{
	for (CUstream stream = streams; stream < streams + STREAMS_MAX; stream++)
		if (stream->first)
			wait_for(stream, stream->submitted);
}

static bool overlap(const char *one, size_t one_size, const char *other, size_t other_size)
{
	return (uintptr_t)one < (uintptr_t)other + other_size &&
	       (uintptr_t)other < (uintptr_t)one + one_size;
}

bool is_being_copied(const char *backing, size_t size)
{
	for (CUstream stream = streams; stream < streams + STREAMS_MAX; stream++)
		for (const struct work *work = stream->first; work; work = work->next)
			if (!stream->context->sticky &&
			    (overlap(work->to, work->size, backing, size) ||
			     overlap(work->from, work->size, backing, size)))
				return true;
	return false;
}

static bool is_ours(CUstream stream)
{
	return stream >= streams && stream < streams + STREAMS_MAX && stream->live &&
	       stream->context == current();
}

static CUresult submit(CUstream stream, struct work model)
{
	struct work **end = &stream->first;

	while (*end)
		end = &(*end)->next;
	if (!(*end = calloc(1, sizeof(model))))
		return CUDA_ERROR_OUT_OF_MEMORY;
	model.due = now() + COPY_DELAY;
	**end = model;
	stream->submitted++;
	counts.pending += !model.callback;
	pthread_cond_signal(&has_work);
	return CUDA_SUCCESS;
}

CUresult cuStreamCreate(CUstream *phStream, unsigned Flags)
{
	ENTER(USUAL, STANDIN_STREAM_CREATE);
	CUstream stream = streams;

	if (Flags != CU_STREAM_NON_BLOCKING)
		return misuse(CUDA_ERROR_INVALID_VALUE, "it would wait for the default stream");
	while (stream < streams + STREAMS_MAX && (stream->live || stream->first))
		stream++;
	if (stream == streams + STREAMS_MAX || !start_device())
		return CUDA_ERROR_OUT_OF_MEMORY;
	stream->context = current();
	stream->live = true;
	counts.streams++;
	*phStream = stream;
	return CUDA_SUCCESS;
}

/* Its work goes on. */
CUresult cuStreamDestroy(CUstream hStream)
{
	ENTER(NEEDS_CONTEXT, STANDIN_NO_FAULT);
	if (!is_ours(hStream))
		return misuse(CUDA_ERROR_INVALID_HANDLE, "not a stream of the current context");
	hStream->live = false;
	counts.streams--;
	return current()->sticky;
}

/* The default stream has only copies that have finished already. */
CUresult cuStreamSynchronize(CUstream hStream)
{
	ENTER(UNSAFE, STANDIN_NO_FAULT);
	if (hStream && !is_ours(hStream))
		return misuse(CUDA_ERROR_INVALID_HANDLE, "not a stream of the current context");
	return hStream ? wait_for(hStream, hStream->submitted) : CUDA_SUCCESS;
}

CUresult cuStreamAddCallback(CUstream hStream, CUstreamCallback callback, void *userData,
			     unsigned flags)
{
	ENTER(USUAL, STANDIN_CALLBACK);
	if (!is_ours(hStream) || flags || !callback)
		return misuse(CUDA_ERROR_INVALID_VALUE, "a bad stream, flag or callback");
	return submit(hStream, (struct work){.callback = callback, .argument = userData});
}

static bool is_event(CUevent event)
{
	return event >= events && event < events + EVENTS_MAX && event->context;
}

CUresult cuEventCreate(CUevent *phEvent, unsigned Flags)
{
	ENTER(USUAL, STANDIN_EVENT_CREATE);
	CUevent event = events;

	(void)Flags;
	while (is_event(event))
		event++;
	if (event == events + EVENTS_MAX)
		return CUDA_ERROR_OUT_OF_MEMORY;
	*event = (struct CUevent_st){current()};
	counts.events++;
	*phEvent = event;
	return CUDA_SUCCESS;
}

CUresult cuEventDestroy(CUevent hEvent)
{
	ENTER(NEEDS_CONTEXT, STANDIN_NO_FAULT);
	if (!is_event(hEvent))
		return misuse(CUDA_ERROR_INVALID_HANDLE, "not an event");
	hEvent->context = NULL;
	counts.events--;
	return current()->sticky;
}

CUresult cuEventRecord(CUevent hEvent, CUstream hStream)
{
	ENTER(USUAL, STANDIN_EVENT_RECORD);
	if (!is_event(hEvent) || !is_ours(hStream) || hEvent->context != current())
		return misuse(CUDA_ERROR_INVALID_HANDLE, "they are not of the current context");
	hEvent->stream = hStream;
	hEvent->position = hStream->submitted;
	return CUDA_SUCCESS;
}

CUresult cuEventQuery(CUevent hEvent)
{
	ENTER(NEEDS_NO_CAPTURE, STANDIN_EVENT_QUERY);
	if (!is_event(hEvent))
		return misuse(CUDA_ERROR_INVALID_HANDLE, "not an event");
	if (hEvent->context->sticky || !hEvent->stream)
		return hEvent->context->sticky;
	return hEvent->stream->finished < hEvent->position ? CUDA_ERROR_NOT_READY : CUDA_SUCCESS;
}

CUresult cuEventSynchronize(CUevent hEvent)
{
	ENTER(UNSAFE, STANDIN_EVENT_QUERY);
	if (!is_event(hEvent))
		return misuse(CUDA_ERROR_INVALID_HANDLE, "not an event");
	return hEvent->stream ? wait_for(hEvent->stream, hEvent->position) : CUDA_SUCCESS;
}

/* NULL for either side is a device range that does not exist. @host is one of them, or NULL. */
static CUresult copy_on(CUstream stream, char *to, const char *from, size_t size, const void *host)
{
	if (stream && !is_ours(stream))
		return misuse(CUDA_ERROR_INVALID_HANDLE, "not a stream of the current context");
	if (!to || !from)
		return CUDA_ERROR_INVALID_VALUE;
	if (is_device_address(host) || overlap(to, size, from, size))
		return misuse(CUDA_ERROR_INVALID_VALUE,
			      "its host side is on a device, or overlaps");
	counts.host_bytes += host ? (long)size : 0;
	if (stream && (!host || is_pinned(host, size)))
		return submit(stream, (struct work){.to = to, .from = from, .size = size});
	counts.blocking_copies += stream != NULL;
	CUresult result = stream ? wait_for(stream, stream->submitted) : CUDA_SUCCESS;

	if (!result)
		memcpy(to, from, size);
	return result;
}

CUresult cuMemcpyHtoD(CUdeviceptr dstDevice, const void *srcHost, size_t ByteCount)
{
	ENTER(UNSAFE, STANDIN_NO_FAULT);
	return copy_on(NULL, backing_of(dstDevice, ByteCount), srcHost, ByteCount, srcHost);
}

CUresult cuMemcpyDtoH(void *dstHost, CUdeviceptr srcDevice, size_t ByteCount)
{
	ENTER(UNSAFE, STANDIN_NO_FAULT);
	return copy_on(NULL, dstHost, backing_of(srcDevice, ByteCount), ByteCount, dstHost);
}

CUresult cuMemcpyHtoDAsync(CUdeviceptr dstDevice, const void *srcHost, size_t ByteCount,
			   CUstream hStream)
{
	ENTER(USUAL, STANDIN_COPY);
	return copy_on(hStream, backing_of(dstDevice, ByteCount), srcHost, ByteCount, srcHost);
}

CUresult cuMemcpyDtoHAsync(void *dstHost, CUdeviceptr srcDevice, size_t ByteCount, CUstream hStream)
{
	ENTER(USUAL, STANDIN_COPY);
	return copy_on(hStream, dstHost, backing_of(srcDevice, ByteCount), ByteCount, dstHost);
}

CUresult cuMemcpyDtoDAsync(CUdeviceptr dstDevice, CUdeviceptr srcDevice, size_t ByteCount,
			   CUstream hStream)
{
	ENTER(USUAL, STANDIN_COPY);
	return copy_on(hStream, backing_of(dstDevice, ByteCount), backing_of(srcDevice, ByteCount),
		       ByteCount, NULL);
}

/* Takes whatever it does not know for pageable host memory, a freed device address included. */
CUresult cuMemcpyAsync(CUdeviceptr dst, CUdeviceptr src, size_t ByteCount, CUstream hStream)
{
	ENTER(USUAL, STANDIN_COPY);
	char *to = backing_of(dst, ByteCount), *from = backing_of(src, ByteCount);
	// NOLINTNEXTLINE(performance-no-int-to-ptr)
	char *host = to && from ? NULL : (char *)(uintptr_t)(to ? src : dst);

	return copy_on(hStream, to ? to : host, from ? from : host, ByteCount, host);
}
