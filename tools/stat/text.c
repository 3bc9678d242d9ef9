/* `weft stat` for people. All of it goes through say(), which escapes what came from outside. */
#include <inttypes.h>
#include <math.h>
#include <string.h>
#include <weft.h>

#include "../bench/team.h"
#include "stat.h"

#define PEERS_SHOWN 16
#define LINES_OF_A_KIND 8

struct phrase {
	char text[1024];
};

static __attribute__((format(printf, 2, 3))) void add(struct phrase *phrase, const char *format,
						      ...)
{
	size_t length = strlen(phrase->text);
	va_list arguments;

	va_start(arguments, format);
	vsnprintf(phrase->text + length, sizeof(phrase->text) - length, format, arguments);
	va_end(arguments);
}

/* These two add nothing unless the record has a value. */
static void add_text(struct phrase *phrase, const char *label, const struct record *record,
		     const char *key)
{
	if (*text_of(record, key))
		add(phrase, "%s%s", label, text_of(record, key));
}

static void add_count(struct phrase *phrase, const char *label, const struct record *record,
		      const char *key)
{
	if (count_of(record, key))
		add(phrase, "%s%s: %" PRIu64, *phrase->text ? ", " : "", label,
		    count_of(record, key));
}

/* Three digits and a decimal prefix, such as "12.3 MB". */
static struct phrase scaled(double number, const char *unit)
{
	static const char *const prefixes[] = {"", "k", "M", "G", "T", "P", "E"};
	struct phrase phrase = {""};
	size_t prefix = 0;

	for (; number >= 999.5 && prefix < 6; prefix++)
		number /= 1000;
	if (isnan(number))
		add(&phrase, "?");
	else
		add(&phrase, "%.3g%s%s%s", number, *unit ? " " : "", prefixes[prefix], unit);
	return phrase;
}

static void print_traffic(const struct record *endpoint)
{
#define ROW "    %-16s %9s %10s %11s %10s %13s %16s"
	if (next_child(endpoint, endpoint, TRAFFIC))
		say(ROW, "protocol", "sent/s", "bytes", "received/s", "bytes", "sent in all",
		    "received in all");
	each_child (traffic, endpoint, TRAFFIC)
		say(ROW, text_of(traffic, "protocol"), scaled(rate_of(traffic, "sent"), "").text,
		    scaled(rate_of(traffic, "sent_bytes"), "B/s").text,
		    scaled(rate_of(traffic, "received"), "").text,
		    scaled(rate_of(traffic, "received_bytes"), "B/s").text,
		    text_of(traffic, "sent"), text_of(traffic, "received"));
#undef ROW
}

static void print_left_out(const char *indent, uint64_t total, uint64_t shown, bool has_more)
{
	if (total > shown)
		say("%s... and %" PRIu64 " more%s", indent, total - shown,
		    has_more ? "; --all shows more" : "");
}

static void print_pending(const struct record *endpoint, const struct record *total, bool all)
{
	uint64_t shown = 0, given = 0;

	each_child (pending, endpoint, PENDING) {
		if (strcmp(text_of(pending, "kind"), text_of(total, "kind")) != 0)
			continue;
		if (given++ < LINES_OF_A_KIND || all) {
			say("      %s", text_of(pending, "text"));
			shown++;
		}
	}
	print_left_out("      ", count_of(total, "count"), shown, given > shown);
}

static struct phrase path_to(const struct record *peer)
{
	bool implicit = count_of(peer, "id") & WEFT_PEER_IMPLICIT;
	struct phrase path = {""};

	add(&path, implicit ? "peer %#" PRIx64 : "peer %" PRIu64, count_of(peer, "id"));
	add(&path, " (endpoint %s): %s", text_of(peer, "identity"), text_of(peer, "state"));
	add_text(&path, " over ", peer, "transport");
	add_text(&path, " at ", peer, "route");
	add_text(&path, ", pid ", peer, "pid");
	if (*text_of(peer, "single_copy"))
		add(&path, ", %s single copy", count_of(peer, "single_copy") ? "with" : "without");
	add_text(&path, ", rails up: ", peer, "rails_up");
	add_text(&path, " of ", peer, "rails");
	add_text(&path, ", ", peer, "encryption");
	add_text(&path, ", certificate of ", peer, "certificate_name");
	add_text(&path, ": ", peer, "error");
	return path;
}

static void print_peer(const struct record *peer)
{
	struct phrase counts = {""};

	say("      %s", path_to(peer).text);
	each_child (traffic, peer, PEER_TRAFFIC)
		if (rate_of(traffic, "sent") > 0 || rate_of(traffic, "received") > 0)
			say("        %s: sent %s/s (%s), received %s/s (%s)",
			    text_of(traffic, "protocol"), scaled(rate_of(traffic, "sent"), "").text,
			    scaled(rate_of(traffic, "sent_bytes"), "B/s").text,
			    scaled(rate_of(traffic, "received"), "").text,
			    scaled(rate_of(traffic, "received_bytes"), "B/s").text);
	add_count(&counts, "pending sends", peer, "pending_sends");
	add_count(&counts, "pending receives", peer, "pending_receives");
	add_count(&counts, "unexpected messages", peer, "unexpected_messages");
	add_count(&counts, "delays so far", peer, "delays");
	add_count(&counts, "retries so far", peer, "retries");
	if (*counts.text)
		say("        %s", counts.text);
	if (count_of(peer, "held_back"))
		say("        held back, since unexpected_budget or its peer_budget is used up");
	if (*text_of(peer, "reasons"))
		say("        reasons: %s", text_of(peer, "reasons"));
}

static void print_peers(const struct record *endpoint, bool all)
{
	uint64_t shown = 0, given = 0;

	say("    peers: %" PRIu64, count_of(endpoint, "peer_count"));
	each_child (peer, endpoint, PEER) {
		if (given++ < PEERS_SHOWN || all) {
			print_peer(peer);
			shown++;
		}
	}
	print_left_out("      ", count_of(endpoint, "peer_count"), shown, given > shown);
}

static void print_endpoint(const struct record *endpoint, bool all)
{
	enum progress progress = endpoint_progress(endpoint);
	struct phrase counts = {""};

	say("  endpoint %s (%s): %s; %s", text_of(endpoint, "identity"),
	    text_of(endpoint, "transports"), text_of(endpoint, "state"),
	    progress == STALLED   ? "STALLED"
	    : progress == WAITING ? "waiting for messages"
	    : progress == UNKNOWN ? "no rates yet"
				  : progress_name(progress));
	add_count(&counts, "completions not taken", endpoint, "untaken_completions");
	add_count(&counts, "bytes of unexpected messages", endpoint, "unexpected_bytes");
	add_count(&counts, "bytes moved of unfinished transfers", endpoint, "partial_bytes");
	add_count(&counts, "regions", endpoint, "regions");
	add_count(&counts, "refused callers", endpoint, "refused_callers");
	if (*counts.text)
		say("    %s", counts.text);
	print_traffic(endpoint);
	say("    pending operations: %" PRIu64, pending_operations(endpoint));
	each_child (total, endpoint, TOTAL) {
		if (!strcmp(text_of(total, "kind"), "message"))
			say("    unexpected messages: %" PRIu64, count_of(total, "count"));
		print_pending(endpoint, total, all);
	}
	print_peers(endpoint, all);
}

static double seconds_since(uint64_t then_ns)
{
	return (double)(now_ns() - then_ns) / 1e9;
}

static void print_reactor(const struct reactor *reactor, bool all)
{
	const struct record *answer = reactor->latest.records;
	struct phrase title = {""};

	add(&title, "reactor %d", reactor->number);
	if (answer)
		add(&title, " (weft %s, %s, thread %s)", text_of(answer, "weft"),
		    text_of(answer, "backend"), text_of(answer, "thread"));
	if (reactor->is_asked)
		add(&title, ": NO ANSWER for %.1f s", seconds_since(reactor->asked_ns));
	else if (reactor->error)
		add(&title, ": %s", reactor->error);
	putchar('\n');
	say("%s", title.text);
	if (!answer)
		return;
	if (reactor->is_asked || reactor->error)
		say("  This is its last answer, of %.1f s ago:",
		    seconds_since(reactor->answered_ns));
	if (!count_of(answer, "endpoint_count"))
		say("  no endpoints");
	each_child (endpoint, answer, ENDPOINT)
		print_endpoint(endpoint, all);
	if (left_out(answer, ENDPOINT))
		say("  ... and %" PRIu64 " more endpoints", left_out(answer, ENDPOINT));
}

static void explain_silence(const struct survey *survey)
{
	const struct process *process = &survey->process;
	int silent = 0, count = 0;

	for (const struct reactor *each = survey->reactors; each; each = each->next, count++)
		silent += each->is_asked;
	if (silent < count)
		say("NOT MAKING PROGRESS in %d of its %d reactors, which no thread is driving.",
		    silent, count);
	else if (!strcmp(process->state, "stopped"))
		say("NOT MAKING PROGRESS: it is stopped. Continue it with: kill -CONT %d",
		    process->pid);
	else if (strstr(process->state, "debugger"))
		say("NOT MAKING PROGRESS: a debugger holds it.");
	else
		say("NOT MAKING PROGRESS: it is outside weft, or stuck in a callback. To see "
		    "where: "
		    "gdb -p %d",
		    process->pid);
}

static bool has_stalled_endpoint(const struct survey *survey)
{
	for (const struct reactor *each = survey->reactors; each; each = each->next)
		if (!each->error && each->latest.records)
			each_child (endpoint, each->latest.records, ENDPOINT)
				if (endpoint_progress(endpoint) == STALLED)
					return true;
	return false;
}

static void print_verdict(const struct survey *survey)
{
	static const char *const verdicts[] = {
		[IDLE] = "Idle: nothing is pending, and nothing was sent or received.",
		[UNKNOWN] = "Its progress is unknown, for want of two answers to compare.",
		[WAITING] =
			"No progress: it only waits for messages. If one is due, see its sender.",
		[STALLED] = "NOT MAKING PROGRESS: it waits in weft, and nothing moved.",
		[ACTIVE] = "Making progress.",
	};
	enum progress progress = process_progress(survey);

	if (!survey->reactors)
		say("It has no reactor now.");
	else if (progress == UNRESPONSIVE)
		explain_silence(survey);
	else if (progress == ACTIVE && has_stalled_endpoint(survey))
		say("Making progress, but not on the endpoints marked STALLED.");
	else
		say("%s", verdicts[progress]);
}

void print_as_text(const struct survey *survey, bool all)
{
	const struct process *process = &survey->process;

	say("process %d (%s): %s%s%s, %.0f%% CPU", process->pid, process->name, process->state,
	    *process->kernel_call ? " in " : "", process->kernel_call, process->cpu_percent);
	print_verdict(survey);
	for (const struct reactor *reactor = survey->reactors; reactor; reactor = reactor->next)
		print_reactor(reactor, all);
}
