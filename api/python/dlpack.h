/* The part of DLPack's ABI that a consumer reads: https://dmlc.github.io/dlpack/latest/c_api.html
 */
#ifndef WEFT_PYTHON_DLPACK_H
#define WEFT_PYTHON_DLPACK_H

#include <stdint.h>

enum {
	DLPACK_CPU = 1,
	DLPACK_CUDA = 2,
	DLPACK_CUDA_HOST = 3,
	DLPACK_CUDA_MANAGED = 13
};

enum {
	DLPACK_INT,
	DLPACK_UINT
};

enum {
	DLPACK_READ_ONLY = 1 << 0,
	DLPACK_COPIED = 1 << 1
};

/* What a capsule named "dltensor" starts with. */
struct dlpack_tensor {
	char *data;
	int32_t device_type;
	int32_t device_id;
	int32_t dimensions;
	uint8_t type;
	uint8_t bits;
	uint16_t lanes;
	const int64_t *shape;
	const int64_t *strides; /* In items. NULL is C order. */
	uint64_t byte_offset;
};

/* In a capsule named "dltensor_versioned". */
struct dlpack_versioned {
	uint32_t major, minor;
	void *manager;
	void (*deleter)(struct dlpack_versioned *self);
	uint64_t flags;
	struct dlpack_tensor tensor;
};

#endif
