/* Real signals from a timer. They are SIGUSR1, since SIGALRM is the ranks' watchdog. */
#ifndef TESTS_SIGNALS_H
#define TESTS_SIGNALS_H

#include <signal.h>
#include <stdatomic.h>
#include <time.h>

#include "test.h"

typedef int (*signal_action)(struct weft_reactor *reactor);

static _Atomic signal_action on_each_signal;
static struct weft_reactor *_Atomic signalled_reactor;
static atomic_int signal_count;

static void handle_signal(int number)
{
	signal_action action = on_each_signal;

	(void)number;
	signal_count++;
	if (action)
		action(signalled_reactor);
}

/* The handler calls @action, if not NULL. Both times are below a second; a delay of 0 stops.
 */
static inline void send_signals(signal_action action, struct weft_reactor *reactor, long delay_us,
				long period_us)
{
	static timer_t timer;
	static pid_t owner;
	/* As with signal(), the kernel restarts what it can. */
	struct sigaction handling = {.sa_handler = handle_signal, .sa_flags = SA_RESTART};
	struct sigevent event = {.sigev_notify = SIGEV_SIGNAL, .sigev_signo = SIGUSR1};
	struct itimerspec times = {{0, period_us * 1000}, {0, delay_us * 1000}};

	if (owner != getpid())
		check_ok(timer_create(CLOCK_MONOTONIC, &event, &timer));
	owner = getpid();
	signalled_reactor = reactor;
	on_each_signal = action;
	check(!sigaction(SIGUSR1, &handling, NULL) && !timer_settime(timer, 0, &times, NULL));
}

static inline void stop_signals(void)
{
	send_signals(NULL, NULL, 0, 0);
}

#endif
