/* In place of the CUDA files, in a build without them: every GPU buffer is refused. */
#include "mem/kind.h"

static int refuse(const void *start, size_t length, struct weft_allocation *found)
{
	(void)start, (void)length, (void)found;
	return weft_fail(-ENODEV, "this weft was built without CUDA");
}

const struct weft_memory_kind weft_cuda_kind = {.locate = refuse};
