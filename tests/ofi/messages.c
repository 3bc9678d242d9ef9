/* Sends, receives and probes. */
#include "node.h"

#define DATA UINT64_C(0xfedcba9876543210)

NODES_TEST(every_size_arrives_both_ways)
{
	size_t sizes[SIZES_MAX], count = interesting_sizes(sizes);

	for (size_t i = 0; i < 2 * count; i++)
		if ((size_t)me->id == i % 2)
			send_tagged(me, me->other, sizes[i / 2], i);
		else
			receive_tagged(me, i % 4 < 2 ? me->other : FI_ADDR_UNSPEC, sizes[i / 2], i);
}

enum spelling {
	PLAIN,
	VECTOR,
	MESSAGE,
	INJECT,
	WITH_DATA,
	INJECT_WITH_DATA,
	MESSAGE_WITH_DATA,
	SPELLINGS
};

static ssize_t send_as(struct node *me, enum spelling spelling, bool tagged, char *text,
		       void *context)
{
	struct iovec iov[] = {{text, 30}, {text + 30, 70}};
	uint64_t flags = spelling == MESSAGE_WITH_DATA ? FI_REMOTE_CQ_DATA : 0;
	struct fi_msg_tagged with_tag = {iov, NULL, 2, me->other, 9, 0, context, DATA};
	struct fi_msg msg = {iov, NULL, 2, me->other, context, DATA};
	struct fid_ep *ep = me->ep;
	fi_addr_t to = me->other;

	switch (spelling) {
	case PLAIN:
		return tagged ? fi_tsend(ep, text, 100, NULL, to, 9, context)
			      : fi_send(ep, text, 100, NULL, to, context);
	case VECTOR:
		return tagged ? fi_tsendv(ep, iov, NULL, 2, to, 9, context)
			      : fi_sendv(ep, iov, NULL, 2, to, context);
	case INJECT:
		return tagged ? fi_tinject(ep, text, 100, to, 9) : fi_inject(ep, text, 100, to);
	case WITH_DATA:
		return tagged ? fi_tsenddata(ep, text, 100, NULL, DATA, to, 9, context)
			      : fi_senddata(ep, text, 100, NULL, DATA, to, context);
	case INJECT_WITH_DATA:
		return tagged ? fi_tinjectdata(ep, text, 100, DATA, to, 9)
			      : fi_injectdata(ep, text, 100, DATA, to);
	default:
		return tagged ? fi_tsendmsg(ep, &with_tag, flags) : fi_sendmsg(ep, &msg, flags);
	}
}

static ssize_t receive_as(struct node *me, enum spelling spelling, bool tagged, char *text,
			  void *context)
{
	struct iovec iov[] = {{text, 55}, {text + 55, 45}};
	struct fi_msg_tagged with_tag = {iov, NULL, 2, me->other, 8, 1, context};
	struct fi_msg msg = {iov, NULL, 2, me->other, context};

	if (spelling == PLAIN)
		return tagged ? fi_trecv(me->ep, text, 100, NULL, me->other, 8, 1, context)
			      : fi_recv(me->ep, text, 100, NULL, me->other, context);
	if (spelling == VECTOR)
		return tagged ? fi_trecvv(me->ep, iov, NULL, 2, me->other, 8, 1, context)
			      : fi_recvv(me->ep, iov, NULL, 2, me->other, context);
	return tagged ? fi_trecvmsg(me->ep, &with_tag, 0) : fi_recvmsg(me->ep, &msg, 0);
}

NODES_TEST(every_call_carries_its_bytes_tag_and_data)
{
	for (unsigned i = 0; i < 2 * SPELLINGS; i++) {
		enum spelling spelling = i / 2;
		uint64_t kind = i % 2 ? FI_TAGGED : FI_MSG;
		uint64_t data = spelling >= WITH_DATA ? FI_REMOTE_CQ_DATA : 0;
		char *text = me->id ? blank(100) : patterned(100, i);
		struct request request;

		if (me->id) {
			post(me, receive_as(me, spelling % INJECT, i % 2, text, fresh(&request)));
			check_ok(finish(me, &request));
			check_equal(request.entry.flags, FI_RECV | kind | data);
			check(request.entry.len == 100 && has_pattern(text, 100, i));
			check((!data || request.entry.data == DATA) &&
			      request.entry.tag == i % 2 * 9);
		} else {
			post(me, send_as(me, spelling, i % 2, text, fresh(&request)));
			if (spelling != INJECT && spelling != INJECT_WITH_DATA)
				check(!finish(me, &request) &&
				      request.entry.flags == (FI_SEND | kind));
		}
		free(text);
	}
	collect_for_a_while(me);
}

NODES_TEST(tagged_and_untagged_messages_do_not_meet)
{
	struct request untagged;
	char byte = 0;

	if (me->id) {
		post(me, fi_recv(me->ep, &byte, 1, NULL, FI_ADDR_UNSPEC, fresh(&untagged)));
		receive_tagged(me, me->other, 1, 0);
		check(!finish(me, &untagged) && byte == 'u');
	} else {
		send_tagged(me, me->other, 1, 0);
		post(me, fi_inject(me->ep, "u", 1, me->other));
	}
}

NODES_TEST_WITH(a_directed_receive_takes_only_its_sender, (struct plan){.ranks = 3})
{
	struct request request;
	int from;

	if (me->id == 1)
		post(me, fi_tinject(me->ep, &me->id, sizeof(int), me->peers[0], 0));
	meet(me);
	if (me->id == 2)
		post(me, fi_tinject(me->ep, &me->id, sizeof(int), me->peers[0], 0));
	for (int wanted = 2; !me->id && wanted; wanted--) {
		post(me, fi_trecv(me->ep, &from, sizeof(from), NULL, me->peers[wanted], 0, 0,
				  fresh(&request)));
		check(!finish(me, &request) && from == wanted);
	}
}

NODES_TEST(without_fi_directed_recv_a_source_is_ignored, .caps = FI_TAGGED)
{
	me->id ? receive_tagged(me, 12345, 8, 1) : send_tagged(me, me->other, 8, 1);
}

NODES_TEST(a_short_receive_fails_with_all_its_details_and_the_send_succeeds)
{
	for (size_t size = 20; size <= LARGE; size *= 50) {
		char *buffer = me->id ? blank(size) : patterned(size, 1);
		struct request request;

		if (me->id) {
			post(me,
			     fi_trecv(me->ep, buffer, 7, NULL, me->other, 0, 15, fresh(&request)));
			check_equal(finish(me, &request), FI_ETRUNC);
			check_equal(request.entry.flags, FI_RECV | FI_TAGGED | FI_REMOTE_CQ_DATA);
			check(request.entry.len == 7 && request.entry.olen == size - 7);
			check(request.entry.tag == 5 && request.entry.data == DATA);
			check(has_pattern(buffer, 7, 1) && is_blank(buffer + 7, size - 7));
		} else {
			post(me, fi_tsenddata(me->ep, buffer, size, NULL, DATA, me->other, 5,
					      fresh(&request)));
			check_ok(finish(me, &request));
		}
		free(buffer);
	}
}

static int probe(struct node *me, struct request *request, uint64_t tag, uint64_t flags, void *into,
		 size_t size)
{
	struct fi_msg_tagged msg = {ONE_BUFFER(into, size), .addr = me->other, .tag = tag,
				    .context = request};

	request->finished = false;
	post(me, fi_trecvmsg(me->ep, &msg, flags));
	return finish(me, request);
}

static void take_apart(struct node *me, size_t size)
{
	struct request seen = {0}, claimed = {0};
	char *buffer = blank(size);

	/* Nothing but probes makes progress here. */
	while (probe(me, &seen, 4, FI_PEEK, NULL, 0))
		check_equal(seen.entry.err, FI_ENOMSG);
	check_ok(probe(me, &seen, 1, FI_PEEK, NULL, 0));
	check_equal(seen.entry.flags, FI_RECV | FI_TAGGED | FI_REMOTE_CQ_DATA);
	check(seen.entry.len == size && seen.entry.tag == 1 && seen.entry.data == DATA + 1);

	check_ok(probe(me, &claimed, 1, FI_PEEK | FI_CLAIM, NULL, 0));
	check_equal(probe(me, &seen, 1, FI_PEEK, NULL, 0), FI_ENOMSG);
	check_ok(probe(me, &claimed, 0, FI_CLAIM, buffer, size));
	check(claimed.entry.tag == 1 && claimed.entry.len == size && has_pattern(buffer, size, 1));
	check_equal(fi_trecvmsg(me->ep, &(struct fi_msg_tagged){.context = &claimed}, FI_CLAIM),
		    -FI_EINVAL);

	check_ok(probe(me, &seen, 2, FI_PEEK | FI_DISCARD, NULL, 0));
	check_equal(seen.entry.len, size);
	check_ok(probe(me, &claimed, 3, FI_PEEK | FI_CLAIM, NULL, 0));
	check_ok(probe(me, &claimed, 0, FI_CLAIM | FI_DISCARD, NULL, 0));
	check_equal(claimed.entry.tag, 3);
	check_ok(probe(me, &seen, 4, 0, buffer, size));
	for (uint64_t tag = 1; tag <= 4; tag++)
		check_equal(probe(me, &seen, tag, FI_PEEK, NULL, 0), FI_ENOMSG);
	free(buffer);
}

NODES_TEST(messages_can_be_peeked_claimed_and_discarded)
{
	for (size_t size = 8; size <= LARGE; size *= 400) {
		char *buffer = patterned(size, 1);
		struct request sends[4];

		for (uint64_t i = 0; !me->id && i < COUNT(sends); i++)
			post(me, fi_tsenddata(me->ep, buffer, size, NULL, DATA + i + 1, me->other,
					      i + 1, fresh(&sends[i])));
		for (size_t i = 0; !me->id && i < COUNT(sends); i++)
			check_ok(finish(me, &sends[i]));
		if (me->id)
			take_apart(me, size);
		meet(me);
		free(buffer);
	}
}

NODES_TEST(a_cancelled_receive_fails_and_takes_nothing)
{
	struct request request;
	char byte = 0;

	post(me, fi_trecv(me->ep, &byte, 1, NULL, me->other, 3, 0, fresh(&request)));
	check_ok(fi_cancel(&me->ep->fid, &request));
	check_equal(finish(me, &request), FI_ECANCELED);
	check_equal(request.entry.flags, FI_RECV | FI_TAGGED);
	check_ok(fi_cancel(&me->ep->fid, &request));
	meet(me);
	send_tagged(me, me->other, 1, 3);
	receive_tagged(me, me->other, 1, 3);
	check(!byte);
}

static void receive_many(struct node *me, bool wants_entries)
{
	size_t least = 500, size = sizeof(least);
	struct fi_cq_tagged_entry entry;
	char *buffer = blank(1000);
	struct fi_msg msg = {ONE_BUFFER(buffer, 1000), .addr = FI_ADDR_UNSPEC, .context = me};

	check_ok(fi_setopt(&me->ep->fid, FI_OPT_ENDPOINT, FI_OPT_MIN_MULTI_RECV, &least, size));
	least = 0;
	check_ok(fi_getopt(&me->ep->fid, FI_OPT_ENDPOINT, FI_OPT_MIN_MULTI_RECV, &least, &size));
	check_equal(least, 500);
	check_ok(fi_recvmsg(me->ep, &msg, FI_MULTI_RECV | (wants_entries ? FI_COMPLETION : 0)));
	for (size_t i = 0; wants_entries && i < 3; i++) {
		check_equal(fi_cq_sread(me->cq, &entry, 1, NULL, -1), 1);
		check(entry.op_context == me && entry.flags == (FI_RECV | FI_MSG));
		check(entry.buf == buffer + 200 * i && entry.len == 200);
	}
	check_equal(fi_cq_sread(me->cq, &entry, 1, NULL, -1), 1);
	check(entry.op_context == me && entry.flags == FI_MULTI_RECV && !entry.len);
	for (size_t i = 0; i < 3; i++)
		check(has_pattern(buffer + 200 * i, 200, i));
	free(buffer);
}

NODES_TEST(a_multi_receive_buffer_fills_and_is_released_by_an_entry_of_its_own, .selective = true)
{
	char message[200];

	for (size_t i = 0; !me->id && i < 6; i++) {
		fill_pattern(message, sizeof(message), i % 3);
		post(me, fi_inject(me->ep, message, sizeof(message), me->other));
	}
	for (int wants_entries = 0; me->id && wants_entries < 2; wants_entries++)
		receive_many(me, wants_entries);
}

NODES_TEST(with_the_inject_flag_the_buffer_is_free_at_once, .tx_flags = FI_INJECT)
{
	static struct request requests[600];
	char *buffer = blank(4096);

	/* More than the transport has room for, while the receiver stands still. */
	for (size_t i = 0; !me->id && i < COUNT(requests); i++) {
		fill_pattern(buffer, 4096, i);
		check_ok(fi_tsend(me->ep, buffer, 4096, NULL, me->other, i, &requests[i]));
	}
	barrier_without_progress(me->rank);
	for (size_t i = 0; i < COUNT(requests); i++)
		me->id ? receive_tagged(me, me->other, 4096, i)
		       : check_ok(finish(me, &requests[i]));
	free(buffer);
}

#define UNMATCHED_SENDS 120000
#define UNMATCHED_SIZE (100 * KIB)

NODES_TEST(very_many_unmatched_large_sends_do_not_hold_up_the_next, .counted = true)
{
	char *buffer = patterned(UNMATCHED_SIZE, 1);

	for (int i = 0; !me->id && i < UNMATCHED_SENDS; i++)
		check_ok(fi_tsend(me->ep, buffer, UNMATCHED_SIZE, NULL, me->other, 1, NULL));
	me->id ? receive_tagged(me, me->other, 8, 2) : send_tagged(me, me->other, 8, 2);
	meet(me);
	/* The receiver has buffered none of them, or they would have completed. */
	check_equal(fi_cntr_read(me->counters[SENDS]), !me->id);
	barrier_without_progress(me->rank);
	/* Otherwise the sender's close would wait for the receives. */
	if (me->id) {
		check_ok(fi_close(&me->ep->fid));
		me->ep = NULL;
	}
	barrier_without_progress(me->rank);
	if (!me->id) {
		check_ok(fi_close(&me->ep->fid));
		me->ep = NULL;
	}
	free(buffer);
}

static void ask_for_buffering(struct rank *rank)
{
	(void)rank;
	setenv("WEFT_BUFFER_AFTER", "0", 1);
}

NODES_TEST_WITH(the_environment_can_have_unmatched_large_sends_buffered,
		(struct plan){.before_open = ask_for_buffering}, .caps = 0)
{
	if (!me->id)
		send_tagged(me, me->other, UNMATCHED_SIZE, 1);
	meet(me);
	if (me->id)
		receive_tagged(me, me->other, UNMATCHED_SIZE, 1);
}

NODES_TEST(each_completion_level_waits_for_its_event, .threading = "domain")
{
	static const uint64_t levels[] = {FI_INJECT_COMPLETE, FI_TRANSMIT_COMPLETE,
					  FI_DELIVERY_COMPLETE, FI_MATCH_COMPLETE};
	struct request sends[COUNT(levels)] = {0};

	me->id ? receive_tagged(me, me->other, 0, 0) : send_tagged(me, me->other, 0, 0);
	barrier_without_progress(me->rank);
	for (size_t i = 0; !me->id && i < COUNT(levels); i++) {
		uint64_t as_default = FI_TRANSMIT | levels[i];

		check_ok(fi_control(&me->ep->fid, FI_SETOPSFLAG, &as_default));
		post(me, fi_tsend(me->ep, NULL, 0, NULL, me->other, i, &sends[i]));
	}
	if (!me->id) {
		check_ok(finish(me, &sends[0]));
		collect_for_a_while(me);
		check(!sends[1].finished && !sends[2].finished);
	}
	barrier_without_progress(me->rank);
	if (!me->id) {
		check(!finish(me, &sends[1]) && !finish(me, &sends[2]));
		collect_for_a_while(me);
		check(!sends[3].finished);
	}
	meet(me);
	me->id ? receive_tagged(me, me->other, 0, 3) : check_ok(finish(me, &sends[3]));
}

NODES_TEST_WITH(a_lost_peer_comes_as_error_entries, ((struct plan){.may_die = 1 << 1}))
{
	struct request directed, wildcard, send, late;
	char *buffer = blank(LARGE);

	send_tagged(me, me->other, 8, 0);
	receive_tagged(me, me->other, 8, 0);
	post(me, fi_trecv(me->ep, NULL, 0, NULL, me->other, 1, 0, fresh(&directed)));
	post(me, fi_trecv(me->ep, NULL, 0, NULL, FI_ADDR_UNSPEC, 1, 0, fresh(&wildcard)));
	post(me, fi_tsend(me->ep, buffer, LARGE, NULL, me->other, 2, fresh(&send)));
	meet(me);
	barrier_without_progress(me->rank);
	while (me->id)
		pause();
	kill_rank(me->rank, 1);
	check_equal(finish(me, &directed), FI_ECONNRESET);
	check_equal(finish(me, &send), FI_ECONNRESET);
	check_mentions(fi_cq_strerror(me->cq, send.entry.prov_errno, NULL, NULL, 0), "died");

	check_ok(fi_tsend(me->ep, buffer, 8, NULL, me->other, 2, fresh(&late)));
	check(finish(me, &late) == FI_ECONNRESET && late.entry.flags == (FI_SEND | FI_TAGGED));
	check_ok(fi_recv(me->ep, buffer, 8, NULL, me->other, fresh(&late)));
	check(finish(me, &late) == FI_ECONNRESET && late.entry.flags == (FI_RECV | FI_MSG));
	check_equal(fi_tinject(me->ep, buffer, 8, me->other, 2), -FI_ECONNRESET);

	check(!wildcard.finished);
	send_tagged(me, me->peers[0], 0, 1);
	check_ok(finish(me, &wildcard));
	free(buffer);
}

NODES_TEST(a_close_delivers_what_was_sent_and_drops_the_rest_quietly)
{
	struct request unmatched;
	char word[8];

	for (uint64_t tag = 0; !me->id && tag < 100; tag++) {
		fill_pattern(word, sizeof(word), tag);
		post(me, fi_tinject(me->ep, word, sizeof(word), me->other, tag));
	}
	if (!me->id) {
		post(me, fi_trecv(me->ep, NULL, 0, NULL, FI_ADDR_UNSPEC, 0, 0, fresh(&unmatched)));
		check_ok(fi_close(&me->ep->fid));
		me->ep = NULL;
		collect_for_a_while(me);
		check(!unmatched.finished);
	}
	meet(me);
	for (uint64_t tag = 0; me->id && tag < 100; tag++)
		receive_tagged(me, me->other, sizeof(word), tag);
}
