/* Both kinds of native RMA: a mapping behind a gate, and a device that works out of order. */
#include "core/rma/region.h"
#include "wire.h"

static int pack_mapping(struct weft_link *link, struct weft_region *region,
			struct weft_native_rkey *native)
{
	(void)link;
	native->words[0] = region->attr.start;
	return region->attr.serial % 8 ? 0 : weft_fail(-EOPNOTSUPP, "it cannot be mapped");
}

static int map(struct weft_link *link, const struct weft_native_rkey *native,
	       const struct weft_region_attr *attr, const void *gpu_buffer, struct weft_view *view)
{
	(void)gpu_buffer;
	insist(native->words[0] == attr->start, "an rkey has changed on its way");
	network.meanwhile(end_of(link)->other->port->number);
	if (attr->serial % 16 == 7)
		return weft_fail(-ENOMEM, "it cannot be mapped after all");
	// NOLINTNEXTLINE(performance-no-int-to-ptr): all endpoints are in one process
	*view = (struct weft_view){.start = (char *)attr->start,
				   .kind = attr->flags & WEFT_REGION_DEVICE
						   ? link->peer->endpoint->scheduler->gpu_memory
						   : &weft_host_memory};
	return 0;
}

static const struct weft_protocol mapped = {.name = "wire-mapped"};

const struct weft_rma_ops mapped_rma = {.pack_rkey = pack_mapping, .mapped = &mapped, .map = map};

/* What the device knows of a region. An rkey is its index here, and its serial. */
static struct exposure {
	char *start;
	uint64_t serial;
} exposures[256];

static uint64_t serials;

struct binding {
	struct weft_binding base;
	struct exposure *exposure;
};

static void conceal(struct weft_binding *binding)
{
	*weft_container_of(binding, struct binding, base)->exposure = (struct exposure){0};
	free(binding);
}

static int expose(struct weft_link *link, struct weft_region *region,
		  struct weft_native_rkey *native)
{
	(void)link;
	if (region->attr.serial % 8 == 0 || !region->memory.kind->nic_access)
		return weft_fail(-EOPNOTSUPP, "it cannot be registered");
	struct binding *binding =
		weft_registration_bind(&region->memory, exposures, sizeof(*binding), conceal);

	if (!binding)
		return weft_fail_memory();
	struct exposure *exposure = binding->exposure;

	if (!exposure) {
		for (exposure = exposures; exposure->serial; exposure++)
			check(exposure + 1 < exposures + COUNT(exposures));
		*exposure = (struct exposure){region->memory.start, ++serials};
		binding->exposure = exposure;
	}
	*native = (struct weft_native_rkey){{(uint64_t)(exposure - exposures), exposure->serial}};
	return 0;
}

struct access {
	struct chore chore;
	struct end *end;
	struct weft_op *op;
	struct weft_native_rkey native;
	uint64_t offset;
	size_t done;
	int cancelled;
};

static void end_access(struct access *access, int status)
{
	struct weft_op *op = access->op;
	bool carries_imm =
		!(op->flags & WEFT_DELIVERED) && ((op->flags & WEFT_INJECT) || one_in(2));

	if (!status && op->rma.notice_due && carries_imm) {
		op->rma.notice_due = false;
		end_push(access->end,
			 (struct frame){.kind = FRAME_NOTICE,
					.header = {.imm = op->done.imm, .length = op->done.length}},
			 (struct weft_iov){0});
	}
	weft_list_unlink(&access->chore.link);
	free(access);
	weft_rma_done(op, status);
}

static int move_some(struct access *access)
{
	const struct exposure *exposure = &exposures[access->native.words[0]];
	struct weft_op *op = access->op;
	size_t left = op->done.length - access->done, size = one_in(3) ? below(left + 1) : left;

	if (exposure->serial != access->native.words[1])
		return -ESTALE;
	char *at = exposure->start + access->offset + access->done;

	if (op->rma.kind == WEFT_RMA_WRITE)
		weft_iov_gather(at, weft_op_iov(op), access->done, size);
	else
		weft_iov_scatter(weft_op_iov(op), access->done, at, size);
	access->done += size;
	return 0;
}

/* A cancel takes effect only after the part that was under way. */
static void go_on(struct chore *chore, int status)
{
	struct access *access = weft_container_of(chore, struct access, chore);
	int cancelled = access->cancelled;

	if (!status)
		status = move_some(access);
	if (!status && access->done == access->op->done.length)
		end_access(access, 0);
	else if (status || cancelled)
		end_access(access, cancelled ? cancelled : status);
	else
		chore->due = after_a_while();
}

static void cancel(struct weft_link *link, struct weft_op *op, int status)
{
	struct access *access = op->rma.native;

	(void)link;
	if (!access->cancelled)
		access->cancelled = status;
}

static const struct weft_protocol by_device = {.name = "wire-device", .tx.cancel = cancel};

static int start(struct weft_link *link, struct weft_op *op, const struct weft_native_rkey *native,
		 struct iovec key_table, uint64_t offset)
{
	struct end *end = end_of(link);

	(void)key_table;
	if (op->done.length % 16 == 1 ||
	    ((op->flags & WEFT_INJECT) && (op->flags & WEFT_IMM) && (op->flags & WEFT_DELIVERED)))
		return -EOPNOTSUPP;
	if (end->link.status || one_in(16)) {
		end->blocked = true;
		return -EAGAIN;
	}
	struct access *access = own_memory(sizeof(*access));

	*access = (struct access){{.run = go_on}, end, op, *native, offset};
	weft_list_init(&access->chore.link);
	op->protocol = &by_device;
	op->rma.native = access;
	end_schedule(end, &access->chore, after_a_while());
	if (one_in(8))
		go_on(&access->chore, 0);
	return 0;
}

const struct weft_rma_ops device_rma = {.pack_rkey = expose, .start = start};
