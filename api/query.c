/* Asking an endpoint about itself and its peers. */
#include <stdio.h>

#include "api/describe.h"
#include "mem/ipc.h"

/* For calls that change nothing. With a result of 0, the caller must leave. */
static int look_at(struct weft_endpoint *endpoint)
{
	return weft_endpoint_check_open(endpoint,
					weft_reactor_enter_to_look(weft_reactor_for(endpoint)));
}

int weft_transport_query_sized(struct weft_endpoint *endpoint, unsigned index,
			       struct weft_transport_info *info, size_t size)
{
	WEFT_REQUIRE(endpoint);
	WEFT_REQUIRE(info);
	if (index >= WEFT_TRANSPORT_COUNT)
		return weft_fail(-ENOENT, "there are only %d transports", WEFT_TRANSPORT_COUNT);
	int err = look_at(endpoint);

	if (err)
		return err;
	struct weft_transport_info ours = {
		.name = weft_transport_name(index),
		.refusal = endpoint->refusals[index][0] ? endpoint->refusals[index] : NULL,
		.detail = endpoint->details[index],
	};

	weft_struct_out(info, size, &ours, sizeof(ours));
	return weft_endpoint_leave(endpoint, 0);
}

int weft_endpoint_query_sized(struct weft_endpoint *endpoint, struct weft_endpoint_info *info,
			      size_t size)
{
	struct weft_counts counts[WEFT_TRANSPORT_COUNT];

	WEFT_REQUIRE(endpoint);
	WEFT_REQUIRE(info);
	int err = look_at(endpoint);

	if (err)
		return err;
	struct weft_endpoint_info ours = endpoint->stats;

	ours.implicit_peers = endpoint->peers.implicit_count;
	if (endpoint->ipc) {
		ours.handles = endpoint->ipc->handles.entries.count;
		ours.handle_bytes = endpoint->ipc->handles.entries.bytes;
		ours.mappings = endpoint->ipc->mappings.count;
		ours.mapping_bytes = endpoint->ipc->mappings.bytes;
	}
	weft_counts_collect(endpoint, NULL, counts);
	for (size_t id = 0; id < WEFT_TRANSPORT_COUNT; id++) {
		ours.delays += counts[id].delays;
		ours.retries += counts[id].retries;
	}
	weft_struct_out(info, size, &ours, sizeof(ours));
	return weft_endpoint_leave(endpoint, 0);
}

int weft_peer_query_sized(struct weft_endpoint *endpoint, weft_peer_id id,
			  struct weft_peer_info *info, size_t size)
{
	struct weft_peer_info ours;
	struct weft_peer *peer;

	WEFT_REQUIRE(endpoint);
	WEFT_REQUIRE(info);
	int err = look_at(endpoint);

	if (err)
		return err;
	err = weft_peer_resolve(endpoint, id, &peer);
	if (!err) {
		weft_peer_describe(peer, &ours);
		weft_struct_out(info, size, &ours, sizeof(ours));
	}
	return weft_endpoint_leave(endpoint, err);
}

int weft_traffic_list(const struct weft_endpoint *endpoint, const struct weft_peer *peer,
		      struct weft_traffic_info *info, int capacity, size_t size)
{
	struct weft_counts counts[WEFT_TRANSPORT_COUNT];
	int count = 0;

	weft_counts_collect(endpoint, peer, counts);
	for (unsigned id = 0; id < WEFT_TRANSPORT_COUNT; id++) {
		for (size_t i = 0; i < WEFT_TALLIES; i++) {
			const struct weft_tally *tally = &counts[id].tallies[i];
			struct weft_traffic_info ours = {
				.transport = weft_transport_name(id),
				.protocol = tally->protocol,
				.sent = tally->sent.messages,
				.sent_bytes = tally->sent.bytes,
				.received = tally->received.messages,
				.received_bytes = tally->received.bytes,
			};

			if (!ours.sent && !ours.received)
				continue;
			if (count < capacity)
				weft_struct_out((char *)info + (size_t)count * size, size, &ours,
						sizeof(ours));
			count++;
		}
	}
	return count;
}

int weft_traffic_query_sized(struct weft_endpoint *endpoint, weft_peer_id id,
			     struct weft_traffic_info *info, int capacity, size_t size)
{
	struct weft_peer *peer = NULL;

	WEFT_REQUIRE(endpoint);
	if (capacity < 0 || (capacity && !info))
		return weft_fail(-EINVAL, "the array is NULL, or its capacity is negative");
	int err = look_at(endpoint);

	if (err)
		return err;
	if (id != WEFT_PEER_ANY && (err = weft_peer_resolve(endpoint, id, &peer)))
		return weft_endpoint_leave(endpoint, err);
	return weft_endpoint_leave(endpoint,
				   weft_traffic_list(endpoint, peer, info, capacity, size));
}

static void write_to_stderr(const char *line, void *context)
{
	(void)context;
	fprintf(stderr, "weft: %s\n", line);
}

int weft_endpoint_dump(struct weft_endpoint *endpoint, weft_dump_callback write, void *context)
{
	WEFT_REQUIRE(endpoint);
	/* A close can hang too, so this one is not refused then. */
	int err = weft_reactor_enter_to_look(weft_reactor_for(endpoint));

	if (err)
		return err;
	weft_dump_endpoint(endpoint, write ? write : write_to_stderr, context);
	return weft_endpoint_leave(endpoint, 0);
}
