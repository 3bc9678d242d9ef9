/* A scripted transport with two protocols: each event reaches the table of its own protocol. */
#include "core/rendezvous.h"
#include "reactor/reactor.h"
#include "solo.h"

#define DETAIL 42

static struct script {
	struct weft_transport transport;
	struct weft_link link;
	struct weft_source source;
	const struct weft_protocol *announce; /* What the next poll announces by. */
	struct weft_op *op;                   /* What a protocol holds. */
	bool full;
	int cancelled, ending;
	char calls[32];
} script;

static void called(char hook)
{
	script.calls[strlen(script.calls)] = hook;
}

static void check_calls(const char *expected)
{
	check_text(script.calls, expected);
	memset(script.calls, 0, sizeof(script.calls));
}

static void fetch_at_once(struct weft_link *link, struct weft_op *op)
{
	(void)link;
	called('F');
	check_equal(*(char *)weft_rts_detail(op->recv.rts), DETAIL);
	weft_rx_done(op, 0);
}

static void fetch_slowly(struct weft_link *link, struct weft_op *op)
{
	(void)link;
	called('f');
	script.op = op;
}

static void cancel_later(struct weft_link *link, struct weft_op *op, int status)
{
	(void)link, (void)op;
	called('c');
	script.cancelled = status;
}

static int release(struct weft_link *link, struct weft_rts *rts, int status)
{
	(void)link;
	called(*(char *)weft_rts_detail(rts) == DETAIL && !status ? 'd' : '?');
	return status;
}

static bool never_withdrawn(struct weft_link *link, struct weft_rts *rts)
{
	(void)link, (void)rts;
	return false;
}

static bool send_slowly(struct weft_link *link, struct weft_op *op)
{
	(void)link;
	called(script.full ? 'n' : 's');
	script.op = op;
	return !script.full;
}

static const struct weft_protocol quick = {.name = "quick", .rx.start = fetch_at_once};

static const struct weft_protocol slow = {
	.name = "slow",
	.tx = {.start = send_slowly, .cancel = cancel_later},
	.rx = {.start = fetch_slowly,
	       .cancel = cancel_later,
	       .release = release,
	       .withdrawn = never_withdrawn},
};

static int script_connect(struct weft_transport *transport, struct weft_peer *peer)
{
	(void)transport;
	weft_link_attach(&script.link, peer);
	weft_link_up(&script.link);
	return 0;
}

static const struct weft_protocol *
script_choose(struct weft_link *link, const struct weft_header *header, const struct weft_op *op)
{
	(void)link, (void)header, (void)op;
	return &slow;
}

static void script_ending(struct weft_link *link)
{
	script.ending = link->status;
}

static void script_release(struct weft_link *link)
{
	(void)link;
}

static void script_destroy(struct weft_transport *transport)
{
	weft_source_remove(weft_reactor_of(transport->endpoint->scheduler), &script.source);
}

static const struct weft_transport_ops script_ops = {
	.name = "script",
	.connect = script_connect,
	.destroy = script_destroy,
	.choose = script_choose,
	.schedule = script_ending,
	.release = script_release,
};

static int script_poll(struct weft_source *source)
{
	int work = script.announce || script.ending;

	(void)source;
	if (script.announce)
		check_ok(weft_rx_announce(
			&script.link,
			&(struct weft_header){.length = 100, .token = 1, .kind = WEFT_FRAME_RTS},
			script.announce, (struct iovec){&(char){DETAIL}, 1}));
	if (script.ending)
		weft_link_down(&script.link);
	script.announce = NULL;
	script.ending = 0;
	return work;
}

static bool script_arm(struct weft_source *source)
{
	(void)source;
	return !script.ending;
}

static struct rank open_scripted(void)
{
	struct rank me =
		solo_open(NULL, &(struct weft_endpoint_opts){.settings = "transports=self"});
	struct weft_address address;

	script = (struct script){
		.transport = {&script_ops, me.endpoint},
		.link = {&script_ops, NULL, 10, 1 << 20},
		.source = {.poll = script_poll, .arm = script_arm},
	};
	me.endpoint->transports[WEFT_TRANSPORT_SHM] = &script.transport;
	weft_source_add(me.reactor, &script.source);
	weft_address_encode(&(struct weft_contact){.identity = 1}, &address);
	check_ok(weft_table_insert(me.table, &address, &me.other));
	return me;
}

TEST(a_receive_is_advanced_by_the_protocol_that_announced_its_message)
{
	struct rank me = open_scripted();
	struct weft_msg msg = {.peer = me.other};
	struct weft_completion found;
	char buffer[100];
	weft_claim claim;
	struct op op;

	post_recv(&me, &op, msg, buffer, sizeof(buffer));
	script.announce = &quick;
	pump(&me, 0);
	check_calls("F");
	check(op.finished && !op.done.status);
	check_text(op.done.protocol, "quick");

	script.announce = &slow;
	pump(&me, 0);
	check_calls("");
	post_recv(&me, &op, msg, buffer, sizeof(buffer));
	check_ok(weft_cancel(me.endpoint, &op, 0));
	pump(&me, 0);
	check_calls("fc");
	/* The buffer is the protocol's until it says otherwise. */
	check(!op.finished);
	weft_rx_done(script.op, script.cancelled);
	pump(&me, 0);
	check(op.finished && op.done.status == -ECANCELED);

	script.announce = &slow;
	pump(&me, 0);
	check_ok(weft_peek(me.endpoint, &msg, &found, &claim));
	check_ok(weft_discard(me.endpoint, claim));
	check_calls("d");
	check_ok(weft_reactor_close(me.reactor));
}

TEST(a_send_waits_in_the_core_until_its_transport_has_room)
{
	struct rank me = open_scripted();
	struct op op;

	script.full = true;
	post_send(&me, &op, (struct weft_msg){.peer = me.other}, NULL, 0);
	pump(&me, 0);
	check_calls("n");
	script.full = false;
	weft_tx_resume(script.link.peer);
	check_ok(weft_cancel(me.endpoint, &op, 0));
	check_calls("sc");
	weft_tx_done(script.op, 0);
	pump(&me, 0);
	check(op.finished && !op.done.status);
	check_text(op.done.protocol, "slow");
	check_ok(weft_reactor_close(me.reactor));
}
