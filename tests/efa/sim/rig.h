/* Raw libibverbs and libefa between two processes, on hosts 1 and 2 of the software device. */
#ifndef TESTS_EFA_SIM_RIG_H
#define TESTS_EFA_SIM_RIG_H

#include <infiniband/efadv.h>
#include <infiniband/verbs.h>
#include <signal.h>
#include <weft_efasim.h>

#include "test.h"

#define DEPTH 64
#define MEMORY_SIZE (4 * MIB)
#define MESSAGE_MAX 8928
#define UNKNOWN_AH 0xffff

/* Later additions to libefa, which the headers here may lack. */
#define CAPS_WRITE (1 << 3)
#define CAPS_UNSOLICITED (1 << 4)
#define QP_UNSOLICITED (1 << 0)
#define QP_INLINE_WRITE (1 << 1)

/* The EFA statuses, as vendor_err gives them. */
enum {
	FLUSHED = 1,
	QP_FAULT,
	UNSUPPORTED,
	BAD_AH,
	BAD_LKEY,
	TOO_LONG,
	BAD_RKEY,
	NO_QP = 9,
	NOT_READY,
	RECEIVE_TOO_SMALL,
	STOPPED_ANSWERING = 13,
	UNKNOWN_REQUESTER,
	NEVER_ANSWERED,
	MISMATCH = 18,
};

/* How one side is set up. All zero is a usual one. */
struct shape {
	const char *settings; /* as "PROFILE=send MAX_SQ=8" */
	int device;
	int cq_depth;
	uint32_t receives;
	uint16_t qp_flags;
	uint32_t inline_max;
	bool is_datagram, has_channel;
	bool bounds_rnr;  /* three retries, rather than for ever */
	bool is_stranger; /* makes no AH for the other side */
	int ends_by;      /* a signal */
};

enum need {
	NEEDS_NOTHING,
	NEEDS_WRITE,   /* rdma-core 46 */
	NEEDS_CURRENT, /* rdma-core 63 */
};

struct card {
	union ibv_gid gid;
	uint32_t qpn, qkey, rkey;
	uint64_t address;
	pid_t pid;
};

struct side {
	int id; /* 0 or 1 */
	struct shape shape;
	struct ibv_context *context;
	struct efadv_device_attr limits;
	struct ibv_pd *pd;
	struct ibv_comp_channel *channel;
	struct ibv_cq_ex *cq;
	struct ibv_qp *qp;
	struct ibv_mr *mr;
	struct ibv_ah *ah;
	uint8_t *memory;
	struct card own, other;
	int line; /* to the other side */
};

/* A work request toward side.other. Both ends of it lie at @offset in their side's memory. */
struct request {
	enum ibv_wr_opcode opcode;
	uint64_t id;
	size_t offset, length;
	bool is_inline;
	uint32_t immediate;
	uint32_t lkey; /* 0 for that of the side's memory */
};

struct completion {
	uint64_t id;
	uint32_t status, length, immediate, ah, source_qpn;
	enum ibv_wc_opcode opcode;
	bool has_immediate, has_gid, is_unsolicited;
	union ibv_gid gid;
};

struct pair {
	struct shape first, second;
	enum need need;
};

void run_pair(void (*body)(struct side *me), struct pair pair);

#define PAIR_TEST(name, ...)                                                                       \
	static void name##_body(struct side *me);                                                  \
	TEST(name)                                                                                 \
	{                                                                                          \
		run_pair(name##_body, (struct pair){__VA_ARGS__});                                 \
	}                                                                                          \
	static void name##_body(struct side *me __attribute__((unused)))

void swap(struct side *me, const void *mine, void *theirs, size_t size);
void meet(struct side *me);
void swap_cards(struct side *me);

/* For the devices that this process opens from now on. */
void set_variables(const char *settings);
/* For those that it has open, too. */
void set_faults(const char *settings);

/* NULL on failure, with errno. */
struct ibv_context *open_device(int index);
struct ibv_cq_ex *make_cq(struct side *me, int depth);
struct ibv_qp *make_qp(struct side *me, uint32_t sends, uint32_t receives);
struct ibv_ah *make_ah(struct ibv_pd *pd, union ibv_gid gid);

void open_side(struct side *me, struct shape shape);
void close_side(struct side *me);
/* Makes side.qp, ready to send, with a new QKEY. */
void start_qp(struct side *me);
/* Takes side.qp from RESET to RTS. */
int ready_qp(struct side *me);
int move_qp(struct ibv_qp *qp, enum ibv_qp_state state);

int try_post(struct side *me, struct request request);
void post(struct side *me, struct request request);
void post_receive(struct side *me, uint64_t id, size_t offset, size_t length);
bool poll_once(struct side *me, struct completion *completion);
struct completion await(struct side *me);
/* Posts, and returns the request's status. */
uint32_t status_of(struct side *me, struct request request);
void check_quiet(struct side *me);
uint64_t clock_ns(void);

#define BOTH(text) .first.settings = text, .second.settings = text

#define SEND(...) ((struct request){IBV_WR_SEND, __VA_ARGS__})
#define SEND_IMMEDIATE(...) ((struct request){IBV_WR_SEND_WITH_IMM, __VA_ARGS__})
#define READ(...) ((struct request){IBV_WR_RDMA_READ, __VA_ARGS__})
#define WRITE(...) ((struct request){IBV_WR_RDMA_WRITE, __VA_ARGS__})
#define WRITE_IMMEDIATE(...) ((struct request){IBV_WR_RDMA_WRITE_WITH_IMM, __VA_ARGS__})

/* The call gives NULL and sets errno to @code. */
#define check_fails(call, code) (errno = 0, check(!(call)), check_equal(errno, code))

#endif
