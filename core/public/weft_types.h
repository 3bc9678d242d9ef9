/* weft's plain types and limits. Programs include <weft.h>, which includes this. */
#ifndef WEFT_TYPES_H
#define WEFT_TYPES_H

#include <stddef.h>
#include <stdint.h>
#include <sys/uio.h>

struct weft_batch;
struct weft_endpoint;
struct weft_listener;
struct weft_table;

/* Limits, the same on every transport. */
#define WEFT_INJECT_MAX 4096  /**< Bytes in an inject. */
#define WEFT_ACTIVE_MAX 65536 /**< Bytes in an active message. */
#define WEFT_ACTIVE_IDS 256   /**< Active message ids run from 0 to one below this. */
#define WEFT_MESSAGE_MAX (UINT64_C(1) << 46) /**< Bytes in any other message. */
#define WEFT_IOV_MAX 16                      /**< Buffers in one operation. */
#define WEFT_BATCH_MAX 1048576               /**< Segments in one batch. */
#define WEFT_LISTEN_KEY_MAX 64               /**< Bytes in a listener's key. */
#define WEFT_IMPLICIT_MAX 65535              /**< Implicit peers on one endpoint. */

#define WEFT_ADDRESS_SIZE 64
#define WEFT_ADDRESS_TEXT_SIZE 134 /**< The text form, with its terminator. */

/** Names one endpoint on all its transports. It holds a secret: give it to peers only. */
struct weft_address {
	uint8_t bytes[WEFT_ADDRESS_SIZE];
};

/** A peer: an index into the address table, or the id of an implicit peer. */
typedef uint32_t weft_peer_id;

/** As the source of a receive: any peer. */
#define WEFT_PEER_ANY UINT32_MAX
/** Set in the id of a sender that is not in the table. Such ids hold on one endpoint only. */
#define WEFT_PEER_IMPLICIT UINT32_C(0x80000000)

/** Flags of operations and of their completions. */
enum weft_flag {
	/** Use the untagged match space; tag and ignore mask are not read. */
	WEFT_UNTAGGED = 1 << 0,
	/** An active message; the tag is its handler's id. */
	WEFT_ACTIVE = 1 << 1,
	/** The message carries immediate data. */
	WEFT_IMM = 1 << 2,
	/** No completion on success. Errors always come. */
	WEFT_SILENT = 1 << 3,
	/** Send: leave now or return -EAGAIN. No completion; the buffer is free on return. */
	WEFT_INJECT = 1 << 4,
	/** Send: complete when the target's weft has the data, not when the buffer is reusable. */
	WEFT_DELIVERED = 1 << 5,
	/** Send: complete only when a receive or a discard has also matched the message. */
	WEFT_MATCHED = 1 << 6,
	/** Send: another post follows at once, so this one may wait for it or for progress. */
	WEFT_MORE = 1 << 7,
	/** Receive: take many messages, each at the next multiple of 8 bytes in one buffer. */
	WEFT_MULTI = 1 << 8,
	/** Cancel: only operations that have moved nothing yet. */
	WEFT_UNSTARTED = 1 << 9,
	/** RMA and atomics: start once all earlier ones to this peer have taken effect. */
	WEFT_FENCE = 1 << 10,
	/** The buffers are CUDA device memory, and no stream is still using them. */
	WEFT_DEVICE = 1 << 11,
	/** RMA and atomics: fail with -EOPNOTSUPP rather than go by messages. */
	WEFT_NATIVE = 1 << 12,
	/** Send or receive: the one iovec points to a struct weft_packer, and has the length. */
	WEFT_PACKED = 1 << 13,
	/** Receive: there is no buffer, and the completion brings a view. See weft_borrow(). */
	WEFT_BORROWED = 1 << 14,
	/** Batch: its notice is an empty message, with @c imm as its tag. */
	WEFT_NOTICE_MESSAGE = 1 << 15,

	/** Completion of a send. */
	WEFT_SENT = 1 << 16,
	/** Completion of a receive, or of one message in a multi-receive buffer. */
	WEFT_RECEIVED = 1 << 17,
	/** The last completion of a multi-receive buffer: it is the caller's again. */
	WEFT_RELEASED = 1 << 18,
	/** The last completion of an endpoint: its handle is no longer valid. */
	WEFT_CLOSED = 1 << 19,
	/** Completions of a write, a read, an atomic and a flush. The tag is the key. */
	WEFT_WRITTEN = 1 << 20,
	WEFT_READ = 1 << 21,
	WEFT_APPLIED = 1 << 22,
	WEFT_FLUSHED = 1 << 23,
	/** A peer's write with WEFT_IMM has landed here. It has a peer, imm and length only. */
	WEFT_NOTIFIED = 1 << 24,
	/** No peer touches the region any more. The tag is its key. */
	WEFT_DEREGISTERED = 1 << 25,
	/** A listener that was closed has no callers left. */
	WEFT_DRAINED = 1 << 26,
	/** The answer to weft_notify_room(). */
	WEFT_ROOM = 1 << 27
};

/** The end of an operation. Also describes a peeked message, and an active one to its handler. */
struct weft_completion {
	void *context;        /**< As given with the operation or the handler. */
	void *buffer;         /**< Where the data starts (the first buffer of several). */
	size_t length;        /**< Bytes sent or stored. */
	size_t full_length;   /**< The message's own length; above @c length if truncated. */
	uint64_t tag;         /**< The sender's tag, or the active message id. */
	uint64_t imm;         /**< Immediate data if WEFT_IMM is set, or else 0. */
	const char *protocol; /**< What carried it, such as "shm-inline"; NULL if nothing did. */
	weft_peer_id peer;    /**< The destination or the source. */
	uint32_t flags; /**< One completion flag, with WEFT_UNTAGGED, WEFT_ACTIVE and WEFT_IMM. */
	int32_t status; /**< 0 or a negative errno; see weft_strerror(). */
	union {
		uint32_t reserved;
		uint32_t segment; /**< A batch with -ERANGE: the first one outside the region. */
		uint32_t arrival; /**< A peek or a probe: higher for a later message. It wraps. */
	};
};

/**
 * Runs inside progress, never inside a post. It may post, cancel and close. @p completion is
 * valid until it returns.
 */
typedef void (*weft_callback)(struct weft_endpoint *endpoint,
			      const struct weft_completion *completion);

/**
 * Stands in for a buffer whose bytes are scattered, with WEFT_PACKED. weft asks for the message in
 * pieces of any size, straight to and from its own buffers. Pieces mostly come in order, but one
 * may come again: the last copy counts. The functions run in the post or in progress, and must not
 * call weft. The packer is weft's until the completion, whose buffer it is.
 */
struct weft_packer {
	/** For a send: copy @p length bytes of the message, from @p offset on, to @p to. */
	void (*pack)(struct weft_packer *packer, size_t offset, void *to, size_t length);
	/** For a receive: store @p length bytes of the message, which belong at @p offset. */
	void (*unpack)(struct weft_packer *packer, size_t offset, const void *from, size_t length);
};

/** A message that weft_peek() or weft_probe() set aside; 0 is none. */
typedef uint64_t weft_claim;

/** A send or a receive in full. It and its iovec array are read only during the call. */
struct weft_msg {
	const struct iovec *iov;
	uint32_t iov_count; /**< 0 to WEFT_IOV_MAX. */
	weft_peer_id peer;  /**< For a receive, may be WEFT_PEER_ANY. */
	uint64_t tag;
	uint64_t ignore; /**< Receive: tag bits that need not match. */
	uint64_t imm;    /**< Send, with WEFT_IMM. */
	uint32_t flags;
	uint32_t timeout_ms; /**< Cancel with -ETIMEDOUT after this long; 0 is never. */
	size_t min_free;  /**< With WEFT_MULTI: release the buffer once less than this is left. */
	weft_claim claim; /**< Receive this message; peer, tag and ignore are not read. */
	weft_callback callback; /**< NULL: wherever the endpoint sends completions. */
	void *context; /**< Comes back in the completion, and names the operation to cancel. */
};

/** A pooled buffer for one active message. The handler sees header and payload as one. */
struct weft_fragment {
	void *header; /**< Reserved room for the caller's header, aligned to 16. */
	size_t header_size;
	void *payload;       /**< Directly behind the header. */
	size_t payload_size; /**< May be lowered before the fragment is sent. */
};

/**
 * Counts finished RMA and atomics, silent ones and injects included. The caller owns it, may start
 * it at any value, and uses it with one reactor only. Other threads use weft_counter_read().
 */
struct weft_counter {
	uint64_t done;
	uint64_t failed;
};

enum weft_region_flag {
	/** Peers may read, and use atomics that fetch. */
	WEFT_REGION_READ = 1 << 0,
	/** Peers may write, and use atomics that change. */
	WEFT_REGION_WRITE = 1 << 1,
	/** Peers name a byte by its address in this process, and not by its offset. */
	WEFT_REGION_VIRTUAL = 1 << 2,
	/** The caller chooses the key. */
	WEFT_REGION_KEY = 1 << 3,
	/** It is CUDA device memory. */
	WEFT_REGION_DEVICE = 1 << 4,
	/** Start to register it with the NIC now, and not at its first use. */
	WEFT_REGION_PINNED = 1 << 5
};

/** Memory to register. */
struct weft_region_opts {
	void *start;
	size_t length;
	uint64_t key; /**< With WEFT_REGION_KEY. */
	/** Counts peers' writes and changing atomics, which then all go by messages; or NULL. */
	struct weft_counter *counter;
	uint32_t flags; /**< Of enum weft_region_flag. */
	uint32_t reserved;
	/** Like @c counter, but for peers' reads and for atomics that only read. */
	struct weft_counter *read_counter;
};

/** A read, a write or a flush in full. It and its iovec array are read only during the call. */
struct weft_rma {
	const struct iovec *iov; /**< Our side. The peer's side is contiguous. */
	uint32_t iov_count;      /**< 0 to WEFT_IOV_MAX. */
	weft_peer_id peer;
	uint64_t key;
	uint64_t address; /**< An offset, or an address if the region is WEFT_REGION_VIRTUAL. */
	uint64_t imm;     /**< Write, with WEFT_IMM. */
	uint32_t flags;
	uint32_t timeout_ms;          /**< This, callback and context: see struct weft_msg. */
	struct weft_counter *counter; /**< Or NULL. */
	weft_callback callback;
	void *context;
};

/** One range of a batch. */
struct weft_segment {
	void *buffer;     /**< Our side. */
	uint64_t address; /**< The peer's side, counted from the post's address. */
	size_t length;
};

/** The segments of a batch: either a list, or two arrays of page numbers. */
struct weft_batch_opts {
	size_t count; /**< 0 to WEFT_BATCH_MAX. */
	const struct weft_segment *segments;

	const uint32_t *local_pages;  /**< Page n starts n * @c local_stride into @c pool. */
	const uint32_t *remote_pages; /**< Page n starts n * @c remote_stride after the address. */
	void *pool;
	size_t pool_size; /**< Each local page must lie within it. */
	size_t page_size;
	size_t local_stride; /**< A stride of 0 means @c page_size. */
	size_t remote_stride;
};

/** Floating-point types have no AND, OR, XOR, COMPARE_SWAP or MASKED_SWAP. */
enum weft_atomic_op {
	WEFT_ATOMIC_ADD,
	WEFT_ATOMIC_MIN,
	WEFT_ATOMIC_MAX,
	WEFT_ATOMIC_AND,
	WEFT_ATOMIC_OR,
	WEFT_ATOMIC_XOR,
	WEFT_ATOMIC_READ,
	WEFT_ATOMIC_SWAP,
	WEFT_ATOMIC_COMPARE_SWAP,
	WEFT_ATOMIC_MASKED_SWAP /**< Swaps only the bits that are set in @c compare. */
};

enum weft_atomic_type {
	WEFT_INT32,
	WEFT_UINT32,
	WEFT_INT64,
	WEFT_UINT64,
	WEFT_FLOAT,
	WEFT_DOUBLE
};

/** An atomic on @c count elements, each of which is atomic by itself. */
struct weft_atomic {
	const void *operand; /**< Not read for WEFT_ATOMIC_READ. */
	const void *compare; /**< Only for WEFT_ATOMIC_COMPARE_SWAP and MASKED_SWAP. */
	void *result;        /**< Gets the values from before; NULL fetches nothing. */
	size_t count;
	uint32_t op;   /**< An enum weft_atomic_op. */
	uint32_t type; /**< An enum weft_atomic_type. */
	uint64_t key;  /**< From here on, as in struct weft_rma. */
	uint64_t address;
	weft_peer_id peer;
	uint32_t flags;
	uint32_t timeout_ms;
	uint32_t reserved;
	struct weft_counter *counter;
	weft_callback callback;
	void *context;
};

enum weft_peer_event {
	WEFT_PEER_ARRIVED = 1, /**< The peer has answered or called. */
	WEFT_PEER_DEPARTED,    /**< It closed its endpoint, or removed our address. */
	WEFT_PEER_LOST         /**< It died, broke the protocol, or could not be reached. */
};

/** Runs inside progress. @p status is what the peer's operations failed with, or 0. */
typedef void (*weft_peer_callback)(struct weft_endpoint *endpoint, weft_peer_id peer,
				   enum weft_peer_event event, int status, void *context);

enum weft_listen_flag {
	/** Let anybody who can reach the port in, though there is no key. */
	WEFT_LISTEN_OPEN = 1 << 0,
	/** Share the port with this user's other listeners that say so. Each gets some callers. */
	WEFT_LISTEN_SHARED = 1 << 1,
	/** Take callers from the socket @c fd, and not from a new one at @c name. */
	WEFT_LISTEN_ADOPT = 1 << 2
};

/** Where to listen, and for whom. */
struct weft_listener_opts {
	/** As for weft_table_insert_name(), but ":port" is every address, and port 0 any port. */
	const char *name;
	const char *key; /**< 1 to WEFT_LISTEN_KEY_MAX bytes that peers must present, or NULL. */
	const char *second_key; /**< Lets peers in as well; or NULL. */
	uint32_t flags;         /**< Of enum weft_listen_flag. */
	/** A TCP socket that listens. weft uses a duplicate, and makes both non-blocking. */
	int32_t fd;
};

#define WEFT_UID_UNKNOWN UINT32_MAX

/** Who is calling. It may grow at the end. No string is NULL. */
struct weft_caller_info {
	const char *transport;        /**< "shm", "efa" or "tcp". */
	const char *ip;               /**< Over TCP, such as "10.0.0.7" or "fd00::7"; or "". */
	const char *certificate_name; /**< From a certificate that has been verified, or "". */
	uint32_t uid;                 /**< Over shm; or WEFT_UID_UNKNOWN. */
	int32_t pid;                  /**< Over shm, if it is in our pid namespace; or 0. */
	uint32_t by_name; /**< 1 if it has a listener's key; 0 if it came with our address. */
};

/**
 * Returns 0 to let a caller in; otherwise its operations fail with -EKEYREJECTED. Runs inside
 * progress until the endpoint has closed, for each connection that has shown its key or secret, so
 * one peer may be asked about more than once. @p caller is valid until it returns.
 */
typedef int (*weft_caller_callback)(struct weft_endpoint *endpoint,
				    const struct weft_caller_info *caller, void *context);

enum weft_peer_state {
	WEFT_PEER_UNUSED, /**< The next operation connects. */
	WEFT_PEER_CONNECTING,
	WEFT_PEER_CONNECTED,
	WEFT_PEER_GONE
};

/** Ways to copy straight between two processes. */
enum weft_single_copy {
	WEFT_COPY_READ = 1 << 0,
	WEFT_COPY_WRITE = 1 << 1
};

/** What weft_peer_query() tells. */
struct weft_peer_info {
	const char *transport; /**< NULL until one is chosen. */
	uint32_t state;        /**< An enum weft_peer_state. */
	int32_t status;        /**< Why the peer is gone, or 0. */
	uint32_t self_copy;    /**< enum weft_single_copy bits that we may use on the peer. */
	uint32_t peer_copy;    /**< The same bits, for what the peer may use on us. */
	uint64_t unexpected_messages; /**< Its messages that wait for a receive now. */
	uint64_t delays;  /**< Sends that could not leave at once, and injects that were refused. */
	uint64_t retries; /**< EFA packets and native accesses that had to be repeated. */
	char route[64];   /**< The far end of a TCP connection, or "". */
	char reasons[512];         /**< Each fallback and failure so far, separated by "; ". */
	uint64_t pending_sends;    /**< Our unfinished sends, RMA, atomics and flushes to it. */
	uint64_t pending_bytes;    /**< Their lengths, added up. */
	uint64_t pending_receives; /**< Unfinished receives that name it, or are filling from it. */
	uint32_t rails;            /**< Over EFA: the pairs of devices that join the two; or 0. */
	uint32_t rails_up;         /**< Those of them that are not known to have failed. */
	uint64_t line_rate;        /**< What those can carry, in bytes a second; 0 if unknown. */
	const char
		*encryption; /**< "tls-psk" or "tls-certificate"; NULL if weft does not encrypt. */
	const char *cipher;  /**< Such as "TLS_AES_128_GCM_SHA256", or NULL. */
	char certificate_name[256]; /**< From the peer's verified certificate, or "". */
};

/** What weft_endpoint_query() tells. */
struct weft_endpoint_info {
	uint64_t unexpected_messages; /**< Waiting for a receive now. */
	uint64_t unexpected_bytes;    /**< What they count against the budget. */
	uint64_t unexpected_peak;     /**< The most that have waited at once. */
	uint64_t delays;              /**< This and the next add up those of all its peers. */
	uint64_t retries;
	uint64_t unknown_active; /**< Active messages dropped for want of a handler. */
	uint64_t implicit_peers;
	uint64_t regions; /**< Registered, or still being deregistered. */
	uint64_t handles; /**< In the handle cache: our allocations that peers were told of. */
	uint64_t handle_bytes;
	uint64_t handle_hits;
	uint64_t handle_misses;
	uint64_t mappings; /**< In the mapping cache: peers' allocations that are mapped here. */
	uint64_t mapping_bytes;
	uint64_t mapping_hits;
	uint64_t mapping_misses;
	uint64_t map_failures; /**< Maps and unmaps that failed. Each was logged. */
	uint64_t views;        /**< From borrowed receives, and not released yet. */
	uint64_t view_bytes;   /**< Those in weft's own buffers. They count against the budget. */
	uint64_t registering_bytes; /**< What its EFA devices have yet to register. */
	uint64_t refused_callers;   /**< Whether or not they were logged. */
};

/**
 * What one protocol has carried. A send counts once it has succeeded, and a message is received
 * once its data is here. RMA and atomics count as sent, at their initiator only.
 */
struct weft_traffic_info {
	const char *transport;
	const char *protocol; /**< As in completions. */
	uint64_t sent;
	uint64_t sent_bytes;
	uint64_t received;
	uint64_t received_bytes;
};

/** Takes one line, without a newline. It must not call weft. */
typedef void (*weft_dump_callback)(const char *line, void *context);

enum weft_log_level {
	WEFT_LOG_OFF,
	WEFT_LOG_ERROR,
	WEFT_LOG_WARN,
	WEFT_LOG_INFO
};

/** Takes one line, without a newline. It must not call weft. */
typedef void (*weft_log_callback)(enum weft_log_level level, const char *line, void *context);

/** What weft_setting_query() tells. */
struct weft_setting_info {
	const char *name;     /**< As written in a settings string. */
	const char *variable; /**< As written in the environment. */
	const char *default_value;
	const char *value; /**< The environment's, or else the default. */
	const char *help;
	/** For a size, a count or a time: @c value, a time in nanoseconds. 0 if that is bad. */
	uint64_t number;
};

#endif
