#include "answer.h"

#include <stdlib.h>
#include <string.h>

#include "../bench/team.h"

#define START "reactor\tformat="
#define FORMAT "1"
#define DIGITS_MAX 20

#define TRAFFIC_FIELDS                                                                             \
	{                                                                                          \
		{"transport"}, {"protocol"}, {"sent", FIELD_COUNT}, {"sent_bytes", FIELD_COUNT},   \
			{"received", FIELD_COUNT}, {"received_bytes", FIELD_COUNT},                \
	}

static const struct {
	const char *name;
	int depth;
	struct field fields[FIELDS_MAX];
} kinds[] = {
	[REACTOR] = {"reactor",
		     0,
		     {{"weft"},
		      {"backend"},
		      {"thread", FIELD_COUNT},
		      {"clock_ns", FIELD_COUNT},
		      {"endpoint_count", FIELD_COUNT}}},
	[ENDPOINT] = {"endpoint",
		      1,
		      {{"identity"},
		       {"state"},
		       {"transports"},
		       {"peer_count", FIELD_COUNT},
		       {"untaken_completions", FIELD_COUNT},
		       {"unexpected_bytes", FIELD_COUNT},
		       {"partial_bytes", FIELD_COUNT},
		       {"regions", FIELD_COUNT},
		       {"refused_callers", FIELD_COUNT}}},
	[TRAFFIC] = {"traffic", 2, TRAFFIC_FIELDS},
	[PENDING] = {"pending", 2, {{"kind"}, {"text"}}},
	[TOTAL] = {"total", 2, {{"kind"}, {"count", FIELD_COUNT}}},
	[PEER] = {"peer",
		  2,
		  {{"id", FIELD_COUNT},
		   {"identity"},
		   {"state"},
		   {"error"},
		   {"transport"},
		   {"route"},
		   {"pid", FIELD_COUNT},
		   {"single_copy", FIELD_FLAG},
		   {"encryption"},
		   {"certificate_name"},
		   {"rails", FIELD_COUNT},
		   {"rails_up", FIELD_COUNT},
		   {"reasons"},
		   {"held_back", FIELD_FLAG},
		   {"pending_sends", FIELD_COUNT},
		   {"pending_bytes", FIELD_COUNT},
		   {"pending_receives", FIELD_COUNT},
		   {"unexpected_messages", FIELD_COUNT},
		   {"delays", FIELD_COUNT},
		   {"retries", FIELD_COUNT}}},
	[PEER_TRAFFIC] = {"peer_traffic", 3, TRAFFIC_FIELDS},
	[END] = {"end", 0},
};

const struct field *fields_of(enum record_kind kind)
{
	return kinds[kind].fields;
}

static int index_of(enum record_kind kind, const char *key)
{
	for (int i = 0; kinds[kind].fields[i].key; i++)
		if (!strcmp(kinds[kind].fields[i].key, key))
			return i;
	return -1;
}

const char *text_of(const struct record *record, const char *key)
{
	int index = index_of(record->kind, key);

	return index >= 0 && record->values[index] ? record->values[index] : "";
}

uint64_t count_of(const struct record *record, const char *key)
{
	return strtoull(text_of(record, key), NULL, 10);
}

struct record *next_child(const struct record *parent, const struct record *after,
			  enum record_kind kind)
{
	while (kinds[(++after)->kind].depth > kinds[parent->kind].depth)
		if (after->kind == kind)
			return (struct record *)after;
	return NULL;
}

uint64_t left_out(const struct record *parent, enum record_kind kind)
{
	uint64_t count = 0;

	if (kind == PENDING)
		each_child (total, parent, TOTAL)
			count += count_of(total, "count");
	else
		count = count_of(parent, kind == PEER ? "peer_count" : "endpoint_count");
	each_child (child, parent, kind)
		count -= count > 0;
	return count;
}

static bool is_count(const char *text)
{
	return *text && strlen(text) <= DIGITS_MAX && !text[strspn(text, "0123456789")];
}

/* Keys that we do not know are a later release's. */
static bool parse_fields(struct record *record, char *rest)
{
	while (rest) {
		char *value = strsep(&rest, "\t");
		int index = index_of(record->kind, strsep(&value, "="));

		if (!value)
			return false;
		if (index < 0)
			continue;
		if (fields_of(record->kind)[index].type != FIELD_TEXT && !is_count(value))
			return false;
		record->values[index] = value;
	}
	return true;
}

static bool find_kind(const char *name, enum record_kind *kind)
{
	for (*kind = REACTOR; *kind <= END; ++*kind)
		if (!strcmp(name, kinds[*kind].name))
			return true;
	return false;
}

static const char *parse_lines(struct record *records, char *text)
{
	for (struct record *next = records; text;) {
		char *line = strsep(&text, "\n");

		/* So are such lines. */
		if (!find_kind(strsep(&line, "\t"), &next->kind))
			continue;
		if (next->kind == END)
			return NULL;
		if (!parse_fields(next++, line))
			return "its answer has a malformed field";
	}
	return "its answer was cut short: it closed meanwhile, or many others were asking";
}

const char *parse_answer(struct answer *answer, char *text, size_t size)
{
	size_t lines = 1;

	*answer = (struct answer){text};
	if (!strcmp(text, "refused\n"))
		return "it refused us: it answers only its own user, who must be mapped in its "
		       "user "
		       "namespace";
	if (strlen(text) != size || strncmp(text, START, strlen(START)) != 0)
		return "its answer is malformed";
	if (strncmp(text, START FORMAT "\t", strlen(START FORMAT "\t")) != 0)
		return "its answer has a later format: use the weft command of its own release";
	for (size_t i = 0; i < size; i++)
		lines += text[i] == '\n';
	answer->records = calloc(lines, sizeof(*answer->records));
	if (!answer->records)
		die("out of memory");
	return parse_lines(answer->records, text);
}

void free_answer(struct answer *answer)
{
	free(answer->records);
	free(answer->text);
	*answer = (struct answer){0};
}
