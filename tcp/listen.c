/* Opening ports, and the life of the one that is in the endpoint's address. */
#include "tcp/link.h"
#include "tcp/tcp.h"

#define PORT_TRIES 16

static void close_unserved(struct weft_tcp_ports *ports)
{
	while (ports->inets.count)
		weft_fd_close(&ports->at[--ports->inets.count].base.watch.fd);
}

/* All at one port. An address that this host cannot use is left out, unless that leaves none. */
static int open_at(struct weft_tcp_ports *ports, const struct weft_inet_list *wanted, unsigned how)
{
	struct weft_inet_list *bound = &ports->inets;
	int fd = 0;

	for (size_t i = 0; i < wanted->count; i++) {
		struct weft_inet inet = wanted->at[i];

		if (bound->count)
			inet.port = bound->at[0].port;
		fd = weft_tcp_socket_listen(&inet, how);
		if (fd >= 0) {
			ports->at[bound->count].base.watch.fd = fd;
			bound->at[bound->count++] = inet;
		} else if (fd != -EADDRNOTAVAIL && fd != -EAFNOSUPPORT) {
			close_unserved(ports);
			return fd;
		}
	}
	return bound->count ? 0 : fd;
}

/* A port that the kernel chose for the first address may be taken on another. */
int weft_tcp_ports_open(struct weft_tcp_ports *ports, const struct weft_inet_list *wanted,
			unsigned how)
{
	int tries = wanted->at[0].port ? 1 : PORT_TRIES, err;

	do
		err = open_at(ports, wanted, how);
	while (err == -EADDRINUSE && --tries);
	return err;
}

void weft_tcp_ports_serve(struct weft_tcp *tcp, struct weft_tcp_ports *ports)
{
	for (size_t i = 0; i < ports->inets.count; i++)
		weft_acceptor_serve(&tcp->acceptor, &ports->at[i].base);
}

static void serve_by_address(struct weft_watcher *watcher)
{
	struct weft_tcp *tcp = weft_container_of(watcher, struct weft_tcp, published);

	weft_list_detach(&watcher->link);
	weft_tcp_ports_serve(tcp, &tcp->by_address);
}

/* The port is only reserved, since nobody can call it before the address has been asked for. */
int weft_tcp_listen_for_peers(struct weft_tcp *tcp)
{
	struct weft_endpoint *endpoint = tcp->transport.endpoint;
	struct weft_inet_list wanted;

	weft_acceptor_init(&tcp->acceptor, &weft_tcp_answering, tcp->reactor,
			   endpoint->settings.connect_timeout_ns);
	weft_list_init(&tcp->named);
	weft_list_init(&tcp->published.link);
	if (endpoint->settings.listen != WEFT_LISTENING_AUTO)
		return 0;
	int err = weft_inet_list_choose(endpoint->settings.tcp_interfaces,
					endpoint->contact.flags & WEFT_CONTACT_EFA, &wanted);

	if (!err && endpoint->settings.tcp_ports)
		return weft_tcp_fixed_port_open(tcp, &wanted);
	if (err || (err = weft_tcp_ports_open(&tcp->by_address, &wanted, WEFT_TCP_BIND_ONLY)))
		return err;
	weft_inet_list_store(&tcp->by_address.inets, &endpoint->contact);
	tcp->published.run = serve_by_address;
	weft_list_append(&endpoint->scheduler->watchers, &tcp->published.link);
	endpoint->unpublished = &tcp->transport;
	return 0;
}

/* Callers wait in the backlog until the reactor's thread has taken the news. */
static int publish(struct weft_tcp *tcp)
{
	for (size_t i = 0; i < tcp->by_address.inets.count; i++)
		if (listen(tcp->by_address.at[i].base.watch.fd, INT_MAX))
			return weft_fail_errno("listen");
	tcp->transport.endpoint->unpublished = NULL;
	tcp->published.due = true;
	weft_scheduler_signal(&tcp->reactor->scheduler, WEFT_ALERT_NEWS);
	return 0;
}

int weft_tcp_publish(struct weft_endpoint *endpoint)
{
	pthread_mutex_lock(&endpoint->peers.lock);
	int err = endpoint->unpublished ? publish(weft_tcp_of(endpoint->unpublished)) : 0;

	pthread_mutex_unlock(&endpoint->peers.lock);
	return err;
}

void weft_tcp_unlisten(struct weft_transport *transport)
{
	struct weft_tcp *tcp = weft_tcp_of(transport);

	pthread_mutex_lock(&transport->endpoint->peers.lock);
	transport->endpoint->unpublished = NULL;
	pthread_mutex_unlock(&transport->endpoint->peers.lock);
	weft_list_detach(&tcp->published.link);
	weft_acceptor_dismiss_all(&tcp->acceptor);
	weft_list_each_entry (struct weft_acceptor_socket, socket, &tcp->acceptor.sockets, link)
		weft_acceptor_remove(socket);
	close_unserved(&tcp->by_address);
	weft_tcp_listeners_close(tcp);
}
