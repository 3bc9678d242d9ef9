/* A link's data inside TLS. */
#include <linux/sockios.h>
#include <netinet/in.h>
#include <poll.h>
#include <sys/ioctl.h>
#include <sys/socket.h>

#include "hosts.h"
#include "refusals.h"

#define ENCRYPTED "transports=tcp; encryption=required"

static uint64_t received;

static void take_in_order(struct weft_endpoint *endpoint, const struct weft_completion *view)
{
	(void)endpoint;
	check(has_pattern(view->buffer, view->length, received++));
}

static int inject(struct rank *me, size_t size, uint64_t number)
{
	char buffer[WEFT_INJECT_MAX];

	fill_pattern(buffer, size, number);
	return weft_sendmsg(me->endpoint, &(struct weft_msg){.iov = &(struct iovec){buffer, size},
							     .iov_count = 1,
							     .peer = me->other,
							     .flags = WEFT_ACTIVE | WEFT_INJECT});
}

static void connect_with_handler(struct rank *me)
{
	check_ok(weft_handler_set(me->endpoint, 0, take_in_order, NULL));
	shake_hands(me);
	settle(me);
	barrier_without_progress(me);
}

static void fill_the_socket(struct rank *me, size_t least)
{
	uint64_t random = test_seed(), sent = 0;

	connect_with_handler(me);
	while (me->id &&
	       !inject(me, least + random_below(&random, WEFT_INJECT_MAX + 1 - least), sent))
		*shared_word(me) = ++sent;
	barrier_without_progress(me);
	while (!me->id && received < *shared_word(me))
		check(weft_reactor_wait(me->reactor, -1) > 0);
	barrier_without_progress(me);
	/* The one that was refused has left no trace. */
	shake_hands(me);
	check_equal(received, me->id ? 0 : *shared_word(me));
}

RANKS_TEST(injects_that_fill_the_socket_all_arrive_with_no_further_call, .settings = ENCRYPTED)
{
	fill_the_socket(me, 0);
}

static void without_meminfo(struct rank *me)
{
	(void)me;
	REFUSE_WHERE(SCMP_SYS(getsockopt), ENOPROTOOPT, SCMP_A1(SCMP_CMP_EQ, SOL_SOCKET),
		     SCMP_A2(SCMP_CMP_EQ, SO_MEMINFO));
}

RANKS_TEST(injects_need_no_further_call_where_the_kernel_does_not_tell_of_room,
	   .settings = ENCRYPTED, .before_open = without_meminfo)
{
	fill_the_socket(me, 0);
}

static int the_connection(void)
{
	struct sockaddr_in far = {0};
	int fd = 3;

	while (getpeername(fd, (struct sockaddr *)&far, &(socklen_t){sizeof(far)}) ||
	       far.sin_family != AF_INET)
		check(++fd < 64);
	return fd;
}

/*
 * This socket acts as gVisor's do: its buffer counts bytes, it is writable while one is free, and a
 * write is cut where it ends. It has a quarter of the real one, so that Linux refuses nothing.
 */
static int byte_counter = -1;

static size_t free_bytes(void)
{
	int size, queued;

	check_ok(
		getsockopt(byte_counter, SOL_SOCKET, SO_SNDBUF, &size, &(socklen_t){sizeof(size)}));
	check_ok(ioctl(byte_counter, SIOCOUTQ, &queued));
	return queued < size / 4 ? (size_t)(size / 4 - queued) : 0;
}

/* The library's calls come here too. */
int poll_instead(struct pollfd *fds, nfds_t count, int timeout_ms) __asm__("poll");
ssize_t send_instead(int fd, const void *bytes, size_t size, int flags) __asm__("send");

int poll_instead(struct pollfd *fds, nfds_t count, int timeout_ms)
{
	struct timespec timeout = {timeout_ms / 1000, timeout_ms % 1000 * 1000000L};

	if (count == 1 && fds->fd == byte_counter && fds->events == POLLOUT)
		return free_bytes() > 0;
	return ppoll(fds, count, timeout_ms < 0 ? NULL : &timeout, NULL);
}

ssize_t send_instead(int fd, const void *bytes, size_t size, int flags)
{
	size_t room = fd == byte_counter ? free_bytes() : SIZE_MAX;

	if (room)
		return sendto(fd, bytes, size < room ? size : room, flags, NULL, 0);
	errno = EAGAIN;
	return -1;
}

static void fill_a_socket_that_counts_bytes(struct rank *me)
{
	shake_hands(me);
	byte_counter = the_connection();
	check_ok(setsockopt(byte_counter, SOL_SOCKET, SO_SNDBUF, &(int){64 * KIB}, sizeof(int)));
	/* So that the peer's kernel takes no more later, which would hide a cut. */
	check_ok(setsockopt(byte_counter, SOL_SOCKET, SO_RCVBUF, &(int){32 * KIB}, sizeof(int)));
	fill_the_socket(me, WEFT_INJECT_MAX / 2);
}

TEST(injects_need_no_further_call_where_the_kernel_cuts_writes_at_any_byte)
{
	run_ranks(fill_a_socket_that_counts_bytes,
		  (struct plan){.settings = ENCRYPTED, .before_open = without_meminfo});
	run_ranks(fill_a_socket_that_counts_bytes,
		  (struct plan){.settings = "transports=tcp; encryption=off",
				.before_open = without_meminfo});
}

static void without_segmentation_offload(struct rank *me)
{
	two_hosts(me);
	check(shell("ip link set wire gso_max_segs 1"));
	check(shell("echo 4096 65536 65536 >/proc/sys/net/ipv4/tcp_wmem"));
}

RANKS_TEST(so_do_those_that_the_kernel_cuts_into_segments, .settings = ENCRYPTED,
	   .before_open = without_segmentation_offload)
{
	for (int i = 0; i < 8; i++) {
		received = 0;
		fill_the_socket(me, WEFT_INJECT_MAX / 2);
	}
}

/* Each inject is a record, and a key lasts for 65,536. */
RANKS_TEST(a_link_outlives_its_first_key, .settings = ENCRYPTED)
{
	enum {
		RECORDS = 70000
	};

	connect_with_handler(me);
	for (uint64_t sent = 0; me->id && sent < RECORDS;)
		inject(me, 8, sent) ? pump(me, 0) : (void)sent++;
	while (!me->id && received < RECORDS)
		check(weft_reactor_wait(me->reactor, -1) > 0);
	shake_hands(me);
}

RANKS_TEST(a_damaged_record_fails_the_peer_and_spares_those_before_it, .settings = ENCRYPTED)
{
	static const char record[5 + 32] = {23, 3, 3, 0, 32};
	struct op op;

	connect_with_handler(me);
	post_recv(me, &op, (struct weft_msg){.peer = me->other, .tag = 1}, NULL, 0);
	if (me->id) {
		check_ok(inject(me, 100, 0));
		check_equal(send(the_connection(), record, sizeof(record), 0), sizeof(record));
	}
	barrier_without_progress(me);
	int status = await(me, &op);

	check(status == -EPROTO || (me->id && status == -ECONNRESET));
	if (me->id)
		return;
	check_equal(received, 1);
	check_mentions(info_of(me, me->other).reasons, "TLS: decryption failed");
}
