/*
 * The ipc protocol: the receiver maps the sender's allocation, and copies from it. If the sender
 * can map the destination too, it writes slices from the back. A GPU copies by itself.
 */
#include "shm/ring.h"
#include "shm/sharing.h"
#include "shm/slices.h"

static int share(struct weft_shm_link *link, struct weft_op *op, struct weft_mem_handle *handle)
{
	return weft_shm_share(link, weft_op_iov(op), op->memory, handle,
			      &weft_shm_transfer_of(op)->handle);
}

static bool ipc_lend(struct weft_link *base, struct weft_op *op)
{
	struct weft_shm_link *link = weft_shm_link_of(base);
	struct weft_shm_command *command = weft_shm_next_command(link);

	if (!weft_shm_find_cell(link))
		return false;
	if (share(link, op, &command->source_handle)) {
		op->protocol = weft_shm_choose_copier(link);
		return op->protocol->tx.start(base, op);
	}
	weft_shm_describe_buffers(&command->source, weft_op_iov(op));
	return weft_shm_lend(link, op, WEFT_SHM_IPC);
}

static int ipc_take(struct weft_link *link, void *frame)
{
	const struct weft_shm_frame *at = frame;

	if (WEFT_SHM_WORD_KIND(at->word) != WEFT_SHM_DROP)
		return weft_shm_take_rts(link, frame);
	weft_shm_take_drop(weft_shm_link_of(link), at->cell);
	return 0;
}

static int map_host(struct weft_shm_link *link, struct weft_view *view,
		    struct weft_mem_handle handle)
{
	if (handle.kind != WEFT_MEM_HEAP)
		handle.kind = WEFT_MEM_KINDS;
	return weft_shm_map(link, &handle, handle.base, 0, NULL, view);
}

static int copy_slice(struct weft_shm_link *link, bool writing, struct weft_shm_slice slice)
{
	struct weft_op *op = slice.op;
	struct weft_view *view = &weft_shm_transfer_of(op)->view;
	const struct weft_shm_command *command = slice.command;
	const struct weft_shm_buffers *remote = writing ? &command->target : &command->source;
	struct iovec all[WEFT_IOV_MAX], ours[WEFT_IOV_MAX + 1], theirs[WEFT_IOV_MAX + 1];
	size_t count = weft_min(remote->count, WEFT_IOV_MAX), total = 0;

	if (!view->mapping && map_host(link, view, weft_shm_read_handle(&command->target_handle)))
		return -EFAULT;
	for (size_t i = 0; i < count; i++) {
		size_t length = remote->at[i].length;

		all[i] = (struct iovec){weft_view_at(view, remote->at[i].address, length), length};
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

static void gpu_copied(struct weft_copy *copy, int status)
{
	struct weft_op *op = copy->baggage;

	/* The buffer of a withdrawn send may be gone, which is no fault of the GPU's. */
	if (status == -EIO && weft_rts_is_withdrawn(op->recv.rts))
		status = -ECANCELED;
	weft_shm_fetch_leave(op);
	weft_rx_stop(op->peer->link, op, status);
}

static void cancel_gpu_copy(struct weft_link *link, struct weft_op *op, int status)
{
	(void)link;
	weft_copies_abandon(op->endpoint->scheduler, op, status);
}

/* What a receive turns into once the reactor's list of copies has it. */
static const struct weft_protocol by_gpu = {
	.name = "shm-ipc", .tally = WEFT_TALLY(WEFT_SHM_IPC), .rx.cancel = cancel_gpu_copy};

static size_t go_on_if_imported(struct weft_link *base, struct weft_op *op);

static void stop_waiting(struct weft_link *link, struct weft_op *op, int status)
{
	weft_shm_fetch_leave(op);
	weft_rx_stop(link, op, status);
}

/* What a receive is while the sender's extents are being mapped. */
static const struct weft_protocol importing = {
	.name = "shm-ipc",
	.tally = WEFT_TALLY(WEFT_SHM_IPC),
	.rx = {.advance = go_on_if_imported, .cancel = stop_waiting}};

static int fetch_by_gpu(struct weft_shm_link *link, struct weft_op *op,
			const struct weft_shm_command *command)
{
	struct weft_mem_handle handle = weft_shm_read_handle(&command->source_handle);
	struct weft_view *view = &weft_shm_transfer_of(op)->view;

	if (command->source.count != 1)
		return -EOPNOTSUPP;
	/* After a wait, the first use ends only once the second has begun. */
	struct weft_cache_entry *awaited = view->mapping;

	view->mapping = NULL;
	int err = weft_shm_map(link, &handle, command->source.at[0].address, op->transfer.length,
			       weft_op_is_on_gpu(op) ? op->buffer.iov_base : NULL, view);

	weft_cache_put(awaited);
	if (err == -EINPROGRESS) {
		op->protocol = &importing;
		return 0;
	}
	if (err)
		return err;
	op->protocol = &by_gpu;
	weft_copy_start(&(struct weft_copy){.to = weft_op_span(op, 0),
					    .from = weft_span_at(view->start, view->kind),
					    .length = op->transfer.length,
					    .gpu_hint = view->gpu_hint,
					    .endpoint = op->endpoint,
					    .finished = gpu_copied,
					    .owner = op,
					    .baggage = op});
	return 0;
}

static int fetch_by_cpu(struct weft_shm_link *link, struct weft_op *op,
			struct weft_shm_command *command)
{
	int err = map_host(link, &weft_shm_transfer_of(op)->view,
			   weft_shm_read_handle(&command->source_handle));

	if (!err)
		weft_shm_slices_begin(link, op, WEFT_SHM_IPC,
				      weft_shm_slices_may_share(link, op) &&
					      !share(link, op, &command->target_handle));
	return err;
}

static void fall_back(struct weft_op *op)
{
	weft_shm_fetch_leave(op);
	weft_rx_start(op, &weft_shm_iov.base);
}

static size_t go_on_if_imported(struct weft_link *base, struct weft_op *op)
{
	struct weft_shm_link *link = weft_shm_link_of(base);
	const struct weft_shm_transfer *transfer = weft_shm_transfer_of(op);

	if (weft_view_is_importing(&transfer->view))
		return 0;
	if (weft_rts_is_withdrawn(op->recv.rts))
		stop_waiting(base, op, -ECANCELED);
	else if (fetch_by_gpu(link, op, &link->in->commands[transfer->slot]))
		fall_back(op);
	return 1;
}

static void ipc_fetch(struct weft_link *base, struct weft_op *op)
{
	struct weft_shm_link *link = weft_shm_link_of(base);
	struct weft_shm_command *command = weft_shm_fetch_begin(link, op);

	if (!weft_op_is_packed(op) && (weft_rx_involves_gpu(op) ? !fetch_by_gpu(link, op, command)
								: !fetch_by_cpu(link, op, command)))
		return;
	/* The sender's memory cannot be mapped, or a packer needs the bytes in order. */
	fall_back(op);
}

const struct weft_shm_sliced_protocol weft_shm_ipc = {
	.base.name = "shm-ipc",
	.base.tally = WEFT_TALLY(WEFT_SHM_IPC),
	.base.tx = {.start = ipc_lend,
		    .advance = weft_shm_slices_write,
		    .cancel = weft_shm_withdraw,
		    .release = weft_shm_release_send},
	.base.rx = {.take = ipc_take,
		    .start = ipc_fetch,
		    .advance = weft_shm_slices_read,
		    .cancel = weft_shm_slices_cancel,
		    .release = weft_shm_give_back,
		    .withdrawn = weft_shm_withdrawn,
		    .borrow = weft_shm_borrow,
		    .reaches_gpus = true},
	/* A page of a fresh mapping faults when it is first written. */
	.slice_max = 256 * WEFT_KIB,
	.copy = ipc_copy,
};
