#include "reactor/thread.h"

#include <pthread.h>
#include <sched.h>
#include <semaphore.h>
#include <signal.h>
#include <stdlib.h>

#include "core/peer.h"
#include "reactor/mailbox.h"

#define HANDOFFS 512
#define HANDOFFS_PER_TURN 128

struct weft_thread {
	pthread_t id;
	_Atomic bool stopping;
	sem_t unpaused;
	struct weft_mailbox handoffs;
};

struct handoff {
	void (*run)(void *body);
	max_align_t body[];
};

struct pause {
	struct weft_thread *thread;
	sem_t *paused;
};

void *weft_handoff_start(struct weft_reactor *reactor, void (*run)(void *body))
{
	struct handoff *handoff = weft_mailbox_to_write(&reactor->thread->handoffs);

	if (!handoff)
		return NULL;
	handoff->run = run;
	return handoff->body;
}

void weft_handoff_send(struct weft_reactor *reactor, void *body)
{
	weft_mailbox_pass(weft_container_of(body, struct handoff, body));
	weft_scheduler_signal(&reactor->scheduler, WEFT_ALERT_MAIL);
}

/* A post must see every removal of an address that came before it, on any thread. */
static void take_news(struct weft_scheduler *scheduler)
{
	if (!(weft_scheduler_alerts(scheduler) & WEFT_ALERT_NEWS))
		return;
	/* Taking the news may make work, so leave an alert that keeps the reactor awake. */
	atomic_fetch_or(&scheduler->alerts, WEFT_ALERT_MAIL);
	atomic_fetch_and(&scheduler->alerts, ~(uint32_t)WEFT_ALERT_NEWS);
	weft_peers_take_news(scheduler);
}

int weft_thread_run_handoffs(struct weft_reactor *reactor)
{
	struct handoff *handoff;
	int count = 0;

	while ((handoff = weft_mailbox_to_read(&reactor->thread->handoffs))) {
		take_news(&reactor->scheduler);
		handoff->run(handoff->body);
		weft_mailbox_pass(handoff);
		if (++count == HANDOFFS_PER_TURN) {
			weft_scheduler_signal(&reactor->scheduler, WEFT_ALERT_MAIL);
			break;
		}
	}
	return count;
}

static void await(sem_t *semaphore)
{
	while (sem_wait(semaphore))
		continue;
}

static void stand_still(void *body)
{
	struct pause *request = body;

	sem_post(request->paused);
	await(&request->thread->unpaused);
}

static void pause_thread(struct weft_reactor *reactor)
{
	struct pause *request;
	sem_t paused;

	sem_init(&paused, 0, 0);
	while (!(request = weft_handoff_start(reactor, stand_still)))
		sched_yield();
	*request = (struct pause){reactor->thread, &paused};
	weft_handoff_send(reactor, request);
	await(&paused);
	sem_destroy(&paused);
}

int weft_reactor_enter_to_look(struct weft_reactor *reactor)
{
	if (weft_scheduler_alerts(&reactor->scheduler) & WEFT_ALERT_FORKED)
		return weft_fail_forked();
	if (weft_thread_is_foreign(reactor))
		pause_thread(reactor);
	take_news(&reactor->scheduler);
	return 0;
}

int weft_reactor_enter_slow(struct weft_reactor *reactor)
{
	int err = weft_reactor_enter_to_look(reactor);

	/* The caller may be about to make work for a loop that has been told to sleep. */
	if (!err && (weft_scheduler_alerts(&reactor->scheduler) & WEFT_ALERT_ASLEEP))
		weft_scheduler_signal(&reactor->scheduler, WEFT_ALERT_MAIL);
	return err;
}

void weft_thread_unpause(struct weft_reactor *reactor)
{
	sem_post(&reactor->thread->unpaused);
}

static void *drive(void *argument)
{
	struct weft_reactor *reactor = argument;

	pthread_setname_np(pthread_self(), "weft-progress");
	while (!atomic_load(&reactor->thread->stopping))
		weft_reactor_block(reactor, WEFT_NEVER);
	/* What was handed in has been accepted, so it must be posted. */
	while (weft_mailbox_readable(&reactor->thread->handoffs))
		weft_reactor_block(reactor, 0);
	weft_reactor_rest(reactor);
	return NULL;
}

int weft_thread_create(pthread_t *id, const pthread_attr_t *attributes, void *(*run)(void *),
		       void *argument)
{
	sigset_t all, before;

	/* A new thread inherits its creator's mask. */
	sigfillset(&all);
	pthread_sigmask(SIG_SETMASK, &all, &before);
	int code = pthread_create(id, attributes, run, argument);

	pthread_sigmask(SIG_SETMASK, &before, NULL);
	return code;
}

static int create(struct weft_reactor *reactor, int cpu)
{
	pthread_attr_t attributes;
	cpu_set_t cpus;

	CPU_ZERO(&cpus);
	int code = pthread_attr_init(&attributes);

	if (!code && cpu >= 0) {
		CPU_SET((size_t)cpu, &cpus);
		code = pthread_attr_setaffinity_np(&attributes, sizeof(cpus), &cpus);
	}
	if (!code)
		code = weft_thread_create(&reactor->thread->id, &attributes, drive, reactor);
	pthread_attr_destroy(&attributes);
	if (code == EINVAL && cpu >= 0)
		return weft_fail(-EINVAL,
				 "CPU %d does not exist, or this process may not use it (taskset "
				 "-p shows which it may)",
				 cpu);
	/* EAGAIN would invite the caller to try again. */
	return code ? weft_fail(-ENOMEM,
				"cannot start a thread: %s (check ulimit -u and the cgroup's "
				"pids.max)",
				strerror(code))
		    : 0;
}

static void destroy(struct weft_reactor *reactor)
{
	atomic_fetch_and(&reactor->scheduler.alerts, ~(uint32_t)WEFT_ALERT_THREADED);
	weft_mailbox_fini(&reactor->thread->handoffs);
	sem_destroy(&reactor->thread->unpaused);
	free(reactor->thread);
	reactor->thread = NULL;
}

int weft_thread_start(struct weft_reactor *reactor, int cpu)
{
	reactor->thread = calloc(1, sizeof(*reactor->thread));
	if (!reactor->thread)
		return weft_fail_memory();
	sem_init(&reactor->thread->unpaused, 0, 0);
	int err = weft_mailbox_init(&reactor->thread->handoffs, HANDOFFS,
				    sizeof(struct handoff) + WEFT_HANDOFF_SIZE);

	if (!err) {
		weft_reactor_rest(reactor);
		atomic_fetch_or(&reactor->scheduler.alerts, WEFT_ALERT_THREADED);
		err = create(reactor, cpu);
	}
	if (err)
		destroy(reactor);
	return err;
}

void weft_thread_stop(struct weft_reactor *reactor)
{
	atomic_store(&reactor->thread->stopping, true);
	weft_scheduler_signal(&reactor->scheduler, WEFT_ALERT_KICK);
	pthread_join(reactor->thread->id, NULL);
	atomic_fetch_and(&reactor->scheduler.alerts, ~(uint32_t)WEFT_ALERT_KICK);
	reactor->kicked = false;
	destroy(reactor);
}
