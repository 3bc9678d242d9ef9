/* What tests can do to the stand-in driver. They find it by dlsym(), and a real one lacks it. */
#ifndef TESTS_CUDA_STANDIN_H
#define TESTS_CUDA_STANDIN_H

#define STANDIN_SYMBOL "standin_controls"
/* Devices 0 and 1 reach each other's memory. This one reaches only its own. */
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
	STANDIN_FAULTS
};

/* Of this process. */
struct standin_counts {
	/* There now. */
	long contexts, streams, events, pinned, imports;
	long pending; /* Copies that are queued or running. */
	/* So far. */
	long exports, opens, closes, copies, callbacks;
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

#endif
