/* The progress thread, and how other threads reach a reactor that it drives. */
#ifndef WEFT_REACTOR_THREAD_H
#define WEFT_REACTOR_THREAD_H

#include <pthread.h>

#include "reactor/reactor.h"

/* A handoff is a call that a foreign thread hands in. It has room for a post with its payload. */
#define WEFT_HANDOFF_SIZE (WEFT_INJECT_MAX + 640)

/* pthread_create(), for a thread that has every signal blocked from its first instruction. */
int weft_thread_create(pthread_t *id, const pthread_attr_t *attributes, void *(*run)(void *),
		       void *argument);

/* @cpu is negative for any. */
int weft_thread_start(struct weft_reactor *reactor, int cpu);
void weft_thread_stop(struct weft_reactor *reactor);

/* Does a progress thread drive @reactor, and is the caller another thread? */
static inline bool weft_thread_is_foreign(const struct weft_reactor *reactor)
{
	return unlikely(weft_scheduler_alerts(&reactor->scheduler) & WEFT_ALERT_THREADED) &&
	       !weft_reactor_runs_here(reactor);
}

/*
 * From a foreign thread: returns WEFT_HANDOFF_SIZE bytes to fill in, or NULL if too many handoffs
 * wait. Once sent, the progress thread passes them to @run, in order.
 */
void *weft_handoff_start(struct weft_reactor *reactor, void (*run)(void *body));
void weft_handoff_send(struct weft_reactor *reactor, void *body);
int weft_thread_run_handoffs(struct weft_reactor *reactor);

/*
 * Brackets a call that uses the reactor's state. A foreign thread pauses the progress thread,
 * which first runs the earlier handoffs, and then stands still until weft_reactor_leave().
 */
int weft_reactor_enter_slow(struct weft_reactor *reactor);
/* For a call that makes no work, and so need not wake a reactor that sleeps. */
int weft_reactor_enter_to_look(struct weft_reactor *reactor);
void weft_thread_unpause(struct weft_reactor *reactor);

static inline int weft_reactor_enter(struct weft_reactor *reactor)
{
	return unlikely(weft_scheduler_alerts(&reactor->scheduler))
		       ? weft_reactor_enter_slow(reactor)
		       : 0;
}

/* Returns @result, for the caller to pass on. */
static inline int weft_reactor_leave(struct weft_reactor *reactor, int result)
{
	if (weft_thread_is_foreign(reactor))
		weft_thread_unpause(reactor);
	return result;
}

#endif
