/* Containers that share nothing but a directory, and the sockets in that directory. */
#include <fcntl.h>
#include <glob.h>
#include <linux/magic.h>
#include <sched.h>
#include <seccomp.h>
#include <signal.h>
#include <stdio.h>
#include <sys/mount.h>
#include <sys/prctl.h>
#include <sys/socket.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <sys/un.h>
#include <sys/vfs.h>
#include <sys/wait.h>

#include "access.h"
#include "hosts.h"

#define USER 4711
#define LONG_NAME "a-volume-with-a-name-as-long-as-those-that-orchestrators-make"

static char directory[64];

/* Each test must leave its directory empty. */
static void run_in_directory(void (*body)(struct rank *me), struct plan plan)
{
	strcpy(directory, "/tmp/weft-test-XXXXXX");
	check(mkdtemp(directory));
	run_ranks(body, plan);
	check_ok(rmdir(directory));
}

#define DIRECTORY_TEST(name, ...)                                                                  \
	static void name##_body(struct rank *me);                                                  \
	TEST(name)                                                                                 \
	{                                                                                          \
		run_in_directory(name##_body, (struct plan){__VA_ARGS__});                         \
	}                                                                                          \
	static void name##_body(struct rank *me)

static int files(void)
{
	return entries_in(directory) - 2; /* "." and ".." */
}

static void use_directory(struct rank *me, const char *path)
{
	char setting[200];

	snprintf(setting, sizeof(setting), "shm_directory=%s", path);
	add_setting(me, setting);
}

/* Returns in a child. The parent ends as that does, or with 9 if the child was killed. */
static void go_on_in_a_child(void)
{
	pid_t child = fork();
	int status;

	if (!child) {
		prctl(PR_SET_PDEATHSIG, SIGKILL);
		alarm(100);
		return;
	}
	check_equal(waitpid(child, &status, 0), child);
	int code = WIFEXITED(status) ? WEXITSTATUS(status) : WTERMSIG(status);

	if (code == SIGKILL && getpid() != 1)
		raise(SIGKILL);
	_exit(code);
}

static void die_at_the_use_of_another_pid(void)
{
	const int calls[] = {SYS_process_vm_readv, SYS_process_vm_writev, SYS_getpgid};
	scmp_filter_ctx filter = seccomp_init(SCMP_ACT_ALLOW);

	for (size_t i = 0; i < COUNT(calls); i++)
		check_ok(seccomp_rule_add(filter, SCMP_ACT_KILL_PROCESS, calls[i], 1,
					  SCMP_A0(SCMP_CMP_NE, (scmp_datum_t)getpid())));
	check_ok(seccomp_load(filter));
	seccomp_release(filter);
}

/* Every container's process is pid 2, so a pid taken from a peer would name the wrong one. */
static void enter_pid_namespace(void)
{
	check_ok(unshare(CLONE_NEWPID | CLONE_NEWIPC));
	go_on_in_a_child();
	check_ok(mount("proc", "/proc", "proc", 0, NULL));
	go_on_in_a_child();
}

static void enter_container_at(struct rank *me, const char *path)
{
	two_hosts(me);
	make_mounts_private();
	check_ok(mount("none", "/mnt", "tmpfs", 0, NULL));
	check(shell("mkdir -p %s", path));
	check_ok(mount(directory, path, "none", MS_BIND, NULL));
	use_directory(me, path);
	enter_pid_namespace();
	die_at_the_use_of_another_pid();
	open_heap(me);
}

static void enter_container(struct rank *me)
{
	enter_container_at(me, me->id ? "/mnt/one" : "/mnt/other");
}

static void check_reached_by(struct rank *me, const char *transport)
{
	shake_hands(me);
	check_text(info_of(me, me->other).transport, transport);
}

static void exchange_every_size(struct rank *me)
{
	size_t sizes[SIZES_MAX], count = interesting_sizes(sizes);

	for (size_t i = 0; i < 2 * count; i++) {
		if (i % 2 == (size_t)me->id)
			send_pattern(me, me->other, sizes[i / 2], i);
		else
			check_mentions(receive_pattern(me, me->other, sizes[i / 2], i).protocol,
				       "shm-");
	}
}

DIRECTORY_TEST(containers_exchange_messages_of_every_size, .before_open = enter_container)
{
	exchange_every_size(me);
	check_equal(info_of(me, me->other).self_copy, 0);
	check_mentions(info_of(me, me->other).reasons, "another pid namespace");
	check_text(me->log, "");
}

static void enter_container_or_stay_outside(struct rank *me)
{
	if (me->id) {
		enter_container(me);
		return;
	}
	two_hosts(me);
	use_directory(me, directory);
}

/* The kernel tells the host the container's pid, and tells the container nothing. */
DIRECTORY_TEST(a_host_and_its_container_exchange_messages_of_every_size,
	       .before_open = enter_container_or_stay_outside)
{
	exchange_every_size(me);
	check_equal(!info_of(me, me->other).self_copy, me->id);
}

static void access_region(struct rank *me, const char *protocol)
{
	struct target target =
		open_target(me, (struct weft_region_opts){.length = LARGE, .flags = READ_WRITE});
	char *source = patterned(LARGE, 1), *copy = blank(LARGE);
	struct op op = {0};
	uint64_t old = 1;

	if (is_initiator(me)) {
		check_ok(write_at(me, &target, 0, &(uint64_t){7}, 8));
		check_ok(weft_fetch_add(me->endpoint, target.peer, 5, &old, target.key, 0, &op));
		check_ok(await(me, &op));
		check_equal(old, 7);
		check_ok(write_at(me, &target, 0, source, LARGE));
		post_read(me, &op, &target, (struct weft_rma){0}, copy, LARGE);
		check_ok(await(me, &op));
		check_mentions(op.done.protocol, protocol);
		check(has_pattern(copy, LARGE, 1));
	}
	barrier(me);
	check(is_initiator(me) || has_pattern(target.memory, LARGE, 1));
	close_target(me, &target);
	free(source);
	free(copy);
}

DIRECTORY_TEST(containers_access_and_map_each_others_memory, .before_open = enter_container)
{
	struct op op;

	check_reached_by(me, "shm");
	access_region(me, "rma-");
	setup.mapped = true;
	access_region(me, "shm-mapped");
	char *buffer = me->id ? blank(LARGE) : region_memory(LARGE);

	if (!me->id)
		fill_pattern(buffer, LARGE, 2);
	me->id ? post_recv(me, &op, (struct weft_msg){.peer = me->other}, buffer, LARGE)
	       : post_send(me, &op, (struct weft_msg){.peer = me->other}, buffer, LARGE);
	check_ok(await(me, &op));
	check_text(op.done.protocol, "shm-ipc");
	check(has_pattern(buffer, LARGE, 2));
	me->id ? free(buffer) : free_region_memory(buffer);
}

static uint64_t sleeps_of(struct rank *me)
{
	struct weft_reactor_info info;

	check_ok(weft_reactor_query(me->reactor, &info));
	return info.sleeps;
}

DIRECTORY_TEST(a_message_wakes_a_sleeping_container, .before_open = enter_container,
	       .settings = "spin=0")
{
	check_reached_by(me, "shm");
	uint64_t before = sleeps_of(me);

	for (uint64_t tag = 0; tag < 20; tag++) {
		if (tag % 2 == (uint64_t)me->id) {
			usleep(5000);
			send_pattern(me, me->other, 8, tag);
		} else {
			receive_pattern(me, me->other, 8, tag);
		}
	}
	check(sleeps_of(me) > before);
}

static int open_another(struct rank *me, const char *settings, struct weft_endpoint **endpoint)
{
	return weft_endpoint_open(me->reactor, &(struct weft_endpoint_opts){.settings = settings},
				  endpoint);
}

static int dead_sockets(void)
{
	int probe = socket(AF_UNIX, SOCK_DGRAM | SOCK_CLOEXEC, 0), count = 0;
	struct sockaddr_un address = {AF_UNIX};
	glob_t found;

	snprintf(address.sun_path, sizeof(address.sun_path), "%s/*", directory);
	check_ok(glob(address.sun_path, 0, NULL, &found));
	for (size_t i = 0; i < found.gl_pathc; i++) {
		snprintf(address.sun_path, sizeof(address.sun_path), "%s", found.gl_pathv[i]);
		count += connect(probe, (struct sockaddr *)&address, sizeof(address)) &&
			 errno == ECONNREFUSED;
	}
	globfree(&found);
	close(probe);
	return count;
}

DIRECTORY_TEST(a_killed_container_is_lost_and_its_socket_does_no_harm_until_it_is_swept,
	       .before_open = enter_container, .may_die = 2)
{
	struct rank again = *me;
	struct op op;

	check_reached_by(me, "shm");
	check_ok(open_another(me, "transports=shm", &again.endpoint));
	post_recv(me, &op, (struct weft_msg){.peer = me->other, .tag = 2}, NULL, 0);
	barrier(me);
	if (me->id) {
		send_pattern(me, me->other, 8, 1);
		raise(SIGKILL);
	}
	check_equal(await(me, &op), -ECONNRESET);
	receive_pattern(me, WEFT_PEER_ANY, 8, 1);
	/* io_uring can keep a dead process's sockets open for a moment. */
	while (dead_sockets() < 2)
		pump(me, 1);
	check_equal(files(), 4);

	again.table = weft_endpoint_table(again.endpoint);
	post_send(&again, &op, (struct weft_msg){.peer = insert_rank(&again, 1)}, NULL, 0);
	check_equal(await(&again, &op), -EHOSTUNREACH);
	check_mentions(info_of(&again, again.other).reasons, "or in shm_directory");
	check_ok(close_endpoint(&again, 0));
	check_equal(files(), 3);
	check_ok(open_another(me, NULL, &again.endpoint));
	check_equal(files(), 2);
}

DIRECTORY_TEST(connecting_by_name_moves_to_shared_memory, .before_open = enter_container,
	       .strangers = 3)
{
	weft_peer_id server;

	if (!me->id) {
		check_equal(weft_endpoint_listen(me->endpoint, ":4000", "key", 0), 4000);
		check_text(receive_pattern(me, WEFT_PEER_ANY, 8, 1).protocol, "shm-inline");
		return;
	}
	check_ok(weft_table_insert_name(me->table, "10.7.0.1:4000", "key", &server));
	send_pattern(me, server, 8, 1);
	check_text(info_of(me, server).transport, "shm");
}

static void enter_container_with_a_long_path(struct rank *me)
{
	enter_container_at(me, "/mnt/" LONG_NAME "/" LONG_NAME);
}

DIRECTORY_TEST(the_path_may_be_longer_than_a_sockets_address,
	       .before_open = enter_container_with_a_long_path)
{
	check_reached_by(me, "shm");
	check_equal(files(), 2);
}

static void name_the_directory_from_inside(struct rank *me)
{
	two_hosts(me);
	check_ok(chdir(directory));
	use_directory(me, ".");
}

DIRECTORY_TEST(a_relative_path_outlasts_a_change_of_directory,
	       .before_open = name_the_directory_from_inside)
{
	check_ok(chdir("/"));
	check_reached_by(me, "shm");
}

static void enter_container_as_a_user(struct rank *me)
{
	need_other_users();
	check_ok(chmod(directory, 01777));
	enter_container(me);
	become(USER, USER);
}

DIRECTORY_TEST(an_ordinary_user_needs_no_more, .before_open = enter_container_as_a_user)
{
	exchange_every_size(me);
}

static void enter_container_as_a_user_of_its_own(struct rank *me)
{
	need_other_users();
	check_ok(chmod(directory, 01777));
	enter_container(me);
	become(USER + (uid_t)me->id, USER + (gid_t)me->id);
}

DIRECTORY_TEST(containers_of_different_users_use_tcp,
	       .before_open = enter_container_as_a_user_of_its_own)
{
	me->id ? send_pattern(me, me->other, 8, 1) : (void)receive_pattern(me, WEFT_PEER_ANY, 8, 1);
	check_reached_by(me, "tcp");
	if (me->id)
		check_mentions(info_of(me, me->other).reasons, "another user");
}

static void give_one_the_setting(struct rank *me)
{
	if (me->id)
		use_directory(me, directory);
}

DIRECTORY_TEST(neighbours_of_which_one_has_the_setting_still_share_memory,
	       .before_open = give_one_the_setting, .ranks = 3)
{
	/* Rank 0 dials one that has it, and is dialled by the other. */
	if (me->id != 1)
		send_pattern(me, me->peers[!me->id], 8, 1);
	if (me->id != 2)
		check_text(receive_pattern(me, WEFT_PEER_ANY, 8, 1).protocol, "shm-inline");
}

static void give_one_host_the_setting(struct rank *me)
{
	two_hosts(me);
	give_one_the_setting(me);
}

DIRECTORY_TEST(containers_of_which_one_has_the_setting_use_tcp,
	       .before_open = give_one_host_the_setting)
{
	check_reached_by(me, "tcp");
}

DIRECTORY_TEST(a_directory_that_cannot_be_used_fails_the_open, .before_open = make_host, .ranks = 1)
{
	struct weft_endpoint *endpoint;

	need_other_users();
	check_ok(chdir(directory));
	check_refused(open_another(me, "shm_directory=missing", &endpoint), -ENOENT,
		      "shm_directory: cannot open \"missing\": No such file");
	check_refused(open_another(me, "shm_directory=/dev/null", &endpoint), -ENOTDIR,
		      "Not a directory");
	check_ok(open_another(me, "shm_directory=missing; transports=tcp", &endpoint));
	check_ok(open_another(me, "shm_directory=OFF", &endpoint));
	check_ok(chmod(".", 0755));
	become(USER, USER);
	check_refused(open_another(me, "shm_directory=.", &endpoint), -EACCES,
		      "cannot make a socket in \".\": Permission denied");
}

static int bound_at(const char *name)
{
	struct sockaddr_un address = {AF_UNIX};
	int fd = socket(AF_UNIX, SOCK_SEQPACKET | SOCK_CLOEXEC, 0);

	snprintf(address.sun_path, sizeof(address.sun_path), "%s", name);
	check_ok(bind(fd, (struct sockaddr *)&address, sizeof(address)));
	return fd;
}

DIRECTORY_TEST(a_sweep_takes_only_our_own_dead_sockets, .before_open = make_host, .ranks = 1)
{
	static const char *const kept[] = {"weft2-0000000000000001",
					   "weft2-0000000000000002.new",
					   "weft2-0000000000000003",
					   "weft2-0000000000000004",
					   "weft2-0000000000000005",
					   "weft2-0000000000000006",
					   "weft2-0000000000000007.bak",
					   "weft2-08",
					   "database.sock"};
	struct rank sweeper = *me;

	need_other_users();
	check_ok(chdir(directory));
	int live[] = {bound_at(kept[0]), bound_at(kept[1]), bound_at(kept[2])};

	check_ok(listen(live[2], 1));
	close(open(kept[3], O_CREAT | O_WRONLY, 0600));
	check_ok(symlink("database.sock", kept[4]));
	for (size_t i = 5; i < COUNT(kept); i++)
		close(bound_at(kept[i]));
	check_ok(chown(kept[5], USER, USER));
	close(bound_at("weft2-00000000000000aa"));
	close(bound_at("weft2-00000000000000bb.new"));

	check_ok(open_another(me, "shm_directory=.", &sweeper.endpoint));
	check_ok(close_endpoint(&sweeper, 0));
	check(!is_readable(live[2], 0));
	for (size_t i = 0; i < COUNT(kept); i++)
		check_ok(unlink(kept[i]));
	for (size_t i = 0; i < COUNT(live); i++)
		close(live[i]);
	check_equal(files(), 0);
}

static bool pretends_nfs;

/* The library's calls come here. */
// NOLINTNEXTLINE(readability-inconsistent-declaration-parameter-name)
int fstatfs(int fd, struct statfs *status)
{
	int result = (int)syscall(SYS_fstatfs, fd, status);

	if (pretends_nfs)
		status->f_type = NFS_SUPER_MAGIC;
	return result;
}

DIRECTORY_TEST(nothing_is_swept_where_other_hosts_may_have_sockets, .before_open = make_host,
	       .ranks = 1)
{
	struct weft_endpoint *endpoint;

	check_ok(chdir(directory));
	close(bound_at("weft2-00000000000000aa"));
	pretends_nfs = true;
	check_ok(open_another(me, "shm_directory=.", &endpoint));
	check_ok(unlink("weft2-00000000000000aa"));
}

static void be_alone_with_the_directory(struct rank *me)
{
	make_host(me);
	use_directory(me, directory);
}

DIRECTORY_TEST(endpoints_that_open_at_once_do_not_sweep_each_other,
	       .before_open = be_alone_with_the_directory, .ranks = 4)
{
	struct weft_endpoint *endpoint;

	for (int i = 0; i < 10; i++)
		check_ok(open_another(me, NULL, &endpoint));
	barrier(me);
	check_equal(files(), 11 * me->count);
	for (int rank = 0; rank < me->count; rank++)
		send_pattern(me, me->peers[rank], 8, 1);
	for (int rank = 0; rank < me->count; rank++)
		receive_pattern(me, me->peers[rank], 8, 1);
}

DIRECTORY_TEST(a_forked_child_leaves_the_socket_to_its_parent,
	       .before_open = be_alone_with_the_directory, .ranks = 1)
{
	pid_t child = fork();
	int status;

	if (!child)
		_exit(weft_reactor_close(me->reactor) != -EBADF);
	check_equal(waitpid(child, &status, 0), child);
	check_equal(status, 0);
	check_equal(files(), 1);
}
