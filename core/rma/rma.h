/*
 * The initiator's side of RMA and atomics. Operations wait in one queue for each peer. At its head
 * each takes a path: loads and stores, single copy, RDMA, or messages.
 */
#ifndef WEFT_CORE_RMA_RMA_H
#define WEFT_CORE_RMA_RMA_H

#include "core/copy.h"
#include "core/rma/region.h"
#include "core/window.h"

/* The flags that every access may have. */
#define WEFT_ACCESS_FLAGS (WEFT_SILENT | WEFT_DELIVERED | WEFT_FENCE | WEFT_NATIVE | WEFT_MORE)

/* A post whose arguments have been checked, and whose room in the queue has. */
struct weft_access {
	struct weft_msg msg; /* The tag is the key. An atomic's one buffer is for its results. */
	enum weft_rma_kind kind;
	uint64_t address;
	size_t length;
	struct weft_counter *counter;
	struct weft_atomic_code code;
	const void *inputs[2];
	struct weft_batch *batch; /* Or NULL. It has no buffers then. */
	bool may_wait;            /* An inject that has been accepted already. */
};

/* The cached rkey of a peer's region: its bounds, its rights and how to reach it. */
struct weft_rkey {
	struct weft_cache_entry entry;
	struct weft_packed_rkey packed;
	struct iovec key_table; /* From malloc(), or empty. */
	int status;             /* -EINPROGRESS until it has answered. */
	uint32_t question;
	struct weft_remote_gate gate;
	/* The last mapping of a host region. It holds while `unmappings` is the endpoint's. */
	struct weft_view view;
	uint64_t unmappings;
	const struct weft_protocol *protocol;
};

static inline bool weft_rdma_reaches(const struct weft_link *link, const struct weft_op *op)
{
	return !weft_op_is_on_gpu(op) || link->ops->rma->reaches_gpus;
}

static inline enum weft_flag weft_rma_completion_flag(enum weft_rma_kind kind)
{
	if (kind == WEFT_RMA_FLUSH)
		return WEFT_FLUSHED;
	if (kind == WEFT_RMA_ATOMIC)
		return WEFT_APPLIED;
	return kind == WEFT_RMA_WRITE ? WEFT_WRITTEN : WEFT_READ;
}

/* Has everything that was started taken effect? */
WEFT_INLINE bool weft_rma_is_idle(const struct weft_peer *peer)
{
	return !(peer->rma.started | peer->rma.in_flight | peer->rma.revocable |
		 peer->rma.run_count);
}

/* May a request for @size bytes leave? If not, the window may grow. */
static inline bool weft_rma_make_room(struct weft_peer *peer, size_t size)
{
	if (peer->rma.in_flight + weft_request_cost(size) <= weft_window_size(peer->link))
		return true;
	weft_window_is_full(peer->link);
	return false;
}

/* Must it wait until its peer is idle? */
static inline bool weft_rma_is_fenced(const struct weft_op *op)
{
	return !op->rma.begun && (op->rma.kind == WEFT_RMA_FLUSH || (op->flags & WEFT_FENCE));
}

/* core/rma/hooks.c. core/hooks.h explains the functions that it names. */

extern const struct weft_rma_hooks weft_rma_hooks;

/* core/rma/flush.c: flushes of all peers at once. */

void weft_flush_all_start(struct weft_op *all);
/* For one that has a flush of all in `rma.whole`. */
void weft_flush_share_ended(struct weft_endpoint *endpoint, uint64_t whole, int status);
/* Lets the accesses behind it go on. */
void weft_flush_all_leave(struct weft_op *all);

/* Was @op posted after one that is still pending? */
static inline bool weft_rma_is_behind_flush(const struct weft_op *op)
{
	struct weft_list *pending = &op->endpoint->flushes.pending;

	return !weft_list_empty(pending) && weft_op_of(pending->next)->rma.epoch < op->rma.epoch;
}

/* core/rma/pull.c */

int weft_pull_ask(struct weft_peer *peer, const struct weft_header *cts);
int weft_pull_take_reply(struct weft_peer *peer, uint64_t token, int status, struct iovec data);

/* core/rma/queue.c */

/* Makes @op an access of @peer, or of all if that is NULL. */
void weft_rma_init(struct weft_op *op, struct weft_peer *peer, struct weft_rma_op rma);
int weft_rma_post(struct weft_endpoint *endpoint, const struct weft_access *access);
/* Queues an operation whose peer, length and rma fields are set, and starts it if it can. */
void weft_rma_enqueue(struct weft_op *op);
void weft_rma_queue_before(struct weft_list *place, struct weft_op *op);
void weft_rma_unqueue(struct weft_op *op);
void weft_rma_attend(struct weft_peer *peer);
void weft_rma_cancel(struct weft_op *op, int status);
void weft_rma_redirect(struct weft_peer *from, struct weft_peer *to);
void weft_rma_fail(struct weft_peer *peer, int status);
void weft_rma_reset(struct weft_peer *peer, int status);

/* For the paths. The operation has started, and with @whole needs its queue no more. */
void weft_rma_begin(struct weft_op *op, enum weft_rma_path path, bool whole);
void weft_rma_end(struct weft_op *op, int status);
/* Queues it again, from its byte @done on. An inject is tried at once. */
void weft_rma_restart(struct weft_op *op, size_t done);
/* Something that the head of the queue may be waiting for has happened. */
void weft_rma_schedule(struct weft_peer *peer);
struct weft_access_spec weft_rma_spec(const struct weft_op *op);
/* An atomic's operands (0), or what it compares with (1), from op->rma.issued on. */
const void *weft_rma_input(const struct weft_op *op, int which);

/* core/rma/rkey.c */

int weft_rkey_release(struct weft_cache_entry *entry);
struct weft_rkey *weft_rkey_find(struct weft_peer *peer, uint64_t key);
/* Returns -EAGAIN if too many requests are in flight. */
int weft_rkey_ask(struct weft_peer *peer, uint64_t key);
int weft_rkey_take_answer(struct weft_peer *peer, uint64_t key, uint64_t question, int status,
			  struct iovec data);
/* Is its region known to be registered still? */
bool weft_rkey_is_current(const struct weft_rkey *rkey);
/* Drops an rkey, unless its answer is still to come. */
void weft_rkey_forget(struct weft_peer *peer, uint64_t key);

/*
 * The paths. Each returns 0 once the operation has left the queue, and -EAGAIN to be called again.
 * The first two may return -ESTALE or -EOPNOTSUPP too, having done nothing in that call.
 */

/* core/rma/mapped.c */
/* How many accesses to one peer may be on the reactor's list of copies at a time. */
#define WEFT_MAPPED_COPIES_MAX 64

int weft_rma_go_mapped(struct weft_op *op, struct weft_rkey *rkey);
/* For weft_region_map(). @peer may be NULL. */
int weft_rma_map(struct weft_peer *peer, uint64_t key, struct weft_view *view);

/* core/rma/single_copy.c. It may end the accesses behind @op too. */
int weft_rma_go_single_copy(struct weft_op *op, struct weft_rkey *rkey);

/* core/rma/overlap.c: for the endpoint itself. -EOPNOTSUPP leaves the access to the other paths. */
int weft_rma_go_overlapping(struct weft_op *op);

/* core/rma/request.c */
enum weft_request_mode {
	WEFT_REQUESTS_QUEUED,   /* They may wait for room in the link. */
	WEFT_REQUESTS_AT_ONCE,  /* Each leaves now, or is not made. */
	WEFT_REQUESTS_REVOCABLE /* Likewise, and through the help gate. */
};

int weft_rma_go_by_messages(struct weft_op *op, enum weft_request_mode mode);
int weft_rma_take_reply(struct weft_peer *peer, const struct weft_header *header, char *payload);

/* core/rma/help.c */

/* What revocable requests may cost in all. With a busy target, so much is copied in vain. */
#define WEFT_HELP_WINDOW (256 * WEFT_KIB)

/* Should @op, at the head of its queue, go by revocable requests rather than by single copy? */
bool weft_help_is_likely(const struct weft_op *op);
/* Should the target fetch the data of @op's revocable request for itself, by single copy? */
bool weft_help_goes_by_address(const struct weft_op *op);
/* Before and after each request of @size bytes. The first returns false if there is no room. */
bool weft_help_make_room(struct weft_peer *peer, size_t size);
void weft_help_asked(struct weft_op *op, size_t size);
/* Has the target served most of the requests whose replies we have not taken? */
bool weft_help_is_running_dry(const struct weft_peer *peer);
void weft_help_leave(struct weft_op *op);
/* While requests are unanswered. It has the peer attended to in every turn meanwhile. */
void weft_help_watch(struct weft_peer *peer);
int weft_help_take_reply(struct weft_peer *peer, const struct weft_reply *reply, bool *is_revoked);
/* The target's side, round each request. The first returns whether the gate is open. */
bool weft_help_enter(struct weft_link *link);
/* Returns whether @to has been filled from @address in the initiator. */
bool weft_help_fetch(struct weft_link *link, struct iovec to, uint64_t address);
void weft_help_exit(struct weft_link *link, bool served, bool failed);

/* core/rma/frame.c */

struct weft_frame {
	uint64_t tag;
	uint64_t imm;
	struct iovec head;
	struct weft_iov data;
	size_t offset;
	size_t length; /* Of the data. */
};

/* Sends a copy. With @at_once it leaves now or returns -EAGAIN; without, only -ENOMEM stops it. */
int weft_frame_send(struct weft_peer *peer, const struct weft_frame *frame, bool at_once);
/* For one whose data is not ready: copies the head, and makes room behind it. NULL: no memory. */
struct weft_op *weft_frame_prepare(struct weft_peer *peer, const struct weft_frame *frame);
/* Each is the end of a prepared frame. The first drops it too if the peer has gone. */
void weft_frame_post(struct weft_op *frame);
void weft_frame_drop(struct weft_op *frame);
void weft_frame_ended(struct weft_op *frame, int status);
/* Returns -EPROTO if the peer has made us hold more replies than it may. */
int weft_frame_admit(const struct weft_peer *peer);
int weft_frame_take(struct weft_peer *peer, const struct weft_header *header, char *payload);

/* core/rma/serve.c */

int weft_rma_serve(struct weft_peer *peer, const struct weft_header *header, char *payload);

/* core/rma/lookup.c */

int weft_lookup_serve(struct weft_peer *peer, uint64_t key, const struct weft_reply *reply);
/* Answers the waiting lookups that can be answered now. */
void weft_lookups_answer(struct weft_endpoint *endpoint);
void weft_lookups_drop(struct weft_peer *peer);

/* core/rma/notice.c */

bool weft_notice_reserve(struct weft_op *op);
/* The data is there: tells the target, and ends the operation now or on its reply. */
void weft_notice_send(struct weft_op *op);
int weft_notice_take_room(struct weft_peer *peer, uint64_t count);
/* The target's side. An entry is taken first, so that no write lands without its notice. */
int weft_notice_prepare(struct weft_peer *peer, uint64_t imm, size_t length,
			struct weft_op **notice);
void weft_notice_finish(struct weft_op *notice, bool landed);
void weft_notice_taken(struct weft_endpoint *endpoint);
void weft_notices_relieve(struct weft_endpoint *endpoint);

#endif
