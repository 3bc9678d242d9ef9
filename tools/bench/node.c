#include "node.h"

#include <errno.h>
#include <stdio.h>
#include <string.h>

static struct {
	struct weft_endpoint *endpoint;
	weft_peer_id peer;
	size_t inject_below;
	bool sleeps;
	int pending;
	const char *protocol;
	uint64_t key;
} state;

void node_open_alone(struct node *node, const char *settings)
{
	must(weft_reactor_open(NULL, &node->reactor));
	must(weft_endpoint_open(node->reactor, &(struct weft_endpoint_opts){.settings = settings},
				&node->endpoint));
}

void node_open(struct node *node, struct team *team, const char *transport)
{
	struct weft_address own, all[TEAM_MAX];
	char settings[512];

	snprintf(settings, sizeof(settings), "tcp_interfaces=lo; transports=%s", transport);
	node_open_alone(node, settings);
	must(weft_endpoint_address(node->endpoint, &own));
	team_gather(team, &own, all, sizeof(own));
	must(weft_table_insert(weft_endpoint_table(node->endpoint),
			       &all[(team->rank + 1) % team->size], &node->next));
}

void node_close(struct node *node, struct team *team)
{
	team_barrier(team);
	must(weft_reactor_close(node->reactor));
}

struct weft_transport_info efa_transport_of(struct weft_endpoint *endpoint)
{
	struct weft_transport_info info;

	for (unsigned i = 0; !must(weft_transport_query(endpoint, i, &info)); i++)
		if (!strcmp(info.name, "efa"))
			break;
	return info;
}

static void *allocate_mappable(size_t size)
{
	void *start;

	must(weft_mem_alloc(size, &start));
	return start;
}

static void release_mappable(void *start)
{
	must(weft_mem_free(start));
}

const struct memory mappable_memory = {allocate_mappable, release_mappable};

void node_expose(struct node *node, struct team *team, const struct memory *memory)
{
	static _Alignas(64) uint64_t ordinary_word;
	struct weft_region_opts opts = {
		memory ? allocate_from(memory, sizeof(uint64_t)) : &ordinary_word, sizeof(uint64_t),
		.flags = WEFT_REGION_READ | WEFT_REGION_WRITE};
	uint64_t own, all[TEAM_MAX];

	must(weft_region_register(node->endpoint, &opts, &own));
	team_gather(team, &own, all, sizeof(own));
	state.key = all[(team->rank + 1) % team->size];
}

static inline void start_send(const void *buffer, size_t length, uint64_t tag)
{
	int err = -EAGAIN;

	if (length < state.inject_below)
		err = weft_inject(state.endpoint, state.peer, buffer, length, tag);
	if (err == -EAGAIN) {
		err = weft_send(state.endpoint, state.peer, buffer, length, tag, NULL);
		state.pending++;
	}
	must(err);
}

static inline void start_receive(void *buffer, size_t length, uint64_t tag)
{
	must(weft_recv(state.endpoint, state.peer, buffer, length, tag, 0, NULL));
	state.pending++;
}

static inline void note(const struct weft_completion *done, int count)
{
	for (int i = 0; i < count; i++)
		if (done[i].status)
			die("%s", weft_strerror(done[i].status));
	if (count)
		state.protocol = done[count - 1].protocol;
	state.pending -= count;
}

static inline void finish(void)
{
	struct weft_completion done[WINDOW];

	while (state.pending > 0)
		note(done, must(state.sleeps ? weft_wait(state.endpoint, done, WINDOW, -1)
					     : weft_poll(state.endpoint, done, WINDOW)));
}

/* An inject and a flush, as MPI libraries make a small put. */
static inline void write_and_flush(const uint64_t *value)
{
	int err =
		weft_inject_write(state.endpoint, state.peer, value, sizeof(*value), state.key, 0);

	if (err == -EAGAIN) {
		err = weft_write(state.endpoint, state.peer, value, sizeof(*value), state.key, 0,
				 NULL);
		state.pending++;
	}
	must(err);
	must(weft_flush(state.endpoint, state.peer, NULL));
	state.pending++;
	finish();
}

static inline uint64_t fetch_add(void)
{
	struct weft_completion done;
	uint64_t before;

	must(weft_fetch_add(state.endpoint, state.peer, 1, &before, state.key, 0, NULL));
	state.pending++;
	/* One that is over when its post returns needs no progress, here as in UCX. */
	note(&done, must(weft_take(state.endpoint, &done, 1)));
	finish();
	return before;
}

struct result node_run(struct node *node, struct team *team, const struct job *job,
		       enum send_style style, const char **protocol)
{
	static const struct driver driver = {start_send, start_receive, finish, write_and_flush,
					     fetch_add};

	state.endpoint = node->endpoint;
	state.peer = node->next;
	state.inject_below = style == SEND_INJECT ? WEFT_INJECT_MAX + 1 : 0;
	/* Two processes that poll on one CPU would each wait out a time slice. */
	state.sleeps = cpu_count() < 2;
	struct result result = run_job(&driver, team, job);

	if (protocol)
		*protocol = state.protocol;
	return result;
}

static inline void send_active(const void *buffer, size_t length, uint64_t tag)
{
	struct iovec iov = {(void *)buffer, length};
	struct weft_msg msg = {.iov = &iov,
			       .iov_count = 1,
			       .peer = state.peer,
			       .flags = WEFT_ACTIVE | WEFT_INJECT};
	int err = weft_sendmsg(state.endpoint, &msg);

	(void)tag;
	if (err == -EAGAIN) {
		msg.flags = WEFT_ACTIVE;
		err = weft_sendmsg(state.endpoint, &msg);
		state.pending++;
	}
	must(err);
}

static inline void expect_active(void *buffer, size_t length, uint64_t tag)
{
	(void)buffer, (void)length, (void)tag;
	state.pending++;
}

static void handle_active(struct weft_endpoint *endpoint, const struct weft_completion *message)
{
	(void)endpoint, (void)message;
	state.pending--;
}

struct result node_run_active(struct node *node, struct team *team, const struct job *job)
{
	static const struct driver driver = {send_active, expect_active, finish};

	state.endpoint = node->endpoint;
	state.peer = node->next;
	state.sleeps = false;
	must(weft_handler_set(node->endpoint, 0, handle_active, NULL));
	return run_job(&driver, team, job);
}
