/*
 * A transport between the endpoints of one process. A wire keeps its frames in order, delays them,
 * holds only so many, and takes at random each liberty that core/transport.h allows.
 */
#ifndef TESTS_SIMULATION_WIRE_H
#define TESTS_SIMULATION_WIRE_H

#include "chance.h"
#include "core/gate.h"
#include "core/rendezvous.h"
#include "core/rma/native.h"
#include "host.h"
#include "reactor/reactor.h"

#define PORTS 16
#define WIRE_SLOT WEFT_TRANSPORT_SHM

enum native {
	NATIVE_NONE,
	NATIVE_MAPPED,
	NATIVE_DEVICE,
	NATIVE_KINDS
};

struct port {
	struct weft_transport transport;
	struct weft_source source;
	struct weft_list ends; /* Oldest first. */
	int number;
	bool listening;
	unsigned lost; /* Messages and RMA frames that a broken wire kept from it. */
};

struct network {
	enum native native;
	uint32_t eager_max, credit_max;
	uint32_t capacity; /* Frames in one direction. */
	uint64_t delay;
	bool sends_early;   /* A dialler does not wait for the answer. */
	bool shares_claims; /* A receiver sees a withdrawal before the frame that tells of it. */
	/* Called while a peer is inside a gate of that port, which may act concurrently.
	 */
	void (*meanwhile)(int port);
	struct port ports[PORTS];
};

extern struct network network;

void port_open(int number, struct weft_endpoint *endpoint);
/* When it next has something to do, or WEFT_NEVER. */
uint64_t port_due(struct port *port);
/* Breaks its wires to @other, or all if that is NULL. The newest frames may be lost. */
void port_cut(struct port *port, const struct port *other);
/* With nothing under way, both sides of each wire must agree about credit and notices. */
void port_check_accounts(struct port *port);

/* The rest is for the parts of the transport. */

enum frame_kind {
	FRAME_HELLO,
	FRAME_EAGER,
	FRAME_ANNOUNCE,
	FRAME_DATA,
	FRAME_RETURN,
	FRAME_NOTICE,
	FRAME_BYE
};

struct frame {
	struct weft_list link;
	enum frame_kind kind;
	int status;
	uint64_t due;
	struct weft_header header;
	struct transfer *transfer;
	uint64_t payload[];
};

/* Something that an end does later. All are over before its link ends. */
struct chore {
	struct weft_list link;
	uint64_t due;
	/* Takes one step. With @status it must finish, and leave the list. */
	void (*run)(struct chore *chore, int status);
};

struct end {
	struct weft_link link;
	struct wire *wire;
	struct end *other;
	struct port *port;
	struct weft_list in_port;
	bool attached, up, closed, deaf;
	bool blocked; /* It owes a weft_tx_resume(). */
	bool gate_left;
	uint64_t ending_due;
	struct weft_list inbox;
	uint32_t queued;        /* In its inbox, or in the other's batch. */
	struct weft_list batch; /* Sends that it has taken, and that are not on their way yet. */
	struct weft_list chores;
	_Atomic uint64_t gates[WEFT_GATES];
};

struct wire {
	struct end ends[2];
	struct transfer *transfers;
};

static inline struct end *end_of(struct weft_link *link)
{
	return weft_container_of(link, struct end, link);
}

static inline uint64_t after_a_while(void)
{
	return chance.now + below(1 + network.delay * (one_in(32) ? 20 : 1));
}

/* If there is room for a frame, puts what has been batched on its way before it. */
bool end_find_room(struct end *end);
void end_push(struct end *end, struct frame frame, struct weft_iov payload);
void end_schedule(struct end *end, struct chore *chore, uint64_t due);

/* large.c */

extern const struct weft_protocol streaming;

const struct weft_protocol *large_choose(void);
int large_take(struct end *end, struct frame *frame);
void large_free_all(struct wire *wire);

/* native.c */

extern const struct weft_rma_ops mapped_rma, device_rma;

#endif
