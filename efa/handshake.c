/*
 * Making and ending links by hellos. Each side gives a link a random name. A JOIN is answered by a
 * WELCOME that quotes it, and a side sends messages once the other has used its name. Two that call
 * at once just answer each other. Any hello may be repeated, and that is how a slow answer is
 * probed for.
 */
#include "core/admit.h"
#include "efa/send.h"

#define FIRST_GENERATION 0xefa0
/* Links that exist only to turn a caller down. Beyond them it has to ask again. */
#define ORPHANS_MAX 64
#define LASTING_SIZE offsetof(struct weft_efa_hello, serial)

_Static_assert(sizeof(((struct weft_efa_hello *)0)->secret) == WEFT_SECRET_SIZE, "a secret fits");
_Static_assert(WEFT_FEATURES <= UINT16_MAX, "the features fit");

static void name_rails(const struct weft_efa *efa, struct weft_efa_rail_name *names)
{
	for (uint32_t i = 0; i < efa->memory.rails; i++) {
		const struct weft_efa_device *device = &efa->rails[i].device;
		const struct ibv_mr *words = efa->memory.word_mrs[i];

		names[i] = (struct weft_efa_rail_name){.qpn = device->qp->qp_num,
						       .validity_key = words ? words->rkey : 0,
						       .rate = device->rate};
		memcpy(names[i].gid, device->gid.raw, sizeof(names[i].gid));
	}
}

size_t weft_efa_write_hello(const struct weft_efa_link *link, struct weft_efa_hello *hello)
{
	const struct weft_efa_device *device = &link->efa->rails[0].device;

	*hello = (struct weft_efa_hello){
		.head = hello->head,
		.magic = WEFT_EFA_MAGIC,
		.version = link->speaks_version_1 ? 1 : WEFT_EFA_VERSION,
		.qpn = (uint16_t)device->qp->qp_num,
		.identity = link->efa->transport.endpoint->contact.identity,
		.link = link->name,
		.serial = link->base.serial,
		.code = (uint32_t)link->goodbye,
		.abilities = (uint16_t)device->abilities,
		.features = WEFT_FEATURES,
		.part = device->part,
		.rdma_max = device->rdma_max,
		.validity = link->validity,
		.rail_count = link->speaks_version_1 ? 0 : link->efa->memory.rails,
	};
	name_rails(link->efa, hello->rails);
	memcpy(hello->gid, device->gid.raw, sizeof(hello->gid));
	/* Only the intended peer gets the secret, since the qkey is derived from its identity. */
	if (hello->head.kind == WEFT_EFA_JOIN)
		memcpy(hello->secret, link->base.peer->contact.secret, sizeof(hello->secret));
	return weft_efa_hello_size(hello->rail_count);
}

static int make_link(struct weft_efa *efa, struct weft_peer *peer, const uint8_t gid[16],
		     uint16_t qpn)
{
	struct weft_efa_link *link;
	int err = weft_efa_link_create(efa, gid, qpn, peer->contact.identity, &link);

	if (!err && (err = weft_efa_link_adopt(link, peer)))
		weft_efa_link_destroy(link);
	return err;
}

int weft_efa_connect(struct weft_transport *transport, struct weft_peer *peer)
{
	struct weft_efa *efa = weft_efa_of(transport);

	if (!(peer->contact.flags & WEFT_CONTACT_EFA))
		return weft_fail_plain(-EHOSTUNREACH, "the peer has not opened this transport");
	if (efa->fault)
		return weft_efa_fail_status(efa->fault);
	int err = make_link(efa, peer, peer->contact.gid, peer->contact.qpn);

	if (err)
		return err;
	weft_efa_link_owe(weft_efa_link_of(peer->link), WEFT_EFA_JOIN);
	weft_efa_send_backlog(weft_efa_link_of(peer->link));
	weft_efa_ring(efa, false);
	return 0;
}

/* Answers a hello that gets no link. */
static void turn_down(struct weft_efa *efa, const struct weft_efa_hello *hello, int code)
{
	struct weft_efa_link *link;

	if (efa->orphan_count >= ORPHANS_MAX ||
	    weft_efa_link_create(efa, hello->gid, hello->qpn, hello->identity, &link))
		return;
	link->name = hello->head.link;
	link->peer_name = hello->link;
	link->speaks_version_1 = hello->version == 1;
	link->goodbye = code;
	link->base.status = -code;
	link->base.stage = WEFT_LINK_DOWN;
	weft_efa_link_owe(link, WEFT_EFA_BYE);
}

static void learn(struct weft_efa_link *link, const struct weft_efa_hello *hello)
{
	const struct weft_efa_device *device = &link->efa->rails[0].device;

	link->peer_name = hello->link;
	link->base.peer_serial = hello->serial;
	link->base.features = hello->features;
	link->peer_validity = hello->validity;
	link->rdma_max = (uint32_t)weft_min(device->rdma_max, hello->rdma_max);
	link->abilities = device->abilities & hello->abilities;
	if (link->rdma_max < sizeof(uint64_t))
		link->abilities = 0;
	if (link->abilities &&
	    (device->part == FIRST_GENERATION) != (hello->part == FIRST_GENERATION)) {
		link->abilities = 0;
		weft_peer_note(link->base.peer,
			       "efa: no RDMA between devices %#x and %#x, which are of different "
			       "generations (use like instance types)",
			       device->part, hello->part);
	} else if (link->abilities != device->abilities) {
		weft_peer_note(link->base.peer,
			       "efa: its device has no RDMA %s, so packets carry that data (use "
			       "like instance types)",
			       link->abilities & WEFT_EFA_READS ? "write" : "at all");
	}
	weft_efa_pairs_learn(link, hello);
	link->liveness.heard = true;
}

void weft_efa_link_confirm(struct weft_efa_link *link)
{
	if (!link->peer_name || link->base.stage >= WEFT_LINK_DRAINING)
		return;
	link->confirmed = true;
	weft_efa_link_claim_sender(link);
	link->dues &= (uint8_t) ~(1 << WEFT_EFA_JOIN);
	if (link->base.status)
		return;
	weft_link_up(&link->base);
	weft_link_answered(&link->base);
}

static struct weft_efa_link *link_of(const struct weft_peer *peer)
{
	return peer->link && peer->link->ops == &weft_efa_ops ? weft_efa_link_of(peer->link) : NULL;
}

static bool is_repeated(const struct weft_endpoint *endpoint, const struct weft_efa_hello *hello)
{
	const struct weft_peer *peer = weft_peer_find(&endpoint->peers, hello->identity);

	return peer && link_of(peer) && link_of(peer)->peer_name == hello->link;
}

/* Returns the errno to turn the caller down with, or 0. It asks again if it gets no answer. */
static int admit(struct weft_efa *efa, const struct weft_efa_hello *hello)
{
	struct weft_endpoint *endpoint = efa->transport.endpoint;
	struct weft_peer *peer;

	if (!weft_secrets_equal(hello->secret, endpoint->contact.secret, WEFT_SECRET_SIZE) ||
	    hello->identity == endpoint->contact.identity || !hello->identity)
		return EKEYREJECTED;
	if (efa->stopped)
		return ESHUTDOWN;
	if (!is_repeated(endpoint, hello) &&
	    weft_admit(endpoint, &(struct weft_caller_info){"efa"}))
		return EACCES;
	int err = weft_peer_for_identity(endpoint, hello->identity, &peer);

	if (err)
		return err == -ENOSPC ? ENOSPC : 0;
	struct weft_efa_link *link = link_of(peer);

	if (link && link->peer_name && hello->serial > link->base.peer_serial &&
	    (link->confirmed || link->base.status)) {
		/* The peer has started afresh, so its end of this one is gone. */
		weft_efa_link_fail(link, -ECONNABORTED);
		weft_efa_link_conclude(link);
		if (weft_peer_for_identity(endpoint, hello->identity, &peer))
			return 0;
	}
	/* If the two ends have chosen different transports, the later in the order wins. */
	if (peer->link && !link_of(peer))
		return EISCONN;
	if (!peer->link && make_link(efa, peer, hello->gid, hello->qpn)) {
		weft_peer_note(peer, "efa: %s", weft_error_text());
		return 0;
	}
	link = link_of(peer);
	if (link->base.status || hello->serial < link->base.peer_serial ||
	    link->pairs[0].qpn != hello->qpn)
		return 0;
	if (!link->confirmed)
		learn(link, hello);
	weft_efa_link_owe(link, WEFT_EFA_WELCOME);
	return 0;
}

static void take_join(struct weft_efa *efa, const struct weft_efa_hello *hello)
{
	int code = admit(efa, hello);

	if (code == EKEYREJECTED || code == EACCES)
		weft_log_refusal(efa->transport.endpoint, "an EFA caller",
				 code == EACCES ? weft_error_text()
						: "it does not have the address's secret");
	if (code)
		turn_down(efa, hello, code);
}

static void take_welcome(struct weft_efa *efa, struct weft_efa_link *link,
			 const struct weft_efa_hello *hello)
{
	if (!link || (link->confirmed && link->peer_name != hello->link)) {
		turn_down(efa, hello, efa->stopped ? ESHUTDOWN : ECONNABORTED);
		return;
	}
	if (link->base.stage >= WEFT_LINK_DRAINING || hello->serial < link->base.peer_serial)
		return;
	weft_efa_link_owe(link, WEFT_EFA_ACK);
	if (link->confirmed)
		return;
	learn(link, hello);
	weft_efa_link_confirm(link);
}

static int explain_refusal(uint32_t code)
{
	switch (code) {
	case EKEYREJECTED:
		return weft_fail_plain(-EKEYREJECTED, "it refused the address's secret");
	case EACCES:
		return weft_fail_plain(-EKEYREJECTED, WEFT_NOT_ADMITTED);
	case EISCONN:
		return weft_fail_plain(-EHOSTUNREACH, "it reaches us by another transport already "
						      "(give both the same WEFT_TRANSPORTS)");
	case ENOSPC:
		return weft_fail_plain(
			-EHOSTUNREACH,
			"it has as many callers as it can hold (65,535 implicit peers)");
	case EPROTO:
		return weft_fail_plain(-EPROTO, "it found that we broke the protocol");
	default:
		return weft_fail_plain(
			-ECONNRESET,
			"it dropped the link after an error of its own, and its log says which");
	}
}

static void take_bye(struct weft_efa_link *link, const struct weft_efa_hello *hello)
{
	bool orderly = hello->code == ESHUTDOWN || hello->code == ECONNABORTED;

	if (link->peer_name && link->peer_name != hello->link)
		return;
	if (!orderly) {
		int status = explain_refusal(hello->code);

		weft_efa_link_broken(link,
				     link->confirmed && status == -EHOSTUNREACH ? -EPROTO : status);
		link->goodbye = 0;
	} else if (link->confirmed) {
		/* The device may be slow to tell us of packets that the peer has taken already. */
		if ((uint16_t)(hello->head.ack - link->oldest_out) <=
		    (uint16_t)(link->next_out - link->oldest_out))
			weft_efa_end_flights(link, hello->head.ack, 0);
		link->peer_goodbye = -(int)hello->code;
		link->peer_goodbye_at = hello->head.sequence;
		weft_efa_deliver(link);
	} else if (hello->code == ECONNABORTED && !link->base.status &&
		   link->base.peer->id != WEFT_PEER_ANY) {
		/* No message has left yet, so nothing is lost by calling again. */
		link->peer_name = 0;
		link->dues = 0;
		weft_efa_link_owe(link, WEFT_EFA_JOIN);
	} else {
		weft_efa_link_fail(link, -(int)hello->code);
	}
}

/* A caller that gives up before our answer has come can only quote its own name. */
static struct weft_efa_link *link_for(struct weft_efa *efa, const struct weft_efa_hello *hello)
{
	struct weft_efa_link *link = weft_efa_link_named(efa, hello->head.link);

	for (uint32_t slot = 0; !hello->head.link && !link && slot < efa->table_size; slot++)
		if (efa->table[slot] && efa->table[slot]->peer_name == hello->link)
			link = efa->table[slot];
	return link && link->pairs[0].qpn == hello->qpn &&
			       link->base.peer->contact.identity == hello->identity
		       ? link
		       : NULL;
}

static void take_other_version(struct weft_efa *efa, const struct weft_efa_hello *hello)
{
	struct weft_efa_link *link =
		hello->head.kind == WEFT_EFA_JOIN ? NULL : link_for(efa, hello);

	weft_error_record("it speaks version %u of the EFA protocol, and we speak version %u",
			  hello->version, WEFT_EFA_VERSION);
	if (link) {
		weft_efa_link_broken(link, link->confirmed ? -EPROTO : -EHOSTUNREACH);
		link->goodbye = 0;
	} else if (hello->head.kind == WEFT_EFA_JOIN) {
		weft_log(&weft_efa_scheduler(efa)->log,
			 efa->version_warned ? WEFT_LOG_INFO : WEFT_LOG_WARN,
			 "turned an EFA caller down: %s", weft_error_text());
		efa->version_warned = true;
		/* Release 0.1.0 goes on to TCP after this answer, and not after the plainer one. */
		turn_down(efa, hello, hello->version == 1 ? EISCONN : EPROTONOSUPPORT);
	}
}

static bool is_sound(const struct weft_efa_hello *hello, size_t size, uint32_t qpn)
{
	if (size < weft_efa_hello_size(1) || hello->rail_count > WEFT_EFA_RAILS_MAX ||
	    size != weft_efa_hello_size(hello->rail_count) ||
	    (!hello->link && hello->head.kind != WEFT_EFA_BYE) || hello->rails[0].qpn != hello->qpn)
		return false;
	for (uint32_t i = 0; i < hello->rail_count; i++)
		if (hello->rails[i].qpn == qpn)
			return true;
	return false;
}

void weft_efa_take_hello(struct weft_efa *efa, const struct weft_efa_hello *hello, size_t size,
			 uint32_t qpn)
{
	struct weft_efa_link *link;

	if (size < LASTING_SIZE || hello->magic != WEFT_EFA_MAGIC)
		return;
	if (hello->version != WEFT_EFA_VERSION)
		take_other_version(efa, hello);
	else if (!is_sound(hello, size, qpn))
		return;
	else if (hello->head.kind == WEFT_EFA_JOIN)
		take_join(efa, hello);
	else if (hello->head.kind == WEFT_EFA_WELCOME)
		take_welcome(efa, hello->head.link ? link_for(efa, hello) : NULL, hello);
	else if ((link = link_for(efa, hello)))
		take_bye(link, hello);
}
