/* The impostor on EFA, and its seeds. */
#include "efa_device.h"
#include "victim.h"

#define LARGE (100 * KIB)

enum {
	PACKET = WIRE_VERBS, /* Its numbers count from the next. With `arg` 255, a stranger's. */
	RENUMBER,            /* The next number moves by `arg`. */
	NOTIFY,              /* A write of `size` bytes, with immediate data. */
	FAIL,                /* The victim's next request ends with the status `arg`. */
	STALL,
	VERBS
};

static uint16_t next;

static void open_device(struct weft_address *address)
{
	next = 0;
	fake_device = (struct fake_device){0};
	address->bytes[ADDRESS_FLAGS] = 1 << 3;
	address->bytes[ADDRESS_QPN] = IMPOSTOR_QPN;
}

static void send_packet(void *bytes, size_t size, uint32_t from)
{
	struct weft_efa_head *head = bytes;
	struct weft_efa_hello *hello = bytes;

	if (head->kind != WEFT_EFA_JOIN)
		head->link ^= fake_device.last.link;
	head->sequence += head->kind >= WEFT_EFA_INLINE ? next++ : next;
	head->ack += fake_device.sent;
	if (head->kind <= WEFT_EFA_BYE) {
		memset(hello->gid, 0, sizeof(hello->gid));
		hello->qpn = hello->rails[0].qpn = IMPOSTOR_QPN;
		hello->identity ^= play.identity;
		stamp(hello->secret, victim.address.bytes + ADDRESS_SECRET, sizeof(hello->secret));
	}
	device_deliver(bytes, size, from);
}

static void act(const struct step *step)
{
	if (step->verb == PACKET)
		send_packet(padded(step->bytes, STEP_BYTES), step->size,
			    IMPOSTOR_QPN + (step->arg == UINT8_MAX));
	else if (step->verb == RENUMBER)
		next += (int8_t)step->arg;
	else if (step->verb == NOTIFY)
		device_notify((uint32_t)step->imm, step->size);
	else if (step->verb == FAIL)
		fake_device.status = step->arg;
	else
		fake_device.stalled = !fake_device.stalled;
}

static void put(const struct weft_header *header, const void *payload)
{
	static struct {
		struct weft_efa_packet front;
		char payload[WEFT_EFA_PAYLOAD_MAX];
	} packet;
	uint8_t kind = header->length > WEFT_EFA_PAYLOAD_MAX ? WEFT_EFA_SEGMENTED : WEFT_EFA_EAGER;

	for (size_t at = 0; !at || at < header->length; at += WEFT_EFA_PAYLOAD_MAX) {
		size_t size = weft_min(header->length - at, WEFT_EFA_PAYLOAD_MAX);

		packet.front = (struct weft_efa_packet){
			{.flags = (uint16_t)header->flags, .kind = at ? WEFT_EFA_SEGMENT : kind},
			header->tag,
			header->imm,
			header->length,
			header->token};
		memcpy(packet.payload, (const char *)payload + at, size);
		send_packet(&packet, sizeof(packet.front) + size, IMPOSTOR_QPN);
	}
}

static void hear(void)
{
}

static void stop_stalling(void)
{
	fake_device.stalled = false;
}

static void add_hello(enum weft_efa_kind kind, uint32_t code)
{
	struct weft_efa_hello hello = {.head.kind = kind,
				       .magic = WEFT_EFA_MAGIC,
				       .version = WEFT_EFA_VERSION,
				       .link = 7,
				       .serial = 1,
				       .code = code,
				       .abilities = WEFT_EFA_READS | WEFT_EFA_WRITES,
				       .rdma_max = RDMA_MAX,
				       .validity.address = 8,
				       .rail_count = 1};

	script_add_bytes(PACKET, 0, weft_efa_hello_size(1), &hello, weft_efa_hello_size(1));
}

#define ADD_PACKET(kind_, payload, ...)                                                            \
	STEP_WITH(PACKET, 0, sizeof(struct weft_efa_packet) + (payload),                           \
		  &(struct weft_efa_packet){.head.kind = kind_, __VA_ARGS__})

static void join(void)
{
	add_hello(WEFT_EFA_JOIN, 0);
	ADD_PACKET(WEFT_EFA_PROBE, 0);
	expect(victim.arrivals);
}

static void announce(struct weft_header header)
{
	ADD_PACKET(WEFT_EFA_RTS, 0, .head.flags = (uint16_t)header.flags, .tag = header.tag,
		   .length = header.length, .token = header.token);
}

const struct wire efa_wire = {"efa", VERBS,         open_device, act,     put,
			      hear,  stop_stalling, join,        announce};

/* With no spans, the RTS only promises them. */
static void add_source(enum weft_efa_kind kind, uint64_t token, size_t spans, size_t keys)
{
	struct {
		struct weft_efa_packet front;
		struct weft_efa_validity validity;
		uint64_t span_count;
		struct weft_efa_span spans[2];
	} source = {{.head.kind = (uint8_t)kind,
		     .tag = kind == WEFT_EFA_SOURCE ? token : 0,
		     .length = LARGE,
		     .token = token},
		    {8},
		    spans,
		    {{.length = 100, .order = 16},
		     {.length = LARGE - 100, .order = 16, .first_key = 1}}};

	STEP_WITH(PACKET, 0,
		  sizeof(source) + (spans - 2) * sizeof(*source.spans) + keys * sizeof(uint32_t),
		  &source);
}

SEED(efa_the_victim_calls_and_is_left, &efa_wire, 0)
{
	STEP(SEND, .size = 20000);
	add_hello(WEFT_EFA_WELCOME, 0);
	expect_end(0, 0);
	STEP(RECEIVE, DIRECTED);
	STEP(WAIT, .size = 20000);
	add_hello(WEFT_EFA_BYE, ESHUTDOWN);
	expect_end(1, -ESHUTDOWN);
}

SEED(efa_the_victim_calls_again_and_is_refused, &efa_wire, 0)
{
	STEP(SEND, .size = 8);
	add_hello(WEFT_EFA_BYE, ECONNABORTED);
	check(victim.posts[0].pending);
	add_hello(WEFT_EFA_BYE, EKEYREJECTED);
	expect_end(0, -EKEYREJECTED);
}

SEED(efa_a_caller_needs_the_secret, &efa_wire, STRANGER)
{
	struct weft_efa_hello hello = {.magic = WEFT_EFA_MAGIC,
				       .version = WEFT_EFA_VERSION,
				       .link = 7,
				       .rail_count = 1,
				       .secret = {1}};

	script_add_bytes(PACKET, 0, weft_efa_hello_size(1), &hello, weft_efa_hello_size(1));
	check(!fake_device.last.link);
	join();
}

SEED(efa_packets_come_out_of_order, &efa_wire, 0)
{
	join();
	STEP(RECEIVE, .size = 8);
	STEP(RECEIVE, .size = 20000);
	STEP(RENUMBER, 1);
	STEP(MESSAGE, .size = 20000);
	STEP(MESSAGE, .size = 60000);
	STEP(MESSAGE, .size = 60000);
	STEP(RENUMBER, (uint8_t)-20);
	STEP_WITH(PACKET, 0, WEFT_EFA_INLINE_HEAD + 8,
		  &(struct weft_efa_head){.kind = WEFT_EFA_INLINE});
	expect_end(0, 0);
	expect_end(1, 0);
}

SEED(efa_long_both_ways, &efa_wire, NO_SINGLE_COPY)
{
	join();
	STEP(RECEIVE, VECTOR, .size = 9000);
	announce((struct weft_header){.length = LARGE, .token = 9});
	ADD_PACKET(WEFT_EFA_DATA, 8192, .tag = token_of(0));
	ADD_PACKET(WEFT_EFA_DATA, 808, .tag = token_of(0));
	expect_end(0, -EMSGSIZE);
	STEP(SEND, .size = LARGE);
	STEP(FAIL, WEFT_EFA_RNR);
	ADD_PACKET(WEFT_EFA_CTS, 0, .length = LARGE, .token = token_of(1));
	STEP(WAIT, .size = 100);
	expect_end(1, 0);
}

SEED(efa_read_both_ways, &efa_wire, 0)
{
	join();
	STEP(RECEIVE, MAPPABLE | VECTOR, .size = LARGE);
	STEP(RECEIVE, .size = LARGE);
	add_source(WEFT_EFA_RTS, 8, 2, 3);
	expect_end(0, 0);
	check_equal(fake_device.rdma_bytes, LARGE + 8);
	STEP(STALL);
	add_source(WEFT_EFA_RTS, 9, 2, 3);
	ADD_PACKET(WEFT_EFA_WITHDRAW, 0, .token = 9);
	STEP(STALL);
	expect_end(1, -ECANCELED);
	STEP(SEND, MAPPABLE, .size = LARGE);
	ADD_PACKET(WEFT_EFA_STOP, 0, .token = token_of(2));
	expect_end(2, 0);
}

SEED(efa_a_source_follows_its_rts, &efa_wire, 0)
{
	join();
	STEP(RECEIVE, MAPPABLE, .size = LARGE);
	add_source(WEFT_EFA_RTS, 8, 0, 0);
	check_equal(fake_device.rdma_bytes, 0);
	add_source(WEFT_EFA_SOURCE, token_of(0), 2, 3);
	expect_end(0, 0);
	check_equal(fake_device.rdma_bytes, LARGE + 8);
}

SEED(efa_the_victim_reaches_a_region_by_rdma, &efa_wire, 0)
{
	struct weft_packed_rkey rkey = {
		{0, MIB, WEFT_REGION_READ | WEFT_REGION_WRITE},
		WEFT_PATH_RDMA,
		.native = {{0, MIB, 0, 20, WEFT_EFA_READS | WEFT_EFA_WRITES}}};
	char with_key[sizeof(rkey) + sizeof(uint32_t)] = {0};

	join();
	STEP(WRITE, .size = 64, .flags = WEFT_NATIVE | WEFT_IMM);
	add_reply(0, (struct weft_reply){.request = WEFT_RMA_LOOKUP},
		  memcpy(with_key, &rkey, sizeof(rkey)), sizeof(with_key));
	STEP(READ, MAPPABLE, .size = LARGE, .flags = WEFT_NATIVE);
	STEP(NOTIFY, .size = 8);
	expect_end(0, 0);
	expect_end(1, 0);
	expect(victim.notices);
}

#define REFUSED_PACKET(name, cause, ...) REFUSED_ON(&efa_wire, name, cause, __VA_ARGS__)

REFUSED_PACKET(efa_an_inline_message_past_the_limit_is_refused, "inline message of 9 bytes",
	       STEP_WITH(PACKET, 0, WEFT_EFA_INLINE_HEAD + WEFT_EFA_INLINE_MAX + 1,
			 &(struct weft_efa_head){.kind = WEFT_EFA_INLINE}))
REFUSED_PACKET(efa_an_rts_with_too_many_spans_is_refused, "for other bytes",
	       add_source(WEFT_EFA_RTS, 1, WEFT_IOV_MAX + 1, 3))
REFUSED_PACKET(efa_an_rts_with_too_few_keys_is_refused, "for other bytes",
	       add_source(WEFT_EFA_RTS, 1, 2, 2))
REFUSED_PACKET(efa_a_sequence_number_past_the_window_is_refused, "outside its window",
	       ADD_PACKET(WEFT_EFA_EAGER, 0, .head.sequence = WEFT_EFA_WINDOW))
