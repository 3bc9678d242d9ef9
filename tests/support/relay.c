#include "relay.h"

#include <netinet/in.h>
#include <netinet/tcp.h>
#include <poll.h>
#include <pthread.h>
#include <stdio.h>
#include <sys/eventfd.h>

#define ADDRESS_PORT 44
#define ENDS_MAX 128

/* Connection n has the ends 2n, towards the caller, and 2n + 1. */
static struct {
	struct relay_plan plan;
	pthread_t thread;
	struct pollfd polled[2 + ENDS_MAX]; /* The stop, the listener, and the ends. */
	struct record {
		FILE *stream;
		char *bytes;
		size_t size;
	} records[ENDS_MAX];
	int end_count;
} relay;

static struct pollfd *const stop = relay.polled, *const listener = relay.polled + 1,
			    *const ends = relay.polled + 2;

static struct sockaddr_in loopback(int port)
{
	return (struct sockaddr_in){AF_INET, htons((uint16_t)port), {htonl(INADDR_LOOPBACK)}};
}

static int open_socket(void)
{
	int fd = socket(AF_INET, SOCK_STREAM, 0);

	check_ok(setsockopt(fd, IPPROTO_TCP, TCP_NODELAY, &(int){1}, sizeof(int)));
	check_ok(setsockopt(fd, SOL_SOCKET, SO_REUSEADDR, &(int){1}, sizeof(int)));
	return fd;
}

static void cut(int end)
{
	for (int i = end & ~1; i <= (end | 1); i++) {
		if (ends[i].fd >= 0)
			close(ends[i].fd);
		ends[i].fd = -1;
	}
}

static void connect_onwards(int end)
{
	struct sockaddr_in place =
		loopback(relay.plan.ports[relay.plan.ports[1] ? end / 2 % 2 : 0]);

	ends[end | 1].fd = open_socket();
	if (connect(ends[end | 1].fd, (struct sockaddr *)&place, sizeof(place)))
		cut(end);
}

static void take_caller(void)
{
	int end = relay.end_count;

	check(end < ENDS_MAX);
	for (; relay.end_count < end + 2; relay.end_count++) {
		struct record *record = &relay.records[relay.end_count];

		record->stream = open_memstream(&record->bytes, &record->size);
		check(record->stream && !fflush(record->stream));
		ends[relay.end_count] = (struct pollfd){-1, POLLIN};
	}
	ends[end].fd = accept(listener->fd, NULL, NULL);
	if (end / 2 < relay.plan.refusals)
		cut(end);
	else if (!relay.plan.waits_for_caller)
		connect_onwards(end);
}

/* Returns false once the connection has ended. */
static bool pass_on(int end)
{
	static uint8_t bytes[64 * KIB];
	struct record *record = &relay.records[end];
	ssize_t size = recv(ends[end].fd, bytes, sizeof(bytes), 0);
	struct passage passage = {end / 2, !(end & 1), record->size, bytes, (size_t)size};

	if (size <= 0)
		return false;
	check(fwrite(bytes, passage.size, 1, record->stream) && !fflush(record->stream));
	if (ends[end ^ 1].fd < 0)
		connect_onwards(end);
	if (relay.plan.tamper && !relay.plan.tamper(&passage))
		return false;
	/* If this fails, what the other end sent before it closed is still to be passed back. */
	send(ends[end ^ 1].fd, bytes, passage.size, MSG_NOSIGNAL);
	return true;
}

static void *run(void *unused)
{
	while (!stop->revents) {
		if (poll(relay.polled, 2 + (nfds_t)relay.end_count, -1) < 0)
			continue;
		for (int end = 0; end < relay.end_count; end++)
			if (ends[end].fd >= 0 && ends[end].revents && !pass_on(end))
				cut(end);
		if (listener->revents)
			take_caller();
	}
	return unused;
}

void relay_start(struct relay_plan plan)
{
	struct sockaddr_in place = loopback(RELAY_PORT);

	while (relay.end_count)
		free(relay.records[--relay.end_count].bytes);
	relay.plan = plan;
	*stop = (struct pollfd){eventfd(0, 0), POLLIN};
	*listener = (struct pollfd){open_socket(), POLLIN};
	check_ok(bind(listener->fd, (struct sockaddr *)&place, sizeof(place)));
	check_ok(listen(listener->fd, ENDS_MAX));
	check_ok(pthread_create(&relay.thread, NULL, run, NULL));
}

void relay_stop(void)
{
	check_ok(eventfd_write(stop->fd, 1));
	check_ok(pthread_join(relay.thread, NULL));
	close(stop->fd);
	close(listener->fd);
	for (int end = 0; end < relay.end_count; end++) {
		cut(end);
		check_ok(fclose(relay.records[end].stream));
	}
}

int relay_connections(void)
{
	return relay.end_count / 2;
}

int relay_busy_connections(size_t size)
{
	int count = 0;

	for (int end = 0; end < relay.end_count; end += 2)
		count += relay.records[end].size >= size || relay.records[end + 1].size >= size;
	return count;
}

bool relay_saw(const void *bytes, size_t size)
{
	for (int end = 0; end < relay.end_count; end++)
		if (memmem(relay.records[end].bytes, relay.records[end].size, bytes, size))
			return true;
	return false;
}

int port_in(const struct weft_address *address)
{
	return address->bytes[ADDRESS_PORT] | address->bytes[ADDRESS_PORT + 1] << 8;
}

struct weft_address through_relay(struct weft_address address)
{
	address.bytes[ADDRESS_PORT] = RELAY_PORT & 0xff;
	address.bytes[ADDRESS_PORT + 1] = RELAY_PORT >> 8;
	seal_address(&address);
	return address;
}
