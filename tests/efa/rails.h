/* Tests whose ranks have several devices each. */
#ifndef TESTS_EFA_RAILS_H
#define TESTS_EFA_RAILS_H

#include "pages.h"
#include "simulated.h"

#define RAILS 4

static int rails_of[2] = {RAILS, RAILS};

static inline void use_rails(struct rank *me)
{
	char setting[64] = "efa_device=efa_0";

	for (int i = 1; i < rails_of[me->id]; i++)
		sprintf(setting + strlen(setting), ",efa_%d", i);
	add_setting(me, setting);
	open_heap(me);
	set_device("TIMEOUT", 20);
}

#define RAILS_TEST(name) RANKS_TEST(name, .before_open = use_rails)

static inline long long counted_on(const char *name, int rank, int device)
{
	char full[64];

	snprintf(full, sizeof(full), "%s:%d:%d", name, host_of(rank), device);
	return counted(full);
}

/* As pass(), in memory that stays registered, which alone is striped. */
static inline void pass_registered(struct rank *me, size_t size)
{
	void *buffer;
	struct op op;

	check_ok(weft_mem_alloc(size, &buffer));
	fill_pattern(buffer, size, (uint64_t)me->id);
	me->id ? post_recv(me, &op, (struct weft_msg){.peer = me->other}, buffer, size)
	       : post_send(me, &op, (struct weft_msg){.peer = me->other}, buffer, size);
	check_ok(await(me, &op));
	check_text(op.done.protocol, "efa-read");
	check(has_pattern(buffer, size, 0));
	check_ok(weft_mem_free(buffer));
}

#endif
