/*
 * A link's past never overtakes its present. The nth write to a slot fills it with the byte n, and
 * the nth add sets bit n of its sum. So the memory tells which have landed, and in what order.
 */
#include "world.h"

#define SHORT_WRITE 8
#define WHOLE_WRITE sizeof(((struct slot *)0)->bytes)

/* What has been posted to one slot. */
static struct slot_ledger {
	const struct op *writes[UINT8_MAX + 1]; /* From 1, since the memory starts as 0. */
	const struct op *adds[64];
	unsigned write_count, add_count;
	/* The successful writes that were posted last: of any length, and of the whole slot. */
	const struct op *latest, *latest_whole;
} ledgers[ENDPOINTS_MAX][ENDPOINTS_MAX][MEMORY_KINDS];

static struct slot_ledger *ledger_of(const struct op *op)
{
	return &ledgers[op->from->index][op->to->index][op->memory];
}

static struct op *new_access(enum op_kind kind, struct endpoint *from, struct endpoint *to)
{
	struct op *op = new_op(kind, from, to, some_id(from, to));

	op->memory = below(MEMORY_KINDS);
	return op;
}

static struct weft_rma rma_of(struct op *op, size_t offset)
{
	return (struct weft_rma){.peer = op->peer,
				 .key = op->to->keys[op->memory],
				 .address = (size_t)op->from->index * sizeof(struct slot) + offset,
				 .flags = op->flags,
				 .callback = completed,
				 .context = op};
}

static bool post_write(struct op *op)
{
	struct weft_endpoint *handle = op->from->handle;
	struct weft_rma rma = rma_of(op, offsetof(struct slot, bytes));

	if (op->length == SHORT_WRITE && one_in(4)) {
		op->flags = WEFT_INJECT;
		return posted(op, "weft_inject_write",
			      weft_inject_write(handle, op->peer, op->buffer, op->length, rma.key,
						rma.address));
	}
	if (!one_in(3))
		return posted(op, "weft_write",
			      weft_write(handle, op->peer, op->buffer, op->length, rma.key,
					 rma.address, op));
	rma.iov = &(struct iovec){op->buffer, op->length};
	rma.iov_count = 1;
	rma.flags = op->flags = (uint32_t)ONE_OF(0, WEFT_FENCE, WEFT_MORE);
	return posted(op, "weft_writemsg", weft_writemsg(handle, &rma));
}

void write_something(struct endpoint *from, struct endpoint *to)
{
	struct op *op = new_access(WRITE, from, to);
	struct slot_ledger *ledger = ledger_of(op);

	check(ledger->write_count < UINT8_MAX);
	op->number = ledger->write_count + 1;
	op->length = one_in(6) ? WHOLE_WRITE : SHORT_WRITE;
	op->buffer = memset(allocate(ORDINARY, op->length), (int)op->number, op->length);
	if (post_write(op))
		ledger->writes[++ledger->write_count] = op;
	else
		free(op->buffer);
}

static void post_add(struct op *op)
{
	struct slot_ledger *ledger = ledger_of(op);
	struct weft_rma rma = rma_of(op, offsetof(struct slot, sum));
	uint64_t bit = UINT64_C(1) << ledger->add_count;
	struct weft_atomic atomic = {.operand = &bit,
				     .result = &op->result,
				     .count = 1,
				     .op = WEFT_ATOMIC_ADD,
				     .type = WEFT_UINT64,
				     .key = rma.key,
				     .address = rma.address,
				     .peer = op->peer,
				     .callback = completed,
				     .context = op};
	bool accepted;

	op->number = ledger->add_count;
	op->length = sizeof(bit);
	if (one_in(3)) {
		atomic.operand = op->buffer = memcpy(allocate(ORDINARY, 8), &bit, 8);
		accepted = posted(op, "weft_atomicmsg", weft_atomicmsg(op->from->handle, &atomic));
	} else {
		accepted = posted(op, "weft_fetch_add",
				  weft_fetch_add(op->from->handle, op->peer, bit, &op->result,
						 rma.key, rma.address, op));
	}
	if (accepted)
		ledger->adds[ledger->add_count++] = op;
	else
		free(op->buffer);
}

void access_something(struct endpoint *from, struct endpoint *to)
{
	struct op *op = new_access((enum op_kind)ONE_OF(ADD, ADD, ADD, READ, FLUSH), from, to);
	struct weft_rma rma = rma_of(op, offsetof(struct slot, sum));

	if (op->kind == ADD && ledger_of(op)->add_count == 63)
		op->kind = READ;
	if (op->kind == ADD) {
		post_add(op);
	} else if (op->kind == READ) {
		op->length = sizeof(op->result);
		posted(op, "weft_read",
		       weft_read(from->handle, op->peer, &op->result, op->length, rma.key,
				 rma.address, op));
	} else {
		posted(op, "weft_flush", weft_flush(from->handle, op->peer, op));
	}
}

/* Writes have no order, unless one had ended before the other was posted. */
static void check_byte(const struct slot_ledger *ledger, const struct op *latest, uint8_t byte)
{
	if (!latest)
		return;
	insist(byte, "%s has succeeded but not landed", describe(latest));
	insist(byte <= ledger->write_count, "%s is overwritten with bytes that nobody wrote",
	       describe(latest));
	const struct op *found = ledger->writes[byte];

	insist(!found->ended_at || found->ended_at > latest->posted_at,
	       "%s, which had ended with %s, has overwritten %s", describe(found),
	       status_name(found->status), describe(latest));
}

/* An earlier add that this one's result does not show must never land. */
static void check_sum(const struct slot_ledger *ledger, uint64_t sum)
{
	insist(!(sum >> ledger->add_count), "an add has landed twice: the sum is %#llx",
	       (unsigned long long)sum);
	for (unsigned i = 0; i < ledger->add_count; i++) {
		const struct op *add = ledger->adds[i];
		uint64_t bit = UINT64_C(1) << i;

		insist(add->pending || add->status || (sum & (2 * bit - 1)) == (add->result ^ bit),
		       "%s is out of order: it fetched %#llx and added %#llx, and the sum is %#llx",
		       describe(add), (unsigned long long)add->result, (unsigned long long)bit,
		       (unsigned long long)sum);
	}
}

void check_regions(const struct endpoint *target)
{
	each_endpoint (from) {
		for (int kind = 0; kind < MEMORY_KINDS; kind++) {
			const struct slot_ledger *ledger =
				&ledgers[from->index][target->index][kind];
			const volatile struct slot *slot = &target->regions[kind][from->index];

			if (ledger->add_count)
				check_sum(ledger, slot->sum);
			if (ledger->latest)
				check_byte(ledger, ledger->latest, slot->bytes[0]);
			for (size_t i = KIB; ledger->latest_whole && i <= WHOLE_WRITE; i += KIB)
				check_byte(ledger, ledger->latest_whole, slot->bytes[i - 1]);
		}
	}
}

void end_writes(const struct endpoint *from, const struct endpoint *to, uint64_t before)
{
	each_op (op)
		if (op->kind == WRITE && op->from == from && op->to == to &&
		    op->posted_at < before && !op->ended_at)
			op->ended_at = moment();
}

static void write_completed(struct op *write)
{
	struct slot_ledger *ledger = ledger_of(write);

	/* A cancelled write may land later. */
	if (!write->ended_at && (!write->status || write->status == -ECONNABORTED))
		write->ended_at = moment();
	memset(write->buffer, UINT8_MAX, write->length);
	if (write->status)
		return;
	if (!ledger->latest || ledger->latest < write)
		ledger->latest = write;
	if (write->length == WHOLE_WRITE && (!ledger->latest_whole || ledger->latest_whole < write))
		ledger->latest_whole = write;
}

void access_completed(struct op *op)
{
	uint64_t sum = op->to->regions[op->memory][op->from->index].sum;

	if (op->kind == WRITE)
		write_completed(op);
	else if (op->kind == FLUSH && !op->status)
		end_writes(op->from, op->to, op->posted_at);
	else if (op->kind == READ && !op->status)
		insist(!(op->result & ~sum), "%s gives bits that were never set", describe(op));
	check_regions(op->to);
}
