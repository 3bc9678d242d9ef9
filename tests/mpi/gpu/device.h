/*
 * GPU memory for the MPI program, which knows nothing of CUDA. The library is preloaded into each
 * rank, and makes GPU 0's context current before MPI starts.
 */
#ifndef TESTS_MPI_DEVICE_H
#define TESTS_MPI_DEVICE_H

#include <stdbool.h>
#include <stddef.h>

#define DEVICE_SYMBOL "mpi_device"

struct device_calls {
	void *(*allocate)(size_t size);
	void (*free)(void *memory);
	/* Either side may be on the GPU. It returns once the copy is done. */
	void (*copy)(void *to, const void *from, size_t size);
	bool (*holds)(const void *address);
	/* Calls that the stand-in driver has refused as wrong. */
	long (*misuses)(void);
};

extern const struct device_calls mpi_device;

#endif
