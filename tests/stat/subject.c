/*
 * Two processes for `weft stat` to look at. The parent is the subject: it prints both pids and its
 * secrets, and then waits, as its argument says, for a message that its child sends at SIGUSR1.
 * It ends with "done" only if nothing disturbed that wait.
 */
#include <fcntl.h>
#include <inttypes.h>
#include <netinet/in.h>
#include <signal.h>
#include <stdatomic.h>
#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/prctl.h>
#include <sys/resource.h>
#include <sys/socket.h>
#include <sys/syscall.h>
#include <sys/wait.h>
#include <unistd.h>
#include <weft.h>
#ifdef HAVE_LIBEV
#include <ev.h>
#include <weft_ev.h>
#endif

#define KEY "key-of-the-listener"
#define PAYLOAD "bytes-of-a-payload"
#define SECRET_OFFSET 10
#define PATIENCE_S 120
#define MANY 200000

enum tag {
	HELLO = 1,
	CHATTER,
	LAST = 0x51,
	UNWANTED = 0x52,
	UNMATCHED = 0x53,
	NEVER = 0x54
};

static const char *mode = "blocking";
static struct weft_reactor *reactor;
static struct weft_endpoint *endpoint;
static weft_peer_id peer;
static char large[8 << 20] = PAYLOAD;
static _Atomic int told;
static _Atomic bool finished;

static int must(int result)
{
	if (result >= 0)
		return result;
	fprintf(stderr, "%s: %d: %s\n", mode, result, weft_last_error());
	exit(1);
}

static bool is(const char *name)
{
	return !strcmp(mode, name);
}

/* This stands in front of the C library's, and can give the caller's own ids, as gVisor has done.
 */
// NOLINTNEXTLINE(readability-inconsistent-declaration-parameter-name)
__attribute__((visibility("default"))) int getsockopt(int fd, int level, int name, void *value,
						      socklen_t *size)
{
	if (!is("hidden") || level != SOL_SOCKET || name != SO_PEERCRED)
		return (int)syscall(SYS_getsockopt, fd, level, name, value, size);
	*(struct ucred *)value = (struct ucred){getpid(), geteuid(), getegid()};
	return 0;
}

static void ignore(struct weft_endpoint *from, const struct weft_completion *done)
{
	(void)from;
	(void)done;
}

static void finish(struct weft_endpoint *from, const struct weft_completion *done)
{
	(void)from;
	must(done->status);
	finished = true;
}

static int is_finished(void *context)
{
	(void)context;
	return finished;
}

static uint64_t stopped_clock(void *context)
{
	(void)context;
	return 1000;
}

static void open_node(uint64_t (*clock)(void *context))
{
	must(weft_reactor_open(&(struct weft_reactor_opts){.clock = clock}, &reactor));
	must(weft_endpoint_open(reactor, &(struct weft_endpoint_opts){.callback = ignore},
				&endpoint));
}

static void note_signal(int number)
{
	told = number;
}

/* At SIGUSR2, asks for the large message, and then takes no more of it until SIGUSR1. */
static void begin_to_receive(void)
{
	struct weft_completion found;

	/* The one turn below is not enough to finish connecting as well. */
	while (weft_peek(endpoint, &(struct weft_msg){.peer = peer, .tag = UNMATCHED}, &found,
			 NULL) < 0)
		must(weft_reactor_wait(reactor, 2));
	while (!told)
		usleep(2000);
	must(weft_recv(endpoint, peer, large, sizeof(large), UNMATCHED, 0, NULL));
	must(weft_reactor_progress(reactor));
	while (told != SIGUSR1)
		usleep(2000);
}

static void be_child(const struct weft_address *parent)
{
	prctl(PR_SET_PDEATHSIG, SIGKILL);
	open_node(NULL);
	must(weft_table_insert(weft_endpoint_table(endpoint), parent, &peer));
	must(weft_send_wait(endpoint, peer, PAYLOAD, sizeof(PAYLOAD), UNWANTED, -1));
	must(weft_send_wait(endpoint, peer, NULL, 0, HELLO, -1));
	if (is("trickling"))
		begin_to_receive();
	while (!told) {
		if (is("chatting"))
			must(weft_send_wait(endpoint, peer, PAYLOAD, 10, CHATTER, -1));
		must(weft_reactor_wait(reactor, 2));
	}
	must(weft_send_wait(endpoint, peer, NULL, 0, LAST, -1));
	for (;;)
		must(weft_reactor_wait(reactor, -1));
}

static void post_receive(uint64_t tag, weft_callback callback)
{
	struct weft_msg msg = {.peer = peer, .tag = tag, .callback = callback};

	must(weft_recvmsg(endpoint, &msg));
}

static struct weft_endpoint *open_further(int receives)
{
	struct weft_endpoint_opts opts = {.settings = "transports=self", .callback = ignore};
	struct weft_endpoint *further;

	must(weft_endpoint_open(reactor, &opts, &further));
	for (int i = 0; i < receives; i++)
		must(weft_recv(further, WEFT_PEER_ANY, NULL, 0, NEVER, 0, NULL));
	return further;
}

static void call_in_vain(struct weft_endpoint *unreachable)
{
	struct weft_address address;
	weft_peer_id lost;

	must(weft_endpoint_address(unreachable, &address));
	must(weft_table_insert(weft_endpoint_table(endpoint), &address, &lost));
	weft_send(endpoint, lost, NULL, 0, NEVER, NULL);
}

/* A port that this process holds, and does not listen at. */
static const char *refusing_name(void)
{
	struct sockaddr_in place = {AF_INET, .sin_addr = {htonl(INADDR_LOOPBACK)}};
	int fd = must(socket(AF_INET, SOCK_STREAM, 0));
	static char name[32];

	must(bind(fd, (struct sockaddr *)&place, sizeof(place)));
	must(getsockname(fd, (struct sockaddr *)&place, &(socklen_t){sizeof(place)}));
	snprintf(name, sizeof(name), "127.0.0.1:%u", ntohs(place.sin_port));
	return name;
}

static void leave_work_pending(void)
{
	struct weft_reactor *undriven;
	struct rlimit limit;
	weft_peer_id lost;

	if (!is("serving"))
		must(weft_send(endpoint, peer, large, sizeof(large), UNMATCHED, NULL));
	for (int i = 0; is("many") && i < MANY; i++)
		post_receive(NEVER, NULL);
	/* These make an answer that no socket has room for. */
	for (int i = 0; is("wide") && i < 40; i++)
		open_further(100);
	/* These are more peers, and more text, than an answer takes. */
	for (int i = 0; is("vast") && i < 1100; i++)
		call_in_vain(open_further(25));
	if (is("undumpable"))
		prctl(PR_SET_DUMPABLE, 0);
	if (is("half-driven"))
		must(weft_reactor_open(NULL, &undriven));
	if (is("hostile")) {
		prctl(PR_SET_NAME, "a\n\033[2J\"\\\x9b) R");
		must(weft_table_insert_name(weft_endpoint_table(endpoint), refusing_name(), KEY,
					    &lost));
		must(weft_send(endpoint, lost, PAYLOAD, sizeof(PAYLOAD), NEVER, NULL));
	}
	if (is("starved") && !getrlimit(RLIMIT_NOFILE, &limit)) {
		setrlimit(RLIMIT_NOFILE, &(struct rlimit){64, limit.rlim_max});
		while (open("/dev/null", O_RDONLY) >= 0)
			continue;
	}
}

static void print_secrets(pid_t child, const struct weft_address *address)
{
	static char memory[64] = PAYLOAD;
	struct weft_region_opts opts = {memory, sizeof(memory), .flags = WEFT_REGION_READ};
	char text[WEFT_ADDRESS_TEXT_SIZE];
	uint64_t key;

	must(weft_region_register(endpoint, &opts, &key));
	must(weft_address_format(address, text));
	printf("%d %d " KEY " " PAYLOAD " %" PRIx64 " %" PRIu64 " %s ", getpid(), child, key, key,
	       text);
	for (int i = 0; i < 8; i++)
		printf("%02x", ((const uint8_t *)address)[SECRET_OFFSET + i]);
	putchar('\n');
	fflush(stdout);
}

static void wait_in_libev(void)
{
#ifdef HAVE_LIBEV
	struct ev_loop *loop = ev_loop_new(0);
	struct weft_ev *adapter;

	must(weft_ev_attach(loop, reactor, 0, &adapter));
	while (!finished)
		ev_run(loop, EVRUN_ONCE);
	weft_ev_detach(adapter);
	ev_loop_destroy(loop);
#endif
}

static void wait_with_callback(void)
{
	post_receive(LAST, finish);
	if (is("libev"))
		wait_in_libev();
	if (is("locked")) {
		must(weft_reactor_lock(reactor));
		must(weft_reactor_wait_until(reactor, is_finished, NULL, -1, 0));
		weft_reactor_unlock(reactor);
	}
	if (is("thread")) {
		must(weft_reactor_start(reactor, -1));
		while (!finished)
			usleep(2000);
		must(weft_reactor_stop(reactor));
	}
	while (!finished)
		must(weft_reactor_progress(reactor));
}

static void wait_for_last(void)
{
	struct weft_completion done = {0};
	char bytes[16];

	while (is("busy") && !told)
		continue;
	while (is("asleep") && !told)
		usleep(2000);
	while (is("chatting") && done.tag != LAST)
		must(weft_recv_wait(endpoint, peer, bytes, sizeof(bytes), 0, UINT64_MAX, -1,
				    &done));
	if (is("libev") || is("locked") || is("thread") || is("spinning"))
		wait_with_callback();
	else if (!is("chatting"))
		must(weft_recv_wait(endpoint, peer, NULL, 0, LAST, 0, -1, NULL));
}

int main(int argc, char **argv)
{
	struct weft_completion hello;
	struct weft_address address;
	char unwanted[sizeof(PAYLOAD)];

	mode = argc > 1 ? argv[1] : mode;
	alarm(PATIENCE_S);
	signal(SIGUSR1, note_signal);
	signal(SIGUSR2, note_signal);
	open_node(is("clock") ? stopped_clock : NULL);
	must(weft_endpoint_address(endpoint, &address));
	pid_t child = must(fork());

	if (!child)
		be_child(&address);
	must(weft_recv_wait(endpoint, WEFT_PEER_ANY, NULL, 0, HELLO, 0, -1, &hello));
	peer = hello.peer;
	if (is("chatting") || is("serving"))
		must(weft_recv_wait(endpoint, peer, unwanted, sizeof(unwanted), UNWANTED, 0, -1,
				    NULL));
	leave_work_pending();
	print_secrets(child, &address);
	wait_for_last();
	kill(child, SIGKILL);
	waitpid(child, NULL, 0);
	puts("done");
	fflush(stdout);
	/* A sanitizer's check for leaks needs descriptors, and a close would wait for the send. */
	_exit(0);
}
