/* Wires: making and ending them, and the frames that they carry. */
#include "wire.h"

struct network network;

static const struct weft_transport_ops wire_ops[NATIVE_KINDS];

static struct port *port_of(struct weft_transport *transport)
{
	return weft_container_of(transport, struct port, transport);
}

static struct end *end_at(struct weft_list *node)
{
	return weft_container_of(node, struct end, in_port);
}

static struct frame *frame_at(struct weft_list *node)
{
	return weft_container_of(node, struct frame, link);
}

static struct chore *chore_at(struct weft_list *node)
{
	return weft_container_of(node, struct chore, link);
}

static void lose_frame(struct end *end, struct frame *frame)
{
	if (frame->kind == FRAME_EAGER || frame->kind == FRAME_ANNOUNCE ||
	    frame->kind == FRAME_NOTICE)
		end->port->lost += frame->header.kind <= WEFT_FRAME_RTS &&
				   !(frame->header.flags & WEFT_WIRE_CONTROL);
	/* Its send may have completed with it. */
	end->port->lost += frame->kind == FRAME_DATA;
	weft_list_unlink(&frame->link);
	end->queued--;
	free(frame);
}

void end_push(struct end *end, struct frame frame, struct weft_iov payload)
{
	size_t length = weft_header_payload(&frame.header) * (frame.kind != FRAME_NOTICE);
	struct frame *copy = own_memory(sizeof(*copy) + length);

	*copy = frame;
	copy->due = after_a_while();
	weft_iov_gather(copy->payload, payload, 0, length);
	weft_list_append(&end->other->inbox, &copy->link);
	end->other->queued++;
	if (end->other->closed || end->other->deaf)
		lose_frame(end->other, copy);
}

static void push_signal(struct end *end, enum frame_kind kind, int status)
{
	end_push(end, (struct frame){.kind = kind, .status = status}, (struct weft_iov){0});
}

void end_schedule(struct end *end, struct chore *chore, uint64_t due)
{
	chore->due = due;
	weft_list_append_once(&end->chores, &chore->link);
}

static void unbatch(struct end *end, struct weft_op *op)
{
	weft_list_unlink(&op->link);
	end->other->queued--;
}

static void cancel_batched(struct weft_link *link, struct weft_op *op, int status)
{
	unbatch(end_of(link), op);
	weft_tx_unsent(op, status);
}

static void flush(struct end *end)
{
	while (!weft_list_empty(&end->batch)) {
		struct weft_op *op = weft_op_of(end->batch.next);

		unbatch(end, op);
		end_push(end, (struct frame){.kind = FRAME_EAGER, .header = op->header},
			 weft_op_iov(op));
		weft_tx_done(op, 0);
	}
}

static bool has_room(const struct end *end)
{
	return !end->link.status && end->other->queued < network.capacity;
}

static bool find_room(struct end *end)
{
	insist(end->up, "the core sends before the link is up");
	end->blocked |= !has_room(end);
	return has_room(end);
}

bool end_find_room(struct end *end)
{
	if (!find_room(end))
		return false;
	flush(end);
	return true;
}

static bool inject(struct weft_link *link, const struct weft_header *header,
		   struct weft_iov payload)
{
	if (!end_find_room(end_of(link)))
		return false;
	end_push(end_of(link), (struct frame){.kind = FRAME_EAGER, .header = *header}, payload);
	return true;
}

static bool batch(struct weft_link *link, struct weft_op *op)
{
	struct end *end = end_of(link);

	if (!find_room(end))
		return false;
	insist(!weft_op_is_on_gpu(op), "the core has not staged a small message");
	weft_list_append(&end->batch, &op->link);
	end->other->queued++;
	if (!(op->flags & WEFT_MORE) && !one_in(4))
		flush(end);
	return true;
}

static const struct weft_protocol eager = {
	.name = "wire-eager", .tx = {.inject = inject, .start = batch, .cancel = cancel_batched}};

static const struct weft_protocol *
wire_choose(struct weft_link *link, const struct weft_header *header, const struct weft_op *op)
{
	(void)link, (void)op;
	return header->kind == WEFT_FRAME_RTS ? large_choose() : &eager;
}

static void come_up(struct end *end)
{
	end->up = true;
	weft_link_up(&end->link);
}

static void attach(struct end *end, struct weft_peer *peer)
{
	end->attached = true;
	weft_link_attach(&end->link, peer);
	push_signal(end, FRAME_HELLO, 0);
}

static void close_end(struct end *end, int status)
{
	struct wire *wire = end->wire;

	end->closed = true;
	weft_list_unlink(&end->in_port);
	weft_list_each (node, &end->inbox)
		lose_frame(end, frame_at(node));
	push_signal(end, FRAME_BYE, status == -ENOMEM ? -ECONNRESET : status);
	if (!end->other->closed)
		return;
	large_free_all(wire);
	free(wire);
}

static struct end *lay_wire(struct port *from, struct port *to)
{
	struct wire *wire = own_memory(sizeof(*wire));

	for (int side = 0; side < 2; side++) {
		struct end *end = &wire->ends[side];

		end->wire = wire;
		end->other = &wire->ends[!side];
		end->port = side ? to : from;
		end->link = (struct weft_link){&wire_ops[network.native], NULL, network.eager_max,
					       network.credit_max};
		end->link.features = one_in(4) ? 0 : WEFT_FEATURES;
		if (network.native == NATIVE_MAPPED) {
			end->link.our_gates = end->gates;
			end->link.their_gates = end->other->gates;
		}
		weft_list_init(&end->inbox);
		weft_list_init(&end->batch);
		weft_list_init(&end->chores);
		weft_list_append(&end->port->ends, &end->in_port);
	}
	return wire->ends;
}

static struct end *oldest_to(struct port *port, const struct port *other)
{
	weft_list_each (node, &port->ends)
		if (end_at(node)->other->port == other)
			return end_at(node);
	return NULL;
}

static int wire_connect(struct weft_transport *transport, struct weft_peer *peer)
{
	struct port *from = port_of(transport), *to = &network.ports[peer->contact.identity - 1];
	struct end *end = oldest_to(from, to);

	insist(!end || !end->attached, "the core connects to a peer that has a link");
	if (!end && !to->listening && one_in(2))
		return weft_fail(-EHOSTUNREACH, "nobody listens");
	bool refused = !end && !to->listening;

	if (!end)
		end = lay_wire(from, to);
	attach(end, peer);
	if (refused)
		close_end(end->other, -EHOSTUNREACH);
	else if (network.sends_early)
		come_up(end);
	return 0;
}

static void wire_schedule(struct weft_link *link)
{
	if (link->stage != WEFT_LINK_ENDING)
		return;
	link->stage = WEFT_LINK_PARTING;
	end_of(link)->ending_due = after_a_while();
}

static void wire_release(struct weft_link *link)
{
	close_end(end_of(link), link->status);
}

static void finish(struct end *end)
{
	int status = end->link.status;

	weft_list_each (node, &end->batch)
		cancel_batched(&end->link, weft_op_of(node), status);
	while (!weft_list_empty(&end->chores))
		chore_at(end->chores.next)->run(chore_at(end->chores.next), status);
	weft_link_cancel_transfers(&end->link);
	if (end->up && end->link.our_gates && !weft_rma_stop(&end->link, status, true)) {
		end->ending_due = WEFT_NEVER;
		return;
	}
	bool refused = !end->up && status == -EHOSTUNREACH;

	trace("link down", end->port->number, (uint64_t)end->other->port->number, status);
	if (refused)
		weft_link_refused(&end->link);
	else
		weft_link_down(&end->link);
}

static int take_frame(struct end *end, struct frame *frame)
{
	switch (frame->kind) {
	case FRAME_HELLO:
		come_up(end);
		weft_link_answered(&end->link);
		return 0;
	case FRAME_EAGER:
		if (frame->header.kind != WEFT_FRAME_MESSAGE)
			return weft_rendezvous_take(&end->link, &frame->header);
		return weft_rx_eager(end->link.peer, &frame->header, frame->payload, &eager);
	case FRAME_NOTICE:
		return weft_rma_notice(end->link.peer, frame->header.imm, frame->header.length);
	case FRAME_BYE:
		weft_link_end(&end->link, WEFT_LINK_ENDING, frame->status);
		return 0;
	default:
		return large_take(end, frame);
	}
}

static uint64_t inbox_due(const struct end *end)
{
	// NOLINTNEXTLINE(clang-analyzer-unix.Malloc): a frame is unlinked before it is freed
	return weft_list_empty(&end->inbox) ? WEFT_NEVER : frame_at(end->inbox.next)->due;
}

static void read_frames(struct end *end)
{
	for (uint64_t left = 1 + below(16); left && inbox_due(end) <= chance.now; left--) {
		// NOLINTNEXTLINE(clang-analyzer-unix.Malloc): as above
		struct frame *frame = frame_at(end->inbox.next);

		weft_list_unlink(&frame->link);
		end->queued--;
		trace("frame", end->port->number,
		      (uint64_t)end->other->port->number * 10 + frame->kind, frame->header.flags);
		int err = take_frame(end, frame);

		if (err == -ENOMEM) {
			weft_list_append(end->inbox.next, &frame->link);
			end->queued++;
			return;
		}
		insist(!err, "the core refuses an honest frame: %s", weft_last_error());
		free(frame);
	}
}

static uint64_t end_due(struct end *end)
{
	uint64_t due = inbox_due(end);

	if (!end->attached)
		return oldest_to(end->port, end->other->port) == end ? due : WEFT_NEVER;
	if (!weft_list_empty(&end->batch) || end->gate_left ||
	    ((end->blocked || !weft_list_empty(&end->link.pushing)) && has_room(end)))
		return 0;
	weft_list_each (node, &end->chores)
		due = weft_min(due, chore_at(node)->due);
	return end->link.status ? weft_min(due, end->ending_due) : due;
}

static void run_chores(struct end *end)
{
	struct weft_list waiting;

	/* One chore may end another. */
	weft_list_take(&waiting, &end->chores);
	while (!weft_list_empty(&waiting)) {
		struct chore *chore = chore_at(waiting.next);

		weft_list_unlink(&chore->link);
		weft_list_append(&end->chores, &chore->link);
		if (chore->due <= chance.now)
			chore->run(chore, 0);
	}
}

static void serve(struct end *end)
{
	if (!end->attached) {
		struct weft_peer *peer;

		if (weft_peer_for_identity(end->port->transport.endpoint,
					   (uint64_t)end->other->port->number + 1, &peer))
			return;
		attach(end, peer);
	}
	flush(end);
	read_frames(end);
	run_chores(end);
	if (end->blocked && has_room(end)) {
		end->blocked = false;
		weft_tx_resume(end->link.peer);
	}
	while (weft_tx_advance(&end->link) && !one_in(4))
		continue;
	if (end->gate_left) {
		end->gate_left = false;
		end->ending_due = weft_min(end->ending_due, after_a_while());
		weft_gates_review(&end->link);
	}
	if (end->link.status && end->ending_due <= chance.now)
		finish(end);
}

static int wire_poll(struct weft_source *source)
{
	int work = 0;

	weft_list_each (node, &weft_container_of(source, struct port, source)->ends) {
		if (end_due(end_at(node)) > chance.now)
			continue;
		serve(end_at(node));
		work++;
	}
	return work;
}

uint64_t port_due(struct port *port)
{
	uint64_t due = WEFT_NEVER;

	weft_list_each (node, &port->ends)
		due = weft_min(due, end_due(end_at(node)));
	return due;
}

static bool wire_arm(struct weft_source *source)
{
	return port_due(weft_container_of(source, struct port, source)) > chance.now;
}

static void wire_stop(struct weft_transport *transport)
{
	port_of(transport)->listening = false;
	weft_list_each (node, &port_of(transport)->ends)
		if (!end_at(node)->attached)
			close_end(end_at(node), -ESHUTDOWN);
}

static void wire_destroy(struct weft_transport *transport)
{
	insist(weft_list_empty(&port_of(transport)->ends), "a transport goes before its links");
	weft_source_remove(weft_reactor_of(transport->endpoint->scheduler),
			   &port_of(transport)->source);
}

static void gate_left(struct weft_link *link)
{
	end_of(link)->other->gate_left = true;
}

#define WIRE_OPS(native)                                                                           \
	{                                                                                          \
		.name = "wire", .connect = wire_connect, .stop = wire_stop,                        \
		.destroy = wire_destroy, .choose = wire_choose, .stream = &streaming,              \
		.gate_left = gate_left, .schedule = wire_schedule, .release = wire_release,        \
		.rma = native                                                                      \
	}

static const struct weft_transport_ops wire_ops[NATIVE_KINDS] = {
	WIRE_OPS(NULL), WIRE_OPS(&mapped_rma), WIRE_OPS(&device_rma)};

void port_open(int number, struct weft_endpoint *endpoint)
{
	struct port *port = &network.ports[number];

	*port = (struct port){.transport = {&wire_ops[network.native], endpoint},
			      .source = {.poll = wire_poll, .arm = wire_arm},
			      .number = number,
			      .listening = true};
	weft_list_init(&port->ends);
	endpoint->contact = (struct weft_contact){.identity = (uint64_t)number + 1};
	endpoint->transports[WIRE_SLOT] = &port->transport;
	weft_source_add(weft_reactor_of(endpoint->scheduler), &port->source);
}

static void cut_towards(struct end *end)
{
	while (end->inbox.next != end->inbox.prev && !one_in(4))
		lose_frame(end, frame_at(end->inbox.prev)); // NOLINT(clang-analyzer-unix.Malloc)
	push_signal(end->other, FRAME_BYE, -ECONNRESET);
	/* No frame may be delivered after one that was lost. */
	end->deaf = true;
}

void port_cut(struct port *port, const struct port *other)
{
	weft_list_each (node, &port->ends) {
		struct end *end = end_at(node);

		if (end->deaf || (other && end->other->port != other))
			continue;
		cut_towards(end);
		cut_towards(end->other);
	}
}

void port_check_accounts(struct port *port)
{
	weft_list_each (node, &port->ends) {
		const struct end *end = end_at(node);

		insist(end->up && end->other->up && !end->link.status, "a link is stuck");
		const struct weft_peer *ours = end->link.peer, *theirs = end->other->link.peer;

		insist(ours->credit + theirs->owed == network.credit_max,
		       "node %d has %u of credit, and node %d owes %u", port->number, ours->credit,
		       end->other->port->number, theirs->owed);
		insist(ours->rma.notices == theirs->rma.notices_owed,
		       "node %d has sent %u notices, and node %d counts %u", port->number,
		       ours->rma.notices, end->other->port->number, theirs->rma.notices_owed);
	}
}
