/* `weft stat --json`. docs/wire-formats.md lists the keys. */
#include "../json.h"

#include <math.h>

#include "../bench/team.h"
#include "stat.h"

#define JSON_FORMAT 1
#define WAITS_FOR "waits for "

static void print_fields(const struct record *record)
{
	const struct field *fields = fields_of(record->kind);

	for (size_t i = 0; fields[i].key; i++) {
		const char *key = fields[i].key;

		if (fields[i].type == FIELD_TEXT || !record->values[i])
			json_text(key, record->values[i]);
		else if (fields[i].type == FIELD_FLAG)
			json_flag(key, count_of(record, key));
		else
			json_count(key, count_of(record, key));
	}
}

/* An array of @parent's children of one kind. @add gives each what its fields do not. */
static void print_children(const char *key, const struct record *parent, enum record_kind kind,
			   void (*add)(const struct record *child))
{
	json_open(key, '[');
	each_child (child, parent, kind) {
		json_open(NULL, '{');
		print_fields(child);
		if (add)
			add(child);
		json_close('}');
	}
	json_close(']');
}

static void add_to_traffic(const struct record *traffic)
{
	json_real("sent_per_s", rate_of(traffic, "sent"));
	json_real("sent_bytes_per_s", rate_of(traffic, "sent_bytes"));
	json_real("received_per_s", rate_of(traffic, "received"));
	json_real("received_bytes_per_s", rate_of(traffic, "received_bytes"));
}

static void add_to_pending(const struct record *pending)
{
	const char *cause = strstr(text_of(pending, "text"), WAITS_FOR);

	json_text("waits_for", cause ? cause + strlen(WAITS_FOR) : NULL);
}

static void add_to_peer(const struct record *peer)
{
	print_children("traffic", peer, PEER_TRAFFIC, add_to_traffic);
}

static void add_to_endpoint(const struct record *endpoint)
{
	json_text("progress", progress_name(endpoint_progress(endpoint)));
	print_children("traffic", endpoint, TRAFFIC, add_to_traffic);
	print_children("pending_totals", endpoint, TOTAL, NULL);
	print_children("pending", endpoint, PENDING, add_to_pending);
	json_count("pending_left_out", left_out(endpoint, PENDING));
	print_children("peers", endpoint, PEER, add_to_peer);
	json_count("peers_left_out", left_out(endpoint, PEER));
}

static void print_reactor(const struct reactor *reactor)
{
	static const struct record no_answer[] = {{REACTOR}, {END}};
	const struct record *answer = reactor->latest.records ? reactor->latest.records : no_answer;

	json_open(NULL, '{');
	json_count("number", (uint64_t)reactor->number);
	json_text("progress", progress_name(reactor_progress(reactor)));
	json_text("error", reactor->error);
	json_real("unanswered_s",
		  reactor->is_asked ? (double)(now_ns() - reactor->asked_ns) / 1e9 : NAN);
	json_real("interval_s", answer->seconds > 0 ? answer->seconds : NAN);
	print_fields(answer);
	print_children("endpoints", answer, ENDPOINT, add_to_endpoint);
	json_count("endpoints_left_out", left_out(answer, ENDPOINT));
	json_close('}');
}

void print_as_json(const struct survey *survey)
{
	const struct process *process = &survey->process;

	json_open(NULL, '{');
	json_count("format", JSON_FORMAT);
	json_count("time", (uint64_t)time(NULL));
	json_count("pid", (uint64_t)process->pid);
	json_text("name", process->name);
	json_text("state", process->state);
	json_text("kernel_call", *process->kernel_call ? process->kernel_call : NULL);
	json_real("cpu_percent", process->cpu_percent);
	json_text("progress", progress_name(process_progress(survey)));
	json_open("reactors", '[');
	for (const struct reactor *reactor = survey->reactors; reactor; reactor = reactor->next)
		print_reactor(reactor);
	json_close(']');
	json_close('}');
}
