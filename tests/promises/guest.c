/* The library leaves its host's process as it found it. imports.sh covers the rare paths. */
#include <fcntl.h>
#include <signal.h>
#include <stdio.h>
#include <sys/mman.h>

#include "access.h"
#include "scenario.h"

#define DESCRIPTORS_MAX 1024

struct manners {
	void (*handlers[NSIG])(int);
	bool blocked[NSIG];
	uint64_t environment;
	int threads;
};

static struct manners before;
static bool inherited[DESCRIPTORS_MAX];

static void look(struct manners *manners)
{
	sigset_t blocked;

	check_ok(sigprocmask(SIG_BLOCK, NULL, &blocked));
	for (int number = 1; number < NSIG; number++) {
		struct sigaction action = {0};

		sigaction(number, NULL, &action);
		manners->handlers[number] = action.sa_handler;
		manners->blocked[number] = sigismember(&blocked, number) > 0;
	}
	manners->environment = 0;
	for (char **entry = environ; *entry; entry++)
		for (const char *at = *entry; *at; at++)
			manners->environment = manners->environment * 31 + (unsigned char)*at;
	manners->threads = entries_in("/proc/self/task");
}

static void check_manners(void)
{
	struct manners now;

	look(&now);
	for (int number = 1; number < NSIG; number++)
		check(now.handlers[number] == before.handlers[number] &&
		      now.blocked[number] == before.blocked[number]);
	check(now.environment == before.environment);
	check_equal(now.threads, before.threads);
	for (int fd = 0; fd < DESCRIPTORS_MAX; fd++)
		if (!inherited[fd] && !fcntl(fd, F_GETFD))
			test_fail(__FILE__, __LINE__, "descriptor %d would outlive an exec", fd);
	check_ok(fflush(stdout));
	check_equal(lseek(STDOUT_FILENO, 0, SEEK_END), 0);
}

static void note_manners(void)
{
	check_equal(dup2(memfd_create("stdout", 0), STDOUT_FILENO), STDOUT_FILENO);
	check(signal(SIGPIPE, SIG_DFL) != SIG_ERR);
	for (int fd = 0; fd < DESCRIPTORS_MAX; fd++)
		inherited[fd] = fcntl(fd, F_GETFD) >= 0;
	look(&before);
}

static void check_step(struct party *party, enum step step)
{
	(void)party;
	(void)step;
	check_manners();
}

static struct meeting *meeting;

static void before_open(struct rank *me)
{
	open_heap(me);
	add_setting(me, "log=info");
	note_manners();
}

static void ignore(struct weft_hook *hook, uint32_t events, void *context)
{
	(void)hook;
	(void)events;
	(void)context;
}

static void take_part(struct rank *me)
{
	struct weft_queue *queue;
	struct weft_hook *timer;

	check_ok(weft_queue_open(me->reactor, &queue));
	check_ok(weft_hook_add_timer(me->reactor, MS, MS, ignore, NULL, &timer));
	if (!strcmp(profile()->transport, "tcp"))
		check(weft_endpoint_listen(me->endpoint, "127.0.0.1:0", NULL, 0) > 0);
	check_ok(converse(&(struct party){me, meeting, me->id, check_step}));
	/* A thread that was asked for takes no signal from the one that asked. */
	check_ok(weft_reactor_start(me->reactor, -1));
	check_ok(weft_reactor_stop(me->reactor));
	while (entries_in("/proc/self/task") != before.threads)
		usleep(100);
	check_ok(close_endpoint(me, -1));
	check_manners();
}

TEST(signals_environment_threads_and_stdout_are_left_alone_and_descriptors_close_on_exec)
{
	meeting = meeting_map();
	meeting_reset(meeting, test_seed(), 1);
	run_ranks(take_part, (struct plan){.before_open = before_open, .strangers = 3});
	meeting_unmap(meeting);
}

/* The sender writes again and again before it has seen the death. */
RANKS_TEST(sending_to_the_dead_raises_no_sigpipe, .may_die = 2, .before_open = before_open)
{
	struct op ops[8];
	char *buffer = blank(LARGE);
	size_t count = 0;

	shake_hands(me);
	barrier(me);
	while (me->id)
		pump(me, -1);
	kill_rank(me, 1);
	for (; count < COUNT(ops); count++) {
		ops[count] = (struct op){0};
		if (weft_send(me->endpoint, me->other, buffer, count % 2 ? LARGE : 8, 0,
			      &ops[count]))
			break;
		usleep(1000);
	}
	while (count--)
		await(me, &ops[count]);
	check_equal(weft_send_wait(me->endpoint, me->other, buffer, LARGE, 0, -1), -ECONNRESET);
	check_manners();
	free(buffer);
}

static void log_a_warning(void)
{
	struct weft_reactor *reactor;

	check_ok(weft_reactor_open(NULL, &reactor));
	check_ok(weft_reactor_close(reactor));
}

static bool is_sigpipe_pending(void)
{
	sigset_t pending;

	check_ok(sigpending(&pending));
	return sigismember(&pending, SIGPIPE);
}

RANKS_TEST(logging_to_a_pipe_that_nobody_reads_raises_no_sigpipe, .ranks = 1)
{
	int kept = dup(STDERR_FILENO), ends[2];
	sigset_t sigpipe;

	(void)me;
	check_ok(pipe(ends) || setenv("WEFT_NO_SUCH_SETTING", "1", 1));
	check(signal(SIGPIPE, SIG_DFL) != SIG_ERR);
	check_equal(dup2(ends[1], STDERR_FILENO), STDERR_FILENO);
	log_a_warning();
	check(is_readable(ends[0], 0));
	check_ok(close(ends[0]) || close(ends[1]));
	log_a_warning();

	/* The application's own SIGPIPE is not swallowed. */
	check_ok(sigemptyset(&sigpipe) || sigaddset(&sigpipe, SIGPIPE) ||
		 sigprocmask(SIG_BLOCK, &sigpipe, NULL));
	log_a_warning();
	check(!is_sigpipe_pending());
	check_ok(raise(SIGPIPE));
	log_a_warning();
	check(is_sigpipe_pending());
	check_equal(dup2(kept, STDERR_FILENO), STDERR_FILENO);
	check_ok(close(kept));
}
