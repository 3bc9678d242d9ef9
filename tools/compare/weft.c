#include "contender.h"
#include "node.h"

static struct node node;

const char *contender_version(void)
{
	return weft_version();
}

void contender_open(struct team *team, const struct contest *contest)
{
	node_open(&node, team, contest->transport);
}

struct result contender_run(struct team *team, const struct contest *contest)
{
	return node_run(&node, team, &contest->job,
			contest->completions ? SEND_WITH_COMPLETIONS : SEND_INJECT, NULL);
}

void contender_close(struct team *team)
{
	node_close(&node, team);
}
