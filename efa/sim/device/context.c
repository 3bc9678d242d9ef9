/* One opening of a device by a process. */
#include <fcntl.h>
#include <poll.h>
#include <signal.h>
#include <stdarg.h>
#include <stdio.h>
#include <sys/file.h>
#include <sys/mman.h>
#include <unistd.h>

#include "device.h"

struct devices devices;
static LIST_HEAD(, context) contexts, closed;

struct device *device_at(uint16_t host, uint8_t index)
{
	struct device *device;

	SLIST_FOREACH (device, &devices, link)
		if (device->host == host && device->index == index)
			return device;
	device = must_have(calloc(1, sizeof(*device)));
	device->host = host;
	device->index = index;
	SLIST_INSERT_HEAD(&devices, device, link);
	return device;
}

/*
 * The kernel keeps a context until the last descriptor and mapping of it are gone. A lock on the
 * program's opening of the ring file lasts just as long, so the device uses another opening.
 */
static int reopen_rings(int theirs)
{
	char path[32];
	int own;

	snprintf(path, sizeof(path), "/proc/self/fd/%d", theirs);
	own = open(path, O_RDWR | O_CLOEXEC);
	if (own >= 0) {
		flock(theirs, LOCK_SH | LOCK_NB);
		close(theirs);
	}
	return own;
}

struct context *context_open(const struct request *request, pid_t pid, const int *descriptors)
{
	struct context *context;
	int rings;

	contexts_reap();
	rings = reopen_rings(descriptors[OPEN_RINGS]);
	if (rings < 0)
		return NULL;
	context = must_have(calloc(1, sizeof(*context)));
	context->settings = request->open.settings;
	context->device =
		device_at((uint16_t)context->settings.host, (uint8_t)request->open.device);
	context->pid = pid;
	context->rings = rings;
	context->memory = descriptors[OPEN_MEMORY];
	context->log = descriptors[OPEN_LOG];
	context_set_faults(context, &request->open.settings.faults);
	LIST_INSERT_HEAD(&contexts, context, link);
	return context;
}

void context_set_faults(struct context *context, const struct faults *faults)
{
	context->settings.faults = *faults;
	context->random = faults->seed ^ context->settings.host << 40 ^
			  (uint64_t)context->device->index << 32;
	context->fail_candidates = 0;
}

int context_allocate(struct context *context)
{
	if (context->is_allocated)
		return -EINVAL;
	if (context->device->counts[COUNT_LIVE_CONTEXTS] >= context->settings.max_contexts)
		return -ENOMEM;
	context->is_allocated = true;
	tally(context, COUNT_LIVE_CONTEXTS, 1);
	return 0;
}

void context_close(struct context *context)
{
	for (enum kind kind = 0; kind < KINDS; kind++)
		for (uint32_t handle = 0; handle < context->objects.capacity; handle++)
			object_destroy(context, kind, handle);
	channels_close(context);
	close(context->memory);
	if (context->log >= 0)
		close(context->log);
	LIST_REMOVE(context, link);
	free(context->objects.owners);
	LIST_INSERT_HEAD(&closed, context, link);
}

void contexts_reap(void)
{
	struct context *context, *next;

	for (context = LIST_FIRST(&closed); context; context = next) {
		next = LIST_NEXT(context, link);
		if (flock(context->rings, LOCK_EX | LOCK_NB))
			continue;
		context->device->counts[COUNT_LIVE_CONTEXTS] -= context->is_allocated;
		close(context->rings);
		LIST_REMOVE(context, link);
		free(context);
	}
}

uint64_t process_pinned_pages(pid_t pid)
{
	struct context *context;
	uint64_t pages = 0;

	LIST_FOREACH (context, &contexts, link)
		if (context->pid == pid)
			pages += context->pinned_pages;
	return pages;
}

void context_break(struct context *context, const char *format, ...)
{
	struct pollfd log = {context->log, POLLOUT};
	char text[256];
	va_list arguments;

	if (context->is_broken)
		return;
	context->is_broken = true;
	va_start(arguments, format);
	vsnprintf(text, sizeof(text), format, arguments);
	va_end(arguments);
	/* A full pipe must not hold up the network. */
	if (poll(&log, 1, 0) == 1)
		dprintf(context->log, "weft-efasim: %s; aborting process %d\n", text, context->pid);
	/* A process outside this one's PID namespace has no number here. */
	if (context->pid > 0)
		kill(context->pid, SIGABRT);
}

uint64_t random_below(struct context *context, uint64_t limit)
{
	uint64_t value = context->random += 0x9e3779b97f4a7c15;

	value = (value ^ value >> 32) * 0xd1b54a32d192ed03;
	value = (value ^ value >> 29) * 0xd1b54a32d192ed03;
	return (value >> 16) % limit;
}

uint64_t whole_pages(uint64_t size)
{
	uint64_t page = (uint64_t)getpagesize();

	return (size + page - 1) & -page;
}

int area_map(struct context *context, struct area *area, uint64_t ring_bytes)
{
	area->key = context->rings_size;
	area->size = whole_pages(1) + whole_pages(ring_bytes);
	if (ftruncate(context->rings, (off_t)(area->key + area->size)))
		return -ENOMEM;
	area->bytes = mmap(NULL, area->size, PROT_READ | PROT_WRITE, MAP_SHARED, context->rings,
			   (off_t)area->key);
	if (area->bytes == MAP_FAILED)
		return -ENOMEM;
	context->rings_size += area->size;
	return 0;
}

void area_unmap(struct context *context, struct area *area)
{
	munmap(area->bytes, area->size);
	fallocate(context->rings, FALLOC_FL_PUNCH_HOLE | FALLOC_FL_KEEP_SIZE, (off_t)area->key,
		  (off_t)area->size);
}
