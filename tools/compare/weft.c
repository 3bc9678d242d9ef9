#include <string.h>

#include "contender.h"
#include "node.h"

static struct node node;
static struct pool pool;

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
	if (contest->pages)
		node_open_pool(&node, team, &pool, contest->pages,
			       contest->mappable ? &mappable_memory : NULL);
	pool.page_size = contest->job.size;
}

struct result contender_run(struct team *team, const struct contest *contest)
{
	struct job job = contest->job;

	job.memory = contest->mappable ? &mappable_memory : NULL;
	if (!strcmp(contest->pattern, "pages-behind"))
		return (struct result){time_one_page_behind(&pool)};
	if (contest->pages)
		return (struct result){pool_time(&pool, move_by_batch)};
	if (!strcmp(contest->pattern, "borrow"))
		return node_run_borrowed(&node, team, &job);
	if (contest->active)
		return node_run_active(&node, team, &job);
	return node_run(&node, team, &job,
			contest->completions ? SEND_WITH_COMPLETIONS : SEND_INJECT, NULL);
}

void contender_close(struct team *team)
{
	node_close(&node, team);
}
