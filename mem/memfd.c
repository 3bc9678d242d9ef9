/* The memory of weft_mem_alloc(), as a kind that peers map. */
#include <fcntl.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <sys/stat.h>

#include "mem/kind.h"
#include "mem/segment.h"
#include "reactor/fork.h"

static int memfd_locate(const void *start, size_t length, struct weft_allocation *found)
{
	const struct weft_allocation *allocation = weft_allocation_find(start, length);

	if (!allocation || allocation->is_private)
		return weft_fail_plain(-ENOENT, "the memory is not from weft_mem_alloc()");
	*found = *allocation;
	return 0;
}

static int memfd_export(const struct weft_allocation *allocation, struct weft_mem_handle *handle)
{
	handle->offset = allocation->place;
	return 0;
}

static int memfd_map(const struct weft_mem_handle *handle, int heap_fd, int gpu, void **start)
{
	struct stat status;

	(void)gpu;
	if (heap_fd < 0)
		return weft_fail(-EMFILE, "the descriptor of its weft_mem_alloc() memory has not "
					  "come (raise ulimit -n)");
	int seals = weft_file_seals(heap_fd);

	if (seals < 0)
		return seals;
	if (fstat(heap_fd, &status))
		return weft_fail_errno("fstat");
	/* Touching a page beyond the end of a file raises SIGBUS. */
	if (!(seals & F_SEAL_SHRINK) ||
	    !weft_within((uint64_t)status.st_size, handle->offset, handle->size))
		return weft_fail(-EPROTO, "its heap is not sealed, or lacks the allocation");
	*start = weft_map_shared_at(NULL, heap_fd, handle->offset, handle->size);
	return *start ? 0 : weft_fail_errno("mmap");
}

static int memfd_unmap(void *start, size_t size, int gpu)
{
	(void)gpu;
	return munmap(start, size) ? weft_fail_errno("munmap") : 0;
}

static void unmap_readable(struct weft_readable *pages)
{
	munmap(pages->start, pages->size);
	free(pages);
}

int weft_readable_map(const struct weft_mem_handle *handle, int heap_fd, struct weft_readable **out)
{
	struct weft_readable *pages = malloc(sizeof(*pages));
	void *start = NULL;
	int err = pages ? memfd_map(handle, heap_fd, 0, &start) : weft_fail_memory();

	if (err) {
		free(pages);
		return err;
	}
	*pages = (struct weft_readable){start, handle->size, 1, unmap_readable};
	if (mprotect(start, handle->size, PROT_READ)) {
		err = weft_fail_errno("mprotect");
		unmap_readable(pages);
		return err;
	}
	*out = pages;
	return 0;
}

const struct weft_memory_kind weft_memfd_kind = {.cpu_access = true,
						 .nic_access = true,
						 .id = WEFT_MEM_HEAP,
						 .locate = memfd_locate,
						 .export = memfd_export,
						 .map = memfd_map,
						 .unmap = memfd_unmap};
