/* What the reactor hands to the core: time, a way to be woken, and queues of work for later. */
#ifndef WEFT_CORE_SCHEDULER_H
#define WEFT_CORE_SCHEDULER_H

#include "core/error.h"
#include "core/list.h"

/* Reasons for a call to leave its fast path. All share one word, so that one load tests them. */
enum weft_gate {
	WEFT_GATE_ASLEEP = 1 << 0,   /* The reactor has said that it may sleep. */
	WEFT_GATE_NEWS = 1 << 1,     /* For endpoints: an address or an allocation has gone. */
	WEFT_GATE_MAIL = 1 << 2,     /* Another thread handed something in, or made room. */
	WEFT_GATE_KICK = 1 << 3,     /* The application wants a wait to return. */
	WEFT_GATE_THREADED = 1 << 4, /* A progress thread owns the reactor. */
	WEFT_GATE_FORKED = 1 << 5,   /* This is a child's copy. */

	WEFT_GATE_SIGNALS = WEFT_GATE_NEWS | WEFT_GATE_MAIL | WEFT_GATE_KICK
};

/* Work that must not happen inside the present call. It runs once, in a turn. */
struct weft_task {
	struct weft_list link;
	void (*run)(struct weft_task *task);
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
	_Atomic uint32_t gate;
	struct weft_op_fifo callbacks;
	struct weft_list tasks;
	struct weft_alarm *alarms; /* The earliest. */
	struct weft_list endpoints;
	uint64_t (*now)(struct weft_scheduler *scheduler);
	void (*wake)(struct weft_scheduler *scheduler); /* Called from any thread. */
	struct weft_log log;
	struct weft_list watchers; /* Of allocations. */

	struct weft_list copies;
	struct weft_list *next_copy; /* So that a hook may end any copy. */
	void (*poll_copies)(struct weft_scheduler *scheduler); /* The list is about to have one. */
	const struct weft_copy_engine *device_engine;
	void *device_state; /* The engine's. */
};

void weft_scheduler_init(struct weft_scheduler *scheduler);

static inline uint32_t weft_scheduler_gate(const struct weft_scheduler *scheduler)
{
	return atomic_load_explicit(&scheduler->gate, memory_order_relaxed);
}

/*
 * Any thread. The reactor sets WEFT_GATE_ASLEEP in the same word, so either it sees this signal
 * and stays awake, or this call sees it asleep.
 */
static inline void weft_scheduler_signal(struct weft_scheduler *scheduler, enum weft_gate signal)
{
	uint32_t before = atomic_fetch_or(&scheduler->gate, signal);

	if ((before & WEFT_GATE_ASLEEP) && !(before & WEFT_GATE_SIGNALS))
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
