/*
 * Regions, RMA and atomics. Each write has bytes of its own in a site, and each node has words of
 * its own that it adds one to, so the ledger knows what every access may have seen.
 */
#include "world.h"

#define UNWRITTEN 0x55
#define RIGHTS (WEFT_REGION_READ | WEFT_REGION_WRITE)

static size_t words_offset(const struct site *site, int node)
{
	return site->constant + (size_t)node * site->words * sizeof(uint64_t);
}

static void register_site(struct site *site)
{
	struct weft_region_opts opts = {
		.start = site->memory, .length = site->size, .key = site->key};
	uint64_t key;

	site->flags = one_in(6) ? (uint32_t)ONE_OF(WEFT_REGION_READ, WEFT_REGION_WRITE) : RIGHTS;
	site->on_gpu = one_in(world.gpus);
	opts.flags = site->flags | WEFT_REGION_KEY | (site->on_gpu ? WEFT_REGION_DEVICE : 0);
	opts.counter = one_in(10) ? &site->counter : NULL;
	trace("register", site->node->number, site->key, site->flags);
	check_ok(CALL(site->node, weft_region_register(site->node->endpoint, &opts, &key)));
	site->registered = true;
	site->holds++;
	site->changed = next_moment();
}

void open_sites(struct node *node)
{
	for (struct site *site = node->sites; site < node->sites + SITES; site++) {
		/* All nodes use the same keys. */
		*site = (struct site){.node = node, .key = (uint64_t)(site - node->sites)};
		site->constant = weft_round_up(world.size_max, 8);
		site->words = world.size_max > 64 * KIB && one_in(4) ? 4500 : ONE_OF(1, 1, 3);
		site->written = words_offset(site, NODES);
		site->size = site->written + 4 * KIB + 2 * world.size_max;
		site->memory = arena_take(site->size);
		stamp_bytes(site->memory, site->constant, OPS_MAX + site->key);
		memset(site->memory + site->written, UNWRITTEN, site->size - site->written);
		register_site(site);
	}
}

void change_site(struct node *node)
{
	struct site *site = &node->sites[below(SITES)];

	if (site->registered) {
		struct op *op = op_begin(node, OP_DEREGISTER, NULL, 0);

		op->site = site;
		site->registered = false;
		site->changed = next_moment();
		check(op_posted(op, CALL(node, weft_region_deregister(node->endpoint, site->key,
								      pick_callback(), op))));
		if (!one_in(4))
			return;
	}
	register_site(site);
}

static void move(struct site *site)
{
	char *old = site->memory;

	site->memory = memcpy(arena_take(site->size), old, site->size);
	arena_give(old, site->size);
}

static void deregistered(struct site *site)
{
	if (--site->holds)
		return;
	move(site);
	if (!site->node->closing && !one_in(4))
		register_site(site);
}

void release_sites(struct node *node)
{
	for (int i = 0; i < SITES; i++)
		move(&node->sites[i]);
}

static bool is_inside(const struct op *op)
{
	return op->offset + op->length <= op->site->size;
}

static bool has_landed(const struct op *write)
{
	return is_inside(write) &&
	       has_bytes(write->site->memory + write->offset, write->length, id_of(write));
}

static void expect(struct op *op, uint32_t rights)
{
	if (!op->site->registered)
		op->refusal = -ENOKEY;
	else if (rights & ~op->site->flags)
		op->refusal = -EACCES;
	else if (!is_inside(op))
		op->refusal = -ERANGE;
	else if (op->kind == OP_ATOMIC && op->site->on_gpu)
		op->refusal = -EOPNOTSUPP;
}

static struct weft_counter *pick_counter(struct op *op)
{
	op->counted = one_in(2);
	return op->counted ? &op->node->counter : NULL;
}

static int transfer_somehow(struct op *op, weft_peer_id id)
{
	struct weft_endpoint *endpoint = op->node->endpoint;
	struct iovec pieces[WEFT_IOV_MAX];
	struct weft_rma rma = {.iov = pieces,
			       .peer = id,
			       .key = op->site->key,
			       .address = op->offset,
			       .imm = id_of(op),
			       .flags = op->flags,
			       .context = op};

	if (!op->flags && !op->is_batch && one_in(2))
		return op->kind == OP_WRITE ? weft_write(endpoint, id, op->buffer, op->length,
							 rma.key, op->offset, op)
					    : weft_read(endpoint, id, op->buffer, op->length,
							rma.key, op->offset, op);
	rma.timeout_ms = pick_timeout(op);
	rma.counter = pick_counter(op);
	rma.callback = pick_callback();
	if (op->is_batch)
		return post_as_batch(op, rma);
	rma.iov_count = cut_up(op->buffer, op->length, pieces);
	return op->kind == OP_WRITE ? weft_writemsg(endpoint, &rma) : weft_readmsg(endpoint, &rma);
}

static void post_write(struct op *op, weft_peer_id id)
{
	struct site *site = op->site;
	size_t room = site->size - site->written;

	op->flags |= pick_flag(WEFT_IMM, world.notices);
	if (op->is_batch && !(op->flags & WEFT_IMM))
		op->flags |= pick_flag(WEFT_NOTICE_MESSAGE, 8);
	op->flags |= !op->is_batch && one_in(6) ? WEFT_INJECT : pick_flag(WEFT_DEVICE, world.gpus);
	op->length = pick_size(op->flags & WEFT_INJECT ? WEFT_INJECT_MAX : SIZE_MAX);
	op->offset = site->written;
	if (one_in(64)) {
		op->offset = site->size + 1 - weft_min(op->length, site->size);
	} else {
		op->length = weft_min(op->length, one_in(8) ? room / 2 : room / 64);
		site->written += op->length;
	}
	op->buffer = arena_take(op->length);
	stamp_bytes(op->buffer, op->length, id_of(op));
	expect(op, WEFT_REGION_WRITE);
	if (!op_posted(op, POST(op->node, transfer_somehow(op, id))) || !(op->flags & WEFT_INJECT))
		return;
	arena_give(op->buffer, op->length);
	op->buffer = NULL;
}

/* It reads the site's constant part; or an earlier write, behind its completion or a fence. */
static void post_read(struct op *op, weft_peer_id id)
{
	op->flags |= pick_flag(WEFT_DEVICE, world.gpus);
	op->length = pick_size(op->site->constant);
	each_earlier (write, one_in(2) ? op->node->latest[OP_WRITE] : NULL) {
		if (write->site != op->site || write->refused || !is_inside(write))
			continue;
		op->match = write;
		op->offset = write->offset;
		op->length = write->length;
		if (!write->completed &&
		    (one_in(2) || POST(op->node, weft_fence(op->node->endpoint, id))))
			op->flags |= WEFT_FENCE;
		break;
	}
	op->buffer = arena_take(op->length);
	expect(op, WEFT_REGION_READ);
	op_posted(op, POST(op->node, transfer_somehow(op, id)));
}

static int add_somehow(struct op *op, weft_peer_id id)
{
	static uint64_t ones[8192];
	struct weft_atomic atomic = {.operand = ones,
				     .result = op->buffer,
				     .count = op->site->words,
				     .op = WEFT_ATOMIC_ADD,
				     .type = WEFT_UINT64,
				     .key = op->site->key,
				     .address = op->offset,
				     .peer = id,
				     .flags = op->flags,
				     .context = op};

	for (size_t i = ones[0] ? COUNT(ones) : 0; i < COUNT(ones); i++)
		ones[i] = 1;
	if (!op->flags && op->buffer && atomic.count == 1 && one_in(2))
		return weft_fetch_add(op->node->endpoint, id, 1, atomic.result, atomic.key,
				      op->offset, op);
	atomic.timeout_ms = pick_timeout(op);
	atomic.counter = pick_counter(op);
	atomic.callback = pick_callback();
	return weft_atomicmsg(op->node->endpoint, &atomic);
}

static void post_atomic(struct op *op, weft_peer_id id)
{
	op->offset = words_offset(op->site, op->node->number);
	op->length = op->site->words * sizeof(uint64_t);
	if (!one_in(3))
		op->buffer = arena_take(op->length);
	else if (op->length <= WEFT_INJECT_MAX)
		op->flags |= pick_flag(WEFT_INJECT, 2);
	expect(op, op->buffer ? RIGHTS : WEFT_REGION_WRITE);
	op_posted(op, POST(op->node, add_somehow(op, id)));
}

static int flush_somehow(struct op *op, weft_peer_id id)
{
	struct weft_rma rma = {.peer = id, .flags = op->flags, .context = op};

	if (!op->flags && one_in(2))
		return weft_flush(op->node->endpoint, id, op);
	rma.timeout_ms = pick_timeout(op);
	rma.counter = pick_counter(op);
	rma.callback = pick_callback();
	return weft_flushmsg(op->node->endpoint, &rma);
}

static void post_flush(struct node *node, struct node *peer, weft_peer_id id)
{
	struct op *op = op_begin(node, OP_FLUSH, peer, pick_flag(WEFT_SILENT, 8));

	op->match = node->latest[OP_WRITE];
	op_posted(op, POST(node, flush_somehow(op, peer ? id : WEFT_PEER_ANY)));
}

void access_some(struct node *node)
{
	weft_peer_id id;
	struct node *peer = pick_peer(node, &id);

	if (one_in(10)) {
		post_flush(node, one_in(3) ? NULL : peer, id);
		return;
	}
	enum op_kind kind = (enum op_kind)ONE_OF(OP_WRITE, OP_WRITE, OP_READ, OP_ATOMIC);
	uint32_t flags = (uint32_t)ONE_OF(0, 0, 0, 0, 0, 0, WEFT_FENCE, WEFT_MORE);

	flags |= pick_flag(WEFT_NATIVE, world.natives);
	flags |= (uint32_t)ONE_OF(0, 0, 0, 0, WEFT_SILENT, WEFT_DELIVERED);
	struct op *op = op_begin(node, kind, peer, flags);

	op->site = &peer->sites[one_in(4)];
	op->is_batch = kind != OP_ATOMIC && one_in(world.batches);
	(kind == OP_WRITE ? post_write : kind == OP_READ ? post_read : post_atomic)(op, id);
}

static void check_status(const struct op *op)
{
	int status = op->status;
	bool is_refusal = status == -ENOKEY || status == -EACCES || status == -ERANGE ||
			  (status == -EOPNOTSUPP && op->kind == OP_ATOMIC && world.gpus &&
			   !(op->flags & WEFT_NATIVE));
	bool is_stable = op->site->changed < op->posted && !op->peer->closing;

	if (status == -EOPNOTSUPP && !is_refusal)
		insist(op->flags & WEFT_NATIVE, "access %u did not ask for a native path",
		       id_of(op));
	else if (status && !is_refusal)
		check_failure(op, op->peer, status);
	else
		insist(status == op->refusal || !is_stable, "access %u ends with %d, and not %d",
		       id_of(op), status, op->refusal);
	if (op->kind != OP_WRITE || !is_inside(op)) {
		insist(status || is_inside(op), "write %u has gone past its region", id_of(op));
		return;
	}
	insist(status || has_landed(op), "write %u is complete, but not there", id_of(op));
	insist(!is_refusal || !is_stable ||
		       is_all(op->site->memory + op->offset, op->length, UNWRITTEN),
	       "write %u was refused, but has written", id_of(op));
}

static void check_results(struct op *op)
{
	if (op->kind == OP_ATOMIC) {
		memcpy(&op->fetched[0], op->buffer, sizeof(uint64_t));
		memcpy(&op->fetched[1], op->buffer + op->length - sizeof(uint64_t),
		       sizeof(uint64_t));
	} else if (op->kind == OP_READ && op->match) {
		op->match->must_fail |= !has_bytes(op->buffer, op->length, id_of(op->match));
	} else if (op->kind == OP_READ) {
		insist(has_bytes(op->buffer, op->length, OPS_MAX + op->site->key),
		       "read %u has wrong bytes", id_of(op));
	}
}

static void flushed(const struct op *op)
{
	check_failure(op, op->peer, op->status);
	each_earlier (write, op->status ? NULL : op->match)
		if (!write->refused && (!op->peer || op->peer == write->peer))
			write->must_fail |= !has_landed(write);
}

static void count_path(const struct op *op, const char *protocol)
{
	bool by_messages = !strcmp(protocol, "rma-messages");

	insist(!by_messages || !(op->flags & WEFT_NATIVE), "access %u went by messages", id_of(op));
	tally.paths[by_messages                  ? NATIVE_NONE
		    : strstr(protocol, "mapped") ? NATIVE_MAPPED
						 : NATIVE_DEVICE]++;
}

void access_ended(struct op *op, const struct weft_completion *done)
{
	static const uint32_t flags[] = {[OP_WRITE] = WEFT_WRITTEN,
					 [OP_READ] = WEFT_READ,
					 [OP_ATOMIC] = WEFT_APPLIED,
					 [OP_FLUSH] = WEFT_FLUSHED,
					 [OP_DEREGISTER] = WEFT_DEREGISTERED};

	insist(!done || done->flags == (flags[op->kind] | (op->flags & WEFT_IMM)),
	       "access %u has a wrong completion", id_of(op));
	if (op->kind == OP_DEREGISTER) {
		insist(!op->status, "deregistration %u has failed", id_of(op));
		deregistered(op->site);
		return;
	}
	if (op->kind == OP_FLUSH) {
		flushed(op);
		return;
	}
	check_status(op);
	if (op->is_batch)
		batch_ended(op, done);
	if (done && !op->status) {
		insist(done->length == op->length, "access %u has a wrong length", id_of(op));
		if (op->length || !op->is_batch)
			count_path(op, done->protocol);
	}
	if (!op->buffer)
		return;
	if (!op->status)
		check_results(op);
	arena_give(op->buffer, op->length);
}

void take_notice(struct node *node, uint64_t id, size_t length, weft_peer_id source)
{
	struct op *write = op_by_id(id);

	insist(write->kind == OP_WRITE && (write->flags & (WEFT_IMM | WEFT_NOTICE_MESSAGE)) &&
		       write->peer == node && !write->matched && length == write->length &&
		       has_landed(write),
	       "the notice of write %u is wrong, early or double", id_of(write));
	check_source(node, write->node, source);
	write->matched = next_moment();
	tally.notices++;
}

static void audit_write(const struct op *op)
{
	insist(op->status || !op->must_fail, "write %u was overtaken, in spite of a fence",
	       id_of(op));
	insist(!op->status || !is_inside(op) ||
		       has_bytes_or(op->site->memory + op->offset, op->length, id_of(op),
				    UNWRITTEN),
	       "write %u has delivered what its buffer held later", id_of(op));
	audit_batch(op);
	if (op->status || !(op->flags & WEFT_IMM) || op->matched)
		return;
	insist(!(op->flags & WEFT_DELIVERED) &&
		       (op->peer->left_early || (op->node->parted >> op->peer->number & 1)),
	       "the notice of write %u never came", id_of(op));
}

/* What a word may hold, given that an atomic which failed may have taken effect. */
struct bounds {
	uint64_t low, high;
};

static void observe(struct bounds *bounds, uint64_t value, const struct op *op)
{
	insist(bounds->low <= value && value <= bounds->high,
	       "atomics are lost, double or out of order at %u: %llu is not from %llu to %llu",
	       op ? id_of(op) : 0, (unsigned long long)value, (unsigned long long)bounds->low,
	       (unsigned long long)bounds->high);
	*bounds = (struct bounds){value, value};
}

static void audit_atomic(const struct op *op, struct bounds bounds[2])
{
	for (int i = 0; i < 2; i++) {
		if (!op->status && op->buffer)
			observe(&bounds[i], op->fetched[i], op);
		bounds[i].low += !op->status;
		bounds[i].high++;
	}
}

static void audit_site(struct site *site, struct bounds bounds[NODES][2])
{
	for (int from = 0; from < NODES; from++) {
		const uint64_t *words = (void *)(site->memory + words_offset(site, from));

		observe(&bounds[from][0], words[0], NULL);
		observe(&bounds[from][1], words[site->words - 1], NULL);
	}
	insist(has_bytes(site->memory, site->constant, OPS_MAX + site->key) &&
		       is_all(site->memory + site->written, site->size - site->written, UNWRITTEN),
	       "a region of node %d was written where nobody asked", site->node->number);
	arena_give(site->memory, site->size);
}

void audit_accesses(void)
{
	struct bounds bounds[NODES][SITES][NODES][2] = {0};

	each_op (op) {
		if (op->kind == OP_WRITE && !op->refused)
			audit_write(op);
		if (op->kind == OP_ATOMIC && !op->refused)
			audit_atomic(op, bounds[op->peer->number][op->site->key][op->node->number]);
	}
	each_node (node)
		for (int i = 0; i < SITES; i++)
			audit_site(&node->sites[i], bounds[node->number][i]);
}
