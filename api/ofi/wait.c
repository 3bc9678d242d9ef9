/* Wait objects, as weft's sleepers; and the thread for automatic progress. */
#include <signal.h>
#include <unistd.h>

#include "provider.h"

/* How long the thread keeps out of the way of an application that makes progress itself. */
#define STAND_ASIDE_US 1000

int ofi_check_wait_object(enum fi_wait_obj wait_obj)
{
	if (wait_obj == FI_WAIT_NONE || wait_obj == FI_WAIT_UNSPEC || wait_obj == FI_WAIT_FD ||
	    wait_obj == FI_WAIT_YIELD)
		return 0;
	return ofi_fail(-FI_ENOSYS, FI_LOG_CORE, "wait object %d is not supported; FI_WAIT_FD is\n",
			wait_obj);
}

int ofi_wait(struct ofi_domain *domain, weft_condition is_ready, void *subject, int timeout_ms,
	     uint32_t flags)
{
	ofi_lock_upgrade(&domain->lock);
	domain->polled = true;
	return weft_reactor_wait_until(domain->reactor, is_ready, subject, timeout_ms, flags);
}

static int open_sleeper(struct ofi_domain *domain, struct ofi_wait_object *wait)
{
	ofi_lock_upgrade(&domain->lock);
	if (wait->sleeper)
		return 0;
	wait->fd =
		weft_sleeper_open(domain->reactor, wait->is_ready, wait->subject, &wait->sleeper);
	return wait->sleeper ? 0 : ofi_result(wait->fd, FI_LOG_CORE);
}

int ofi_trywait(struct ofi_domain *domain, struct ofi_wait_object *wait)
{
	int err = open_sleeper(domain, wait);

	return err ? err : weft_sleeper_prepare(wait->sleeper);
}

void ofi_wait_close(struct ofi_domain *domain, struct ofi_wait_object *wait)
{
	ofi_lock_upgrade(&domain->lock);
	weft_sleeper_close(wait->sleeper);
}

int ofi_wait_control(struct ofi_domain *domain, struct ofi_wait_object *wait, int command,
		     void *argument)
{
	if (command != FI_GETWAIT && command != FI_GETWAITOBJ)
		return -FI_ENOSYS;
	if (wait->kind != FI_WAIT_FD && wait->kind != FI_WAIT_UNSPEC)
		return ofi_fail(-FI_ENODATA, FI_LOG_CORE, "it was opened without FI_WAIT_FD\n");
	if (command == FI_GETWAITOBJ) {
		*(enum fi_wait_obj *)argument = FI_WAIT_FD;
		return 0;
	}
	ofi_enter(domain);
	int err = open_sleeper(domain, wait);

	if (!err)
		*(int *)argument = wait->fd;
	return (int)ofi_leave(domain, err);
}

static int must_stand_aside(void *subject)
{
	const struct ofi_domain *domain = subject;

	return domain->polled || !domain->automatic;
}

static void *run(void *argument)
{
	struct ofi_domain *domain = argument;

	pthread_setname_np(pthread_self(), "weft-fi");
	for (ofi_enter(domain); domain->automatic; ofi_enter(domain)) {
		weft_reactor_wait_until(domain->reactor, must_stand_aside, domain, -1, 0);
		domain->polled = false;
		if (ofi_leave(domain, domain->automatic))
			usleep(STAND_ASIDE_US);
	}
	ofi_leave(domain, 0);
	return NULL;
}

int ofi_thread_start(struct ofi_domain *domain)
{
	sigset_t all, before;

	/* The thread inherits this mask, and so takes none of the program's signals. */
	sigfillset(&all);
	pthread_sigmask(SIG_SETMASK, &all, &before);
	int code = pthread_create(&domain->thread, NULL, run, domain);

	pthread_sigmask(SIG_SETMASK, &before, NULL);
	return code ? ofi_fail(-FI_ENOMEM, FI_LOG_DOMAIN, "cannot start a thread: %s\n",
			       strerror(code))
		    : 0;
}

void ofi_thread_stop(struct ofi_domain *domain)
{
	ofi_enter(domain);
	domain->automatic = false;
	ofi_leave(domain, 0);
	pthread_join(domain->thread, NULL);
}
