/* The impostor on TCP, and its seeds. */
#include <fcntl.h>
#include <netinet/in.h>
#include <netinet/tcp.h>
#include <poll.h>

#include "core/window.h"
#include "tcp/hello.h"
#include "victim.h"

#define SOCKETS 2
#define LARGE (100 * KIB)

/* The lowest bit of `arg` chooses a socket. */
enum {
	CALL = WIRE_VERBS,
	CALL_BY_NAME,
	ANSWER,
	HELLO, /* The first `size` bytes of one. */
	HEAD,  /* With as much payload as it states, if `size` is not less, and a tail. */
	BYTES,
	HANG_UP,
	GO_DEAF,
	SECURE, /* A handshake of TLS, with `bytes` as its key. All that is said later is inside. */
	VERBS
};

/* Further bits of `arg`. */
enum {
	WITH_SECRET = 1 << 1, /* SECURE adds the secret of the side that listens to its key. */
	BARE = 1 << 2,        /* It is said beneath any TLS. */
	REST = 1 << 3         /* A HELLO lacks its preamble. */
};

struct line {
	struct weft_tcp_connection connection;
	bool answered;   /* The victim made it. */
	bool awaits_tls; /* What follows the first hello is left for SECURE. */
	size_t heard;
};

static struct {
	int listener;
	struct line lines[SOCKETS];
	int named_port;
	bool deaf;
} me;

static struct sockaddr_in loopback(int port)
{
	return (struct sockaddr_in){AF_INET, htons((uint16_t)port), {htonl(INADDR_LOOPBACK)}};
}

static void open_listener(struct weft_address *address)
{
	struct sockaddr_in place = loopback(0);
	socklen_t size = sizeof(place);

	me = (typeof(me)){socket(AF_INET, SOCK_STREAM | SOCK_NONBLOCK, 0), {{{-1}}, {{-1}}}};
	check_ok(bind(me.listener, (struct sockaddr *)&place, size));
	check_ok(listen(me.listener, 64));
	check_ok(getsockname(me.listener, (struct sockaddr *)&place, &size));
	fence_allow(&place, size);
	address->bytes[ADDRESS_FLAGS] = 1 << 1;
	memcpy(address->bytes + ADDRESS_PORT, &(uint16_t){ntohs(place.sin_port)}, 2);
	memcpy(address->bytes + ADDRESS_IP, &place.sin_addr, 4);
}

/* A reset leaves no port waiting, of which a fuzzer would soon run out. */
static void replace(int *slot, int fd)
{
	if (*slot >= 0)
		close(*slot);
	*slot = fd;
	if (fd < 0)
		return;
	check_ok(setsockopt(fd, SOL_SOCKET, SO_LINGER, &(struct linger){1}, sizeof(struct linger)));
	check_ok(setsockopt(fd, IPPROTO_TCP, TCP_NODELAY, &(int){1}, sizeof(int)));
}

static void replace_line(struct line *line, int fd, bool answered)
{
	weft_tls_free(line->connection.tls);
	replace(&line->connection.fd, fd);
	*line = (struct line){{fd}, answered};
	check(fd < 0 || !fcntl(fd, F_SETFL, O_NONBLOCK));
}

/* Once the victim has given its ports up, they may be anybody's. */
static void call(struct line *line, bool by_name)
{
	uint16_t port;

	if (victim.closing)
		return;
	memcpy(&port, victim.address.bytes + ADDRESS_PORT, sizeof(port));
	if (by_name && !me.named_port)
		me.named_port =
			weft_endpoint_listen(victim.endpoint, "127.0.0.1:0", LISTENER_KEY, 0);
	check(me.named_port >= 0);
	struct sockaddr_in place = loopback(by_name ? me.named_port : port);

	int fd = socket(AF_INET, SOCK_STREAM, 0);

	check_ok(__real_connect(fd, (struct sockaddr *)&place, sizeof(place)));
	replace_line(line, fd, false);
}

/* In either direction, one hello comes before TLS. */
static bool has_heard_hello(struct line *line)
{
	char unused[sizeof(struct weft_tcp_hello)];
	size_t missing = sizeof(unused) - line->heard;
	ssize_t got = missing ? recv(line->connection.fd, unused, missing, 0) : 0;

	if (got > 0)
		line->heard += (size_t)got;
	return line->heard == sizeof(unused);
}

static struct weft_tls_context *tls_context(void)
{
	static struct weft_tls_context *context;
	struct weft_settings settings;

	if (!context)
		check(!weft_settings_load(&settings, NULL) &&
		      !weft_tls_context_open(&settings, &context));
	return context;
}

static void secure(struct line *line, const struct step *step)
{
	struct weft_tcp_connection *connection = &line->connection;
	uint8_t key[WEFT_LISTEN_KEY_MAX];
	int err = -EAGAIN;

	if (!weft_tls_library() || connection->fd < 0 || connection->tls)
		return;
	memcpy(key, step->bytes, sizeof(key));
	if (step->arg & WITH_SECRET)
		stamp(key,
		      (line->answered ? &play.address : &victim.address)->bytes + ADDRESS_SECRET,
		      16);
	check_ok(line->answered
			 ? weft_tls_accept(tls_context(), connection->fd, true, &connection->tls)
			 : weft_tls_connect(tls_context(), connection->fd, NULL, &connection->tls));
	line->awaits_tls = true;
	for (int tries = 0; tries < 16 && err == -EAGAIN; tries++) {
		tries < 4 ? victim_turn() : victim_wait();
		if (has_heard_hello(line))
			err = weft_tls_handshake(connection->tls,
						 &(struct weft_tls_keys){{key}, 1});
	}
	line->awaits_tls = false;
	if (err) {
		weft_tls_free(connection->tls);
		connection->tls = NULL;
	}
}

static void say(struct weft_tcp_connection to, const void *bytes, size_t size)
{
	for (int tries = 0; to.fd >= 0 && size && tries < 16; tries++) {
		ssize_t sent = to.tls ? weft_tls_write(to.tls, bytes, size)
				      : send(to.fd, bytes, size, MSG_NOSIGNAL);

		if (sent < 0 && errno != EAGAIN)
			return;
		if (sent > 0) {
			bytes = (const char *)bytes + sent;
			size -= (size_t)sent;
		}
		if (size)
			victim_turn();
	}
}

/* The victim's TCP link to the impostor, or NULL. */
static struct weft_tcp_link *victims_link(void)
{
	struct weft_peer *peer =
		victim.closing ? NULL : weft_peer_find(&victim.endpoint->peers, play.identity);

	return peer && peer->link && peer->link->ops == &weft_tcp_ops ? weft_tcp_link_of(peer->link)
								      : NULL;
}

static void say_hello(struct weft_tcp_connection to, const struct step *step)
{
	size_t skipped = step->arg & REST ? WEFT_TCP_PREAMBLE_SIZE : 0;
	struct weft_tcp_hello hello;

	memcpy(&hello, step->bytes, sizeof(hello));
	stamp(&hello.identity, &play.identity, sizeof(play.identity));
	if (hello.kind == WEFT_TCP_STRIPE && victims_link())
		stamp(&hello.link_token, &victims_link()->token, sizeof(hello.link_token));
	if (hello.kind == WEFT_TCP_JOIN || hello.kind == WEFT_TCP_STRIPE)
		stamp(hello.body, victim.address.bytes + ADDRESS_SECRET, 16);
	if (hello.kind == WEFT_TCP_ADDRESS) {
		stamp(hello.body, &play.address, ADDRESS_PORT);
		memcpy(hello.body + ADDRESS_PORT, play.address.bytes + ADDRESS_PORT, 18);
		if (!hello.body[WEFT_ADDRESS_SIZE - 1])
			seal_address((struct weft_address *)hello.body);
	}
	say(to, (char *)&hello + skipped, weft_min(step->size, sizeof(hello) - skipped));
}

static void say_frame(struct weft_tcp_connection to, struct weft_tcp_head head, const void *payload,
		      size_t size)
{
	static uint8_t frame[WEFT_TCP_FRAME_SIZE(STEP_SIZE_MAX)];

	size = weft_min(size, head.size);
	memcpy(mempcpy(frame, &head, sizeof(head)), payload, size);
	frame[WEFT_TCP_FRAME_SIZE(size) - 1] = 1;
	say(to, frame, WEFT_TCP_FRAME_SIZE(size));
}

static void act(const struct step *step)
{
	struct line *line = &me.lines[step->arg % SOCKETS];
	struct weft_tcp_connection to = {line->connection.fd,
					 step->arg & BARE ? NULL : line->connection.tls};
	struct weft_tcp_head head;

	memcpy(&head, step->bytes, sizeof(head));
	if (step->verb == CALL || step->verb == CALL_BY_NAME)
		call(line, step->verb == CALL_BY_NAME);
	else if (step->verb == ANSWER)
		replace_line(line, accept(me.listener, NULL, NULL), true);
	else if (step->verb == HELLO)
		say_hello(to, step);
	else if (step->verb == HEAD)
		say_frame(to, head, padded(step->bytes + sizeof(head), STEP_BYTES - sizeof(head)),
			  step->size);
	else if (step->verb == BYTES)
		say(to, padded(step->bytes, STEP_BYTES), step->size);
	else if (step->verb == HANG_UP)
		replace_line(line, -1, false);
	else if (step->verb == SECURE)
		secure(line, step);
	else
		me.deaf = !me.deaf;
}

static void put(const struct weft_header *header, const void *payload)
{
	struct weft_tcp_head head = {
		WEFT_FRAME_MESSAGE, 0,           (uint16_t)header->flags, (uint32_t)header->length,
		header->tag,        header->imm, header->length,          header->token};

	say_frame(me.lines[0].connection, head, payload, header->length);
}

static void hear(void)
{
	static char unused[256 * KIB];

	for (struct line *line = me.lines; line < me.lines + SOCKETS && !me.deaf; line++)
		if (line->connection.fd >= 0 && has_heard_hello(line) && !line->awaits_tls)
			recv(line->connection.fd, unused, sizeof(unused), 0);
}

/* The port stays ours until the next script, since the victim may still dial it. */
static void close_sockets(void)
{
	static int last_listener = -1;

	for (int i = 0; i < SOCKETS; i++)
		replace_line(&me.lines[i], -1, false);
	replace(&last_listener, me.listener);
}

static void add_hello(unsigned socket, enum weft_tcp_hello_kind kind)
{
	struct weft_tcp_hello hello = {WEFT_TCP_MAGIC, WEFT_TCP_VERSION, kind, .timeout_ms = 3000};

	if (kind == WEFT_TCP_ASK)
		memcpy(hello.body, LISTENER_KEY, sizeof(LISTENER_KEY));
	STEP_WITH(HELLO, socket, sizeof(hello), &hello);
}

#define ADD_HELLO(arg, ...)                                                                        \
	STEP_WITH(HELLO, arg, sizeof(struct weft_tcp_hello),                                       \
		  &(struct weft_tcp_hello){WEFT_TCP_MAGIC, __VA_ARGS__})

#define ADD_HEAD(...) STEP_WITH(HEAD, 0, STEP_SIZE_MAX, &(struct weft_tcp_head){__VA_ARGS__})

static void join(void)
{
	STEP(CALL);
	add_hello(0, WEFT_TCP_JOIN);
	expect(victim.arrivals);
}

static void announce(struct weft_header header)
{
	ADD_HEAD(WEFT_FRAME_RTS, 0, (uint16_t)header.flags, 0, header.tag, 0, header.length,
		 header.token);
}

const struct wire tcp_wire = {"tcp", VERBS,         open_listener, act,     put,
			      hear,  close_sockets, join,          announce};

static void answer(enum weft_tcp_hello_kind verdict)
{
	expect(is_readable(me.listener, 0));
	STEP(ANSWER);
	add_hello(0, WEFT_TCP_GREETING);
	add_hello(0, verdict);
}

SEED(tcp_the_victim_calls_by_name, &tcp_wire, BY_NAME)
{
	STEP(SEND, .size = 8);
	answer(WEFT_TCP_ADDRESS);
	answer(WEFT_TCP_WELCOME);
	expect_end(0, 0);
}

SEED(tcp_the_victim_is_denied, &tcp_wire, 0)
{
	STEP(SEND, .size = 8);
	answer(WEFT_TCP_DENIED);
	expect_end(0, -EKEYREJECTED);
}

SEED(tcp_a_listener_stays_silent, &tcp_wire, BY_NAME)
{
	STEP(SEND, .size = 8);
	STEP(WAIT, .size = 110000);
	expect_end(0, -EHOSTUNREACH);
}

SEED(tcp_both_call_at_once, &tcp_wire, 0)
{
	STEP(SEND, .size = 8);
	answer(WEFT_TCP_BUSY);
	STEP(WAIT, .size = 100);
	join();
	expect_end(0, 0);
}

SEED(tcp_a_stranger_asks_and_then_calls, &tcp_wire, STRANGER)
{
	STEP(CALL_BY_NAME, 1);
	add_hello(1, WEFT_TCP_ASK);
	join();
	ADD_HEAD(WEFT_TCP_BYE, .imm = ESHUTDOWN);
	expect(victim.lost == -ESHUTDOWN);
}

SEED(tcp_a_stranger_speaks_first_and_joins_where_it_asked, &tcp_wire, STRANGER)
{
	STEP(CALL_BY_NAME);
	STEP_WITH(BYTES, 0, WEFT_TCP_PREAMBLE_SIZE,
		  &(struct weft_tcp_hello){WEFT_TCP_MAGIC, WEFT_TCP_VERSION});
	add_hello(REST, WEFT_TCP_ASK);
	add_hello(0, WEFT_TCP_JOIN);
	expect(victim.arrivals);
}

SEED(tcp_the_victim_joins_where_it_asked, &tcp_wire, BY_NAME)
{
	STEP(SEND, .size = 8);
	expect(is_readable(me.listener, 0));
	STEP(ANSWER);
	ADD_HELLO(0, WEFT_TCP_VERSION, WEFT_TCP_GREETING, .offers = WEFT_TCP_OFFERS_JOIN_AFTER_ASK);
	add_hello(0, WEFT_TCP_ADDRESS);
	add_hello(0, WEFT_TCP_WELCOME);
	expect_end(0, 0);
	check(!is_readable(me.listener, 0));
}

static bool has_hung_up(const struct line *line)
{
	return poll(&(struct pollfd){line->connection.fd, POLLRDHUP}, 1, 0);
}

SEED(tcp_a_stripe_needs_its_links_token, &tcp_wire, 0)
{
	join();
	ADD_HEAD(WEFT_TCP_STRIPES, .tag = WEFT_TCP_STRIPES_WANTED, .imm = 2);
	expect(victims_link()->stripes);
	STEP(CALL, 1);
	ADD_HELLO(1, WEFT_TCP_VERSION, WEFT_TCP_STRIPE, .link_token = 1);
	expect(has_hung_up(&me.lines[1]) || victims_link()->stripes->connected);
	check(!victims_link()->stripes->connected);
	STEP(CALL, 1);
	ADD_HELLO(1, WEFT_TCP_VERSION, WEFT_TCP_STRIPE, .stripe = 1);
	expect(victims_link()->stripes->connected == 2);
}

#ifdef HAVE_TLS
static void call_inside_tls(unsigned socket, bool by_name)
{
	STEP(by_name ? CALL_BY_NAME : CALL, (uint8_t)socket);
	add_hello(socket, WEFT_TCP_STARTTLS);
	if (by_name)
		STEP(SECURE, (uint8_t)socket, .bytes = LISTENER_KEY);
	else
		STEP(SECURE, (uint8_t)socket | WITH_SECRET);
}

SEED(tcp_a_stranger_asks_and_joins_inside_tls, &tcp_wire, STRANGER | ENCRYPTED)
{
	call_inside_tls(0, true);
	add_hello(0, WEFT_TCP_ASK);
	add_hello(0, WEFT_TCP_JOIN);
	STEP(MESSAGE, .tag = HANDLER_ID, .flags = WEFT_ACTIVE);
	expect(victim.actives);
	STEP(BYTES, BARE, .size = 40, .bytes = {23, 3, 3, 0, 35});
	expect(victim.lost);
}

SEED(tcp_an_encrypted_link_takes_no_stripe_in_the_clear, &tcp_wire, 0)
{
	call_inside_tls(0, false);
	add_hello(0, WEFT_TCP_JOIN);
	expect(victim.arrivals);
	ADD_HEAD(WEFT_TCP_STRIPES, .tag = WEFT_TCP_STRIPES_WANTED, .imm = 2);
	expect(victims_link()->stripes);
	STEP(CALL, 1);
	add_hello(1, WEFT_TCP_STRIPE);
	expect(has_hung_up(&me.lines[1]) || victims_link()->stripes->connected);
	check(!victims_link()->stripes->connected);
	call_inside_tls(1, false);
	add_hello(1, WEFT_TCP_STRIPE);
	expect(victims_link()->stripes->connected);
}

static void answer_inside_tls(struct step secure)
{
	struct step greeting = {HELLO, .hurried = 1, .size = sizeof(struct weft_tcp_hello)};

	memcpy(greeting.bytes,
	       &(struct weft_tcp_hello){WEFT_TCP_MAGIC, WEFT_TCP_VERSION_TLS_ONLY,
					.offers = WEFT_TCP_OFFERS_TLS |
						  WEFT_TCP_OFFERS_JOIN_AFTER_ASK},
	       greeting.size);
	STEP(SEND, .size = 8);
	expect(is_readable(me.listener, 0));
	STEP(ANSWER);
	script_add(greeting);
	script_add(secure);
}

SEED(tcp_the_victim_calls_by_name_inside_tls, &tcp_wire, BY_NAME)
{
	answer_inside_tls((struct step){SECURE, .bytes = LISTENER_KEY});
	add_hello(0, WEFT_TCP_ADDRESS);
	add_hello(0, WEFT_TCP_WELCOME);
	expect_end(0, 0);
}

SEED(tcp_the_identity_inside_tls_counts, &tcp_wire, ENCRYPTED)
{
	struct weft_peer_info info;

	answer_inside_tls((struct step){SECURE, WITH_SECRET});
	ADD_HELLO(0, WEFT_TCP_VERSION, WEFT_TCP_WELCOME, .identity = 1);
	expect_end(0, -EHOSTUNREACH);
	check_ok(weft_peer_query(victim.endpoint, victim.peer, &info));
	check_mentions(info.reasons, "another endpoint answers");
}

SEED(tcp_a_listener_without_the_key_is_told_nothing, &tcp_wire, BY_NAME | ENCRYPTED)
{
	answer_inside_tls((struct step){SECURE, .bytes = "guess"});
	expect_end(0, -EKEYREJECTED);
}
#endif

SEED(tcp_rendezvous_both_ways, &tcp_wire, 0)
{
	join();
	STEP(RECEIVE, VECTOR, .size = LARGE);
	announce((struct weft_header){.length = LARGE, .token = 9});
	ADD_HEAD(WEFT_FRAME_DATA, .size = 101, .tag = token_of(0));
	ADD_HEAD(WEFT_FRAME_DATA, .size = LARGE - 101, .tag = token_of(0));
	expect_end(0, 0);
	STEP(SEND, .size = LARGE);
	STEP(SEND, .size = LARGE);
	ADD_HEAD(WEFT_FRAME_CTS, .tag = 5, .length = LARGE, .token = token_of(1));
	ADD_HEAD(WEFT_FRAME_STOP, .imm = ECANCELED, .token = token_of(2));
	expect_end(1, 0);
	expect_end(2, -ECANCELED);
}

SEED(tcp_announced_messages_are_withdrawn_and_frames_come_in_pieces, &tcp_wire, 0)
{
	struct weft_tcp_head head = {WEFT_FRAME_MESSAGE, .size = 300, .tag = 4, .length = 300};

	join();
	STEP(RECEIVE, .size = LARGE);
	STEP(RECEIVE, .size = 300, .tag = 4);
	announce((struct weft_header){.length = LARGE, .token = 8});
	announce((struct weft_header){.length = LARGE, .token = 9, .flags = WEFT_WIRE_BUFFER});
	ADD_HEAD(WEFT_FRAME_WITHDRAW, .token = 9);
	ADD_HEAD(WEFT_FRAME_WITHDRAW, .token = 8);
	STEP_WITH(BYTES, 0, 17, &head);
	script_add_bytes(BYTES, 0, WEFT_TCP_FRAME_SIZE(300) - 18, (char *)&head + 17, 23);
	STEP(BYTES, .size = 1, .bytes = {1});
	expect_end(0, -ECANCELED);
	expect_end(1, 0);
}

REFUSED_ON(&tcp_wire, tcp_data_on_stripes_that_the_link_lacks_is_refused, "link lacks",
	   ADD_HEAD(WEFT_FRAME_DATA, 3, .size = 101))

REFUSED_ON(&tcp_wire, tcp_a_grant_of_stripes_that_nobody_wanted_is_refused, "tcp_stripes",
	   ADD_HEAD(WEFT_TCP_STRIPES, .tag = WEFT_TCP_STRIPES_GRANTED, .imm = 2))

struct direct_frame {
	struct weft_tcp_head head;
	struct weft_request request;
	struct weft_wire_range ranges[2];
	char data[8];
};

/* The plain region is the victim's first, and so has the serial 1. */
static struct direct_frame direct_write(uint64_t address, uint32_t size)
{
	size_t prefix = offsetof(struct direct_frame, data) - sizeof(struct weft_tcp_head);

	return (struct direct_frame){
		{WEFT_TCP_DIRECT, 0, 0, (uint32_t)prefix + size, PLAIN_KEY, 1, prefix},
		{WEFT_RMA_DIRECT_WRITE, .size = size},
		{{address, 8}, {KIB, size - 8}},
		"landed!"};
}

SEED(tcp_direct_frames_reach_a_region_or_touch_nothing, &tcp_wire, 0)
{
	const char *plain = victim.regions[PLAIN_KEY].buffer.bytes;
	struct direct_frame frame = direct_write(REGION_SIZE - 7, 30000);
	struct step read = {FRAME, .size = (uint32_t)frame.head.length, .tag = PLAIN_KEY, .imm = 1};

	join();
	STEP_WITH(HEAD, 0, STEP_SIZE_MAX, &frame);
	frame.ranges[0].address = 0;
	frame.head.imm = 2;
	STEP_WITH(HEAD, 0, STEP_SIZE_MAX, &frame);
	STEP(MESSAGE, .tag = HANDLER_ID, .flags = WEFT_ACTIVE);
	expect(victim.actives);
	check(is_blank(plain, REGION_SIZE));
	frame.head.imm = 1;
	STEP_WITH(HEAD, 0, STEP_SIZE_MAX, &frame);
	expect(!memcmp(plain, frame.data, sizeof(frame.data)));
	frame.request.kind = WEFT_RMA_DIRECT_READ;
	memcpy(read.payload, &frame.request, read.size);
	script_add(read);
	frame = direct_write(0, 30000);
	STEP_WITH(BYTES, 0, 5000, &frame);
	STEP(DEREGISTER, PLAIN_KEY);
	STEP(BYTES, .size = 20000);
	check(!victim.regions[PLAIN_KEY].pending && !victim.lost);
}

SEED(tcp_direct_frames_answer_the_victim, &tcp_wire, 0)
{
	struct weft_packed_rkey rkey = {{0, MIB, WEFT_REGION_READ | WEFT_REGION_WRITE},
					WEFT_PATH_DIRECT};
	struct {
		struct weft_tcp_head head;
		struct weft_reply reply;
	} data = {
		{WEFT_TCP_DIRECT, .size = sizeof(data.reply) + LARGE, .length = sizeof(data.reply)},
		{WEFT_RMA_REPLY, WEFT_RMA_DIRECT_READ, 0, LARGE}};

	join();
	STEP(READ, BATCH | VECTOR, .size = LARGE);
	add_reply(0, (struct weft_reply){.request = WEFT_RMA_LOOKUP}, &rkey, sizeof(rkey));
	data.head.tag = token_of(0);
	STEP_WITH(HEAD, 0, STEP_SIZE_MAX, &data);
	expect_end(0, 0);
	STEP(WRITE, BATCH, .size = LARGE, .flags = WEFT_IMM);
	add_reply(token_of(1), (struct weft_reply){0, WEFT_RMA_DIRECT_WRITE, 0, LARGE}, NULL, 0);
	expect_end(1, 0);
	STEP(READ, BATCH, .size = LARGE - 1);
	STEP(READ, BATCH, .size = LARGE);
	data.head.tag = token_of(2);
	STEP_WITH(HEAD, 0, STEP_SIZE_MAX, &data);
	expect_loss("does not fit");
}

REFUSED_ON(&tcp_wire, tcp_ranges_that_do_not_add_up_are_refused, "do not add up", {
	struct direct_frame frame = direct_write(0, 100);

	frame.ranges[1].length = UINT64_MAX;
	STEP_WITH(HEAD, 0, STEP_SIZE_MAX, &frame);
})

/* The head alone is enough: the victim does not wait for what it states. */
static void check_head_is_refused(struct weft_tcp_head head, const char *cause)
{
	size_t before = bytes_allocated;

	STEP_WITH(BYTES, 0, sizeof(head), &head);
	expect_loss(cause);
	check_equal(bytes_allocated, before);
}

SEED(tcp_an_eager_frame_past_the_limit_is_refused, &tcp_wire, 0)
{
	join();
	STEP(RECEIVE);
	check_head_is_refused((struct weft_tcp_head){.size = WEFT_TCP_EAGER_MAX + 1},
			      "65537 bytes");
}

SEED(tcp_a_data_frame_past_the_limit_is_refused, &tcp_wire, 0)
{
	join();
	STEP(RECEIVE);
	check_head_is_refused(
		(struct weft_tcp_head){WEFT_FRAME_DATA, .size = WEFT_TCP_DATA_MAX + 1},
		"1048577 bytes");
}

SEED(tcp_a_data_frame_past_its_receive_is_refused, &tcp_wire, 0)
{
	join();
	STEP(RECEIVE, .size = LARGE);
	announce((struct weft_header){.length = 2 * LARGE, .token = 9});
	check_head_is_refused(
		(struct weft_tcp_head){WEFT_FRAME_DATA, .size = LARGE + 1, .tag = token_of(0)},
		"more than was asked for");
}

SEED(tcp_a_direct_frame_with_too_long_a_prefix_is_refused, &tcp_wire, 0)
{
	join();
	STEP(RECEIVE);
	check_head_is_refused(
		(struct weft_tcp_head){WEFT_TCP_DIRECT, .size = MIB, .length = 8 * KIB}, "kind 7");
}

static void join_with(uint64_t features)
{
	struct weft_tcp_hello hello = {WEFT_TCP_MAGIC, WEFT_TCP_VERSION, WEFT_TCP_JOIN,
				       .timeout_ms = 3000, .features = features};

	STEP(CALL);
	STEP_WITH(HELLO, 0, sizeof(hello), &hello);
	expect(victim.arrivals);
}

SEED(tcp_a_window_is_granted_but_not_taken_unasked, &tcp_wire, 0)
{
	join_with(WEFT_FEATURE_WINDOWS);
	STEP(RECEIVE, .size = 8);
	STEP(MESSAGE, .tag = UINT64_MAX, .imm = WEFT_WINDOW_ASK, .flags = WEFT_WIRE_WINDOW);
	STEP(MESSAGE, .size = 8);
	expect_end(0, 0);
	STEP(MESSAGE, .tag = MIB, .imm = WEFT_WINDOW_GRANT, .flags = WEFT_WIRE_WINDOW);
	expect_loss("not asked for");
}

/* The victim's operations 0 to 7 are used up. */
static void earn_permit(void)
{
	join_with(WEFT_FEATURE_EARLY);
	for (unsigned i = 0; i < 8; i++) {
		STEP(RECEIVE, .size = LARGE);
		announce((struct weft_header){.length = LARGE, .token = 1 + i});
		ADD_HEAD(WEFT_FRAME_DATA, .size = LARGE, .tag = token_of(i));
		expect_end(i, 0);
	}
}

static struct weft_tcp_head early_head(uint32_t size, uint64_t token)
{
	return (struct weft_tcp_head){WEFT_TCP_EARLY, .size = size, .length = size, .token = token};
}

static void add_early(uint32_t size, uint64_t token)
{
	struct weft_tcp_head head = early_head(size, token);

	STEP_WITH(HEAD, 0, STEP_SIZE_MAX, &head);
}

/* Its head and some of its payload come first, and the rest after the cancel of @op. */
static void cancel_in_mid_frame(uint8_t op)
{
	struct weft_tcp_head head = early_head(LARGE, 20);

	STEP_WITH(BYTES, 0, sizeof(head) + KIB, &head);
	STEP(CANCEL, op);
	expect_end(op, -ECANCELED);
	STEP(BYTES, .size = LARGE - KIB + 7);
	STEP(BYTES, .size = 1, .bytes = {1});
}

SEED(tcp_early_messages_land_wait_or_are_cancelled, &tcp_wire, 0)
{
	earn_permit();
	STEP(RECEIVE, VECTOR, .size = LARGE);
	add_early(LARGE, 10);
	expect_end(8, 0);
	add_early(LARGE, 11);
	STEP(RECEIVE, .size = LARGE - 1);
	expect_end(9, -EMSGSIZE);
	STEP(RECEIVE, .size = LARGE);
	cancel_in_mid_frame(10);
	STEP(RECEIVE, .size = KIB);
	cancel_in_mid_frame(11);
	ADD_HEAD(WEFT_TCP_PERMIT, .tag = LARGE);
	STEP(SEND, .size = LARGE);
	expect_end(12, 0);
}

SEED(tcp_early_messages_past_the_permit_are_refused, &tcp_wire, 0)
{
	earn_permit();
	add_early(MIB, 10);
	add_early(MIB - LARGE + 1, 11);
	add_early(LARGE, 12);
	expect_loss("not permitted");
}

REFUSED_ON(&tcp_wire, tcp_a_permit_past_the_limit_is_refused, "permitted more",
	   ADD_HEAD(WEFT_TCP_PERMIT, .tag = WEFT_TCP_PERMIT_MAX + 1))
