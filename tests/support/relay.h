/* A proxy on loopback that records all that it carries. It runs on a thread of its own. */
#ifndef TESTS_RELAY_H
#define TESTS_RELAY_H

#include "hosts.h"

#define RELAY_PORT 5000
#define RELAY_NAME "127.0.0.1:5000"

/* Bytes on their way through the relay. */
struct passage {
	int connection; /* Counted from 0. */
	bool to_listener;
	size_t offset; /* In their direction of the connection. */
	uint8_t *bytes;
	size_t size;
};

struct relay_plan {
	int ports[2];          /* Of the listeners. With two, it takes them in turn. */
	bool waits_for_caller; /* It connects onwards only once the caller has spoken. */
	int refusals;          /* It accepts and closes this many connections first. */
	/* May change the bytes. False closes the connection instead. */
	bool (*tamper)(struct passage *passage);
};

/* One runs at a time. */
void relay_start(struct relay_plan plan);
void relay_stop(void);

/* These tell of the last one, once it has stopped. */
int relay_connections(void);
/* How many connections carried at least @size bytes in one direction. */
int relay_busy_connections(size_t size);
bool relay_saw(const void *bytes, size_t size);

/* A loopback address's port, and the same address as reached through the relay. */
int port_in(const struct weft_address *address);
struct weft_address through_relay(struct weft_address address);

#endif
