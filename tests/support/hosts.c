#include "hosts.h"

#include <fcntl.h>
#include <grp.h>
#include <sched.h>
#include <signal.h>
#include <spawn.h>
#include <stdio.h>
#include <sys/mount.h>
#include <sys/prctl.h>
#include <sys/wait.h>

bool shell(const char *format, ...)
{
	char command[512] = "PATH=$PATH:/usr/sbin:/sbin; set -e; ";
	char *arguments[] = {"sh", "-c", command, NULL};
	va_list values;
	pid_t child;
	int status;

	va_start(values, format);
	vsnprintf(command + strlen(command), sizeof(command) - strlen(command), format, values);
	va_end(values);
	return !posix_spawnp(&child, "sh", NULL, NULL, arguments, environ) &&
	       waitpid(child, &status, 0) == child && !status;
}

static bool write_file(const char *path, const char *text)
{
	int fd = open(path, O_WRONLY | O_CLOEXEC);
	bool written = fd >= 0 && write(fd, text, strlen(text)) > 0;

	if (fd >= 0)
		close(fd);
	return written;
}

static bool become_root_of_a_user_namespace(void)
{
	char user[32], group[32];

	snprintf(user, sizeof(user), "0 %u 1", geteuid());
	snprintf(group, sizeof(group), "0 %u 1", getegid());
	return !unshare(CLONE_NEWUSER) && write_file("/proc/self/setgroups", "deny") &&
	       write_file("/proc/self/uid_map", user) && write_file("/proc/self/gid_map", group);
}

void join_namespace(pid_t pid, const char *kind)
{
	char path[64];

	snprintf(path, sizeof(path), "/proc/%d/ns/%s", pid, kind);
	int fd = open(path, O_RDONLY | O_CLOEXEC);

	check_ok(setns(fd, 0));
	close(fd);
}

void gain_right_to_make_hosts(struct rank *me)
{
	if (!geteuid())
		return;
	if (agree(me, me->id || become_root_of_a_user_namespace()) && me->id)
		join_namespace(pid_of(me, 0), "user");
	barrier_without_progress(me);
}

void need_other_users(void)
{
	if (!shell("grep -q 4294967295 /proc/self/uid_map") || geteuid())
		skip_ranks("only root can start a process of another user");
}

void become(uid_t user, gid_t group)
{
	check_ok(setgroups(0, NULL) || setresgid(group, group, group) ||
		 setresuid(user, user, user));
	check_ok(prctl(PR_SET_DUMPABLE, 1));
	prctl(PR_SET_PDEATHSIG, SIGKILL);
}

void make_common_host(void)
{
	if (geteuid())
		become_root_of_a_user_namespace();
	if (!unshare(CLONE_NEWNET) && shell("ip link set lo up"))
		return;
	check(!getenv("CI"));
	puts("skipped: network namespaces need iproute2, and root or a user namespace");
	skip();
}

void make_host(struct rank *me)
{
	gain_right_to_make_hosts(me);
	if (unshare(CLONE_NEWNET) || !shell("ip link set lo up; nft add table inet faults")) {
		check(!getenv("CI"));
		skip_ranks(
			"network namespaces need iproute2, nftables, and root or a user namespace");
	}
	check(shell("nft add chain inet faults in '{ type filter hook input priority 0; }'"));
	add_setting(me, "transports=auto; tcp_interfaces=auto");
}

void join_hosts(struct rank *me)
{
	barrier_without_progress(me);
	if (!me->id)
		check(shell("ip link add wire type veth peer name wire netns %d", pid_of(me, 1)));
	barrier_without_progress(me);
	check(shell(
		"ip addr add 10.7.0.%1$d/24 dev wire; ip addr add fd07::%1$d/64 dev wire nodad; "
		"ip link set wire up",
		me->id + 1));
}

void two_hosts(struct rank *me)
{
	make_host(me);
	join_hosts(me);
}

void two_hosts_on_path(struct rank *me, struct path_shape shape)
{
	make_host(me);
	if (access("/dev/net/tun", R_OK | W_OK)) {
		check(!getenv("CI"));
		skip_ranks("an emulated path needs /dev/net/tun");
	}
	barrier_without_progress(me);
	if (!me->id)
		check(path_start(pid_of(me, 1), shape) > 0);
	me->holds_path = true;
	barrier_without_progress(me);
}

void make_mounts_private(void)
{
	check_ok(unshare(CLONE_NEWNS));
	check_ok(mount("none", "/", "none", MS_REC | MS_PRIVATE, NULL));
}

void drop_packets(const char *which)
{
	check(shell("nft add rule inet faults in %s drop", which));
}
