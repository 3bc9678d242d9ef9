/* A team of two on different hosts. Its side channel is the endpoint itself, under a tag of its
 * own. */
#include <stdio.h>

#include "bench.h"

#define SIDE_TAG 100
#define PLAN_FORMAT 1

/* The connecting side decides what is measured. */
struct plan {
	uint64_t format;
	uint64_t sizes[SIZES_MAX];
	uint64_t size_count;
	uint64_t duration_ns;
	uint64_t verify;
	uint64_t style;
	uint64_t mappable;
};

static struct node *side_channel;

static void transfer_by_weft(void *bytes, size_t size, bool sending)
{
	struct weft_completion done;

	if (sending) {
		must(weft_send_wait(side_channel->endpoint, side_channel->next, bytes, size,
				    SIDE_TAG, -1));
		return;
	}
	must(weft_recv_wait(side_channel->endpoint, side_channel->next, bytes, size, SIDE_TAG, 0,
			    -1, &done));
	side_channel->next = done.peer;
}

static void take_plan(struct bench_options *options)
{
	struct plan plan = {0};

	transfer_by_weft(&plan, sizeof(plan), false);
	if (plan.format != PLAN_FORMAT || plan.size_count > SIZES_MAX)
		die("the caller is not this version of `weft bench --connect`");
	options->size_count = plan.size_count;
	for (size_t i = 0; i < plan.size_count; i++)
		options->sizes[i] =
			plan.sizes[i] < WEFT_MESSAGE_MAX ? plan.sizes[i] : WEFT_MESSAGE_MAX;
	options->duration_ns = plan.duration_ns;
	options->verify = plan.verify;
	options->mappable = plan.mappable;
	options->style = plan.style ? SEND_WITH_COMPLETIONS : SEND_INJECT;
}

static void give_plan(const struct bench_options *options)
{
	struct plan plan = {PLAN_FORMAT,         {0},
			    options->size_count, options->duration_ns,
			    options->verify,     options->style,
			    options->mappable};

	for (size_t i = 0; i < plan.size_count; i++)
		plan.sizes[i] = options->sizes[i];
	transfer_by_weft(&plan, sizeof(plan), true);
}

void meet_remote(struct bench_options *options, struct team *team, struct node *node)
{
	char settings[128];

	/* The name is all that either side needs of the other. */
	snprintf(settings, sizeof(settings), "tcp_interfaces=lo; tcp_ports=auto; %s%s",
		 options->transport ? "transports=" : "",
		 options->transport ? options->transport : "");
	node_open_alone(node, settings);
	side_channel = node;
	*team = (struct team){
		.size = 2, .rank = options->listen != NULL, .transfer = transfer_by_weft};
	if (options->connect) {
		must(weft_table_insert_name(weft_endpoint_table(node->endpoint), options->connect,
					    options->key, &node->next));
		give_plan(options);
		return;
	}
	int port = must(weft_endpoint_listen(node->endpoint, options->listen, options->key,
					     options->open ? WEFT_LISTEN_OPEN : 0));

	printf("listening at port %d\n", port);
	fflush(stdout);
	node->next = WEFT_PEER_ANY;
	take_plan(options);
}
