/* Packets that no weft would send, from a bare queue pair on the same simulated network. */
#include "core/endpoint.h"
#include "efa/device.h"
#include "simulated.h"

#define IDENTITY UINT64_C(0x1234567890abcdef)
#define NAME UINT64_C(0x77)
#define BUFFER_SIZE 8928
#define RECEIVES 64

/* Where docs/wire-formats.md has them in an address. */
#define IDENTITY_AT 2
#define SECRET_AT 10
#define GID_AT 26
#define QPN_AT 42

struct forger {
	struct rank *me;
	struct weft_efa_device device;
	struct weft_efa_ah *route;
	struct ibv_mr *registration;
	char (*buffers)[BUFFER_SIZE]; /* The last is for sending. */
	uint64_t victim, link, serial, identity;
	uint16_t qpn;
	bool sending;
	int seen[WEFT_EFA_KINDS];
	union {
		struct weft_efa_hello hello;
		struct weft_efa_packet packet;
	} last[WEFT_EFA_KINDS];
};

static void post_buffer(struct forger *forger, uint64_t index)
{
	struct ibv_sge buffer = {(uintptr_t)forger->buffers[index], BUFFER_SIZE,
				 forger->registration->lkey};
	struct ibv_recv_wr request = {index, .sg_list = &buffer, .num_sge = 1}, *refused;

	check_ok(ibv_post_recv(forger->device.qp, &request, &refused));
}

static void open_forger(struct forger *forger, struct rank *me)
{
	struct ibv_device **devices = ibv_get_device_list(NULL);
	const uint8_t *address = address_of(me, 0)->bytes;

	*forger = (struct forger){.me = me, .identity = IDENTITY};
	memcpy(&forger->victim, address + IDENTITY_AT, sizeof(forger->victim));
	memcpy(&forger->qpn, address + QPN_AT, sizeof(forger->qpn));
	check_ok(weft_efa_device_open(&forger->device, devices[0]));
	check_ok(weft_efa_device_start(&forger->device, 16, RECEIVES, weft_efa_qkey(IDENTITY)));
	check_ok(weft_efa_ah_get(&forger->device, address + GID_AT, &forger->route));
	forger->buffers = calloc(RECEIVES + 1, BUFFER_SIZE);
	forger->registration = ibv_reg_mr(forger->device.pd, forger->buffers,
					  (RECEIVES + 1) * BUFFER_SIZE, IBV_ACCESS_LOCAL_WRITE);
	check(forger->registration);
	for (uint64_t i = 0; i < RECEIVES; i++)
		post_buffer(forger, i);
	ibv_free_device_list(devices);
}

static void close_forger(struct forger *forger)
{
	weft_efa_device_stop(&forger->device);
	weft_efa_ah_put(forger->route);
	check_ok(ibv_dereg_mr(forger->registration));
	weft_efa_device_close(&forger->device);
	free(forger->buffers);
}

/* Gives both the victim and the forger a turn. */
static void step(struct forger *forger)
{
	struct ibv_wc done;

	pump(forger->me, 0);
	if (ibv_poll_cq(ibv_cq_ex_to_cq(forger->device.cq), 1, &done) != 1) {
		usleep(20);
	} else if (done.wr_id == RECEIVES) {
		forger->sending = false;
	} else {
		const struct weft_efa_head *head = (void *)forger->buffers[done.wr_id];

		check(!done.status && head->kind < WEFT_EFA_KINDS);
		forger->seen[head->kind]++;
		memcpy(&forger->last[head->kind], head, sizeof(*forger->last));
		post_buffer(forger, done.wr_id);
	}
}

/* @size may be more than @filled: zeros follow. */
static void forge(struct forger *forger, const void *bytes, size_t filled, size_t size)
{
	struct ibv_qp_ex *poster = forger->device.poster;

	memset(forger->buffers[RECEIVES], 0, BUFFER_SIZE);
	memcpy(forger->buffers[RECEIVES], bytes, filled);
	ibv_wr_start(poster);
	poster->wr_id = RECEIVES;
	poster->wr_flags = IBV_SEND_SIGNALED;
	ibv_wr_send(poster);
	ibv_wr_set_sge(poster, forger->registration->lkey, (uintptr_t)forger->buffers[RECEIVES],
		       (uint32_t)size);
	ibv_wr_set_ud_addr(poster, forger->route->handle, forger->qpn,
			   weft_efa_qkey(forger->victim));
	check_ok(ibv_wr_complete(poster));
	for (forger->sending = true; forger->sending;)
		step(forger);
}

static void forge_packet(struct forger *forger, struct weft_efa_packet packet, size_t size)
{
	if (!packet.head.link)
		packet.head.link = forger->link;
	forge(forger, &packet, sizeof(packet), size);
}

static struct weft_efa_hello hello_of(struct forger *forger)
{
	struct weft_efa_hello hello = {.head.kind = WEFT_EFA_JOIN,
				       .magic = WEFT_EFA_MAGIC,
				       .version = WEFT_EFA_VERSION,
				       .qpn = (uint16_t)forger->device.qp->qp_num,
				       .identity = forger->identity,
				       .link = NAME + ++forger->serial,
				       .serial = forger->serial,
				       .abilities = WEFT_EFA_READS,
				       .part = forger->device.part,
				       .rdma_max = 1 << 30,
				       .rail_count = 1,
				       .rails = {{.qpn = forger->device.qp->qp_num}}};

	memcpy(hello.gid, forger->device.gid.raw, sizeof(hello.gid));
	memcpy(hello.secret, address_of(forger->me, 0)->bytes + SECRET_AT, sizeof(hello.secret));
	return hello;
}

static void await_kind(struct forger *forger, enum weft_efa_kind kind)
{
	while (!forger->seen[kind])
		step(forger);
	forger->seen[kind] = 0;
}

static struct weft_efa_hello answer_to(struct forger *forger, struct weft_efa_hello hello,
				       enum weft_efa_kind kind)
{
	forge(forger, &hello, sizeof(hello), weft_efa_hello_size(hello.rail_count));
	do
		await_kind(forger, kind);
	while (forger->last[kind].hello.head.link != hello.link);
	return forger->last[kind].hello;
}

/* As a new peer each time: the identity's upper half, which makes the key, stays. */
static weft_peer_id join(struct forger *forger)
{
	struct rank *me = forger->me;

	forger->identity++;
	me->event_count = 0;
	forger->link = answer_to(forger, hello_of(forger), WEFT_EFA_WELCOME).link;
	forge_packet(forger, (struct weft_efa_packet){.head.kind = WEFT_EFA_ACK},
		     sizeof(struct weft_efa_head));
	while (!me->event_count)
		step(forger);
	check_equal(me->events[0].event, WEFT_PEER_ARRIVED);
	return me->events[0].peer;
}

static void check_cast_out(struct forger *forger, weft_peer_id peer, const char *reason)
{
	while (forger->me->event_count < 2)
		step(forger);
	check_equal(forger->me->events[1].status, -EPROTO);
	check_mentions(info_of(forger->me, peer).reasons, reason);
	await_kind(forger, WEFT_EFA_BYE);
	check_equal(forger->last[WEFT_EFA_BYE].hello.code, EPROTO);
}

/* Rank 0 is the victim and the forger. Its link with rank 1 must outlast whatever happens. */
#define FORGER_TEST(name)                                                                          \
	static void name##_scene(struct rank *me, struct forger *forger);                          \
	RANKS_TEST(name)                                                                           \
	{                                                                                          \
		static struct forger forger;                                                       \
                                                                                                   \
		shake_hands(me);                                                                   \
		if (!me->id) {                                                                     \
			open_forger(&forger, me);                                                  \
			name##_scene(me, &forger);                                                 \
			close_forger(&forger);                                                     \
		}                                                                                  \
		pass(me, LARGE, 1);                                                                \
	}                                                                                          \
	static void name##_scene(struct rank *me, struct forger *forger)

FORGER_TEST(a_caller_needs_the_secret_and_the_version)
{
	struct weft_efa_hello hello = hello_of(forger);

	hello.secret[15] ^= 1;
	check_equal(answer_to(forger, hello, WEFT_EFA_BYE).code, EKEYREJECTED);
	hello = hello_of(forger);
	hello.version = 9;
	hello = answer_to(forger, hello, WEFT_EFA_BYE);
	check(hello.code == EPROTONOSUPPORT && hello.version == WEFT_EFA_VERSION);
	check_mentions(me->log, "version 9");
	check(!hello.secret[0] && !memcmp(hello.secret, hello.secret + 1, 15));
	/* The one answer after which release 0.1.0 tries TCP. */
	hello = hello_of(forger);
	hello.version = 1;
	hello = answer_to(forger, hello, WEFT_EFA_BYE);
	check(hello.code == EISCONN && hello.version == 1);
	check_equal(stats_of(me).implicit_peers, 0);
}

FORGER_TEST(a_caller_beyond_the_limit_of_implicit_peers_is_turned_down_until_one_goes)
{
	struct weft_peer *peer = NULL;

	/* Adds the peers directly, since real JOINs would take long on this device. */
	for (uint64_t identity = 1; identity <= WEFT_IMPLICIT_MAX; identity++) {
		check_ok(weft_peer_for_identity(me->endpoint, identity, &peer));
		weft_peer_retain(peer);
	}
	check_equal(answer_to(forger, hello_of(forger), WEFT_EFA_BYE).code, ENOSPC);
	check_equal(stats_of(me).implicit_peers, WEFT_IMPLICIT_MAX);
	weft_peer_let_go(peer);
	check(join(forger) & WEFT_PEER_IMPLICIT);
	check_equal(stats_of(me).implicit_peers, WEFT_IMPLICIT_MAX);
}

FORGER_TEST(a_listener_of_another_version_is_named_as_such)
{
	struct weft_address address = *address_of(me, 0);
	struct weft_efa_hello hello = hello_of(forger);
	weft_peer_id peer;
	struct op op;

	memcpy(address.bytes + IDENTITY_AT, &hello.identity, sizeof(hello.identity));
	memcpy(address.bytes + QPN_AT, &hello.qpn, sizeof(hello.qpn));
	seal_address(&address);
	check_ok(weft_table_insert(me->table, &address, &peer));
	post_send(me, &op, (struct weft_msg){.peer = peer}, NULL, 0);
	await_kind(forger, WEFT_EFA_JOIN);
	hello.head = (struct weft_efa_head){forger->last[WEFT_EFA_JOIN].hello.link,
					    .kind = WEFT_EFA_BYE};
	hello.version = 9;
	forge(forger, &hello, sizeof(hello), offsetof(struct weft_efa_hello, serial));
	check_equal(await(me, &op), -EHOSTUNREACH);
	check_mentions(info_of(me, peer).reasons, "version 9 of the EFA protocol, and we speak");
}

FORGER_TEST(packets_for_no_link_or_an_earlier_one_are_dropped)
{
	struct weft_efa_packet message = {.head.kind = WEFT_EFA_EAGER, .tag = 5};
	weft_peer_id peer = join(forger);
	uint64_t random = test_seed(), earlier = forger->link;
	char noise[BUFFER_SIZE];

	/* The same peer starts afresh, and its new link takes the place of the old. */
	forger->link = answer_to(forger, hello_of(forger), WEFT_EFA_WELCOME).link;
	check(forger->link != earlier && (uint16_t)forger->link == (uint16_t)earlier);
	message.head.link = earlier;
	forge_packet(forger, message, sizeof(message));
	for (uint64_t i = 0; i < 1500; i++) {
		size_t size = random_below(&random, i % 10 ? 160 : BUFFER_SIZE + 1);

		fill_pattern(noise, size, i);
		noise[offsetof(struct weft_efa_head, kind)] = (char)(i % WEFT_EFA_KINDS);
		forge(forger, noise, size, size);
	}
	message = (struct weft_efa_packet){.head.kind = WEFT_EFA_EAGER, .tag = 6};
	forge_packet(forger, message, sizeof(message));
	check_equal(receive_pattern(me, WEFT_PEER_ANY, 0, 6).peer, peer);
	check_equal(stats_of(me).unexpected_messages, 0);
	check_equal(stats_of(me).implicit_peers, 1);
}

FORGER_TEST(a_malformed_packet_fails_its_sender_only)
{
	enum {
		HEADER = sizeof(struct weft_efa_packet),
		FULL = WEFT_EFA_PACKET_MAX
	};
	static const struct {
		struct weft_efa_packet packet;
		size_t size;
		const char *reason;
	} cases[] = {
		{{.head.kind = WEFT_EFA_KINDS}, HEADER, "kind"},
		{{.head = {.kind = WEFT_EFA_EAGER, .zero = 1}}, HEADER, "kind"},
		{{.head.kind = WEFT_EFA_EAGER}, HEADER - 1, "with 47 bytes"},
		{{.head.kind = WEFT_EFA_INLINE}, WEFT_EFA_INLINE_HEAD - 1, "with 23 bytes"},
		{{.head.kind = WEFT_EFA_INLINE}, WEFT_EFA_INLINE_HEAD + 9, "of 9 bytes"},
		{{.head = {.kind = WEFT_EFA_EAGER, .sequence = WEFT_EFA_WINDOW}}, HEADER, "window"},
		{{.head = {.kind = WEFT_EFA_EAGER, .sequence = UINT16_MAX}}, HEADER, "window"},
		{{.head.kind = WEFT_EFA_EAGER, .length = 9}, HEADER + 8, "length"},
		{{.head = {.kind = WEFT_EFA_EAGER, .flags = 1 << 15}}, HEADER, "flags"},
		{{.head = {.kind = WEFT_EFA_EAGER, .flags = 1 << 3}, .tag = 1}, HEADER, "credit"},
		{{.head.kind = WEFT_EFA_SEGMENT}, FULL, "no message"},
		{{.head.kind = WEFT_EFA_SEGMENTED, .length = 8}, HEADER + 8, "length"},
		{{.head.kind = WEFT_EFA_SEGMENTED, .length = UINT64_MAX}, FULL, "length"},
		{{.head.kind = WEFT_EFA_SEGMENTED, .length = 9000}, FULL - 1, "segments"},
		{{.head.kind = WEFT_EFA_RTS, .length = MIB}, HEADER, "token"},
		{{.head.kind = WEFT_EFA_RTS, .length = 8, .token = 1}, HEADER, "length"},
		{{.head.kind = WEFT_EFA_RTS, .length = MIB, .token = 1}, HEADER + 56, "bytes"},
		{{.head.kind = WEFT_EFA_RTS, .length = MIB, .token = 1}, FULL, "bytes"},
	};

	for (size_t i = 0; i < COUNT(cases); i++) {
		weft_peer_id peer = join(forger);

		forge_packet(forger, cases[i].packet, cases[i].size);
		check_cast_out(forger, peer, cases[i].reason);
	}
	weft_peer_id peer = join(forger);

	for (int i = 0; i < 2; i++)
		forge_packet(
			forger,
			(struct weft_efa_packet){.head = {.kind = WEFT_EFA_EAGER, .sequence = 3}},
			HEADER);
	check_cast_out(forger, peer, "twice");
	check_equal(stats_of(me).unexpected_messages, 0);
}

FORGER_TEST(a_transfer_takes_and_gives_no_more_than_was_agreed)
{
	struct weft_efa_packet packet = {.head.kind = WEFT_EFA_RTS, .length = MIB, .token = 1};
	weft_peer_id peer = join(forger);
	char *buffer = blank(100000);
	struct op op;

	post_recv(me, &op, (struct weft_msg){.peer = peer}, buffer, 100);
	forge_packet(forger, packet, sizeof(packet));
	await_kind(forger, WEFT_EFA_CTS);
	packet = (struct weft_efa_packet){.head = {.kind = WEFT_EFA_DATA, .sequence = 1},
					  .tag = forger->last[WEFT_EFA_CTS].packet.tag};
	forge_packet(forger, packet, sizeof(packet) + 101);
	check_cast_out(forger, peer, "more than was asked for");
	check_equal(await(me, &op), -EPROTO);
	check(is_blank(buffer, 101));

	peer = join(forger);
	post_send(me, &op, (struct weft_msg){.peer = peer}, buffer, 100000);
	await_kind(forger, WEFT_EFA_RTS);
	packet = (struct weft_efa_packet){.head.kind = WEFT_EFA_CTS,
					  .length = 100001,
					  .token = forger->last[WEFT_EFA_RTS].packet.token};
	forge_packet(forger, packet, sizeof(packet));
	check_cast_out(forger, peer, "not announced");
	check_equal(await(me, &op), -EPROTO);
	check_equal(forger->seen[WEFT_EFA_DATA], 0);
	free(buffer);
}

/* Whatever comes of each, the victim keeps its memory safe and its other peer. */
FORGER_TEST(random_packets_on_a_live_link_do_no_harm)
{
	uint64_t random = test_seed();

	for (int round = 0; round < 300; round++) {
		weft_peer_id peer = join(forger);

		for (uint16_t i = 0; i < 6; i++) {
			static const size_t sizes[] = {0, 1, 8, 24, 56, 80, WEFT_EFA_PAYLOAD_MAX};
			size_t size = sizes[random_below(&random, COUNT(sizes))];
			struct weft_efa_packet packet = {
				{.sequence = i ^ 1,
				 .ack = (uint16_t)random_below(&random, 3),
				 .flags = (uint16_t)(1 << random_below(&random, 14) >> 4),
				 .kind = (uint8_t)(WEFT_EFA_ACK + random_below(&random, 12))},
				random_below(&random, 3),
				random_below(&random, 3),
				random_below(&random, 2) ? size : size * 16,
				random_below(&random, 3)};

			forge_packet(forger, packet, sizeof(packet) + size);
		}
		struct weft_efa_hello bye = hello_of(forger);

		bye.head = (struct weft_efa_head){forger->link, .kind = WEFT_EFA_BYE};
		bye.link--;
		bye.code = EPROTO;
		forge(forger, &bye, sizeof(bye), weft_efa_hello_size(1));
		while (me->event_count < 2)
			step(forger);
		check_equal(info_of(me, peer).status, -EPROTO);
	}
}
