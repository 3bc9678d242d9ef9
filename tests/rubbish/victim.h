/* The endpoint that an impostor talks to, and the promises that must hold for it all the same. */
#ifndef TESTS_RUBBISH_VICTIM_H
#define TESTS_RUBBISH_VICTIM_H

#include "fence.h"
#include "guarded.h"
#include "script.h"

/* Offsets in an address. */
enum {
	ADDRESS_FLAGS = 1,
	ADDRESS_IDENTITY = 2,
	ADDRESS_SECRET = 10,
	ADDRESS_QPN = 42,
	ADDRESS_PORT = 44,
	ADDRESS_IP = 46
};

/* The victim's regions. */
enum key {
	PLAIN_KEY,
	MAPPED_KEY,
	READ_ONLY_KEY,
	COUNTED_KEY,
	KEYS
};

#define REGION_SIZE (40 * KIB)
#define REQUEST_DATA 0x11
#define HANDLER_ID 1
#define LISTENER_KEY "sesame"

struct post {
	struct guarded buffer; /* Freed with the completion. */
	bool pending;
	bool read_only;
	bool multi;
	bool borrows;
	const void *view;
	int status;
	size_t length;
};

extern struct victim {
	struct weft_reactor *reactor;
	struct weft_endpoint *endpoint; /* NULL once it has closed. */
	struct weft_address address;
	bool closing;
	weft_peer_id peer; /* The impostor; WEFT_PEER_ANY until a stranger has called. */
	unsigned arrivals, actives, notices, echoes;
	int lost;          /* What a peer was last lost with. */
	char reasons[512]; /* Why, if it broke the protocol. */
	uint64_t now;
	struct post posts[STEPS_MAX], regions[KEYS];
	size_t post_count;
	struct weft_counter counter;
} victim;

void victim_open(void);
void victim_act(const struct step *step);
/* Makes progress until there is no more to do, or for a bounded while. */
void victim_turn(void);
/* Whatever became of the impostor, the endpoint still serves others. */
void victim_check_health(void);
/* With the impostor gone it closes, every operation has completed once, and all guards stand. */
void victim_close(void);

/* For seeds. The kernel may be slow to pass bytes on, so these wait for what they expect. */
#define expect(condition)                                                                          \
	for (int tries_ = 0; !(condition); tries_++)                                               \
	tries_ < PATIENCE ? victim_wait()                                                          \
			  : test_fail(__FILE__, __LINE__, "%s on %s (%s)", #condition,             \
				      play.wire->transport, victim.reasons)
#define expect_end(post, wanted)                                                                   \
	expect(!victim.posts[post].pending && victim.posts[post].status == (wanted))
#define expect_loss(cause) expect(victim.lost == -EPROTO && strstr(victim.reasons, cause))
#define PATIENCE 10000
void victim_wait(void);
/* What the victim calls one of its operations on the wire. */
uint64_t token_of(size_t post);

/* A seed whose steps lose the peer at once, and make the library allocate nothing. */
#define REFUSED_ON(wire_, name, cause, ...)                                                        \
	SEED(name, wire_, 0)                                                                       \
	{                                                                                          \
		play.wire->join();                                                                 \
		STEP(RECEIVE, DIRECTED, .tag = 99);                                                \
		size_t before = bytes_allocated;                                                   \
                                                                                                   \
		__VA_ARGS__;                                                                       \
		expect_loss(cause);                                                                \
		expect_end(0, -EPROTO);                                                            \
		check_equal(bytes_allocated, before);                                              \
	}

/* No byte of @text could forge a line of a log, or drive a terminal. */
void check_printable(const char *text);

#endif
