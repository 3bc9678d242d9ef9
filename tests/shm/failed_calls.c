/* Kernels that lack a call, or answer it wrongly. All of this is emulated. */
#include <inttypes.h>
#include <seccomp.h>
#include <signal.h>
#include <stdio.h>
#include <sys/socket.h>
#include <sys/syscall.h>
#include <sys/un.h>

#include "access.h"
#include "hosts.h"
#include "shm/layout.h"

#define USER 4711

static bool hides_peers;

/* This stands in front of the C library's, and can give the asker's own ids, as gVisor has done. */
// NOLINTNEXTLINE(readability-inconsistent-declaration-parameter-name)
__attribute__((visibility("default"))) int getsockopt(int fd, int level, int name, void *value,
						      socklen_t *size)
{
	int result = (int)syscall(SYS_getsockopt, fd, level, name, value, size);

	if (!result && hides_peers && level == SOL_SOCKET && name == SO_PEERCRED)
		*(struct ucred *)value = (struct ucred){getpid(), geteuid(), getegid()};
	return result;
}

static void check_carried_by(struct rank *me, const char *transport)
{
	static const size_t sizes[] = {8, 4 * KIB, 64 * KIB, LARGE};

	for (size_t i = 0; i < 2 * COUNT(sizes); i++) {
		if (i % 2 == (size_t)me->id)
			send_pattern(me, me->other, sizes[i / 2], i);
		else
			receive_pattern(me, WEFT_PEER_ANY, sizes[i / 2], i);
	}
	check_text(info_of(me, me->other).transport, transport);
}

static void hide_peers(struct rank *me)
{
	hides_peers = true;
	add_setting(me, "transports=shm,tcp; tcp_interfaces=lo");
}

RANKS_TEST(one_user_shares_memory_where_the_kernel_hides_peers, .before_open = hide_peers)
{
	check_carried_by(me, "shm");
}

static void hide_two_users(struct rank *me)
{
	need_other_users();
	become(USER + (uid_t)me->id, USER + (gid_t)me->id);
	hide_peers(me);
}

RANKS_TEST(two_users_share_no_memory_where_the_kernel_hides_peers, .before_open = hide_two_users)
{
	check_carried_by(me, "tcp");
	if (me->id)
		check_mentions(me->log, "it belongs to user 4711");
}

static uint64_t identity_of(struct rank *me, int rank)
{
	uint64_t identity;

	memcpy(&identity, address_of(me, rank)->bytes + 2, sizeof(identity));
	return identity;
}

/* Sends rank 0 a hello that claims to start a later link, and brings no file. */
static int send_bare_hello(struct rank *me)
{
	struct weft_shm_packet hello = {
		WEFT_SHM_MAGIC,           WEFT_SHM_VERSION,     .from = identity_of(me, 1),
		.to = identity_of(me, 0), .serial = UINT64_MAX, .kind = WEFT_SHM_HELLO};
	struct sockaddr_un name = {.sun_family = AF_UNIX};
	int length = snprintf(name.sun_path + 1, sizeof(name.sun_path) - 1, "weft2-%016" PRIx64,
			      hello.to);
	int fd = socket(AF_UNIX, SOCK_SEQPACKET, 0);

	check_ok(connect(fd, (struct sockaddr *)&name,
			 (socklen_t)(offsetof(struct sockaddr_un, sun_path) + 1 + (size_t)length)));
	check_equal(send(fd, &hello, sizeof(hello), 0), sizeof(hello));
	return fd;
}

RANKS_TEST(a_caller_of_unknown_user_ends_no_link, .before_open = hide_peers)
{
	shake_hands(me);
	int fd = me->id ? send_bare_hello(me) : -1;

	while (!me->id && !strstr(me->log, "does not tell its user"))
		pump(me, 1);
	barrier(me);
	check_equal(me->event_count, 1);
	check_carried_by(me, "shm");
	if (me->id)
		close(fd);
}

static int refusal;

/* The calls that shm can do without. A sanitizer needs the last three. */
static void refuse_optional_calls(struct rank *me)
{
	static const int calls[] = {SYS_ioctl,
				    SYS_shutdown,
				    SYS_socketpair,
				    SYS_getpgid,
				    SYS_process_vm_readv,
				    SYS_process_vm_writev,
#ifndef SANITIZED
				    SYS_madvise,
				    SYS_prlimit64,
				    SYS_prctl
#endif
	};
	scmp_filter_ctx filter = seccomp_init(SCMP_ACT_ALLOW);

	/* io_uring cannot do without madvise(). */
	add_setting(me, "backend=auto");
	if (!geteuid())
		become(USER, USER);
	for (size_t i = 0; i < COUNT(calls); i++)
		check_ok(seccomp_rule_add(filter, SCMP_ACT_ERRNO((unsigned)refusal), calls[i], 0));
	check_ok(seccomp_load(filter));
	seccomp_release(filter);
}

/* Rank 0 has more peers than its share of descriptors in flight, and closes before they read. */
static void send_to_many_and_close(struct rank *me)
{
	for (int rank = 1; rank < me->count; rank++) {
		if (!me->id) {
			send_pattern(me, me->peers[rank], LARGE, 1);
			receive_pattern(me, me->peers[rank], 8, 2);
		} else if (me->id == rank) {
			receive_pattern(me, me->other, LARGE, 1);
			send_pattern(me, me->other, 8, 2);
		}
	}
	barrier_without_progress(me);
	for (int rank = 1; !me->id && rank < me->count; rank++)
		send_pattern(me, me->peers[rank], 4 * KIB, 3);
	if (!me->id)
		check_ok(close_endpoint(me, -1));
	barrier_without_progress(me);
	if (me->id)
		receive_pattern(me, WEFT_PEER_ANY, 4 * KIB, 3);
}

TEST(no_completed_send_is_lost_without_the_optional_calls)
{
	static const int codes[] = {ENOSYS, EPERM, EINVAL, ENOTTY};

	for (size_t i = 0; i < COUNT(codes); i++) {
		refusal = codes[i];
		run_ranks(send_to_many_and_close,
			  (struct plan){.ranks = 10, .before_open = refuse_optional_calls});
	}
}

RANKS_TEST(no_socket_is_swept_where_the_live_look_dead, .ranks = 1)
{
	char directory[] = "/tmp/weft-test-XXXXXX", settings[64];
	struct weft_endpoint_opts opts = {.settings = settings};
	struct rank first = *me, second = *me;

	check(mkdtemp(directory));
	snprintf(settings, sizeof(settings), "shm_directory=%s", directory);
	refuse_system_call(SYS_connect, ECONNREFUSED);
	check_ok(weft_endpoint_open(me->reactor, &opts, &first.endpoint));
	check_ok(weft_endpoint_open(me->reactor, &opts, &second.endpoint));
	check_equal(entries_in(directory), 2 + 2); /* With "." and "..". */
	check_ok(close_endpoint(&first, 0) || close_endpoint(&second, 0));
	check_ok(rmdir(directory));
}
