/* For unload.c: uses all of weft that keeps state for the whole process, and closes everything. */
#include <stdio.h>
#include <stdlib.h>
#include <weft.h>

#define LARGE (1 << 20)

void use_weft(void);

static int must(int result)
{
	if (result >= 0)
		return result;
	fprintf(stderr, "%s\n", weft_last_error());
	exit(1);
}

/* Between two endpoints, from weft's heap. The name takes a thread to look it up. */
static void send_by_name(const char *settings, void *from, void *to)
{
	struct weft_endpoint *server, *client;
	struct weft_reactor *reactor;
	struct weft_completion done;
	weft_peer_id peer;
	char name[32];

	must(weft_reactor_open(&(struct weft_reactor_opts){.settings = settings}, &reactor));
	must(weft_endpoint_open(reactor, NULL, &server));
	must(weft_endpoint_open(reactor, NULL, &client));
	snprintf(name, sizeof(name), "localhost:%d",
		 must(weft_endpoint_listen(server, "127.0.0.1:0", NULL, 0)));
	must(weft_table_insert_name(weft_endpoint_table(client), name, NULL, &peer));
	must(weft_recv(server, WEFT_PEER_ANY, to, LARGE, 0, 0, NULL));
	must(weft_send_wait(client, peer, from, LARGE, 0, -1));
	must(weft_wait(server, &done, 1, -1));
	must(done.status);
	must(weft_reactor_start(reactor, -1));
	must(weft_reactor_close(reactor));
}

void use_weft(void)
{
	void *small, *from, *to;

	must(weft_mem_alloc(64, &small));
	must(weft_mem_alloc(LARGE, &from));
	must(weft_mem_alloc(LARGE, &to));
	send_by_name("tcp_interfaces=lo", from, to);
	send_by_name("tcp_interfaces=lo; transports=tcp; encryption=" ENCRYPTION, from, to);
	must(weft_mem_free(small));
	must(weft_mem_free(from));
	must(weft_mem_free(to));
	/* This fills the thread's own buffer for errors. */
	if (!weft_mem_free(&small))
		exit(1);
}
