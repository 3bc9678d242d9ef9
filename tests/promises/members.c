#include "members.h"

#include <grp.h>
#include <signal.h>
#include <stdio.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/resource.h>
#include <sys/wait.h>

#include "profile.h"

#define WATCHDOG_SECONDS 120

enum {
	HAVE_OPENED = STAGES_MAX,
	HAVE_FINISHED,
	ALL_STAGES
};

struct board {
	struct weft_address addresses[CROWD_MAX];
	_Atomic int reached[ALL_STAGES];
};

static void limit_to(int resource, rlim_t value)
{
	struct rlimit limit;

	check_ok(getrlimit(resource, &limit));
	limit.rlim_cur = limit.rlim_max = value < limit.rlim_max ? value : limit.rlim_max;
	check_ok(setrlimit(resource, &limit));
}

void become_ordinary_user(void)
{
	/* Descriptors in flight are counted by user, so each concurrent test has its own.
	 */
	uid_t user = 20000 + (uid_t)getpid() % 40000;

	limit_to(RLIMIT_NOFILE, 1024);
	/* The software device takes only its own user, and an EFA host has no limit on memlock. */
	if (profile()->devices[0])
		return;
	limit_to(RLIMIT_MEMLOCK, 8 * MIB);
	if (geteuid())
		return;
	check_ok(setgroups(0, NULL) || setgid(user) || setuid(user));
	/* As a program that this user has started would be. */
	prctl(PR_SET_DUMPABLE, 1);
}

void reach(struct member *me, unsigned stage)
{
	me->board->reached[stage]++;
}

void await_without_progress(struct member *me, unsigned stage, int count)
{
	while (me->board->reached[stage] < count)
		usleep(20000);
}

void greet(struct member *me, int other)
{
	check_ok(weft_send(me->endpoint, (weft_peer_id)other, &me->id, sizeof(me->id), 0, NULL));
	me->pending++;
}

void expect_greeting(struct member *me, int other)
{
	me->greetings[other] = -1;
	check_ok(weft_recv(me->endpoint, (weft_peer_id)other, &me->greetings[other], sizeof(int), 0,
			   0, NULL));
	me->pending++;
}

void finish_greetings(struct member *me)
{
	for (; me->pending; me->pending--) {
		struct weft_completion done;
		struct weft_peer_info info;

		check_equal(weft_wait(me->endpoint, &done, 1, -1), 1);
		check_ok(weft_peer_query(me->endpoint, done.peer, &info));
		if (done.status)
			test_fail(__FILE__, __LINE__, "member %d has lost member %u: %s; %s",
				  me->id, done.peer, weft_strerror(done.status), info.reasons);
		check_text(info.transport, profile()->transport);
		if (done.flags & WEFT_RECEIVED)
			check_equal(me->greetings[done.peer], done.peer);
	}
}

static _Noreturn void run_member(struct member *me, void (*body)(struct member *me))
{
	struct weft_reactor_opts opts = {.settings = profile()->settings};
	weft_peer_id peer;

	test_become_child();
	alarm(WATCHDOG_SECONDS);
	prctl(PR_SET_PDEATHSIG, SIGKILL);
	profile_enter_host(me->id);
	check_ok(weft_reactor_open(&opts, &me->reactor));
	check_ok(weft_endpoint_open(me->reactor, NULL, &me->endpoint));
	check_ok(weft_endpoint_address(me->endpoint, &me->board->addresses[me->id]));
	reach(me, HAVE_OPENED);
	await_without_progress(me, HAVE_OPENED, me->count);
	for (int id = 0; id < me->count; id++) {
		check_ok(weft_table_insert(weft_endpoint_table(me->endpoint),
					   &me->board->addresses[id], &peer));
		check_equal(peer, id);
	}
	body(me);
	reach(me, HAVE_FINISHED);
	while (me->board->reached[HAVE_FINISHED] < me->count)
		check(weft_reactor_wait(me->reactor, 50) >= 0);
	check_ok(weft_reactor_close(me->reactor));
	exit(0);
}

/* Returns the first status that is not 0, having ended the other members. */
static int supervise(pid_t *pids, int count)
{
	int verdict = 0, status;

	for (int left = count; left; left--) {
		pid_t pid = wait(&status);

		check(pid > 0);
		for (int id = 0; id < count; id++) {
			if (pids[id] == pid)
				pids[id] = 0;
			else if (pids[id] && status && !verdict)
				kill(pids[id], SIGKILL);
		}
		verdict = verdict ? verdict : status;
	}
	return verdict;
}

void run_crowd(void (*body)(struct member *me), int count)
{
	struct board *board = mmap(NULL, sizeof(*board), PROT_READ | PROT_WRITE,
				   MAP_SHARED | MAP_ANONYMOUS, -1, 0);
	pid_t pids[CROWD_MAX];

	check(board != MAP_FAILED && count <= CROWD_MAX);
	fflush(NULL);
	for (int id = 0; id < count; id++) {
		pids[id] = fork();
		check(pids[id] >= 0);
		if (!pids[id])
			run_member(&(struct member){.id = id, .count = count, .board = board},
				   body);
	}
	int verdict = supervise(pids, count);

	check_ok(munmap(board, sizeof(*board)));
	if (WIFSIGNALED(verdict))
		fail_msg("a member %s", WTERMSIG(verdict) == SIGALRM ? "hung" : "was killed");
	check_equal(verdict, 0);
}
