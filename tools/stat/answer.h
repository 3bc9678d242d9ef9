/* A reactor's answer, checked and taken apart. docs/wire-formats.md has its format. */
#ifndef STAT_ANSWER_H
#define STAT_ANSWER_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#define FIELDS_MAX 24

enum record_kind {
	REACTOR,
	ENDPOINT,
	TRAFFIC,
	PENDING,
	TOTAL,
	PEER,
	PEER_TRAFFIC,
	END
};

enum field_type {
	FIELD_TEXT,
	FIELD_COUNT,
	FIELD_FLAG
};

struct field {
	const char *key; /* NULL after the last. */
	enum field_type type;
};

/* One line. An answer is an array of them, from REACTOR to END, each before its children. */
struct record {
	enum record_kind kind;
	const char *values[FIELDS_MAX]; /* In the order of fields_of(). NULL if absent. */

	/* From compare_answers(). */
	double seconds;              /* Since the earlier answer; 0 if that tells nothing of it. */
	const struct record *before; /* NULL if it is new. */
};

struct answer {
	char *text;
	struct record *records; /* NULL if there is no answer. */
};

/* Takes @text, which has a zero after its @size bytes. Returns what is wrong with it, or NULL. */
const char *parse_answer(struct answer *answer, char *text, size_t size);
void free_answer(struct answer *answer);

const struct field *fields_of(enum record_kind kind);
/* An absent field is "", or 0. */
const char *text_of(const struct record *record, const char *key);
uint64_t count_of(const struct record *record, const char *key);

/* The child of that kind that follows @after, which may be @parent itself; or NULL. */
struct record *next_child(const struct record *parent, const struct record *after,
			  enum record_kind kind);
#define each_child(child, parent, kind)                                                            \
	for (struct record *child = next_child(parent, parent, kind); child;                       \
	     (child) = next_child(parent, child, kind))

/* How many endpoints of a reactor, or peers or pending things of an endpoint, have no record. */
uint64_t left_out(const struct record *parent, enum record_kind kind);

#endif
