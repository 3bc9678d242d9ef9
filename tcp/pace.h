/*
 * Whether sends that follow each other closely may wait for the next turn, to share a system call.
 * That pays if the program comes back at once, and costs it its overlap if it goes off to compute.
 * So each such send earns about the time of a system call, and the time until the turn is charged.
 */
#ifndef WEFT_TCP_PACE_H
#define WEFT_TCP_PACE_H

#include "reactor/clock.h"

/* Balances are in strides of the clock. The debt is about a second. */
#define WEFT_TCP_PACE_TRUSTED 256
#define WEFT_TCP_PACE_SAVINGS_MAX 1024
#define WEFT_TCP_PACE_DEBT_MAX (256 * 1024)

struct weft_tcp_pace {
	int64_t balance;
	uint64_t last_post; /* In ticks, to any link. */
	uint32_t burst;     /* Sends since the last turn that could have waited. */
};

/* Counts a send that could wait, and returns whether it may. A turn must be scheduled. */
static inline bool weft_tcp_pace_may_wait(struct weft_tcp_pace *pace)
{
	pace->burst++;
	return pace->balance >= WEFT_TCP_PACE_TRUSTED;
}

/* The program has called again, to post or for a turn. */
static inline void weft_tcp_pace_charge(struct weft_tcp_pace *pace, uint64_t now)
{
	int64_t away = (int64_t)(now - pace->last_post), stride = (int64_t)weft_ticks_stride();

	if (away >= stride && pace->burst)
		pace->balance -= away / stride;
}

static inline void weft_tcp_pace_turn(struct weft_tcp_pace *pace)
{
	if (!pace->burst)
		return;
	weft_tcp_pace_charge(pace, weft_ticks());
	pace->balance += pace->burst;
	pace->burst = 0;
	if (pace->balance > WEFT_TCP_PACE_SAVINGS_MAX)
		pace->balance = WEFT_TCP_PACE_SAVINGS_MAX;
	else if (pace->balance < -WEFT_TCP_PACE_DEBT_MAX)
		pace->balance = -WEFT_TCP_PACE_DEBT_MAX;
}

#endif
