/*
 * weft moves messages and memory between processes. docs/guide.md introduces the concepts.
 * Regions, RMA, atomics and mappable memory are in weft_memory.h, and listeners and what a server
 * keeps for its peers in weft_server.h. This includes both.
 *
 * Errors. A call that can fail returns a negative errno, changes nothing, and leaves a message
 * for weft_last_error(). These can come from any call and are not listed with each:
 *   -EINVAL  NULL, a bad flag or a bad value.
 *   -ENOMEM  Out of memory.
 *   -EBADF   The endpoint is closing, or the handle was inherited through fork().
 *   -E2BIG   A struct sets a field that is newer than the loaded library.
 *   -EINTR   From a call that waits, after weft_reactor_interrupt().
 *
 * Threads. A reactor and all that was opened on it belong to one thread at a time: its owner.
 * Threads that share a reactor become its owner by taking weft_reactor_lock().
 * While a progress thread runs, any thread may make any call that is not marked "Owner only".
 *
 * Callbacks. A callback must return. It must not throw a C++ exception, call longjmp() or end
 * its thread: weft would be left in the middle of a turn. Catch exceptions inside the callback.
 *
 * Ownership. Strings, structs and iovec arrays are read only during the call that is given them.
 *
 * Growth. Structs that go through a `_sized` call may grow at the end; call the inline function
 * that supplies the size. Start from all zeros, which means the defaults. All other structs are
 * fixed.
 *
 * Timeouts. A timeout that is an argument works as in poll(): a negative one waits for ever. In a
 * struct's field, 0 means no timeout.
 */
#ifndef WEFT_H
#define WEFT_H

#include "weft_types.h"

#ifdef __cplusplus
extern "C" {
#endif

#define WEFT_API __attribute__((visibility("default")))

struct weft_reactor;
struct weft_queue;
struct weft_hook;
struct weft_sleeper;

/* ---- General. Any thread. ---- */

/** The version of this header. */
#define WEFT_VERSION_MAJOR 0
#define WEFT_VERSION_MINOR 2
#define WEFT_VERSION_PATCH 0

/** True if this header is of the given version or a later one. It works in `#if`. */
#define WEFT_VERSION_AT_LEAST(major, minor, patch)                                                 \
	(WEFT_VERSION_MAJOR * 1000000 + WEFT_VERSION_MINOR * 1000 + WEFT_VERSION_PATCH >=          \
	 (major)*1000000 + (minor)*1000 + (patch))

/** The loaded library's version, such as "0.2.0". It may be later than the header's. */
WEFT_API const char *weft_version(void);

/** Why this thread's last failed call failed. Valid until its next call into weft. */
WEFT_API const char *weft_last_error(void);

/** What the status of a completion means in weft. */
WEFT_API const char *weft_strerror(int status);

/**
 * For loops that poll and never sleep: call it after each poll that found nothing, with no lock
 * held. It yields the core to other tasks once in 32 calls while they are taking it, and only once
 * in 16,384 calls while they are not.
 */
WEFT_API void weft_yield(void);

WEFT_API int weft_setting_query_sized(unsigned index, struct weft_setting_info *info, size_t size);

/**
 * Describe setting number @p index, counting from 0. The strings are weft's or the environment's.
 * @retval -ENOENT There are no more.
 */
static inline int weft_setting_query(unsigned index, struct weft_setting_info *info)
{
	return weft_setting_query_sized(index, info, sizeof(*info));
}

/* ---- Reactors ---- */

/** How to open a reactor. */
struct weft_reactor_opts {
	/** "name=value; name=value". Overrides WEFT_* variables; endpoints inherit it. */
	const char *settings;
	weft_log_callback log; /**< NULL logs to stderr. */
	/** For tests: replaces the clock of timers, in nanoseconds. Sleeps still take real time. */
	uint64_t (*clock)(void *context);
	void *context; /**< Passed to @c log and @c clock. */
};

/** What weft_reactor_query() tells. */
struct weft_reactor_info {
	const char *backend;        /**< "io_uring" or "epoll". */
	const char *backend_reason; /**< Why it is not io_uring, or "". */
	uint64_t sleeps;            /**< How often the reactor has agreed to sleep. */
};

WEFT_API int weft_reactor_open_sized(const struct weft_reactor_opts *opts, size_t size,
				     struct weft_reactor **out);

/**
 * Open a reactor. The calling thread is its owner.
 *
 * @param opts     Read only during the call; may be NULL.
 * @param[out] out Release with weft_reactor_close().
 * @retval -EINVAL A setting is unknown or has a bad value.
 * @return Also the error of a system call, such as -EMFILE.
 */
static inline int weft_reactor_open(const struct weft_reactor_opts *opts, struct weft_reactor **out)
{
	return weft_reactor_open_sized(opts, sizeof(*opts), out);
}

/**
 * Stop the progress thread, close all that is still open on @p reactor, and free it. Blocks while
 * endpoints close, giving their sends five seconds. Callbacks still run; completions that would
 * have to be polled are dropped. No other thread may be using the reactor. NULL is allowed.
 *
 * @retval -EDEADLK Called from a callback; nothing was done.
 * @return Otherwise the reactor has been freed: 0, or the status of a send that did not go out.
 */
WEFT_API int weft_reactor_close(struct weft_reactor *reactor);

WEFT_API int weft_reactor_query_sized(struct weft_reactor *reactor, struct weft_reactor_info *info,
				      size_t size);

/** Describe the reactor. The strings last as long as it does. */
static inline int weft_reactor_query(struct weft_reactor *reactor, struct weft_reactor_info *info)
{
	return weft_reactor_query_sized(reactor, info, sizeof(*info));
}

/**
 * Take one turn, without blocking: move data, fire timers and run callbacks. Owner only.
 *
 * @return Above 0 if it did anything, or else 0.
 * @retval -EDEADLK Called from a callback.
 * @retval -EBUSY   A progress thread drives the reactor.
 */
WEFT_API int weft_reactor_progress(struct weft_reactor *reactor);

/**
 * Like weft_reactor_progress(), but if there is nothing to do, poll for as long as the `spin`
 * setting allows. It polls less often while polling finds nothing. An event loop can call it before
 * it sleeps. Owner only.
 */
WEFT_API int weft_reactor_spin(struct weft_reactor *reactor);

/**
 * Like weft_reactor_spin(), but then sleep until a turn does something. It returns at once if
 * completions are waiting to be polled. A signal does not end the wait, but its handler may call
 * weft_reactor_wake(). Owner only.
 *
 * @param timeout_ms Negative is for ever.
 * @return 0 when the time is up; otherwise as weft_reactor_progress().
 */
WEFT_API int weft_reactor_wait(struct weft_reactor *reactor, int timeout_ms);

/**
 * Make the present or the next weft_reactor_wait() or weft_wait() return. Any thread, and safe in a
 * signal handler.
 */
WEFT_API int weft_reactor_wake(struct weft_reactor *reactor);

/**
 * Make every wait on the reactor, its endpoints and its queues return -EINTR, in every thread. That
 * holds for later waits too, until weft_reactor_resume(), so it does not matter whether a wait is
 * under way. A wait that already has a result returns it. Posts, polls and weft_reactor_close() are
 * not affected, nor is a wait for a send whose buffer a reader has borrowed. Any thread, and safe
 * in a signal handler.
 */
WEFT_API int weft_reactor_interrupt(struct weft_reactor *reactor);

/**
 * Let waits block again after an interrupt. Waits that it has interrupted still end. Any thread.
 * @return 1 if the reactor was interrupted, or else 0.
 */
WEFT_API int weft_reactor_resume(struct weft_reactor *reactor);

/** The one descriptor to watch for reading, level- or edge-triggered. Do not read or close it. */
WEFT_API int weft_reactor_fd(struct weft_reactor *reactor);

/**
 * Ask whether the caller may sleep on the reactor's descriptor. Call it before every sleep. If the
 * caller may, the descriptor becomes readable whenever the reactor needs a turn, including for
 * timers and later posts. After waking, for whatever reason, make progress. Owner only.
 *
 * @param[out] timeout_ms 0 if it may not sleep; otherwise the time to the next timer, or -1.
 * @return 0, or an error of weft_reactor_progress().
 */
WEFT_API int weft_reactor_prepare_sleep(struct weft_reactor *reactor, int *timeout_ms);

/**
 * Give up ownership. The next thread to use the reactor becomes its owner, and this one may exit.
 * Synchronise the two threads as you would to hand over any other data. Owner only.
 *
 * @return 0, or an error of weft_reactor_progress().
 */
WEFT_API int weft_reactor_release(struct weft_reactor *reactor);

/**
 * Start a progress thread, with all signals blocked. Callbacks then run on it. Other threads' posts
 * and cancels are handed to it without a lock, so an error that only it can find, such as an
 * unknown peer, comes as a completion. Their injects are copied, and it sends them. Any other call
 * from another thread pauses it briefly. Owner only.
 *
 * @param cpu The CPU to pin it to, or -1.
 * @retval -EINVAL The process may not use that CPU.
 * @return Also the errors of weft_reactor_progress().
 */
WEFT_API int weft_reactor_start(struct weft_reactor *reactor, int cpu);

/**
 * Stop the progress thread and become the owner. Pending operations stay pending. No other thread
 * may be posting. Does nothing if none runs.
 *
 * @retval -EDEADLK Called from a callback.
 */
WEFT_API int weft_reactor_stop(struct weft_reactor *reactor);

/*
 * ---- The locked mode ----
 *
 * Any thread may use a reactor while it holds the reactor's lock, which can guard the caller's own
 * state as well. Any number may wait at once: weft_wait(), weft_send_wait(), weft_recv_wait(),
 * weft_counter_wait() and weft_reactor_wait_until() release the lock while they sleep. Callbacks
 * run under the lock, on whichever thread makes progress. weft_reactor_wait() and
 * weft_reactor_start() return -EBUSY there. Calls that need the lock return -EPERM without it.
 */

/**
 * Take the lock. Any thread.
 * @return 0, an error of weft_reactor_progress(), or -EDEADLK if the caller holds it.
 */
WEFT_API int weft_reactor_lock(struct weft_reactor *reactor);

/** Release the lock, and wake the waiters whose conditions have come true. */
WEFT_API int weft_reactor_unlock(struct weft_reactor *reactor);

/** Returns non-zero to end a wait. Any thread runs it, under the lock. It may call weft_take(). */
typedef int (*weft_condition)(void *context);

enum weft_wait_flag {
	/** Also end with -EINTR if a signal handler runs on this thread while it sleeps. */
	WEFT_WAIT_SIGNALS = 1 << 0
};

/**
 * Make progress, and sleep, until @p condition is true. Needs the lock, and returns with it.
 * @return 0, -ETIMEDOUT, or an error of weft_reactor_progress().
 */
WEFT_API int weft_reactor_wait_until(struct weft_reactor *reactor, weft_condition condition,
				     void *context, int timeout_ms, uint32_t flags);

/**
 * Make a descriptor on which an event loop can wait for @p condition. Needs the lock.
 *
 * @param[out] out Release with weft_sleeper_close() or weft_reactor_close().
 * @return The descriptor, which is not to be read or closed; or an error such as -EMFILE.
 */
WEFT_API int weft_sleeper_open(struct weft_reactor *reactor, weft_condition condition,
			       void *context, struct weft_sleeper **out);

/**
 * Take a turn, and ask whether the loop may unlock and sleep. Call it before every sleep. If it
 * returns 0, the descriptor becomes readable once the condition is true or the reactor needs a
 * turn.
 *
 * @retval -EAGAIN Do not sleep: the condition is true, or the reactor needs another turn.
 */
WEFT_API int weft_sleeper_prepare(struct weft_sleeper *sleeper);

/** Free a sleeper and its descriptor. Needs the lock. NULL is allowed. */
WEFT_API int weft_sleeper_close(struct weft_sleeper *sleeper);

/* ---- The application's own timers, descriptors and pollers ---- */

/** Runs inside progress. @p events is as in poll() for a descriptor, and 0 for a timer. */
typedef void (*weft_hook_callback)(struct weft_hook *hook, uint32_t events, void *context);

/** Runs in every turn, and returns how much it did. */
typedef int (*weft_poller)(struct weft_hook *hook, void *context);

/**
 * Runs before the reactor sleeps. It must arrange that new work for its poller wakes the reactor.
 * It then returns non-zero to allow the sleep, or 0 if there is work already.
 */
typedef int (*weft_sleep_check)(struct weft_hook *hook, void *context);

/**
 * Add a timer. It fires after @p delay_ns, and then every @p period_ns unless that is 0.
 * @param[out] out Release with weft_hook_remove(), whether or not it has fired.
 */
WEFT_API int weft_hook_add_timer(struct weft_reactor *reactor, uint64_t delay_ns,
				 uint64_t period_ns, weft_hook_callback callback, void *context,
				 struct weft_hook **out);

/**
 * Watch a descriptor for POLLIN, POLLOUT or both, level-triggered. Remove the hook before closing
 * the descriptor. A wake-up may be spurious.
 *
 * @retval -EEXIST It is watched already.
 * @retval -EPERM  It is always ready, as files and /dev/null are.
 */
WEFT_API int weft_hook_add_descriptor(struct weft_reactor *reactor, int fd, uint32_t events,
				      weft_hook_callback callback, void *context,
				      struct weft_hook **out);

/** Add a poller. With NULL for @p may_sleep, the reactor never sleeps while it is there. */
WEFT_API int weft_hook_add_poller(struct weft_reactor *reactor, weft_poller poll,
				  weft_sleep_check may_sleep, void *context,
				  struct weft_hook **out);

/** Remove and free a hook, from its own callback too. It does not run again. NULL is allowed. */
WEFT_API int weft_hook_remove(struct weft_hook *hook);

/* ---- Addresses and tables. Any thread. ---- */

/**
 * Write the text form of an address.
 * @retval -EINVAL The address is damaged.
 */
WEFT_API int weft_address_format(const struct weft_address *address,
				 char text[WEFT_ADDRESS_TEXT_SIZE]);

/**
 * Read the text form of an address. Case and surrounding white space do not matter.
 *
 * @retval -EINVAL          The text is not an address, or is damaged.
 * @retval -EPROTONOSUPPORT Its format is of another version.
 */
WEFT_API int weft_address_parse(const char *text, struct weft_address *address);

/** Open a table for several endpoints to share. Release it with weft_table_close(). */
WEFT_API int weft_table_open(struct weft_table **out);

/** Give up a table from weft_table_open(). Endpoints keep it alive. NULL is allowed. */
WEFT_API int weft_table_close(struct weft_table *table);

/**
 * Give @p address the lowest free id, or find the id that it has. Nothing is contacted yet.
 * @return 0, or an error of weft_address_parse().
 */
WEFT_API int weft_table_insert(struct weft_table *table, const struct weft_address *address,
			       weft_peer_id *id);

/**
 * Add the endpoint that listens at @p name under a new id: "host:port", "[IPv6 address]:port",
 * "[link-local address%interface]:port", or ":port" for this host. Nothing is looked up or
 * contacted yet. The first operation then tries until the `connect_timeout` setting runs out, so
 * the listener may start later; it fails with -EHOSTUNREACH if the host stays unknown. Meanwhile
 * weft looks a host's name up on short-lived threads, with all signals blocked. An IP address
 * needs none.
 *
 * Once the peer is lost the id stays gone: add the name again to reach a restarted listener. An
 * endpoint can use another under only one table id at a time, and operations on a second fail with
 * -EEXIST.
 *
 * @param key The listener's, or NULL if it has none. Where the `encryption` setting calls for TLS,
 *            it is the pre-shared key; otherwise it is sent in the clear.
 * @retval -ENODEV The interface is unknown.
 */
WEFT_API int weft_table_insert_name(struct weft_table *table, const char *name, const char *key,
				    weft_peer_id *id);

/**
 * Remove an address. On every endpoint that uses the table, operations pending with that peer fail
 * with -ECONNABORTED. Its messages that had arrived whole can still be received, as from an
 * implicit peer. The id can be given out again once each of those endpoints' reactors has been used
 * again.
 *
 * @retval -ENOENT No such id.
 */
WEFT_API int weft_table_remove(struct weft_table *table, weft_peer_id id);

/**
 * Copy out the address that has this id.
 * @retval -ENOENT No such id, or it was added by name.
 */
WEFT_API int weft_table_lookup(struct weft_table *table, weft_peer_id id,
			       struct weft_address *address);

/* ---- Completion queues for other threads and loops ---- */

/** Open a queue that endpoints of @p reactor can send their completions to. */
WEFT_API int weft_queue_open(struct weft_reactor *reactor, struct weft_queue **out);

/**
 * Free a queue, which no other thread may be using. NULL is allowed.
 * @retval -EBUSY An endpoint still uses it.
 */
WEFT_API int weft_queue_close(struct weft_queue *queue);

/**
 * A descriptor that becomes readable when a completion arrives. It stays so until weft_queue_poll()
 * returns fewer completions than its capacity.
 */
WEFT_API int weft_queue_fd(struct weft_queue *queue);

/** Take up to @p capacity completions, and return how many. Any thread; makes no progress. */
WEFT_API int weft_queue_poll(struct weft_queue *queue, struct weft_completion *out, int capacity);

/**
 * Like weft_queue_poll(), but sleep for up to @p timeout_ms (negative: for ever) until there is a
 * completion. Another thread must drive the reactor.
 *
 * @retval -EDEADLK Called from one of that reactor's callbacks.
 */
WEFT_API int weft_queue_wait(struct weft_queue *queue, struct weft_completion *out, int capacity,
			     int timeout_ms);

/* ---- Endpoints ---- */

/** Completions go to the operation's callback; or else to @c callback, @c queue or weft_poll(). */
struct weft_endpoint_opts {
	const char *settings;     /**< Overrides the reactor's. */
	struct weft_table *table; /**< NULL makes a private one. */
	weft_callback callback;
	struct weft_queue *queue; /**< Not together with @c callback. */
	weft_peer_callback on_peer;
	void *context; /**< For @c on_peer, @c on_caller and weft_endpoint_context(). */
	weft_caller_callback on_caller; /**< NULL lets in all who have the address or a key. */
};

WEFT_API int weft_endpoint_open_sized(struct weft_reactor *reactor,
				      const struct weft_endpoint_opts *opts, size_t size,
				      struct weft_endpoint **out);

/**
 * Open an endpoint with a new address, on every transport that works.
 *
 * @param opts     Read only during the call; may be NULL.
 * @param[out] out Release with weft_endpoint_close() or weft_reactor_close().
 * @return 0, or why a transport that the `transports` setting demands is missing.
 */
static inline int weft_endpoint_open(struct weft_reactor *reactor,
				     const struct weft_endpoint_opts *opts,
				     struct weft_endpoint **out)
{
	return weft_endpoint_open_sized(reactor, opts, sizeof(*opts), out);
}

/**
 * Begin to close. Receives are cancelled, and sends get @p timeout_ms (negative: for ever) before
 * they fail with -ETIMEDOUT. Peers see -ESHUTDOWN. Only a sender that is stopped in the middle of
 * writing to a receive without a timeout can hold a close up for longer; see weft_cancel().
 *
 * The endpoint's last completion has WEFT_CLOSED and @p context. Its status is 0 if every send that
 * was pending went out, or else that of the first that did not. Until it has been taken, only
 * weft_poll(), weft_wait(), weft_cancel(), weft_release(), weft_fragment_return(),
 * weft_peer_context() and weft_endpoint_dump() may be called; then none.
 *
 * The endpoint's views are released at once. A send whose reader still has a view when time is up
 * succeeds; or, if the process has other endpoints open, fails with -EBUSY: its buffer may then be
 * freed, but not written.
 */
WEFT_API int weft_endpoint_close(struct weft_endpoint *endpoint, int timeout_ms, void *context);

/**
 * Hang up on a peer, and discard its messages that wait for a receive and are not claimed.
 * Operations pending with it fail with -ECONNABORTED, on both sides. Messages that were in flight
 * may still reach a wildcard receive or a handler. The peer may call again, and a new operation on
 * a table id connects again. This endpoint's `on_peer` is not called.
 *
 * @retval -ENOENT Unknown peer id.
 */
WEFT_API int weft_peer_drop(struct weft_endpoint *endpoint, weft_peer_id peer);

/** Copy out the address that peers insert. Its TCP port listens from then on. Any thread. */
WEFT_API int weft_endpoint_address(struct weft_endpoint *endpoint, struct weft_address *address);

/** The endpoint's table, valid as long as the endpoint is; NULL for NULL. Any thread. */
WEFT_API struct weft_table *weft_endpoint_table(struct weft_endpoint *endpoint);

/** The context in the endpoint's options, for callbacks to find; NULL for NULL. Any thread. */
WEFT_API void *weft_endpoint_context(struct weft_endpoint *endpoint);

/* ---- Seeing inside an endpoint. None of these makes progress. ---- */

/** What weft_transport_query() tells. */
struct weft_transport_info {
	const char *name;
	const char *refusal; /**< NULL if it is open, or else why not. */
	const char *detail;  /**< The device that it runs on, and the others; or "". */
};

WEFT_API int weft_transport_query_sized(struct weft_endpoint *endpoint, unsigned index,
					struct weft_transport_info *info, size_t size);

/**
 * Describe transport number @p index, counting from 0. The strings last as long as the endpoint.
 * @retval -ENOENT There are no more.
 */
static inline int weft_transport_query(struct weft_endpoint *endpoint, unsigned index,
				       struct weft_transport_info *info)
{
	return weft_transport_query_sized(endpoint, index, info, sizeof(*info));
}

WEFT_API int weft_endpoint_query_sized(struct weft_endpoint *endpoint,
				       struct weft_endpoint_info *info, size_t size);

/** The endpoint's queues and caches. It takes time in proportion to the peers in use. */
static inline int weft_endpoint_query(struct weft_endpoint *endpoint,
				      struct weft_endpoint_info *info)
{
	return weft_endpoint_query_sized(endpoint, info, sizeof(*info));
}

WEFT_API int weft_peer_query_sized(struct weft_endpoint *endpoint, weft_peer_id peer,
				   struct weft_peer_info *info, size_t size);

/**
 * Describe a peer: its state, its transport, why each faster path was ruled out, and what is
 * pending with it.
 *
 * @retval -ENOENT Unknown peer id.
 */
static inline int weft_peer_query(struct weft_endpoint *endpoint, weft_peer_id peer,
				  struct weft_peer_info *info)
{
	return weft_peer_query_sized(endpoint, peer, info, sizeof(*info));
}

WEFT_API int weft_traffic_query_sized(struct weft_endpoint *endpoint, weft_peer_id peer,
				      struct weft_traffic_info *info, int capacity, size_t size);

/**
 * Count messages and bytes, in one entry for each protocol that has carried any. The strings last
 * as long as the library.
 *
 * @param peer      One peer, over the transport that it used last; or WEFT_PEER_ANY for all that
 *                  the endpoint has ever had.
 * @param[out] info Gets the first @p capacity entries. May be NULL if that is 0.
 * @return How many entries there are, which may be above @p capacity.
 * @retval -ENOENT Unknown peer id.
 */
static inline int weft_traffic_query(struct weft_endpoint *endpoint, weft_peer_id peer,
				     struct weft_traffic_info *info, int capacity)
{
	return weft_traffic_query_sized(endpoint, peer, info, capacity, sizeof(*info));
}

/**
 * Write a line for each peer in use, for each pending operation with what it waits for, and for
 * each message that waits for a receive. It works while the endpoint closes, too. The text is for
 * people, and its form may change.
 *
 * @param write Runs during the call. NULL writes to stderr, which suits a debugger.
 */
WEFT_API int weft_endpoint_dump(struct weft_endpoint *endpoint, weft_dump_callback write,
				void *context);

/*
 * ---- Sending and receiving ----
 *
 * The short calls are the common cases of weft_sendmsg() and weft_recvmsg(). A buffer of no bytes
 * may be NULL. A post that returns 0 completes exactly once, and its buffers are weft's until then.
 * Every post may return:
 *   -EAGAIN    The send or receive queue is full: make progress and take completions. A callback
 *              cannot do that, and should call weft_notify_room() instead.
 *   -ENOENT    Unknown peer id.
 *   -EMSGSIZE  Longer than the limit for that kind of message.
 *
 * If the peer is gone, it returns -ECONNRESET, -ESHUTDOWN, -ECONNABORTED, -EHOSTUNREACH, -EPROTO,
 * -EPROTONOSUPPORT, -EKEYREJECTED or -EEXIST; weft_strerror() tells them apart. A completion may
 * have those too, and -ECANCELED, -ETIMEDOUT, -EFAULT, or -EMSGSIZE for a receive that was too
 * short. A receive is still accepted while a message that the peer left matches it.
 *
 * With WEFT_DEVICE, a post returns -ENODEV if there is no CUDA driver or weft was built without
 * it, and -EINVAL for a buffer that is not device memory. A copy that the driver fails gives -EIO.
 */

/** Send a tagged message. It completes when the buffer may be used again. */
WEFT_API int weft_send(struct weft_endpoint *endpoint, weft_peer_id peer, const void *buffer,
		       size_t length, uint64_t tag, void *context);

/**
 * Send a tagged message of at most WEFT_INJECT_MAX bytes now. The buffer is free on return, and
 * there is no completion.
 *
 * @retval -EAGAIN It cannot leave now. Make progress, or fall back to weft_send().
 */
WEFT_API int weft_inject(struct weft_endpoint *endpoint, weft_peer_id peer, const void *buffer,
			 size_t length, uint64_t tag);

/** Receive the oldest message from @p peer whose tag equals @p tag in all bits but @p ignore's. */
WEFT_API int weft_recv(struct weft_endpoint *endpoint, weft_peer_id peer, void *buffer,
		       size_t length, uint64_t tag, uint64_t ignore, void *context);

WEFT_API int weft_sendmsg_sized(struct weft_endpoint *endpoint, const struct weft_msg *msg,
				size_t size);
WEFT_API int weft_recvmsg_sized(struct weft_endpoint *endpoint, const struct weft_msg *msg,
				size_t size);
WEFT_API int weft_peek_sized(struct weft_endpoint *endpoint, const struct weft_msg *msg,
			     size_t size, struct weft_completion *found, weft_claim *claim);
WEFT_API int weft_probe_sized(struct weft_endpoint *endpoint, const struct weft_msg *msg,
			      size_t size, weft_claim *claim);

/**
 * Any send. Flags: WEFT_UNTAGGED or WEFT_ACTIVE; WEFT_IMM; WEFT_MORE; and either WEFT_INJECT or any
 * of WEFT_SILENT, WEFT_DELIVERED and WEFT_MATCHED. Either WEFT_DEVICE or WEFT_PACKED goes with all
 * but WEFT_ACTIVE and WEFT_INJECT.
 */
static inline int weft_sendmsg(struct weft_endpoint *endpoint, const struct weft_msg *msg)
{
	return weft_sendmsg_sized(endpoint, msg, sizeof(*msg));
}

/**
 * Any receive. Flags: WEFT_UNTAGGED, WEFT_SILENT, and either WEFT_PACKED or any of WEFT_MULTI and
 * WEFT_DEVICE. Or WEFT_BORROWED, with WEFT_UNTAGGED alone: see weft_borrow(), whose limit is then
 * the length of one iovec with no base; with no iovec there is none.
 *
 * A multi-receive has one buffer. Each message in it completes with WEFT_RECEIVED. The buffer's own
 * completion, with WEFT_RELEASED, comes last: when too little is left, or the next message does not
 * fit. That message goes to the next receive, and is truncated only by a buffer that is still
 * empty.
 *
 * @retval -ENOENT Also: the claim is unknown or used up.
 */
static inline int weft_recvmsg(struct weft_endpoint *endpoint, const struct weft_msg *msg)
{
	return weft_recvmsg_sized(endpoint, msg, sizeof(*msg));
}

/**
 * Receive with no buffer. On success the completion's buffer and length are a read-only view of the
 * message, in host memory, which is NULL if that is empty. It lasts until weft_release() or the
 * endpoint's close, even if its sender dies or closes.
 *
 * A message of more than 16 KiB in one buffer from a local sender's weft_mem_alloc() is not copied.
 * Its send completes at the release, and a cancel or a deadline comes too late for it. For any
 * other, weft supplies the memory. While views fill the `unexpected_budget`, receives or senders
 * wait.
 *
 * @param limit The most that weft may supply. A longer message, or a large one above the budget, is
 *              dropped as by a receive of no bytes: the status is -EMSGSIZE, with its full length.
 */
WEFT_API int weft_borrow(struct weft_endpoint *endpoint, weft_peer_id peer, size_t limit,
			 uint64_t tag, uint64_t ignore, void *context);

/**
 * Give a view back, by its completion's buffer and length. NULL and 0 are allowed.
 * @retval -ENOENT There is no such view.
 */
WEFT_API int weft_release(struct weft_endpoint *endpoint, const void *view, size_t length);

/**
 * Describe the message that a receive with the peer, tag, ignore mask and WEFT_UNTAGGED flag of
 * @p msg would get now. Makes no progress. If @p msg has WEFT_BORROWED, then so has @p found where
 * a borrowed receive could do without a copy.
 *
 * @param[out] claim If not NULL, the message is set aside for weft_recvmsg() or weft_discard().
 * @retval -ENOMSG There is none.
 */
static inline int weft_peek(struct weft_endpoint *endpoint, const struct weft_msg *msg,
			    struct weft_completion *found, weft_claim *claim)
{
	return weft_peek_sized(endpoint, msg, sizeof(*msg), found, claim);
}

/**
 * Wait for a message and claim it, so that you can choose a buffer once its length is known. In all
 * other ways it is a receive with no buffer: it matches, times out, is cancelled and completes as
 * one. Its only flag is WEFT_UNTAGGED. The completion describes the message as weft_peek() with
 * WEFT_BORROWED does. Its buffer is NULL; or, for a small message, a view that lasts until the
 * claim is used or the endpoint begins to close.
 *
 * @param[out] claim Is weft's until the completion, and set if that is a success.
 */
static inline int weft_probe(struct weft_endpoint *endpoint, const struct weft_msg *msg,
			     weft_claim *claim)
{
	return weft_probe_sized(endpoint, msg, sizeof(*msg), claim);
}

/**
 * Drop a claimed message. Its send completes as if the message had been received.
 * @retval -ENOENT The claim is unknown or used up.
 */
WEFT_API int weft_discard(struct weft_endpoint *endpoint, weft_claim claim);

/**
 * Cancel every pending operation with this context. Each still completes: with -ECANCELED, or with
 * its usual result if the cancel came too late. Finding none is no error. If a transfer is under
 * way, the peer's operation fails as cancelled too. A send that waits only for WEFT_DELIVERED or
 * WEFT_MATCHED may still be received. If a local sender is writing a slice of its message into a
 * receive's buffer, that receive completes only when the slice is done; a receive with a timeout
 * never lets the sender write. The call takes time in proportion to the operations with this
 * context, plus those posted since the last cancel.
 *
 * @param flags 0 or WEFT_UNSTARTED.
 */
WEFT_API int weft_cancel(struct weft_endpoint *endpoint, void *context, uint32_t flags);

/**
 * Take one turn of the reactor, then up to @p capacity completions. Owner only.
 * @return How many, or an error of weft_reactor_progress().
 */
WEFT_API int weft_poll(struct weft_endpoint *endpoint, struct weft_completion *out, int capacity);

/** Like weft_poll(), but take no turn of the reactor first. Owner only. */
WEFT_API int weft_take(struct weft_endpoint *endpoint, struct weft_completion *out, int capacity);

/**
 * Like weft_poll(), but wait until there is a completion. Owner only.
 *
 * @param timeout_ms Negative is for ever.
 * @return 0 when the time is up or weft_reactor_wake() was called.
 * @retval -EINVAL The endpoint has a callback or a queue, so none would ever come.
 */
WEFT_API int weft_wait(struct weft_endpoint *endpoint, struct weft_completion *out, int capacity,
		       int timeout_ms);

/**
 * Post a weft_send(), and wait for it. Its completion goes to no callback, queue or poll.
 *
 * @param timeout_ms Negative is for ever.
 * @retval -EINTR The message was not delivered, and the buffer is free. A send that has begun gets
 *                0.1 s to finish first, and is then cancelled as by weft_cancel(). For one
 *                that has been borrowed, that and the timeout come too late.
 * @return The post's error or the completion's status, with weft_last_error() set for either;
 *         -EDEADLK from a callback.
 */
WEFT_API int weft_send_wait(struct weft_endpoint *endpoint, weft_peer_id peer, const void *buffer,
			    size_t length, uint64_t tag, int timeout_ms);

/**
 * Post a weft_recv(), and wait for it as weft_send_wait() does. The completion is stored in
 * @p done, which may be NULL.
 *
 * @retval -EINTR No message was taken, and the buffer is free. A message that has begun to arrive
 *                gets a second to finish instead, and then fails with -ECANCELED.
 */
WEFT_API int weft_recv_wait(struct weft_endpoint *endpoint, weft_peer_id peer, void *buffer,
			    size_t length, uint64_t tag, uint64_t ignore, int timeout_ms,
			    struct weft_completion *done);

/* ---- Active messages. Send them with weft_sendmsg() or as fragments. ---- */

/**
 * Set the handler for active messages with this id, or remove it with NULL. The payload that the
 * handler sees is aligned to 8 bytes, and is valid until it returns. Messages with no handler are
 * dropped and counted, and the first of each id is logged.
 */
WEFT_API int weft_handler_set(struct weft_endpoint *endpoint, unsigned id, weft_callback handler,
			      void *context);

/**
 * Take a pooled fragment. Send it or return it before the endpoint has closed.
 * @retval -EMSGSIZE The two sizes add up to more than WEFT_ACTIVE_MAX.
 */
WEFT_API int weft_fragment_take(struct weft_endpoint *endpoint, size_t header_size,
				size_t payload_size, struct weft_fragment **out);

/**
 * Send a fragment's header and payload as one active message. It goes as an inject if it is small
 * and can leave now, and otherwise as an ordinary send. Either way it completes once, with a NULL
 * buffer. If the post succeeds, the fragment belongs to weft from then on. If the post is refused,
 * it is still the caller's.
 *
 * @param callback As in struct weft_msg.
 */
WEFT_API int weft_fragment_send(struct weft_endpoint *endpoint, struct weft_fragment *fragment,
				weft_peer_id peer, unsigned id, weft_callback callback,
				void *context);

/** Give a fragment back unsent. */
WEFT_API int weft_fragment_return(struct weft_endpoint *endpoint, struct weft_fragment *fragment);

#ifdef __cplusplus
}
#endif

#include "weft_memory.h"
#include "weft_server.h"

#endif
