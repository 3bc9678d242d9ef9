/*
 * The device process. Its one thread plays every device of a network, so nothing has a lock, and
 * it goes on while a program is stopped, as hardware does.
 */
#ifndef EFASIM_DEVICE_H
#define EFASIM_DEVICE_H

#include <errno.h>
#include <infiniband/verbs.h>
#include <stdatomic.h>
#include <stdlib.h>
#include <string.h>
#include <sys/param.h>
#include <sys/queue.h>
#include <sys/types.h>

#include "../protocol.h"
#include "abi.h"
#include "layout.h"

#define AMAZON 0x1d0f
/* Narrow WQEs to a doorbell. */
#define BATCH_MAX 16

#define US UINT64_C(1000)
#define MS (1000 * US)

/* In the order in which a closing context destroys them. */
enum kind {
	KIND_QP,
	KIND_CQ,
	KIND_AH,
	KIND_MR,
	KIND_PD,
	KINDS,
};

/* Hands out small numbers in turn, and finds what each stands for. */
struct numbers {
	void **owners;
	uint32_t capacity;
	uint32_t next;
};

enum count {
	/* Two for each operation, in their order. */
	COUNT_SENDS,
	COUNT_SEND_BYTES,
	COUNT_READS,
	COUNT_READ_BYTES,
	COUNT_WRITES,
	COUNT_WRITE_BYTES,
	COUNT_GPU_BYTES,
	COUNT_INLINE,
	COUNT_IMMEDIATES,
	COUNT_UNSOLICITED,
	COUNT_UNKNOWN_SENDERS,
	COUNT_REORDERED,
	COUNT_RNR,
	COUNT_DROPPED,
	COUNT_BATCH_OVERRUNS,
	COUNT_EVENTS,
	COUNT_REGISTRATIONS,
	COUNT_DMABUF_REGISTRATIONS,
	COUNT_PEER_REGISTRATIONS,
	COUNT_LIVE_REGISTRATIONS,
	COUNT_LARGEST_REGISTRATION,
	COUNT_LIVE_CONTEXTS,
	COUNT_STATUS, /* plus the status */
	COUNTS = COUNT_STATUS + STATUS_MAX + 1,
};

/* What the processes on one host share. */
struct device {
	SLIST_ENTRY(device) link;
	uint16_t host;
	uint8_t index;
	uint32_t population[KINDS];
	uint32_t key_laps;
	struct numbers qps, ahs, mrs;
	uint64_t pages;
	enum health health;
	/* Once it is silent: the last request that was in flight, and how much may still arrive. */
	uint64_t last_serial, last_bytes;
	uint64_t sends_until, receives_until; /* its port is booked, on the timing model */
	uint64_t counts[COUNTS];
};

struct channel {
	SLIST_ENTRY(channel) link;
	int number; /* of the read end, in the program */
	int pipe;
	uint32_t users;
};

struct context {
	LIST_ENTRY(context) link;
	struct device *device;
	struct settings settings;
	pid_t pid;
	int rings, memory, log;
	uint64_t rings_size;
	uint64_t pinned_pages;
	uint64_t random;
	uint64_t fail_candidates;
	bool is_allocated, is_broken;
	struct numbers objects;
	uint32_t object_count;
	SLIST_HEAD(, channel) channels;
};

/* The first member of everything that has a handle. */
struct object {
	struct context *context;
	enum kind kind;
	uint32_t handle;
	uint32_t users;
};

/* Part of a context's ring file: a page for doorbells, then rings. */
struct area {
	uint8_t *bytes;
	uint64_t key, size;
};

struct pd {
	struct object object;
	LIST_HEAD(, route) routes;
};

struct mr {
	struct object object;
	struct pd *pd;
	uint64_t start, length, device_address, pages;
	uint32_t lkey, access;
	int gpu_file; /* in which @start lies; -1 if it lies in the process */
	ino_t gpu_inode;
};

/* Where a buffer lies: at an address in its process, or at an offset in its GPU's file. */
struct place {
	const struct mr *mr;
	uint64_t offset;
};

/* An entry of the device's address table. A PD's handles for one GID share it. */
struct route {
	LIST_ENTRY(route) link;
	struct pd *pd;
	struct device *target;
	uint64_t serial;
	uint32_t handles;
	uint16_t number;
	bool has_answered;
};

struct cq {
	struct object object;
	LIST_ENTRY(cq) link;
	struct area area;
	uint8_t *ring;
	uint32_t depth, entry_size, produced;
	uint32_t demand; /* the most entries that its queues can have outstanding */
	bool has_sgid, has_had_unsolicited;
	struct channel *channel;
	uint64_t user_handle;
	uint32_t events;
	bool is_armed;
	uint16_t consumed_when_armed;
};

TAILQ_HEAD(works, work);

struct queue {
	struct cq *cq;
	uint8_t *ring;
	_Atomic uint32_t *doorbell;
	uint32_t depth, entry_size, taken;
};

struct qp {
	struct object object;
	LIST_ENTRY(qp) link;
	struct pd *pd;
	struct area area;
	struct queue sq, rq;
	struct ibv_qp_cap capacity;
	enum ibv_qp_state state;
	uint32_t qkey, psn;
	uint32_t in_flight;
	uint32_t overrun_at; /* one past where its last batch overrun was counted */
	uint64_t latest_started;
	uint16_t number;
	uint8_t rnr_retry;
	bool is_datagram, takes_unsolicited, has_wide_ids;
	LIST_HEAD(, flow) flows;
	struct works parked; /* other QPs' requests, waiting here for a receive */
};

/* A work request, from its doorbell to its completion. */
struct work {
	TAILQ_ENTRY(work) link;
	struct qp *qp;
	struct wqe wqe;
	struct device *responder; /* once it has been reached */
	uint64_t serial, route_serial;
	uint64_t due, rank, completion_delay;
	uint64_t silent_since;
	uint32_t length, moved;
	/* On the timing model: its next bytes, and their flow while they cross the link. */
	uint32_t piece;
	struct flow *flow;
	bool has_crossed;
	uint8_t status, forced_status, refusals;
	bool has_started, is_finished, is_refused, is_backward;
	bool may_outrun_failure, outruns_failure;
};

/* A command from libibverbs. Requests are padded with zeros, and replies cut to the room given. */
struct command {
	struct context *context;
	const struct command_request *request;
	int *descriptor; /* one that came with it; set to -1 to keep it */
	const void *in;
	void *out;
	const void *efa_in;
	void *efa_out;
	size_t out_size;
	uint64_t duration;
};

/* The time at which this turn of the loop began, in nanoseconds. */
extern uint64_t now;

/* Functions that return int give 0 or a negative errno, unless they say otherwise. */

/* server.c: serves until the last launcher has left, then removes @folder. */
_Noreturn void serve(int listener, const char *folder);
void read_clock(void);
/* Memory for the device's own books. Without it the network ends, loudly. */
void *must_have(void *memory);

/* sysfs.c */
int sysfs_create(const char *root, const struct machine *machine);
void remove_tree(const char *root);

/* context.c */
extern SLIST_HEAD(devices, device) devices;

struct device *device_at(uint16_t host, uint8_t index);
/* Takes the descriptors. Gives NULL if the device process has none to spare. */
struct context *context_open(const struct request *request, pid_t pid, const int *descriptors);
void context_set_faults(struct context *context, const struct faults *faults);
/* Gives the context one of the device's limited number. */
int context_allocate(struct context *context);
void context_close(struct context *context);
/* Frees the closed contexts of which no mapping or descriptor is left. */
void contexts_reap(void);
uint64_t process_pinned_pages(pid_t pid);
/* The program has done what hardware would not survive: say so, and abort it. */
__attribute__((format(printf, 2, 3))) void context_break(struct context *context,
							 const char *format, ...);
uint64_t random_below(struct context *context, uint64_t limit);
uint64_t whole_pages(uint64_t size);
int area_map(struct context *context, struct area *area, uint64_t ring_bytes);
void area_unmap(struct context *context, struct area *area);

/* object.c */
/* Returns the number, which is below @limit, or -ENOMEM. */
int number_take(struct numbers *numbers, uint32_t limit, void *owner);
void *number_owner(const struct numbers *numbers, uint32_t number);
void *object_new(struct context *context, enum kind kind, size_t size);
void object_free(struct object *object);
void *object_find(const struct context *context, enum kind kind, uint32_t handle);
int object_destroy(struct context *context, enum kind kind, uint32_t handle);

/* command.c */
int command_run(struct context *context, const struct command_request *request, int *descriptor,
		struct reply *reply);

/* query.c */
int get_context(struct command *command);
int query_device(struct command *command);
int query_device_extended(struct command *command);
int query_port(struct command *command);
uint32_t inline_max(const struct settings *settings);
uint32_t sq_depth_min(const struct settings *settings);

/* memory.c */
int pd_create(struct command *command);
void pd_release(struct object *object);
int mr_create(struct command *command);
int mr_destroy(struct command *command);
void mr_release(struct object *object);
/* Finds where @buffer lies, if its key gives @access to all of it. */
bool mr_translate(const struct pd *pd, const struct buffer *buffer, uint32_t access,
		  struct place *place);

/* dma.c. Both give -ESRCH if the process has ended, and -EFAULT if it has unmapped the range. */
int dma_read(struct place place, uint64_t skip, void *bytes, size_t size);
int dma_write(struct place place, uint64_t skip, const void *bytes, size_t size);
/* Lets the GPUs see all that @device has written. */
void dma_flush(const struct device *device);
void dma_flush_overdue(void);

/* route.c */
int ah_create(struct command *command);
void ah_release(struct object *object);
struct route *route_numbered(const struct pd *pd, uint16_t number);
struct route *route_toward(const struct pd *pd, const struct device *target);

/* outage.c */
void host_cut(uint16_t host, bool is_cut);
void device_set_health(struct device *device, enum health health);
bool gets_through(struct work *work, const struct route *route);
bool is_answer_lost(const struct work *work);
/* Schedules another try, unless the request has timed out. */
bool wait_in_silence(struct work *work);

/* cq.c */
int channel_create(struct command *command);
void channels_close(struct context *context);
int cq_create(struct command *command);
int cq_destroy(struct command *command);
void cq_release(struct object *object);
void cq_push(struct cq *cq, struct cqe *cqe);
void cqs_notify(void);

/* qp.c */
int qp_create(struct command *command);
int qp_modify(struct command *command);
int qp_query(struct command *command);
int qp_destroy(struct command *command);
void qp_release(struct object *object);
bool qps_exist(void);
/* Looks at every doorbell. Returns whether there was anything new. */
bool qps_poll(void);
void qps_unpark(void);
void qps_break(const struct device *device);

/* queue.c */
struct receive {
	uint16_t id;
	uint32_t count;
	struct buffer buffers[RECEIVE_SGES_MAX];
};

uint16_t queue_backlog(const struct queue *queue);
bool sq_fetch(struct qp *qp);
/* Frees @work. */
void sq_complete(struct work *work, uint8_t status);
bool rq_take(struct qp *qp, struct receive *receive);
void rq_complete(struct qp *qp, struct cqe *cqe);
void rq_flush(struct qp *qp);

/* schedule.c */
void schedule_new(struct work *work);
uint64_t schedule_last_serial(void);
void schedule_at(struct work *work, uint64_t due);
void schedule_after(struct work *work, uint64_t delay);
void schedule_bulk(struct work *work);
void schedule_completion(struct work *work, uint8_t status);
/* Has no earlier request been waiting at @qp for a receive? */
bool schedule_is_next(const struct qp *qp, const struct work *work);
void schedule_park(struct qp *qp, struct work *work);
void schedule_unpark(struct qp *qp, uint32_t most);
/* Ends every request of @qp: with a completion if it is in the error state, else silently. */
void schedule_withdraw(struct qp *qp);
/* Runs a bounded share of what is due. Returns whether there was any. */
bool schedule_run(void);
/* When there is next something to run; UINT64_MAX for never. */
uint64_t schedule_next(void);

/* transfer.c: takes @work one step further, and hands it back to the schedule. */
void transfer(struct work *work);

/* timing.c. The times are 0 without the timing model. */
uint64_t timing_latency(const struct context *context);
uint64_t timing_registration(const struct mr *mr);
uint64_t timing_deregistration(const struct mr *mr);
/* Schedules @work for when its next piece has crossed the link. */
void flow_join(struct work *work, const struct context *from, const struct context *to);
/* That time has come. */
void flow_deliver(struct work *work);
/* Has the requests that wait for their turn checked afresh. */
void flows_unpark(struct qp *qp);
/* Once @qp has no requests. */
void flows_free(struct qp *qp);

/* counts.c */
void tally(const struct context *context, enum count count, uint64_t amount);
/* Those of one device, or with NULL those of the network. */
void counts_print(const struct device *only, struct reply *reply);

#endif
