/* Being told of room after -EAGAIN. Each wait sleeps without limit, so a lost wake-up hangs. */
#include <semaphore.h>
#include <stdatomic.h>

#include "ranks.h"

#define STREAM 3000

/* Posts from callbacks alone, and asks for room whenever one is refused. */
static struct stream {
	struct weft_msg msg;
	uint32_t kind;
	int posted;
	_Atomic int finished, rooms;
	sem_t over;
} stream;

static char payload[WEFT_INJECT_MAX];

static void count_finished(struct weft_endpoint *endpoint, const struct weft_completion *done)
{
	(void)endpoint;
	check(!done || !done->status);
	if (++stream.finished == STREAM)
		sem_post(&stream.over);
}

static void post_more(struct weft_endpoint *endpoint, const struct weft_completion *done)
{
	struct weft_msg msg = stream.msg;
	int err = 0;

	check_equal(done->flags, WEFT_ROOM);
	check_ok(done->status);
	stream.rooms++;
	while (stream.posted < STREAM && !err) {
		msg.tag = (uint64_t)stream.posted;
		err = stream.kind == WEFT_SENT ? weft_sendmsg(endpoint, &msg)
					       : weft_recvmsg(endpoint, &msg);
		stream.posted += !err;
		if (!err && (msg.flags & WEFT_INJECT))
			count_finished(endpoint, NULL);
	}
	if (!err)
		return;
	check_equal(err, -EAGAIN);
	msg.callback = post_more;
	check_ok(weft_notify_room(endpoint, &msg, stream.kind));
}

static void start_stream(struct rank *me, uint32_t kind, uint32_t flags)
{
	static const struct iovec iov = {payload, sizeof(payload)};
	struct weft_msg first = {.peer = me->other, .callback = post_more};

	stream.msg =
		(struct weft_msg){&iov, 1, me->other, .flags = flags, .callback = count_finished};
	stream.kind = kind;
	sem_init(&stream.over, 0, 0);
	check_ok(weft_notify_room(me->endpoint, &first, kind));
}

static int is_over(void *unused)
{
	(void)unused;
	return stream.finished == STREAM;
}

static void drive_alone(struct rank *me)
{
	while (!is_over(NULL))
		check(weft_reactor_wait(me->reactor, -1) >= 0);
}

static void drive_by_thread(struct rank *me)
{
	check_ok(weft_reactor_start(me->reactor, -1));
	while (sem_wait(&stream.over))
		continue;
	check_ok(weft_reactor_stop(me->reactor));
}

static void drive_locked(struct rank *me)
{
	check_ok(weft_reactor_lock(me->reactor));
	check_ok(weft_reactor_wait_until(me->reactor, is_over, NULL, -1, 0));
	check_ok(weft_reactor_unlock(me->reactor));
}

static void run_stream(struct rank *me, uint32_t flags, void (*drive)(struct rank *me))
{
	start_stream(me, me->id ? WEFT_RECEIVED : WEFT_SENT, me->id ? 0 : flags);
	drive(me);
	check(stream.rooms > 1);
}

#define TIGHT .settings = "send_queue=4; recv_queue=4; unexpected_budget=0; spin=0"

RANKS_TEST(callbacks_are_told_of_room_in_both_queues, TIGHT)
{
	run_stream(me, 0, drive_alone);
}

RANKS_TEST(callbacks_are_told_of_room_on_a_progress_thread, TIGHT)
{
	run_stream(me, WEFT_INJECT, drive_by_thread);
}

RANKS_TEST(callbacks_are_told_of_room_in_the_locked_mode, TIGHT)
{
	run_stream(me, 0, drive_locked);
}

RANKS_TEST(a_callback_is_told_when_its_inject_has_credit, TIGHT)
{
	run_stream(me, WEFT_INJECT, drive_alone);
}

/* Makes progress until the reactor may sleep with nothing to wake it. */
static void come_to_rest(struct rank *me)
{
	int timeout = 0;

	while (!timeout || is_readable(weft_reactor_fd(me->reactor), 20)) {
		check(weft_reactor_progress(me->reactor) >= 0);
		check_ok(weft_reactor_prepare_sleep(me->reactor, &timeout));
	}
}

static void count_active(struct weft_endpoint *endpoint, const struct weft_completion *view)
{
	(void)endpoint;
	++*(int *)view->context;
}

/* Active messages need no credit, so only the transport holds these up. */
RANKS_TEST(a_waiter_sleeps_while_the_transport_is_full_and_wakes_when_it_is_read)
{
	struct op room = {0};
	struct weft_msg msg = {&(struct iovec){payload, sizeof(payload)}, 1, me->other,
			       .flags = WEFT_ACTIVE | WEFT_INJECT, .context = &room};
	int count = 0;

	check_ok(weft_handler_set(me->endpoint, 0, count_active, &count));
	shake_hands(me);
	barrier_without_progress(me);
	for (bool full = me->id; !full; full = !room.finished) {
		while (!weft_sendmsg(me->endpoint, &msg))
			count++;
		room = (struct op){0};
		check_ok(weft_notify_room(me->endpoint, &msg, WEFT_SENT));
		come_to_rest(me);
		pump(me, 0);
	}
	int sent = share(me, count);

	while (count < sent)
		pump(me, 1);
	if (!me->id) {
		check_ok(await(me, &room));
		check_equal(room.done.flags, WEFT_ROOM);
	}
}

static int never(void *unused)
{
	(void)unused;
	return 0;
}

/* Only in the locked mode does a reactor sleep while completions wait to be taken. */
RANKS_TEST(taking_a_completion_wakes_a_sleeping_reactor_for_a_waiter, .settings = "recv_queue=1")
{
	struct op first, room = {0};
	struct weft_msg msg = {.peer = WEFT_PEER_ANY, .context = &room};
	struct weft_completion done;
	struct weft_sleeper *sleeper;

	post_recv(me, &first, msg, NULL, 0);
	check_ok(weft_cancel(me->endpoint, &first, 0));
	check_equal(weft_recvmsg(me->endpoint, &msg), -EAGAIN);
	check_ok(weft_notify_room(me->endpoint, &msg, WEFT_RECEIVED));
	check_ok(weft_reactor_lock(me->reactor));
	int fd = weft_sleeper_open(me->reactor, never, NULL, &sleeper);

	while (weft_sleeper_prepare(sleeper) || is_readable(fd, 20))
		continue;
	check_equal(weft_take(me->endpoint, &done, 1), 1);
	check(done.context == &first);
	check_ok(weft_reactor_unlock(me->reactor));
	check(is_readable(fd, 0));
	check_ok(await(me, &room));
}

RANKS_TEST(a_wait_for_room_ends_by_cancel_deadline_or_close, .settings = "recv_queue=1")
{
	struct op filler, waits[3] = {0};
	struct weft_msg msg = {.peer = WEFT_PEER_ANY};

	post_recv(me, &filler, msg, NULL, 0);
	check_refused(weft_notify_room(me->endpoint, &msg, 0), -EINVAL, "WEFT_SENT or");
	for (uint32_t i = 0; i < COUNT(waits); i++) {
		msg.context = &waits[i];
		msg.timeout_ms = i == 1;
		check_ok(weft_notify_room(me->endpoint, &msg, WEFT_RECEIVED));
	}
	check_ok(weft_cancel(me->endpoint, &waits[0], 0));
	check_equal(await(me, &waits[0]), -ECANCELED);
	check_equal(await(me, &waits[1]), -ETIMEDOUT);
	check(!waits[2].finished);
	check_ok(close_endpoint(me, 0));
	check_equal(waits[2].done.status, -ECANCELED);
}

RANKS_TEST(a_wait_for_an_inject_ends_when_the_peer_dies, .may_die = 2,
	   .settings = "unexpected_budget=0")
{
	struct op room;
	struct weft_msg msg = {&(struct iovec){payload, sizeof(payload)}, 1, me->other,
			       .flags = WEFT_INJECT, .context = &room};
	int err;

	shake_hands(me);
	barrier_without_progress(me);
	while (me->id)
		pause();
	for (bool killed = false; !(err = weft_sendmsg(me->endpoint, &msg)) || err == -EAGAIN;) {
		if (!err)
			continue;
		room = (struct op){0};
		check_ok(weft_notify_room(me->endpoint, &msg, WEFT_SENT));
		if (!killed)
			kill_rank(me, 1);
		killed = true;
		check_ok(await(me, &room));
	}
	check_equal(err, -ECONNRESET);
}
