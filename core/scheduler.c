#include "core/scheduler.h"

void weft_scheduler_init(struct weft_scheduler *scheduler)
{
	weft_op_fifo_init(&scheduler->callbacks);
	weft_list_init(&scheduler->tasks);
	weft_list_init(&scheduler->endpoints);
	weft_list_init(&scheduler->watchers);
	weft_list_init(&scheduler->copies);
}

int weft_tasks_run(struct weft_scheduler *scheduler)
{
	struct weft_list due;
	int count = 0;

	weft_list_take(&due, &scheduler->tasks);
	for (; !weft_list_empty(&due); count++) {
		struct weft_task *task = weft_list_first(&due, struct weft_task, link);

		weft_list_detach(&task->link);
		task->run(task);
	}
	return count;
}

static void put(struct weft_alarm **place, struct weft_alarm *alarm)
{
	*place = alarm;
	if (alarm)
		alarm->place = place;
}

/* Joins two heaps. The caller sets the result's sibling and place. */
static struct weft_alarm *meld(struct weft_alarm *a, struct weft_alarm *b)
{
	if (!a || !b)
		return a ? a : b;
	struct weft_alarm *early = b->due < a->due ? b : a;
	struct weft_alarm *late = early == a ? b : a;

	put(&late->sibling, early->child);
	put(&early->child, late);
	return early;
}

/* Pairs the siblings from the left, then joins the pairs from the right. */
static struct weft_alarm *meld_siblings(struct weft_alarm *next)
{
	struct weft_alarm *pairs = NULL;
	struct weft_alarm *root = NULL;

	while (next) {
		struct weft_alarm *first = next;
		struct weft_alarm *second = first->sibling;

		next = second ? second->sibling : NULL;
		first = meld(first, second);
		first->sibling = pairs;
		pairs = first;
	}
	for (; pairs; pairs = next) {
		next = pairs->sibling;
		root = meld(pairs, root);
	}
	return root;
}

static void add_heap(struct weft_scheduler *scheduler, struct weft_alarm *heap)
{
	struct weft_alarm *root = meld(scheduler->alarms, heap);

	if (root)
		root->sibling = NULL;
	put(&scheduler->alarms, root);
}

void weft_alarm_stop(struct weft_scheduler *scheduler, struct weft_alarm *alarm)
{
	if (!alarm->place)
		return;
	put(alarm->place, alarm->sibling);
	alarm->place = NULL;
	add_heap(scheduler, meld_siblings(alarm->child));
}

void weft_alarm_start(struct weft_scheduler *scheduler, struct weft_alarm *alarm, uint64_t delay)
{
	uint64_t now = scheduler->now(scheduler);

	weft_alarm_stop(scheduler, alarm);
	/* The kernel takes times as signed numbers. */
	alarm->due = now + weft_min(delay, INT64_MAX - now);
	alarm->child = NULL;
	add_heap(scheduler, alarm);
}

int weft_alarms_fire(struct weft_scheduler *scheduler, uint64_t now, int limit)
{
	int count = 0;

	for (; count < limit && scheduler->alarms && scheduler->alarms->due <= now; count++) {
		struct weft_alarm *alarm = scheduler->alarms;

		weft_alarm_stop(scheduler, alarm);
		alarm->fire(alarm);
	}
	return count;
}
