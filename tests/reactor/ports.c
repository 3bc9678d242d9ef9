/* Once a process has been reaped, nothing listens in its name, and its successor can start. */
#include <netinet/in.h>
#include <poll.h>
#include <signal.h>
#include <stdio.h>
#include <sys/socket.h>
#include <sys/wait.h>

#include "hosts.h"
#include "solo.h"

#define DEATHS 10

static void ignore(struct weft_hook *hook, uint32_t events, void *context)
{
	(void)hook;
	(void)events;
	(void)context;
}

static int listen_at(uint16_t port)
{
	struct sockaddr_in address = {AF_INET, htons(port), {htonl(INADDR_LOOPBACK)}};
	int fd = socket(AF_INET, SOCK_STREAM, 0);

	check_ok(bind(fd, (struct sockaddr *)&address, sizeof(address)));
	check_ok(listen(fd, 1));
	return fd;
}

/* It listens at tcp_ports, by name, for local peers, and on a socket of its own. */
static _Noreturn void serve(int ready)
{
	struct weft_hook *hook;

	test_become_child();
	struct rank me = solo_open(
		&(struct weft_reactor_opts){.settings = "transports=shm,tcp; tcp_ports=4000"},
		NULL);

	check_equal(weft_endpoint_listen(me.endpoint, "127.0.0.1:4001", NULL, 0), 4001);
	check_ok(
		weft_hook_add_descriptor(me.reactor, listen_at(4002), POLLIN, ignore, NULL, &hook));
	while (weft_reactor_wait(me.reactor, 1) > 0)
		continue;
	check_equal(write(ready, "", 1), 1);
	for (;;)
		weft_reactor_wait(me.reactor, -1);
}

static bool has_unix_socket(void)
{
	FILE *sockets = fopen("/proc/self/net/unix", "re");
	bool found = false;

	check(sockets);
	for (char line[256]; fgets(line, sizeof(line), sockets);)
		found |= !!strstr(line, "weft");
	check_ok(fclose(sockets));
	return found;
}

TEST(a_killed_server_leaves_no_socket_listening)
{
	make_common_host();
	for (int i = 0; i < DEATHS; i++) {
		int ready[2];

		check_ok(pipe(ready));
		pid_t server = fork();

		if (!server)
			serve(ready[1]);
		check_ok(close(ready[1]));
		check_equal(read(ready[0], &(char){0}, 1), 1);
		check(has_unix_socket());
		check_ok(kill(server, SIGKILL));
		check_equal(waitpid(server, NULL, 0), server);
		for (uint16_t port = 4000; port <= 4002; port++)
			check_ok(close(listen_at(port)));
		check(!has_unix_socket());
		check_ok(close(ready[0]));
	}
}
