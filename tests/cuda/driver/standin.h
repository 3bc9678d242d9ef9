/*
 * What tests can do to the stand-in driver. They find it by dlsym(), and a real one lacks it.
 *
 * STANDIN_PCI lists the GPUs' PCI addresses, with commas; they all reach each other's memory.
 * STANDIN_COMPUTE is their major compute capability. STANDIN_DMABUF=0 takes dmabuf away.
 */
#ifndef TESTS_CUDA_STANDIN_H
#define TESTS_CUDA_STANDIN_H

#include <stddef.h>

#define STANDIN_SYMBOL "standin_controls"
/* Without STANDIN_PCI there are three. 0 and 1 reach each other's memory. This one reaches only its
 * own. */
#define STANDIN_LONE_DEVICE 2
#define STANDIN_ALWAYS (-1)

enum standin_fault {
	STANDIN_NO_FAULT,
	STANDIN_EXPORT,
	STANDIN_OPEN,
	STANDIN_CLOSE, /* The mapping goes all the same. */
	STANDIN_PIN,
	STANDIN_STREAM_CREATE,
	STANDIN_COPY, /* Queueing one. */
	STANDIN_CALLBACK,
	STANDIN_EVENT_CREATE,
	STANDIN_EVENT_RECORD,
	STANDIN_EVENT_QUERY, /* Or waiting for one. The stream goes on. */
	STANDIN_DEVICE,      /* A copy faults as it runs, and its context is lost for good. */
	STANDIN_DMABUF_EXPORT,
	STANDIN_RESERVE,
	STANDIN_MAP,
	STANDIN_ACCESS,
	STANDIN_FAULTS
};

/* Of this process. */
struct standin_counts {
	/* There now. */
	long contexts, streams, events, pinned, imports;
	long reservations, references; /* To physical allocations. */
	long pending;                  /* Copies that are queued or running. */
	/* So far. */
	long exports, opens, closes, copies, callbacks;
	long dmabufs;
	long synchronous;     /* Allocations that were given SYNC_MEMOPS. */
	long host_bytes;      /* Copied between host and device, by any call. */
	long blocking_copies; /* Asynchronous ones on pageable memory. */
	long misuses;         /* Calls that no correct program makes. Each is printed. */
};

struct standin_controls {
	struct standin_counts (*counts)(void);
	/* The next @times such calls fail; 0 ends that. */
	void (*inject)(enum standin_fault fault, int times);
	/* Only this many more copies run, besides those that somebody blocks on. */
	void (*allow)(int copies);
};

/*
 * For a simulated NIC. Like a dmabuf of the stand-in's, the descriptor is of a regular file, is
 * positioned at the first byte, and keeps the bytes alive. -1 if this is not device memory.
 */
int standin_peer_memory(const void *start, size_t length);

#endif
