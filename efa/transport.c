/* Opening the transport, and choosing a protocol for each message. */
#include <arpa/inet.h>
#include <stdio.h>
#include <stdlib.h>

#include "efa/choose.h"
#include "efa/efa.h"
#include "efa/protocols.h"

/* What a rail starts with if packets come its way only once the first rail has failed. */
#define SPARE_RECEIVES 32

_Static_assert(WEFT_ACTIVE_MAX <= WEFT_EFA_EAGER_MAX, "an active message leaves unasked");

static const struct weft_protocol *
efa_choose(struct weft_link *link, const struct weft_header *header, const struct weft_op *op)
{
	if (unlikely(header->kind == WEFT_FRAME_RTS))
		return (weft_efa_link_of(link)->abilities & WEFT_EFA_READS) &&
				       !weft_op_is_packed(op)
			       ? &weft_efa_read
			       : &weft_efa_long;
	if (unlikely(header->kind != WEFT_FRAME_MESSAGE))
		return &weft_efa_control;
	if (header->length <= WEFT_EFA_INLINE_MAX &&
	    !(header->imm | header->token | (header->flags & WEFT_IMM)))
		return &weft_efa_inline;
	return header->length <= WEFT_EFA_PAYLOAD_MAX ? &weft_efa_eager : &weft_efa_segmented;
}

/* A peer that makes progress has answered long before its device has taken this many. */
#define PROBES_WHEN_SLOW 3

static void efa_describe(struct weft_link *base, struct weft_peer_info *info)
{
	struct weft_efa_link *link = weft_efa_link_of(base);
	char gid[INET6_ADDRSTRLEN];

	snprintf(info->route, sizeof(info->route), "[%s]:%u",
		 inet_ntop(AF_INET6, link->pairs[0].ah->gid.raw, gid, sizeof(gid)),
		 link->pairs[0].qpn);
	info->self_copy = (link->abilities & WEFT_EFA_READS ? WEFT_COPY_READ : 0) |
			  (link->abilities & WEFT_EFA_WRITES ? WEFT_COPY_WRITE : 0);
	info->peer_copy = info->self_copy;
	weft_efa_pairs_describe(link, info);
	if (!link->confirmed && link->liveness.unanswered >= PROBES_WHEN_SLOW)
		weft_peer_note(base->peer,
			       "efa: its device accepted, and its application was slow to answer");
}

static void efa_stop(struct weft_transport *transport)
{
	weft_efa_of(transport)->stopped = true;
}

static void efa_flush_cache(struct weft_transport *transport)
{
	weft_cache_empty(&weft_efa_of(transport)->memory.kept.entries);
}

static void drop_buffers(struct weft_efa *efa)
{
	weft_efa_rails_each (rail, efa)
		weft_efa_receives_drop(rail);
	weft_efa_buffers_drop(&efa->memory);
}

static void close_rails(struct weft_efa *efa)
{
	weft_efa_rails_each (rail, efa) {
		weft_alarm_stop(weft_efa_scheduler(efa), &rail->restart);
		weft_efa_device_stop(&rail->device);
	}
	weft_list_each_entry (struct weft_efa_link, link, &efa->links, in_all)
		weft_efa_link_destroy(link);
	weft_efa_pins_stop(&efa->memory);
	drop_buffers(efa);
	weft_efa_rails_each (rail, efa) {
		if (rail->loopback.ah)
			weft_efa_ah_put(rail->loopback.ah);
		weft_efa_device_close(&rail->device);
	}
}

static void efa_destroy(struct weft_transport *transport)
{
	struct weft_efa *efa = weft_efa_of(transport);

	weft_efa_poll_stop(efa);
	weft_alarm_stop(weft_efa_scheduler(efa), &efa->survey);
	close_rails(efa);
	weft_keyq_fini(&efa->by_sender);
	free(efa->table);
	free(efa);
}

static bool efa_is_full(struct weft_link *link)
{
	return !weft_efa_may_send(weft_efa_link_of(link), 1);
}

const struct weft_transport_ops weft_efa_ops = {
	.name = "efa",
	.connect = weft_efa_connect,
	.stop = efa_stop,
	.destroy = efa_destroy,
	.choose = efa_choose,
	.stream = &weft_efa_long,
	.schedule = weft_efa_link_attend,
	.release = weft_efa_link_release,
	.is_full = efa_is_full,
	.describe = efa_describe,
	.pin = weft_efa_pin_region,
	.flush_cache = efa_flush_cache,
	.rma = &weft_efa_rma,
};

/* Goes on with the rails that open. The spares are for when none does. */
static int open_rails(struct weft_efa *efa, const struct weft_efa_choice *choice)
{
	int err = 0;

	for (unsigned i = 0; i < (efa->memory.rails ? choice->rails : choice->count); i++) {
		err = weft_efa_rail_open(efa, choice->ranked[i]);
		if (err && choice->rails > 1)
			weft_log(&weft_efa_scheduler(efa)->log, WEFT_LOG_WARN,
				 "efa: a rail is left out: %s", weft_error_text());
	}
	return efa->memory.rails ? 0 : err;
}

static int try_buffers(struct weft_efa *efa, uint32_t sends)
{
	int err = weft_efa_buffers_make(&efa->memory, sends);

	weft_efa_rails_each (rail, efa)
		if (!err)
			err = weft_efa_receives_add(
				rail,
				(uint32_t)weft_min(rail->takes_packets ? 2 * sends : SPARE_RECEIVES,
						   rail->receives_max));
	if (err)
		drop_buffers(efa);
	return err;
}

/* Takes fewer if memory cannot be locked. */
static int make_buffers(struct weft_efa *efa)
{
	uint32_t most = efa->memory.sends, sends = most;
	int err;

	while ((err = try_buffers(efa, sends)) == -ENOMEM && sends > WEFT_EFA_SENDS_MIN)
		sends /= 2;
	if (!err && sends < most)
		weft_efa_warn_unregistered(&efa->memory, "the endpoint has fewer packet buffers");
	weft_efa_rails_each (rail, efa) {
		int code = err ? 0 : weft_efa_receives_post(rail);

		/* What memory there is had better go to the user's buffers. */
		if (sends < WEFT_EFA_SENDS_MAX)
			rail->receives_max = (uint32_t)weft_min(rail->receives_max, 2 * sends);
		if (code)
			err = weft_fail(-EIO, "ibv_post_recv: %s", strerror(code));
	}
	return err;
}

static struct weft_efa *create(struct weft_endpoint *endpoint, unsigned rails)
{
	struct weft_efa *efa = calloc(1, sizeof(*efa) + rails * sizeof(*efa->rails));

	if (!efa)
		return NULL;
	struct weft_list *lists[] = {&efa->links, &efa->scheduled, &efa->waiting, &efa->registering,
				     &efa->rejected};

	for (size_t i = 0; i < WEFT_COUNT(lists); i++)
		weft_list_init(lists[i]);
	efa->transport = (struct weft_transport){&weft_efa_ops, endpoint};
	efa->reactor = weft_reactor_of(endpoint->scheduler);
	efa->memory = (struct weft_efa_memory){.endpoint = endpoint,
					       .last_value = endpoint->contact.identity,
					       .registered = weft_efa_take_registered};
	weft_keyq_init(&efa->by_sender);
	weft_efa_liveness_init(efa);
	weft_efa_pins_start(&efa->memory);
	return efa;
}

static int open_on_chosen(struct ibv_device **all, struct weft_endpoint *endpoint,
			  struct weft_transport **transport)
{
	struct weft_efa_choice choice;
	int err = weft_efa_choose(all, endpoint->settings.efa_device, &choice);

	if (err)
		return err;
	struct weft_efa *efa = create(endpoint, choice.rails);

	if (!efa)
		return weft_fail_memory();
	if ((err = open_rails(efa, &choice)) || (err = make_buffers(efa)) ||
	    (err = weft_efa_poll_start(efa))) {
		close_rails(efa);
		free(efa);
		return err;
	}
	const struct weft_efa_device *first = &efa->rails[0].device;

	weft_efa_sends_start(efa);
	memcpy(endpoint->contact.gid, first->gid.raw, sizeof(endpoint->contact.gid));
	endpoint->contact.qpn = (uint16_t)first->qp->qp_num;
	endpoint->contact.flags |= WEFT_CONTACT_EFA;
	weft_efa_describe_devices(&choice, (const void *)efa->memory.devices, efa->memory.rails,
				  endpoint->details[WEFT_TRANSPORT_EFA],
				  sizeof(endpoint->details[WEFT_TRANSPORT_EFA]));
	*transport = &efa->transport;
	return 0;
}

int weft_efa_open(struct weft_endpoint *endpoint, struct weft_transport **transport)
{
	struct ibv_device **all;
	int err = weft_efa_list_devices(&all);

	if (!err)
		err = open_on_chosen(all, endpoint, transport);
	if (all)
		weft_verbs.ibv_free_device_list(all);
	return err;
}
