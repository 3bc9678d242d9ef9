/* The libfabric provider's objects. It knows weft through the public headers only. */
#ifndef WEFT_OFI_PROVIDER_H
#define WEFT_OFI_PROVIDER_H

#include <errno.h>
#include <pthread.h>
#include <stdatomic.h>
#include <stdbool.h>
#include <stdlib.h>
#include <string.h>
#include <sys/queue.h>

#include <rdma/fabric.h>
#include <rdma/fi_atomic.h>
#include <rdma/fi_cm.h>
#include <rdma/fi_domain.h>
#include <rdma/fi_endpoint.h>
#include <rdma/fi_rma.h>
#include <rdma/fi_tagged.h>
#include <rdma/providers/fi_log.h>
#include <rdma/providers/fi_prov.h>
#include <weft.h>

#include "lock.h"

#define likely(x) __builtin_expect(!!(x), 1)
#define unlikely(x) __builtin_expect(!!(x), 0)
#define OFI_INLINE static inline __attribute__((always_inline))
#define OFI_NOINLINE __attribute__((noinline))
/* Where weft is linked in with link-time optimisation, this inlines its fast paths. */
#define OFI_FLATTEN __attribute__((flatten))
#define OFI_UNUSED __attribute__((unused))
#define OFI_COUNT(array) (sizeof(array) / sizeof((array)[0]))

/* The name of the provider, of its fabric and of its domain. */
#define OFI_NAME "weft"

/* The size that fi_getinfo() reports unless hints ask for more, and the most that weft takes. */
#define OFI_QUEUE_SIZE 16384
#define OFI_QUEUE_MAX 1048576
/* Before this, the structs for error entries and regions were shorter. */
#define OFI_OLDEST_API FI_VERSION(1, 5)
/* The longest operand of an atomic. */
#define OFI_ATOMIC_BYTES WEFT_MESSAGE_MAX

/* FI_MR_BASIC and FI_MR_SCALABLE, whose names later headers warn of. */
#define OFI_MR_BASIC 1
#define OFI_MR_SCALABLE 2
/* What FI_MR_BASIC stands for. */
#define OFI_MR_MODES (FI_MR_VIRT_ADDR | FI_MR_PROV_KEY)

#define OFI_LEVELS                                                                                 \
	(FI_INJECT_COMPLETE | FI_TRANSMIT_COMPLETE | FI_DELIVERY_COMPLETE | FI_MATCH_COMPLETE)
/* The default flags that an endpoint may have. */
#define OFI_TX_OP_FLAGS (FI_COMPLETION | FI_INJECT | OFI_LEVELS)
#define OFI_RX_OP_FLAGS (FI_COMPLETION | FI_MULTI_RECV)

/* Every object starts with its libfabric handle, so that a cast finds it. */

struct ofi_fabric {
	struct fid_fabric fid;
	_Atomic unsigned children;
};

/* What an application waits on for a queue or a counter. */
struct ofi_wait_object {
	enum fi_wait_obj kind;
	weft_condition is_ready;
	void *subject;
	struct weft_sleeper *sleeper; /* Opened on first use. */
	int fd;
};

/* One reactor, shared by all its endpoints. Its lock guards all objects of the domain. */
struct ofi_domain {
	struct fid_domain fid;
	struct weft_reactor *reactor;
	struct ofi_lock lock;
	bool serial;    /* The application lets only one thread at a time make data calls. */
	bool automatic; /* Its thread makes progress. */
	bool hmem;      /* It has FI_HMEM. */
	bool polled;    /* The application has made progress since the thread last looked. */
	LIST_HEAD(, ofi_endpoint) endpoints; /* Those that are enabled. */
	LIST_HEAD(, ofi_region) regions;     /* Those that peers may reach. */
	unsigned children;
	int mr_mode;
	uint64_t last_key;
	struct ofi_fabric *fabric;
	pthread_t thread;
};

struct ofi_av {
	struct fid_av fid;
	struct ofi_domain *domain;
	struct weft_table *table;
	struct ofi_av_slot *slots; /* By peer id. */
	size_t slot_count;
	unsigned endpoints;
};

/* The shorter formats are the start of the longest. */
struct ofi_entry {
	struct fi_cq_tagged_entry done;
	size_t excess; /* What a truncated receive dropped. */
	weft_peer_id source;
	int status; /* weft's. */
};

struct ofi_cq {
	struct fid_cq fid;
	/* An endpoint whose completions wait in weft until they are read, or NULL. */
	struct weft_endpoint *direct;
	struct ofi_domain *domain;
	/* All others wait here. The ring grows, so that it cannot overrun. */
	size_t count;
	size_t first;
	size_t capacity;
	struct ofi_entry *ring;
	size_t limit; /* From this count on, posts are told to try again. */
	size_t entry_size;
	struct ofi_endpoint *direct_owner; /* Unlike direct, it stays while the endpoint closes. */
	bool starved; /* An entry found no memory, and that has not been reported. */
	_Atomic bool signalled;
	unsigned endpoints;
	struct ofi_wait_object wait;
	struct fi_ops_cq ops;
};

/* One of the counts that a libfabric counter adds up. */
struct ofi_count {
	struct weft_counter value;
	struct ofi_counter *counter; /* Or NULL. */
	LIST_ENTRY(ofi_count) link;
};

struct ofi_counter {
	struct fid_cntr fid;
	struct ofi_domain *domain;
	struct weft_counter base;
	struct weft_counter seen; /* At the last read. */
	LIST_HEAD(, ofi_count) counts;
	unsigned users; /* Endpoints and regions whose counts come and go. */
	struct ofi_wait_object wait;
};

/* What an endpoint keeps for transmitting, and again for receiving. */
struct ofi_side {
	struct ofi_cq *cq;
	uint64_t op_flags;
	bool selective;
	struct ofi_count messages;
};

struct ofi_endpoint {
	struct fid_ep fid;
	struct weft_endpoint *weft; /* NULL until it is enabled. */
	/* Or-ed into the source of a receive: FI_ADDR_UNSPEC without FI_DIRECTED_RECV. */
	fi_addr_t any_source;
	struct ofi_domain *domain;
	struct ofi_side tx, rx;
	struct ofi_count writes, reads;
	struct ofi_counter *remote_writes, *remote_reads;
	size_t min_multi_recv;
	size_t send_queue;
	uint64_t caps;
	bool asks_driver; /* It has FI_HMEM without FI_MR_HMEM. */
	int hmem_p2p;
	uint64_t counted; /* The flags that counters are bound with. */
	bool direct;      /* It has no callback: it is its queue's direct endpoint. */
	bool closing;     /* Completions are dropped. */
	bool closed;
	struct ofi_av *av;
	struct weft_address source; /* As fi_getinfo() gave it, or zeros. */
	LIST_ENTRY(ofi_endpoint) link;
	struct fi_ops_tagged tagged;
};

/* provider.c */

extern struct fi_provider ofi_provider;

ssize_t ofi_unsupported(void);
/* For any slot of a table. The arguments are never read, and either return type sees the code. */
#define OFI_UNSUPPORTED ((void *)ofi_unsupported)
#define OFI_FID_OPS(close_, bind_, control_)                                                       \
	{                                                                                          \
		.size = sizeof(struct fi_ops), .close = (close_), .bind = (bind_),                 \
		.control = (control_), .ops_open = OFI_UNSUPPORTED                                 \
	}

/* Logs why a call is refused, and yields @code. */
#define ofi_fail(code, subsystem, ...)                                                             \
	({                                                                                         \
		FI_WARN(&ofi_provider, subsystem, __VA_ARGS__);                                    \
		(code);                                                                            \
	})

/* Reports errno after the system call @what. */
static inline int ofi_fail_errno(const char *what)
{
	int code = errno;

	FI_WARN(&ofi_provider, FI_LOG_CORE, "%s: %s\n", what, strerror(code));
	return code == ENOMEM                     ? -FI_ENOMEM
	       : code == EMFILE || code == ENFILE ? -FI_EMFILE
						  : -FI_EOTHER;
}

/* libfabric's negative code for one of weft's. */
int ofi_code(int status);
/* The same for the result of a call into weft, whose message it logs. */
int ofi_result(int result, enum fi_log_subsys subsystem);
const char *ofi_describe(int prov_errno, char *buffer, size_t size);
/* @text, unless it could forge a line of the log or drive a terminal. NULL is empty. */
const char *ofi_loggable(const char *text);
/* The key for listening and calling by node and service, or NULL. */
const char *ofi_key(void);

/* info.c */

int ofi_getinfo(uint32_t version, const char *node, const char *service, uint64_t flags,
		const struct fi_info *hints, struct fi_info **out);
/* Is this within what the provider can do? Logs why not. */
bool ofi_info_fits(const struct fi_info *info);

/* name.c. An address is weft's own, or a node and a service in the same 64 bytes. */

int ofi_name_make(const char *node, const char *service, uint64_t flags, struct weft_address *out);
/* "host:port", or NULL for an address of weft's. */
const char *ofi_name_text(const struct weft_address *address);
/* The setting that keeps an endpoint on the node of @source, or "". */
void ofi_name_setting(const struct weft_address *source, char *setting, size_t size);
int ofi_name_listen(struct weft_endpoint *endpoint, const struct weft_address *source);
/* For fi_getname() and fi_av_lookup(). */
void ofi_address_out(const struct weft_address *address, void *out, size_t *size);

/* The objects' constructors, each in its object's file. */

int ofi_domain_open(struct fid_fabric *fabric, struct fi_info *info, struct fid_domain **out,
		    void *context);
int ofi_eq_open(struct fid_fabric *fabric, struct fi_eq_attr *attr, struct fid_eq **out,
		void *context);
int ofi_av_open(struct fid_domain *domain, struct fi_av_attr *attr, struct fid_av **out,
		void *context);
int ofi_cq_open(struct fid_domain *domain, struct fi_cq_attr *attr, struct fid_cq **out,
		void *context);
int ofi_counter_open(struct fid_domain *domain, struct fi_cntr_attr *attr, struct fid_cntr **out,
		     void *context);
int ofi_endpoint_open(struct fid_domain *domain, struct fi_info *info, struct fid_ep **out,
		      void *context);

int ofi_eq_trywait(struct fid *fid);
int ofi_cq_trywait(struct fid *fid);
int ofi_counter_trywait(struct fid *fid);

/* domain.c. A domain cannot close while it has children. */

void ofi_domain_adopt(struct ofi_domain *domain);

/* wait.c */

int ofi_check_wait_object(enum fi_wait_obj wait_obj);
/* FI_GETWAIT and FI_GETWAITOBJ. */
int ofi_wait_control(struct ofi_domain *domain, struct ofi_wait_object *wait, int command,
		     void *argument);
/* The domain is entered. */
int ofi_trywait(struct ofi_domain *domain, struct ofi_wait_object *wait);
void ofi_wait_close(struct ofi_domain *domain, struct ofi_wait_object *wait);
int ofi_thread_start(struct ofi_domain *domain);
void ofi_thread_stop(struct ofi_domain *domain);

OFI_INLINE void ofi_enter(struct ofi_domain *domain)
{
	ofi_lock_enter(&domain->lock);
}

/* Returns @result, for the caller to pass on. */
OFI_INLINE ssize_t ofi_leave(struct ofi_domain *domain, ssize_t result)
{
	ofi_lock_leave(&domain->lock);
	return result;
}

/* One turn. Returns above 0 if it did anything. */
static inline int ofi_progress(struct ofi_domain *domain)
{
	domain->polled = true;
	return weft_reactor_progress(domain->reactor);
}

/* Returns 0, -FI_ETIMEDOUT, or with WEFT_WAIT_SIGNALS -FI_EINTR. The domain is entered. */
int ofi_wait(struct ofi_domain *domain, weft_condition is_ready, void *subject, int timeout_ms,
	     uint32_t flags);

/* ofi_leave() after a poll. */
OFI_INLINE ssize_t ofi_leave_poll(struct ofi_domain *domain, bool found, ssize_t result)
{
	ofi_leave(domain, 0);
	if (!found)
		weft_yield();
	return result;
}

/* cq.c. The domain is entered. */

/* Adds an entry for @done, unless @cq is NULL. */
void ofi_cq_add(struct ofi_cq *cq, const struct weft_completion *done, uint64_t flags);
/* Moves what direct endpoints have finished to their rings, so that nothing waits for a read. */
void ofi_drain(struct ofi_domain *domain);

/* From now on, the completions of its direct endpoint are counted, by way of the ring. */
void ofi_cq_read_by_ring(struct ofi_cq *cq);

static inline bool ofi_cq_is_full(const struct ofi_cq *cq)
{
	return cq && cq->count >= cq->limit;
}

/* counter.c. The domain is entered. */

void ofi_count_attach(struct ofi_count *count, struct ofi_counter *counter);
/* Its counter keeps what it has counted. Harmless on one that has none. */
void ofi_count_detach(struct ofi_count *count);

static inline struct ofi_counter *ofi_counter_hold(struct ofi_counter *counter)
{
	counter->users++;
	return counter;
}

/* NULL is allowed. */
static inline void ofi_counter_release(struct ofi_counter *counter)
{
	if (counter)
		counter->users--;
}

/* region.c */

extern struct fi_ops_mr ofi_region_ops;
/* Registers the domain's regions on an endpoint that is being enabled. */
int ofi_regions_join(struct ofi_endpoint *endpoint);
/* For one that has been given a counter of remote accesses. */
void ofi_regions_recount(struct ofi_endpoint *endpoint);
/* For one that has closed. */
void ofi_regions_leave(struct ofi_endpoint *endpoint);

/* bind.c */

int ofi_endpoint_bind(struct fid *fid, struct fid *other, uint64_t flags);
void ofi_endpoint_unbind(struct ofi_endpoint *endpoint);

/* options.c */

extern struct fi_ops_ep ofi_endpoint_ops;
/* FI_GETOPSFLAG and FI_SETOPSFLAG. */
int ofi_control_op_flags(struct ofi_endpoint *endpoint, bool set, uint64_t *flags);

/* messages.c, rma.c and atomic.c */

extern struct fi_ops_msg ofi_message_ops;
extern const struct fi_ops_tagged ofi_tagged_ops;
extern struct fi_ops_rma ofi_rma_ops;
extern struct fi_ops_atomic ofi_atomic_ops;
int ofi_atomic_query(struct fid_domain *domain, enum fi_datatype type, enum fi_op op,
		     struct fi_atomic_attr *attr, uint64_t flags);

/* fast.c */

/* Fills in the endpoint's tagged calls: the short ones, as far as its settings allow. */
void ofi_choose_tagged_calls(struct ofi_endpoint *endpoint);

#endif
