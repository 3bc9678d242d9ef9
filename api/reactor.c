/* Opening, driving and closing a reactor. */
#include <sched.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

#include "api/call.h"
#include "api/stat.h"
#include "mem/kind.h"
#include "reactor/queue.h"
#include "tcp/lookup.h"

#define CLOSE_TIMEOUT (5 * WEFT_SECOND)

/* If stderr is a pipe that nobody reads, the SIGPIPE is ours to take. */
static void log_to_stderr(enum weft_log_level level, const char *line, void *context)
{
	static const char *const names[] = {"", "error", "warning", "info"};
	sigset_t sigpipe, blocked, pending;

	(void)context;
	sigemptyset(&sigpipe);
	sigaddset(&sigpipe, SIGPIPE);
	pthread_sigmask(SIG_BLOCK, &sigpipe, &blocked);
	sigpending(&pending);
	if (fprintf(stderr, "weft[%d]: %s: %s\n", getpid(), names[level], line) < 0 &&
	    errno == EPIPE && !sigismember(&pending, SIGPIPE))
		sigtimedwait(&sigpipe, NULL, &(struct timespec){0});
	pthread_sigmask(SIG_SETMASK, &blocked, NULL);
}

static int configure(struct weft_reactor *reactor, const struct weft_reactor_opts *opts)
{
	int err = weft_settings_load(&reactor->settings, environ);

	if (err || (err = weft_settings_apply(&reactor->settings, opts->settings, true)))
		return err;
	reactor->clock = opts->clock;
	reactor->context = opts->context;
	reactor->scheduler.log =
		(struct weft_log){(enum weft_log_level)reactor->settings.log,
				  opts->log ? opts->log : log_to_stderr, opts->context};
	weft_settings_warn_unknown(environ, &reactor->scheduler.log);
	return 0;
}

int weft_reactor_open_sized(const struct weft_reactor_opts *given, size_t size,
			    struct weft_reactor **out)
{
	struct weft_reactor_opts opts;

	WEFT_REQUIRE(out);
	int err = weft_struct_in(&opts, sizeof(opts), given, size);

	if (err)
		return err;
	struct weft_reactor *reactor = calloc(1, sizeof(*reactor));

	if (!reactor)
		return weft_fail_memory();
	if ((err = configure(reactor, &opts)) || (err = weft_reactor_init(reactor))) {
		free(reactor);
		return err;
	}
	reactor->scheduler.gpu_memory = &weft_cuda_kind;
	weft_stat_serve(reactor);
	*out = reactor;
	return 0;
}

/* Moves one endpoint towards its end. Returns the status of its close, once there is one. */
static int hurry(struct weft_endpoint *endpoint, uint64_t deadline)
{
	struct weft_scheduler *scheduler = endpoint->scheduler;

	if (!endpoint->closing)
		weft_endpoint_begin_close(endpoint, WEFT_NEVER, NULL);
	weft_endpoint_close_by(endpoint, deadline, scheduler->now(scheduler));
	if (endpoint->closing == WEFT_CLOSE_REPORTED && endpoint->completions != &endpoint->polled)
		weft_queue_release_closed(
			weft_container_of(endpoint->completions, struct weft_queue, pending), true);
	while (endpoint->completions->first) {
		struct weft_op *op = weft_op_fifo_pop(endpoint->completions);

		weft_op_release(op->endpoint, op);
	}
	return endpoint->closing >= WEFT_CLOSE_REPORTED ? endpoint->last->done.status : 0;
}

int weft_reactor_close(struct weft_reactor *reactor)
{
	int status = reactor ? weft_reactor_stop(reactor) : 0;

	if (!reactor || status)
		return status;
	struct weft_list *endpoints = &reactor->scheduler.endpoints;
	uint64_t deadline = reactor->scheduler.now(&reactor->scheduler) + CLOSE_TIMEOUT;

	/* Endpoints whose close has been reported must not affect this call's status. */
	weft_list_each_entry (struct weft_endpoint, endpoint, endpoints, in_scheduler)
		if (endpoint->closing == WEFT_CLOSE_DONE)
			weft_endpoint_destroy(endpoint);
	while (!weft_list_empty(endpoints)) {
		weft_list_each_entry (struct weft_endpoint, endpoint, endpoints, in_scheduler) {
			int err = hurry(endpoint, deadline);

			if (err && !status)
				status = err;
		}
		weft_reactor_block(reactor, WEFT_NEVER);
	}
	weft_reactor_fini(reactor);
	free(reactor);
	weft_lookups_let_library_go();
	return status ? weft_fail(status, "a send did not go out: %s", weft_status_text(status))
		      : 0;
}

int weft_reactor_query_sized(struct weft_reactor *reactor, struct weft_reactor_info *info,
			     size_t size)
{
	WEFT_REQUIRE(reactor);
	WEFT_REQUIRE(info);
	int err = weft_reactor_enter_to_look(reactor);

	if (err)
		return err;
	struct weft_reactor_info ours = {weft_reactor_backend_name(reactor),
					 reactor->backend_reason, reactor->sleeps};

	weft_struct_out(info, size, &ours, sizeof(ours));
	return weft_reactor_leave(reactor, 0);
}

int weft_reactor_progress(struct weft_reactor *reactor)
{
	WEFT_REQUIRE(reactor);
	int err = weft_check_driver(reactor);

	return err ? err : weft_reactor_turn(reactor);
}

int weft_reactor_spin(struct weft_reactor *reactor)
{
	WEFT_REQUIRE(reactor);
	int err = weft_check_driver(reactor);

	return err ? err : weft_reactor_busy_wait(reactor, WEFT_NEVER);
}

static bool completions_wait(struct weft_reactor *reactor)
{
	weft_list_each_entry (struct weft_endpoint, endpoint, &reactor->scheduler.endpoints,
			      in_scheduler)
		if (endpoint->polled.first)
			return true;
	return false;
}

int weft_reactor_wait(struct weft_reactor *reactor, int timeout_ms)
{
	WEFT_REQUIRE(reactor);
	int err = weft_check_driver(reactor);

	if (err)
		return err;
	if (weft_lock_is_held(&reactor->lock))
		return weft_fail(-EBUSY, "under the lock, use weft_reactor_wait_until()");
	bool ready = reactor->kicked || completions_wait(reactor);
	struct weft_waiter waiter = weft_waiter_for(reactor, NULL, NULL, ready ? 0 : timeout_ms);
	int work = ready + weft_reactor_block(reactor, weft_waiter_is_interrupted(reactor, &waiter)
							       ? 0
							       : waiter.deadline);

	if (!ready && !reactor->kicked && weft_waiter_is_interrupted(reactor, &waiter))
		return weft_waiter_status(reactor, &waiter);
	reactor->kicked = false;
	return work;
}

/* For calls that a signal handler may make, and that therefore must not format a message. */
static int check_plainly(const struct weft_reactor *reactor)
{
	if (!reactor)
		return weft_fail_plain(-EINVAL, "reactor is NULL");
	if (weft_reactor_is_inherited(reactor))
		return weft_fail_plain(-EBADF, "the reactor was inherited through fork");
	return 0;
}

int weft_reactor_wake(struct weft_reactor *reactor)
{
	int err = check_plainly(reactor);

	if (!err)
		weft_scheduler_signal(&reactor->scheduler, WEFT_ALERT_KICK);
	return err;
}

int weft_reactor_interrupt(struct weft_reactor *reactor)
{
	int err = check_plainly(reactor);

	if (err)
		return err;
	atomic_fetch_or(&reactor->interrupts, WEFT_INTERRUPTED);
	weft_scheduler_signal(&reactor->scheduler, WEFT_ALERT_INTERRUPT);
	weft_unpark(reactor, NULL);
	return 0;
}

int weft_reactor_resume(struct weft_reactor *reactor)
{
	int err = check_plainly(reactor);

	if (err)
		return err;
	uint32_t interrupted = atomic_load(&reactor->interrupts) | WEFT_INTERRUPTED;

	return atomic_compare_exchange_strong(&reactor->interrupts, &interrupted, interrupted + 1);
}

int weft_reactor_fd(struct weft_reactor *reactor)
{
	WEFT_REQUIRE(reactor);
	return weft_reactor_is_inherited(reactor) ? weft_fail_forked() : reactor->fd;
}

int weft_reactor_prepare_sleep(struct weft_reactor *reactor, int *timeout_ms)
{
	WEFT_REQUIRE(reactor);
	WEFT_REQUIRE(timeout_ms);
	int err = weft_check_driver(reactor);

	if (!err)
		*timeout_ms = completions_wait(reactor) ? 0 : weft_reactor_may_sleep(reactor);
	return err;
}

int weft_reactor_release(struct weft_reactor *reactor)
{
	WEFT_REQUIRE(reactor);
	int err = weft_check_driver(reactor);

	if (err || (err = weft_reactor_enter(reactor)))
		return err;
	weft_reactor_rest(reactor);
	return 0;
}

int weft_reactor_start(struct weft_reactor *reactor, int cpu)
{
	WEFT_REQUIRE(reactor);
	if (cpu < -1 || cpu >= CPU_SETSIZE)
		return weft_fail(-EINVAL, "CPU %d does not exist; -1 means any", cpu);
	int err = weft_check_driver(reactor);

	if (!err && weft_lock_is_held(&reactor->lock))
		err = weft_fail(-EBUSY, "a progress thread does not take the reactor's lock");
	return err ? err : weft_thread_start(reactor, cpu);
}

int weft_reactor_stop(struct weft_reactor *reactor)
{
	WEFT_REQUIRE(reactor);
	if (!weft_thread_is_foreign(reactor))
		return weft_check_driver(reactor);
	weft_thread_stop(reactor);
	return 0;
}
