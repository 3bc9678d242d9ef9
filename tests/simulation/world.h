/* An episode: endpoints that act at random, and a ledger of all that they were promised. */
#ifndef TESTS_SIMULATION_WORLD_H
#define TESTS_SIMULATION_WORLD_H

#include "arena.h"
#include "wire.h"

#define NODES PORTS
#define REACTORS 4
#define SITES 2
#define CLAIMS 4
#define VIEWS 4
/* In the tag of a message that is a batch's notice, above the id of that. */
#define NOTICE_TAG (UINT64_C(1) << 40)
#define ACTIVE_ID 7
#define OPS_MAX 65536
/* An episode whose seed is a multiple of this is a flood. */
#define FLOODS_APART 400
/* How many earlier operations each is compared with. */
#define LOOK_BACK 48

enum op_kind {
	OP_SEND,
	OP_ACTIVE,
	OP_RECEIVE,
	OP_PEEK,
	OP_WRITE,
	OP_READ,
	OP_ATOMIC,
	OP_FLUSH,
	OP_DEREGISTER,
	OP_CLOSE,
	OP_KINDS
};

/* Moments are counted in events, so that no two are the same. */
struct op {
	enum op_kind kind;
	uint32_t flags;
	struct node *node;
	struct node *peer; /* NULL is any. */
	char *buffer;
	size_t length;
	uint64_t posted, cancelled, ended; /* Moments. */
	uint64_t deadline;
	bool refused, completed, counted;
	int status;
	struct op *previous; /* Of its kind at its node; for a send, to the same peer. */

	uint64_t tag, ignore;
	struct op *match; /* A send's receive; a receive's last message; the write that is read. */
	uint64_t matched; /* The moment at which that, or a write's notice, was seen. */
	size_t place;     /* Of a message in its receive's buffer. */
	bool unmatched;
	weft_claim claim;

	const char *view;
	size_t view_length;
	bool is_lent;

	struct site *site;
	uint64_t offset;
	bool is_batch;
	uint32_t outside;    /* Its first segment that is outside the region. */
	uint64_t left;       /* A digest of what it had left there when it failed, or 0. */
	int refusal;         /* The status that it must get, if its region stays as it was. */
	bool must_fail;      /* Something that is ordered behind it has not seen its data. */
	uint64_t fetched[2]; /* An atomic's first and last result. */
};

/* What one key leads to. Each time that it has been deregistered, the content moves. */
struct site {
	struct node *node;
	uint64_t key;
	char *memory;
	size_t size;
	size_t constant; /* Bytes that nobody writes. Each node's words follow, then the rest.
			  */
	size_t words;
	size_t written; /* No two writes overlap. */
	uint32_t flags;
	bool registered, on_gpu;
	unsigned holds;
	uint64_t changed;
	struct weft_counter counter;
};

struct book {
	struct weft_table *table;
	weft_peer_id ids[NODES];
	bool has_removed;
};

struct loop {
	struct weft_reactor *reactor;
	bool turning;
	unsigned calls; /* Other calls into it that have not returned. */
};

struct node {
	int number;
	struct loop *loop;
	struct weft_endpoint *endpoint;
	struct weft_queue *queue;
	struct book *book;
	struct weft_address address;
	bool polled;
	size_t budget;
	uint64_t closing; /* A moment. */
	bool leaving;     /* Its last completion has been taken. */
	bool closed;
	bool left_early; /* It closed before all had been received. */
	bool gives_up;   /* It has cancelled something, or set a deadline. */
	uint32_t parted; /* A bit for each node that its operations may fail for. */
	weft_peer_id implicit_ids[NODES];

	struct op *latest[OP_KINDS], *latest_to[NODES];
	struct op *claims[CLAIMS], *views[VIEWS];
	uint64_t last_active[NODES];
	unsigned unnamed; /* Messages that it took without learning which they were. */
	struct site sites[SITES];
	struct weft_counter counter;
};

struct world {
	struct loop loops[REACTORS];
	struct node nodes[NODES];
	struct book books[NODES];
	int loop_count, node_count;
	uint64_t moment;
	size_t op_count;
	bool starved, draining;
	bool flooded; /* The first node is sent many notices, and only makes progress. */
	uint64_t rounds_left;

	/* The episode's parameters. All but the first two are odds. */
	size_t size_max;
	uint64_t tags;
	uint64_t timeouts, reactions, notices, overlaps, gpus, natives, batches, borrows;
};

extern struct world world;
extern struct op ops[OPS_MAX];

#define each_op(it) for (struct op *it = ops; (it) < ops + world.op_count; (it)++)
#define each_node(it)                                                                              \
	for (struct node *it = world.nodes; (it) < world.nodes + world.node_count; (it)++)
#define each_earlier(it, first)                                                                    \
	for (struct op *it = first, *it##_left = ops + LOOK_BACK; (it) && it##_left > ops;         \
	     (it) = (it)->previous, it##_left--)

static inline unsigned id_of(const struct op *op)
{
	return (unsigned)(op - ops) + 1;
}

static inline uint64_t next_moment(void)
{
	return ++world.moment;
}

/* What a run has been through, to show that it is not idle. */
struct tally {
	uint64_t operations, episodes;
	uint64_t succeeded[OP_KINDS], failed[OP_KINDS];
	uint64_t statuses[256];
	uint64_t notices, paths[NATIVE_KINDS], overlaps, floods, batches, views, lent;
};

extern struct tally tally;

/* world.c */

void run_episode(uint64_t seed);
/* Perhaps does something more, from inside a callback. */
void react(struct node *node);

/* nodes.c */

void open_node(void);
void close_node(struct node *node, int timeout_ms);
int take_completions(struct node *node);
int turn(struct loop *loop);
/* Picks some node, and an id for it. */
struct node *pick_peer(struct node *node, weft_peer_id *id);
void check_source(struct node *node, const struct node *source, weft_peer_id id);
void remove_peer(struct node *node);
void cut_off(struct node *node);
void crash(struct node *node);
void check_at_rest(struct node *node);

/* ledger.c */

struct op *op_begin(struct node *node, enum op_kind kind, struct node *peer, uint32_t flags);
/* These bracket calls that make no progress. Only the first is sure of its memory. */
#define CALL(node, call) BRACKET(node, &shortage.spared, call)
#define POST(node, call) BRACKET(node, &shortage.exposed, call)
#define BRACKET(node, depth, call) (call_begin(node, depth), call_end(call, node, depth))
void call_begin(struct node *node, unsigned *depth);
int call_end(int result, struct node *node, unsigned *depth);
/* Takes the result of the post. Returns whether it was accepted. */
bool op_posted(struct op *op, int result);
struct op *op_by_id(uint64_t id);
uint32_t pick_timeout(struct op *op);
weft_callback pick_callback(void);
uint32_t pick_flag(enum weft_flag flag, uint64_t odds);
size_t pick_size(size_t limit);
void cancel_some(struct node *node);
void cancel_receives(struct node *node);
void on_completion(struct weft_endpoint *endpoint, const struct weft_completion *done);
void take_completion(struct node *node, const struct weft_completion *done);
void check_failure(const struct op *op, const struct node *peer, int status);
/* Will nobody hear of it if it succeeds? */
bool is_quiet(const struct op *op);

/* messages.c */

void send_some(struct node *node);
void receive_some(struct node *node);
void peek(struct node *node);
/* Receives whatever waits. Returns whether there was any. */
bool receive_waiting(struct node *node);
void on_active(struct weft_endpoint *endpoint, const struct weft_completion *done);
void send_ended(struct op *op, const struct weft_completion *done);
void receive_ended(struct op *op, const struct weft_completion *done);
void audit_messages(void);
/* Returns NULL if the completion does not show which message it is about. */
struct op *identify(struct node *node, const struct weft_completion *done, bool has_data);
void pair(struct op *receive, struct op *send);

/* views.c */

void view_ended(struct op *op, const struct weft_completion *done);
void release_some(struct node *node);
/* Returns whether it held any. */
bool release_all(struct node *node);

/* batches.c */

/* Posts @op, which @rma describes but for its buffers. */
int post_as_batch(struct op *op, struct weft_rma rma);
void batch_ended(struct op *op, const struct weft_completion *done);
void audit_batch(const struct op *op);

/* accesses.c */

void open_sites(struct node *node);
void access_some(struct node *node);
void change_site(struct node *node);
void access_ended(struct op *op, const struct weft_completion *done);
void take_notice(struct node *node, uint64_t id, size_t length, weft_peer_id source);
void release_sites(struct node *node);
void audit_accesses(void);

#endif
