#ifndef TESTS_MPI_DRIVER_CALLS_H
#define TESTS_MPI_DRIVER_CALLS_H

#include <cuda.h>

/* GPU 0's, which owns all of a rank's GPU memory. */
extern CUcontext primary_context;

#endif
