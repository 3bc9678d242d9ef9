/*
 * Each lookup has a short-lived thread. getaddrinfo_a() will not do: a forked child inherits its
 * queue and its count of threads, but not the threads, and may then wait for ever.
 */
#include "tcp/lookup.h"

#include <dlfcn.h>
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "reactor/fork.h"
#include "reactor/thread.h"

#define WORKERS_MAX 64
/* A lookup that has taken this long is waiting for a server, and holds no lock of the resolver. */
#define FORK_PATIENCE (100 * WEFT_MS)

struct weft_lookup_worker {
	bool used;           /* Its thread has not been joined. */
	_Atomic bool ending; /* It has left the resolver, so a join is brief. */
	pthread_t thread;
	struct timespec patience_ends;
	struct weft_name name;
	struct weft_lookup *lookup; /* Under the fork lock. NULL once that is cancelled. */
};

static pthread_once_t once = PTHREAD_ONCE_INIT;
static pthread_mutex_t workers_lock = PTHREAD_MUTEX_INITIALIZER;
static struct weft_lookup_worker workers[WORKERS_MAX];
/* A thread may outlive every reactor, so this handle keeps dlclose() from unloading its code. */
static _Atomic(void *) library;

/* A lock that the resolver held at a fork would stay locked in the child. */
static void before_fork(void)
{
	pthread_mutex_lock(&workers_lock);
	for (struct weft_lookup_worker *worker = workers; worker < workers + WORKERS_MAX; worker++)
		if (worker->used &&
		    !pthread_timedjoin_np(worker->thread, NULL, &worker->patience_ends))
			worker->used = false;
}

static void in_parent(void)
{
	pthread_mutex_unlock(&workers_lock);
}

static void in_child(void)
{
	for (size_t i = 0; i < WORKERS_MAX; i++)
		workers[i].used = false;
	pthread_mutex_unlock(&workers_lock);
}

static void set_up(void)
{
	/* Registered after those of the fork lock, so that before_fork() runs without it. */
	pthread_atfork(before_fork, in_parent, in_child);
}

static void *work(void *context)
{
	struct weft_lookup_worker *worker = context;
	struct weft_inet_array found = {0};
	int err = weft_name_look_up(&worker->name, &found);

	worker->ending = true;
	weft_fork_lock();
	struct weft_lookup *lookup = worker->lookup;

	if (lookup) {
		lookup->worker = NULL;
		lookup->found = found;
		snprintf(lookup->error, sizeof(lookup->error), "%s", err ? weft_error_text() : "");
		atomic_store(&lookup->watcher.due, true);
		weft_scheduler_signal(lookup->scheduler, WEFT_ALERT_NEWS);
	} else {
		free(found.at);
	}
	weft_fork_unlock();
	return NULL;
}

/* Joins the threads that have ended. Returns a worker that is free, or NULL. */
static struct weft_lookup_worker *reap(void)
{
	struct weft_lookup_worker *idle = NULL;

	for (struct weft_lookup_worker *worker = workers; worker < workers + WORKERS_MAX;
	     worker++) {
		if (worker->used && worker->ending && !pthread_join(worker->thread, NULL))
			worker->used = false;
		if (!worker->used && !idle)
			idle = worker;
	}
	return idle;
}

/* So that leak checkers do not report the threads that have ended since the last lookup. */
__attribute__((destructor)) static void reap_at_exit(void)
{
	if (pthread_mutex_trylock(&workers_lock))
		return;
	reap();
	pthread_mutex_unlock(&workers_lock);
}

/* Not under workers_lock: a constructor that forks holds the loader's lock, and waits for ours. */
static void keep_library_loaded(void)
{
	Dl_info self;
	void *none = NULL;

	if (library || !dladdr(workers, &self))
		return;
	void *handle = dlopen(self.dli_fname, RTLD_LAZY | RTLD_NOLOAD);

	/* It fails where weft is part of the program itself. */
	if (!handle)
		dlerror();
	else if (!atomic_compare_exchange_strong(&library, &none, handle))
		dlclose(handle);
}

void weft_lookups_let_library_go(void)
{
	bool is_needed = false;

	if (!library)
		return;
	pthread_mutex_lock(&workers_lock);
	reap();
	for (size_t i = 0; i < WORKERS_MAX; i++)
		is_needed |= workers[i].used;
	void *handle = is_needed ? NULL : atomic_exchange(&library, NULL);

	pthread_mutex_unlock(&workers_lock);
	if (handle)
		dlclose(handle);
}

static int start_worker(struct weft_lookup *lookup, const struct weft_name *name)
{
	struct weft_lookup_worker *worker = reap();

	if (!worker)
		return weft_fail(-EAGAIN,
				 "%d other lookups are waiting for the resolver: check DNS, or "
				 "give an IP address",
				 WORKERS_MAX);
	*worker = (struct weft_lookup_worker){.name.port = name->port, .lookup = lookup};
	memcpy(worker->name.host, name->host, sizeof(name->host));
	clock_gettime(CLOCK_REALTIME, &worker->patience_ends);
	uint64_t nanoseconds = (uint64_t)worker->patience_ends.tv_nsec + FORK_PATIENCE;

	worker->patience_ends.tv_sec += (time_t)(nanoseconds / WEFT_SECOND);
	worker->patience_ends.tv_nsec = (long)(nanoseconds % WEFT_SECOND);
	lookup->worker = worker;
	int code = weft_thread_create(&worker->thread, NULL, work, worker);

	worker->used = !code;
	return code ? weft_fail(-ENOMEM,
				"cannot start a thread to look \"%s\" up: %s (check ulimit -u, or "
				"give an IP address)",
				name->host, strerror(code))
		    : 0;
}

static void report(struct weft_task *task)
{
	struct weft_lookup *lookup = weft_container_of(task, struct weft_lookup, report);
	struct weft_inet_array found = lookup->found;

	lookup->found.at = NULL;
	weft_lookup_cancel(lookup);
	if (!found.count)
		weft_error_record("%s", lookup->error);
	lookup->done(lookup, found);
	free(found.at);
}

/* News may be taken in a post, where the owner's callback must not run. */
static void take_news(struct weft_watcher *watcher)
{
	struct weft_lookup *lookup = weft_container_of(watcher, struct weft_lookup, watcher);

	weft_task_schedule(lookup->scheduler, &lookup->report);
}

int weft_lookup_start(struct weft_lookup *lookup, struct weft_scheduler *scheduler,
		      const struct weft_name *name)
{
	pthread_once(&once, set_up);
	/* A thread that forks may hold it for longer than a turn should take. */
	if (pthread_mutex_trylock(&workers_lock))
		return weft_fail_plain(-EAGAIN, "another thread is starting a lookup, or forking");
	*lookup = (struct weft_lookup){
		.done = lookup->done, .scheduler = scheduler, .watcher.run = take_news};
	weft_task_init(&lookup->report, report);
	weft_list_append(&scheduler->watchers, &lookup->watcher.link);
	int err = start_worker(lookup, name);

	if (err)
		weft_lookup_cancel(lookup);
	pthread_mutex_unlock(&workers_lock);
	if (!err)
		keep_library_loaded();
	return err;
}

void weft_lookup_cancel(struct weft_lookup *lookup)
{
	if (!weft_lookup_is_under_way(lookup))
		return;
	weft_fork_lock();
	if (lookup->worker)
		lookup->worker->lookup = NULL;
	weft_fork_unlock();
	weft_list_unlink(&lookup->watcher.link);
	weft_task_cancel(&lookup->report);
	free(lookup->found.at);
	lookup->scheduler = NULL;
}
