/* What the reactor hands to the core: time, a way to be woken, and queues of work for later. */
#ifndef WEFT_CORE_SCHEDULER_H
#define WEFT_CORE_SCHEDULER_H

#include "core/base/error.h"
#include "core/base/keyq.h"

/* Reasons for a call to leave its fast path. All share one word, so that one load tests them. */
enum weft_alert {
	WEFT_ALERT_ASLEEP = 1 << 0,    /* The reactor has said that it may sleep. */
	WEFT_ALERT_NEWS = 1 << 1,      /* For endpoints: an address or an allocation has gone. */
	WEFT_ALERT_MAIL = 1 << 2,      /* Another thread handed something in, or made room. */
	WEFT_ALERT_KICK = 1 << 3,      /* The application wants a wait to return. */
	WEFT_ALERT_THREADED = 1 << 4,  /* A progress thread owns the reactor. */
	WEFT_ALERT_FORKED = 1 << 5,    /* This is a child's copy. */
	WEFT_ALERT_INTERRUPT = 1 << 6, /* A blocking call must look at the reactor's interrupts. */

	WEFT_ALERT_SIGNALS =
		WEFT_ALERT_NEWS | WEFT_ALERT_MAIL | WEFT_ALERT_KICK | WEFT_ALERT_INTERRUPT
};

/* Work that must not happen inside the present call. It runs once, in a turn. */
struct weft_task {
	struct weft_list link;
	void (*run)(struct weft_task *task);
};

/* Work that any thread may ask for, by setting `due` and then raising WEFT_ALERT_NEWS. */
struct weft_watcher {
	struct weft_list link;
	_Atomic bool due;
	void (*run)(struct weft_watcher *watcher);
};

/* A node of a pairing heap, so that starting one cannot fail. */
struct weft_alarm {
	struct weft_alarm *child;
	struct weft_alarm *sibling;
	struct weft_alarm **place; /* What points at it; NULL while stopped. */
	uint64_t due;
	void (*fire)(struct weft_alarm *alarm);
};

/* Finished operations, oldest first. */
struct weft_op_fifo {
	struct weft_op *first;
	struct weft_op **end;
};

struct weft_scheduler {
	_Atomic uint32_t alerts;
	struct weft_op_fifo callbacks;
	struct weft_list tasks;
	struct weft_alarm *alarms; /* The earliest. */
	/* May fire 256 turns late while it is the only one. */
	const struct weft_alarm *patient_alarm;
	struct weft_list endpoints;
	uint64_t (*now)(struct weft_scheduler *scheduler);
	void (*wake)(struct weft_scheduler *scheduler); /* Called from any thread. */
	struct weft_log log;
	struct weft_list watchers;

	struct weft_list copies;
	struct weft_keyq
		copy_parties; /* The same, by owner and partner. Valid while there are any. */
	struct weft_list *next_copy; /* So that a hook may end any copy. */
	void (*poll_copies)(struct weft_scheduler *scheduler); /* The list is about to have one. */
	const struct weft_memory_kind *gpu_memory;             /* What WEFT_DEVICE means. */
	void *gpu_state;                                       /* Its engine's. */
};

void weft_scheduler_init(struct weft_scheduler *scheduler);

static inline uint32_t weft_scheduler_alerts(const struct weft_scheduler *scheduler)
{
	return atomic_load_explicit(&scheduler->alerts, memory_order_relaxed);
}

/*
 * Any thread. The reactor sets WEFT_ALERT_ASLEEP in the same word, so either it sees this signal
 * and stays awake, or this call sees it asleep.
 */
static inline void weft_scheduler_signal(struct weft_scheduler *scheduler, enum weft_alert signal)
{
	uint32_t before = atomic_fetch_or(&scheduler->alerts, signal);

	if ((before & WEFT_ALERT_ASLEEP) && !(before & WEFT_ALERT_SIGNALS))
		scheduler->wake(scheduler);
}

static inline void weft_task_init(struct weft_task *task, void (*run)(struct weft_task *task))
{
	weft_list_init(&task->link);
	task->run = run;
}

static inline void weft_task_schedule(struct weft_scheduler *scheduler, struct weft_task *task)
{
	weft_list_append_once(&scheduler->tasks, &task->link);
}

static inline void weft_task_cancel(struct weft_task *task)
{
	weft_list_detach(&task->link);
}

/* Runs the tasks that are scheduled now; those that they schedule wait for the next call. */
int weft_tasks_run(struct weft_scheduler *scheduler);

static inline void weft_alarm_init(struct weft_alarm *alarm, void (*fire)(struct weft_alarm *alarm))
{
	*alarm = (struct weft_alarm){.fire = fire};
}

/* Moves the alarm if it is already running. */
void weft_alarm_start(struct weft_scheduler *scheduler, struct weft_alarm *alarm, uint64_t delay);
void weft_alarm_stop(struct weft_scheduler *scheduler, struct weft_alarm *alarm);
/* Fires at most @limit alarms that are due at @now. */
int weft_alarms_fire(struct weft_scheduler *scheduler, uint64_t now, int limit);

static inline uint64_t weft_alarms_next(const struct weft_scheduler *scheduler)
{
	return scheduler->alarms ? scheduler->alarms->due : WEFT_NEVER;
}

static inline void weft_op_fifo_init(struct weft_op_fifo *fifo)
{
	fifo->first = NULL;
	fifo->end = &fifo->first;
}

#endif
