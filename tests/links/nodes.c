/* Opening, stepping and closing reactors and endpoints, and what they do to their tables. */
#include <fcntl.h>
#include <netinet/in.h>
#include <netinet/tcp.h>
#include <stdio.h>
#include <sys/random.h>
#include <sys/stat.h>
#include <sys/syscall.h>

#include "profile.h"
#include "world.h"

#define TURN_NS 20000
/* Longer than connect_timeout. A TCP dial that is put off nine times in a row may give up. */
#define PAUSE_NS (400000 * MS)
#define PAUSES_MAX 4
#define STRANGERS 40
#define DESCRIPTORS_MAX 1024

struct world world;
static struct weft_reactor *stranger_reactor;
static struct weft_endpoint *strangers[STRANGERS];
static uint8_t identity_rank;
static uint64_t refusals_in_four;
static bool proc_is_closed;

/*
 * Crossed dials are resolved by comparing identities, so the seed must decide their order. The
 * other bytes stay random, or tests that run at the same time would have the same addresses.
 */
__attribute__((visibility("default"))) ssize_t getrandom(void *buffer, size_t length,
							 unsigned flags)
{
	ssize_t got = syscall(SYS_getrandom, buffer, length, flags);

	if (identity_rank && got >= 8)
		((uint8_t *)buffer)[7] = identity_rank;
	return got;
}

/* Stands in for a user with too many descriptors in flight. */
__attribute__((visibility("default"))) ssize_t sendmsg(int fd, const struct msghdr *message,
						       int flags)
{
	if (!message->msg_controllen || profile()->devices[0] || below(4) >= refusals_in_four)
		return syscall(SYS_sendmsg, fd, message, flags);
	errno = ETOOMANYREFS;
	return -1;
}

/* Stands in for peers whose descriptors /proc does not show. */
// NOLINTNEXTLINE(readability-inconsistent-declaration-parameter-name)
__attribute__((visibility("default"))) int stat(const char *path, struct stat *status)
{
	if (!proc_is_closed || !strstr(path, "/fd/"))
		return fstatat(AT_FDCWD, path, status, 0);
	errno = EACCES;
	return -1;
}

static uint64_t read_clock(void *context)
{
	(void)context;
	return world.now;
}

static void record_log(enum weft_log_level level, const char *line, void *context)
{
	(void)level;
	record("  %c logs: %s", (int)('A' + ((struct node *)context - world.nodes)), line);
}

/* TEST_MIX lists sets of transports, such as "shm,tcp tcp". Each endpoint takes one. */
static void choose_settings(char *settings, size_t size)
{
	char mix[128], *sets[8], *rest = mix;
	size_t count = 0;

	if (!getenv("TEST_MIX")) {
		snprintf(settings, size, "%s", profile()->settings);
		return;
	}
	snprintf(mix, sizeof(mix), "%s", getenv("TEST_MIX"));
	do
		sets[count++] = strsep(&rest, " ");
	while (rest && count < COUNT(sets));
	snprintf(settings, size, "transports=%s", sets[below(count)]);
}

static void set_device(const char *variable, int64_t value)
{
	char text[24];

	snprintf(text, sizeof(text), "%lld", (long long)value);
	check_ok(setenv(variable, text, 1));
	record("%s=%s", variable, text);
}

/* Packets that are late, or find no receive, let a link's hellos and goodbye pass each other. */
static void choose_device_faults(void)
{
	set_device("EFASIM_SEED", (int64_t)below(INT32_MAX));
	set_device("EFASIM_REORDER", ONE_OF(0, 16, 256));
	set_device("EFASIM_DELAY", ONE_OF(0, 0, 300, 2000));
	set_device("EFASIM_RNR", ONE_OF(0, 10, 40));
}

static void register_regions(struct endpoint *endpoint)
{
	for (int kind = 0; kind < MEMORY_KINDS; kind++) {
		struct weft_region_opts opts = {.length = ENDPOINTS_MAX * sizeof(struct slot),
						.flags = WEFT_REGION_READ | WEFT_REGION_WRITE};

		opts.start = endpoint->regions[kind] = allocate(kind, opts.length);
		check_ok(weft_region_register(endpoint->handle, &opts, &endpoint->keys[kind]));
	}
}

void open_endpoint(struct node *node)
{
	if (world.endpoint_count == ENDPOINTS_MAX)
		return;
	int index = world.endpoint_count++, number = (int)(node - world.nodes);
	struct endpoint *endpoint = &world.endpoints[index];
	char settings[160];
	struct weft_endpoint_opts opts = {
		.settings = settings, .on_peer = peer_changed, .context = endpoint};

	*endpoint = (struct endpoint){.index = index, .node = node, .predecessor = node->endpoint};
	node->endpoint = endpoint;
	snprintf(endpoint->name, sizeof(endpoint->name), "%c%u", 'A' + number, (uint8_t)index);
	for (int i = 0; i < ENDPOINTS_MAX; i++)
		endpoint->views[i].id = endpoint->views[i].implicit_id = WEFT_PEER_ANY;
	choose_settings(settings, sizeof(settings));
	profile_enter_host(number);
	if (profile()->devices[0])
		choose_device_faults();
	identity_rank = (uint8_t)(16 * below(16) + (unsigned)index + 1);
	record("%s opens with %s, identity %#x...", endpoint->name, settings, identity_rank);
	check_ok(weft_endpoint_open(node->reactor, &opts, &endpoint->handle));
	identity_rank = 0;
	check_ok(weft_endpoint_address(endpoint->handle, &endpoint->address));
	check_ok(weft_handler_set(endpoint->handle, ACTIVE_ID, active_message_arrived, NULL));
	register_regions(endpoint);
}

void begin_close(struct endpoint *endpoint)
{
	int timeout_ms = (int)ONE_OF(-1, -1, 0, 1);

	record("%s closes, with a timeout of %d", endpoint->name, timeout_ms);
	endpoint->stage = CLOSING;
	endpoint->closes_by_deadline = timeout_ms >= 0;
	check_ok(weft_endpoint_close(endpoint->handle, timeout_ms, NULL));
}

/*
 * They never take a turn. So they open before any endpoint closes: one that got a closed one's port
 * would keep its callers waiting for ever.
 */
static void open_strangers(void)
{
	check_ok(weft_reactor_open(&(struct weft_reactor_opts){.settings = profile()->settings},
				   &stranger_reactor));
	for (int i = 0; i < STRANGERS; i++)
		check_ok(weft_endpoint_open(stranger_reactor, NULL, &strangers[i]));
}

void open_nodes(int count)
{
	/* The clock runs ahead of the kernel and the device, which must not time out by it. */
	const char *timeouts = profile()->devices[0]
				       ? "connect_timeout=3000s; tcp_timeout=3000s; log=info"
				       : "connect_timeout=300s; tcp_timeout=3000s; log=info";

	refusals_in_four = (uint64_t)ONE_OF(0, 0, 2, 3);
	proc_is_closed = one_in(3);
	world.node_count = count;
	world.now = MS;
	each_node (node) {
		struct weft_reactor_opts opts = {.settings = timeouts,
						 .log = record_log,
						 .clock = read_clock,
						 .context = node};

		check_ok(weft_reactor_open(&opts, &node->reactor));
		open_endpoint(node);
	}
	/* EFA has no backlog. */
	if (!profile()->devices[0])
		open_strangers();
}

void close_nodes(void)
{
	check_ok(weft_reactor_close(stranger_reactor));
	each_node (node)
		check_ok(weft_reactor_close(node->reactor));
	each_endpoint (endpoint)
		for (int kind = 0; kind < MEMORY_KINDS; kind++)
			release(kind, endpoint->regions[kind]);
}

static bool take_turn(struct node *node)
{
	int work = weft_reactor_progress(node->reactor);

	check(work >= 0);
	return work;
}

static bool poll_endpoint(struct endpoint *endpoint, int capacity)
{
	struct weft_completion done[64];
	int count = weft_poll(endpoint->handle, done, capacity);

	check(count >= 0);
	for (int i = 0; i < count; i++) {
		insist(endpoint->stage != CLOSED, "%s has a completion after its close",
		       endpoint->name);
		completed(NULL, &done[i]);
		if (done[i].flags & WEFT_CLOSED) {
			record("  %s has closed: %s", endpoint->name, status_name(done[i].status));
			endpoint->stage = CLOSED;
		}
	}
	return count;
}

bool step(struct node *node)
{
	bool worked = take_turn(node);

	world.now += TURN_NS;
	if (node->endpoint->stage != CLOSED)
		worked |= poll_endpoint(node->endpoint, 64);
	check_regions(node->endpoint);
	return worked;
}

void step_somehow(struct node *node)
{
	struct endpoint *endpoint = node->endpoint;
	int timeout_ms;

	record("%s takes a turn", endpoint->name);
	world.now += one_in(50) ? 15 * MS : TURN_NS;
	if (endpoint->stage == CLOSED || one_in(4))
		take_turn(node);
	else
		poll_endpoint(endpoint, (int)ONE_OF(1, 64, 64));
	if (one_in(8))
		check_ok(weft_reactor_prepare_sleep(node->reactor, &timeout_ms));
	check_regions(endpoint);
}

void fill_backlog(struct endpoint *at)
{
	static bool filled;

	if (filled || !stranger_reactor || at->stage != OPEN)
		return;
	filled = true;
	record("Strangers dial %s", at->name);
	for (int i = 0; i < STRANGERS; i++) {
		weft_peer_id peer;

		check_ok(weft_table_insert(weft_endpoint_table(strangers[i]), &at->address, &peer));
		check_ok(weft_recv(strangers[i], peer, NULL, 0, 0, 0, NULL));
	}
}

void outlast_connect_timeout(void)
{
	static int pauses;

	if (pauses++ >= PAUSES_MAX)
		return;
	record("Minutes pass");
	/* In so long a time, the kernel would have sent its delayed ACKs. */
	for (int fd = 0; fd < DESCRIPTORS_MAX; fd++)
		setsockopt(fd, IPPROTO_TCP, TCP_QUICKACK, &(int){1}, sizeof(int));
	world.now += PAUSE_NS;
}

weft_peer_id table_id(struct endpoint *from, struct endpoint *to)
{
	struct view *view = &from->views[to->index];

	if (view->id == WEFT_PEER_ANY) {
		check_ok(weft_table_insert(weft_endpoint_table(from->handle), &to->address,
					   &view->id));
		record("%s inserts %s as %u", from->name, to->name, view->id);
		check(view->id < 64);
		view->ids_held |= UINT64_C(1) << view->id;
	}
	return view->id;
}

weft_peer_id some_id(struct endpoint *from, struct endpoint *to)
{
	weft_peer_id implicit_id = from->views[to->index].implicit_id;

	return one_in(2) && implicit_id != WEFT_PEER_ANY ? implicit_id : table_id(from, to);
}

static void hang_up(struct endpoint *from, struct endpoint *to)
{
	from->views[to->index].hung_up = true;
	end_writes(from, to, moment());
}

void drop_peer(struct endpoint *from, struct endpoint *to)
{
	weft_peer_id id = some_id(from, to);

	record("%s drops %s", from->name, to->name);
	from->views[to->index].dropped = true;
	hang_up(from, to);
	check_ok(weft_peer_drop(from->handle, id));
}

void remove_peer(struct endpoint *from, struct endpoint *to)
{
	struct view *view = &from->views[to->index];

	if (view->id == WEFT_PEER_ANY)
		return;
	/* An endpoint that has only had the peer as an implicit one would go on using that link. */
	check_ok(weft_peer_query(from->handle, view->id, &(struct weft_peer_info){0}));
	record("%s removes %s", from->name, to->name);
	hang_up(from, to);
	check_ok(weft_table_remove(weft_endpoint_table(from->handle), view->id));
	view->id = WEFT_PEER_ANY;
}
