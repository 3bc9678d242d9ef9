/* Choosing the back end, and the application's descriptors on either. */
#include <fcntl.h>
#include <poll.h>
#include <signal.h>
#include <sys/socket.h>

#include "solo.h"

TEST(the_back_end_is_the_one_asked_for)
{
	struct rank me = solo_open(NULL, NULL);
	const char *asked = getenv("WEFT_BACKEND");
	struct weft_reactor_info info;

	check_ok(weft_reactor_query(me.reactor, &info));
	check_mentions(asked ? asked : "io_uring epoll", info.backend);
	check_ok(weft_reactor_close(me.reactor));
}

static void note_events(struct weft_hook *hook, uint32_t events, void *context)
{
	(void)hook;
	*(uint32_t *)context |= events;
}

static void await_events(struct weft_reactor *reactor, uint32_t *seen, uint32_t events)
{
	for (*seen = 0; !*seen;)
		check(weft_reactor_wait(reactor, -1) > 0);
	check_equal(*seen, events);
}

TEST(a_descriptor_is_level_triggered_and_released_when_its_hook_is_removed)
{
	struct rank me = solo_open(NULL, NULL);
	struct weft_hook *reading, *writing;
	uint32_t seen;
	int ends[2];
	char byte;

	check_ok(pipe(ends));
	check_ok(weft_hook_add_descriptor(me.reactor, ends[1], POLLOUT, note_events, &seen,
					  &writing));
	await_events(me.reactor, &seen, POLLOUT);
	check_ok(weft_hook_remove(writing));
	check_ok(weft_hook_add_descriptor(me.reactor, ends[0], POLLIN, note_events, &seen,
					  &reading));
	check_refused(
		weft_hook_add_descriptor(me.reactor, ends[0], POLLIN, note_events, &seen, &writing),
		-EEXIST, "already");
	check_equal(write(ends[1], "x", 1), 1);
	await_events(me.reactor, &seen, POLLIN);
	await_events(me.reactor, &seen, POLLIN);
	check_equal(read(ends[0], &byte, 1), 1);
	settle(&me);
	seen = 0;
	settle(&me);
	check_equal(seen, 0);

	/* If the kernel still held the reading end for a pending poll, this write would succeed. */
	check_ok(weft_hook_remove(reading));
	close(ends[0]);
	signal(SIGPIPE, SIG_IGN);
	check(write(ends[1], "x", 1) < 0 && errno == EPIPE);
	close(ends[1]);
	check_ok(weft_reactor_close(me.reactor));
}

TEST(a_full_socket_whose_peer_has_half_closed_is_quiet_until_there_is_room)
{
	struct rank me = solo_open(NULL, NULL);
	struct weft_hook *hook;
	static char bytes[65536];
	uint32_t seen = 0;
	int ends[2], turns = 0;

	check_ok(socketpair(AF_UNIX, SOCK_STREAM | SOCK_NONBLOCK, 0, ends));
	while (write(ends[0], bytes, sizeof(bytes)) > 0)
		continue;
	check_ok(shutdown(ends[1], SHUT_WR));
	check_ok(weft_hook_add_descriptor(me.reactor, ends[0], POLLOUT, note_events, &seen, &hook));
	while (weft_reactor_wait(me.reactor, 5))
		check(++turns < 10);
	while (read(ends[1], bytes, sizeof(bytes)) > 0)
		continue;
	await_events(me.reactor, &seen, POLLOUT);
	await_events(me.reactor, &seen, POLLOUT);
	check_ok(weft_reactor_close(me.reactor));
	close(ends[0]);
	close(ends[1]);
}

TEST(a_late_event_never_reaches_a_new_descriptor_with_the_same_number)
{
	struct rank me = solo_open(NULL, NULL);
	struct weft_hook *hook;
	uint32_t seen = 0;
	int ends[2], number = -1;

	for (int life = 0; life < 20; life++) {
		check_ok(pipe(ends));
		check(number < 0 || ends[0] == number);
		number = ends[0];
		check_ok(weft_hook_add_descriptor(me.reactor, ends[0], POLLIN, note_events, &seen,
						  &hook));
		for (int turn = 0; turn < 3; turn++)
			pump(&me, 1);
		check_equal(seen, 0);
		check_equal(write(ends[1], "x", 1), 1);
		check_ok(weft_hook_remove(hook));
		close(ends[0]);
		close(ends[1]);
	}
	check_ok(weft_reactor_close(me.reactor));
}

TEST(a_polling_loop_sees_descriptors_too)
{
	struct rank me = solo_open(NULL, NULL);
	struct weft_hook *hook;
	uint32_t seen = 0;
	int ends[2];

	check_ok(pipe(ends));
	check_ok(weft_hook_add_descriptor(me.reactor, ends[0], POLLIN, note_events, &seen, &hook));
	pump(&me, 0);
	close(ends[1]);
	while (!seen)
		pump(&me, 0);
	check_equal(seen, POLLHUP);
	check_ok(weft_reactor_close(me.reactor));
	close(ends[0]);
}

TEST(both_back_ends_refuse_a_descriptor_that_cannot_be_watched)
{
	struct rank me = solo_open(NULL, NULL);
	int file = open("/dev/null", O_RDONLY);
	struct weft_hook *hook;

	check_refused(weft_hook_add_descriptor(me.reactor, file, POLLIN, note_events, NULL, &hook),
		      -EPERM, "file");
	check_refused(weft_hook_add_descriptor(me.reactor, file, POLLPRI, note_events, NULL, &hook),
		      -EINVAL, "events");
	close(file);
	check_refused(weft_hook_add_descriptor(me.reactor, file, POLLIN, note_events, NULL, &hook),
		      -EINVAL, "not open");
	check_ok(weft_reactor_close(me.reactor));
}

static struct weft_reactor *to_wake;

static void wake_on_signal(int signal)
{
	(void)signal;
	// NOLINTNEXTLINE(bugprone-signal-handler,cert-sig30-c): it is documented as safe here
	weft_reactor_wake(to_wake);
}

TEST(a_wait_ends_at_its_timeout_or_by_a_signal_handlers_wake)
{
	struct rank me = solo_open(NULL, NULL);
	struct weft_completion done;

	check_ok(weft_wait(me.endpoint, &done, 1, 0));
	check_ok(weft_wait(me.endpoint, &done, 1, 3));
	check_ok(weft_reactor_wait(me.reactor, 3));
	check_refused(weft_recv_wait(me.endpoint, me.other, NULL, 0, 0, 0, 0, &done), -ETIMEDOUT,
		      "deadline");
	/* A wake-up outlasts a turn, and still ends the next wait. */
	check_ok(weft_reactor_wake(me.reactor));
	pump(&me, 0);
	check_ok(weft_wait(me.endpoint, &done, 1, -1));
	to_wake = me.reactor;
	signal(SIGALRM, wake_on_signal);
	ualarm(5000, 0);
	check_ok(weft_wait(me.endpoint, &done, 1, -1));
	signal(SIGALRM, SIG_DFL);
	check_ok(weft_reactor_close(me.reactor));
}
