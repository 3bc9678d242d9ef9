/* Starting, watching and synchronising the ranks of a test. */
#include <signal.h>
#include <stdatomic.h>
#include <stdio.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/wait.h>

#include "ranks.h"

#define EXIT_SKIP 77
#define WATCHDOG_SECONDS 120

struct shared {
	struct weft_address addresses[RANKS_MAX];
	_Atomic pid_t pids[RANKS_MAX];
	_Atomic int barriers[RANKS_MAX]; /* How many each has reached. */
	_Atomic bool gone[RANKS_MAX];
	_Atomic bool votes[RANKS_MAX];
	_Atomic int value;
	_Atomic uint64_t word;
};

const struct weft_address *address_of(struct rank *me, int rank)
{
	return &me->shared->addresses[rank];
}

pid_t pid_of(struct rank *me, int rank)
{
	return me->shared->pids[rank];
}

weft_peer_id insert_rank(struct rank *me, int rank)
{
	check_ok(weft_table_insert(me->table, address_of(me, rank), &me->peers[rank]));
	if (rank == !me->id)
		me->other = me->peers[rank];
	return me->peers[rank];
}

static void meet(struct rank *me, bool progress)
{
	me->shared->barriers[me->id] = ++me->barriers;
	for (int rank = 0; rank < me->count; rank++) {
		while (me->shared->barriers[rank] < me->barriers && !me->shared->gone[rank]) {
			if (progress && me->endpoint)
				pump(me, 1);
			else
				usleep(100);
		}
	}
}

void barrier(struct rank *me)
{
	meet(me, true);
}

void barrier_without_progress(struct rank *me)
{
	meet(me, false);
}

int share(struct rank *me, int value)
{
	if (!me->id)
		me->shared->value = value;
	barrier_without_progress(me);
	value = me->shared->value;
	barrier_without_progress(me);
	return value;
}

bool agree(struct rank *me, bool yes)
{
	me->shared->votes[me->id] = yes;
	barrier_without_progress(me);
	for (int rank = 0; rank < me->count; rank++)
		yes = yes && me->shared->votes[rank];
	barrier_without_progress(me);
	return yes;
}

_Atomic uint64_t *shared_word(struct rank *me)
{
	return &me->shared->word;
}

void kill_rank(struct rank *me, int rank)
{
	check_ok(kill(pid_of(me, rank), SIGKILL));
	while (!me->shared->gone[rank])
		usleep(100);
}

static bool is_stopped(pid_t pid)
{
	char path[64], line[512];

	snprintf(path, sizeof(path), "/proc/%d/stat", pid);
	FILE *file = fopen(path, "r");

	check(file && fgets(line, sizeof(line), file));
	fclose(file);
	return strstr(line, ") T ");
}

void await_stop(struct rank *me, int rank)
{
	while (!is_stopped(pid_of(me, rank)))
		usleep(100);
}

void stop_rank(struct rank *me, int rank)
{
	check_ok(kill(pid_of(me, rank), SIGSTOP));
	await_stop(me, rank);
}

void continue_rank(struct rank *me, int rank)
{
	check_ok(kill(pid_of(me, rank), SIGCONT));
}

void skip_ranks(const char *reason)
{
	printf("skipped: %s\n", reason);
	_exit(EXIT_SKIP);
}

void add_setting(struct rank *me, const char *setting)
{
	size_t used = strlen(me->settings);

	snprintf(me->settings + used, sizeof(me->settings) - used, "%s; ", setting);
}

static void keep_log(enum weft_log_level level, const char *line, void *context)
{
	struct rank *me = context;
	size_t used = strlen(me->log);

	(void)level;
	snprintf(me->log + used, sizeof(me->log) - used, "%s\n", line);
}

static void keep_event(struct weft_endpoint *endpoint, weft_peer_id peer,
		       enum weft_peer_event event, int status, void *context)
{
	struct rank *me = context;

	(void)endpoint;
	if (me->event_count < EVENTS_MAX)
		me->events[me->event_count++] = (struct peer_event){peer, event, status};
}

static _Noreturn void run_rank(struct rank *me, void (*body)(struct rank *me),
			       const struct plan *plan)
{
	test_become_child();
	alarm(WATCHDOG_SECONDS);
	prctl(PR_SET_PDEATHSIG, SIGKILL);
	me->shared->pids[me->id] = getpid();
	/* The ranks are siblings, which Yama would keep from single copy. */
	add_setting(me, "ptracer=parent");
	add_setting(me, profile()->settings);
	add_setting(me, plan->settings ? plan->settings : "");
	profile_enter_host(me->id);
	if (plan->before_open)
		plan->before_open(me);
	int descriptors = open_descriptors();
	struct weft_reactor_opts reactor = {
		.settings = me->settings, .log = keep_log, .context = me};
	struct weft_endpoint_opts endpoint = {
		.on_peer = keep_event, .context = me, .on_caller = plan->on_caller};

	check_ok(weft_reactor_open(&reactor, &me->reactor));
	check_ok(weft_endpoint_open(me->reactor, &endpoint, &me->endpoint));
	check_ok(weft_endpoint_address(me->endpoint, &me->shared->addresses[me->id]));
	me->table = weft_endpoint_table(me->endpoint);
	barrier_without_progress(me);
	for (int rank = 0; rank < me->count && !(plan->strangers >> me->id & 1); rank++)
		insert_rank(me, rank);
	body(me);
	barrier(me);
	check_ok(weft_reactor_close(me->reactor));
	if (me->holds_path)
		barrier_without_progress(me);
	if (!me->keeps_descriptors)
		check_equal(open_descriptors(), descriptors);
	exit(0);
}

/* Returns the first exit status that the plan does not allow, having ended the other ranks. */
static int supervise(struct shared *shared, const pid_t *pids, const struct plan *plan)
{
	int verdict = 0;

	for (int left = plan->ranks; left;) {
		int status, rank = 0;
		pid_t pid = wait(&status);

		check(pid > 0);
		while (rank < plan->ranks && pids[rank] != pid)
			rank++;
		if (rank == plan->ranks)
			continue;
		left--;
		bool expected =
			!status || ((plan->may_die >> rank & 1) && WTERMSIG(status) == SIGKILL);

		for (int other = 0; !expected && !verdict && other < plan->ranks; other++)
			if (other != rank && !shared->gone[other])
				kill(pids[other], SIGKILL);
		shared->gone[rank] = true;
		if (expected || verdict)
			continue;
		verdict = status;
		if (WIFSIGNALED(status))
			fprintf(stderr, "rank %d: %s\n", rank,
				WTERMSIG(status) == SIGALRM ? "it hung"
							    : strsignal(WTERMSIG(status)));
	}
	return verdict;
}

void run_ranks(void (*body)(struct rank *me), struct plan plan)
{
	struct shared *shared = mmap(NULL, sizeof(*shared), PROT_READ | PROT_WRITE,
				     MAP_SHARED | MAP_ANONYMOUS, -1, 0);
	pid_t pids[RANKS_MAX];

	check(shared != MAP_FAILED);
	if (!plan.ranks)
		plan.ranks = 2;
	fflush(NULL);
	for (int rank = 0; rank < plan.ranks; rank++) {
		pids[rank] = fork();
		check(pids[rank] >= 0);
		if (!pids[rank])
			run_rank(&(struct rank){.id = rank, .count = plan.ranks, .shared = shared},
				 body, &plan);
	}
	int verdict = supervise(shared, pids, &plan);

	munmap(shared, sizeof(*shared));
	if (WIFEXITED(verdict) && WEXITSTATUS(verdict) == EXIT_SKIP)
		skip();
	check_equal(verdict, 0);
}
