/* Each allocation and each set-up call of one party fails in turn. */
#include <stdio.h>
#include <sys/mman.h>

#include "faults.h"
#include "scenario.h"

/* In shared memory, so that the outcome gets back to the test. */
static struct run {
	struct faults faults;
	int statuses[2];
	char reports[4096];
} * run;

static void keep_report(const char *text)
{
	size_t used = strlen(run->reports);

	snprintf(run->reports + used, sizeof(run->reports) - used, "%s\n", text);
}

static void start_failing(struct party *party)
{
	if (party->side)
		return;
	party->on_report = keep_report;
	faults = run->faults;
}

static void stop_failing(struct party *party, int status)
{
	run->statuses[party->side] = status;
	if (!party->side)
		run->faults = faults;
	faults.kind = FAULT_NONE;
}

/* Of several failures in a row, weft may have got over the first. */
static bool names_cause(void)
{
	for (size_t i = 0; i < COUNT(run->faults.codes); i++) {
		int code = run->faults.codes[i];

		if ((code && strstr(run->reports, strerror(code))) ||
		    (code == ENOMEM && strstr(run->reports, "memory")) ||
		    (code == ENOSPC && strstr(run->reports, "max_user_watches")))
			return true;
	}
	return false;
}

/* Returns false if there were too few calls for any to fail. */
static bool run_with(struct meeting *meeting, struct faults plan, unsigned callers, int *failures)
{
	*run = (struct run){plan};
	meeting_reset(meeting, plan.first, callers);
	run_pair(meeting, (struct pairing){start_failing, stop_failing});
	if (!run->statuses[0] && !run->statuses[1])
		return run->faults.failed;
	++*failures;
	check(run->faults.failed);
	if (!names_cause())
		test_fail(__FILE__, __LINE__, "call %llu, %s, gave %d and %d, and only this:\n%s",
			  (unsigned long long)plan.first, run->faults.failed, run->statuses[0],
			  run->statuses[1], run->reports);
	return true;
}

static void fail_each(enum fault_kind kind)
{
	struct meeting *meeting = meeting_map();

	run = mmap(NULL, sizeof(*run), PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0);
	check(run != MAP_FAILED);
	for (uint64_t count = 1; count <= test_scale(1, 3); count += 2) {
		for (unsigned callers = 1; callers <= test_scale(2, 3); callers++) {
			struct faults plan = {.kind = kind, .count = count};
			int failures = 0;

			while (run_with(meeting, plan, callers, &failures))
				plan.first++;
			printf("%llu calls failed in turn, %llu at a time; %d ended the "
			       "conversation\n",
			       (unsigned long long)plan.first, (unsigned long long)count, failures);
			check(plan.first > 10);
		}
	}
	check_ok(munmap(run, sizeof(*run)));
	meeting_unmap(meeting);
}

TEST(whichever_allocation_fails_it_works_or_says_so)
{
	fail_each(FAULT_ALLOCATION);
}

TEST(whichever_set_up_call_fails_it_works_or_says_so)
{
	fail_each(FAULT_SYSTEM_CALL);
}
