/* The team of a contender that needs no launcher. */
#include "contender.h"

void *contender_start(struct team *team, size_t shared_size)
{
	void *shared = allocate_shared(shared_size);

	team_start(team, 2);
	return shared;
}

void contender_finish(struct team *team)
{
	team_finish(team);
}
