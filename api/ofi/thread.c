/* The thread for automatic progress. */
#include <signal.h>
#include <unistd.h>

#include "provider.h"

/* How long the thread keeps out of the way of an application that makes progress itself. */
#define STAND_ASIDE_US 1000

struct ofi_thread {
	pthread_t id;
	bool stopping;
};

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
