/* The listeners that an application opens: their keys, their sockets' owners, and their end. */
#include <fcntl.h>
#include <stdlib.h>
#include <unistd.h>

#include "tcp/link.h"
#include "tcp/tcp.h"

struct weft_listener {
	struct weft_list link; /* First, for the endpoint's spent_handles. */
	struct weft_endpoint *endpoint;
	struct weft_tcp *tcp;
	bool open; /* It may do without a key. */
	struct weft_tcp_ports ports;
	struct weft_op *closing; /* Completes once its last caller has gone. */
	struct weft_task review;
};

static void destroy(struct weft_listener *listener)
{
	if (listener->closing)
		weft_op_complete(listener->closing, 0);
	weft_task_cancel(&listener->review);
	weft_list_unlink(&listener->link);
	explicit_bzero(listener, sizeof(*listener));
	free(listener);
}

static void destroy_if_drained(struct weft_task *task)
{
	struct weft_listener *listener = weft_container_of(task, struct weft_listener, review);

	for (size_t i = 0; i < listener->ports.inets.count; i++)
		if (listener->ports.at[i].base.caller_count)
			return;
	destroy(listener);
}

static int check_keys(const struct weft_listener *listener, const struct weft_inet_list *inets,
		      const char *const keys[WEFT_TCP_KEYS_MAX])
{
	char text[WEFT_INET_TEXT_SIZE];
	bool guarded = listener->open || weft_tcp_tls_checks_callers(listener->tcp);

	for (size_t i = 0; i < WEFT_TCP_KEYS_MAX; i++) {
		if (keys[i] && (!*keys[i] || strlen(keys[i]) > WEFT_LISTEN_KEY_MAX))
			return weft_fail(-EINVAL, "a key has 1 to %d bytes", WEFT_LISTEN_KEY_MAX);
		guarded |= !!keys[i];
	}
	for (size_t i = 0; !guarded && i < inets->count; i++)
		if (!weft_inet_is_loopback(&inets->at[i]))
			return weft_fail(-EACCES,
					 "anybody could get in at %s: give a key, or allow that "
					 "explicitly with WEFT_LISTEN_OPEN",
					 weft_inet_format(&inets->at[i], text));
	return 0;
}

static void give_keys(struct weft_tcp_ports *ports, const char *const keys[WEFT_TCP_KEYS_MAX])
{
	for (struct weft_tcp_port *port = ports->at; port < ports->at + ports->inets.count;
	     port++) {
		unsigned count = 0;

		memset(port->keys, 0, sizeof(port->keys));
		for (size_t i = 0; i < WEFT_TCP_KEYS_MAX; i++)
			if (keys[i])
				memcpy(port->keys[count++], keys[i], strlen(keys[i]));
		port->key_count = count ? count : 1;
		port->named = true;
	}
}

static int adopt(struct weft_tcp_ports *ports, int fd, const struct weft_inet_list *inets)
{
	int ours = weft_tcp_socket_adopt(fd);

	if (ours < 0)
		return ours;
	ports->inets = *inets;
	ports->at[0].base = (struct weft_acceptor_socket){.watch.fd = ours, .shared = true};
	return 0;
}

static int open_ports(struct weft_listener *listener, const struct weft_listener_opts *opts,
		      struct weft_inet_list inets)
{
	const char *keys[] = {opts->key, opts->second_key};
	bool adopts = opts->flags & WEFT_LISTEN_ADOPT;
	unsigned how = opts->flags & WEFT_LISTEN_SHARED ? WEFT_TCP_BIND_SHARED : 0;
	int err = adopts ? weft_inet_of_listener(opts->fd, &inets.at[inets.count++]) : 0;

	if (err || (err = check_keys(listener, &inets, keys)) ||
	    (err = adopts ? adopt(&listener->ports, opts->fd, &inets)
			  : weft_tcp_ports_open_named(listener->tcp, &listener->ports, &inets,
						      how)))
		return err;
	give_keys(&listener->ports, keys);
	return 0;
}

int weft_tcp_listener_open(struct weft_transport *transport, const struct weft_listener_opts *opts,
			   const struct weft_inet_list *inets, struct weft_listener **out)
{
	struct weft_listener *listener = calloc(1, sizeof(*listener));

	if (!listener)
		return weft_fail_memory();
	listener->tcp = weft_tcp_of(transport);
	listener->endpoint = transport->endpoint;
	listener->open = opts->flags & WEFT_LISTEN_OPEN;
	int err = open_ports(listener, opts, *inets);

	if (err) {
		free(listener);
		return err;
	}
	weft_task_init(&listener->review, destroy_if_drained);
	weft_list_append(&listener->tcp->named, &listener->link);
	weft_tcp_ports_serve(listener->tcp, &listener->ports);
	*out = listener;
	return listener->ports.inets.at[0].port;
}

struct weft_endpoint *weft_tcp_listener_endpoint(const struct weft_listener *listener)
{
	return listener->endpoint;
}

int weft_tcp_listener_set_keys(struct weft_listener *listener, const char *key,
			       const char *second_key)
{
	const char *keys[] = {key, second_key};
	int err = check_keys(listener, &listener->ports.inets, keys);

	if (!err)
		give_keys(&listener->ports, keys);
	return err;
}

int weft_tcp_listener_dup(struct weft_listener *listener, unsigned index)
{
	if (index >= listener->ports.inets.count)
		return weft_fail(-ENOENT, "the listener has no socket number %u", index);
	struct weft_acceptor_socket *socket = &listener->ports.at[index].base;
	int fd = fcntl(socket->watch.fd, F_DUPFD_CLOEXEC, STDERR_FILENO + 1);

	if (fd < 0)
		return weft_fail_errno("duplicating the socket");
	socket->shared = true;
	return fd;
}

void weft_tcp_listener_close(struct weft_listener *listener, struct weft_op *op)
{
	listener->closing = op;
	for (size_t i = 0; i < listener->ports.inets.count; i++)
		weft_acceptor_drain(&listener->ports.at[i].base, &listener->review);
	weft_tcp_fixed_port_restore(listener->tcp);
	weft_task_schedule(&listener->tcp->reactor->scheduler, &listener->review);
}

void weft_tcp_listeners_close(struct weft_tcp *tcp)
{
	weft_list_each_entry (struct weft_listener, listener, &tcp->named, link) {
		if (listener->closing) {
			destroy(listener);
			continue;
		}
		explicit_bzero(&listener->ports, sizeof(listener->ports));
		weft_list_move(&listener->endpoint->spent_handles, &listener->link);
	}
}
