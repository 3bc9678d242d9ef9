/* Hosts that are cut off and devices that fail, and what becomes of the requests between them. */
#include "device.h"

#define SILENCE_PAUSE (5 * MS)
/* The most that still arrives of what was in flight when a device went silent. */
#define LAST_BYTES (2 << 20)

static bool is_cut_off[HOSTS_MAX];

void host_cut(uint16_t host, bool is_cut)
{
	is_cut_off[host] = is_cut;
	qps_unpark();
}

void device_set_health(struct device *device, enum health health)
{
	if (health == HEALTH_SILENT && device->health != HEALTH_SILENT) {
		device->last_serial = schedule_last_serial();
		device->last_bytes = LAST_BYTES;
	}
	device->health = health;
	if (health != HEALTH_GOOD)
		dma_flush(device);
	if (health == HEALTH_BROKEN)
		qps_break(device);
	qps_unpark();
}

static bool are_hosts_apart(const struct device *a, const struct device *b)
{
	return a->host != b->host && (is_cut_off[a->host] || is_cut_off[b->host]);
}

/* The end that has gone silent, or NULL. A device always hears itself. */
static struct device *silent_end(struct device *a, struct device *b)
{
	if (a == b)
		return NULL;
	if (a->health == HEALTH_SILENT)
		return a;
	return b->health == HEALTH_SILENT ? b : NULL;
}

bool gets_through(struct work *work, const struct route *route)
{
	struct device *source = work->qp->object.context->device;
	struct device *silent = silent_end(source, route->target);
	uint32_t left = work->length - work->moved;

	if (are_hosts_apart(source, route->target))
		return false;
	if (!silent || work->outruns_failure)
		return true;
	if (!work->may_outrun_failure || !route->has_answered ||
	    work->serial > silent->last_serial || left > silent->last_bytes)
		return false;
	silent->last_bytes -= left;
	work->outruns_failure = true;
	return true;
}

bool is_answer_lost(const struct work *work)
{
	return work->responder && !work->qp->is_datagram &&
	       silent_end(work->qp->object.context->device, work->responder);
}

bool wait_in_silence(struct work *work)
{
	uint64_t timeout = work->qp->object.context->settings.faults.timeout_ms * MS;

	if (!work->silent_since)
		work->silent_since = now;
	if (work->qp->is_datagram || now - work->silent_since >= timeout)
		return false;
	schedule_after(work, SILENCE_PAUSE);
	return true;
}
