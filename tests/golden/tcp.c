/*
 * A TCP stream of version 1, with the core's frames in it, spoken to a live endpoint and heard
 * from it. If these bytes must change, so must the version.
 */
#include <netinet/in.h>
#include <stdio.h>
#include <sys/socket.h>
#ifdef HAVE_TLS
#include <openssl/hmac.h>
#endif

#include "hex.h"

#define ZERO40 ZERO8 ZERO8 ZERO8 ZERO8 ZERO8
#define ZERO48 ZERO40 ZERO8
#define FEATURES " cf01000000000000 "
#define UNKNOWN_FEATURES " 0000008000000080 "
#define HELLO(kind) "77656674 0100" kind
#define TIMEOUT " 3075000000000000 "
#define GREETING(version, offers, locality)                                                        \
	"77656674" version "0000" ANY8 TIMEOUT WORD(offers)                                        \
	locality ZERO48
#define TAG " 0807060504030201 "
#define IMM " 1817161514131211 "
#define TOKEN " 2827262524232221 "
#define KEY " 3837363534333231 "
#define WORD(low) " " low "00000000000000 "
#define TEXT " 77617270 "
#define TAIL4 " 00000001 "
#define TAIL8 " 0000000000000001 "
/* A frame's kind, flags and size. Its tag, immediate data, length and token follow. */
#define FRAME(kind, flags, size) kind " 00 " flags " " size "000000"
#define RMA_FRAME(size, tag, imm)                                                                  \
	FRAME("00", "0300", size) tag imm WORD(size)                                               \
	ZERO8

static struct {
	struct weft_reactor *reactor;
	struct weft_endpoint *endpoint;
	struct weft_address address;
	weft_peer_id peer;
	int socket, status;
	struct bytes welcome;
} me;

static void note_peer(struct weft_endpoint *endpoint, weft_peer_id peer, enum weft_peer_event event,
		      int status, void *context)
{
	(void)endpoint, (void)event, (void)context;
	me.peer = peer;
	me.status = status;
}

static void say_bytes(struct bytes bytes)
{
	check_equal(write(me.socket, bytes.at, bytes.size), bytes.size);
}

static void say(const char *text)
{
	say_bytes(hex(text));
}

/* With @size bytes from @value in place of the first that vary. */
static void say_with(const char *text, const void *value, size_t size)
{
	struct bytes bytes = hex(text);
	const bool *first = memchr(bytes.varies, true, bytes.size);

	check(first);
	memcpy(bytes.at + (first - bytes.varies), value, size);
	say_bytes(bytes);
}

static struct bytes hear(const char *wanted)
{
	struct bytes heard = {0};
	size_t size = hex(wanted).size;

	for (int waits = 0; heard.size < size; waits++) {
		check(waits < 30000 && weft_reactor_progress(me.reactor) >= 0);
		if (!is_readable(me.socket, 1))
			continue;
		ssize_t got = read(me.socket, heard.at + heard.size, size - heard.size);

		check(got > 0);
		heard.size += (size_t)got;
	}
	check_bytes(heard.at, wanted);
	return heard;
}

static struct weft_completion completion(void)
{
	struct weft_completion done;

	check_equal(weft_wait(me.endpoint, &done, 1, 30000), 1);
	return done;
}

static void open_endpoint(const char *settings)
{
	struct weft_reactor_opts reactor = {
		"transports=tcp; tcp_interfaces=127.0.0.1; tcp_timeout=30s"};
	struct weft_endpoint_opts opts = {settings, .on_peer = note_peer};

	check_ok(weft_reactor_open(&reactor, &me.reactor));
	check_ok(weft_endpoint_open(me.reactor, &opts, &me.endpoint));
	check_ok(weft_endpoint_address(me.endpoint, &me.address));
}

static struct sockaddr_in loopback(int port)
{
	return (struct sockaddr_in){AF_INET, htons((uint16_t)port), {htonl(INADDR_LOOPBACK)}};
}

static void call(int port, const char *wanted)
{
	struct sockaddr_in place = loopback(port);

	me.socket = socket(AF_INET, SOCK_STREAM, 0);
	check_ok(connect(me.socket, (struct sockaddr *)&place, sizeof(place)));
	struct bytes greeting = hear(wanted);

	check_ok(memcmp(greeting.at + 8, me.address.bytes + 2, 8));
}

static int own_port(void)
{
	return me.address.bytes[44] | me.address.bytes[45] << 8;
}

static void join_with(const char *features)
{
	char hello[512];

	open_endpoint("encryption=off");
	call(own_port(), GREETING("0100", "01", ZERO8));
	snprintf(hello, sizeof(hello), "%s %s", HELLO("0100") WORD("07") TIMEOUT ANY8 ANY8 ZERO40,
		 features);
	say_with(hello, me.address.bytes + 10, 16);
	me.welcome =
		hear(HELLO("0300") ANY8 TIMEOUT ZERO8 ZERO8 ANY8 ZERO8 ZERO8 ZERO8 ZERO8 FEATURES);
	check(weft_reactor_progress(me.reactor) >= 0);
}

static void join(void)
{
	join_with(UNKNOWN_FEATURES);
}

static void finish(void)
{
	close(me.socket);
	weft_reactor_close(me.reactor);
}

TEST(a_caller_with_the_key_is_told_the_address)
{
	open_endpoint("encryption=off");
	call(weft_endpoint_listen(me.endpoint, "127.0.0.1:0", "warp", 0),
	     GREETING("0100", "01", ZERO8));
	say(HELLO("0200") WORD("07") "3075000000000000" TEXT "00000000" ZERO8 ZERO48);
	struct bytes answer = hear(HELLO("0400") ANY8 ANY8 ANY8 ANY8 ANY8 ANY8 ANY8 ANY8 ANY8 ANY8);

	check_ok(memcmp(answer.at + 24, &me.address, sizeof(me.address)));
	finish();
}

TEST(a_stripe_repeats_the_token_of_its_links_welcome)
{
	struct bytes stripe = hex(HELLO("0800") WORD("07") TIMEOUT ANY8 ANY8 ANY8 WORD("01")
					  ZERO8 ZERO8 ZERO8 ZERO8);

	join();
	int first = me.socket;

	call(own_port(), GREETING("0100", "01", ZERO8));
	memcpy(stripe.at + 24, me.address.bytes + 10, 16);
	memcpy(stripe.at + 40, me.welcome.at + 40, 8);
	say_bytes(stripe);
	hear(HELLO("0300") ANY8 TIMEOUT ZERO8 ZERO48 FEATURES);
	close(first);
	finish();
}

#ifdef HAVE_TLS
TEST(a_greeting_tells_of_tls)
{
	open_endpoint("encryption=auto");
	call(weft_endpoint_listen(me.endpoint, "127.0.0.1:0", "warp", 0),
	     GREETING("0100", "03", ANY8));
	finish();
	open_endpoint("encryption=required");
	call(own_port(), GREETING("0200", "03", ZERO8));
	finish();
}

/* Has the endpoint call us by name, with the key "warp". */
static void answer(void)
{
	struct sockaddr_in place = loopback(0);
	socklen_t size = sizeof(place);
	int listener = socket(AF_INET, SOCK_STREAM, 0);
	char name[32];

	check_ok(bind(listener, (struct sockaddr *)&place, size) || listen(listener, 1) ||
		 getsockname(listener, (struct sockaddr *)&place, &size));
	snprintf(name, sizeof(name), "127.0.0.1:%d", ntohs(place.sin_port));
	check_ok(weft_table_insert_name(weft_endpoint_table(me.endpoint), name, "warp", &me.peer));
	check_ok(weft_send(me.endpoint, me.peer, NULL, 0, 0, NULL));
	while (!is_readable(listener, 1))
		check(weft_reactor_progress(me.reactor) >= 0);
	me.socket = accept(listener, NULL, NULL);
	close(listener);
}

/* RFC 5869 with SHA-256, of which 16 bytes of the first block are needed. */
static void derive_identity(const uint8_t *salt, uint8_t identity[32])
{
	static const uint8_t key[64] = "warp", info[] = "weft psk 1\1";
	uint8_t extracted[32];

	check(HMAC(EVP_sha256(), salt, 32, key, sizeof(key), extracted, NULL));
	check(HMAC(EVP_sha256(), extracted, 32, info, sizeof(info) - 1, identity, NULL));
}

TEST(a_caller_speaks_first_and_derives_its_psk_identity_from_the_key)
{
	uint8_t record[8 * KIB], identity[32];

	open_endpoint("encryption=auto");
	answer();
	hear("77656674 0100");
	say(HELLO("0000") WORD("07") TIMEOUT WORD("03") ZERO8 ZERO48);
	hear("0700" ANY8 TIMEOUT ZERO8 ZERO8 ZERO48);
	struct bytes head = hear("16 0301 ????");
	size_t size = (size_t)head.at[3] << 8 | head.at[4];

	check(size <= sizeof(record) &&
	      recv(me.socket, record, size, MSG_WAITALL) == (ssize_t)size);
	/* The ClientHello's random follows its type, length and version. */
	derive_identity(record + 6, identity);
	check(memmem(record, size, identity, 16));
	check_ok(weft_endpoint_close(me.endpoint, 0, NULL));
	finish();
}
#endif

TEST(whole_messages_keep_their_bytes_in_both_directions)
{
	static const struct {
		uint32_t flags;
		const char *frame;
	} cases[] = {
		{0, FRAME("00", "0000", "04") TAG ZERO8 WORD("04") ZERO8 TEXT TAIL4},
		{WEFT_IMM, FRAME("00", "0400", "04") TAG IMM WORD("04") ZERO8 TEXT TAIL4},
		{WEFT_UNTAGGED, FRAME("00", "0100", "04") ZERO8 ZERO8 WORD("04") ZERO8 TEXT TAIL4},
	};
	char text[4];

	join();
	for (size_t i = 0; i < COUNT(cases); i++) {
		struct weft_msg msg = {&(struct iovec){text, 4}, 1, me.peer, 0x0102030405060708,
				       .flags = cases[i].flags & WEFT_UNTAGGED};

		memset(text, 0, sizeof(text));
		say(cases[i].frame);
		check_ok(weft_recvmsg(me.endpoint, &msg));
		struct weft_completion done = completion();

		check_equal(done.flags, WEFT_RECEIVED | cases[i].flags);
		check_equal(done.imm, cases[i].flags & WEFT_IMM ? 0x1112131415161718 : 0);
		check_bytes(text, TEXT);
		msg.flags = cases[i].flags | WEFT_SILENT;
		msg.imm = done.imm;
		check_ok(weft_sendmsg(me.endpoint, &msg));
		hear(cases[i].frame);
	}
	finish();
}

static void take_active(struct weft_endpoint *endpoint, const struct weft_completion *view)
{
	(void)endpoint;
	memcpy(view->context, view->buffer, view->length);
}

TEST(an_active_message_is_answered_once_delivered)
{
	char text[4] = {0};

	join();
	check_ok(weft_handler_set(me.endpoint, 9, take_active, text));
	say(FRAME("00", "2200", "04") WORD("09") ZERO8 WORD("04") TOKEN TEXT TAIL4);
	hear(FRAME("00", "1000", "00") TOKEN ZERO8 ZERO8 ZERO8 TAIL8);
	check_bytes(text, TEXT);
	finish();
}

TEST(an_rts_draws_a_cts_and_data_frames_follow)
{
	char text[4];

	join();
	check_ok(weft_recv(me.endpoint, me.peer, text, 4, 0x0102030405060708, 0, NULL));
	say(FRAME("01", "0000", "00") TAG ZERO8 "0000100000000000" TOKEN TAIL8);
	struct bytes go = hear(FRAME("02", "0000", "00") ANY8 ZERO8 WORD("04") TOKEN TAIL8);

	say_with(FRAME("03", "0000", "04") ANY8 ZERO8 ZERO8 ZERO8 TEXT TAIL4, go.at + 8, 8);
	check_equal(completion().full_length, MIB);
	check_bytes(text, TEXT);
	finish();
}

TEST(a_void_frame_is_dropped_and_a_bye_ends_the_link)
{
	join();
	check_ok(weft_recv(me.endpoint, me.peer, NULL, 0, 0, UINT64_MAX, NULL));
	say(FRAME("00", "0000", "04") TAG ZERO8 WORD("04") ZERO8 TEXT "00000000");
	say(FRAME("06", "0000", "00") ZERO8 WORD("6c") ZERO8 ZERO8 TAIL8);
	check_equal(completion().status, -ESHUTDOWN);
	finish();
}

/* A request is a kind, flags, an atomic's code, a size, a token, a length and an offset. */
TEST(rma_requests_and_their_replies_keep_their_bytes)
{
	uint64_t memory[2] = {5}, key;
	struct weft_region_opts region = {memory, sizeof(memory), 0x3132333435363738,
					  .flags = WEFT_REGION_KEY | WEFT_REGION_READ |
						   WEFT_REGION_WRITE};

	join();
	check_ok(weft_region_register(me.endpoint, &region, &key));

	say(RMA_FRAME("20", KEY, ZERO8) "04 00 0000 00000000" KEY ZERO8 ZERO8 TAIL8);
	hear(RMA_FRAME("90", KEY, ANY8) "06 04 0000 00000000" ZERO8 /* The reply, and its rkey. */
		     ANY8 WORD("10") "0b000000 ????????" ZERO8 ZERO48 ZERO48 TAIL8);

	say(RMA_FRAME("24", KEY, WORD("08")) "00 00 0000 04000000" TOKEN WORD("04")
		    ZERO8 TEXT TAIL4);
	hear(RMA_FRAME("10", TOKEN, ANY8) "06 00 0000 04000000" ZERO8 TAIL8);
	check_bytes(&memory[1], TEXT);

	say(RMA_FRAME("20", KEY, WORD("08")) "01 01 0000 04000000" TOKEN WORD("04") ZERO8 TAIL8);
	hear(RMA_FRAME("14", TOKEN, ANY8) "06 01 0000 04000000" ZERO8 TEXT TAIL4);

	/* Fetch, and take the maximum of, unsigned 64-bit integers. */
	say(RMA_FRAME("28", KEY, ZERO8) "02 01 0203 08000000" TOKEN WORD("08") ZERO8 WORD("09")
		    TAIL8);
	hear(RMA_FRAME("18", TOKEN, ANY8) "06 02 0000 08000000" ZERO8 WORD("05") TAIL8);
	check_equal(memory[0], 9);

	/* A wrong key: ENOKEY. */
	say(RMA_FRAME("20", TAG, ZERO8) "01 01 0000 04000000" TOKEN WORD("04") ZERO8 TAIL8);
	hear(RMA_FRAME("10", TOKEN, ANY8) "06 01 7e00 04000000" ZERO8 TAIL8);

	say(RMA_FRAME("20", ZERO8, IMM) "05 00 0000 00000000" ZERO8 WORD("04") ZERO8 TAIL8);
	struct weft_completion notice = completion();

	check(notice.flags & WEFT_NOTIFIED);
	check_equal(notice.imm, 0x1112131415161718);
	finish();
}

/* The header's imm is the region's serial. Ranges follow the request, and then a write's data. */
TEST(direct_frames_and_their_requests_keep_their_bytes)
{
	uint32_t memory[4] = {0};
	uint64_t key;
	struct weft_region_opts region = {memory, sizeof(memory), 0x3132333435363738,
					  .flags = WEFT_REGION_KEY | WEFT_REGION_READ |
						   WEFT_REGION_WRITE};

	join();
	check_ok(weft_region_register(me.endpoint, &region, &key));
	say(FRAME("07", "0000", "34") KEY WORD("01") WORD("30") ZERO8
	    "08 00 0000 04000000" TOKEN ZERO8 ZERO8 WORD("08") WORD("04") TEXT TAIL4);
	hear(RMA_FRAME("10", TOKEN, WORD("01")) "06 08 0000 04000000" ZERO8 TAIL8);
	check_bytes(&memory[2], TEXT);

	say(RMA_FRAME("30", KEY, WORD("01")) "09 00 0000 04000000" TOKEN ZERO8 ZERO8 WORD("08")
		    WORD("04") TAIL8);
	hear(FRAME("07", "0000", "14") TOKEN WORD("01") WORD("10") ZERO8
	     "06 09 0000 04000000" ZERO8 TEXT TAIL4);
	finish();
}

TEST(a_window_is_asked_for_and_granted)
{
	join_with(WORD("40"));
	say(FRAME("00", "1800", "00") "0000100000000000" ZERO8 ZERO8 ZERO8 TAIL8);
	hear(FRAME("00", "1800", "00") "0000100000000000" WORD("01") ZERO8 ZERO8 TAIL8);
	finish();
}

TEST(a_permit_is_earned_and_an_early_message_keeps_its_bytes)
{
	static char data[0x10004];

	join_with(WORD("80"));
	for (int i = 0; i < 8; i++) {
		check_ok(weft_recv(me.endpoint, me.peer, data, sizeof(data), 0x0102030405060708, 0,
				   NULL));
		say(FRAME("01", "0000", "00") TAG ZERO8 "0400010000000000" TOKEN TAIL8);
		if (i == 7)
			hear(FRAME("0a", "0000", "00") "0000200000000000" ZERO8 ZERO8 ZERO8 TAIL8);
		hear(FRAME("02", "0000", "00") ANY8 ZERO8 "0400010000000000" TOKEN TAIL8);
	}
	say(FRAME("0a", "0000", "00") "0000200000000000" ZERO8 ZERO8 ZERO8 TAIL8);
	/* Its answer shows that the permit has been taken. */
	say(FRAME("00", "2200", "04") WORD("09") ZERO8 WORD("04") TOKEN TEXT TAIL4);
	hear(FRAME("00", "1000", "00") TOKEN ZERO8 ZERO8 ZERO8 TAIL8);
	memcpy(data, "warp", sizeof("warp"));
	check_ok(weft_send(me.endpoint, me.peer, data, sizeof(data), 0x0102030405060708, NULL));
	hear("09 00 0000 04000100" TAG ZERO8 "0400010000000000" ANY8 TEXT);
	finish();
}
