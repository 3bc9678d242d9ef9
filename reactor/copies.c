/* The list of asynchronous copies, whichever engine does them. It is polled while it has any. */
#include "core/copy.h"
#include "reactor/reactor.h"

static struct weft_reactor *reactor_of(struct weft_source *source)
{
	return weft_container_of(source, struct weft_reactor, copier);
}

static int poll_copies(struct weft_source *source)
{
	struct weft_scheduler *scheduler = &reactor_of(source)->scheduler;
	struct weft_list *copies = &scheduler->copies;
	size_t cpu_budget = WEFT_COPY_SLICE;
	int work = 0;

	for (struct weft_list *link = copies->next; link != copies; link = scheduler->next_copy) {
		struct weft_copy *copy = weft_container_of(link, struct weft_copy, link);

		scheduler->next_copy = link->next;
		/* The CPU's copies take turns. A GPU's keep their order. */
		if (!copy->engine && cpu_budget)
			weft_list_move(copies, link);
		work += weft_copy_advance(copy, &cpu_budget);
	}
	if (weft_list_empty(copies)) {
		weft_source_remove(reactor_of(source), source);
		weft_list_init(&source->link);
	}
	return work;
}

static bool arm_copies(struct weft_source *source)
{
	weft_list_each_entry (struct weft_copy, copy, &reactor_of(source)->scheduler.copies, link)
		if (!weft_copy_arm(copy))
			return false;
	return true;
}

static void start_polling(struct weft_scheduler *scheduler)
{
	struct weft_reactor *reactor = weft_reactor_of(scheduler);

	if (weft_list_empty(&reactor->copier.link))
		weft_source_add(reactor, &reactor->copier);
}

void weft_copies_init(struct weft_reactor *reactor)
{
	reactor->copier = (struct weft_source){.poll = poll_copies, .arm = arm_copies};
	weft_list_init(&reactor->copier.link);
	reactor->scheduler.poll_copies = start_polling;
}
