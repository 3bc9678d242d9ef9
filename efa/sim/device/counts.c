#include <inttypes.h>
#include <stdio.h>

#include "device.h"

struct counts counts;

static void print(struct reply *reply, const char *name, uint64_t value)
{
	size_t room = sizeof(reply->bytes) - reply->size;
	int length = snprintf(reply->bytes + reply->size, room, "%s %" PRIu64 "\n", name, value);

	if ((size_t)length < room)
		reply->size += (uint32_t)length;
}

void counts_print(struct reply *reply)
{
	uint64_t errors = 0;

	print(reply, "sends", counts.operations[OP_SEND]);
	print(reply, "send-bytes", counts.bytes[OP_SEND]);
	print(reply, "reads", counts.operations[OP_READ]);
	print(reply, "read-bytes", counts.bytes[OP_READ]);
	print(reply, "writes", counts.operations[OP_WRITE]);
	print(reply, "write-bytes", counts.bytes[OP_WRITE]);
	print(reply, "inline", counts.inlines);
	print(reply, "immediates", counts.immediates);
	print(reply, "unsolicited", counts.unsolicited);
	print(reply, "unknown-senders", counts.unknown_senders);
	print(reply, "reordered", counts.reordered);
	print(reply, "rnr", counts.rnr);
	print(reply, "dropped", counts.dropped);
	print(reply, "events", counts.events);
	print(reply, "registrations", counts.registrations);
	for (int status = 1; status <= STATUS_MAX; status++) {
		char name[SETTING_NAME_MAX];

		snprintf(name, sizeof(name), "status-%d", status);
		if (counts.statuses[status])
			print(reply, name, counts.statuses[status]);
		errors += counts.statuses[status];
	}
	print(reply, "errors", errors);
	reply->bytes[reply->size++] = '\0';
}
