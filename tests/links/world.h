/* A few reactors in one process, their endpoints, and the ledger of all that they have posted. */
#ifndef TESTS_LINKS_WORLD_H
#define TESTS_LINKS_WORLD_H

#include "history.h"

#define NODES_MAX 5
#define ENDPOINTS_MAX 12
#define OPS_MAX 4096
#define ACTIVE_ID 7

enum memory_kind {
	ORDINARY,
	MAPPABLE,
	MEMORY_KINDS
};

/* The part of a region that only one initiator uses. */
struct slot {
	uint64_t sum;
	/* A write fills the start, or all. All is more than goes by messages with a new key. */
	uint8_t bytes[33 * KIB];
};

/* A reactor. It has one endpoint at a time. */
struct node {
	struct weft_reactor *reactor;
	struct endpoint *endpoint; /* The latest, which may have closed. */
	unsigned silent_until;     /* It takes no turn before this action. */
};

/* What one endpoint knows of another, and has done to it. */
struct view {
	weft_peer_id id;          /* In its table, or WEFT_PEER_ANY. */
	weft_peer_id implicit_id; /* As a message has shown it, or WEFT_PEER_ANY. */
	uint64_t ids_held;        /* A bit for each table id that the other has had. */
	bool hung_up;             /* By a drop or a removal. */
	bool dropped;
};

enum endpoint_stage {
	OPEN,
	CLOSING,
	CLOSED
};

struct endpoint {
	char name[8]; /* Its node's letter and its own index, such as "B4". */
	int index;
	struct node *node;
	struct endpoint *predecessor;
	enum endpoint_stage stage;
	bool closes_by_deadline;
	struct weft_endpoint *handle;
	struct weft_address address;
	struct slot *regions[MEMORY_KINDS]; /* Each has a slot for each endpoint. */
	uint64_t keys[MEMORY_KINDS];
	struct view views[ENDPOINTS_MAX];
};

enum op_kind {
	SEND,
	ACTIVE,
	RECEIVE,
	WRITE,
	READ,
	ADD,
	FLUSH
};

struct op {
	int serial;
	enum op_kind kind;
	struct endpoint *from; /* Who posted it. */
	struct endpoint *to;   /* NULL in a wildcard receive. */
	weft_peer_id peer;
	uint32_t flags;
	enum memory_kind memory; /* Of its buffer, or in an access of the region. */
	void *buffer;
	size_t length;
	uint64_t posted_at;
	bool pending;
	bool cancelled;
	int status;

	/* Messages. */
	uint64_t tag, ignore;
	bool was_connected;
	bool receive_cancelled; /* One that may have been taking this message. */
	int arrival;            /* Above 0 once it has arrived, and ordered as matching was. */
	const struct op *receive;

	/* Accesses. */
	unsigned number;   /* Among the writes, or the adds, to its slot. */
	uint64_t ended_at; /* A write that is posted after this may not be overwritten by it. */
	uint64_t result;
};

extern struct world {
	struct node nodes[NODES_MAX];
	struct endpoint endpoints[ENDPOINTS_MAX];
	struct op ops[OPS_MAX];
	int node_count, endpoint_count, op_count;
	uint64_t now; /* The reactors' clock. */
} world;

#define each_in(name, array, count)                                                                \
	for (typeof(&(array)[0]) name = (array); (name) < (array) + (count); (name)++)
#define each_node(name) each_in(name, world.nodes, world.node_count)
#define each_endpoint(name) each_in(name, world.endpoints, world.endpoint_count)
#define each_op(name) each_in(name, world.ops, world.op_count)

/* nodes.c */
void open_nodes(int count);
void close_nodes(void);
void open_endpoint(struct node *node);
void begin_close(struct endpoint *endpoint);
/* One turn, and then all completions. Returns whether anything happened. */
bool step(struct node *node);
/* The same, or one of the other ways to take a turn. */
void step_somehow(struct node *node);
/* Strangers dial @at, so that later callers wait some turns to be accepted. Once an episode. */
void fill_backlog(struct endpoint *at);
/* Moves the clock on, as if all reactors had been stopped. Only the first few calls do. */
void outlast_connect_timeout(void);
/* Inserts @to if need be. */
weft_peer_id table_id(struct endpoint *from, struct endpoint *to);
/* The same, or at times an implicit id. */
weft_peer_id some_id(struct endpoint *from, struct endpoint *to);
void drop_peer(struct endpoint *from, struct endpoint *to);
void remove_peer(struct endpoint *from, struct endpoint *to);

/* ledger.c */
struct op *new_op(enum op_kind kind, struct endpoint *from, struct endpoint *to, weft_peer_id peer);
/* Takes what the post of the newest operation returned. A refused one leaves the ledger. */
bool posted(struct op *op, const char *call, int err);
void completed(struct weft_endpoint *handle, const struct weft_completion *done);
void peer_changed(struct weft_endpoint *handle, weft_peer_id peer, enum weft_peer_event event,
		  int status, void *context);
void cancel(struct op *op);
bool has_hung_up(const struct endpoint *one, const struct endpoint *other);
/* The text lasts for a few calls. */
const char *describe(const struct op *op);
void *allocate(enum memory_kind kind, size_t size);
void release(enum memory_kind kind, void *memory);

/* messages.c */
void send_something(struct endpoint *from, struct endpoint *to);
/* A small message with WEFT_DELIVERED. NULL if it is refused. */
struct op *send_greeting(struct endpoint *from, struct endpoint *to);
void receive_something(struct endpoint *at, struct endpoint *source);
void receive_anything(struct endpoint *at);
void message_sent(struct op *send);
void message_received(struct op *receive, const struct weft_completion *done);
void active_message_arrived(struct weft_endpoint *handle, const struct weft_completion *done);
/* Could it be half transferred when one side cancels? */
bool comes_in_parts(const struct op *send);
/* Does the manual promise that it arrives? */
bool must_arrive(const struct op *send);
void check_receive_buffers(void);

/* accesses.c */
void write_something(struct endpoint *from, struct endpoint *to);
void access_something(struct endpoint *from, struct endpoint *to);
void access_completed(struct op *op);
/* The writes that were posted @before then have taken effect or failed. */
void end_writes(const struct endpoint *from, const struct endpoint *to, uint64_t before);
void check_regions(const struct endpoint *target);

/* ending.c */
void end_episode(void);

#endif
