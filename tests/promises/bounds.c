/* Bounds that real processes would take too long to reach, met over links that lead nowhere. */
#include "core/credit.h"
#include "core/rendezvous.h"
#include "core/rma/wire.h"
#include "faults.h"
#include "reactor/reactor.h"
#include "solo.h"

/* As docs/guarantees.md states them. */
#define GONE_REMEMBERED 256
#define UNTAKEN_NOTICES 4096
#define ANSWERS (1088 * KIB)

/* The token of an announced message that its sender has taken back. */
#define WITHDRAWN 1

static void fetch(struct weft_link *link, struct weft_op *op)
{
	(void)link;
	weft_rx_done(op, 0);
}

static int give_back(struct weft_link *link, struct weft_rts *rts, int status)
{
	(void)link;
	check(weft_rts_token(rts) == WITHDRAWN && status == -ECANCELED);
	return status;
}

static bool withdrawn(struct weft_link *link, struct weft_rts *rts)
{
	(void)link;
	return weft_rts_token(rts) == WITHDRAWN;
}

static struct nowhere {
	struct weft_link links[WEFT_IMPLICIT_MAX];
	bool full;
	uint64_t credit_frames, credit, room;
	int ending;
} nowhere;

static bool inject(struct weft_link *link, const struct weft_header *header,
		   struct weft_iov payload)
{
	(void)link;
	(void)payload;
	if (nowhere.full)
		return false;
	if (header->flags == WEFT_WIRE_CREDIT) {
		nowhere.credit_frames++;
		nowhere.credit += header->tag;
	} else if (header->flags == WEFT_WIRE_RMA) {
		nowhere.room += header->tag;
	}
	return true;
}

static const struct weft_protocol protocol = {
	.name = "nowhere",
	.tx.inject = inject,
	.rx = {.start = fetch, .release = give_back, .withdrawn = withdrawn}};

static const struct weft_protocol *choose(struct weft_link *link, const struct weft_header *header,
					  const struct weft_op *op)
{
	(void)link, (void)header, (void)op;
	return &protocol;
}

static void ending(struct weft_link *link)
{
	nowhere.ending = link->status;
}

static void release(struct weft_link *link)
{
	(void)link;
}

static const struct weft_transport_ops ops = {
	.name = "nowhere", .choose = choose, .schedule = ending, .release = release};

static struct rank open_endpoint(void)
{
	memset(&nowhere, 0, sizeof(nowhere));
	return solo_open(
		&(struct weft_reactor_opts){.settings = "log=off"},
		&(struct weft_endpoint_opts){.settings = "transports=self; unexpected_budget=0"});
}

/* A stranger calls, over the link @slot. */
static int call(struct rank *me, uint64_t identity, size_t slot)
{
	struct weft_link *link = &nowhere.links[slot];
	struct weft_peer *peer;
	int err = weft_peer_for_identity(me->endpoint, identity, &peer);

	if (err)
		return err;
	*link = (struct weft_link){&ops, .eager_max = WEFT_INJECT_MAX, .credit_max = MIB};
	weft_link_attach(link, peer);
	weft_link_up(link);
	return 0;
}

static weft_peer_id id_at(size_t slot)
{
	return weft_peer_public_id(nowhere.links[slot].peer);
}

static void hang_up(size_t slot)
{
	nowhere.links[slot].status = -ECONNRESET;
	weft_link_down(&nowhere.links[slot]);
	nowhere.links[slot].peer = NULL;
}

static int arrive(size_t slot, struct weft_header header)
{
	return weft_rx_eager(nowhere.links[slot].peer, &header, "", &protocol);
}

static int announce(size_t slot, uint64_t token)
{
	struct weft_header rts = {
		.length = WEFT_INJECT_MAX + 1, .token = token, .kind = WEFT_FRAME_RTS};

	return weft_rx_announce(&nowhere.links[slot], &rts, &protocol, (struct iovec){0});
}

static void close_all(struct rank *me)
{
	for (size_t slot = 0; slot < WEFT_IMPLICIT_MAX; slot++)
		if (nowhere.links[slot].peer)
			hang_up(slot);
	check_ok(weft_reactor_close(me->reactor));
}

TEST(a_stranger_past_the_limit_gets_in_once_another_has_gone)
{
	struct rank me = open_endpoint();
	struct weft_peer_info info;
	uint64_t late = WEFT_IMPLICIT_MAX + 1;

	for (size_t slot = 0; slot < WEFT_IMPLICIT_MAX; slot++)
		check_ok(call(&me, slot + 1, slot));
	weft_peer_id first = id_at(0);

	check_refused(call(&me, late, 0), -ENOSPC, "65535 implicit peers");
	hang_up(0);
	check_ok(call(&me, late, 0));
	check(id_at(0) != first);
	check_equal(weft_peer_query(me.endpoint, first, &info), -ENOENT);

	/* One that has left a message keeps its id, and does not stand in the way of the others. */
	for (size_t slot = 1; slot <= 5; slot++) {
		if (slot < 5)
			check_ok(arrive(slot, (struct weft_header){0}));
		hang_up(slot);
	}
	check_ok(call(&me, late + 1, 5));
	check_refused(call(&me, late + 2, 4), -ENOSPC, "implicit peers");
	close_all(&me);
}

TEST(only_the_last_strangers_that_have_gone_are_remembered)
{
	struct rank me = open_endpoint();
	weft_peer_id ids[2 * GONE_REMEMBERED];
	struct weft_peer_info info;

	for (size_t i = 0; i < COUNT(ids); i++) {
		check_ok(call(&me, i + 1, 0));
		ids[i] = id_at(0);
		hang_up(0);
	}
	for (size_t i = 0; i < GONE_REMEMBERED - 1; i++)
		check_equal(weft_peer_query(me.endpoint, ids[i], &info), -ENOENT);
	for (size_t i = GONE_REMEMBERED; i < COUNT(ids); i++)
		check_equal(info_of(&me, ids[i]).status, -ECONNRESET);
	close_all(&me);
}

static uint64_t notices_taken;

static void take_notice(struct rank *me, const struct weft_completion *done)
{
	(void)me;
	check(done->flags & WEFT_NOTIFIED);
	check_equal(done->imm, notices_taken++);
}

TEST(a_peer_may_send_only_the_notices_that_there_is_room_for)
{
	struct rank me = open_endpoint();
	uint64_t sent = 0;

	me.on_unasked = take_notice;
	check_ok(call(&me, 1, 0));
	for (; sent < nowhere.room + WEFT_RMA_NOTICES; sent++) {
		check_ok(weft_rma_notice(nowhere.links[0].peer, sent, 8));
		check(sent < UNTAKEN_NOTICES + WEFT_RMA_NOTICES);
	}
	check_refused(weft_rma_notice(nowhere.links[0].peer, sent, 8), -EPROTO, "more notices");
	while (notices_taken < sent)
		pump(&me, 0);
	pump(&me, 0);
	check_equal(nowhere.room, sent);
	close_all(&me);
}

TEST(past_the_budget_a_burst_of_receives_hands_credit_back_in_one_frame)
{
	struct rank me = open_endpoint();
	struct op receives[100];

	check_ok(call(&me, 1, 0));
	for (size_t i = 0; i < 2 * COUNT(receives); i++)
		check_ok(arrive(0, (struct weft_header){0}));
	for (size_t i = 0; i < COUNT(receives); i++)
		post_recv(&me, &receives[i], (struct weft_msg){.peer = WEFT_PEER_ANY}, NULL, 0);
	settle(&me);
	check_equal(nowhere.credit_frames, 1);
	check_equal(nowhere.credit, COUNT(receives) * weft_credit_cost(0));
	close_all(&me);
}

/* A link that lost a little credit with each would stall after a few thousand messages. */
TEST(a_message_hands_its_credit_back_whatever_becomes_of_it)
{
	struct rank me = open_endpoint();
	uint64_t rounds = MIB / weft_credit_cost(0);
	static char buffer[WEFT_INJECT_MAX + 1];
	struct op op;

	check_ok(call(&me, 1, 0));
	struct weft_peer *peer = nowhere.links[0].peer;

	for (uint64_t round = 0; round < rounds; round++) {
		bool expected = round & 1, announced = round & 2;
		struct weft_msg any = {.peer = WEFT_PEER_ANY};

		if (expected)
			post_recv(&me, &op, any, buffer, sizeof(buffer));
		check_ok(announce(0, WITHDRAWN));
		check_ok(announced ? announce(0, WITHDRAWN + 1)
				   : arrive(0, (struct weft_header){0}));
		if (!expected)
			post_recv(&me, &op, any, buffer, sizeof(buffer));
		check_ok(await(&me, &op));
	}
	check_equal(nowhere.credit + peer->owed, 2 * rounds * weft_credit_cost(0));
	close_all(&me);
}

TEST(a_peer_may_announce_only_twice_what_the_largest_send_queue_holds)
{
	struct rank me = open_endpoint();

	check_ok(call(&me, 1, 0));
	/* Holding them all would take a gigabyte. */
	nowhere.links[0].announced = 2 * WEFT_SEND_QUEUE_MAX - 1;
	check_ok(announce(0, WITHDRAWN + 1));
	check_refused(announce(0, WITHDRAWN + 2), -EPROTO, "more than a send queue holds");
	close_all(&me);
}

/* Returns how many answers were queued before the peer was cut off. */
static uint64_t ask_without_reading(struct rank *me)
{
	uint64_t asked = 0;

	nowhere.full = true;
	for (; !nowhere.ending; asked++) {
		check(asked <= ANSWERS);
		check_ok(arrive(0, (struct weft_header){.token = 1,
							.flags = WEFT_ACTIVE | WEFT_DELIVERED}));
	}
	faults = (struct faults){0};
	check_equal(nowhere.ending, -ENOMEM);
	close_all(me);
	return asked - 1;
}

TEST(a_peer_that_asks_for_answers_and_never_reads_is_cut_off)
{
	struct rank me = open_endpoint();

	check_ok(call(&me, 1, 0));
	check_equal(ask_without_reading(&me), ANSWERS);
}

TEST(a_peer_whose_answer_finds_no_memory_is_cut_off)
{
	struct rank me = open_endpoint();

	check_ok(call(&me, 1, 0));
	faults = (struct faults){FAULT_ALLOCATION, .count = UINT64_MAX};
	check(ask_without_reading(&me) <= WEFT_OPS_PER_CHUNK);
}
