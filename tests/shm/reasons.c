/* Each way to lose shared memory or single copy, and the cause and remedy that the user is told. */
#include <linux/capability.h>
#include <seccomp.h>
#include <signal.h>
#include <stdio.h>
#include <sys/mount.h>
#include <sys/prctl.h>
#include <sys/syscall.h>

#include "access.h"
#include "hosts.h"

#define USER 4711
#define SCOPE "/proc/sys/kernel/yama/ptrace_scope"

/* The reason ends with its remedy, so none of it has been cut off. */
static void check_told(const char *text, const char *cause, const char *remedy)
{
	check_mentions(text, cause);
	check_mentions(text, remedy);
	check_equal(occurrences(text, "("), occurrences(text, ")"));
	check_equal(!strstr(text, "Yama"), !strstr(cause, "Yama"));
}

/* Rank 0 cannot copy from rank 1, and says so in the reasons and in its log. */
static void check_refused_copy(struct rank *me, const char *cause, const char *remedy)
{
	shake_hands(me);
	if (me->id)
		return;
	check_text(info_of(me, me->other).transport, "shm");
	check_equal(info_of(me, me->other).self_copy, 0);
	check_told(info_of(me, me->other).reasons, cause, remedy);
	check_told(me->log, cause, remedy);
}

/* Root may copy from anybody. */
static void be_ordinary(struct rank *me)
{
	(void)me;
	if (geteuid())
		return;
	need_other_users();
	become(USER, USER);
}

static int shown_scope;

/* The file alone: it enforces nothing. */
static void show_scope(void)
{
	need_other_users();
	make_mounts_private();
	check_ok(mount("none", "/proc/sys/kernel", "tmpfs", 0, NULL));
	check(shell("umask 022; mkdir /proc/sys/kernel/yama; echo %d >" SCOPE, shown_scope));
}

static void filter_beside_yama(struct rank *me)
{
	(void)me;
	shown_scope = 1;
	show_scope();
	refuse_system_call(SYS_process_vm_readv, EPERM);
}

RANKS_TEST(a_seccomp_filter_is_named_though_yama_is_on, .before_open = filter_beside_yama)
{
	check_refused_copy(me, "a seccomp filter forbids it", "profile");
}

static void hide_beside_yama(struct rank *me)
{
	shown_scope = 1;
	show_scope();
	be_ordinary(me);
}

RANKS_TEST(a_peer_that_is_not_dumpable_is_named_though_yama_is_on, .before_open = hide_beside_yama)
{
	check_ok(prctl(PR_SET_DUMPABLE, !me->id));
	barrier_without_progress(me);
	check_refused_copy(me, "the peer is not dumpable, as after", "PR_SET_DUMPABLE");
	if (me->id)
		check_mentions(info_of(me, me->other).reasons, "the peer cannot read our memory");
	barrier(me);
	check_ok(prctl(PR_SET_DUMPABLE, 1));
}

static void differ_in_group(struct rank *me)
{
	need_other_users();
	become(USER, USER + (gid_t)me->id);
}

RANKS_TEST(another_group_is_named, .before_open = differ_in_group)
{
	check_refused_copy(me, "user or group id", "make them the same");
}

static void differ_in_capabilities(struct rank *me)
{
	struct __user_cap_header_struct header = {_LINUX_CAPABILITY_VERSION_3};
	struct __user_cap_data_struct none[2] = {0};

	need_other_users();
	if (!me->id)
		check_ok(syscall(SYS_capset, &header, none));
}

RANKS_TEST(a_peer_with_more_capabilities_is_named, .before_open = differ_in_capabilities)
{
	check_refused_copy(me, "has capabilities that this process lacks", "give both the same");
}

/* Yama refuses a copy from another process, and nothing else. */
static void emulate_yama(struct rank *me)
{
	scmp_filter_ctx filter = seccomp_init(SCMP_ACT_ALLOW);

	(void)me;
	show_scope();
	check_ok(seccomp_rule_add(filter, SCMP_ACT_ERRNO(EPERM), SYS_process_vm_readv, 1,
				  SCMP_A0(SCMP_CMP_NE, (scmp_datum_t)getpid())));
	check_ok(seccomp_load(filter));
	seccomp_release(filter);
}

static void check_advice_for_scope(struct rank *me)
{
	static const char *const told[][2] = {{"cannot tell why", "security module"},
					      {"Yama forbids it", "WEFT_PTRACER=parent"},
					      {"Yama forbids it", "lower it to 1"}};

	check_refused_copy(me, told[shown_scope][0], told[shown_scope][1]);
}

TEST(the_advice_follows_the_scope_of_an_emulated_yama)
{
	for (shown_scope = 0; shown_scope <= 2; shown_scope++)
		run_ranks(check_advice_for_scope, (struct plan){.before_open = emulate_yama});
}

static void allow_no_tracer(struct rank *me)
{
	be_ordinary(me);
	add_setting(me, "ptracer=off");
}

RANKS_TEST(this_hosts_yama_is_named_if_it_restricts, .before_open = allow_no_tracer)
{
	if (shell("grep -qs '[123]' " SCOPE)) {
		check_refused_copy(me, "Yama forbids it", "WEFT_PTRACER");
		return;
	}
	shake_hands(me);
	check_text(info_of(me, me->other).reasons, "");
}

static void check_told_by_dialler(struct rank *me, const char *cause, const char *remedy)
{
	me->id ? (void)receive_pattern(me, WEFT_PEER_ANY, 8, 1) : send_pattern(me, me->other, 8, 1);
	check_text(info_of(me, me->other).transport, "tcp");
	if (!me->id)
		check_told(info_of(me, me->other).reasons, cause, remedy);
}

RANKS_TEST(another_network_namespace_is_named, .before_open = two_hosts)
{
	check_told_by_dialler(me, "in this network namespace", "WEFT_SHM_DIRECTORY");
}

static void differ_in_user(struct rank *me)
{
	need_other_users();
	become(USER + (uid_t)me->id, USER);
	add_setting(me, "transports=shm,tcp; tcp_interfaces=lo");
}

RANKS_TEST(another_user_is_named, .before_open = differ_in_user)
{
	check_told_by_dialler(me, "belongs to user 4712, and we to user 4711", "one user");
}

static void check_told_of_region(struct rank *me, struct weft_counter *counter, const char *cause,
				 const char *remedy)
{
	struct target target = open_target(me, (struct weft_region_opts){.length = 8,
									 .flags = WEFT_REGION_READ,
									 .counter = counter});
	struct op op;

	if (is_initiator(me)) {
		post_read(me, &op, &target, (struct weft_rma){.flags = WEFT_NATIVE}, &(char){0}, 1);
		check_mentions(weft_strerror(await(me, &op)), "go by messages");
		check_told(info_of(me, me->other).reasons, cause, remedy);
		check_mentions(weft_strerror(write_at(me, &target, 0, "x", 1)),
			       "the region was not registered for this kind of access");
	}
	close_target(me, &target);
}

RANKS_TEST(a_regions_counter_is_named)
{
	struct weft_counter counter = {0};

	check_told_of_region(me, &counter, "the region has a counter", "without one");
}

static void turn_off_at_target(struct rank *me)
{
	if (is_target(me))
		add_setting(me, "single_copy=off");
}

RANKS_TEST(the_targets_setting_is_named, .before_open = turn_off_at_target)
{
	check_told_of_region(me, NULL, "its single_copy setting is off", "weft_mem_alloc()");
}
