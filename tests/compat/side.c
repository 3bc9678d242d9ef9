/*
 * usage: side OTHER-PROGRAM [TRANSPORT]
 * Starts the same program of another release, and meets it in every way that two endpoints can.
 * With TRANSPORT, each pair must come to use that one. With "refused", none may connect, for
 * want of encryption.
 */
#include "side.h"

#include <dlfcn.h>
#include <poll.h>
#include <signal.h>
#include <stdio.h>
#include <sys/prctl.h>
#include <sys/socket.h>
#include <sys/wait.h>
#include <unistd.h>

/* .ci/compat says which release's library this program must find. */
#ifndef LIBRARY_FOLDER
#define LIBRARY_FOLDER "unknown"
#endif

#define ROUND_SECONDS 60
#define STARTED "--started"
#define KEY "sesame"
#define BOTH 3

enum introduction {
	DIALLER_HAS_ADDRESS,
	BOTH_HAVE_ADDRESSES,
	DIALLER_HAS_NAME,
	INTRODUCTIONS
};

/* The sets of sides have a bit for each rank. */
struct round {
	enum introduction introduction;
	unsigned diallers;
	unsigned on_device;
};

struct side me;

void fail(const char *file, int line, const char *what, long long got, long long wanted)
{
	fprintf(stderr, "%s:%d: %s is %lld, not %lld (last error: %s)\n  on %s, in round: %s\n",
		file, line, what, got, wanted, weft_last_error(), LIBRARY_FOLDER, me.round);
	if (me.endpoint)
		weft_endpoint_dump(me.endpoint, NULL, NULL);
	_exit(1);
}

static void report_hang(int number)
{
	static const char text[] = "it hung, in round: ";

	(void)number;
	_exit(1 + (write(2, text, sizeof(text) - 1) < 0 ||
		   write(2, me.round, strlen(me.round)) < 0 || write(2, "\n", 1) < 0));
}

void make_progress(void)
{
	struct weft_completion done;
	int count = weft_wait(me.endpoint, &done, 1, 1);

	check(count >= 0);
	if (!count)
		return;
	if (done.flags & WEFT_NOTIFIED) {
		me.notified = done;
		return;
	}
	struct op *op = done.context;

	check(op && !op->finished);
	*op = (struct op){true, done};
	if (done.flags & WEFT_CLOSED)
		me.endpoint = NULL;
}

int await(struct op *op)
{
	while (!op->finished)
		make_progress();
	return op->done.status;
}

void swap(void *data, size_t size)
{
	check_equal(send(me.channel, data, size, MSG_NOSIGNAL), size);
	check_equal(recv(me.channel, data, size, 0), size);
}

void meet(void)
{
	struct pollfd channel = {.fd = me.channel, .events = POLLIN};
	char byte = 0;

	check_equal(send(me.channel, &byte, 1, MSG_NOSIGNAL), 1);
	while (!poll(&channel, 1, 0))
		make_progress();
	check_equal(recv(me.channel, &byte, 1, 0), 1);
}

static void introduce(enum introduction introduction, bool dials)
{
	struct weft_table *table = weft_endpoint_table(me.endpoint);
	char text[WEFT_ADDRESS_TEXT_SIZE] = "";
	struct weft_address address;

	me.peer = WEFT_PEER_ANY;
	if (introduction == DIALLER_HAS_NAME) {
		int port = weft_endpoint_listen(me.endpoint, "127.0.0.1:0", KEY, 0);

		check(port > 0);
		snprintf(text, sizeof(text), "127.0.0.1:%d", port);
		swap(text, sizeof(text));
		if (dials)
			check_ok(weft_table_insert_name(table, text, KEY, &me.peer));
		return;
	}
	check_ok(weft_endpoint_address(me.endpoint, &address));
	check_ok(weft_address_format(&address, text));
	swap(text, sizeof(text));
	check_ok(weft_address_parse(text, &address));
	if (dials || introduction == BOTH_HAVE_ADDRESSES)
		check_ok(weft_table_insert(table, &address, &me.peer));
}

static void check_transport(const char *wanted)
{
	struct weft_peer_info info;
	char theirs[16] = "";

	check_ok(weft_peer_query(me.endpoint, me.peer, &info));
	check(info.transport);
	snprintf(theirs, sizeof(theirs), "%s", info.transport);
	swap(theirs, sizeof(theirs));
	check(!strcmp(info.transport, theirs));
	if (!me.rank)
		printf("%s: over %s\n", me.round, info.transport);
	check(!wanted || !strcmp(info.transport, wanted));
}

static void check_refusal(bool dials)
{
	if (dials)
		check_equal(weft_send_wait(me.endpoint, me.peer, NULL, 0, 0, -1), -EPROTONOSUPPORT);
	meet();
	struct weft_endpoint_info info;

	check_ok(weft_endpoint_query(me.endpoint, &info));
	check(!info.implicit_peers && !info.unexpected_messages);
}

static void talk(struct round round, bool dials, const char *transport)
{
	greet(dials, round.diallers >> !me.rank & 1);
	meet();
	check_transport(transport);
	exchange_messages();
	exchange_accesses();
	close_in_order((round.introduction + round.diallers + round.on_device) % 2 ==
		       (unsigned)me.rank);
}

static void play(struct round round, const char *transport)
{
	static const char *const introductions[] = {"by address", "by known addresses", "by name"};
	static const char *const sides[] = {"neither", "first", "second", "both"};
	bool dials = round.diallers >> me.rank & 1;
	struct weft_reactor *reactor;

	snprintf(me.round, sizeof(me.round), "%s, dialling: %s, on a GPU: %s",
		 introductions[round.introduction], sides[round.diallers], sides[round.on_device]);
	alarm(ROUND_SECONDS);
	me.on_device = round.on_device >> me.rank & 1;
	check_ok(weft_reactor_open(NULL, &reactor));
	check_ok(weft_endpoint_open(reactor, NULL, &me.endpoint));
	introduce(round.introduction, dials);
	if (transport && !strcmp(transport, "refused"))
		check_refusal(dials);
	else
		talk(round, dials, transport);
	check_ok(weft_reactor_close(reactor));
}

/* The other side finds the channel as its standard input. */
static pid_t start_other(char *program, char *transport)
{
	int ends[2];

	check_ok(socketpair(AF_UNIX, SOCK_SEQPACKET | SOCK_CLOEXEC, 0, ends));
	pid_t pid = fork();

	check(pid >= 0);
	if (!pid) {
		prctl(PR_SET_PDEATHSIG, SIGKILL);
		check_equal(dup2(ends[1], STDIN_FILENO), STDIN_FILENO);
		check_ok(execv(program, (char *[]){program, STARTED, transport, NULL}));
	}
	close(ends[1]);
	me.channel = ends[0];
	return pid;
}

int main(int argc, char **argv)
{
	Dl_info library;
	int status = 0;

	check(argc == 2 || argc == 3);
	check(dladdr(weft_version(), &library));
	check(!strncmp(library.dli_fname, LIBRARY_FOLDER "/", sizeof(LIBRARY_FOLDER)));
	setvbuf(stdout, NULL, _IOLBF, 0);
	signal(SIGALRM, report_hang);
	me.rank = !strcmp(argv[1], STARTED);
	pid_t other = me.rank ? 0 : start_other(argv[1], argv[2]);

	/* On the software EFA device, each side is a host. */
	check_ok(setenv("EFASIM_HOST", me.rank ? "2" : "1", 1));
	for (enum introduction introduction = 0; introduction < INTRODUCTIONS; introduction++)
		for (unsigned diallers = 1; diallers <= BOTH; diallers++)
			play((struct round){introduction, diallers, 0}, argv[2]);
	for (unsigned on_device = 1; on_device <= BOTH && has_device(); on_device++)
		play((struct round){BOTH_HAVE_ADDRESSES, BOTH, on_device}, argv[2]);
	if (other)
		check_equal(waitpid(other, &status, 0), other);
	return status != 0;
}
