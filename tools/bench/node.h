/* One process's weft endpoint in a benchmark. */
#ifndef BENCH_NODE_H
#define BENCH_NODE_H

#include <weft.h>

#include "pool.h"

struct node {
	struct weft_reactor *reactor;
	struct weft_endpoint *endpoint;
	weft_peer_id next; /* The rank after ours, round the team. */
};

/* Dies with the library's message if @result is an error. */
static inline int must(int result)
{
	if (result < 0)
		die("%s", weft_last_error());
	return result;
}

void node_open_alone(struct node *node, const char *settings);
/* More settings may follow the name of the @transport, after a semicolon. */
void node_open(struct node *node, struct team *team, const char *transport);
void node_close(struct node *node, struct team *team);
struct weft_transport_info efa_transport_of(struct weft_endpoint *endpoint);

extern const struct memory mappable_memory;

/* Before an access pattern: each rank registers a word, which lasts as long as the process. */
void node_expose(struct node *node, struct team *team, const struct memory *memory);

enum send_style {
	SEND_INJECT, /* Small messages by inject, as MPI libraries send them. */
	SEND_WITH_COMPLETIONS
};

/* Runs a pattern on weft. Tells which protocol carried the last message. */
struct result node_run(struct node *node, struct team *team, const struct job *job,
		       enum send_style style, const char **protocol);

/* A stream of small active messages. */
struct result node_run_active(struct node *node, struct team *team, const struct job *job);

/* node_pages.c */

/* Registers each rank's pool. Returns the other's key. */
uint64_t node_open_pool(const struct node *node, struct team *team, struct pool *pool, size_t count,
			const struct memory *memory);
/* After node_close(). */
void node_free_pool(struct pool *pool, const struct memory *memory);
/* For pool_time(). It includes preparing the batch. */
void move_by_batch(const struct pool *pool);
const char *batch_protocol(void);
/* The nanoseconds of a one-page batch that is posted while the pool's is under way. */
double time_one_page_behind(struct pool *pool);
/* A ping-pong of views, each of which is released before the answer. The size must not change. */
struct result node_run_borrowed(const struct node *node, struct team *team, const struct job *job);

#endif
