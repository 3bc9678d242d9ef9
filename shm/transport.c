/* Opening the transport, and choosing a protocol for each message. */
#include <stdlib.h>

#include "shm/segment.h"
#include "shm/sharing.h"
#include "shm/shm.h"
#include "shm/single_copy.h"

const struct weft_shm_protocol *const weft_shm_protocols[WEFT_SHM_PROTOCOLS] = {
	[WEFT_SHM_INLINE] = &weft_shm_inline, [WEFT_SHM_INJECT] = &weft_shm_inject,
	[WEFT_SHM_IOV] = &weft_shm_iov,       [WEFT_SHM_SAR] = &weft_shm_sar,
	[WEFT_SHM_IPC] = &weft_shm_ipc,
};

static enum weft_shm_protocol_id choose(const struct weft_shm_link *link,
					const struct weft_header *header)
{
	if (header->length <= WEFT_SHM_INLINE_MAX && !(header->flags & WEFT_WIRE_WANTS_ACK))
		return WEFT_SHM_INLINE;
	if (header->length <= WEFT_SHM_EAGER_MAX || (header->flags & WEFT_ACTIVE))
		return WEFT_SHM_INJECT;
	uint32_t methods = weft_shm_peer_methods(link);

	/* A receiver that has not probed yet turns to sar by itself if it must. */
	if (link->shm->transport.endpoint->settings.single_copy &&
	    (!(methods & WEFT_SHM_PROBED) || (methods & WEFT_SHM_READS)))
		return WEFT_SHM_IOV;
	return WEFT_SHM_SAR;
}

static const struct weft_protocol *
shm_inject(struct weft_link *base, const struct weft_header *header, struct weft_iov payload)
{
	struct weft_shm_link *link = weft_shm_link_of(base);
	const struct weft_shm_protocol *protocol = weft_shm_protocols[choose(link, header)];

	return protocol->tx.put(link, header, payload) ? &protocol->base : NULL;
}

static bool shm_send(struct weft_link *base, struct weft_op *op)
{
	struct weft_shm_link *link = weft_shm_link_of(base);
	enum weft_shm_protocol_id id = choose(link, &op->header);
	const struct weft_shm_protocol *protocol = weft_shm_protocols[id];

	if (!protocol->tx.put)
		return weft_shm_lend(link, op, id);
	if (!protocol->tx.put(link, &op->header, weft_op_iov(op)))
		return false;
	op->protocol = &protocol->base;
	weft_tx_done(op, 0);
	return true;
}

static void shm_disconnect(struct weft_link *link, int status)
{
	weft_shm_link_end(weft_shm_link_of(link), status);
}

static void shm_describe(struct weft_link *base, struct weft_peer_info *info)
{
	struct weft_shm_link *link = weft_shm_link_of(base);
	uint32_t methods = weft_shm_peer_methods(link);

	info->self_copy = link->methods;
	info->peer_copy = methods & (WEFT_SHM_READS | WEFT_SHM_WRITES);
	if ((methods & WEFT_SHM_PROBED) && !(methods & WEFT_SHM_READS))
		weft_peer_note(base->peer, "single copy: the peer does not read from us");
}

static void shm_destroy(struct weft_transport *transport)
{
	struct weft_shm *shm = weft_shm_of(transport);

	weft_shm_unlisten(shm);
	weft_shm_handles_fini(shm);
	weft_alarm_stop(&shm->reactor->scheduler, &shm->shortage.retry);
	weft_source_remove(shm->reactor, &shm->source);
	weft_segment_unmap(shm->bell, sizeof(*shm->bell));
	weft_fd_close(&shm->bell_fd);
	free(shm);
}

const struct weft_transport_ops weft_shm_ops = {
	.name = "shm",
	.connect = weft_shm_connect,
	.settle = weft_shm_settle,
	.stop = weft_shm_stop,
	.destroy = shm_destroy,
	.inject = shm_inject,
	.send = shm_send,
	.disconnect = shm_disconnect,
	.describe = shm_describe,
	.rma = &weft_shm_rma,
};

int weft_shm_open(struct weft_endpoint *endpoint, struct weft_transport **transport)
{
	struct weft_shm *shm = calloc(1, sizeof(*shm));
	void *bell;

	if (!shm)
		return weft_fail_memory();
	shm->transport = (struct weft_transport){&weft_shm_ops, endpoint};
	shm->reactor = weft_reactor_of(endpoint->scheduler);
	int err = weft_segment_create("weft-bell", sizeof(*shm->bell), &shm->bell_fd, &bell);

	if (err)
		goto free_shm;
	shm->bell = bell;
	err = weft_shm_listen(shm);
	if (err)
		goto drop_bell;
	weft_shm_allow_ptracer(endpoint);
	weft_shm_poll_init(shm);
	weft_shm_handles_init(shm);
	endpoint->mappings.release = weft_shm_mapping_release;
	weft_source_add(shm->reactor, &shm->source);
	endpoint->contact.flags |= WEFT_CONTACT_SHM;
	*transport = &shm->transport;
	return 0;

drop_bell:
	weft_segment_unmap(shm->bell, sizeof(*shm->bell));
	weft_fd_close(&shm->bell_fd);
free_shm:
	free(shm);
	return err;
}
