/* Who gets a link, and what a peer that speaks nonsense can do. */
#include <fcntl.h>
#include <inttypes.h>
#include <stdio.h>
#include <sys/resource.h>
#include <sys/socket.h>
#include <sys/un.h>

#include "ranks.h"
#include "shm/layout.h"

#define NOBODY 65534

static void become_nobody(struct rank *me)
{
	if (geteuid())
		skip_ranks("only root can start a process of another user");
	if (me->id)
		check_ok(seteuid(NOBODY));
}

static struct sockaddr_un name_of(struct rank *me, int rank, const char *prefix, socklen_t *size)
{
	struct sockaddr_un name = {.sun_family = AF_UNIX};
	uint64_t identity;

	memcpy(&identity, address_of(me, rank)->bytes + 2, sizeof(identity));
	int length = snprintf(name.sun_path + 1, sizeof(name.sun_path) - 1, "%s%016" PRIx64, prefix,
			      identity);

	*size = (socklen_t)(offsetof(struct sockaddr_un, sun_path) + 1 + (size_t)length);
	return name;
}

static int dial(struct rank *me, int rank)
{
	int fd = socket(AF_UNIX, SOCK_SEQPACKET, 0);
	socklen_t size;
	struct sockaddr_un name = name_of(me, rank, "weft2-", &size);

	check_ok(connect(fd, (struct sockaddr *)&name, size));
	return fd;
}

static void await_log(struct rank *me, const char *part)
{
	while (!strstr(me->log, part))
		pump(me, 1);
}

RANKS_TEST(another_user_is_refused_in_both_directions, .before_open = become_nobody)
{
	struct op op;
	char byte;

	post_send(me, &op, (struct weft_msg){.peer = me->other}, NULL, 0);
	check_equal(await(me, &op), -EHOSTUNREACH);
	check_mentions(info_of(me, me->other).reasons, "belongs to user");
	/* A caller that skips its own check of the user is turned away too. */
	if (me->id) {
		int fd = dial(me, 0);

		check_equal(recv(fd, &byte, 1, 0), 1);
		check_equal(byte, EACCES);
		close(fd);
		check_ok(seteuid(0));
	} else {
		await_log(me, "belongs to user 65534");
	}
}

RANKS_TEST(a_hello_of_another_version_is_refused)
{
	struct weft_shm_packet future = {.magic = WEFT_SHM_MAGIC, .version = WEFT_SHM_VERSION + 1};
	char goodbye;

	if (!me->id) {
		await_log(me, "layout version 3, and we have 2");
		return;
	}
	int fd = dial(me, 0);

	check_equal(send(fd, &future, sizeof(future), 0), sizeof(future));
	while (recv(fd, &goodbye, 1, 0) < 0)
		check_equal(errno, ECONNRESET);
	check_equal(goodbye, EPROTONOSUPPORT);
	close(fd);
}

RANKS_TEST(a_peer_of_version_1_is_named_as_such)
{
	struct op op;

	if (!me->id) {
		barrier_without_progress(me);
		post_recv(me, &op, (struct weft_msg){.peer = me->other}, NULL, 0);
		check_equal(await(me, &op), -EHOSTUNREACH);
		check_mentions(info_of(me, me->other).reasons, "layout version 1, and we have 2");
		return;
	}
	int listener = socket(AF_UNIX, SOCK_SEQPACKET, 0);
	socklen_t size;
	struct sockaddr_un name = name_of(me, 1, "weft-", &size);

	check_ok(close_endpoint(me, 0));
	check_ok(bind(listener, (struct sockaddr *)&name, size));
	check_ok(listen(listener, 1));
	barrier_without_progress(me);
	int fd = accept(listener, NULL, NULL);

	check_equal(recv(fd, &op, sizeof(op), 0), 0);
	close(fd);
	close(listener);
}

RANKS_TEST(a_silent_caller_is_dropped_after_connect_timeout, .settings = "connect_timeout=20ms")
{
	int fd = dial(me, me->id);
	char goodbye;

	await_log(me, "did not finish its handshake in time");
	check_equal(recv(fd, &goodbye, 1, 0), 1);
	check_equal(goodbye, ETIMEDOUT);
	close(fd);
}

RANKS_TEST(silent_and_senseless_callers_do_not_disturb_traffic)
{
	struct weft_shm_packet bare = {WEFT_SHM_MAGIC, WEFT_SHM_VERSION, .from = 1};
	int silent = dial(me, !me->id), senseless = dial(me, !me->id), empty = dial(me, !me->id);

	check_equal(send(senseless, "GET / HTTP/1.0", 14, 0), 14);
	check_equal(send(empty, &bare, sizeof(bare), 0), sizeof(bare));
	shake_hands(me);
	await_log(me, "not a hello");
	await_log(me, "malformed");
	close(silent);
	close(senseless);
	close(empty);
}

RANKS_TEST(a_receiver_out_of_descriptors_loses_nothing)
{
	struct rlimit limit = {128, 128};
	int taken[128], count = 0;

	if (me->id) {
		barrier_without_progress(me);
		send_pattern(me, me->other, SMALL, 1);
		barrier_without_progress(me);
		return;
	}
	pump(me, 0);
	check_ok(setrlimit(RLIMIT_NOFILE, &limit));
	while ((taken[count] = open("/dev/null", O_RDONLY)) >= 0)
		count++;
	barrier_without_progress(me);
	barrier_without_progress(me);
	await_log(me, "ulimit -n");
	/* One at a time, so that each step of the handshake meets the limit. */
	while (count && !stats_of(me).unexpected_messages) {
		close(taken[--count]);
		settle(me);
	}
	receive_pattern(me, me->other, SMALL, 1);
	while (count)
		close(taken[--count]);
}

RANKS_TEST(silent_callers_leave_a_descriptor_for_a_hello_and_then_make_way,
	   .settings = "connect_timeout=1000s")
{
	rlim_t limit = (rlim_t)open_descriptors() + 6;
	int silent[12] = {0};

	for (size_t i = 0; me->id && i < COUNT(silent); i++)
		silent[i] = dial(me, 0);
	barrier_without_progress(me);
	if (me->id) {
		barrier_without_progress(me);
		send_pattern(me, me->other, 8, 1);
		barrier_without_progress(me);
		for (size_t i = 0; i < COUNT(silent); i++)
			close(silent[i]);
		return;
	}
	check_ok(setrlimit(RLIMIT_NOFILE, &(struct rlimit){limit, limit}));
	await_log(me, "ulimit -n");
	check_ok(close(dup(0)));
	barrier_without_progress(me);
	receive_pattern(me, WEFT_PEER_ANY, 8, 1);
	barrier_without_progress(me);
}

/* Fills both directions' cells with rubbish that counts as published. */
static void scribble_on_segments(uint64_t seed)
{
	FILE *maps = fopen("/proc/self/maps", "r");
	char line[512];

	check(maps);
	while (fgets(line, sizeof(line), maps)) {
		struct weft_shm_segment *segment;

		if (!strstr(line, "weft-link") || sscanf(line, "%p", (void **)&segment) != 1)
			continue;
		for (uint32_t at = 0; at < WEFT_SHM_CELLS; at++) {
			struct weft_shm_cell *cell = &segment->cells[at];
			uint64_t kind = random_below(&seed, 6);

			fill_pattern(cell->payload, sizeof(cell->payload),
				     random_below(&seed, UINT32_MAX));
			cell->word =
				WEFT_SHM_WORD(at, kind < 4 ? kind : WEFT_SHM_CHUNK + kind - 4,
					      random_below(&seed, 256), random_below(&seed, 256));
		}
	}
	fclose(maps);
}

RANKS_TEST(malformed_cells_fail_that_peer_only, .ranks = 3, .may_die = 1 << 1)
{
	struct op op = {0};

	shake_hands(me);
	if (!me->id)
		post_recv(me, &op, (struct weft_msg){.peer = me->other, .tag = 77}, NULL, 0);
	barrier_without_progress(me);
	if (me->id == 1) {
		scribble_on_segments(test_seed());
		barrier_without_progress(me);
		barrier_without_progress(me);
		kill_rank(me, 1);
	}
	barrier_without_progress(me);
	if (!me->id) {
		check_equal(await(me, &op), -EPROTO);
		check_mentions(me->log, "broke the protocol; shm: it ");
	}
	barrier(me);
	me->id ? send_pattern(me, me->other, LARGE, 1)
	       : (void)receive_pattern(me, me->peers[2], LARGE, 1);
}

static void open_tcp_too(struct rank *me)
{
	add_setting(me, "transports=shm,tcp");
}

RANKS_TEST(a_peer_that_has_sent_and_gone_is_not_looked_for_on_tcp, .before_open = open_tcp_too)
{
	if (me->id) {
		send_pattern(me, me->other, 8, 1);
		check_ok(close_endpoint(me, -1));
	}
	barrier_without_progress(me);
	if (!me->id)
		check_text(receive_pattern(me, me->other, 8, 1).protocol, "shm-inline");
}

RANKS_TEST(another_caller_does_not_keep_a_peer_from_tcp, .ranks = 3, .before_open = open_tcp_too)
{
	struct op op;

	if (me->id == 1)
		send_pattern(me, me->other, 8, 1);
	if (me->id == 2)
		check_ok(close_endpoint(me, -1));
	barrier_without_progress(me);
	if (me->id)
		return;
	post_send(me, &op, (struct weft_msg){.peer = me->peers[2]}, NULL, 0);
	check_equal(await(me, &op), -EHOSTUNREACH);
	check_mentions(info_of(me, me->peers[2]).reasons, "tcp 127.0.0.1");
}
