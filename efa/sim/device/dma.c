/* The device's way into memory: a process's own, or the file that stands in for a GPU's. */
#include <unistd.h>

#include "device.h"

#define UNFLUSHED_TIME_MAX (1000 * MS)
#define UNFLUSHED_BYTES_MAX (256 << 20)

/* Bytes that a device has written, and that its GPU does not see yet. */
struct unflushed {
	TAILQ_ENTRY(unflushed) link;
	const struct mr *mr;
	uint64_t offset, due;
	size_t size;
	uint8_t bytes[];
};

/* Oldest first. */
static TAILQ_HEAD(, unflushed) unflushed = TAILQ_HEAD_INITIALIZER(unflushed);
static size_t unflushed_bytes;

static struct device *device_of(const struct mr *mr)
{
	return mr->object.context->device;
}

static int file_of(const struct mr *mr)
{
	return mr->gpu_file >= 0 ? mr->gpu_file : mr->object.context->memory;
}

static int outcome(ssize_t moved, size_t size)
{
	if ((size_t)moved == size)
		return 0;
	return moved ? -EFAULT : -ESRCH;
}

static int store(const struct mr *mr, uint64_t offset, const void *bytes, size_t size)
{
	return outcome(pwrite(file_of(mr), bytes, size, (off_t)offset), size);
}

static void land(struct unflushed *write)
{
	store(write->mr, write->offset, write->bytes, write->size);
	TAILQ_REMOVE(&unflushed, write, link);
	unflushed_bytes -= write->size;
	free(write);
}

void dma_flush(const struct device *device)
{
	struct unflushed *write, *next;

	for (write = TAILQ_FIRST(&unflushed); write; write = next) {
		next = TAILQ_NEXT(write, link);
		if (device_of(write->mr) == device)
			land(write);
	}
}

void dma_flush_overdue(void)
{
	struct unflushed *write, *next;

	for (write = TAILQ_FIRST(&unflushed);
	     write && (write->due <= now || unflushed_bytes > UNFLUSHED_BYTES_MAX); write = next) {
		next = TAILQ_NEXT(write, link);
		land(write);
	}
}

/* Another device that has unflushed bytes in this range, or NULL. */
static const struct device *earlier_writer(const struct mr *mr, uint64_t offset, size_t size)
{
	const struct unflushed *write;

	for (write = TAILQ_FIRST(&unflushed); write; write = TAILQ_NEXT(write, link))
		/* NOLINTNEXTLINE(clang-analyzer-unix.Malloc): it misreads TAILQ_REMOVE() */
		if (write->offset < offset + size && offset < write->offset + write->size &&
		    write->mr->gpu_inode == mr->gpu_inode && device_of(write->mr) != device_of(mr))
			return device_of(write->mr);
	return NULL;
}

static void hold_back(const struct mr *mr, uint64_t offset, const void *bytes, size_t size)
{
	struct unflushed *write = must_have(malloc(sizeof(*write) + size));

	*write = (struct unflushed){
		.mr = mr, .offset = offset, .due = now + UNFLUSHED_TIME_MAX, .size = size};
	memcpy(write->bytes, bytes, size);
	TAILQ_INSERT_TAIL(&unflushed, write, link);
	unflushed_bytes += size;
}

int dma_read(struct place place, uint64_t skip, void *bytes, size_t size)
{
	if (!size)
		return 0;
	if (place.mr->gpu_file >= 0) {
		/* A PCIe read does not pass the writes that went before it. */
		dma_flush(device_of(place.mr));
		tally(place.mr->object.context, COUNT_GPU_BYTES, size);
	}
	return outcome(pread(file_of(place.mr), bytes, size, (off_t)(place.offset + skip)), size);
}

int dma_write(struct place place, uint64_t skip, const void *bytes, size_t size)
{
	uint64_t offset = place.offset + skip;
	const struct mr *mr = place.mr;
	const struct device *earlier;

	if (!size)
		return 0;
	if (mr->gpu_file < 0)
		return store(mr, offset, bytes, size);
	tally(mr->object.context, COUNT_GPU_BYTES, size);
	/* Bytes are held far longer than on hardware, which must not put old ones over new. */
	while ((earlier = earlier_writer(mr, offset, size)))
		dma_flush(earlier);
	if (!mr->object.context->settings.gpu_flush || device_of(mr)->health != HEALTH_GOOD)
		return store(mr, offset, bytes, size);
	hold_back(mr, offset, bytes, size);
	return 0;
}
