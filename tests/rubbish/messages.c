/* Seeds for what the core does alike on every wire: messages, the frames of RMA, and limits. */
#include "victim.h"

#define LARGE (100 * KIB)

SEED(messages_of_each_kind_arrive, NULL, 0)
{
	play.wire->join();
	STEP(RECEIVE, .size = 8, .tag = 1);
	STEP(RECEIVE, DIRECTED, .size = 4, .flags = WEFT_UNTAGGED);
	STEP(RECEIVE, .size = 256, .tag = 2, .flags = WEFT_MULTI);
	STEP(MESSAGE, .size = 8, .tag = 1);
	STEP(MESSAGE, .size = 8, .flags = WEFT_UNTAGGED | WEFT_IMM);
	STEP(MESSAGE, .size = 256, .tag = 2, .token = 7, .flags = WEFT_DELIVERED);
	STEP(MESSAGE, .size = 10000, .tag = 3, .token = 8, .flags = WEFT_MATCHED);
	STEP(MESSAGE, .size = WEFT_ACTIVE_MAX, .tag = HANDLER_ID, .flags = WEFT_ACTIVE);
	expect(victim.actives == 1);
	STEP(CLAIM, .size = 10000, .tag = 3);
	expect_end(0, 0);
	expect_end(1, -EMSGSIZE);
	expect_end(2, 0);
	expect_end(3, 0);
}

SEED(sends_are_answered, NULL, STRANGER)
{
	play.wire->join();
	STEP(SEND, .size = 100, .flags = WEFT_MATCHED);
	STEP(SEND, TIMED | VECTOR, .size = LARGE);
	STEP(SEND, MAPPABLE, .size = LARGE);
	STEP(MESSAGE, .tag = 356, .flags = WEFT_WIRE_CREDIT);
	STEP(MESSAGE, .tag = token_of(0), .flags = WEFT_WIRE_ACK);
	expect_end(0, 0);
	STEP(WAIT, .size = 200);
	STEP(CANCEL, 2);
	expect_end(1, -ETIMEDOUT);
	expect_end(2, -ECANCELED);
}

SEED(announced_messages_wait_past_the_budget_and_a_removal, NULL, SMALL_BUDGET)
{
	play.wire->join();
	STEP(MESSAGE, .size = 4000, .tag = 1);
	play.wire->announce((struct weft_header){2, 0, LARGE, 1, WEFT_WIRE_BUFFER});
	play.wire->announce((struct weft_header){3, 0, LARGE, 2, WEFT_MATCHED});
	STEP(RECEIVE, .size = 4000, .tag = 1);
	STEP(RECEIVE, .size = LARGE, .tag = 2);
	STEP(MESSAGE, .tag = HANDLER_ID, .flags = WEFT_ACTIVE);
	expect(victim.actives);
	STEP(REMOVE);
	expect_end(0, 0);
	expect_end(1, -ECONNABORTED);
	STEP(CLOSE);
}

SEED(frames_reach_the_regions, NULL, 0)
{
	const uint8_t *plain = (uint8_t *)victim.regions[PLAIN_KEY].buffer.bytes;

	play.wire->join();
	for (enum key key = 0; key <= KEYS; key++) {
		add_request(key, 0, (struct weft_request){WEFT_RMA_LOOKUP, .token = key}, 0);
		add_request(key, 8, (struct weft_request){WEFT_RMA_WRITE, .size = 8, .length = 8},
			    8);
	}
	add_request(MAPPED_KEY, 0,
		    (struct weft_request){WEFT_RMA_READ, .size = 8 * KIB, .length = REGION_SIZE},
		    0);
	add_request(PLAIN_KEY, 16,
		    (struct weft_request){WEFT_RMA_ATOMIC,
					  WEFT_REQUEST_FETCHES,
					  {WEFT_ATOMIC_SWAP, WEFT_UINT64},
					  8,
					  .length = 8},
		    8);
	add_request(PLAIN_KEY, REGION_SIZE - 8,
		    (struct weft_request){WEFT_RMA_WRITE, WEFT_REQUEST_NOTIFIES, .size = 8,
					  .length = 8},
		    16);
	add_request(0, 0, (struct weft_request){WEFT_RMA_NOTICE, .token = 1}, 0);
	expect(victim.notices == 2);
	check(plain[8] == REQUEST_DATA && plain[16] == REQUEST_DATA);
	check(plain[REGION_SIZE - 1] == REQUEST_DATA && victim.counter.done == 1);
	STEP(DEREGISTER, PLAIN_KEY);
}

SEED(frames_apply_each_atomic, NULL, 0)
{
	uint64_t sent = 0;

	play.wire->join();
	for (unsigned op = 0; op <= WEFT_ATOMIC_MASKED_SWAP; op++) {
		for (unsigned type = op % 2; type <= WEFT_DOUBLE; type += 2) {
			struct weft_request request = {WEFT_RMA_ATOMIC,
						       WEFT_REQUEST_FETCHES,
						       {(uint8_t)op, (uint8_t)type},
						       16,
						       .length = 16};

			if (weft_atomic_validate(op, type))
				continue;
			add_request(COUNTED_KEY, REGION_SIZE - 16, request,
				    16 * weft_atomic_inputs(op));
			sent += op != WEFT_ATOMIC_READ;
		}
	}
	expect(victim.counter.done == sent);
}

SEED(frames_answer_the_victim, NULL, 0)
{
	struct weft_packed_rkey rkey = {{0, MIB, WEFT_REGION_READ | WEFT_REGION_WRITE}};

	play.wire->join();
	STEP(READ, VECTOR, .size = 40 * KIB);
	if (play.wire != &tcp_wire)
		add_reply(0, (struct weft_reply){.request = WEFT_RMA_LOOKUP}, &rkey, sizeof(rkey));
	STEP(WRITE, .size = 64, .flags = WEFT_IMM);
	STEP(ATOMIC, .size = 16);
	STEP(READ, .size = 8);
	STEP(FLUSH);
	add_reply(token_of(0), (struct weft_reply){0, WEFT_RMA_READ, 0, 8 * KIB, 32 * KIB}, NULL,
		  8 * KIB);
	add_reply(token_of(0), (struct weft_reply){0, WEFT_RMA_READ, 0, 32 * KIB}, NULL, 32 * KIB);
	add_reply(token_of(1), (struct weft_reply){0, WEFT_RMA_WRITE, 0, 64}, NULL, 0);
	add_reply(token_of(2), (struct weft_reply){0, WEFT_RMA_ATOMIC, 0, 16}, NULL, 16);
	add_reply(token_of(3), (struct weft_reply){0, WEFT_RMA_READ, ERANGE, 8}, NULL, 0);
	STEP(FRAME, .size = 1, .tag = 1, .payload = {WEFT_RMA_ROOM});
	for (int post = 0; post < 5; post++)
		expect_end(post, post == 3 ? -ERANGE : 0);
	check_ok(victim.lost);
}

SEED(frames_answer_batches, NULL, 0)
{
	struct weft_packed_rkey rkey = {{0, KIB, WEFT_REGION_READ | WEFT_REGION_WRITE}};

	play.wire->join();
	STEP(WRITE, BATCH | VECTOR, .size = 300, .imm = KIB - 250);
	add_reply(0, (struct weft_reply){.request = WEFT_RMA_LOOKUP}, &rkey, sizeof(rkey));
	expect_end(0, -ERANGE);
	STEP(READ, BATCH, .size = 64, .flags = WEFT_NOTICE_MESSAGE);
	add_reply(token_of(1), (struct weft_reply){0, WEFT_RMA_READ, 0, 64}, NULL, 64);
	expect_end(1, 0);
	STEP(WRITE, BATCH | TIMED, .size = 64, .flags = WEFT_IMM);
	STEP(WAIT, .size = 200);
	check(victim.posts[2].pending);
	STEP(WAIT, .size = 550);
	STEP(WAIT, .size = 550);
	expect_end(2, -ENOTRECOVERABLE);
}

SEED(messages_are_borrowed_within_the_limit_and_the_budget, NULL, 0)
{
	play.wire->join();
	STEP(RECEIVE, BORROWED, .size = 100);
	STEP(MESSAGE, .size = 100);
	expect_end(0, 0);
	STEP(RECEIVE, BORROWED, .size = LARGE);
	size_t before = bytes_allocated;

	play.wire->announce((struct weft_header){0, 0, WEFT_MESSAGE_MAX, 1});
	expect_end(1, -EMSGSIZE);
	check(bytes_allocated - before < 4 * KIB);
	STEP(CANCEL, 0);
}

SEED(frames_pull_announced_messages, NULL, 0)
{
	play.wire->join();
	STEP(SEND, .size = LARGE);
	add_request(token_of(0), 0,
		    (struct weft_request){WEFT_RMA_PULL, .size = KIB, .length = LARGE}, 0);
	STEP(RECEIVE, .size = KIB);
	play.wire->announce((struct weft_header){0, 0, LARGE, 1, WEFT_DEVICE});
	add_reply(token_of(1), (struct weft_reply){0, WEFT_RMA_PULL, 0, KIB}, NULL, KIB);
	expect_end(1, -EMSGSIZE);
}

#define REFUSED(name, cause, ...) REFUSED_ON(NULL, name, cause, __VA_ARGS__)

REFUSED(a_message_past_the_limit_is_refused, "length its protocol cannot have",
	play.wire->announce((struct weft_header){0, 0, WEFT_MESSAGE_MAX + 1, 1, WEFT_WIRE_BUFFER}))
REFUSED(the_longest_length_of_all_is_refused, "length its protocol cannot have",
	play.wire->announce((struct weft_header){0, 0, UINT64_MAX, 1, WEFT_WIRE_BUFFER}))
REFUSED(an_unasked_message_past_the_limit_is_refused, "it sent", STEP(MESSAGE, .size = 65537))
REFUSED(an_active_message_past_the_limit_is_refused, "it sent",
	STEP(MESSAGE, .size = WEFT_ACTIVE_MAX + 1, .tag = HANDLER_ID, .flags = WEFT_ACTIVE))
REFUSED(an_active_id_past_the_limit_is_refused, "past the limits",
	STEP(MESSAGE, .tag = WEFT_ACTIVE_IDS, .flags = WEFT_ACTIVE))
REFUSED(more_credit_than_was_given_is_refused, "more credit",
	STEP(MESSAGE, .tag = 1, .flags = WEFT_WIRE_CREDIT))
REFUSED(a_chunk_past_the_limit_is_refused, "malformed RMA request",
	add_request(PLAIN_KEY, 0,
		    (struct weft_request){WEFT_RMA_READ, .size = WEFT_RMA_CHUNK + 1,
					  .length = REGION_SIZE},
		    0))
REFUSED(room_for_more_notices_than_were_sent_is_refused, "more notices",
	STEP(FRAME, .size = 1, .tag = 1, .payload = {WEFT_RMA_ROOM}))

SEED(messages_past_the_credit_are_refused, NULL, SMALL_BUDGET)
{
	struct weft_endpoint_info stats;

	play.wire->join();
	for (int i = 0; i < 100; i++)
		STEP(MESSAGE, .size = 16000);
	expect_loss("more than its credit");
	check_ok(weft_endpoint_query(victim.endpoint, &stats));
	check_equal(stats.unexpected_messages, MIB / (16000 + 256));
}

/* The in-flight limit holds back the last write's last chunks. They are answered all the same. */
SEED(frames_answer_chunks_that_have_not_left, NULL, 0)
{
	struct weft_packed_rkey rkey = {{0, MIB, WEFT_REGION_READ | WEFT_REGION_WRITE}};

	play.wire->join();
	for (int i = 0; i < 6; i++)
		STEP(i < 5 ? READ : WRITE, .size = 192 * KIB, .flags = WEFT_IMM);
	if (play.wire != &tcp_wire)
		add_reply(0, (struct weft_reply){.request = WEFT_RMA_LOOKUP}, &rkey, sizeof(rkey));
	struct step reply = {FRAME, .hurried = 1, .size = sizeof(struct weft_reply),
			     .tag = token_of(5)};

	memcpy(reply.payload,
	       &(struct weft_reply){WEFT_RMA_REPLY, WEFT_RMA_WRITE, 0, 32 * KIB, 160 * KIB},
	       reply.size);
	for (int i = 0; i < 6; i++)
		script_add(reply);
	expect_end(5, -EPROTO);
}

SEED(a_message_at_the_limit_stays_with_its_sender, NULL, 0)
{
	struct weft_endpoint_info stats = {0};

	play.wire->join();
	size_t before = bytes_allocated;

	play.wire->announce((struct weft_header){0, 0, WEFT_MESSAGE_MAX, 1, WEFT_WIRE_BUFFER});
	expect(!weft_endpoint_query(victim.endpoint, &stats) && stats.unexpected_messages);
	check(bytes_allocated - before < 4 * KIB && !victim.lost);
}
