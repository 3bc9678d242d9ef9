/* More processes than run_ranks() takes, with an endpoint each. Members' ids are their peer ids. */
#ifndef TESTS_PROMISES_MEMBERS_H
#define TESTS_PROMISES_MEMBERS_H

#include "test.h"

#define CROWD_MAX 194
#define STAGES_MAX 2

struct member {
	int id;
	int count;
	struct weft_reactor *reactor;
	struct weft_endpoint *endpoint;
	struct board *board;
	int pending;
	int greetings[CROWD_MAX]; /* Where each other member's arrives. */
};

/* For good: this process gives up root, and takes the limits that a login has by default. */
void become_ordinary_user(void);
void run_crowd(void (*body)(struct member *me), int count);

/* A greeting holds its sender's id, and must go by the profile's transport. */
void greet(struct member *me, int other);
void expect_greeting(struct member *me, int other);
void finish_greetings(struct member *me);

void reach(struct member *me, unsigned stage);
/* Until @count members have reached @stage. */
void await_without_progress(struct member *me, unsigned stage, int count);

#endif
