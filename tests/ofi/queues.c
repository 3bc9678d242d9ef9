/* Completion queues and counters. */
#include "node.h"

static void check_format(struct node *me, size_t size)
{
	struct fi_cq_tagged_entry wanted = {
		me, FI_RECV | FI_TAGGED | FI_REMOTE_CQ_DATA, 3, blank(3), 5, 7};
	char *entries = blank(3 * size);

	/* Polling and sleeping fill the caller's array by different ways. */
	for (int sleeping = 0; sleeping < 2; sleeping++) {
		for (int i = 0; i < 2; i++) {
			check_ok(fi_trecv(me->ep, wanted.buf, 3, NULL, me->other, 7, 0, me));
			while (fi_tinjectdata(me->ep, "abc", 3, 5, me->other, 7))
				continue;
		}
		for (ssize_t have = 0, got; have < 2; have += got < 0 ? 0 : got) {
			got = sleeping ? fi_cq_sread(me->cq, entries + have * size, 2, NULL, -1)
				       : fi_cq_read(me->cq, entries + have * size, 2);
			check(got > 0 || got == -FI_EAGAIN);
		}
		check(!memcmp(entries, &wanted, size) && !memcmp(entries + size, &wanted, size));
		check(is_blank(entries + 2 * size, size));
		memset(entries, 0, 2 * size);
	}
	free(wanted.buf);
	free(entries);
}

NODES_TEST(entries_of_the_context_format_are_filled_in, .format = FI_CQ_FORMAT_CONTEXT)
{
	check_format(me, sizeof(struct fi_cq_entry));
}

NODES_TEST(entries_of_the_message_format_are_filled_in, .format = FI_CQ_FORMAT_MSG)
{
	check_format(me, sizeof(struct fi_cq_msg_entry));
}

NODES_TEST(entries_of_the_data_format_are_filled_in, .format = FI_CQ_FORMAT_DATA)
{
	check_format(me, sizeof(struct fi_cq_data_entry));
}

NODES_TEST(entries_of_the_tagged_format_are_filled_in, .format = FI_CQ_FORMAT_TAGGED)
{
	check_format(me, sizeof(struct fi_cq_tagged_entry));
}

NODES_TEST(an_error_keeps_its_place_among_the_entries)
{
	struct fi_cq_tagged_entry entries[8];
	struct fi_cq_err_entry error = {0};
	uint64_t next = 0;
	char byte;

	for (uint64_t tag = 0; tag < 5; tag++)
		check_ok(fi_trecv(me->ep, &byte, 1, NULL, me->other, tag, 0, NULL));
	check_equal(fi_cq_readerr(me->cq, &error, 0), -FI_EAGAIN);
	barrier_without_progress(me->rank);
	for (uint64_t tag = 0; tag < 5; tag++)
		while (fi_tinject(me->ep, "ab", tag == 2 ? 2 : 1, me->other, tag))
			continue;
	barrier_without_progress(me->rank);
	while (next < 5) {
		ssize_t count = fi_cq_read(me->cq, entries, COUNT(entries));

		for (ssize_t i = 0; i < count; i++)
			check(next != 2 && entries[i].tag == next++);
		if (count == -FI_EAVAIL)
			check(fi_cq_readerr(me->cq, &error, 0) == 1 && error.tag == next++);
	}
	check(error.tag == 2 && error.err == FI_ETRUNC);
}

static void take_in_order(struct fid_cq *cq, uintptr_t count)
{
	struct fi_cq_tagged_entry entry;

	for (uintptr_t i = 0; i < count; i++) {
		check_equal(fi_cq_sread(cq, &entry, 1, NULL, -1), 1);
		check_equal(entry.tag, i);
	}
	check_equal(fi_cq_read(cq, &entry, 1), -FI_EAGAIN);
}

/* The queues were opened with room for four. */
NODES_TEST(a_queue_that_is_not_read_holds_posts_back_and_loses_nothing, .split = true)
{
	struct fi_cq_tagged_entry entry;
	uint64_t sent = 0;

	for (int refusals = 0; refusals < 1000 && sent < 200000;) {
		ssize_t err = fi_tsend(me->ep, NULL, 0, NULL, me->peers[me->id], sent, NULL);

		check(!err || err == -FI_EAGAIN);
		refusals = err ? refusals + 1 : 0;
		sent += !err;
		check_equal(fi_cq_read(me->rx_cq, &entry, 1), -FI_EAGAIN);
	}
	check(sent >= 65536 && sent < 200000);
	take_in_order(me->cq, sent);
	for (uint64_t tag = 0; tag < 5000; tag++)
		check_ok(fi_trecv(me->ep, NULL, 0, NULL, FI_ADDR_UNSPEC, tag, 0, NULL));
	take_in_order(me->rx_cq, 5000);
}

NODES_TEST(selective_completion_reports_what_asks_and_all_failures, .selective = true)
{
	struct request asked, received, failed;
	struct fi_msg_tagged msg = {ONE_BUFFER(NULL, 0), .addr = me->other};
	char bytes[2] = {0};

	/* collect() would fail on an entry for any of those without a context. */
	post(me, fi_trecv(me->ep, bytes, 1, NULL, me->other, 1, 0, NULL));
	post(me, fi_trecv(me->ep, bytes + 1, 1, NULL, me->other, 2, 0, fresh(&failed)));
	post(me, fi_tsend(me->ep, "a", 1, NULL, me->other, 1, NULL));
	post(me, fi_tsend(me->ep, "bc", 2, NULL, me->other, 2, NULL));
	post(me, fi_tsendmsg(me->ep, &msg, 0));
	post(me, fi_trecvmsg(me->ep, &msg, 0));
	msg.context = fresh(&asked);
	post(me, fi_tsendmsg(me->ep, &msg, FI_COMPLETION));
	msg.context = fresh(&received);
	post(me, fi_trecvmsg(me->ep, &msg, FI_COMPLETION));
	check(!finish(me, &asked) && !finish(me, &received));
	check_equal(finish(me, &failed), FI_ETRUNC);
	check(bytes[0] == 'a' && bytes[1] == 'b');
	collect_for_a_while(me);
}

NODES_TEST(default_flags_ask_for_entries, .selective = true, .tx_flags = FI_COMPLETION,
	   .rx_flags = FI_COMPLETION)
{
	uint64_t flags = FI_TRANSMIT;

	send_tagged(me, me->other, 8, 1);
	receive_tagged(me, me->other, 8, 1);
	check_ok(fi_control(&me->ep->fid, FI_GETOPSFLAG, &flags));
	check_equal(flags, FI_COMPLETION);
	check_ok(fi_control(&me->ep->fid, FI_SETOPSFLAG, &(uint64_t){FI_TRANSMIT}));
	post(me, fi_tsend(me->ep, NULL, 0, NULL, me->other, 2, NULL));
	receive_tagged(me, me->other, 0, 2);
	collect_for_a_while(me);
}

NODES_TEST(counters_count_each_message_once_with_or_without_an_entry, .counted = true,
	   .selective = true)
{
	struct fid_cntr *sends = me->counters[SENDS], *receives = me->counters[RECEIVES];
	char *out = patterned(LARGE, 1), *in = blank(LARGE);
	struct request request, failed;
	struct fi_msg msg = {ONE_BUFFER(out, 8), .addr = me->other};

	check_equal(fi_cntr_wait(sends, 1, 0), -FI_ETIMEDOUT);
	check_equal(fi_cntr_wait(sends, 1, 5), -FI_ETIMEDOUT);
	for (int i = 0; i < 4; i++)
		post(me, fi_recv(me->ep, in, LARGE, NULL, me->other, NULL));
	post(me, fi_inject(me->ep, out, 8, me->other));
	post(me, fi_sendmsg(me->ep, &msg, FI_INJECT));
	msg.context = fresh(&request);
	post(me, fi_sendmsg(me->ep, &msg, FI_COMPLETION));
	post(me, fi_send(me->ep, out, LARGE, NULL, me->other, NULL));
	check(!fi_cntr_wait(sends, 4, -1) && !fi_cntr_wait(receives, 4, -1));
	check(has_pattern(in, LARGE, 1) && !finish(me, &request));
	collect_for_a_while(me);
	check(fi_cntr_read(sends) == 4 && fi_cntr_read(receives) == 4);

	post(me, fi_recv(me->ep, in, 1, NULL, me->other, fresh(&failed)));
	post(me, fi_inject(me->ep, out, 2, me->other));
	check_equal(fi_cntr_wait(receives, 5, -1), -FI_EAVAIL);
	check(fi_cntr_readerr(receives) == 1 && finish(me, &failed) == FI_ETRUNC);
	free(out);
	free(in);
}

NODES_TEST(a_counter_can_be_changed_and_outlasts_its_endpoints, .counted = true)
{
	struct fid_cntr *sends = me->counters[SENDS];
	struct fid_ep *second = add_endpoint(me);

	post(me, fi_inject(me->ep, "", 1, me->peers[me->id]));
	check(!fi_cntr_set(sends, 100) && !fi_cntr_add(sends, 10));
	check(!fi_cntr_seterr(sends, 5) && !fi_cntr_adderr(sends, 1));
	post(me, fi_inject(second, "", 1, me->peers[me->id]));
	check_ok(fi_close(&second->fid));
	check(fi_cntr_read(sends) == 111 && fi_cntr_readerr(sends) == 6);
}

NODES_TEST(endpoints_share_a_queue_and_a_vector)
{
	struct fid_ep *eps[] = {me->ep, add_endpoint(me), add_endpoint(me)};
	struct request requests[2 * COUNT(eps)];
	fi_addr_t theirs[COUNT(eps)];
	size_t in[COUNT(eps)];

	for (size_t i = 0; i < COUNT(eps); i++) {
		struct weft_address name = name_of(eps[i]), names[2];

		exchange(me, &name, names, sizeof(name));
		theirs[i] = insert(me, &names[!me->id]);
	}
	/* The first endpoint goes first, since the queue treats it apart. */
	for (size_t first = 0; first < COUNT(eps); first++) {
		for (size_t i = first; i < COUNT(eps); i++) {
			post(me, fi_trecv(eps[i], &in[i], sizeof(*in), NULL, theirs[i], 0, 0,
					  fresh(&requests[2 * i])));
			post(me, fi_tsend(eps[i], &theirs[i], sizeof(*in), NULL, theirs[i], 0,
					  fresh(&requests[2 * i + 1])));
		}
		for (size_t i = 2 * first; i < COUNT(requests); i++)
			check_ok(finish(me, &requests[i]));
		for (size_t i = first; i < COUNT(eps); i++)
			check_equal(in[i], i ? i + 1 : (size_t)me->id);
		meet(me);
		check_ok(fi_close(&eps[first]->fid));
	}
	me->ep = NULL;
}
