/* What the tests of proxies and of encryption share. Rank 0 calls, and the others listen. */
#ifndef TESTS_TCP_CALLS_H
#define TESTS_TCP_CALLS_H

#include <stdio.h>

#include "relay.h"

#define KEY "warp and weft"
#define PORT_OF(rank) (4000 + (rank))

/* The ranks are strangers, on one host of their own. */
#define CALLS_TEST(name, ...)                                                                      \
	static void name##_body(struct rank *me);                                                  \
	TEST(name)                                                                                 \
	{                                                                                          \
		make_common_host();                                                                \
		run_ranks(name##_body, (struct plan){.strangers = ~0U, __VA_ARGS__});              \
	}                                                                                          \
	static void name##_body(struct rank *me)

static inline void listen_with(struct rank *me, const char *key)
{
	char name[32];

	snprintf(name, sizeof(name), "127.0.0.1:%d", PORT_OF(me->id));
	if (me->id)
		check_equal(weft_endpoint_listen(me->endpoint, name, key, 0), PORT_OF(me->id));
	barrier(me);
}

static inline weft_peer_id add_name(struct rank *me, const char *name, const char *key)
{
	weft_peer_id id;

	check_ok(weft_table_insert_name(me->table, name, key, &id));
	return id;
}

static inline weft_peer_id add_address(struct rank *me, struct weft_address address)
{
	weft_peer_id id;

	check_ok(weft_table_insert(me->table, &address, &id));
	return id;
}

/* Sends @text with the tag 0, and returns the status once it has been delivered. */
static inline int deliver(struct rank *me, weft_peer_id peer, const char *text)
{
	struct op op;

	post_send(me, &op, (struct weft_msg){.peer = peer, .flags = WEFT_DELIVERED}, text,
		  strlen(text));
	return await(me, &op);
}

/* Returns its sender. */
static inline weft_peer_id expect_text(struct rank *me, const char *wanted)
{
	char text[64] = "";
	struct op op;

	post_recv(me, &op, (struct weft_msg){.peer = WEFT_PEER_ANY}, text, sizeof(text) - 1);
	check_ok(await(me, &op));
	check_text(text, wanted);
	return op.done.peer;
}

/* Large messages from rank 0 to rank 1, until they have had time to take the link's stripes. */
static inline void move_bulk(struct rank *me, weft_peer_id peer)
{
	for (uint64_t tag = 1; tag <= 12 && me->id < 2; tag++) {
		me->id ? (void)receive_pattern(me, WEFT_PEER_ANY, MIB, tag)
		       : send_pattern(me, peer, MIB, tag);
		settle(me);
	}
}

#endif
