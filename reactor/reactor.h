/* The loop. It knows sources, descriptors, alarms and tasks, and never a transport's name. */
#ifndef WEFT_REACTOR_REACTOR_H
#define WEFT_REACTOR_REACTOR_H

#include "core/op.h"
#include "core/settings.h"
#include "reactor/clock.h"
#include "reactor/fork.h"
#include "reactor/lock.h"
#include "reactor/senders.h"

/* Something that is polled in every turn. */
struct weft_source {
	struct weft_list link;
	/* Does a bounded share of work, and returns how much. */
	int (*poll)(struct weft_source *source);
	/*
	 * Arranges that new work wakes the reactor, then looks once more. Returns false if there is
	 * work. The order is what makes sleeping free of races.
	 */
	bool (*arm)(struct weft_source *source);
	/* Optional. The reactor is awake again; it may be called without an arm before it. */
	void (*disarm)(struct weft_source *source);
};

/* A descriptor, with the level-triggered events of poll(). A wake-up may be spurious. */
struct weft_watch {
	int fd;
	uint32_t events;
	void (*ready)(struct weft_watch *watch, uint32_t events);
	/*
	 * For a socket that must close the moment that its process dies, such as one that listens.
	 * On io_uring, each of its events costs one more system call.
	 */
	bool outside_ring;

	struct weft_list in_ready;
	uint32_t pending;
	struct weft_list in_unarmed; /* This and the next two are the io_uring back end's. */
	uint32_t request;
	bool by_edge;
};

/* A hook, queue or sleeper of the application's. Closing the reactor frees those still open. */
struct weft_tenant {
	struct weft_list link;
	void (*evict)(struct weft_tenant *tenant);
};

struct weft_reactor {
	struct weft_scheduler scheduler;
	_Atomic(const void *) turning; /* The thread that is inside a turn, or NULL. */
	bool service_due;
	uint8_t patient_turns;
	bool polls_by_clock;
	struct weft_list sources;
	struct weft_list *next_source; /* So that a poll may remove any source. */
	/* io_uring's ring has news if head and tail differ, or a flag of the mask is set. */
	const _Atomic unsigned *news_head, *news_tail, *news_flags;
	unsigned news_mask;
	uint64_t last_tick;
	uint64_t tick_stride;

	const struct weft_backend *backend;
	void *backend_state;
	char backend_reason[160];
	int fd;                      /* An epoll set: all that a sleeper watches. */
	int wake_fd;                 /* An eventfd in that set, edge-triggered and so never read. */
	struct weft_watch **watches; /* By descriptor. */
	size_t watch_limit;
	struct weft_list ready;
	uint64_t next_check; /* When quiet descriptors are looked at again. */
	uint64_t timer_due;  /* What the back end's timer is set to. */

	struct weft_senders senders;

	unsigned spin_skips;
	unsigned spin_backoff;
	bool kicked;
	bool armed; /* Whatever needs the reactor will make its descriptor readable. */
	uint64_t sleeps;

	uint64_t (*clock)(void *context); /* NULL is the real one. */
	void *context;
	struct weft_settings settings;
	struct weft_thread *thread;
	struct weft_list tenants;
	struct weft_source copier;
	struct weft_fork_guard fork_guard;

	/* Odd from an interrupt until the resume, which counts on so that no waiter misses it. */
	_Atomic uint32_t interrupts;
	_Atomic uint32_t unparks; /* The futex of parked threads. */
	_Atomic unsigned parked;
	struct weft_lock lock;

	struct {
		struct weft_source source;
		struct weft_list waiters; /* Oldest first. */
	} room;
};

#define WEFT_INTERRUPTED UINT32_C(1)

/* The caller has zeroed @reactor and set its settings, log, clock and context. */
int weft_reactor_init(struct weft_reactor *reactor);
void weft_reactor_fini(struct weft_reactor *reactor);
const char *weft_reactor_backend_name(const struct weft_reactor *reactor);

static inline struct weft_reactor *weft_reactor_of(struct weft_scheduler *scheduler)
{
	return weft_container_of(scheduler, struct weft_reactor, scheduler);
}

void weft_source_add(struct weft_reactor *reactor, struct weft_source *source);
void weft_source_remove(struct weft_reactor *reactor, struct weft_source *source);

/* Writes to a reactor's wake_fd, ours or another process's. */
void weft_wake_through(int wake_fd);

int weft_reactor_take_signals(struct weft_reactor *reactor);
int weft_reactor_service(struct weft_reactor *reactor);

WEFT_INLINE bool weft_reactor_backend_has_news(const struct weft_reactor *reactor)
{
	/* A hint: the back end reads its ring again, with the ordering that it needs. */
	return atomic_load_explicit(reactor->news_head, memory_order_relaxed) !=
		       atomic_load_explicit(reactor->news_tail, memory_order_relaxed) ||
	       (atomic_load_explicit(reactor->news_flags, memory_order_relaxed) &
		reactor->news_mask);
}

/* Reading the ticks slows a turn, so most turns skip that for an alarm that may be late. */
WEFT_INLINE bool weft_reactor_minds_alarms(struct weft_reactor *reactor)
{
	const struct weft_alarm *first = reactor->scheduler.alarms;

	return first && (first != reactor->scheduler.patient_alarm || first->child ||
			 !++reactor->patient_turns);
}

WEFT_INLINE bool weft_reactor_needs_service(struct weft_reactor *reactor)
{
	if (reactor->service_due || weft_reactor_backend_has_news(reactor))
		return true;
	return (reactor->polls_by_clock || weft_reactor_minds_alarms(reactor)) &&
	       weft_ticks() - reactor->last_tick >= reactor->tick_stride;
}

WEFT_INLINE void weft_reactor_mark_turn(struct weft_reactor *reactor, const void *thread)
{
	atomic_store_explicit(&reactor->turning, thread, memory_order_relaxed);
}

/* Is the caller inside one of the reactor's callbacks? Any thread may ask. */
WEFT_INLINE bool weft_reactor_runs_here(const struct weft_reactor *reactor)
{
	return atomic_load_explicit(&reactor->turning, memory_order_relaxed) == weft_this_thread();
}

/* One turn. Returns how much it did. */
WEFT_INLINE int weft_reactor_turn(struct weft_reactor *reactor)
{
	struct weft_scheduler *scheduler = &reactor->scheduler;
	int work = 0;

	weft_reactor_mark_turn(reactor, weft_this_thread());
	if (unlikely(weft_scheduler_alerts(scheduler) & (WEFT_ALERT_SIGNALS | WEFT_ALERT_ASLEEP)))
		work = weft_reactor_take_signals(reactor);
	for (struct weft_list *node = reactor->sources.next; node != &reactor->sources;
	     node = reactor->next_source) {
		struct weft_source *source = weft_container_of(node, struct weft_source, link);

		reactor->next_source = node->next;
		work += source->poll(source);
	}
	if (unlikely(weft_reactor_needs_service(reactor)))
		work += weft_reactor_service(reactor);
	if (unlikely(!weft_list_empty(&scheduler->tasks))) {
		work += weft_tasks_run(scheduler);
		/* Tasks run handlers too. */
		if (!weft_list_empty(&reactor->senders.due) && !scheduler->callbacks.first)
			weft_senders_flush(reactor);
	}
	if (scheduler->callbacks.first) {
		work += weft_callbacks_run(scheduler);
		if (unlikely(!weft_list_empty(&reactor->senders.due)))
			weft_senders_flush(reactor);
	}
	weft_reactor_mark_turn(reactor, NULL);
	return work;
}

/* Stops the kernel's work for this thread, so that another may drive the reactor. */
void weft_reactor_rest(struct weft_reactor *reactor);

/* reactor/watch.c. The caller has set the watch's fd, events and ready. */

int weft_watch_start(struct weft_reactor *reactor, struct weft_watch *watch);
/* For a descriptor of the application's: refuses what either back end could not watch. */
int weft_watch_start_foreign(struct weft_reactor *reactor, struct weft_watch *watch);
int weft_watch_change(struct weft_reactor *reactor, struct weft_watch *watch, uint32_t events);
/* Harmless on a watch that is not running. Afterwards the descriptor may be closed. */
void weft_watch_stop(struct weft_reactor *reactor, struct weft_watch *watch);

/* Stops the watch, and closes its socket. Harmless on one whose descriptor is negative. */
void weft_watch_close_socket(struct weft_reactor *reactor, struct weft_watch *watch);

/* reactor/copies.c */

void weft_copies_init(struct weft_reactor *reactor);

/* reactor/room.c */

void weft_room_init(struct weft_reactor *reactor);
/* Completes @op once there is the room that op->room names. */
void weft_room_await(struct weft_reactor *reactor, struct weft_op *op);

/* reactor/wait.c */

/* Arms the sources and the timer. Returns how long the reactor may sleep, as a poll() timeout. */
int weft_reactor_arm(struct weft_reactor *reactor);
/* weft_reactor_arm() for a caller that only polls reactor->fd, which leaves old events in it. */
int weft_reactor_may_sleep(struct weft_reactor *reactor);
/* Takes turns until one does something, for the spin time at most; less if spins keep failing. */
int weft_reactor_busy_wait(struct weft_reactor *reactor, uint64_t deadline);
/* Spins, then sleeps, until a turn does something. Returns 0 at @deadline, on the real clock. */
int weft_reactor_block(struct weft_reactor *reactor, uint64_t deadline);

#endif
