/*
 * A script is a row of steps. Some are calls by the victim, an endpoint like any other. The rest
 * are the doings of an impostor, which writes a transport's format by hand. Any bytes are a script.
 */
#ifndef TESTS_RUBBISH_SCRIPT_H
#define TESTS_RUBBISH_SCRIPT_H

#include <stdio.h>

#include "core/rma/wire.h"
#include "test.h"

#define STEP_BYTES 184
#define STEPS_MAX 64
/* What a step's size is cut down to. */
#define STEP_SIZE_MAX (MIB + 64)

enum verb {
	RECEIVE,
	CLAIM,
	SEND,
	WRITE,
	READ,
	ATOMIC,
	FLUSH,
	CANCEL,     /* The operation `arg`. They count from 0, in the order posted. */
	DEREGISTER, /* The key `arg`. */
	WAIT,       /* For `size` times 100 microseconds. */
	REMOVE,
	CLOSE,
	FRAME,   /* One of core/rma, with a payload of `size` bytes. */
	MESSAGE, /* The same with any flags. */
	WIRE_VERBS
};

/* The `arg` of a post. */
enum manner {
	MAPPABLE = 1 << 0,
	VECTOR = 1 << 1,
	TIMED = 1 << 2,
	DIRECTED = 1 << 3,
	BATCH = 1 << 4,   /* A write or a read has its two buffers as segments, back to front. */
	BORROWED = 1 << 5 /* A receive. A CANCEL releases its view. */
};

struct step {
	uint8_t verb;
	uint8_t arg;
	uint8_t hurried; /* If odd, the victim takes no turn before the next step. */
	uint8_t unused;
	uint32_t size;
	union {
		uint8_t bytes[STEP_BYTES]; /* Zeros follow, where `size` asks for more. */
		struct {
			uint64_t tag; /* Or a key. */
			uint64_t imm; /* Or an address. */
			uint64_t token;
			uint64_t flags;
			uint8_t payload[STEP_BYTES - 32];
		};
	};
};

/* The `arg` of a script's first step, which is otherwise ignored. */
enum option {
	STRANGER = 1 << 0,       /* The victim does not have the impostor's address. */
	BY_NAME = 1 << 1,        /* Or only its name. */
	HIGH_IDENTITY = 1 << 2,  /* That of the impostor is the higher one. */
	SMALL_BUDGET = 1 << 3,   /* For unexpected messages. */
	NO_SINGLE_COPY = 1 << 4, /* Or no RDMA. */
	ENCRYPTED = 1 << 5,      /* The victim requires TLS, if it was built with that. */
};

/* An impostor. */
struct wire {
	const char *transport;
	unsigned verbs;
	/* Before the victim exists. Adds to @address what leads to the impostor. */
	void (*open)(struct weft_address *address);
	void (*act)(const struct step *step);
	/* Frames an eager message, without looking at it. */
	void (*put)(const struct weft_header *header, const void *payload);
	/* Takes what the victim has sent. */
	void (*hear)(void);
	void (*close)(void);
	/* These add honest steps to the script: a call, and an announced message. */
	void (*join)(void);
	void (*announce)(struct weft_header header);
};

extern const struct wire tcp_wire, shm_wire, efa_wire;

/* One script runs at a time. */
extern struct play {
	const struct wire *wire;
	unsigned options;
	uint64_t identity; /* The impostor's. */
	struct weft_address address;
	struct step steps[STEPS_MAX];
	size_t count;
} play;

void script_begin(const struct wire *wire, unsigned options);
/* Adds a step and runs it. */
void script_add(struct step step);
/* Ends with the checks that hold whatever the impostor did. */
void script_end(void);
/* Runs @size bytes as a script, with no verb from @verbs on. If @joined, a call comes first. */
void script_play(const struct wire *wire, unsigned verbs, bool joined, const uint8_t *bytes,
		 size_t size);

#define STEP(...) script_add((struct step){__VA_ARGS__})
/* A step whose bytes are the object that @from points at. */
void script_add_bytes(unsigned verb, unsigned arg, size_t size, const void *from, size_t length);
#define STEP_WITH(verb, arg, size, ...)                                                            \
	script_add_bytes(verb, arg, size, __VA_ARGS__, sizeof(*(__VA_ARGS__)))
void add_request(uint64_t key, uint64_t address, struct weft_request request, size_t data_size);
void add_reply(uint64_t token, struct weft_reply reply, const void *data, size_t data_size);

/* @length bytes from @from, and then zeros up to STEP_SIZE_MAX. It lasts until the next call. */
void *padded(const void *from, size_t length);
/* So that zeros in a step stand for a value that no fuzzer could guess. */
void stamp(void *field, const void *value, size_t size);

/*
 * A script that is written in code, with checks of its own. It is a test, and a fuzzer's seed.
 * With no wire, it is run on each.
 */
struct seed {
	const char *name;
	const struct wire *wire;
	unsigned options;
	void (*write)(void);
	struct seed *next;
};

extern struct seed *seeds;

/* Calls @then after each run, while the steps are still there. */
void seed_run(const struct seed *seed, void (*then)(const struct seed *seed));

#define SEED(name, wire, options)                                                                  \
	static void name##_steps(void);                                                            \
	static struct seed name##_seed = {#name, wire, options, name##_steps};                     \
	__attribute__((constructor)) static void list_##name(void)                                 \
	{                                                                                          \
		name##_seed.next = seeds;                                                          \
		seeds = &name##_seed;                                                              \
	}                                                                                          \
	TEST(name)                                                                                 \
	{                                                                                          \
		seed_run(&name##_seed, NULL);                                                      \
	}                                                                                          \
	static void name##_steps(void)

#endif
