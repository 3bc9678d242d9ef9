/* The progress thread, and how other threads reach a reactor that it drives. */
#ifndef WEFT_REACTOR_THREAD_H
#define WEFT_REACTOR_THREAD_H

#include "reactor/reactor.h"

/* A letter is a call that a foreign thread hands in: here, room for a post with its payload. */
#define WEFT_LETTER_SIZE (WEFT_INJECT_MAX + 640)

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
 * From a foreign thread: returns WEFT_LETTER_SIZE bytes to fill in, or NULL if too many letters
 * wait. Once sent, the progress thread passes them to @open, in order.
 */
void *weft_letter_start(struct weft_reactor *reactor, void (*open)(void *body));
void weft_letter_send(struct weft_reactor *reactor, void *body);
int weft_thread_open_letters(struct weft_reactor *reactor);

/*
 * Brackets a call that uses the reactor's state. A foreign thread pauses the progress thread,
 * which first opens the earlier letters, and then stands still until weft_reactor_leave().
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
