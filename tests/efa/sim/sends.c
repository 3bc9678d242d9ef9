/* Sends, receives and completions. */
#include "rig.h"

PAIR_TEST(sends_of_every_size_arrive_whole, .second.settings = "PROFILE=send")
{
	static const size_t sizes[] = {0, 1, 32, 33, 4096, MESSAGE_MAX};

	for (size_t i = 0; i < 2 * COUNT(sizes); i++) {
		size_t size = sizes[i / 2], at = i * 16 * KIB;
		struct completion got;

		if (me->id == 0) {
			fill_pattern(me->memory + at, size, i);
			check_ok(status_of(me, SEND(0, at, size, i % 2 && size <= 32)));
			continue;
		}
		post_receive(me, i, at, 10000);
		got = await(me);
		check(got.id == i && !got.status && got.opcode == IBV_WC_RECV &&
		      !got.has_immediate);
		check_equal(got.length, size);
		check(has_pattern(me->memory + at, size, i) && is_blank(me->memory + at + size, 8));
	}
}

PAIR_TEST(a_receive_names_its_sender_and_carries_the_immediate)
{
	struct efadv_ah_attr attr;
	struct completion got;

	if (me->id == 0) {
		check_ok(status_of(me, SEND_IMMEDIATE(.length = 8, .immediate = 0x01020304)));
		meet(me);
		return;
	}
	post_receive(me, 1, 0, 8);
	meet(me);
	got = await(me);
	check_ok(efadv_query_ah(me->ah, &attr, sizeof(attr)));
	check(got.has_immediate && got.immediate == 0x01020304);
	check(got.ah == attr.ahn && got.source_qpn == me->other.qpn && !got.has_gid);
}

static void hear_a_stranger(struct side *me)
{
	struct completion got;

	if (me->id == 0) {
		check_ok(status_of(me, SEND(.length = 8)));
		return;
	}
	post_receive(me, 1, 0, 8);
	got = await(me);
	check(!got.status && got.ah == UNKNOWN_AH && got.source_qpn == me->other.qpn);
	check_equal(got.has_gid, !me->shape.settings);
	check(!got.has_gid || !memcmp(&got.gid, &me->other.gid, sizeof(got.gid)));
}

TEST(an_unknown_sender_is_heard_with_its_gid_where_the_device_gives_that)
{
	long long before = weft_efasim_count("unknown-senders");

	run_pair(hear_a_stranger, (struct pair){.second = {.is_stranger = true}});
	run_pair(hear_a_stranger, (struct pair){.second = {"WITHOUT=sgid", .is_stranger = true}});
	check_equal(weft_efasim_count("unknown-senders") - before, 2);
}

PAIR_TEST(two_buffers_are_gathered_and_scattered_through_the_plain_calls)
{
	uintptr_t base = (uintptr_t)me->memory;
	uint32_t first = me->id ? 24 : 64, key = me->mr->lkey;
	struct ibv_sge parts[] = {{base, first, key}, {base + KIB, 100 - first, key}};
	struct ibv_send_wr send = {.sg_list = parts,
				   .num_sge = 2,
				   .opcode = IBV_WR_SEND,
				   .send_flags = IBV_SEND_SIGNALED,
				   .wr.ud = {me->ah, me->other.qpn, me->other.qkey}};
	struct ibv_recv_wr receive = {0, NULL, parts, 2}, *bad_receive;
	struct ibv_send_wr *bad_send;
	uint8_t whole[100];

	fill_pattern(whole, sizeof(whole), 1);
	if (me->id == 0) {
		memcpy(me->memory, whole, first);
		memcpy(me->memory + KIB, whole + first, 100 - first);
		check_ok(ibv_post_send(me->qp, &send, &bad_send));
	} else {
		check_ok(ibv_post_recv(me->qp, &receive, &bad_receive));
	}
	check_ok(await(me).status);
	check(!memcmp(me->memory, whole, first) && is_blank(me->memory + first, 8));
	check(!memcmp(me->memory + KIB, whole + first, 100 - first));
}

PAIR_TEST(each_message_arrives_once_across_the_wrap_of_every_counter)
{
	enum {
		MESSAGES = 70000
	};
	static bool seen[MESSAGES];
	uint32_t posted = 0;

	for (uint32_t done = 0; done < MESSAGES; done++) {
		struct completion got;
		uint64_t number;

		for (; posted < MESSAGES && posted - done < DEPTH; posted++) {
			if (me->id == 0)
				post(me, SEND_IMMEDIATE(posted, 0, 8, true, posted));
			else
				post_receive(me, posted, 0, 8);
		}
		got = await(me);
		number = me->id ? got.immediate : got.id;
		check(!got.status && number < MESSAGES && !seen[number]);
		seen[number] = true;
	}
	check_quiet(me);
}

PAIR_TEST(a_bad_send_fails_alone, .first.settings = "MAX_MESSAGE=1000")
{
	if (me->id == 1) {
		post_receive(me, 1, 0, 2000);
		check_equal(await(me).length, 1000);
		return;
	}
	check_equal(status_of(me, SEND(.length = 1001)), TOO_LONG);
	check_equal(status_of(me, SEND(.length = 8, .lkey = me->mr->lkey + 1)), BAD_LKEY);
	check_equal(status_of(me, SEND(.length = 8, .lkey = me->mr->rkey)), BAD_LKEY);
	check_equal(status_of(me, SEND(.offset = MEMORY_SIZE - 7, .length = 8)), BAD_LKEY);
	me->other.qpn++;
	check_equal(status_of(me, SEND(.length = 8)), NO_QP);
	me->other.qpn--;
	check_ok(status_of(me, SEND(.length = 1000)));
}

PAIR_TEST(keys_and_handles_of_another_pd_are_refused)
{
	struct ibv_pd *pd = ibv_alloc_pd(me->context);
	struct ibv_ah *own = me->ah;
	struct ibv_mr *mr;

	check(pd && (mr = ibv_reg_mr(pd, me->memory, 8, 0)));
	check_equal(status_of(me, SEND(.length = 8, .lkey = mr->lkey)), BAD_LKEY);
	check(me->ah = make_ah(pd, me->other.gid));
	check_equal(status_of(me, SEND(.length = 8)), BAD_AH);
	me->ah = own;
}

PAIR_TEST(a_bad_receive_fails_at_both_ends_and_is_left_untouched)
{
	if (me->id == 0) {
		fill_pattern(me->memory, 9, 1);
		check_equal(status_of(me, SEND(.length = 9)), RECEIVE_TOO_SMALL);
		check_equal(status_of(me, SEND(.length = 9)), BAD_RKEY);
		return;
	}
	post_receive(me, 1, 0, 8);
	check_equal(await(me).status, TOO_LONG);
	post_receive(me, 2, MEMORY_SIZE - 8, 9);
	check_equal(await(me).status, BAD_LKEY);
	check(is_blank(me->memory, MEMORY_SIZE + 1));
}

PAIR_TEST(a_wrong_qkey_delivers_nothing)
{
	if (me->id == 1)
		post_receive(me, 1, 0, 8);
	meet(me);
	if (me->id == 0) {
		me->other.qkey++;
		check_equal(status_of(me, SEND(.length = 8)), NO_QP);
		set_faults("WRONG_QKEY=0");
		check_ok(status_of(me, SEND(.length = 8)));
	}
	meet(me);
	check_quiet(me);
}

PAIR_TEST(with_no_receive_a_send_fails_or_waits_as_its_qp_says, .first.bounds_rnr = true)
{
	if (me->id == 0) {
		check_equal(status_of(me, SEND(.length = 8)), NOT_READY);
	} else {
		post(me, SEND(.length = 8));
		check_quiet(me);
	}
	meet(me);
	if (me->id == 0)
		post_receive(me, 1, 0, 8);
	check_ok(await(me).status);
}

PAIR_TEST(destroying_an_ah_fails_its_requests)
{
	post(me, SEND(.length = 8));
	check_ok(ibv_destroy_ah(me->ah));
	check(me->ah = make_ah(me->pd, me->other.gid));
	check_equal(await(me).status, BAD_AH);
}

PAIR_TEST(the_error_state_flushes_a_qp_and_turns_others_away)
{
	if (me->id == 1) {
		post(me, SEND(.length = 8));
		post_receive(me, 1, 0, 8);
		check_ok(move_qp(me->qp, IBV_QPS_ERR));
		check_equal(await(me).status, FLUSHED);
		check_equal(await(me).status, FLUSHED);
	}
	meet(me);
	if (me->id == 0)
		check_equal(status_of(me, SEND(.length = 8)), NO_QP);
}

PAIR_TEST(a_full_send_queue_takes_no_more)
{
	for (int i = 0; i < DEPTH; i++)
		post(me, SEND(.length = 8));
	check_equal(try_post(me, SEND(.length = 8)), ENOMEM);
}

PAIR_TEST(datagrams_have_a_header_and_may_be_lost, .first.is_datagram = true,
	  .second.is_datagram = true)
{
	if (me->id == 0) {
		check_equal(status_of(me, SEND(.length = 4097)), TOO_LONG);
		check_ok(status_of(me, SEND(.length = 8)));
	}
	meet(me);
	if (me->id == 1)
		post_receive(me, 1, 0, 200);
	meet(me);
	if (me->id == 0) {
		fill_pattern(me->memory, 100, 1);
		check_ok(status_of(me, SEND(.length = 100)));
	} else {
		check_equal(await(me).length, 140);
		check(has_pattern(me->memory + 40, 100, 1));
	}
}

static void take_event(struct side *me)
{
	struct ibv_cq *cq;
	void *unused;

	check(is_readable(me->channel->fd, 60000));
	check_ok(ibv_get_cq_event(me->channel, &cq, &unused));
	check(cq == ibv_cq_ex_to_cq(me->cq));
	ibv_ack_cq_events(cq, 1);
}

PAIR_TEST(a_channel_gives_one_event_for_each_arming, .second.has_channel = true)
{
	for (int round = 0; round < 12; round++) {
		bool arms_first = round % 2;

		if (me->id == 1) {
			post_receive(me, 1, 0, 8);
			if (arms_first)
				check_ok(ibv_req_notify_cq(ibv_cq_ex_to_cq(me->cq), 0));
			check(!is_readable(me->channel->fd, 5));
		}
		meet(me);
		if (me->id == 0)
			check_ok(status_of(me, SEND(.length = 8)));
		meet(me);
		if (me->id == 0)
			continue;
		if (!arms_first) {
			check(!is_readable(me->channel->fd, 5));
			check_ok(ibv_req_notify_cq(ibv_cq_ex_to_cq(me->cq), 0));
		}
		take_event(me);
		check(!is_readable(me->channel->fd, 5));
		check_ok(await(me).status);
	}
}

PAIR_TEST(destroying_a_cq_takes_back_its_unread_event, .first.has_channel = true,
	  .second.has_channel = true)
{
	check_ok(ibv_req_notify_cq(ibv_cq_ex_to_cq(me->cq), 0));
	post(me, SEND(.length = MESSAGE_MAX + 1));
	check(is_readable(me->channel->fd, 60000));
	check_ok(ibv_destroy_qp(me->qp));
	check_ok(ibv_destroy_cq(ibv_cq_ex_to_cq(me->cq)));
	me->qp = NULL;
	me->cq = NULL;
	check(!is_readable(me->channel->fd, 0));
}

PAIR_TEST(a_cq_overrun_aborts_its_process, .second = {.cq_depth = 4, .ends_by = SIGABRT})
{
	for (int i = 0; me->id == 1 && i < 9; i++)
		post_receive(me, 1, 0, 8);
	/* Filling it is allowed, and polling makes room. */
	for (int i = 0; i < 4; i++)
		check_ok(me->id ? await(me).status : status_of(me, SEND(.length = 8)));
	meet(me);
	for (int i = 0; me->id == 0 && i < 4; i++)
		check_ok(status_of(me, SEND(.length = 8)));
	meet(me);
	if (me->id == 1)
		pause();
	status_of(me, SEND(.length = 8));
	check_equal(status_of(me, SEND(.length = 8)), NO_QP);
}
