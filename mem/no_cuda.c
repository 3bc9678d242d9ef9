/* In place of the CUDA files, in a build without them: every device buffer is refused. */
#include "core/copy.h"
#include "mem/kind.h"

static int refuse(const void *start, size_t length, struct weft_allocation *found)
{
	(void)start, (void)length, (void)found;
	return weft_fail(-ENODEV, "this weft was built without CUDA");
}

const struct weft_memory_kind weft_cuda_kind = {.locate = refuse};

int weft_cuda_last_gpu(void)
{
	return -1;
}
