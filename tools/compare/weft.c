#include "contender.h"
#include "node.h"

static struct node node;

const char *contender_version(void)
{
	return weft_version();
}

void contender_open(struct team *team, const struct contest *contest)
{
	if (contest->refused)
		setenv("WEFT_SINGLE_COPY", "off", 1);
	node_open(&node, team, contest->transport);
	if (is_access(contest->job.pattern))
		node_expose(&node, team, &mappable_memory);
}

struct result contender_run(struct team *team, const struct contest *contest)
{
	struct job job = contest->job;

	job.memory = contest->mappable ? &mappable_memory : NULL;
	if (contest->active)
		return node_run_active(&node, team, &job);
	return node_run(&node, team, &job,
			contest->completions ? SEND_WITH_COMPLETIONS : SEND_INJECT, NULL);
}

void contender_close(struct team *team)
{
	node_close(&node, team);
}
