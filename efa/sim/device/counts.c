/* Each device keeps its own counts. Those of the network are their sums. */
#include <inttypes.h>
#include <stdio.h>

#include "device.h"

static const char *const names[COUNT_STATUS] = {
	[COUNT_SENDS] = "sends",
	[COUNT_SEND_BYTES] = "send-bytes",
	[COUNT_READS] = "reads",
	[COUNT_READ_BYTES] = "read-bytes",
	[COUNT_WRITES] = "writes",
	[COUNT_WRITE_BYTES] = "write-bytes",
	[COUNT_GPU_BYTES] = "gpu-bytes",
	[COUNT_INLINE] = "inline",
	[COUNT_IMMEDIATES] = "immediates",
	[COUNT_UNSOLICITED] = "unsolicited",
	[COUNT_UNKNOWN_SENDERS] = "unknown-senders",
	[COUNT_REORDERED] = "reordered",
	[COUNT_RNR] = "rnr",
	[COUNT_DROPPED] = "dropped",
	[COUNT_BATCH_OVERRUNS] = "batch-overruns",
	[COUNT_EVENTS] = "events",
	[COUNT_REGISTRATIONS] = "registrations",
	[COUNT_DMABUF_REGISTRATIONS] = "dmabuf-registrations",
	[COUNT_PEER_REGISTRATIONS] = "peer-registrations",
	[COUNT_LIVE_REGISTRATIONS] = "live-registrations",
	[COUNT_LARGEST_REGISTRATION] = "largest-registration",
	[COUNT_LIVE_CONTEXTS] = "live-contexts",
};

void tally(const struct context *context, enum count count, uint64_t amount)
{
	context->device->counts[count] += amount;
}

static void print(struct reply *reply, const char *name, uint64_t value)
{
	size_t room = sizeof(reply->bytes) - reply->size;
	int length = snprintf(reply->bytes + reply->size, room, "%s %" PRIu64 "\n", name, value);

	if ((size_t)length < room)
		reply->size += (uint32_t)length;
}

static void add(uint64_t totals[COUNTS], const struct device *device)
{
	for (enum count count = 0; count < COUNTS; count++) {
		if (count == COUNT_LARGEST_REGISTRATION)
			totals[count] = MAX(totals[count], device->counts[count]);
		else
			totals[count] += device->counts[count];
	}
}

void counts_print(const struct device *only, struct reply *reply)
{
	uint64_t totals[COUNTS] = {0}, errors = 0;
	const struct device *device;

	contexts_reap();
	SLIST_FOREACH (device, &devices, link)
		if (!only || device == only)
			add(totals, device);
	for (enum count count = 0; count < COUNT_STATUS; count++)
		print(reply, names[count], totals[count]);
	for (int status = 1; status <= STATUS_MAX; status++) {
		char name[SETTING_NAME_MAX];

		snprintf(name, sizeof(name), "status-%d", status);
		if (totals[COUNT_STATUS + status])
			print(reply, name, totals[COUNT_STATUS + status]);
		errors += totals[COUNT_STATUS + status];
	}
	print(reply, "errors", errors);
	reply->bytes[reply->size++] = '\0';
}
