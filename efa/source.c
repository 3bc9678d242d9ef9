/*
 * The sending side of the read protocol: registering a send's buffers, and describing them. If that
 * takes several turns, the RTS goes ahead without them, so that it holds up no later message and
 * the receiver registers its own buffers meanwhile.
 */
#include <stdlib.h>

#include "efa/protocols.h"

/* What the sender holds for as long as the receiver may read. */
struct weft_efa_source_pins {
	struct weft_op *op;
	struct weft_efa_validity validity;
	struct weft_efa_pins buffers;
	struct weft_list in_unready; /* While they are being registered. */
	bool asked;                  /* A CTS has come meanwhile. */
	struct iovec described;      /* From malloc(); or empty, if packets must do. */
};

static const struct weft_protocol deferred;

/* A send may wait for ever. If its region goes, the receiver is refused and asks for packets. */
static void leave_regions(struct weft_efa_pins *pins)
{
	for (struct weft_efa_pin *pin = pins->at; pin < pins->at + pins->count; pin++) {
		if (pin->registration->region) {
			weft_efa_registration_put(pin->registration);
			pin->registration = NULL;
		}
	}
}

static void describe(struct weft_efa_link *link, struct weft_efa_source_pins *pins)
{
	size_t count = pins->buffers.count, keys_size = 0;
	size_t keys_at = sizeof(struct weft_efa_source) + count * sizeof(struct weft_efa_span);
	struct weft_efa_span spans[WEFT_IOV_MAX];
	struct iovec tables[WEFT_IOV_MAX];

	for (size_t i = 0; i < count; i++) {
		const struct weft_efa_pin *pin = &pins->buffers.at[i];

		tables[i] = weft_efa_registration_describe(pin->registration, pin->offset,
							   pin->length, &spans[i]);
		spans[i].first_key = (uint32_t)(keys_size / sizeof(uint32_t));
		keys_size += tables[i].iov_len;
	}
	if (keys_at + keys_size > WEFT_EFA_PAYLOAD_MAX) {
		weft_peer_note(link->base.peer,
			       "efa: a message goes in packets, since it lies in too many "
			       "registrations (register its memory as one region)");
		return;
	}
	struct weft_efa_source *source = malloc(keys_at + keys_size);

	if (!source)
		return;
	*source = (struct weft_efa_source){pins->validity, count};
	memcpy(source->spans, spans, count * sizeof(*spans));
	weft_iov_gather((char *)source + keys_at, (struct weft_iov){tables, count}, 0, keys_size);
	pins->described = (struct iovec){source, keys_at + keys_size};
}

/* Registering has ended with @err. */
static void settle(struct weft_efa_link *link, struct weft_efa_source_pins *pins, int err)
{
	pins->op->send.unreadable = err == -EFAULT;
	if (!err)
		describe(link, pins);
	if (pins->described.iov_len)
		leave_regions(&pins->buffers);
	else
		weft_efa_unpin(&pins->buffers);
}

static const struct weft_protocol *protocol_for(const struct weft_efa_source_pins *pins)
{
	return pins->described.iov_len ? &weft_efa_read : &weft_efa_long;
}

bool weft_efa_source_start(struct weft_link *base, struct weft_op *op)
{
	struct weft_efa_link *link = weft_efa_link_of(base);

	if (!weft_efa_may_send(link, 1))
		return false;
	struct weft_efa_source_pins *pins = calloc(1, sizeof(*pins));

	if (!pins || !weft_efa_validity_take(&link->efa->memory, &pins->validity)) {
		free(pins);
		op->protocol = &weft_efa_long;
		weft_efa_announce(link, op, (struct iovec){0});
		return true;
	}
	weft_efa_send_state_of(op)->pins = pins;
	pins->op = op;
	weft_list_init(&pins->in_unready);
	int err = weft_efa_link_pin(link, weft_op_span(op, 0), op->header.length,
				    IBV_ACCESS_REMOTE_READ, &pins->buffers);

	if (err == -EINPROGRESS) {
		struct weft_efa_source promise = {pins->validity};

		op->protocol = &deferred;
		weft_list_append(&link->unready, &pins->in_unready);
		weft_efa_announce(link, op, (struct iovec){&promise, sizeof(promise)});
		return true;
	}
	settle(link, pins, err);
	op->protocol = protocol_for(pins);
	weft_efa_announce(link, op, pins->described);
	return true;
}

void weft_efa_sources_advance(struct weft_efa_link *link)
{
	weft_list_each_entry (struct weft_efa_source_pins, pins, &link->unready, in_unready) {
		int err = weft_efa_link_want(link, &pins->buffers);

		if (err == -EINPROGRESS)
			continue;
		weft_list_detach(&pins->in_unready);
		settle(link, pins, err);
		if (pins->asked)
			weft_list_append_once(&link->base.pushing, &pins->op->link);
	}
}

/* Answers the first CTS. The send is then like one whose RTS had the answer in it. */
static size_t send_source(struct weft_link *base, struct weft_op *op)
{
	struct weft_efa_link *link = weft_efa_link_of(base);
	struct weft_efa_source_pins *pins = weft_efa_send_state_of(op)->pins;
	struct weft_header header = {.tag = op->send.receive_token};

	pins->asked = true;
	if (weft_list_empty(&pins->in_unready)) {
		if (!weft_efa_may_send(link, 1))
			return 0;
		weft_copy_any(weft_efa_post_packet(link, WEFT_EFA_SOURCE, &header,
						   pins->described.iov_len),
			      pins->described.iov_base, pins->described.iov_len);
		op->protocol = protocol_for(pins);
		op->send.announced = true;
	}
	weft_list_detach(&op->link);
	return 1;
}

void weft_efa_unpin_source(struct weft_link *link, struct weft_op *op)
{
	struct weft_efa_source_pins *pins = weft_efa_send_state_of(op)->pins;

	if (!pins)
		return;
	weft_efa_validity_drop(&weft_efa_link_of(link)->efa->memory, &pins->validity);
	weft_efa_unpin(&pins->buffers);
	weft_list_unlink(&pins->in_unready);
	free(pins->described.iov_base);
	free(pins);
}

static const struct weft_protocol deferred = {
	.name = "efa-read",
	.tally = WEFT_TALLY(4),
	.tx = {.advance = send_source,
	       .cancel = weft_tx_withdraw,
	       .release = weft_efa_unpin_source,
	       .answers_cts = true},
};
