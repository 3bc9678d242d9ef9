/* One-sided access and mappable memory. Programs include <weft.h>; docs/memory.md explains. */
#ifndef WEFT_MEMORY_H
#define WEFT_MEMORY_H

#ifndef WEFT_H
#error "include <weft.h> instead"
#endif

#ifdef __cplusplus
extern "C" {
#endif

/* ---- Memory that local peers can map ---- */

/**
 * Allocate zeroed memory, aligned to 64 bytes, for any endpoint of this process. Local peers copy
 * large messages straight from it, and reach regions in it with loads and stores. A forked child
 * does not have it. Any thread.
 *
 * @param[out] out Release with weft_mem_free().
 * @return 0, or the error of a system call, such as -EMFILE or -EFBIG.
 */
WEFT_API int weft_mem_alloc(size_t size, void **out);

/**
 * Free memory from weft_mem_alloc(). No operation or region may still be using it. NULL is allowed.
 * Any thread.
 *
 * @retval -EINVAL It did not come from weft_mem_alloc(), or is free already.
 */
WEFT_API int weft_mem_free(void *memory);

/**
 * Empty the endpoint's caches of handles, mappings, NIC registrations and peers' keys, but for
 * entries that are in use.
 * @return 0, or the error of the first unmap that failed. All entries go either way.
 */
WEFT_API int weft_cache_flush(struct weft_endpoint *endpoint);

/*
 * ---- GPU memory, for programs that do not link with CUDA. Any thread. ----
 *
 * Both block, use the legacy default stream of the buffer's GPU, and have the errors of
 * WEFT_DEVICE.
 */

/** Wait for the work on the legacy default stream, so that @p buffer can be posted. */
WEFT_API int weft_gpu_synchronize(const void *buffer);

/** Copy between host memory and GPU memory, in either direction. */
WEFT_API int weft_gpu_copy(void *to, const void *from, size_t length);

/* ---- Regions ---- */

WEFT_API int weft_region_register_sized(struct weft_endpoint *endpoint,
					const struct weft_region_opts *opts, size_t size,
					uint64_t *key);

/**
 * Let the peers of @p endpoint that have the key reach some memory, until it is deregistered or the
 * endpoint has closed. It may be any memory that stays mapped until then, a file's too. Regions may
 * overlap or be empty. A region also counts as registered for the endpoint's own buffers, so one
 * with no rights and WEFT_REGION_PINNED registers local memory ahead of time.
 *
 * @param[out] key Random, unless the caller chose it.
 * @retval -EEXIST The chosen key is in use.
 * @return Also the errors of WEFT_DEVICE.
 */
static inline int weft_region_register(struct weft_endpoint *endpoint,
				       const struct weft_region_opts *opts, uint64_t *key)
{
	return weft_region_register_sized(endpoint, opts, sizeof(*opts), key);
}

/**
 * Deregister a region. Its key becomes invalid at once, and may be chosen again. The completion,
 * with WEFT_DEREGISTERED, comes when the accesses that were under way have ended. After it, no peer
 * touches the memory.
 *
 * @param callback As in struct weft_msg.
 * @retval -ENOKEY No such region.
 */
WEFT_API int weft_region_deregister(struct weft_endpoint *endpoint, uint64_t key,
				    weft_callback callback, void *context);

struct weft_mapping;

/**
 * Get a pointer to a local peer's region of weft_mem_alloc() memory, for plain loads and stores.
 * weft does not see those: the program orders them, and ends them before the peer deregisters.
 * The pointer is safe until weft_region_unmap() or the endpoint's close, even if the peer dies.
 * An id that is unknown, or whose peer is gone, fails as a send would.
 *
 * @param start Gets the address of the region's first byte.
 * @retval -EAGAIN The key is not known yet. Complete any access with it first.
 * @retval -ENOKEY No such region.
 * @retval -EACCES The region does not allow both reads and writes.
 * @retval -EOPNOTSUPP The peer is on another host, or its memory cannot be mapped.
 */
WEFT_API int weft_region_map(struct weft_endpoint *endpoint, weft_peer_id peer, uint64_t key,
			     void **start, struct weft_mapping **mapping);

/** Give up a pointer from weft_region_map(). Harmless on a NULL mapping. */
WEFT_API int weft_region_unmap(struct weft_endpoint *endpoint, struct weft_mapping *mapping);

/*
 * ---- RMA and atomics ----
 *
 * These are posts, with the errors of sends, and count against the send queue. Each completes once
 * it has taken effect at the target, so WEFT_DELIVERED is allowed and, but for a notice, implied.
 * All take WEFT_SILENT, WEFT_FENCE, WEFT_NATIVE and WEFT_MORE. The completion's protocol names the
 * path that was taken. These failures come as completions, and touch nothing:
 *   -ENOKEY      The key is wrong or stale.
 *   -ERANGE      The range is not inside the region.
 *   -EACCES      The region lacks the right.
 *   -EINVAL      The target of an atomic is misaligned.
 *   -EOPNOTSUPP  An atomic on GPU memory, or one that the peer's release lacks; or WEFT_NATIVE,
 *                and there is no such path.
 * One that is cancelled, or overtaken by a deregistration, may have taken effect in part. A
 * cancelled write may also land after its completion, until a flush that follows it has succeeded.
 *
 * With WEFT_INJECT, a write or an atomic that fetches nothing leaves now or returns -EAGAIN. It has
 * at most WEFT_INJECT_MAX bytes of input, its buffers are free on return, and only a failure
 * completes.
 */

/** Copy @p length bytes to @p address in the peer's region. */
WEFT_API int weft_write(struct weft_endpoint *endpoint, weft_peer_id peer, const void *buffer,
			size_t length, uint64_t key, uint64_t address, void *context);

/** Copy @p length bytes from @p address in the peer's region. */
WEFT_API int weft_read(struct weft_endpoint *endpoint, weft_peer_id peer, void *buffer,
		       size_t length, uint64_t key, uint64_t address, void *context);

/** A write with WEFT_INJECT. A failure completes with a NULL context. */
WEFT_API int weft_inject_write(struct weft_endpoint *endpoint, weft_peer_id peer,
			       const void *buffer, size_t length, uint64_t key, uint64_t address);

/** Add to a 64-bit integer. @p result gets the value from before. */
WEFT_API int weft_fetch_add(struct weft_endpoint *endpoint, weft_peer_id peer, uint64_t value,
			    uint64_t *result, uint64_t key, uint64_t address, void *context);

/**
 * Completes once all earlier RMA and atomics to @p peer, or to all with WEFT_PEER_ANY, have taken
 * effect or failed. Later ones wait for it. It fails only if such a peer is gone.
 */
WEFT_API int weft_flush(struct weft_endpoint *endpoint, weft_peer_id peer, void *context);

/**
 * Order accesses: a weft_flush() with no completion on success. Later accesses go ahead even if
 * earlier ones failed. If the fence itself fails, it completes with a NULL context.
 */
WEFT_API int weft_fence(struct weft_endpoint *endpoint, weft_peer_id peer);

WEFT_API int weft_writemsg_sized(struct weft_endpoint *endpoint, const struct weft_rma *rma,
				 size_t size);
WEFT_API int weft_readmsg_sized(struct weft_endpoint *endpoint, const struct weft_rma *rma,
				size_t size);
WEFT_API int weft_flushmsg_sized(struct weft_endpoint *endpoint, const struct weft_rma *rma,
				 size_t size);
WEFT_API int weft_atomicmsg_sized(struct weft_endpoint *endpoint, const struct weft_atomic *atomic,
				  size_t size);

/**
 * Any write. Further flags: WEFT_IMM, and WEFT_INJECT or WEFT_DEVICE. With WEFT_IMM, the target
 * gets a completion with WEFT_NOTIFIED once all the data is there.
 */
static inline int weft_writemsg(struct weft_endpoint *endpoint, const struct weft_rma *rma)
{
	return weft_writemsg_sized(endpoint, rma, sizeof(*rma));
}

/** Any read. Further flag: WEFT_DEVICE. */
static inline int weft_readmsg(struct weft_endpoint *endpoint, const struct weft_rma *rma)
{
	return weft_readmsg_sized(endpoint, rma, sizeof(*rma));
}

/** Any flush. It has no buffers, key or address, and its only flag is WEFT_SILENT. */
static inline int weft_flushmsg(struct weft_endpoint *endpoint, const struct weft_rma *rma)
{
	return weft_flushmsg_sized(endpoint, rma, sizeof(*rma));
}

/**
 * Any atomic. Further flag: WEFT_INJECT. Atomics to one peer take effect in the order posted.
 * @retval -EOPNOTSUPP The type has no such operation, or the flags have WEFT_DEVICE.
 */
static inline int weft_atomicmsg(struct weft_endpoint *endpoint, const struct weft_atomic *atomic)
{
	return weft_atomicmsg_sized(endpoint, atomic, sizeof(*atomic));
}

/** Read a counter from any thread. What the counted operations wrote is visible afterwards. */
static inline struct weft_counter weft_counter_read(const struct weft_counter *counter)
{
	struct weft_counter now = {__atomic_load_n(&counter->done, __ATOMIC_ACQUIRE),
				   __atomic_load_n(&counter->failed, __ATOMIC_ACQUIRE)};

	return now;
}

/**
 * Make progress, and sleep, until @c done and @c failed add up to @p count. Owner only.
 *
 * @param timeout_ms Negative is for ever.
 * @return 0, -ETIMEDOUT, or an error of weft_reactor_progress().
 */
WEFT_API int weft_counter_wait(struct weft_reactor *reactor, const struct weft_counter *counter,
			       uint64_t count, int timeout_ms);

/*
 * ---- Batches ----
 *
 * A batch writes or reads many segments of one region, as one access. Its post is a struct weft_rma
 * with no buffers, whose address is added to that of each segment. Segments land in no order. It
 * takes the flags of any access, WEFT_DEVICE, and either WEFT_IMM or WEFT_NOTICE_MESSAGE. The
 * target gets that notice, of a read too, only if every byte has landed. With WEFT_NOTICE_MESSAGE
 * it is a message, which a receive can wait for, and whose immediate data is the batch's length.
 *
 * Once a batch has completed, nothing more of it lands. So a cancel waits for the target's answers.
 * Besides those of any access, its completion may have these:
 *   -ERANGE           Nothing was touched, and @c segment is the first outside the region.
 *   -ENOTRECOVERABLE  The link has ended, or the peer has been silent for 0.1 s past the deadline.
 *
 * Only after -ENOTRECOVERABLE may some of a write, or its notice, still land.
 */

WEFT_API int weft_batch_prepare_sized(const struct weft_batch_opts *opts, size_t size,
				      struct weft_batch **out);

/**
 * Check and copy the segments, to post them any number of times, on any endpoint. Any thread.
 * weft_last_error() names a segment that is refused.
 *
 * @param[out] out Release with weft_batch_free().
 * @retval -ERANGE   A local page is outside its pool.
 * @retval -EMSGSIZE More than WEFT_BATCH_MAX segments, or WEFT_MESSAGE_MAX bytes.
 */
static inline int weft_batch_prepare(const struct weft_batch_opts *opts, struct weft_batch **out)
{
	return weft_batch_prepare_sized(opts, sizeof(*opts), out);
}

/** Give up a prepared batch. Its pending posts go on. NULL is allowed. Any thread. */
WEFT_API void weft_batch_free(struct weft_batch *batch);

WEFT_API int weft_write_prepared_sized(struct weft_endpoint *endpoint, const struct weft_rma *rma,
				       size_t size, struct weft_batch *batch);
WEFT_API int weft_read_prepared_sized(struct weft_endpoint *endpoint, const struct weft_rma *rma,
				      size_t size, struct weft_batch *batch);

/** Write a prepared batch. */
static inline int weft_write_prepared(struct weft_endpoint *endpoint, const struct weft_rma *rma,
				      struct weft_batch *batch)
{
	return weft_write_prepared_sized(endpoint, rma, sizeof(*rma), batch);
}

/** Read a prepared batch. */
static inline int weft_read_prepared(struct weft_endpoint *endpoint, const struct weft_rma *rma,
				     struct weft_batch *batch)
{
	return weft_read_prepared_sized(endpoint, rma, sizeof(*rma), batch);
}

/** Prepare a batch, write it and free it. */
static inline int weft_write_batch(struct weft_endpoint *endpoint, const struct weft_rma *rma,
				   const struct weft_batch_opts *opts)
{
	struct weft_batch *batch = NULL;
	int err = weft_batch_prepare(opts, &batch);

	if (!err)
		err = weft_write_prepared(endpoint, rma, batch);
	weft_batch_free(batch);
	return err;
}

/** Prepare a batch, read it and free it. */
static inline int weft_read_batch(struct weft_endpoint *endpoint, const struct weft_rma *rma,
				  const struct weft_batch_opts *opts)
{
	struct weft_batch *batch = NULL;
	int err = weft_batch_prepare(opts, &batch);

	if (!err)
		err = weft_read_prepared(endpoint, rma, batch);
	weft_batch_free(batch);
	return err;
}

#ifdef __cplusplus
}
#endif

#endif
