/* Bad arguments get a code and a message that names the cause, and change nothing. */
#include "solo.h"

/* Nothing was posted, sent or left behind. */
static void check_untouched(struct rank *me)
{
	settle(me);
	check_equal(stats_of(me).unexpected_messages, 0);
	send_pattern(me, me->other, 8, 0);
	receive_pattern(me, me->other, 8, 0);
}

TEST(a_null_argument_is_refused_by_name)
{
	struct rank me = solo_open(NULL, NULL);
	struct weft_completion done;
	struct weft_fragment *fragment;
	struct weft_hook *hook;
	struct weft_msg msg = {0};
	weft_peer_id id;

	check_refused(weft_reactor_open(NULL, NULL), -EINVAL, "out is NULL");
	check_refused(weft_reactor_progress(NULL), -EINVAL, "reactor is NULL");
	check_refused(weft_reactor_wake(NULL), -EINVAL, "reactor is NULL");
	check_refused(weft_reactor_prepare_sleep(me.reactor, NULL), -EINVAL, "timeout_ms is NULL");
	check_refused(weft_endpoint_open(NULL, NULL, &me.endpoint), -EINVAL, "reactor is NULL");
	check_refused(weft_endpoint_close(NULL, 0, NULL), -EINVAL, "endpoint is NULL");
	check_refused(weft_endpoint_address(me.endpoint, NULL), -EINVAL, "address is NULL");
	check_refused(weft_table_insert(me.table, NULL, &id), -EINVAL, "address is NULL");
	check_refused(weft_table_remove(NULL, 0), -EINVAL, "table is NULL");
	check_refused(weft_send(NULL, 0, "x", 1, 0, NULL), -EINVAL, "endpoint");
	check_refused(weft_inject(NULL, 0, "x", 1, 0), -EINVAL, "endpoint");
	check_refused(weft_recv(NULL, 0, &id, 1, 0, 0, NULL), -EINVAL, "endpoint");
	check_refused(weft_sendmsg(me.endpoint, NULL), -EINVAL, "msg");
	check_refused(weft_recvmsg(me.endpoint, NULL), -EINVAL, "msg is NULL");
	check_refused(weft_peek(me.endpoint, &msg, NULL, NULL), -EINVAL, "found is NULL");
	check_refused(weft_probe(NULL, &msg, &msg.claim), -EINVAL, "endpoint is NULL");
	check_refused(weft_probe(me.endpoint, NULL, &msg.claim), -EINVAL, "msg is NULL");
	check_refused(weft_probe(me.endpoint, &msg, NULL), -EINVAL, "claim is NULL");
	check_refused(weft_poll(NULL, &done, 1), -EINVAL, "endpoint is NULL");
	check_refused(weft_poll(me.endpoint, NULL, 1), -EINVAL, "NULL");
	check_refused(weft_wait(me.endpoint, &done, 0, 0), -EINVAL, "capacity");
	check_refused(weft_queue_poll(NULL, &done, 1), -EINVAL, "queue is NULL");
	check_refused(weft_fragment_take(NULL, 0, 0, &fragment), -EINVAL, "endpoint is NULL");
	check_refused(weft_hook_add_timer(me.reactor, 0, 0, NULL, NULL, &hook), -EINVAL,
		      "callback is NULL");
	check_ok(weft_reactor_close(NULL) || weft_table_close(NULL) || weft_queue_close(NULL) ||
		 weft_hook_remove(NULL));
	check_untouched(&me);
	check_ok(weft_reactor_close(me.reactor));
}

/* Between two processes with their link up, so that the fast paths see these too. */
RANKS_TEST(bad_posts_are_refused)
{
	struct weft_endpoint *endpoint = me->endpoint;
	struct iovec iov[WEFT_IOV_MAX + 1] = {0};
	struct weft_msg msg = {.iov = iov, .iov_count = 1, .peer = me->other};
	struct weft_peer_info info;
	char byte;

	shake_hands(me);
	check_refused(weft_send(endpoint, me->other, NULL, 1, 0, NULL), -EINVAL, "is NULL");
	check_refused(weft_inject(endpoint, me->other, NULL, 1, 0), -EINVAL, "is NULL");
	check_refused(weft_recv(endpoint, me->other, NULL, 1, 0, 0, NULL), -EINVAL, "is NULL");
	check_refused(weft_send(endpoint, 2, &byte, 1, 0, NULL), -ENOENT, "unknown peer id 2");
	check_refused(weft_inject(endpoint, 1000000, &byte, 1, 0), -ENOENT, "1000000");
	check_refused(weft_recv(endpoint, WEFT_PEER_IMPLICIT, &byte, 1, 0, 0, NULL), -ENOENT,
		      "no caller has it");
	check_refused(weft_peer_query(endpoint, 2, &info), -ENOENT, "unknown peer");
	check_refused(weft_send(endpoint, WEFT_PEER_ANY, &byte, 1, 0, NULL), -EINVAL,
		      "WEFT_PEER_ANY");
	check_refused(weft_send(endpoint, me->other, &byte, SIZE_MAX, 0, NULL), -EMSGSIZE,
		      "length");
	check_refused(weft_recv(endpoint, me->other, &byte, WEFT_MESSAGE_MAX + 1, 0, 0, NULL),
		      -EMSGSIZE, "length");
	check_refused(weft_discard(endpoint, 12345), -ENOENT, "claim");
	check_refused(weft_cancel(endpoint, NULL, WEFT_MULTI), -EINVAL, "flags");
	check_refused(weft_handler_set(endpoint, WEFT_ACTIVE_IDS, NULL, NULL), -EINVAL, "256");

	static const uint32_t bad_flags[] = {WEFT_MULTI, WEFT_SENT, 1U << 31,
					     WEFT_ACTIVE | WEFT_UNTAGGED,
					     WEFT_INJECT | WEFT_MATCHED};

	for (size_t i = 0; i < COUNT(bad_flags); i++) {
		msg.flags = bad_flags[i];
		check_refused(weft_sendmsg(endpoint, &msg), -EINVAL, "flags");
	}
	check_refused(weft_recvmsg(endpoint, &msg), -EINVAL, "flags");
	msg.flags = WEFT_MULTI;
	check_refused(weft_recvmsg(endpoint, &msg), -EINVAL, "multi-receive");
	msg.flags = WEFT_ACTIVE;
	msg.tag = WEFT_ACTIVE_IDS;
	check_refused(weft_sendmsg(endpoint, &msg), -EINVAL, "active message id");
	msg.tag = 0;
	iov[0] = iov[1] = (struct iovec){&byte, WEFT_ACTIVE_MAX + 1};
	check_refused(weft_sendmsg(endpoint, &msg), -EMSGSIZE, "65536");
	iov[0].iov_len = iov[1].iov_len = SIZE_MAX / 2 + 1;
	msg = (struct weft_msg){.iov = iov, .iov_count = 2, .peer = me->other};
	check_refused(weft_sendmsg(endpoint, &msg), -EMSGSIZE, "length");
	msg.iov_count = WEFT_IOV_MAX + 1;
	check_refused(weft_sendmsg(endpoint, &msg), -EINVAL, "17 buffers");
	msg = (struct weft_msg){.iov_count = 1, .peer = me->other};
	check_refused(weft_sendmsg(endpoint, &msg), -EINVAL, "iov is NULL");
	barrier(me);
	settle(me);
	check_equal(stats_of(me).unexpected_messages, 0);
	barrier(me);
	shake_hands(me);
}

RANKS_TEST(bad_probes_are_refused)
{
	static const uint32_t flags[] = {WEFT_BORROWED, WEFT_MULTI,   WEFT_SILENT,
					 WEFT_DEVICE,   WEFT_MATCHED, 1U << 31};
	struct weft_endpoint *endpoint = me->endpoint;
	weft_claim claim = 0;
	struct weft_msg msg = {.peer = 2};

	check_refused(weft_probe(endpoint, &msg, &claim), -ENOENT, "unknown peer id 2");
	msg = (struct weft_msg){.peer = me->other, .claim = 1};
	check_refused(weft_probe(endpoint, &msg, &claim), -EINVAL, "no claim");
	msg = (struct weft_msg){&(struct iovec){&claim, 1}, 1, me->other};
	check_refused(weft_probe(endpoint, &msg, &claim), -EINVAL, "no buffer");
	for (size_t i = 0; i < COUNT(flags); i++) {
		msg = (struct weft_msg){.peer = me->other, .flags = flags[i]};
		check_refused(weft_probe(endpoint, &msg, &claim), -EINVAL, "a probe");
	}
	/* Inside weft, this flag marks a probe. */
	msg.flags = WEFT_MATCHED;
	check_refused(weft_recvmsg(endpoint, &msg), -EINVAL, "flags");
	shake_hands(me);
	check_equal(claim, 0);
}

TEST(structs_of_other_releases_work_unless_they_set_an_unknown_field)
{
	struct rank me = solo_open(NULL, NULL);
	struct op op = {0};
	struct {
		struct weft_msg msg;
		uint64_t newer;
	} longer = {{.peer = me.other, .tag = 9, .context = &op}, 1};

	check_refused(weft_sendmsg_sized(me.endpoint, &longer.msg, sizeof(longer)), -E2BIG,
		      "field");
	longer.newer = 0;
	check_ok(weft_sendmsg_sized(me.endpoint, &longer.msg, sizeof(longer)));
	check_ok(await(&me, &op));
	receive_pattern(&me, me.other, 0, 9);

	longer.msg.flags = WEFT_SILENT;
	longer.msg.callback = (weft_callback)(void (*)(void))abort;
	check_ok(weft_sendmsg_sized(me.endpoint, &longer.msg, offsetof(struct weft_msg, min_free)));
	receive_pattern(&me, me.other, 0, 9);
	check_untouched(&me);
	check_ok(weft_reactor_close(me.reactor));
}

static void wait_in_callback(struct weft_endpoint *endpoint, const struct weft_completion *done)
{
	struct weft_queue **queue = weft_endpoint_context(endpoint);
	struct weft_completion taken;

	if (done->flags & WEFT_CLOSED) {
		check_refused(weft_queue_wait(*queue, &taken, 1, -1), -EDEADLK, "callback");
		*queue = NULL;
	}
}

TEST(completions_have_one_destination_on_their_own_reactor)
{
	struct rank me = solo_open(NULL, NULL), other = solo_open(NULL, NULL);
	struct weft_endpoint_opts opts = {.callback = wait_in_callback};
	struct weft_endpoint *endpoint;
	struct weft_completion done;
	struct weft_queue *queue;

	check_ok(weft_queue_open(me.reactor, &queue));
	opts.queue = queue;
	check_refused(weft_endpoint_open(me.reactor, &opts, &endpoint), -EINVAL, "not to both");
	check_refused(weft_endpoint_open(other.reactor,
					 &(struct weft_endpoint_opts){.queue = queue}, &endpoint),
		      -EINVAL, "another reactor");
	opts = (struct weft_endpoint_opts){.callback = wait_in_callback, .context = &queue};
	check_ok(weft_endpoint_open(me.reactor, &opts, &endpoint));
	check_refused(weft_wait(endpoint, &done, 1, -1), -EINVAL, "its callback");
	check_ok(weft_endpoint_close(endpoint, 0, NULL));
	while (queue)
		check(weft_reactor_wait(me.reactor, -1) > 0);
	check_ok(weft_reactor_close(me.reactor));
	check_ok(weft_reactor_close(other.reactor));
}

TEST(a_bad_cpu_listener_or_array_is_refused_with_its_cause)
{
	struct rank me = solo_open(NULL, NULL);

	check_refused(weft_reactor_start(me.reactor, -2), -EINVAL, "CPU -2");
	check_refused(weft_endpoint_listen(me.endpoint, "127.0.0.1:0", NULL, 1U << 31), -EINVAL,
		      "flags");
	check_refused(weft_endpoint_listen(me.endpoint, "127.0.0.1", NULL, 0), -EINVAL,
		      "host:port");
	check_refused(weft_traffic_query(me.endpoint, WEFT_PEER_ANY, NULL, 1), -EINVAL, "NULL");
	check_refused(weft_peer_drop(me.endpoint, WEFT_PEER_ANY), -EINVAL, "WEFT_PEER_ANY");
	check_untouched(&me);
	check_ok(weft_reactor_close(me.reactor));
}
