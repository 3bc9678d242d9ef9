#include "shm/socket.h"

#include <fcntl.h>
#include <inttypes.h>
#include <poll.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/socket.h>
#include <sys/stat.h>
#include <sys/un.h>
#include <unistd.h>

#define NUDGE_SIZE 1
#define NUDGES_PER_CALL 16

#define PREFIX_OF_VERSION_1 "weft-"

/* The kernel gives the initial user namespace this inode on every host. */
#define FIRST_USER_NAMESPACE 0xeffffffd
#define USUAL_OVERFLOW_UID "65534"

#define PASSED_AT_ONCE 192

union control {
	struct cmsghdr header;
	char space[CMSG_SPACE(WEFT_SHM_FDS_MAX * sizeof(int))];
};

/* An abstract name leaves no file, and reaches only the same network namespace. */
static socklen_t name_for(const char *prefix, uint64_t identity, struct sockaddr_un *name)
{
	*name = (struct sockaddr_un){.sun_family = AF_UNIX};
	int length = snprintf(name->sun_path + 1, sizeof(name->sun_path) - 1, "%s%016" PRIx64,
			      prefix, identity);

	return (socklen_t)(offsetof(struct sockaddr_un, sun_path) + 1 + (size_t)length);
}

int weft_shm_socket_open(void)
{
	int fd = WEFT_FD_OPEN(socket(AF_UNIX, SOCK_SEQPACKET | SOCK_NONBLOCK | SOCK_CLOEXEC, 0));

	return fd < 0 ? weft_fail_errno("socket") : fd;
}

int weft_shm_socket_listen(uint64_t identity)
{
	struct sockaddr_un name;
	socklen_t size = name_for(WEFT_SHM_SOCKET_PREFIX, identity, &name);
	int fd = weft_shm_socket_open();

	if (fd < 0 || (!bind(fd, (struct sockaddr *)&name, size) && !listen(fd, INT_MAX)))
		return fd;
	int err = weft_fail_errno("listening on a Unix socket");

	weft_fd_close(&fd);
	return err;
}

static int connect_to(int fd, const char *prefix, uint64_t identity)
{
	struct sockaddr_un name;
	socklen_t size = name_for(prefix, identity, &name);

	return connect(fd, (struct sockaddr *)&name, size);
}

int weft_shm_socket_dial(int fd, const struct weft_shm_directory *directory, uint64_t identity)
{
	if (!connect_to(fd, WEFT_SHM_SOCKET_PREFIX, identity))
		return 0;
	if (errno == ECONNREFUSED && directory->fd >= 0 &&
	    !weft_shm_directory_connect(directory, fd, identity))
		return 0;
	if (errno == EACCES)
		return weft_fail(-EACCES, "we may not use its socket: it belongs to another user "
					  "(run both as one user)");
	if (errno != ECONNREFUSED)
		return weft_fail_errno("connect");
	/* Probing is harmless: version 1 ignores a caller that hangs up without a hello. */
	if (!connect_to(fd, PREFIX_OF_VERSION_1, identity))
		return weft_fail(-EPROTONOSUPPORT,
				 "it has shm layout version 1, and we have %u (update its weft)",
				 WEFT_SHM_VERSION);
	return weft_fail(-ECONNREFUSED,
			 "nothing listens in this network namespace%s: it has ended, is on another "
			 "host, or is in another container (give both the same WEFT_SHM_DIRECTORY)",
			 directory->fd < 0 ? "" : " or in shm_directory");
}

bool weft_shm_in_first_user_namespace(void)
{
	struct stat status;

	return !stat("/proc/self/ns/user", &status) && status.st_ino == FIRST_USER_NAMESPACE;
}

/* What every user that our namespace does not map appears as. */
static uid_t overflow_uid(void)
{
	int fd = WEFT_FD_OPEN(open("/proc/sys/kernel/overflowuid", O_RDONLY | O_CLOEXEC));
	char text[16] = "";
	bool known = fd >= 0 && read(fd, text, sizeof(text) - 1) > 0;

	weft_fd_close(&fd);
	return (uid_t)strtoul(known ? text : USUAL_OVERFLOW_UID, NULL, 10);
}

static int fail_as_foreign(uid_t theirs, uid_t ours)
{
	return weft_fail(-EACCES, "it belongs to user %u, and we to user %u (run both as one user)",
			 theirs, ours);
}

/* A socket that is not connected has no peer, and Linux then gives the pid 0. */
int weft_shm_kernel_hides_peers(void)
{
	struct ucred peer = {0};
	socklen_t size = sizeof(peer);
	int fd = weft_shm_socket_open();

	if (fd < 0)
		return fd;
	bool hides = !getsockopt(fd, SOL_SOCKET, SO_PEERCRED, &peer, &size) && peer.pid;

	weft_fd_close(&fd);
	return hides;
}

int weft_shm_inbox_vouch(const struct weft_shm_inbox *inbox)
{
	struct stat file;

	if (inbox->fds[0] < 0)
		return weft_fail(
			-EACCES,
			"this kernel does not tell its user, and it sent no file that does");
	if (fstat(inbox->fds[0], &file))
		return weft_fail_errno("fstat");
	return file.st_uid == geteuid() ? 0 : fail_as_foreign(file.st_uid, geteuid());
}

int weft_shm_socket_vouch(int fd, uid_t user, pid_t *pid)
{
	struct ucred peer;
	socklen_t size = sizeof(peer);

	if (getsockopt(fd, SOL_SOCKET, SO_PEERCRED, &peer, &size))
		return weft_fail_errno("SO_PEERCRED");
	if (peer.uid != user)
		return fail_as_foreign(peer.uid, user);
	if (!weft_shm_in_first_user_namespace() && user == overflow_uid())
		return weft_fail(-EACCES,
				 "it appears as user %u, as does any that this user namespace does "
				 "not map (map our user in it)",
				 user);
	*pid = peer.pid;
	return 0;
}

bool weft_shm_socket_has_hung_up(int fd)
{
	return poll(&(struct pollfd){.fd = fd}, 1, 0) > 0;
}

int weft_shm_socket_send(int fd, const struct weft_shm_packet *packet, const int *fds, size_t count)
{
	struct msghdr message = {.msg_iov = &(struct iovec){(void *)packet, sizeof(*packet)},
				 .msg_iovlen = 1};
	union control control = {0};

	if (count) {
		control.header.cmsg_len = CMSG_LEN(count * sizeof(*fds));
		control.header.cmsg_level = SOL_SOCKET;
		control.header.cmsg_type = SCM_RIGHTS;
		memcpy(CMSG_DATA(&control.header), fds, count * sizeof(*fds));
		message.msg_control = &control;
		message.msg_controllen = CMSG_SPACE(count * sizeof(*fds));
	}
	return sendmsg(fd, &message, MSG_NOSIGNAL) < 0 ? weft_fail_errno("sending to a local peer")
						       : 0;
}

/* The kernel has no call that tells how many a user has in flight, so this tries them out. */
bool weft_shm_could_pass(int fd, size_t count)
{
	_Alignas(struct cmsghdr) char control[CMSG_SPACE(PASSED_AT_ONCE * sizeof(fd))] = {0};
	struct msghdr message = {NULL, 0, &(struct iovec){"", 1}, 1, control, sizeof(control), 0};
	struct cmsghdr *header = CMSG_FIRSTHDR(&message);
	int ends[2];

	*header = (struct cmsghdr){CMSG_LEN(PASSED_AT_ONCE * sizeof(fd)), SOL_SOCKET, SCM_RIGHTS};
	for (size_t i = 0; i < PASSED_AT_ONCE; i++)
		memcpy(CMSG_DATA(header) + i * sizeof(fd), &fd, sizeof(fd));
	weft_standard_fds_reserve();
	weft_fork_lock();
	bool opened = !socketpair(AF_UNIX, SOCK_SEQPACKET | SOCK_NONBLOCK | SOCK_CLOEXEC, 0, ends);
	bool passed = opened;

	/* A send is refused only if the limit was passed before it, so one more follows the last.
	 */
	for (size_t sent = 0; passed && sent <= count; sent += PASSED_AT_ONCE)
		passed = sendmsg(ends[0], &message, MSG_NOSIGNAL) > 0;
	for (int i = 0; opened && i < 2; i++)
		close(ends[i]);
	weft_fork_unlock();
	weft_standard_fds_release();
	return passed;
}

/* Returns the packet's real size. *@cut says that not all of its descriptors could be had. */
static ssize_t peek(int fd, struct weft_shm_inbox *inbox, bool *cut)
{
	union control control = {0};
	struct msghdr message = {
		.msg_iov = &(struct iovec){&inbox->packet, sizeof(inbox->packet)},
		.msg_iovlen = 1,
		.msg_control = &control,
		.msg_controllen = CMSG_LEN(sizeof(inbox->fds)),
	};

	*inbox = (struct weft_shm_inbox){.fds = {-1, -1}, .nudged = inbox->nudged};
	weft_standard_fds_reserve();
	weft_fork_lock();
	ssize_t size = recvmsg(fd, &message, MSG_PEEK | MSG_TRUNC | MSG_CMSG_CLOEXEC);

	*cut = message.msg_flags & MSG_CTRUNC;
	if (size >= 0 && message.msg_controllen && control.header.cmsg_type == SCM_RIGHTS)
		inbox->count = (control.header.cmsg_len - CMSG_LEN(0)) / sizeof(int);
	memcpy(inbox->fds, CMSG_DATA(&control.header), inbox->count * sizeof(int));
	for (size_t i = 0; i < inbox->count; i++)
		inbox->fds[i] = weft_fd_track(inbox->fds[i]);
	weft_fork_unlock();
	weft_standard_fds_release();
	return size;
}

static int check(const struct weft_shm_inbox *inbox, size_t size, bool cut)
{
	const struct weft_shm_packet *packet = &inbox->packet;

	if (packet->magic != WEFT_SHM_MAGIC)
		return weft_fail(-EPROTO, "what it sent is not a hello");
	if (packet->version != WEFT_SHM_VERSION)
		return weft_fail(
			-EPROTONOSUPPORT,
			"it has shm layout version %u, and we have %u (update the older weft)",
			packet->version, WEFT_SHM_VERSION);
	if ((cut && inbox->count == WEFT_SHM_FDS_MAX) || size != sizeof(*packet) || !packet->from ||
	    !packet->serial || packet->kind >= WEFT_SHM_PACKET_KINDS ||
	    packet->bell_group >= WEFT_SHM_BELL_GROUPS)
		return weft_fail(-EPROTO, "its hello is malformed");
	if (cut)
		return weft_fail(-EMFILE, "no descriptors are left for a peer (raise ulimit -n)");
	for (size_t i = 0; i < inbox->count; i++)
		if (inbox->fds[i] < 0)
			return weft_fail_memory();
	return 0;
}

int weft_shm_socket_peek(int fd, struct weft_shm_inbox *inbox)
{
	inbox->nudged = false;
	for (int i = 0; i < NUDGES_PER_CALL; i++) {
		bool cut;
		ssize_t size = peek(fd, inbox, &cut);

		if (size > NUDGE_SIZE)
			return check(inbox, (size_t)size, cut);
		/* A reset is reported once, ahead of what the peer sent before it went. */
		if (size < 0 && errno != ECONNRESET)
			return weft_fail_errno("receiving a hello");
		weft_shm_inbox_close(inbox);
		inbox->goodbye = size > 0 ? (uint8_t)inbox->packet.magic : 0;
		if (!size || inbox->goodbye)
			return weft_fail_plain(-EPIPE, "it closed its socket");
		inbox->nudged |= size > 0;
		if (size > 0)
			weft_shm_socket_consume(fd);
	}
	return weft_fail_plain(-EAGAIN, "no hello has come");
}

void weft_shm_socket_consume(int fd)
{
	char unused;

	if (recv(fd, &unused, sizeof(unused), 0) < 0 && errno == ECONNRESET)
		recv(fd, &unused, sizeof(unused), 0);
}

void weft_shm_inbox_close(struct weft_shm_inbox *inbox)
{
	for (int i = 0; i < WEFT_SHM_FDS_MAX; i++)
		weft_fd_close(&inbox->fds[i]);
}

void weft_shm_socket_say(int fd, int byte)
{
	send(fd, &(uint8_t){(uint8_t)byte}, NUDGE_SIZE, MSG_NOSIGNAL);
}

void weft_shm_socket_close(struct weft_reactor *reactor, struct weft_watch *watch, int goodbye)
{
	if (watch->fd >= 0 && goodbye)
		weft_shm_socket_say(watch->fd, goodbye);
	weft_watch_close_socket(reactor, watch);
}
