/* The library leaves its host's process as it found it. imports.sh covers the rare paths. */
#include <fcntl.h>
#include <signal.h>
#include <stdio.h>
#include <sys/mman.h>
#include <sys/wait.h>

#include "access.h"
#include "refusals.h"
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

static void close_standard_fds(void)
{
	/* So that a failure can still be told. */
	stderr = fdopen(dup(STDERR_FILENO), "w");
	setbuf(stderr, NULL);
	check_ok(close(STDIN_FILENO) || close(STDOUT_FILENO) || close(STDERR_FILENO));
}

/* A descriptor that is at 0 to 2 for just a moment cannot be moved away, and fails the test. */
static void close_and_forbid_moves(struct rank *me)
{
	close_standard_fds();
	REFUSE_WHERE(SCMP_SYS(fcntl), EPERM, SCMP_A0(SCMP_CMP_LE, STDERR_FILENO),
		     SCMP_A1(SCMP_CMP_EQ, F_DUPFD_CLOEXEC));
	open_heap(me);
}

static void close_and_forbid_placeholders(struct rank *me)
{
	close_standard_fds();
	REFUSE_WHERE(SCMP_SYS(openat), EPERM, SCMP_A2(SCMP_CMP_MASKED_EQ, O_PATH, O_PATH));
	open_heap(me);
}

static void check_still_closed(struct party *party, enum step step)
{
	(void)party;
	for (int fd = 0; fd <= STDERR_FILENO; fd++)
		if (fcntl(fd, F_GETFD) >= 0)
			test_fail(__FILE__, __LINE__, "descriptor %d is open at %s", fd,
				  step_names[step]);
}

static void converse_as_a_daemon(struct rank *me)
{
	struct weft_queue *queue;

	check_ok(weft_queue_open(me->reactor, &queue));
	check_ok(converse(&(struct party){me, meeting, me->id, check_still_closed}));
}

static void run_daemons(void (*prepare)(struct rank *me))
{
	meeting = meeting_map();
	meeting_reset(meeting, test_seed(), 1);
	run_ranks(converse_as_a_daemon, (struct plan){.before_open = prepare, .strangers = 3});
	meeting_unmap(meeting);
}

TEST(descriptors_0_to_2_are_never_taken)
{
	run_daemons(close_and_forbid_moves);
	/* The software device does not follow a descriptor that is moved. */
	if (strcmp(profile()->transport, "efa") != 0)
		run_daemons(close_and_forbid_placeholders);
}

/* exit() flushes streams after the last destructor, when other threads may still be running. */
static ssize_t use_the_heap_late(void *kept, const char *bytes, size_t size)
{
	void *block;

	(void)bytes;
	check_ok(weft_mem_alloc(MIB, &block));
	fill_pattern(block, MIB, 2);
	check_ok(weft_mem_free(block));
	check(!kept || (has_pattern(kept, KIB, 1) && !weft_mem_free(kept)));
	_exit(size != 1);
}

TEST(the_heap_still_works_after_exit_has_run_the_destructors)
{
	for (int keeps = 0; keeps < 2; keeps++) {
		void *block;
		int status;

		check_ok(fflush(NULL));
		pid_t child = fork();

		if (!child) {
			test_become_child();
			check_ok(weft_mem_alloc(KIB, &block));
			fill_pattern(block, KIB, 1);
			check_ok(keeps ? 0 : weft_mem_free(block));
			fputc(0, fopencookie(keeps ? block : NULL, "w",
					     (cookie_io_functions_t){.write = use_the_heap_late}));
			exit(1);
		}
		check_equal(waitpid(child, &status, 0), child);
		check_ok(status);
	}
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
