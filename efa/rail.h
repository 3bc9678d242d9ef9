/* A rail: one of an endpoint's devices, with its queues and its receive buffers. */
#ifndef WEFT_EFA_RAIL_H
#define WEFT_EFA_RAIL_H

#include "efa/memory.h"
#include "reactor/reactor.h"

#define WEFT_EFA_POLL_BATCH 64
/* Set in the id of a receive's work request. */
#define WEFT_EFA_RECEIVE_MARK 1

/* A place in the receive queue, with its buffer. Or the copy of one that has to wait. */
struct weft_efa_arrival {
	struct weft_efa_packet *packet;
	struct weft_efa_rail *rail; /* NULL in a copy. */
	uint32_t size;
	struct weft_list in_held;
	struct weft_efa_arrival **place; /* In its link's window. */
	struct ibv_recv_wr request;
	struct ibv_sge buffer;
};

/* What is read of a completion. A send has only the first two, and so has a failure. */
struct weft_efa_completion {
	uint64_t id;
	uint32_t status; /* An enum weft_efa_status. */
	uint32_t size;
	uint32_t qpn;
	bool is_write; /* Only a write has the rest. */
	uint16_t ah;
	uint32_t imm;
};

/* One of our rails and one of a peer's, between which requests go. */
struct weft_efa_pair {
	struct weft_efa_rail *rail;
	struct weft_efa_ah *ah; /* NULL if the device gave none, so that the pair is never up. */
	uint32_t qpn, qkey;
	uint32_t bit; /* In its link's masks. */
	uint32_t peer_rail;
};

struct weft_efa_rail {
	struct weft_efa_device device;
	struct weft_efa *efa;
	uint32_t index, bit;
	uint32_t send_key;
	uint32_t busy;  /* Requests that the device has. */
	unsigned fault; /* The status that took the queue pair out of use, or 0. */
	struct weft_alarm restart;
	uint64_t restart_delay;
	struct weft_efa_pair loopback; /* It has no address handle until it is needed. */

	struct weft_list slabs;
	uint32_t receives, receives_max;
	bool takes_packets; /* Some link's come this way, so it has receives for every link. */
	struct ibv_recv_wr *spent; /* Receives to post again. */
	uint32_t spent_count, held_count;
	uint32_t replenish_above; /* So many may be spent or held before any is posted. */
	struct weft_list held;    /* Receive buffers that wait in windows, oldest first. */

	bool armed;
	uint32_t idle_polls;
	struct weft_watch channel;
	int found_count; /* Completions that were found on the way to sleep. */
	struct weft_efa_completion found[WEFT_EFA_POLL_BATCH];
};

/* efa/rail.c */

/* Opens the device and its queues as the next rail. Tidies up if it fails. */
int weft_efa_rail_open(struct weft_efa *efa, struct ibv_device *which);
/* Its queue pair has failed. The links go on without it if they can, until it has restarted. */
void weft_efa_rail_fail(struct weft_efa_rail *rail, unsigned status);

/* efa/receive_queue.c */

/* Makes @count more receives, which are spent. */
int weft_efa_receives_add(struct weft_efa_rail *rail, uint32_t count);
/* The device has none of them. */
void weft_efa_receives_drop(struct weft_efa_rail *rail);
/* Gives each rail that takes packets enough receives for every link's window. */
void weft_efa_receives_grow(struct weft_efa *efa);
/* Returns an errno. */
int weft_efa_receives_post(struct weft_efa_rail *rail);
/* Posts spent buffers again, and frees those that windows have held too many of. */
void weft_efa_replenish(struct weft_efa_rail *rail);
void weft_efa_arrival_hold(struct weft_efa_arrival *arrival, struct weft_efa_arrival **place);
void weft_efa_arrival_unhold(struct weft_efa_arrival *arrival);

WEFT_INLINE bool weft_efa_needs_replenishing(const struct weft_efa_rail *rail)
{
	return rail->spent_count + rail->held_count > rail->replenish_above;
}

WEFT_INLINE void weft_efa_arrival_spend(struct weft_efa_arrival *arrival)
{
	struct weft_efa_rail *rail = arrival->rail;

	arrival->request.next = rail->spent;
	rail->spent = &arrival->request;
	rail->spent_count++;
}

#endif
