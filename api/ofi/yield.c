/* Giving the core away when polls stay empty. */
#include <sched.h>
#include <sys/resource.h>

#include "provider.h"

#define POLLS_PER_YIELD_MIN 32
#define POLLS_PER_YIELD_MAX 16384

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
