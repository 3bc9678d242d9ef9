/*
 * weft cannot see free(), so an ordinary buffer is registered for one transfer only. Regions,
 * memory from weft_mem_alloc() and allocations on a GPU stay registered until they end.
 */
#include "efa/pins.h"

#include <linux/futex.h>
#include <stdlib.h>
#include <sys/syscall.h>
#include <unistd.h>

/* Below this, copying is taken to cost less than registering. */
#define REGISTER_MIN WEFT_MIB
#define KEPT_MAX 4096
/* A dmabuf keeps freed GPU memory in use, and nothing tells of the free. */
#define SWEEP_PERIOD (250 * WEFT_MS)

struct kept {
	struct weft_cached_binding cached;
	struct weft_efa_registration *registration; /* Even if refused, so as not to try again. */
};

static void drop_kept(struct weft_cached_binding *cached)
{
	weft_efa_registration_put(weft_container_of(cached, struct kept, cached)->registration);
}

static void schedule_sweep(struct weft_efa_memory *memory)
{
	if (!weft_list_empty(&memory->kept.unwatched) && !memory->sweep.place)
		weft_alarm_start(memory->endpoint->scheduler, &memory->sweep, SWEEP_PERIOD);
}

static void sweep(struct weft_alarm *alarm)
{
	struct weft_efa_memory *memory = weft_container_of(alarm, struct weft_efa_memory, sweep);

	weft_binding_cache_sweep(&memory->kept);
	schedule_sweep(memory);
}

void weft_efa_pins_start(struct weft_efa_memory *memory)
{
	weft_efa_registrar_start(memory);
	weft_binding_cache_init(&memory->kept, memory->endpoint->scheduler, KEPT_MAX, UINT64_MAX,
				drop_kept);
	weft_alarm_init(&memory->sweep, sweep);
}

void weft_efa_pins_stop(struct weft_efa_memory *memory)
{
	weft_alarm_stop(memory->endpoint->scheduler, &memory->sweep);
	weft_binding_cache_fini(&memory->kept);
	weft_efa_registrar_stop(memory);
}

static struct kept *keep(struct weft_efa_memory *memory, const struct weft_allocation *allocation)
{
	struct kept *kept = calloc(1, sizeof(*kept));

	if (kept)
		kept->registration = weft_efa_registration_create((struct weft_efa_registration){
			.memory = memory,
			.bytes = {allocation->base, allocation->size},
			.iova = (uintptr_t)allocation->base,
			.access = weft_efa_any_access(memory),
			.gpu = allocation->kind->cpu_access ? -1 : (int)allocation->place});
	if (!kept || !kept->registration) {
		free(kept);
		return NULL;
	}
	weft_binding_cache_add(&memory->kept, allocation, &kept->cached);
	schedule_sweep(memory);
	return kept;
}

/* Starts a use of the allocation's registration. NULL: no memory. */
static struct weft_efa_registration *use_kept(struct weft_efa_memory *memory,
					      const struct weft_allocation *allocation)
{
	struct kept *kept = weft_binding_cache_use(&memory->kept, allocation);

	if (!kept && !(kept = keep(memory, allocation)))
		return NULL;
	struct weft_efa_registration *registration = kept->registration;

	registration->users++;
	weft_efa_registration_renew(registration);
	weft_cache_put(&kept->cached.entry);
	return registration;
}

static int find_on_gpu(struct weft_efa_memory *memory, struct iovec piece,
		       const struct weft_memory_kind *kind, struct weft_efa_registration **found)
{
	struct weft_allocation allocation;

	if (kind->locate(piece.iov_base, piece.iov_len, &allocation))
		return -EIO;
	*found = use_kept(memory, &allocation);
	return *found ? 0 : weft_fail_memory();
}

/* Ends the use of one that a device has refused. Its memory may yet be registered in part. */
static int pass_over(struct weft_efa_registration **found)
{
	if (!*found || !(*found)->error)
		return 0;
	weft_efa_registration_fail(*found);
	weft_efa_warn_unregistered((*found)->memory, "transfers in that memory are slower");
	weft_efa_registration_put(*found);
	*found = NULL;
	return -EIO;
}

/* Starts a use of *@found, which stays NULL for ordinary memory. */
static int find(struct weft_efa_memory *memory, struct iovec piece,
		const struct weft_memory_kind *kind, unsigned access,
		struct weft_efa_registration **found)
{
	if ((*found = weft_efa_region_around(memory, piece, kind, access)))
		(*found)->users++;
	int err = pass_over(found);

	if (*found)
		return 0;
	if (!kind->cpu_access)
		return find_on_gpu(memory, piece, kind, found);
	const struct weft_allocation *allocation =
		weft_allocation_find(piece.iov_base, piece.iov_len);

	if (!allocation || allocation->is_private)
		return err;
	*found = use_kept(memory, allocation);
	return pass_over(found);
}

int weft_efa_pin(struct weft_efa_memory *memory, struct weft_span buffers, size_t length,
		 unsigned access, uint32_t rail, struct weft_efa_pins *pins)
{
	struct iovec pieces[WEFT_IOV_MAX];
	size_t count = weft_iov_slice(buffers.iov, buffers.offset, length, pieces);

	pins->written = access & IBV_ACCESS_LOCAL_WRITE;
	for (pins->count = 0; pins->count < count; pins->count++) {
		struct iovec piece = pieces[pins->count];
		struct weft_efa_registration *found;
		int err = find(memory, piece, buffers.kind, access, &found);

		if (!found && buffers.kind->cpu_access && length >= REGISTER_MIN)
			found = weft_efa_registration_create(
				(struct weft_efa_registration){.memory = memory,
							       .bytes = piece,
							       .iova = (uintptr_t)piece.iov_base,
							       .access = access,
							       .lacking = ~(1U << rail),
							       .gpu = -1,
							       .for_one_transfer = true});
		if (!found) {
			weft_efa_unpin(pins);
			return err;
		}
		pins->at[pins->count] = (struct weft_efa_pin){
			found, (uintptr_t)piece.iov_base - (uintptr_t)found->bytes.iov_base,
			piece.iov_len};
	}
	return 0;
}

void weft_efa_unpin(struct weft_efa_pins *pins)
{
	while (pins->count)
		weft_efa_registration_put(pins->at[--pins->count].registration);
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

static int explain(const struct weft_efa_pin *pin, int err, bool writing)
{
	const struct weft_efa_registration *registration = pin->registration;
	struct iovec piece = {(char *)registration->bytes.iov_base + pin->offset, pin->length};

	if (err == -EFAULT && !cpu_can_touch(piece, writing))
		return err;
	weft_efa_warn_unregistered(registration->memory,
				   registration->gpu < 0 ? "large transfers are copied"
							 : "GPU memory is staged through the host");
	return err == -EFAULT ? -EIO : err;
}

int weft_efa_pins_want(const struct weft_efa_pins *pins)
{
	int status = 0;

	for (const struct weft_efa_pin *pin = pins->at; pin < pins->at + pins->count; pin++) {
		int err = weft_efa_registration_want(pin->registration, pin->offset, pin->length);

		if (err && err != -EINPROGRESS)
			return explain(pin, err, pins->written);
		if (err)
			status = err;
	}
	return status;
}
