/*
 * One process's libfabric objects on the provider. The ranks' own weft endpoints carry only their
 * addresses and barriers. TEST_THREADING chooses "domain", "safe" or "auto" where a test does not.
 */
#ifndef TESTS_OFI_NODE_H
#define TESTS_OFI_NODE_H

#include <rdma/fabric.h>
#include <rdma/fi_atomic.h>
#include <rdma/fi_cm.h>
#include <rdma/fi_domain.h>
#include <rdma/fi_endpoint.h>
#include <rdma/fi_rma.h>
#include <rdma/fi_tagged.h>

#include "ranks.h"

#define API FI_VERSION(1, 17)
#define ALL_CAPS (FI_MSG | FI_TAGGED | FI_DIRECTED_RECV | FI_RMA | FI_ATOMIC)

/* Zeros are the defaults. */
struct node_setup {
	uint64_t caps;     /* ALL_CAPS */
	uint64_t tx_flags; /* The default flags. */
	uint64_t rx_flags;
	uint32_t version; /* API */
	const char *threading;
	enum fi_cq_format format; /* Tagged. */
	enum fi_av_type av_type;
	int mr_mode;
	int kept_mr_mode; /* Set in the answer, whether the provider requires it or not. */
	bool selective;
	bool split;                 /* Receives have a queue of their own. */
	bool counted;               /* Each kind of operation has a counter. */
	bool stranger;              /* It inserts nobody. */
	const char *node, *service; /* Where it listens. */
};

enum kind {
	SENDS,
	RECEIVES,
	WRITES,
	READS,
	REMOTE_WRITES,
	REMOTE_READS,
	KINDS
};

struct node {
	struct rank *rank;
	int id;
	struct node_setup setup;
	struct fi_info *info;
	struct fid_fabric *fabric;
	struct fid_domain *domain;
	struct fid_av *av;
	struct fid_cq *cq, *rx_cq;
	struct fid_cntr *counters[KINDS];
	struct fid_ep *ep;
	struct weft_address names[RANKS_MAX];
	fi_addr_t peers[RANKS_MAX];
	fi_addr_t other;
};

/* The context of an operation. It is checked to complete only once. */
struct request {
	struct fi_context context;
	bool finished;
	struct fi_cq_err_entry entry;
};

struct fi_info *hints_for(struct node_setup setup);
/* It takes long, so it is done once and not in every rank. */
void load_providers(void);
/* All but the addresses, for a test in one process. */
void node_open_alone(struct node *node, struct node_setup setup);
void node_open(struct node *node, struct rank *rank, struct node_setup setup);
/* Those that the node has. */
void bind_counters(struct node *node, struct fid_ep *ep);
/* Another endpoint on the same vector and queues. */
struct fid_ep *add_endpoint(struct node *node);
/* Every rank's @size bytes, in every rank. */
void exchange(struct node *node, const void *mine, void *all, size_t size);
struct weft_address name_of(struct fid_ep *ep);
fi_addr_t insert(struct node *node, const void *address);
void node_close(struct node *node);

#define NODES_TEST_WITH(name, plan, ...)                                                           \
	static void name##_node(struct node *me);                                                  \
	static void name##_rank(struct rank *rank)                                                 \
	{                                                                                          \
		struct node node;                                                                  \
                                                                                                   \
		node_open(&node, rank, (struct node_setup){__VA_ARGS__});                          \
		name##_node(&node);                                                                \
		meet(&node);                                                                       \
		node_close(&node);                                                                 \
	}                                                                                          \
	TEST(name)                                                                                 \
	{                                                                                          \
		load_providers();                                                                  \
		run_ranks(name##_rank, plan);                                                      \
	}                                                                                          \
	static void name##_node(struct node *me)

#define NODES_TEST(name, ...) NODES_TEST_WITH(name, (struct plan){0}, __VA_ARGS__)

/* Waits for all ranks that are still there. It makes progress, and leaves the queues alone. */
void meet(struct node *node);
/* Takes entries into their requests. */
void collect(struct node *node);
/* Long enough that what could happen has. */
void collect_for_a_while(struct node *node);
/* Sleeps with no timeout, so that a lost wake-up fails the test. Returns the entry's error. */
int finish(struct node *node, struct request *request);

/* A post must be accepted, sooner or later. */
#define post(node, call)                                                                           \
	do {                                                                                       \
		ssize_t result_;                                                                   \
                                                                                                   \
		while ((result_ = (call)) == -FI_EAGAIN)                                           \
			collect(node);                                                             \
		check_ok(result_);                                                                 \
	} while (0)

static inline struct request *fresh(struct request *request)
{
	*request = (struct request){0};
	return request;
}

/* A whole message whose pattern is its tag, checked on receipt. */
void send_tagged(struct node *node, fi_addr_t to, size_t size, uint64_t tag);
void receive_tagged(struct node *node, fi_addr_t from, size_t size, uint64_t tag);

#define ONE_BUFFER(buffer, size) .msg_iov = &(struct iovec){(void *)(buffer), size}, .iov_count = 1

#endif
