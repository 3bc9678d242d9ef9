/* In place of the CUDA files, in a build without them: every device buffer is refused. */
#include "core/copy.h"
#include "shm/memory.h"

static int refuse(const void *start, size_t length, struct weft_allocation *found)
{
	(void)start, (void)length, (void)found;
	return weft_fail(-ENODEV, "this weft was built without CUDA");
}

const struct weft_memory_kind weft_cuda_kind = {.locate = refuse};
const struct weft_copy_engine weft_cuda_engine = {0};

int weft_cuda_last_device(void)
{
	return -1;
}
