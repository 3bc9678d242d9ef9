/* Memory that the kernel cannot pin, as a driver's mappings are, is copied twice. */
#include <sys/mman.h>

#include "access.h"

#define SIZE MIB

RANKS_TEST(messages_go_from_and_to_it, .settings = "push_max=0")
{
	char *secret = map_secret(SIZE), *ordinary = blank(SIZE);
	struct weft_msg msg = {.peer = me->other};
	struct op op;

	shake_hands(me);
	for (unsigned owners = 1; owners <= 3; owners++) {
		char *buffer = owners >> me->id & 1 ? secret : ordinary;

		if (!me->id)
			fill_pattern(buffer, SIZE, owners);
		me->id ? post_recv(me, &op, msg, buffer, SIZE)
		       : post_send(me, &op, msg, buffer, SIZE);
		check_ok(await(me, &op));
		check(has_pattern(buffer, SIZE, owners));
		/* Otherwise its owner may happen to copy every slice, which needs no pinning. */
		if (owners == 3)
			check_text(op.done.protocol, "shm-sar");
	}
	check(!me->id || strstr(info_of(me, me->other).reasons, "single copy"));
	check_ok(munmap(secret, SIZE));
	free(ordinary);
}

RANKS_TEST(a_region_in_it_is_reached_by_messages)
{
	char *secret = map_secret(SIZE), *data = patterned(SIZE, 1), *back = blank(SIZE);
	struct target target =
		open_target(me, (struct weft_region_opts){secret, SIZE, .flags = READ_WRITE});
	struct op op;

	if (is_initiator(me))
		check_ok(read_at(me, &target, 0, back, 1));
	barrier(me);
	barrier_without_progress(me);
	if (is_initiator(me)) {
		post_write(me, &op, &target, (struct weft_rma){0}, data, SIZE);
		settle(me);
	}
	barrier_without_progress(me);
	if (is_initiator(me)) {
		check_ok(await(me, &op));
		check_text(op.done.protocol, "rma-messages");
		check_ok(read_at(me, &target, 0, back, SIZE));
		check(has_pattern(back, SIZE, 1));
		check(!info_of(me, me->other).self_copy ||
		      strstr(info_of(me, me->other).reasons, "goes by messages"));
	}
	close_target(me, &target);
	check_ok(munmap(secret, SIZE));
	free(data);
	free(back);
}
