/*
 * The ipc protocol: the receiver maps the sender's allocation, and copies from it. If the sender
 * can map the destination too, it writes slices from the back. A device copies by itself.
 */
#include "shm/sharing.h"
#include "shm/slices.h"

/* The peer can write the command at any time. */
static struct weft_mem_handle read_handle(const struct weft_mem_handle *shared)
{
	struct weft_mem_handle handle = *shared;

	atomic_signal_fence(memory_order_seq_cst);
	return handle;
}

static void start_lease(struct weft_op *op)
{
	op->lease = (struct weft_lease){0};
	op->flags |= WEFT_OP_LEASED;
}

void weft_shm_end_lease(struct weft_op *op)
{
	if (!(op->flags & WEFT_OP_LEASED))
		return;
	op->flags &= ~(uint32_t)WEFT_OP_LEASED;
	weft_cache_put(op->lease.view.mapping);
	weft_cache_put(op->lease.handle);
}

static int share(struct weft_shm_link *link, struct weft_op *op, struct weft_mem_handle *handle)
{
	return weft_shm_share(link, weft_op_iov(op), op->memory, handle, &op->lease.handle);
}

static bool ipc_lend(struct weft_shm_link *link, struct weft_shm_command *command,
		     struct weft_op *op)
{
	if (!(op->flags & (WEFT_DEVICE | WEFT_OP_VECTOR)) &&
	    !weft_allocation_find(op->buffer.iov_base, 1))
		return false;
	start_lease(op);
	if (share(link, op, &command->source_handle)) {
		weft_shm_end_lease(op);
		return false;
	}
	weft_shm_describe_buffers(&command->source, weft_op_iov(op));
	return true;
}

static int map_host(struct weft_shm_link *link, struct weft_op *op, struct weft_mem_handle handle)
{
	if (handle.kind != WEFT_MEM_HEAP)
		handle.kind = WEFT_MEM_KINDS;
	return weft_shm_map(link, &handle, handle.base, 0, NULL, &op->lease.view);
}

static int copy_slice(struct weft_shm_link *link, bool writing, struct weft_shm_slice slice)
{
	struct weft_op *op = slice.op;
	const struct weft_shm_command *command = slice.command;
	const struct weft_shm_buffers *remote = writing ? &command->target : &command->source;
	struct iovec all[WEFT_IOV_MAX], ours[WEFT_IOV_MAX + 1], theirs[WEFT_IOV_MAX + 1];
	size_t count = weft_min(remote->count, WEFT_IOV_MAX), total = 0;

	if (!(op->flags & WEFT_OP_LEASED) ||
	    (!op->lease.view.mapping && map_host(link, op, read_handle(&command->target_handle))))
		return -EFAULT;
	for (size_t i = 0; i < count; i++) {
		size_t length = remote->at[i].length;

		all[i] = (struct iovec){
			weft_view_at(&op->lease.view, remote->at[i].address, length), length};
		if (length && !all[i].iov_base)
			return -EFAULT;
		total += length;
	}
	if (!weft_within(total, slice.offset, slice.length))
		return -EFAULT;
	struct weft_iov near = {ours,
				weft_iov_slice(weft_op_iov(op), slice.offset, slice.length, ours)};
	struct weft_iov far = {theirs, weft_iov_slice((struct weft_iov){all, count}, slice.offset,
						      slice.length, theirs)};

	weft_iov_copy(writing ? far : near, writing ? near : far, slice.length);
	return 0;
}

static int ipc_copy(struct weft_shm_link *link, enum weft_shm_method method,
		    const struct weft_shm_slice *slices, size_t count)
{
	int err = 0;

	for (size_t i = 0; i < count && !err; i++)
		err = copy_slice(link, method == WEFT_SHM_WRITES, slices[i]);
	return err;
}

static void device_copied(struct weft_copy *copy, int status)
{
	struct weft_op *op = copy->baggage;

	/* The buffer of a withdrawn send may be gone, which is no fault of the device's. */
	if (status == -EIO && weft_shm_withdrawn(op->peer->link, op->handle))
		status = -ECANCELED;
	weft_shm_fetch_end(weft_shm_link_of(op->peer->link), op, status);
}

static void cancel_device_copy(struct weft_link *link, struct weft_op *op, int status)
{
	(void)link;
	weft_copies_abandon(op->endpoint->scheduler, op, status);
}

/* What a fetch turns into once the reactor's list has it. */
static const struct weft_shm_protocol by_device = {
	.base.name = "shm-ipc", .base.tally = WEFT_SHM_IPC, .base.rx.cancel = cancel_device_copy};

static void fetch_by_device(struct weft_shm_link *link, struct weft_op *op,
			    const struct weft_shm_command *command)
{
	struct weft_mem_handle handle = read_handle(&command->source_handle);
	struct weft_view *view = &op->lease.view;

	if (command->source.count != 1 ||
	    weft_shm_map(link, &handle, command->source.at[0].address, op->done.length,
			 op->flags & WEFT_DEVICE ? op->buffer.iov_base : NULL, view)) {
		weft_shm_end_lease(op);
		weft_rx_pull(op);
		return;
	}
	op->protocol = &by_device.base;
	weft_shm_fetch_begin(link, op);
	weft_copy_start(&(struct weft_copy){.to = weft_op_span(op, 0),
					    .from = weft_span_at(view->start, view->kind),
					    .length = op->done.length,
					    .gpu_hint = view->gpu_hint,
					    .endpoint = op->endpoint,
					    .finished = device_copied,
					    .owner = op,
					    .baggage = op});
}

static void ipc_fetch(struct weft_link *base, struct weft_op *op)
{
	struct weft_shm_link *link = weft_shm_link_of(base);
	struct weft_shm_command *command = &link->in->commands[op->handle];

	start_lease(op);
	if ((op->flags | op->header.flags) & WEFT_DEVICE) {
		fetch_by_device(link, op, command);
	} else if (map_host(link, op, read_handle(&command->source_handle))) {
		op->protocol = &weft_shm_iov.base;
		op->protocol->rx.fetch(base, op);
	} else {
		weft_shm_fetch_begin(link, op);
		weft_shm_slices_begin(link, op, WEFT_SHM_IPC,
				      weft_shm_slices_may_share(link, op) &&
					      !share(link, op, &command->target_handle));
	}
}

const struct weft_shm_protocol weft_shm_ipc = {
	.base.name = "shm-ipc",
	.base.tally = WEFT_SHM_IPC,
	.base.tx.cancel = weft_shm_withdraw,
	.base.rx = {ipc_fetch, weft_shm_slices_cancel, weft_shm_decline, weft_shm_withdrawn,
		    .reaches_devices = true},
	.tx = {.lend = ipc_lend, .advance = weft_shm_slices_write},
	.rx = {.take = weft_shm_borrow, .advance = weft_shm_slices_read},
	/* A page of a fresh mapping faults when it is first written. */
	.slice_max = 256 * WEFT_KIB,
	.copy = ipc_copy,
};
