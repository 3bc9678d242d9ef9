/* Opening and closing an endpoint, and wiring transports to it. */
#include <stdio.h>

#include "api/call.h"
#include "core/rma/rma.h"
#include "efa/efa.h"
#include "reactor/queue.h"
#include "self/self.h"
#include "shm/shm.h"
#include "tcp/tcp.h"

/* In the order of preference. */
static const struct {
	const char *name;
	int (*open)(struct weft_endpoint *endpoint, struct weft_transport **transport);
} transports[WEFT_TRANSPORT_COUNT] = {
	[WEFT_TRANSPORT_SELF] = {"self", weft_self_open},
	[WEFT_TRANSPORT_SHM] = {"shm", weft_shm_open},
	[WEFT_TRANSPORT_EFA] = {"efa", weft_efa_open},
	[WEFT_TRANSPORT_TCP] = {"tcp", weft_tcp_open},
};

const char *weft_transport_name(unsigned id)
{
	return transports[id].name;
}

/* Whoever has set a transport up does not want to do without it in silence. */
static bool is_set_up(const struct weft_settings *settings, int id)
{
	return (id == WEFT_TRANSPORT_SHM && weft_settings_shm_directory(settings)) ||
	       (id == WEFT_TRANSPORT_TCP && settings->tcp_ports);
}

static int open_transport(struct weft_endpoint *endpoint, int id, bool needed)
{
	const char *demand = weft_settings_demand_tls(&endpoint->settings);

	if (!needed && endpoint->settings.transports)
		return weft_fail(-ENODEV, "the transports setting leaves it out");
	if (!needed && demand && id == WEFT_TRANSPORT_EFA)
		return weft_fail(-ENODEV,
				 "it has no TLS, so with %s the transports setting must name it",
				 demand);
	/* The C library, rdma-core and OpenSSL open descriptors of their own. */
	return WEFT_ABOVE_STANDARD_FDS(transports[id].open(endpoint, &endpoint->transports[id]));
}

static int open_transports(struct weft_endpoint *endpoint)
{
	uint64_t required = endpoint->settings.transports;

	for (int id = 0; id < WEFT_TRANSPORT_COUNT; id++) {
		bool needed = id == WEFT_TRANSPORT_SELF || (required >> id & 1);
		int err = open_transport(endpoint, id, needed);

		if (!err)
			continue;
		/* A bad setting is an error even where the transport is optional. */
		if (needed || err == -EINVAL || (!required && is_set_up(&endpoint->settings, id)))
			return weft_fail(err, "the %s transport is unavailable: %s",
					 transports[id].name, weft_error_text());
		snprintf(endpoint->refusals[id], sizeof(endpoint->refusals[id]), "%s",
			 weft_error_text());
		/* Most hosts have no EFA device, and nobody needs to be told. */
		if (!required && !(id == WEFT_TRANSPORT_EFA && err == -ENODEV))
			weft_log(&endpoint->scheduler->log, WEFT_LOG_WARN,
				 "the %s transport is unavailable: %s", transports[id].name,
				 endpoint->refusals[id]);
	}
	return 0;
}

static int check_opts(struct weft_reactor *reactor, const struct weft_endpoint_opts *opts)
{
	if (opts->queue && opts->callback)
		return weft_fail(-EINVAL,
				 "completions can go to a callback or a queue, not to both");
	if (opts->queue && opts->queue->reactor != reactor)
		return weft_fail(-EINVAL, "the queue belongs to another reactor");
	return opts->table ? weft_check_table(opts->table) : 0;
}

static int open_endpoint(struct weft_reactor *reactor, const struct weft_endpoint_opts *opts,
			 struct weft_endpoint **out)
{
	struct weft_settings settings = reactor->settings;
	struct weft_table *table = opts->table;
	int err = weft_settings_apply(&settings, opts->settings, false);

	if (err || (err = check_opts(reactor, opts)) || (!table && (err = weft_table_open(&table))))
		return err;
	struct weft_endpoint *endpoint =
		weft_endpoint_create(&reactor->scheduler, table, &settings, &weft_rma_hooks);

	if (!opts->table)
		weft_table_release(table);
	if (!endpoint)
		return weft_fail_memory();
	endpoint->callback = opts->callback;
	endpoint->on_peer = opts->on_peer;
	endpoint->on_caller = opts->on_caller;
	endpoint->context = opts->context;
	if (opts->queue)
		endpoint->completions = &opts->queue->pending;
	if ((err = weft_make_identity(&endpoint->contact)) || (err = open_transports(endpoint))) {
		weft_endpoint_destroy(endpoint);
		return err;
	}
	/* So that nobody tries to call it. */
	if (settings.listen == WEFT_LISTENING_OFF)
		endpoint->contact.flags = 0;
	*out = endpoint;
	return 0;
}

int weft_endpoint_open_sized(struct weft_reactor *reactor, const struct weft_endpoint_opts *given,
			     size_t size, struct weft_endpoint **out)
{
	struct weft_endpoint_opts opts;

	WEFT_REQUIRE(reactor);
	WEFT_REQUIRE(out);
	int err = weft_struct_in(&opts, sizeof(opts), given, size);

	if (err || (err = weft_reactor_enter(reactor)))
		return err;
	return weft_reactor_leave(reactor, open_endpoint(reactor, &opts, out));
}

int weft_endpoint_close(struct weft_endpoint *endpoint, int timeout_ms, void *context)
{
	WEFT_REQUIRE(endpoint);
	int err = weft_endpoint_enter(endpoint);

	if (err)
		return err;
	weft_endpoint_begin_close(
		endpoint, timeout_ms < 0 ? WEFT_NEVER : (uint64_t)timeout_ms * WEFT_MS, context);
	return weft_endpoint_leave(endpoint, 0);
}

int weft_endpoint_address(struct weft_endpoint *endpoint, struct weft_address *address)
{
	WEFT_REQUIRE(endpoint);
	WEFT_REQUIRE(address);
	if (weft_reactor_is_inherited(weft_reactor_for(endpoint)))
		return weft_fail_forked();
	int err = weft_tcp_publish(endpoint);

	if (!err)
		weft_address_encode(&endpoint->contact, address);
	return err;
}

struct weft_table *weft_endpoint_table(struct weft_endpoint *endpoint)
{
	return endpoint ? endpoint->table : NULL;
}

void *weft_endpoint_context(struct weft_endpoint *endpoint)
{
	return endpoint ? endpoint->context : NULL;
}

int weft_handler_set(struct weft_endpoint *endpoint, unsigned id, weft_callback handler,
		     void *context)
{
	WEFT_REQUIRE(endpoint);
	int err = weft_check_active_id(id);

	if (err || (err = weft_endpoint_enter(endpoint)))
		return err;
	endpoint->handlers[id] = (struct weft_handler){handler, context, false};
	return weft_endpoint_leave(endpoint, 0);
}
