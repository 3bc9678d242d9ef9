/* Endpoints: opening and driving them, their tables, and the ways in which they part. */
#include <stdio.h>

#include "world.h"

static void on_peer(struct weft_endpoint *endpoint, weft_peer_id id, enum weft_peer_event event,
		    int status, void *context)
{
	struct node *node = context;

	(void)endpoint;
	trace("peer event", node->number, id, status);
	insist(!node->loop->calls && !node->closing, "a peer event comes in a post, or in a close");
	insist(event == WEFT_PEER_ARRIVED || node->parted, "a peer is lost for no cause");
	react(node);
}

static struct book *pick_book(struct node *node)
{
	struct node *other = &world.nodes[below((uint64_t)node->number + 1)];
	struct book *book = &world.books[node->number];

	if (other != node && one_in(3))
		return other->book;
	check_ok(weft_table_open(&book->table));
	memset(book->ids, 0xff, sizeof(book->ids));
	return book;
}

static void pick_settings(struct node *node, char *settings, size_t size)
{
	unsigned sends = world.flooded ? 16384 : (unsigned)ONE_OF(4, 64, 16384, 16384);
	unsigned receives = (unsigned)ONE_OF(8, 64, 16384, 16384);
	unsigned budget = (unsigned)ONE_OF(0, 2048, 32768, 1 << 30);

	node->budget = budget;
	snprintf(settings, size,
		 "transports=self; send_queue=%u; recv_queue=%u; unexpected_budget=%u; "
		 "buffer_after=%u",
		 sends, receives, budget, (unsigned)ONE_OF(0, 1, 4, 64));
}

void open_node(void)
{
	struct node *node = &world.nodes[world.node_count];
	char settings[128];
	struct weft_endpoint_opts opts = {
		.settings = settings, .on_peer = on_peer, .context = node};

	node->number = world.node_count++;
	node->loop = &world.loops[below((uint64_t)world.loop_count)];
	node->book = pick_book(node);
	memset(node->implicit_ids, 0xff, sizeof(node->implicit_ids));
	each_node (other)
		node->parted |= (uint32_t) !!other->closing << other->number;
	/* Without the memory for an answer, a link is ended. */
	node->parted |= world.starved ? UINT32_MAX : 0;
	pick_settings(node, settings, sizeof(settings));
	opts.table = node->book->table;
	if (one_in(16))
		check_ok(weft_queue_open(node->loop->reactor, &node->queue));
	else if (!(node->polled = world.flooded || one_in(2)))
		opts.callback = on_completion;
	opts.queue = node->queue;
	trace("open", node->number, (uint64_t)(node->loop - world.loops), node->book - world.books);
	check_ok(weft_endpoint_open(node->loop->reactor, &opts, &node->endpoint));
	port_open(node->number, node->endpoint);
	check_ok(weft_endpoint_address(node->endpoint, &node->address));
	check_ok(weft_handler_set(node->endpoint, ACTIVE_ID, on_active, NULL));
	open_sites(node);
}

int turn(struct loop *loop)
{
	loop->turning = true;
	shortage.exposed++;
	int work = weft_reactor_progress(loop->reactor);

	shortage.exposed--;
	loop->turning = false;
	check(work >= 0);
	return work;
}

int take_completions(struct node *node)
{
	struct weft_completion done[8];
	int capacity = 1 + (int)below(COUNT(done)), count = 0;

	node->loop->turning = true;
	shortage.exposed++;
	if (node->queue)
		count = weft_queue_poll(node->queue, done, capacity);
	else if (node->polled && !node->closed)
		count = weft_poll(node->endpoint, done, capacity);
	check(count >= 0);
	/* The endpoint may be gone before the batch has been looked at. */
	node->leaving = count && (done[count - 1].flags & WEFT_CLOSED);
	for (int i = 0; i < count; i++)
		take_completion(node, &done[i]);
	shortage.exposed--;
	node->loop->turning = false;
	return count;
}

struct node *pick_peer(struct node *node, weft_peer_id *id)
{
	struct node *peer = world.nodes;

	/* Few pairs keep the queues deep. Those that have gone are tried less often. */
	for (int tries = 0; tries < 4; tries++) {
		peer = &world.nodes[one_in(2) ? (node->number + 1) % world.node_count
					      : (int)below((uint64_t)world.node_count)];
		if (!peer->closing)
			break;
	}
	weft_peer_id *listed = &node->book->ids[peer->number];

	*id = node->implicit_ids[peer->number];
	if (*id != WEFT_PEER_ANY && !one_in(4))
		return peer;
	if (*listed == WEFT_PEER_ANY)
		check_ok(CALL(node, weft_table_insert(node->book->table, &peer->address, listed)));
	*id = *listed;
	return peer;
}

void check_source(struct node *node, const struct node *source, weft_peer_id id)
{
	weft_peer_id *implicit = &node->implicit_ids[source->number];

	/* A peer that has been removed needs memory for its implicit id. */
	if (id == WEFT_PEER_ANY && world.starved && node->book->has_removed)
		return;
	if (!(id & WEFT_PEER_IMPLICIT)) {
		insist(id == node->book->ids[source->number] || node->book->has_removed,
		       "node %d gets a wrong id for node %d", node->number, source->number);
		return;
	}
	insist(id != WEFT_PEER_ANY && (*implicit == WEFT_PEER_ANY || *implicit == id),
	       "node %d gets two implicit ids for node %d", node->number, source->number);
	*implicit = id;
}

static void part(struct node *one, struct node *other)
{
	one->parted |= 1U << other->number;
	other->parted |= 1U << one->number;
}

void remove_peer(struct node *node)
{
	struct node *peer = &world.nodes[below((uint64_t)world.node_count)];
	struct book *book = node->book;

	if (book->ids[peer->number] == WEFT_PEER_ANY)
		return;
	trace("remove", node->number, (uint64_t)peer->number, 0);
	each_node (user)
		if (user->book == book)
			part(user, peer);
	check_ok(CALL(node, weft_table_remove(book->table, book->ids[peer->number])));
	book->ids[peer->number] = WEFT_PEER_ANY;
	book->has_removed = true;
}

void cut_off(struct node *node)
{
	struct node *peer = &world.nodes[below((uint64_t)world.node_count)];

	trace("cut", node->number, (uint64_t)peer->number, 0);
	part(node, peer);
	port_cut(&network.ports[node->number], &network.ports[peer->number]);
}

void close_node(struct node *node, int timeout_ms)
{
	struct op *op = op_begin(node, OP_CLOSE, NULL, 0);

	node->closing = next_moment();
	node->left_early = !world.draining;
	each_node (other)
		part(node, other);
	check(op_posted(op, CALL(node, weft_endpoint_close(node->endpoint, timeout_ms, op))));
}

/* To its peers, it dies. It still has to close, since it lives in this process. */
void crash(struct node *node)
{
	network.ports[node->number].listening = false;
	port_cut(&network.ports[node->number], NULL);
	close_node(node, 0);
}

static void check_peer_at_rest(const struct weft_peer *peer)
{
	const struct weft_rma_peer *rma = &peer->rma;

	insist(!(peer->large | peer->controls | peer->withheld | peer->message_count) &&
		       !(rma->started | rma->in_flight | rma->atomics | rma->serving |
			 rma->run_count | rma->pieces | rma->piece_bytes) &&
		       (peer->link || !rma->notices),
	       "the accounts with node %d do not balance", (int)peer->contact.identity - 1);
}

/* Only receives that nothing has matched may be left. */
void check_at_rest(struct node *node)
{
	const struct weft_endpoint *endpoint = node->endpoint;
	size_t unused = 1, posted = 0;

	insist(!endpoint->sending && !endpoint->copies, "node %d has %zu sends that are stuck",
	       node->number, endpoint->sending);
	insist(!endpoint->stats.unexpected_bytes && !endpoint->stats.unexpected_messages &&
		       !endpoint->notices.untaken && !endpoint->stats.views &&
		       !endpoint->stats.view_bytes &&
		       endpoint->stats.regions ==
			       (uint64_t)node->sites[0].registered + node->sites[1].registered,
	       "node %d has leaked from its budgets, or a region", node->number);
	for (const struct weft_op *op = endpoint->ops.free; op; op = op->next)
		unused++;
	for (uint32_t i = 0; i < endpoint->ops.chunk_count; i++)
		if (endpoint->ops.chunks[i].ops)
			unused += (size_t)__builtin_popcountll(endpoint->ops.chunks[i].spare);
	insist(!endpoint->pending_sends && !endpoint->announced.keys,
	       "node %d counts sends or announcements that are over", node->number);
	weft_ops_each (op, &endpoint->ops) {
		const struct op *ours = op->done.context;

		if (op->state != WEFT_OP_POSTED)
			continue;
		posted++;
		insist(!ours->deadline && !ours->cancelled && !(ours->peer && ours->peer->closed),
		       "receive %u should have ended", id_of(ours));
	}
	insist(unused + posted == endpoint->ops.count &&
		       weft_op_room(&endpoint->ops, WEFT_QUOTA_SEND) ==
			       (int)endpoint->settings.send_queue &&
		       weft_op_room(&endpoint->ops, WEFT_QUOTA_RECV) ==
			       (int)(endpoint->settings.recv_queue - posted),
	       "node %d has leaked operations, or they are stuck", node->number);
	weft_list_each (link, &endpoint->peers.all)
		check_peer_at_rest(weft_container_of(link, struct weft_peer, in_all));
	port_check_accounts(&network.ports[node->number]);
}
