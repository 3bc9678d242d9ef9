/* Paths with a long round trip, or with a limit for each flow. */
#include "hosts.h"

#define TCP "transports=tcp"

static void on_a_long_capped_path(struct rank *me)
{
	two_hosts_on_path(me, (struct path_shape){.round_trip_us = 4000, .flow_mbit = 1000});
	add_setting(me, TCP);
}

RANKS_TEST(messages_cross_a_long_capped_path, .before_open = on_a_long_capped_path)
{
	for (size_t size = 1; size <= 4 * MIB; size *= 8) {
		if (me->id)
			receive_pattern(me, me->other, size, size);
		else
			send_pattern(me, me->other, size, size);
	}
	check_mentions(info_of(me, me->other).route, me->id ? PATH_NEAR_ADDRESS : PATH_FAR_ADDRESS);
	barrier(me);
}
