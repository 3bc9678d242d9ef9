/* Listeners: where peers that add an endpoint by name come in. */
#include "api/post.h"
#include "tcp/tcp.h"

static int check_opts(const struct weft_listener_opts *opts)
{
	bool adopts = opts->flags & WEFT_LISTEN_ADOPT;

	if (adopts == !!opts->name)
		return weft_fail(-EINVAL, "a listener needs either a name or WEFT_LISTEN_ADOPT");
	return weft_check_flags(
		opts->flags, WEFT_LISTEN_OPEN | (adopts ? WEFT_LISTEN_ADOPT : WEFT_LISTEN_SHARED),
		adopts ? "an adopted socket" : "listening");
}

static int open_listener(struct weft_endpoint *endpoint, const struct weft_listener_opts *opts,
			 const struct weft_inet_list *inets, struct weft_listener **out)
{
	struct weft_transport *tcp = endpoint->transports[WEFT_TRANSPORT_TCP];

	if (endpoint->settings.listen == WEFT_LISTENING_OFF)
		return weft_fail(-EPERM, "the endpoint is a client only (WEFT_LISTEN is off)");
	if (!tcp)
		return weft_fail(-ENODEV, "listening needs the tcp transport: %s",
				 endpoint->refusals[WEFT_TRANSPORT_TCP]);
	return weft_tcp_listener_open(tcp, opts, inets, out);
}

int weft_listener_open_sized(struct weft_endpoint *endpoint, const struct weft_listener_opts *given,
			     size_t size, struct weft_listener **out)
{
	struct weft_listener_opts opts;
	struct weft_name name = {0};

	WEFT_REQUIRE(endpoint);
	WEFT_REQUIRE(out);
	int err = weft_struct_in(&opts, sizeof(opts), given, size);

	if (err || (err = check_opts(&opts)) ||
	    (opts.name && (err = weft_tcp_resolve(opts.name, &name))) ||
	    (err = weft_endpoint_enter(endpoint)))
		return err;
	return weft_endpoint_leave(endpoint, open_listener(endpoint, &opts, &name.inets, out));
}

int weft_endpoint_listen(struct weft_endpoint *endpoint, const char *name, const char *key,
			 uint32_t flags)
{
	struct weft_listener *listener;

	WEFT_REQUIRE(endpoint);
	WEFT_REQUIRE(name);
	return weft_listener_open(endpoint, &(struct weft_listener_opts){name, key, .flags = flags},
				  &listener);
}

int weft_listener_set_keys(struct weft_listener *listener, const char *key, const char *second_key)
{
	WEFT_REQUIRE(listener);
	struct weft_endpoint *endpoint = weft_tcp_listener_endpoint(listener);
	int err = weft_endpoint_enter(endpoint);

	return err ? err
		   : weft_endpoint_leave(endpoint,
					 weft_tcp_listener_set_keys(listener, key, second_key));
}

int weft_listener_dup(struct weft_listener *listener, unsigned index)
{
	WEFT_REQUIRE(listener);
	struct weft_endpoint *endpoint = weft_tcp_listener_endpoint(listener);
	int err = weft_endpoint_enter(endpoint);

	return err ? err : weft_endpoint_leave(endpoint, weft_tcp_listener_dup(listener, index));
}

int weft_listener_close(struct weft_listener *listener, weft_callback callback, void *context)
{
	WEFT_REQUIRE(listener);
	struct weft_endpoint *endpoint = weft_tcp_listener_endpoint(listener);
	struct weft_msg msg = {.peer = WEFT_PEER_ANY, .callback = callback, .context = context};
	int err = weft_endpoint_enter(endpoint);

	if (err)
		return err;
	struct weft_op *op = weft_op_from_msg(endpoint, WEFT_QUOTA_NONE, &msg, 0);

	if (!op)
		return weft_endpoint_leave(endpoint, weft_fail_memory());
	op->done.flags = WEFT_DRAINED;
	weft_tcp_listener_close(listener, op);
	return weft_endpoint_leave(endpoint, 0);
}
