/* The handle cache, and the life of both caches. */
#include "mem/ipc.h"

#include <stdlib.h>
#include <string.h>

#include "mem/mapping.h"

static int locate(const struct weft_memory_kind *kind, struct weft_iov iov,
		  struct weft_allocation *found)
{
	found->base = NULL;
	for (size_t i = 0; i < iov.count; i++) {
		const struct iovec *at = &iov.at[i];

		if (!at->iov_len)
			continue;
		if (found->base ? !weft_within(found->size,
					       (uintptr_t)at->iov_base - (uintptr_t)found->base,
					       at->iov_len)
				: kind->locate(at->iov_base, at->iov_len, found))
			return weft_fail_plain(
				-ENOENT,
				"it is not within one allocation from weft_mem_alloc() or CUDA");
	}
	return found->base ? 0 : weft_fail_plain(-ENOENT, "it is empty");
}

/* A GPU's refusal is cached too, with its reason, so that it is not asked for each message. */
static int add_export(struct weft_ipc *ipc, const struct weft_allocation *found,
		      struct weft_backoff backoff, struct weft_export **out)
{
	struct weft_mem_handle handle = {found->kind->id, (uintptr_t)found->base, found->size,
					 found->generation};
	int err = found->kind->export(found, &handle);
	size_t reason_size = err ? strlen(weft_error_text()) + 1 : 0;
	struct weft_export *export = malloc(sizeof(*export) + reason_size);

	ipc->endpoint->stats.handle_misses++;
	if (!export)
		return weft_fail_memory();
	*export = (struct weft_export){
		.handle = handle, .gpu = (int)found->place, .refusal = err, .backoff = backoff};
	memcpy(export->reason, weft_error_text(), reason_size);
	if (err)
		weft_backoff_fail(&export->backoff);
	weft_binding_cache_add(&ipc->handles, found, &export->cached);
	*out = export;
	return 0;
}

static int use_export(struct weft_ipc *ipc, const struct weft_allocation *found,
		      struct weft_export **out)
{
	struct weft_export *export = weft_binding_cache_use(&ipc->handles, found);
	struct weft_backoff backoff = {0};

	if (export && (!export->refusal || weft_backoff_skips(&export->backoff))) {
		ipc->endpoint->stats.handle_hits++;
		*out = export;
		return 0;
	}
	if (export) {
		backoff = export->backoff;
		weft_cache_drop(&export->cached.entry);
		weft_cache_put(&export->cached.entry);
	}
	return add_export(ipc, found, backoff, out);
}

int weft_ipc_export(struct weft_ipc *ipc, struct weft_iov iov, const struct weft_memory_kind *kind,
		    struct weft_export **out)
{
	struct weft_allocation found;
	/* Nobody marks a buffer as being from weft_mem_alloc(), so any host memory may be. */
	int err = locate(kind->cpu_access ? &weft_memfd_kind : &weft_vmm_kind, iov, &found);

	if (err || (err = use_export(ipc, &found, out)) || !(*out)->refusal)
		return err;
	err = weft_fail((*out)->refusal, "%s", (*out)->reason);
	weft_cache_put(&(*out)->cached.entry);
	return err;
}

int weft_ipc_find_extents(const struct weft_ipc *ipc, uint64_t base, uint64_t size)
{
	// NOLINTNEXTLINE(performance-no-int-to-ptr)
	struct weft_allocation range = {(char *)base, size, .kind = &weft_vmm_kind};
	const struct weft_export *export = weft_binding_cache_find(&ipc->handles, &range);

	return export && export->recipients ? export->gpu : -1;
}

void weft_ipc_init(struct weft_ipc *ipc, struct weft_endpoint *endpoint,
		   void (*retract)(struct weft_cached_binding *cached))
{
	uint64_t count = endpoint->settings.ipc_cache_entries;
	uint64_t bytes = endpoint->settings.ipc_cache_bytes;

	weft_binding_cache_init(&ipc->handles, endpoint->scheduler, count, bytes, retract);
	weft_cache_init(&ipc->mappings, count, bytes, weft_mapping_release);
	ipc->stale.run = weft_stale_attend;
	weft_list_append(&endpoint->scheduler->watchers, &ipc->stale.link);
	ipc->endpoint = endpoint;
	endpoint->ipc = ipc;
}

void weft_ipc_fini(struct weft_ipc *ipc)
{
	weft_binding_cache_fini(&ipc->handles);
	weft_cache_fini(&ipc->mappings);
	weft_list_unlink(&ipc->stale.link);
	ipc->endpoint->ipc = NULL;
}
