/* Single copy under a real Yama that restricts as Ubuntu's does. `./dev vm` boots such a kernel. */
#include <linux/capability.h>
#include <signal.h>
#include <sys/prctl.h>
#include <sys/syscall.h>
#include <sys/wait.h>

#include "hosts.h"

#define YAMA_TEST(name, choice, prepare, ...)                                                      \
	RANKS_TEST(name, .settings = "push_max=0; ptracer=" choice, .before_open = prepare,        \
		   __VA_ARGS__)

static void submit_to_yama(struct rank *me)
{
	struct __user_cap_header_struct header = {_LINUX_CAPABILITY_VERSION_3};
	struct __user_cap_data_struct none[_LINUX_CAPABILITY_U32S_3] = {{0}};

	(void)me;
	if (!shell("grep -qsx 1 /proc/sys/kernel/yama/ptrace_scope"))
		skip_ranks("this needs Yama with a ptrace_scope of 1");
	/* CAP_SYS_PTRACE overrides it. */
	check_ok(syscall(SYS_capset, &header, none));
}

static void await_child(pid_t child)
{
	int status;

	check_equal(waitpid(child, &status, 0), child);
	check_equal(status, 0);
}

/* As when a launcher starts each rank through a script. */
static void become_cousins(struct rank *me)
{
	submit_to_yama(me);
	pid_t child = fork();

	if (child) {
		await_child(child);
		_exit(0);
	}
	prctl(PR_SET_PDEATHSIG, SIGKILL);
	alarm(100);
}

/* Sends a large message each way, and checks how the other's has come. */
static void check_copies(struct rank *me, int copies)
{
	shake_hands(me);
	for (int sender = 0; sender < 2; sender++) {
		if (me->id == sender)
			send_pattern(me, me->other, LARGE, 1);
		else
			check_text(receive_pattern(me, me->other, LARGE, 1).protocol,
				   copies == 1 ? "shm-iov" : "shm-sar");
	}
	struct weft_peer_info info = info_of(me, me->other);

	check_equal(info.self_copy, copies == 1 ? WEFT_COPY_READ | WEFT_COPY_WRITE : 0);
	if (copies == 1) {
		check(!strstr(info.reasons, "Yama"));
		check_text(me->log, "");
	} else {
		check_mentions(info.reasons, "Yama");
		check_mentions(info.reasons, "WEFT_PTRACER=parent");
	}
}

YAMA_TEST(siblings_copy_twice_by_default_and_warn_once, "off", submit_to_yama)
{
	check_copies(me, 2);
	check_mentions(me->log, "Yama");
	check_equal(occurrences(me->log, "WEFT_PTRACER"), 1);
}

YAMA_TEST(siblings_copy_once_with_parent, "parent", submit_to_yama)
{
	check_copies(me, 1);
}

YAMA_TEST(siblings_copy_once_with_any, "any", submit_to_yama)
{
	check_copies(me, 1);
}

YAMA_TEST(cousins_copy_twice_with_parent, "parent", become_cousins)
{
	check_copies(me, 2);
}

YAMA_TEST(cousins_copy_once_with_any, "any", become_cousins)
{
	check_copies(me, 1);
}

static void allow_in_rank_0_alone(struct rank *me)
{
	submit_to_yama(me);
	if (!me->id)
		add_setting(me, "ptracer=parent");
}

YAMA_TEST(the_setting_opens_only_the_process_that_has_it, "off", allow_in_rank_0_alone)
{
	check_copies(me, me->id ? 1 : 2);
}

static _Noreturn void run_child(struct rank *parent, int copies)
{
	struct rank me = {.id = 1};

	prctl(PR_SET_PDEATHSIG, SIGKILL);
	alarm(100);
	add_setting(parent, "log=off");
	check_ok(weft_reactor_open(&(struct weft_reactor_opts){.settings = parent->settings},
				   &me.reactor));
	check_ok(weft_endpoint_open(me.reactor, NULL, &me.endpoint));
	check_ok(weft_table_insert(weft_endpoint_table(me.endpoint), address_of(parent, 0),
				   &me.other));
	send_pattern(&me, me.other, 8, 0);
	check_copies(&me, copies);
	receive_pattern(&me, me.other, 8, 0);
	_exit(0);
}

/* Yama always lets a parent copy from its child. */
static void check_copies_in_a_child(struct rank *me, int copies)
{
	pid_t child = fork();

	if (!child)
		run_child(me, copies);
	me->other = receive_pattern(me, WEFT_PEER_ANY, 8, 0).peer;
	check_copies(me, 1);
	send_pattern(me, me->other, 8, 0);
	await_child(child);
}

YAMA_TEST(a_child_copies_twice_by_default, "off", submit_to_yama, .ranks = 1)
{
	check_copies_in_a_child(me, 2);
}

YAMA_TEST(a_child_copies_once_with_parent, "parent", submit_to_yama, .ranks = 1)
{
	check_copies_in_a_child(me, 1);
}

YAMA_TEST(a_child_copies_once_with_any, "any", submit_to_yama, .ranks = 1)
{
	check_copies_in_a_child(me, 1);
}
