/*
 * One conversation that takes every path between two endpoints, for tests to disturb. Both parties
 * do the same. A wrong byte fails the test at once; any other failure ends the conversation.
 */
#ifndef TESTS_SCENARIO_H
#define TESTS_SCENARIO_H

#include "ranks.h"

enum step {
	STEP_OPEN,
	STEP_HANDSHAKE,
	STEP_EAGER,
	STEP_RENDEZVOUS,
	STEP_IPC,
	STEP_RMA,
	STEP_MAPPED_RMA,
	STEP_BATCH,
	STEP_BORROW,
	STEP_CLOSE,
	STEP_COUNT
};

extern const char *const step_names[STEP_COUNT];

/* In memory that the two parties share. */
struct meeting {
	uint64_t seed;
	size_t large;
	unsigned callers; /* A bit for each party that connects without waiting to be called. */
	struct card {
		struct weft_address address;
		_Atomic bool published;
		_Atomic bool absent; /* It has given up or died. */
		_Atomic enum step step;
	} cards[2];
};

struct party {
	struct rank *me;
	struct meeting *meeting;
	int side;
	void (*on_step)(struct party *party, enum step step);
	/* Gets each log line, each reason for a refusal, and each reason for a failure. */
	void (*on_report)(const char *text);
};

struct meeting *meeting_map(void);
void meeting_unmap(struct meeting *meeting);
/* Starts it afresh, with the least size that takes the profile's last protocol. */
void meeting_reset(struct meeting *meeting, uint64_t seed, unsigned callers);

/* On an endpoint that is open. Returns 0, or the first failure. A refused call is made again. */
int converse(struct party *party);
/* The same from the opening of a reactor, with the rank's settings, to its close. */
int open_and_converse(struct party *party);
/* For a new process: sets up as run_ranks() does, but opens nothing. */
void become_party(struct rank *me, int side);

struct pairing {
	/* In each new process, before it opens anything. */
	void (*before)(struct party *party);
	void (*after)(struct party *party, int status);
	/* Instead of fork(). */
	pid_t (*spawn)(int side);
};

/* Holds the conversation between two new processes, and checks that each leaves nothing behind. */
void run_pair(struct meeting *meeting, struct pairing pairing);

#endif
