/* Malformed frames of RMA, which a peer sends from beneath the public API. */
#include "access.h"
#include "core/rma/rma.h"
#include "core/send.h"

#define KEY 7
#define SIZE 4096

struct bad_frame {
	const char *cause;
	uint64_t tag;
	size_t length;
	union {
		struct weft_request request;
		struct weft_reply reply;
		char bytes[128];
	};
};

#define REQUEST(extra, ...) KEY, sizeof(struct weft_request) + (extra), .request = {__VA_ARGS__}

static const struct bad_frame bad_frames[] = {
	{"empty", 0, 0},
	{"cut short", KEY, 31},
	{"cut short", KEY, 15, .reply.kind = WEFT_RMA_REPLY},
	{"malformed", REQUEST(0, .kind = WEFT_RMA_FLUSH)},
	{"malformed", REQUEST(7, .kind = WEFT_RMA_WRITE, .size = 8, .length = 8)},
	{"malformed", REQUEST(8, .kind = WEFT_RMA_WRITE, .size = 8, .length = 8, .offset = SIZE)},
	{"malformed", REQUEST(8, .kind = WEFT_RMA_WRITE, .size = 8, .length = 8, .offset = -8ULL)},
	{"malformed", REQUEST(0, .kind = WEFT_RMA_READ, .size = 1 << 20, .length = 1 << 20)},
	{"malformed", REQUEST(8, .kind = WEFT_RMA_READ, .flags = WEFT_REQUEST_NOTIFIES)},
	{"malformed", REQUEST(4, .kind = WEFT_RMA_ATOMIC, .size = 4, .length = 8, .offset = 1)},
	{"malformed", REQUEST(4, .kind = WEFT_RMA_ATOMIC, .code.type = 9, .size = 4, .length = 4)},
	{"not made", 1, sizeof(struct weft_reply), .reply.kind = WEFT_RMA_REPLY},
	{"more notices", 1, 1, .request.kind = WEFT_RMA_ROOM},
};

static const struct bad_frame *present;

static bool send_frame(struct rank *me, uint64_t tag, uint64_t imm, const void *bytes,
		       size_t length)
{
	struct weft_peer *peer = weft_peer_lookup(&me->endpoint->peers, me->other);
	struct weft_header header = {
		.tag = tag, .imm = imm, .length = length, .flags = WEFT_WIRE_RMA};

	return weft_tx_try_inject(peer, &header,
				  (struct weft_iov){&(struct iovec){(void *)bytes, length}, 1});
}

/* The region lies in the middle of the memory, whose ends must stay as they are. */
static char *open_region(struct rank *me)
{
	char *memory = blank(3 * SIZE);
	struct weft_region_opts opts = {memory + SIZE, SIZE, KEY,
					.flags = READ_WRITE | WEFT_REGION_KEY};
	uint64_t key;

	check_ok(weft_region_register(me->endpoint, &opts, &key));
	shake_hands(me);
	barrier(me);
	return memory;
}

static void check_only_rank_1_is_lost(struct rank *me, char *memory, const char *cause)
{
	struct target target = {.peer = me->peers[0], .key = KEY};
	char word[8];

	while (!me->id && info_of(me, me->other).state != WEFT_PEER_GONE)
		pump(me, 1);
	if (!me->id) {
		check_equal(info_of(me, me->other).status, -EPROTO);
		check_mentions(info_of(me, me->other).reasons, cause);
	}
	barrier(me);
	if (me->id == 2)
		check_ok(read_at(me, &target, 0, word, 8));
	barrier(me);
	deregister(me, KEY);
	check(is_blank(memory, SIZE) && is_blank(memory + 2 * SIZE, SIZE));
	free(memory);
}

static void send_bad_frame(struct rank *me)
{
	char *memory = open_region(me);

	if (me->id == 1)
		check(send_frame(me, present->tag, 0, present->bytes, present->length));
	check_only_rank_1_is_lost(me, memory, present->cause);
}

TEST(a_malformed_frame_fails_that_peer_only)
{
	for (present = bad_frames; present < bad_frames + COUNT(bad_frames); present++)
		run_ranks(send_bad_frame, (struct plan){.ranks = 3});
}

/* The initiator never reads the replies, so they pile up at the target. */
RANKS_TEST(a_peer_with_too_much_rma_in_flight_is_cut_off, .ranks = 3)
{
	struct weft_request request = {.kind = WEFT_RMA_READ, .size = SIZE, .length = SIZE};
	char *memory = open_region(me);

	for (int sent = 0; me->id == 1 && !*shared_word(me) && sent < 1000000; sent++)
		if (!send_frame(me, KEY, 0, &request, sizeof(request)))
			usleep(10);
	while (!me->id && info_of(me, me->other).state != WEFT_PEER_GONE)
		pump(me, 1);
	if (!me->id)
		*shared_word(me) = 1;
	check_only_rank_1_is_lost(me, memory, "in flight");
}
