/*
 * Registering users' buffers. weft cannot see free(), so an ordinary buffer is registered for one
 * transfer only. Regions, and memory from weft_mem_alloc(), stay registered until they end.
 */
#include <linux/futex.h>
#include <stdlib.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "efa/memory.h"

/* Below this, copying is taken to cost less than registering. */
#define REGISTER_MIN WEFT_MIB
#define KEPT_MAX 4096

struct kept {
	struct weft_cached_binding cached;
	struct ibv_mr *mr; /* NULL if it was refused, so that it is not tried each time. */
};

static void deregister(struct weft_cached_binding *cached)
{
	struct kept *kept = weft_container_of(cached, struct kept, cached);

	if (kept->mr)
		ibv_dereg_mr(kept->mr);
}

void weft_efa_pins_init(struct weft_efa_memory *memory)
{
	weft_binding_cache_init(&memory->kept, memory->scheduler, KEPT_MAX, UINT64_MAX, deregister);
}

int weft_efa_register_evicting(struct weft_efa_memory *memory, struct iovec bytes, uint64_t as,
			       unsigned access, struct ibv_mr **out)
{
	int err = weft_efa_register(memory, bytes, as, access, out);

	if (err != -ENOMEM || weft_list_empty(&memory->kept.entries.idle))
		return err;
	weft_cache_empty(&memory->kept.entries);
	return weft_efa_register(memory, bytes, as, access, out);
}

static struct kept *keep(struct weft_efa_memory *memory, const struct weft_allocation *allocation)
{
	struct kept *kept = calloc(1, sizeof(*kept));

	if (!kept)
		return NULL;
	if (weft_efa_register(memory, (struct iovec){allocation->base, allocation->size},
			      (uintptr_t)allocation->base, weft_efa_any_access(memory), &kept->mr))
		weft_efa_warn_unregistered(memory, "that allocation is treated as ordinary memory");
	weft_binding_cache_add(&memory->kept, allocation, &kept->cached);
	return kept;
}

/* Starts a use of the registration that is kept for @piece, if there can be one. */
static struct kept *use_kept(struct weft_efa_memory *memory, struct iovec piece)
{
	const struct weft_allocation *allocation =
		weft_allocation_find(piece.iov_base, piece.iov_len);

	if (!allocation || allocation->is_private)
		return NULL;
	struct kept *kept = weft_binding_cache_use(&memory->kept, allocation);

	if (!kept)
		kept = keep(memory, allocation);
	if (!kept || kept->mr)
		return kept;
	weft_cache_put(&kept->cached.entry);
	return NULL;
}

void weft_efa_unpin(struct weft_efa_pins *pins)
{
	for (; pins->count; pins->count--) {
		if (pins->holds[pins->count - 1].own)
			ibv_dereg_mr(pins->holds[pins->count - 1].own);
		weft_cache_put(pins->holds[pins->count - 1].kept);
		if (pins->holds[pins->count - 1].region)
			weft_efa_region_put(pins->holds[pins->count - 1].region);
	}
}

/*
 * The kernel also refuses to pin some sound memory, such as a writable mapping of a file on disk.
 * These futex calls load a word, or add 0 to it, and return EFAULT where the CPU would crash.
 */
static bool cpu_can_touch(struct iovec bytes, bool writing)
{
	uintptr_t start = (uintptr_t)bytes.iov_base, page = (uintptr_t)getpagesize();
	int call = writing ? FUTEX_WAKE_OP_PRIVATE : FUTEX_CMP_REQUEUE_PRIVATE;
	uint32_t unused = 0;

	for (uintptr_t at = start & -sizeof(unused); at < start + bytes.iov_len;
	     at = weft_round_up(at + 1, page))
		if (syscall(SYS_futex, writing ? (uintptr_t)&unused : at, call, 0, 0L, at,
			    FUTEX_OP(FUTEX_OP_ADD, 0, FUTEX_OP_CMP_LT, 0)) < 0 &&
		    errno == EFAULT)
			return false;
	return true;
}

int weft_efa_pin(struct weft_efa_memory *memory, struct weft_iov iov, size_t length,
		 unsigned access, struct weft_efa_pins *pins)
{
	struct iovec pieces[WEFT_IOV_MAX];
	size_t count = weft_iov_slice(iov, 0, length, pieces);

	for (pins->count = 0; pins->count < count; pins->count++) {
		struct iovec piece = pieces[pins->count];

		memset(&pins->holds[pins->count], 0, sizeof(*pins->holds));
		if (weft_efa_region_use(memory, piece, access, &pins->spans[pins->count],
					&pins->holds[pins->count].region))
			continue;
		struct kept *kept = use_kept(memory, piece);
		struct ibv_mr *own = NULL;
		int err = kept || length < REGISTER_MIN
				  ? 0
				  : weft_efa_register_evicting(
					    memory, piece, (uintptr_t)piece.iov_base, access, &own);

		if (err == -EFAULT && cpu_can_touch(piece, access & IBV_ACCESS_LOCAL_WRITE))
			err = -EIO;
		if (err && err != -EFAULT)
			weft_efa_warn_unregistered(memory, "large transfers are copied");
		if (!kept && !own) {
			weft_efa_unpin(pins);
			return err;
		}
		const struct ibv_mr *mr = kept ? kept->mr : own;

		pins->holds[pins->count].own = own;
		pins->holds[pins->count].kept = kept ? &kept->cached.entry : NULL;
		pins->spans[pins->count] = (struct weft_efa_span){
			(uintptr_t)piece.iov_base, piece.iov_len,
			access & IBV_ACCESS_REMOTE_READ ? mr->rkey : mr->lkey};
	}
	return 0;
}
