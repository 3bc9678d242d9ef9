/* What a reactor tells `weft stat`. Secrets, keys and payloads stay out of it. */
#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "api/describe.h"
#include "api/stat.h"
#include "shm/link.h"

/* Of one endpoint. */
#define PEERS_MAX 1024
#define LINES_OF_A_KIND 100
/* An answer of this size takes no further endpoint or peer. */
#define FULL_SIZE (2 << 20)
#define PIECE_MAX 1024

struct answer {
	char *text; /* NULL once memory has run out. */
	size_t size, capacity;
	struct weft_dump dump;
};

static WEFT_PRINTF(2) void put(struct answer *answer, const char *format, ...)
{
	va_list arguments;

	if (answer->text && answer->capacity - answer->size < PIECE_MAX) {
		char *grown = realloc(answer->text, answer->capacity *= 2);

		if (!grown)
			free(answer->text);
		answer->text = grown;
	}
	if (!answer->text)
		return;
	va_start(arguments, format);
	int length = vsnprintf(answer->text + answer->size, PIECE_MAX, format, arguments);

	va_end(arguments);
	answer->size += weft_min((size_t)length, PIECE_MAX - 1);
}

static void put_number(struct answer *answer, const char *key, uint64_t number)
{
	put(answer, "\t%s=%" PRIu64, key, number);
}

/* Escaped, so that no text can start a field or a line. */
static void put_text(struct answer *answer, const char *key, const char *text)
{
	char escaped[PIECE_MAX - 32];

	if (!text || !*text)
		return;
	weft_escape(escaped, sizeof(escaped), text);
	put(answer, "\t%s=%s", key, escaped);
}

static void put_traffic(struct answer *answer, const struct weft_endpoint *endpoint,
			const struct weft_peer *peer)
{
	struct weft_traffic_info all[WEFT_TRANSPORT_COUNT * WEFT_TALLIES];
	int count = weft_traffic_list(endpoint, peer, all, WEFT_COUNT(all), sizeof(*all));

	for (int i = 0; i < count; i++) {
		put(answer, "\n%s", peer ? "peer_traffic" : "traffic");
		put_text(answer, "transport", all[i].transport);
		put_text(answer, "protocol", all[i].protocol);
		put_number(answer, "sent", all[i].sent);
		put_number(answer, "sent_bytes", all[i].sent_bytes);
		put_number(answer, "received", all[i].received);
		put_number(answer, "received_bytes", all[i].received_bytes);
	}
}

static const char *const kind_names[WEFT_PENDING_KINDS] = {
	[WEFT_PENDING_SEND] = "send",
	[WEFT_PENDING_ACCESS] = "access",
	[WEFT_PENDING_MATCHED] = "matched_receive",
	[WEFT_PENDING_RECEIVE] = "receive",
	[WEFT_PENDING_OTHER] = "other",
	[WEFT_PENDING_MESSAGE] = "message",
};

static void put_pending_line(const char *line, void *context)
{
	struct answer *answer = context;

	put(answer, "\npending\tkind=%s", kind_names[answer->dump.kind]);
	put_text(answer, "text", line);
}

static void put_pending(struct answer *answer, struct weft_endpoint *endpoint)
{
	answer->dump = (struct weft_dump){put_pending_line, answer, .limit = LINES_OF_A_KIND};
	weft_dump_pending(&answer->dump, endpoint);
	for (size_t kind = 0; kind < WEFT_PENDING_KINDS; kind++)
		if (answer->dump.counts[kind])
			put(answer, "\ntotal\tkind=%s\tcount=%zu", kind_names[kind],
			    answer->dump.counts[kind]);
}

static void put_path(struct answer *answer, struct weft_peer *peer,
		     const struct weft_peer_info *info)
{
	put_text(answer, "transport", info->transport);
	put_text(answer, "route", info->route);
	put_text(answer, "encryption", info->encryption);
	put_text(answer, "certificate_name", info->certificate_name);
	if (info->rails) {
		put_number(answer, "rails", info->rails);
		put_number(answer, "rails_up", info->rails_up);
	}
	if (!peer->link || peer->transport != WEFT_TRANSPORT_SHM)
		return;
	put_number(answer, "single_copy", !!(info->self_copy & WEFT_COPY_READ));
	if (weft_shm_link_of(peer->link)->pid)
		put_number(answer, "pid", (uint64_t)weft_shm_link_of(peer->link)->pid);
}

static void put_peer(struct answer *answer, struct weft_peer *peer)
{
	struct weft_peer_info info;

	weft_peer_describe(peer, &info);
	put(answer, "\npeer\tid=%u\tidentity=%016" PRIx64, weft_peer_public_id(peer),
	    peer->contact.identity);
	put_text(answer, "state", weft_peer_phase_text(peer));
	put_text(answer, "error", info.status ? weft_status_text(info.status) : NULL);
	put_path(answer, peer, &info);
	put_text(answer, "reasons", info.reasons);
	put_number(answer, "held_back", !!peer->withheld);
	put_number(answer, "pending_sends", info.pending_sends);
	put_number(answer, "pending_bytes", info.pending_bytes);
	put_number(answer, "pending_receives", info.pending_receives);
	put_number(answer, "unexpected_messages", info.unexpected_messages);
	put_number(answer, "delays", info.delays);
	put_number(answer, "retries", info.retries);
	put_traffic(answer, peer->endpoint, peer);
}

static bool is_waited_for(const struct weft_peer *peer)
{
	return !weft_list_empty(&peer->ops) || peer->message_count;
}

/* Those that something waits for come first, so that they are the last to be left out. */
static void put_peers(struct answer *answer, struct weft_endpoint *endpoint)
{
	size_t shown = 0;

	weft_op_pool_index(endpoint);
	for (int waited_for = 1; waited_for >= 0; waited_for--) {
		weft_list_each_entry (struct weft_peer, peer, &endpoint->peers.all, in_all) {
			if (shown == PEERS_MAX || answer->size >= FULL_SIZE)
				return;
			if (peer->phase == WEFT_PHASE_UNUSED || is_waited_for(peer) != waited_for)
				continue;
			put_peer(answer, peer);
			shown++;
		}
	}
}

/* Traffic counts only at its end, so this is what shows that a long transfer moves. */
static uint64_t partial_bytes(struct weft_endpoint *endpoint)
{
	uint64_t bytes = 0;

	weft_ops_each (op, &endpoint->ops) {
		bool is_in_pieces =
			op->state == WEFT_OP_SENDING &&
			((op->flags & WEFT_OP_PART) || op->header.kind == WEFT_FRAME_RTS);

		if (is_in_pieces || op->state == WEFT_OP_FETCHING)
			bytes += op->transfer.moved;
		else if (op->state == WEFT_OP_ACCESSING)
			bytes += op->rma.issued;
	}
	return bytes;
}

static void put_endpoint(struct answer *answer, struct weft_endpoint *endpoint)
{
	const char *separator = "\ttransports=";
	size_t peers = 0;

	weft_list_each_entry (struct weft_peer, peer, &endpoint->peers.all, in_all)
		peers += peer->phase != WEFT_PHASE_UNUSED;
	put(answer, "\nendpoint\tidentity=%016" PRIx64, endpoint->contact.identity);
	put_text(answer, "state", weft_close_stage_text(endpoint));
	for (unsigned id = 0; id < WEFT_TRANSPORT_COUNT; id++) {
		if (!endpoint->transports[id])
			continue;
		put(answer, "%s%s", separator, weft_transport_name(id));
		separator = ",";
	}
	put_number(answer, "peer_count", peers);
	put_number(answer, "untaken_completions", weft_untaken_completions(endpoint));
	put_number(answer, "unexpected_bytes", endpoint->stats.unexpected_bytes);
	put_number(answer, "partial_bytes", partial_bytes(endpoint));
	put_number(answer, "regions", endpoint->stats.regions);
	put_number(answer, "refused_callers", endpoint->stats.refused_callers);
	put_traffic(answer, endpoint, NULL);
	put_pending(answer, endpoint);
	put_peers(answer, endpoint);
}

char *weft_stat_answer(struct weft_reactor *reactor, size_t *size)
{
	struct weft_list *endpoints = &reactor->scheduler.endpoints;
	struct answer answer = {malloc(PIECE_MAX), .capacity = PIECE_MAX};
	size_t count = 0;

	weft_list_each (node, endpoints)
		count++;
	put(&answer, "reactor\tformat=" WEFT_STAT_FORMAT);
	put_text(&answer, "weft", weft_version());
	put_text(&answer, "backend", weft_reactor_backend_name(reactor));
	put_number(&answer, "thread", (uint64_t)syscall(SYS_gettid));
	/* The real clock, since rates come from it and the program's own may stand still. */
	put_number(&answer, "clock_ns", weft_clock_now());
	put_number(&answer, "endpoint_count", count);
	weft_list_each_entry (struct weft_endpoint, endpoint, endpoints, in_scheduler)
		if (answer.size < FULL_SIZE)
			put_endpoint(&answer, endpoint);
	put(&answer, "\nend\n");
	*size = answer.size;
	return answer.text;
}
