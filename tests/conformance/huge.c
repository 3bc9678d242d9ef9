/* In a program of its own, because it needs 4 GiB of memory. */
#include "ranks.h"

RANKS_TEST(a_message_past_two_gibibytes_arrives_whole)
{
	size_t size = 2048 * MIB + 4097;

	if ((size_t)sysconf(_SC_PHYS_PAGES) * (size_t)sysconf(_SC_PAGESIZE) < 4 * size)
		skip_ranks("this machine has less than 8 GiB of memory");
	shake_hands(me);
	if (me->id)
		check_text(unless_pushed(receive_pattern(me, me->other, size, 1).protocol),
			   protocol_for(size));
	else
		send_pattern(me, me->other, size, 1);
}
