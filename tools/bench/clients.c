/* A server with many busy TCP connections: what each request costs it, on both back ends. */
#include <linux/perf_event.h>
#include <stdlib.h>
#include <string.h>
#include <sys/resource.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "bench.h"

#define REQUEST_SIZE 64
#define ROUNDS 9
#define RUN_NS 250000000
#define CLIENTS_MAX 512
#define SETTINGS "transports=tcp; tcp_interfaces=lo"

enum tag {
	REQUEST,
	END
};

/* A client has one request under way at a time. */
struct client {
	struct weft_endpoint *endpoint;
	weft_peer_id server;
	uint64_t request[REQUEST_SIZE / 8], reply[REQUEST_SIZE / 8];
};

struct service {
	const char *backend;
	struct weft_reactor *reactor;
	struct weft_endpoint *server;
	struct client clients[CLIENTS_MAX]; /* In the server, only the buffers are used. */
	size_t count, running;
	uint64_t until;
};

struct cost {
	double rate, cpu_us, system_calls;
};

/* Returns a negative descriptor where the kernel's trace points are not ours to count. */
static int open_system_call_counter(void)
{
	struct perf_event_attr attr = {.type = PERF_TYPE_TRACEPOINT, .size = sizeof(attr)};
	FILE *file = fopen("/sys/kernel/tracing/events/raw_syscalls/sys_enter/id", "re");
	char id[32] = "";

	if (!file)
		return -1;
	attr.config = fgets(id, sizeof(id), file) ? strtoull(id, NULL, 10) : 0;
	fclose(file);
	return (int)syscall(SYS_perf_event_open, &attr, 0, -1, -1, PERF_FLAG_FD_CLOEXEC);
}

static uint64_t cpu_ns(void)
{
	struct timespec now;

	clock_gettime(CLOCK_PROCESS_CPUTIME_ID, &now);
	return (uint64_t)now.tv_sec * 1000000000 + (uint64_t)now.tv_nsec;
}

static void await_request(struct service *service, void *buffer)
{
	must(weft_recv(service->server, WEFT_PEER_ANY, buffer, REQUEST_SIZE, 0, UINT64_MAX, NULL));
}

/* Echoes from the buffer of the request, which takes another once the reply has left. */
static uint64_t serve(struct service *service)
{
	struct weft_completion done[256];
	uint64_t requests = 0;

	for (bool ended = false; !ended;) {
		int count = must(weft_wait(service->server, done, 256, -1));

		for (struct weft_completion *at = done; at < done + count; at++) {
			if (at->status)
				die("a request has failed: %s", weft_strerror(at->status));
			ended |= at->tag == END;
			if ((at->flags & WEFT_SENT) || at->tag == END) {
				await_request(service, at->buffer);
				continue;
			}
			must(weft_send(service->server, at->peer, at->buffer, at->length, REQUEST,
				       NULL));
			requests++;
		}
	}
	return requests;
}

static void ask(struct client *client)
{
	client->request[0]++;
	must(weft_recv(client->endpoint, client->server, client->reply, REQUEST_SIZE, REQUEST, 0,
		       client));
	must(weft_send(client->endpoint, client->server, client->request, REQUEST_SIZE, REQUEST,
		       NULL));
}

static void take_reply(struct weft_endpoint *endpoint, const struct weft_completion *done)
{
	struct service *service = weft_endpoint_context(endpoint);
	struct client *client = done->context;

	if (done->status || (client && memcmp(client->request, client->reply, REQUEST_SIZE) != 0))
		die("a wrong reply, or none: %s", weft_strerror(done->status));
	if (client && now_ns() < service->until)
		ask(client);
	else if (client)
		service->running--;
}

static void drive_clients(struct service *service, uint64_t duration_ns)
{
	service->until = now_ns() + duration_ns;
	for (service->running = 0; service->running < service->count; service->running++)
		ask(&service->clients[service->running]);
	while (service->running)
		must(weft_reactor_wait(service->reactor, -1));
	must(weft_send_wait(service->clients->endpoint, service->clients->server, NULL, 0, END,
			    -1));
}

/* Valid in rank 0. Counting slows each call, so a run that counts is not timed. */
static struct cost run(struct service *service, struct team *team, uint64_t duration_ns,
		       bool counts)
{
	team_barrier(team);
	if (team->rank) {
		drive_clients(service, duration_ns);
		return (struct cost){0};
	}
	int counter = counts ? open_system_call_counter() : -1;
	uint64_t start = now_ns(), cpu = cpu_ns(), calls = 0;
	double requests = (double)serve(service);
	struct cost cost = {requests * 1e6 / (double)(now_ns() - start),
			    (double)(cpu_ns() - cpu) / 1e3 / requests, -1};

	if (counter >= 0 && read(counter, &calls, sizeof(calls)) == sizeof(calls))
		cost.system_calls = (double)calls / requests;
	if (counter >= 0)
		close(counter);
	return cost;
}

/* The clients' back end is the default in every run. */
static void open_service(struct service *service, struct team *team)
{
	struct weft_endpoint_opts opts = {.settings = SETTINGS, .context = service};
	struct weft_address own = {0}, all[2];
	char settings[32];

	snprintf(settings, sizeof(settings), "backend=%s", service->backend);
	must(weft_reactor_open(&(struct weft_reactor_opts){team->rank ? NULL : settings},
			       &service->reactor));
	if (!team->rank) {
		must(weft_endpoint_open(service->reactor, &opts, &service->server));
		must(weft_endpoint_address(service->server, &own));
	}
	team_gather(team, &own, all, sizeof(own));
	opts.callback = take_reply;
	for (struct client *client = service->clients; client < service->clients + service->count;
	     client++) {
		if (!team->rank) {
			await_request(service, client->request);
			await_request(service, client->reply);
			continue;
		}
		must(weft_endpoint_open(service->reactor, &opts, &client->endpoint));
		must(weft_table_insert(weft_endpoint_table(client->endpoint), &all[0],
				       &client->server));
	}
}

static void report(const struct service *service, double *rates, double *cpu, double *system_calls)
{
	char calls[32] = "not counted";

	if (*system_calls >= 0)
		snprintf(calls, sizeof(calls), "%.2f (%.2f to %.2f)",
			 quantile(system_calls, ROUNDS, 0.5), quantile(system_calls, ROUNDS, 0),
			 quantile(system_calls, ROUNDS, 1));
	report_row((struct cell[]){{(double)service->count},
				   {.text = service->backend},
				   {quantile(rates, ROUNDS, 0.5)},
				   {quantile(cpu, ROUNDS, 0.5)},
				   {.text = calls}});
}

static void measure(size_t count, uint64_t duration_ns)
{
	static struct service services[2];
	double rates[2][ROUNDS], cpu[2][ROUNDS], calls[2][ROUNDS];
	struct team team;

	team_start(&team, 2);
	run_on_cpus(team.rank, 1);
	for (int i = 0; i < 2; i++) {
		services[i] = (struct service){i ? "epoll" : "auto", .count = count};
		open_service(&services[i], &team);
		run(&services[i], &team, duration_ns, false);
	}
	for (int round = 0; round < 2 * ROUNDS; round++) {
		struct cost cost = run(&services[round % 2], &team, duration_ns, false);

		rates[round % 2][round / 2] = cost.rate;
		cpu[round % 2][round / 2] = cost.cpu_us;
		calls[round % 2][round / 2] =
			run(&services[round % 2], &team, duration_ns, true).system_calls;
	}
	for (int i = 0; !team.rank && i < 2; i++) {
		struct weft_reactor_info info;

		must(weft_reactor_query(services[i].reactor, &info));
		services[i].backend = info.backend;
		report(&services[i], rates[i], cpu[i], calls[i]);
	}
	team_barrier(&team);
	team_finish(&team);
	for (int i = 0; i < 2; i++)
		must(weft_reactor_close(services[i].reactor));
}

void bench_clients(const struct bench_options *options)
{
	static const struct column columns[] = {
		{"clients", "clients", 0},
		{"backend", "back end", TEXT},
		{"thousands_per_s", "k requests/s", 0},
		{"cpu_us", "CPU us each", 2},
		{"system_calls", "system calls each", TEXT},
		{0},
	};
	struct rlimit files;

	if (options->count > CLIENTS_MAX)
		die("clients runs at most %d", CLIENTS_MAX);
	getrlimit(RLIMIT_NOFILE, &files);
	files.rlim_cur = files.rlim_max;
	setrlimit(RLIMIT_NOFILE, &files);
	report_begin("clients", true, columns);
	measure(count_or(options, 64), duration_or(options, RUN_NS));
	if (!options->count)
		measure(CLIENTS_MAX, duration_or(options, RUN_NS));
	report_end();
}
