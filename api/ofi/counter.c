/* Counters. Each adds up, when it is read, the counts that are bound to it. */
#include "provider.h"

struct wait {
	struct ofi_counter *counter;
	uint64_t threshold;
	uint64_t failed; /* The failures that had been read when the wait began. */
};

void ofi_count_attach(struct ofi_count *count, struct ofi_counter *counter)
{
	count->counter = counter;
	counter->base.done -= count->value.done;
	counter->base.failed -= count->value.failed;
	LIST_INSERT_HEAD(&counter->counts, count, link);
}

void ofi_count_detach(struct ofi_count *count)
{
	if (!count->counter)
		return;
	count->counter->base.done += count->value.done;
	count->counter->base.failed += count->value.failed;
	count->counter = NULL;
	LIST_REMOVE(count, link);
}

static struct weft_counter total(const struct ofi_counter *counter)
{
	struct weft_counter sum = counter->base;

	for (struct ofi_count *at = LIST_FIRST(&counter->counts); at; at = LIST_NEXT(at, link)) {
		sum.done += at->value.done;
		sum.failed += at->value.failed;
	}
	return sum;
}

static bool has_changed(const struct ofi_counter *counter)
{
	struct weft_counter now = total(counter);

	return now.done != counter->seen.done || now.failed != counter->seen.failed;
}

static struct weft_counter poll_counter(struct ofi_counter *counter)
{
	ofi_enter(counter->domain);
	bool found = ofi_progress(counter->domain) > 0;

	ofi_drain(counter->domain);
	found |= has_changed(counter);
	struct weft_counter now = counter->seen = total(counter);

	ofi_leave_poll(counter->domain, found, 0);
	return now;
}

static uint64_t counter_read(struct fid_cntr *fid)
{
	return poll_counter((struct ofi_counter *)fid).done;
}

static uint64_t counter_readerr(struct fid_cntr *fid)
{
	return poll_counter((struct ofi_counter *)fid).failed;
}

static int change(struct fid_cntr *fid, bool errors, bool set, uint64_t value)
{
	struct ofi_counter *counter = (struct ofi_counter *)fid;

	ofi_enter(counter->domain);
	struct weft_counter now = total(counter);

	if (errors)
		counter->base.failed += value - (set ? now.failed : 0);
	else
		counter->base.done += value - (set ? now.done : 0);
	return (int)ofi_leave(counter->domain, 0);
}

static int counter_add(struct fid_cntr *fid, uint64_t value)
{
	return change(fid, false, false, value);
}

static int counter_set(struct fid_cntr *fid, uint64_t value)
{
	return change(fid, false, true, value);
}

static int counter_adderr(struct fid_cntr *fid, uint64_t value)
{
	return change(fid, true, false, value);
}

static int counter_seterr(struct fid_cntr *fid, uint64_t value)
{
	return change(fid, true, true, value);
}

static int is_ready(void *subject)
{
	ofi_drain(((struct ofi_counter *)subject)->domain);
	return has_changed(subject);
}

static int is_over(void *subject)
{
	const struct wait *wait = subject;

	ofi_drain(wait->counter->domain);
	struct weft_counter now = total(wait->counter);

	return now.done >= wait->threshold || now.failed != wait->failed;
}

static int counter_wait(struct fid_cntr *fid, uint64_t threshold, int timeout_ms)
{
	struct ofi_counter *counter = (struct ofi_counter *)fid;

	ofi_enter(counter->domain);
	/* A failure that nobody has read yet ends the wait too, however early it came. */
	struct wait wait = {counter, threshold, counter->seen.failed};
	int err = ofi_wait(counter->domain, is_over, &wait, timeout_ms, 0);

	counter->seen = total(counter);
	if (!err && counter->seen.done < threshold)
		err = -FI_EAVAIL;
	return (int)ofi_leave_poll(counter->domain, err != -FI_ETIMEDOUT, err);
}

int ofi_counter_trywait(struct fid *fid)
{
	struct ofi_counter *counter = (struct ofi_counter *)fid;

	ofi_enter(counter->domain);
	return (int)ofi_leave(counter->domain, ofi_trywait(counter->domain, &counter->wait));
}

static int counter_control(struct fid *fid, int command, void *argument)
{
	struct ofi_counter *counter = (struct ofi_counter *)fid;

	return ofi_wait_control(counter->domain, &counter->wait, command, argument);
}

static int counter_close(struct fid *fid)
{
	struct ofi_counter *counter = (struct ofi_counter *)fid;
	struct ofi_domain *domain = counter->domain;

	ofi_enter(domain);
	if (counter->users || !LIST_EMPTY(&counter->counts))
		return (int)ofi_leave(domain, ofi_fail(-FI_EBUSY, FI_LOG_CNTR,
						       "an endpoint or a region still uses it\n"));
	ofi_wait_close(domain, &counter->wait);
	free(counter);
	domain->children--;
	return (int)ofi_leave(domain, 0);
}

static struct fi_ops fid_ops = OFI_FID_OPS(counter_close, OFI_UNSUPPORTED, counter_control);

static struct fi_ops_cntr ops = {
	.size = sizeof(ops),
	.read = counter_read,
	.readerr = counter_readerr,
	.add = counter_add,
	.set = counter_set,
	.wait = counter_wait,
	.adderr = counter_adderr,
	.seterr = counter_seterr,
};

int ofi_counter_open(struct fid_domain *domain, struct fi_cntr_attr *attr, struct fid_cntr **out,
		     void *context)
{
	if (!attr || attr->flags)
		return ofi_fail(-FI_EINVAL, FI_LOG_CNTR,
				"the attributes are NULL, or have flags\n");
	if (attr->events != FI_CNTR_EVENTS_COMP)
		return ofi_fail(-FI_ENOSYS, FI_LOG_CNTR, "only completions can be counted\n");
	int err = ofi_check_wait_object(attr->wait_obj);

	if (err)
		return err;
	struct ofi_counter *counter = calloc(1, sizeof(*counter));

	if (!counter)
		return -FI_ENOMEM;
	counter->fid = (struct fid_cntr){{FI_CLASS_CNTR, context, &fid_ops}, &ops};
	counter->domain = (struct ofi_domain *)domain;
	counter->wait = (struct ofi_wait_object){attr->wait_obj, is_ready, counter};
	ofi_domain_adopt(counter->domain);
	*out = &counter->fid;
	return 0;
}
