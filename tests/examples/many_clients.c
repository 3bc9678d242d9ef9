/* examples/many_clients, which $MANY_CLIENTS names, against clients that leave rubbish behind. */
#include <signal.h>
#include <stdio.h>
#include <sys/prctl.h>
#include <sys/wait.h>

#include "test.h"

#define TAG 1
#define TIMEOUT_MS 20000
/* Together they leave far more than the 16 MiB past the budget at which new callers wait. */
#define LITTERERS 24
#define LITTER 700
#define CROWD 8
#define RETURNS 300
#define SENDS_PER_RETURN 3

struct server {
	pid_t pid;
	FILE *output;
	char name[32];
};

struct client {
	struct weft_reactor *reactor;
	struct weft_endpoint *endpoint;
	weft_peer_id server;
};

static struct server start_server(const char *workers, const char *recv_queue)
{
	const char *program = getenv("MANY_CLIENTS");
	struct server server;
	char line[64];
	int ends[2];

	check(program);
	check_ok(pipe(ends));
	check((server.pid = fork()) >= 0);
	if (!server.pid) {
		prctl(PR_SET_PDEATHSIG, SIGKILL);
		dup2(ends[1], STDOUT_FILENO);
		setenv("WEFT_UNEXPECTED_BUDGET", "1MiB", 1);
		setenv("WEFT_RECV_QUEUE", recv_queue, 1);
		execl(program, program, workers, "127.0.0.1:0", "sesame", NULL);
		_exit(127);
	}
	close(ends[1]);
	check((server.output = fdopen(ends[0], "r")));
	check_ok(setvbuf(server.output, NULL, _IONBF, 0));
	check(fgets(line, sizeof(line), server.output));
	snprintf(server.name, sizeof(server.name), "127.0.0.1:%s", strrchr(line, ' ') + 1);
	return server;
}

static void await_departures(const struct server *server, int count)
{
	char line[256];

	while (count--) {
		check(is_readable(fileno(server->output), TIMEOUT_MS));
		check(fgets(line, sizeof(line), server->output));
		check_mentions(line, "a client has gone");
	}
}

static void stop_server(const struct server *server, int still_connected)
{
	int status;

	check_ok(kill(server->pid, SIGTERM));
	await_departures(server, still_connected);
	check_equal(waitpid(server->pid, &status, 0), server->pid);
	check_ok(status);
	check_equal(fgetc(server->output), EOF);
	fclose(server->output);
}

static void ask(const struct client *client, size_t size)
{
	char *request = patterned(size, size), *answer = blank(size);

	check_ok(weft_send_wait(client->endpoint, client->server, request, size, TAG, TIMEOUT_MS));
	check_ok(weft_recv_wait(client->endpoint, client->server, answer, size, TAG, 0, TIMEOUT_MS,
				NULL));
	check(has_pattern(answer, size, size));
	free(request);
	free(answer);
}

static struct client call(const struct server *server)
{
	struct client client;

	check_ok(weft_reactor_open(NULL, &client.reactor));
	check_ok(weft_endpoint_open(client.reactor, NULL, &client.endpoint));
	check_ok(weft_table_insert_name(weft_endpoint_table(client.endpoint), server->name,
					"sesame", &client.server));
	ask(&client, 100);
	return client;
}

/* It is killed with a request unanswered, or closes in good order. */
static void litter(const struct server *server, int number)
{
	static const char rubbish[1025];
	struct client client = call(server);

	for (int i = 0; i < LITTER; i++)
		check_ok(weft_send_wait(client.endpoint, client.server, rubbish, sizeof(rubbish),
					TAG + 1, TIMEOUT_MS));
	ask(&client, 60000);
	if (number % 2 && !weft_send_wait(client.endpoint, client.server, "", 1, TAG, TIMEOUT_MS))
		raise(SIGKILL);
	check_ok(weft_reactor_close(client.reactor));
}

static void ask_often(const struct server *server, int number)
{
	struct client client = call(server);

	for (size_t i = 0; i < 50; i++)
		ask(&client, (size_t)number + i * 1000);
	check_ok(weft_reactor_close(client.reactor));
}

/* Each client is a process. */
static void run_clients(const struct server *server, int count, int at_once,
			void (*body)(const struct server *server, int number))
{
	fflush(NULL);
	for (int number = 0, status; number < count; number += at_once) {
		for (int i = 0; i < at_once; i++) {
			if (fork())
				continue;
			test_become_child();
			body(server, number + i);
			_exit(0);
		}
		for (int i = 0; i < at_once; i++) {
			check(wait(&status) != server->pid);
			check(!status || WTERMSIG(status) == SIGKILL);
		}
		await_departures(server, at_once);
	}
}

static void outlive_litterers(const char *workers)
{
	struct server server = start_server(workers, "1M");

	run_clients(&server, LITTERERS, 2, litter);
	struct client last = call(&server);

	stop_server(&server, 1);
	weft_reactor_close(last.reactor);
}

TEST(callbacks_forget_each_client_and_all_that_it_left)
{
	outlive_litterers("0");
}

TEST(workers_forget_each_client_and_all_that_it_left)
{
	outlive_litterers("3");
}

TEST(workers_do_not_drop_a_client_that_has_called_again)
{
	struct server server = start_server("3", "1M");
	struct client client = call(&server);
	struct weft_completion done;

	for (int i = 1; i <= RETURNS * SENDS_PER_RETURN; i++) {
		check_ok(
			weft_sendmsg(client.endpoint, &(struct weft_msg){.peer = client.server,
									 .tag = TAG + 1,
									 .flags = WEFT_DELIVERED}));
		check_equal(weft_wait(client.endpoint, &done, 1, TIMEOUT_MS), 1);
		check_ok(done.status);
		if (!(i % SENDS_PER_RETURN))
			check_ok(weft_peer_drop(client.endpoint, client.server));
	}
	check_ok(weft_reactor_close(client.reactor));
	stop_server(&server, RETURNS);
}

TEST(clients_take_turns_when_the_receive_queue_is_full)
{
	for (int with_workers = 0; with_workers < 2; with_workers++) {
		struct server server = start_server(with_workers ? "3" : "0", "2");

		run_clients(&server, CROWD, CROWD, ask_often);
		stop_server(&server, 0);
	}
}
