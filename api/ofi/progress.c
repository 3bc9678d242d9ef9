/* Sharing cores: yielding when polls stay empty, and the thread for automatic progress. */
#include <sched.h>
#include <signal.h>
#include <sys/resource.h>
#include <unistd.h>

#include "provider.h"

#define POLLS_PER_YIELD_MIN 32
#define POLLS_PER_YIELD_MAX 16384
/* How long the thread keeps out of the way of an application that makes progress itself. */
#define STAND_ASIDE_US 1000

struct ofi_thread {
	pthread_t id;
	bool stopping;
};

void ofi_yield_init(struct ofi_domain *domain)
{
	domain->polls_per_yield = POLLS_PER_YIELD_MAX;
	domain->polls_left = POLLS_PER_YIELD_MAX;
}

static long yield_and_count_switches(void)
{
	struct rusage usage = {0};

	sched_yield();
	getrusage(RUSAGE_THREAD, &usage);
	return usage.ru_nivcsw;
}

/* Yields come sooner while somebody takes the core, and ever later while nobody does. */
static void adapt(struct ofi_domain *domain, long switches)
{
	unsigned polls = switches == domain->switches ? 2 * domain->polls_per_yield
						      : domain->polls_per_yield / 4;

	domain->switches = switches;
	domain->polls_per_yield = polls < POLLS_PER_YIELD_MIN   ? POLLS_PER_YIELD_MIN
				  : polls > POLLS_PER_YIELD_MAX ? POLLS_PER_YIELD_MAX
								: polls;
	domain->polls_left = domain->polls_per_yield;
}

void ofi_yield(struct ofi_domain *domain)
{
	long switches = yield_and_count_switches();

	ofi_enter(domain);
	adapt(domain, switches);
	ofi_leave(domain, 0);
}

ssize_t ofi_leave_poll(struct ofi_domain *domain, bool found, ssize_t result)
{
	if (ofi_leave(domain, ofi_polled(domain, found)))
		ofi_yield(domain);
	return result;
}

static bool is_stopping(void *domain)
{
	return ((struct ofi_domain *)domain)->thread->stopping;
}

static void *run(void *argument)
{
	struct ofi_domain *domain = argument;

	pthread_setname_np(pthread_self(), "weft-fi");
	ofi_enter(domain);
	while (!is_stopping(domain)) {
		/* A doze takes one turn, before it sleeps. Any more are the application's. */
		uint64_t turns = domain->turns + 1;
		bool failed = ofi_doze(domain, is_stopping, domain, -1);

		while ((failed || domain->turns != turns) && !is_stopping(domain)) {
			turns = domain->turns;
			failed = false;
			ofi_leave(domain, 0);
			usleep(STAND_ASIDE_US);
			ofi_enter(domain);
		}
	}
	ofi_leave(domain, 0);
	return NULL;
}

int ofi_thread_start(struct ofi_domain *domain)
{
	pthread_attr_t attributes;
	sigset_t signals;

	domain->thread = calloc(1, sizeof(*domain->thread));
	if (!domain->thread)
		return -FI_ENOMEM;
	sigfillset(&signals);
	pthread_attr_init(&attributes);
	int code = pthread_attr_setsigmask_np(&attributes, &signals);

	if (!code)
		code = pthread_create(&domain->thread->id, &attributes, run, domain);
	pthread_attr_destroy(&attributes);
	if (!code)
		return 0;
	free(domain->thread);
	return ofi_fail(-FI_ENOMEM, FI_LOG_DOMAIN, "cannot start a thread: %s\n", strerror(code));
}

void ofi_thread_stop(struct ofi_domain *domain)
{
	if (!domain->thread)
		return;
	ofi_enter(domain);
	domain->thread->stopping = true;
	ofi_leave(domain, 0);
	pthread_join(domain->thread->id, NULL);
	free(domain->thread);
}
