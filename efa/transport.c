/* Opening the transport, and choosing a protocol for each message. */
#include <arpa/inet.h>
#include <stdio.h>
#include <stdlib.h>

#include "efa/choose.h"
#include "efa/efa.h"
#include "efa/protocols.h"

_Static_assert(WEFT_ACTIVE_MAX <= WEFT_EFA_EAGER_MAX, "an active message leaves unasked");

static const struct weft_protocol *
efa_choose(struct weft_link *link, const struct weft_header *header, const struct weft_op *op)
{
	if (unlikely(header->kind == WEFT_FRAME_RTS))
		return (weft_efa_link_of(link)->abilities & WEFT_EFA_READS) &&
				       op->memory->nic_access && !weft_op_is_packed(op)
			       ? &weft_efa_read
			       : &weft_efa_long;
	if (unlikely(header->kind != WEFT_FRAME_MESSAGE))
		return &weft_efa_control;
	if (header->length <= WEFT_EFA_INLINE_MAX &&
	    !(header->imm | header->token | (header->flags & WEFT_IMM)))
		return &weft_efa_inline;
	return header->length <= WEFT_EFA_PAYLOAD_MAX ? &weft_efa_eager : &weft_efa_segmented;
}

static void efa_describe(struct weft_link *base, struct weft_peer_info *info)
{
	struct weft_efa_link *link = weft_efa_link_of(base);
	char gid[INET6_ADDRSTRLEN];

	snprintf(info->route, sizeof(info->route), "[%s]:%u",
		 inet_ntop(AF_INET6, link->ah->gid.raw, gid, sizeof(gid)), link->qpn);
	info->self_copy = (link->abilities & WEFT_EFA_READS ? WEFT_COPY_READ : 0) |
			  (link->abilities & WEFT_EFA_WRITES ? WEFT_COPY_WRITE : 0);
	info->peer_copy = info->self_copy;
}

static void efa_stop(struct weft_transport *transport)
{
	weft_efa_of(transport)->stopped = true;
}

static void close_device(struct weft_efa *efa)
{
	weft_efa_device_stop(&efa->device);
	weft_list_each_entry (struct weft_efa_link, link, &efa->links, in_all)
		weft_efa_link_destroy(link);
	weft_efa_memory_fini(&efa->memory);
	weft_efa_device_close(&efa->device);
}

static void efa_destroy(struct weft_transport *transport)
{
	struct weft_efa *efa = weft_efa_of(transport);

	weft_efa_poll_stop(efa);
	weft_alarm_stop(weft_efa_scheduler(efa), &efa->survey);
	close_device(efa);
	weft_keyq_fini(&efa->by_sender);
	free(efa->table);
	free(efa);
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
	.describe = efa_describe,
	.pin = weft_efa_pin_region,
	.rma = &weft_efa_rma,
};

static int open_on(struct weft_efa *efa, struct weft_endpoint *endpoint, struct ibv_device *which)
{
	uint64_t identity = endpoint->contact.identity;
	int err;

	memset(efa, 0, offsetof(struct weft_efa, found));
	efa->transport = (struct weft_transport){&weft_efa_ops, endpoint};
	efa->reactor = weft_reactor_of(endpoint->scheduler);
	weft_list_init(&efa->links);
	weft_keyq_init(&efa->by_sender);
	weft_efa_liveness_init(efa);
	if ((err = weft_efa_device_open(&efa->device, which)) ||
	    (err = weft_efa_memory_init(&efa->memory, &efa->device, endpoint->scheduler,
					identity)) ||
	    (err = weft_efa_device_start(&efa->device, efa->memory.sends, efa->memory.receives,
					 weft_efa_qkey(identity))) ||
	    (err = weft_efa_receives_start(efa)) || (err = weft_efa_poll_start(efa))) {
		close_device(efa);
		return err;
	}
	weft_efa_sends_start(efa);
	memcpy(endpoint->contact.gid, efa->device.gid.raw, sizeof(endpoint->contact.gid));
	endpoint->contact.qpn = (uint16_t)efa->device.qp->qp_num;
	endpoint->contact.flags |= WEFT_CONTACT_EFA;
	return 0;
}

static int open_on_one_of(struct ibv_device **all, struct weft_endpoint *endpoint,
			  struct weft_transport **transport)
{
	struct weft_efa_choice choice;
	int err = weft_efa_choose(all, endpoint->settings.efa_device, &choice);

	if (err)
		return err;
	struct weft_efa *efa = malloc(sizeof(*efa));

	if (!efa)
		return weft_fail_memory();
	err = open_on(efa, endpoint, choice.ranked[0]);
	for (unsigned i = 1; err && i < choice.count; i++)
		err = open_on(efa, endpoint, choice.ranked[i]);
	if (err) {
		free(efa);
		return err;
	}
	const struct weft_efa_device *opened = &efa->device;

	weft_efa_describe_devices(&choice, &opened, 1, endpoint->details[WEFT_TRANSPORT_EFA],
				  sizeof(endpoint->details[WEFT_TRANSPORT_EFA]));
	*transport = &efa->transport;
	return 0;
}

int weft_efa_open(struct weft_endpoint *endpoint, struct weft_transport **transport)
{
	struct ibv_device **all;
	int err = weft_efa_list_devices(&all);

	if (!err)
		err = open_on_one_of(all, endpoint, transport);
	if (all)
		ibv_free_device_list(all);
	return err;
}
