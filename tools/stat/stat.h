/* The parts of `weft stat`. */
#ifndef STAT_STAT_H
#define STAT_STAT_H

#include "answer.h"
#include "process.h"

struct reactor {
	struct reactor *next;
	char name[64]; /* Of its socket. */
	int number;
	const char *error; /* Why the last question failed, or NULL. */
	bool is_gone;
	struct answer latest, earlier;
	uint64_t answered_ns;

	/* A question stays open until it is answered, for however many samples. */
	bool is_asked;
	uint64_t asked_ns;
	int fd; /* Negative while its backlog is full. */
	char *text;
	size_t size;
};

struct survey {
	struct process process;
	struct reactor *reactors;
	int reactors_seen;
	uint64_t timeout_ns;
};

/* A whole has the last of these that any of its parts has. */
enum progress {
	IDLE,
	UNKNOWN,
	WAITING, /* Only for messages, as an idle server does. */
	STALLED,
	ACTIVE,
	UNRESPONSIVE
};

/* ask.c */

/* Asks every reactor at once, and waits until each has answered or is overdue. */
void take_sample(struct survey *survey);
void free_reactors(struct survey *survey);

/* rates.c */

void compare_answers(struct record *reactor, const struct record *earlier);
/* Of one count of a traffic record; NAN if unknown. */
double rate_of(const struct record *traffic, const char *key);
uint64_t pending_operations(const struct record *endpoint);
enum progress endpoint_progress(const struct record *endpoint);
enum progress reactor_progress(const struct reactor *reactor);
enum progress process_progress(const struct survey *survey);
const char *progress_name(enum progress progress);

/* text.c and json.c */

/* Unless @all, long lists are cut. */
void print_as_text(const struct survey *survey, bool all);
void print_as_json(const struct survey *survey);

#endif
