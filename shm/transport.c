/* Opening and closing the transport. */
#include <stdio.h>
#include <stdlib.h>

#include "mem/segment.h"
#include "reactor/clock.h"
#include "shm/bulk.h"
#include "shm/sharing.h"
#include "shm/shm.h"
#include "shm/single_copy.h"

static void note_silence(struct weft_shm_link *link)
{
	char pid[16] = "PID";

	if (link->pid)
		snprintf(pid, sizeof(pid), "%d", link->pid);
	weft_peer_note(link->base.peer,
		       "shm: it accepted, and was slow to answer (see `weft stat %s`)", pid);
}

static void shm_describe(struct weft_link *base, struct weft_peer_info *info)
{
	struct weft_shm_link *link = weft_shm_link_of(base);
	uint32_t methods = weft_shm_peer_methods(link);

	info->self_copy = link->methods;
	info->peer_copy = methods & (WEFT_SHM_READS | WEFT_SHM_WRITES);
	/* Where we cannot copy either, our own reason is most likely the peer's too. */
	if ((methods & WEFT_SHM_PROBED) && !(methods & WEFT_SHM_READS) && link->methods)
		weft_peer_note(base->peer, "single copy: the peer cannot read our memory (the "
					   "reasons that it has for us say why)");
	if (!base->peer_serial && !base->status &&
	    weft_clock_now() - link->created_at >=
		    base->peer->endpoint->settings.connect_timeout_ns)
		note_silence(link);
}

static bool shm_is_full(struct weft_link *link)
{
	return weft_shm_link_of(link)->blocked;
}

static void shm_gate_left(struct weft_link *link)
{
	weft_shm_tell_access_ended(weft_shm_link_of(link));
}

static void free_shm(struct weft_shm *shm)
{
	weft_segment_unmap(shm->commons, sizeof(*shm->commons));
	weft_fd_close(&shm->commons_fd);
	free(shm->bounce);
	free(shm);
}

static void shm_destroy(struct weft_transport *transport)
{
	struct weft_shm *shm = weft_shm_of(transport);

	weft_shm_unlisten(shm);
	weft_ipc_fini(&shm->ipc);
	weft_alarm_stop(&shm->reactor->scheduler, &shm->retry);
	weft_alarm_stop(&shm->reactor->scheduler, &shm->bell_review);
	weft_source_remove(shm->reactor, &shm->source);
	free_shm(shm);
}

const struct weft_transport_ops weft_shm_ops = {
	.name = "shm",
	.connect = weft_shm_connect,
	.accept_all = weft_shm_accept_all,
	.stop = weft_shm_stop,
	.destroy = shm_destroy,
	.choose = weft_shm_choose,
	.stream = &weft_shm_sar,
	.schedule = weft_shm_link_attend,
	.release = weft_shm_link_release,
	.is_full = shm_is_full,
	.is_refused = weft_shm_is_refused,
	.describe = shm_describe,
	.rma = &weft_shm_rma,
	.gate_left = shm_gate_left,
};

int weft_shm_open(struct weft_endpoint *endpoint, struct weft_transport **transport)
{
	struct weft_shm *shm = calloc(1, sizeof(*shm));
	void *commons = NULL;

	if (!shm)
		return weft_fail_memory();
	shm->transport = (struct weft_transport){&weft_shm_ops, endpoint};
	shm->reactor = weft_reactor_of(endpoint->scheduler);
	int err = weft_segment_create("weft-commons", sizeof(*shm->commons), &shm->commons_fd,
				      &commons);

	shm->commons = commons;
	if (!err && !(shm->bounce = aligned_alloc(WEFT_CACHE_LINE, WEFT_ACTIVE_MAX)))
		err = weft_fail_memory();
	if (err || (err = weft_shm_listen(shm))) {
		free_shm(shm);
		return err;
	}
	shm->bell = &shm->commons->bell;
	shm->tuning = weft_shm_tune(&endpoint->settings);
	weft_shm_bulk_init(&shm->bulk, shm->commons);
	weft_shm_allow_ptracer(endpoint);
	weft_shm_poll_init(shm);
	weft_shm_handshake_init(shm);
	weft_shm_sharing_init(shm);
	weft_source_add(shm->reactor, &shm->source);
	endpoint->contact.flags |= WEFT_CONTACT_SHM;
	*transport = &shm->transport;
	return 0;
}
