/* The scenario in tight places. It works, or names the limit and works once that is lifted. */
#include <grp.h>
#include <sched.h>
#include <seccomp.h>
#include <signal.h>
#include <stdio.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/resource.h>
#include <sys/stat.h>
#include <sys/wait.h>

#include "access.h"
#include "leftovers.h"
#include "scenario.h"

#define NOBODY 65534

static void run_both_ways(struct pairing pairing)
{
	struct meeting *meeting = meeting_map();

	for (unsigned callers = 1; callers <= 2; callers++) {
		meeting_reset(meeting, test_seed(), callers);
		run_pair(meeting, pairing);
	}
	meeting_unmap(meeting);
}

static void need_root(void)
{
	if (!geteuid())
		return;
	printf("skipped: it needs root\n");
	skip();
}

static void drop_root(struct party *party)
{
	(void)party;
	if (geteuid())
		return;
	check_ok(setgroups(0, NULL) || setgid(NOBODY) || setuid(NOBODY));
	/* As a program that this user has started would be. */
	prctl(PR_SET_DUMPABLE, 1);
}

static struct {
	int resource;
	const char *name; /* What the message must say. */
	rlim_t value;
	struct rlimit before;
	bool *named; /* Shared with the test. */
} limit;

static void lift_if_named(const char *text)
{
	if (!strstr(text, limit.name))
		return;
	*limit.named = true;
	check_ok(setrlimit(limit.resource, &limit.before));
}

static void impose(struct party *party)
{
	struct rlimit tight;

	if (party->side)
		return;
	party->on_report = lift_if_named;
	check_ok(getrlimit(limit.resource, &limit.before));
	tight = (struct rlimit){limit.value, limit.before.rlim_max};
	check_ok(setrlimit(limit.resource, &tight));
}

static void check_named(struct party *party, int status)
{
	if (party->side)
		return;
	check_ok(setrlimit(limit.resource, &limit.before));
	if (status && !*limit.named)
		test_fail(__FILE__, __LINE__, "a limit of %llu gave \"%s\", and no word of \"%s\"",
			  (unsigned long long)limit.value, weft_strerror(status), limit.name);
}

/* Party 0 runs under the limit. Returns whether it named the limit. */
static bool run_limited(void (*before)(struct party *party), int resource, const char *name,
			rlim_t value)
{
	limit.resource = resource;
	limit.name = name;
	limit.value = value;
	limit.named =
		mmap(NULL, sizeof(bool), PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0);
	check(limit.named != MAP_FAILED);
	struct meeting *meeting = meeting_map();
	bool named = false;

	for (unsigned callers = 1; callers <= 2; callers++) {
		*limit.named = false;
		meeting_reset(meeting, value, callers);
		run_pair(meeting, (struct pairing){before, check_named});
		named |= *limit.named;
	}
	meeting_unmap(meeting);
	check_ok(munmap(limit.named, sizeof(bool)));
	return named;
}

TEST(weft_works_or_names_the_limit_with_any_number_of_descriptors)
{
	int lowest = dup(0), spare = 0;

	check_ok(close(lowest));
	while (run_limited(impose, RLIMIT_NOFILE, "ulimit -n", (rlim_t)lowest + (rlim_t)spare))
		check(++spare < 32);
	printf("%d descriptors were enough\n", spare);
	check(spare > 3);
}

static void impose_without_root(struct party *party)
{
	/* The software device takes only its own user, and holds root to the limit too. */
	if (!profile()->devices[0])
		drop_root(party);
	impose(party);
}

TEST(weft_works_or_names_the_limit_with_little_or_no_locked_memory)
{
	struct rlimit most;

	check_ok(getrlimit(RLIMIT_MEMLOCK, &most));
	for (rlim_t bytes = 0; bytes <= 8 * MIB && bytes <= most.rlim_max;
	     bytes = bytes ? 2 * bytes : 64 * KIB)
		run_limited(impose_without_root, RLIMIT_MEMLOCK, "ulimit -l", bytes);
}

/* A shared file that grew past the limit would raise SIGXFSZ. */
TEST(weft_works_or_names_the_limit_on_the_size_of_files)
{
	bool named = false;

	for (rlim_t bytes = 64 * KIB; bytes <= 4 * MIB; bytes *= 8)
		named |= run_limited(impose, RLIMIT_FSIZE, "ulimit -f", bytes);
	check(named);
}

static void refuse_the_optional(struct party *party)
{
	(void)party;
	unsetenv("WEFT_BACKEND");
	refuse_system_call(SCMP_SYS(io_uring_setup), EPERM);
	refuse_system_call(SCMP_SYS(process_vm_readv), EPERM);
	refuse_system_call(SCMP_SYS(process_vm_writev), EPERM);
}

TEST(weft_works_with_io_uring_and_single_copy_refused)
{
	run_both_ways((struct pairing){refuse_the_optional});
}

TEST(weft_works_as_an_ordinary_user)
{
	if (!geteuid() && profile()->devices[0]) {
		printf("skipped: the software device belongs to root\n");
		skip();
	}
	run_both_ways((struct pairing){drop_root});
}

/* The child that returns 0 is the first of a new namespace. The one between passes its end on. */
static pid_t fork_as_pid_1(int side)
{
	pid_t pid = fork();
	int status;

	(void)side;
	if (pid)
		return pid;
	test_become_child();
	/* The first process of a namespace ignores its own watchdog's signal. */
	alarm(60);
	check_ok(unshare(CLONE_NEWPID | CLONE_NEWNS | CLONE_NEWIPC | CLONE_NEWUTS));
	if (!(pid = fork())) {
		check_equal(getpid(), 1);
		return 0;
	}
	check_equal(waitpid(pid, &status, 0), pid);
	_exit(status != 0);
}

TEST(weft_works_as_pid_1_of_separate_namespaces)
{
	need_root();
	run_both_ways((struct pairing){.spawn = fork_as_pid_1});
}

/* As gVisor, which takes no mode for fallocate(). */
static void forbid_holes(struct rank *me)
{
	refuse_system_call(SCMP_SYS(fallocate), EOPNOTSUPP);
	open_heap(me);
}

RANKS_TEST(freed_memory_is_zeroed_and_used_again_where_holes_cannot_be_punched, .ranks = 1,
	   .before_open = forbid_holes)
{
	/* The short one in the middle must not hide what the first has left. */
	static const size_t sizes[] = {4 * MIB, 3 * MIB, 4 * MIB, 4 * MIB};
	struct stat first, last;
	char *block;

	(void)me;
	for (size_t i = 0; i < COUNT(sizes); i++) {
		check_ok(weft_mem_alloc(sizes[i], (void **)&block));
		check(!block[0] && !memcmp(block, block + 1, sizes[i] - 1));
		memset(block, 1, sizes[i]);
		check_ok(weft_mem_free(block));
		check_ok(fstat(heap_descriptor(), i ? &last : &first));
	}
	check_equal(last.st_size, first.st_size);
}

/* Last, since the process stays in its namespace. */
TEST(weft_works_with_a_tiny_dev_shm)
{
	if (!enter_private_files())
		skip();
	struct meeting *meeting = meeting_map();

	meeting_reset(meeting, test_seed(), 3);
	meeting->large = LARGE;
	run_pair(meeting, (struct pairing){0});
	meeting_unmap(meeting);
	check_no_files();
}
