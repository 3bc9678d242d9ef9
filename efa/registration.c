#include "efa/registration.h"

#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

#include "core/rma/native.h"
#include "core/rma/region.h"
#include "mem/gpudirect.h"
#include "mem/kind.h"
#include "reactor/fork.h"
#include "reactor/reactor.h"

/* Pinning 32 MiB is reported to take 1.5 ms. A turn starts on no more once it has done so much. */
#define SLICE_ORDER 25
#define TURN_BUDGET ((size_t)1 << SLICE_ORDER)
/* The firmware's part of a command, in bytes that take as long to pin. */
#define COMMAND_COST WEFT_MIB
/* Enough for one message to start while the next is registered. A huge one then makes way. */
#define STEPS_IN_A_ROW 8
#define REASON_SIZE 384
#define SHORTAGE_LASTS WEFT_SECOND

static struct iovec slice_at(const struct weft_efa_registration *registration, uint32_t index)
{
	size_t offset = (size_t)index << registration->order;

	return (struct iovec){(char *)registration->bytes.iov_base + offset,
			      weft_min(registration->bytes.iov_len - offset,
				       ((size_t)1 << registration->order) + WEFT_EFA_REQUEST_MAX)};
}

static uint64_t now(const struct weft_efa_memory *memory)
{
	return memory->endpoint->scheduler->now(memory->endpoint->scheduler);
}

/*
 * How far memory->spent may go before the rest waits. Between turns each call has a share of its
 * own for a while, so that a burst of sends needs no progress of its sender.
 */
static size_t budget_of(const struct weft_efa_memory *memory)
{
	if (weft_reactor_runs_here(weft_reactor_of(memory->endpoint->scheduler)))
		return TURN_BUDGET;
	return weft_min(memory->spent + TURN_BUDGET, 4 * TURN_BUDGET);
}

struct weft_efa_registration *weft_efa_registration_create(struct weft_efa_registration settings)
{
	uint32_t rails = settings.memory->rails, order = SLICE_ORDER;
	size_t last = settings.bytes.iov_len - 1;

	while (last >> order >= WEFT_KEY_TABLE_MAX / sizeof(uint32_t) / rails)
		order++;
	size_t slices = (last >> order) + 1, keys = slices * rails;
	struct weft_efa_registration *registration =
		calloc(1, sizeof(*registration) + keys * (sizeof(void *) + sizeof(uint32_t)) +
				  slices * sizeof(struct weft_efa_slice));

	if (!registration)
		return NULL;
	*registration = settings;
	registration->users = 1;
	registration->rails = ((1U << rails) - 1) & ~settings.lacking;
	registration->order = order;
	registration->slice_count = (uint32_t)slices;
	registration->rkeys = (void *)(registration->mrs + keys);
	registration->slices = (void *)(registration->rkeys + keys);
	weft_list_init(&registration->in_queue);
	if (settings.region)
		settings.region->holds++;
	if (settings.gpu >= 0) {
		registration->needs_flush = weft_gpu_needs_flush(settings.gpu);
		weft_gpu_make_copies_synchronous(settings.gpu, settings.bytes.iov_base);
	}
	return registration;
}

static void set_wanted(struct weft_efa_registration *registration, uint32_t index, bool wanted)
{
	uint64_t *total = &registration->memory->endpoint->stats.registering_bytes;
	size_t size = slice_at(registration, index).iov_len;

	if (registration->slices[index].wanted == wanted)
		return;
	registration->slices[index].wanted = wanted;
	registration->wanted_count += wanted ? 1 : -1U;
	*total += wanted ? size : -size;
}

static void stop_registering(struct weft_efa_registration *registration)
{
	for (uint32_t i = 0; registration->wanted_count; i++)
		set_wanted(registration, i, false);
	weft_list_detach(&registration->in_queue);
}

/* Deregisters the last slice that is left on one rail, or frees what has none. */
static bool deregister_next(struct weft_efa_registration *registration)
{
	struct weft_efa_memory *memory = registration->memory;

	while (registration->slice_count &&
	       !registration->slices[registration->slice_count - 1].rails)
		registration->slice_count--;
	if (!registration->slice_count) {
		weft_list_unlink(&registration->in_queue);
		if (registration->region)
			weft_region_release(registration->region);
		free(registration->reason);
		free(registration);
		return false;
	}
	uint32_t index = registration->slice_count - 1;
	struct weft_efa_slice *slice = &registration->slices[index];

	weft_verbs.ibv_dereg_mr(
		registration->mrs[index * memory->rails + (uint32_t)__builtin_ctz(slice->rails)]);
	slice->rails &= slice->rails - 1;
	memory->spent += slice_at(registration, index).iov_len / 2 + COMMAND_COST / 2;
	return true;
}

static void deregister_within(struct weft_efa_registration *registration, size_t budget)
{
	const struct weft_efa_memory *memory = registration->memory;

	while (memory->spent < budget && deregister_next(registration))
		;
}

static void deregister_up_to(struct weft_efa_memory *memory, size_t budget)
{
	weft_list_each_entry (struct weft_efa_registration, dying, &memory->to_deregister, in_queue)
		deregister_within(dying, budget);
}

void weft_efa_registration_put(struct weft_efa_registration *registration)
{
	if (!registration || --registration->users)
		return;
	struct weft_efa_memory *memory = registration->memory;

	stop_registering(registration);
	weft_list_append(&memory->to_deregister, &registration->in_queue);
	/* On older kernels a forked child lacks registered pages, and this buffer is the user's
	 * again. */
	bool is_urgent = registration->for_one_transfer &&
			 weft_verbs.ibv_is_fork_initialized() == IBV_FORK_ENABLED;

	deregister_within(registration, is_urgent ? SIZE_MAX : budget_of(memory));
	weft_task_schedule(memory->endpoint->scheduler, &memory->registrar);
}

static int register_dmabuf(const struct weft_efa_registration *registration,
			   const struct weft_efa_device *device, struct iovec bytes, uint64_t as,
			   struct ibv_mr **out)
{
	int fd = weft_gpu_open_dmabuf(registration->gpu, bytes.iov_base, bytes.iov_len);

	if (fd < 0)
		return fd;
	*out = weft_verbs.ibv_reg_dmabuf_mr(device->pd,
					    (uintptr_t)bytes.iov_base % (uintptr_t)getpagesize(),
					    bytes.iov_len, as, fd, (int)registration->access);
	int code = errno;

	weft_fd_close(&fd);
	if (*out)
		return 0;
	return weft_fail(code == ENOMEM ? -ENOMEM : -EIO, "%s refused it: %s%s",
			 weft_efa_device_name(device), strerror(code),
			 code == ENOMEM ? "" : " (it needs Linux 5.12 and EFA driver 1.16)");
}

/* The driver's peer memory is reached by registering the GPU's address as if it were the host's. */
static int register_on_gpu(struct weft_efa_registration *registration,
			   const struct weft_efa_device *device, struct iovec bytes, uint64_t as,
			   struct ibv_mr **out)
{
	int err = weft_gpu_check_resident(bytes.iov_base);
	char why[REASON_SIZE];

	if (err)
		return err;
	if (!registration->by_peer_memory) {
		err = register_dmabuf(registration, device, bytes, as, out);
		if (!err || err == -ENOMEM)
			return err;
		snprintf(why, sizeof(why), "no dmabuf: %s", weft_error_text());
		free(registration->reason);
		registration->reason = strdup(why);
		registration->by_peer_memory = true;
	}
	if (!(err = weft_efa_register(device, bytes, as, registration->access, out)))
		return 0;
	snprintf(why, sizeof(why), "%s", weft_error_text());
	return weft_fail(err == -ENOMEM ? err : -EIO, "%s; no peer memory: %s",
			 registration->reason ? registration->reason : "no dmabuf", why);
}

static int register_once(struct weft_efa_registration *registration,
			 const struct weft_efa_device *device, struct iovec bytes, uint64_t as,
			 struct ibv_mr **out)
{
	return registration->gpu < 0
		       ? weft_efa_register(device, bytes, as, registration->access, out)
		       : register_on_gpu(registration, device, bytes, as, out);
}

static int register_evicting(struct weft_efa_registration *registration,
			     const struct weft_efa_device *device, struct iovec bytes, uint64_t as,
			     struct ibv_mr **out)
{
	struct weft_efa_memory *memory = registration->memory;
	int err = register_once(registration, device, bytes, as, out);
	size_t spent = memory->spent;

	if (err != -ENOMEM)
		return err;
	/* Two allocations that did not fit together would keep evicting each other. */
	if (registration->region || registration->for_one_transfer)
		weft_cache_drop_source(&memory->kept.entries,
				       registration->gpu < 0 ? &weft_memfd_kind : &weft_cuda_kind);
	deregister_up_to(memory, SIZE_MAX);
	return memory->spent == spent ? err : register_once(registration, device, bytes, as, out);
}

/* Registers a wanted slice with one more rail. */
static void register_next(struct weft_efa_registration *registration)
{
	struct weft_efa_memory *memory = registration->memory;

	while (!registration->slices[registration->cursor].wanted)
		registration->cursor = (registration->cursor + 1) % registration->slice_count;
	uint32_t index = registration->cursor;
	struct weft_efa_slice *slice = &registration->slices[index];
	struct iovec bytes = slice_at(registration, index);
	uint32_t rail = (uint32_t)__builtin_ctz(registration->rails & ~slice->rails);
	size_t key = index * memory->rails + rail;

	registration->error =
		register_evicting(registration, memory->devices[rail], bytes,
				  registration->iova + ((uint64_t)index << registration->order),
				  &registration->mrs[key]);
	memory->spent += bytes.iov_len + COMMAND_COST;
	if (registration->error) {
		free(registration->reason);
		registration->reason = strdup(weft_error_text());
		registration->refused_at = now(memory);
		stop_registering(registration);
		memory->registered(memory);
		return;
	}
	registration->rkeys[key] = registration->mrs[key]->rkey;
	slice->rails |= 1U << rail;
	if (slice->rails != registration->rails)
		return;
	registration->whole_count++;
	set_wanted(registration, index, false);
	if (!registration->wanted_count)
		weft_list_detach(&registration->in_queue);
	memory->registered(memory);
}

void weft_efa_registration_renew(struct weft_efa_registration *registration)
{
	/* The GPU's driver does not say which of its refusals will pass. */
	if (!registration->error || (registration->error != -ENOMEM && registration->gpu < 0) ||
	    now(registration->memory) - registration->refused_at < SHORTAGE_LASTS)
		return;
	registration->error = 0;
	registration->by_peer_memory = false;
}

int weft_efa_registration_fail(const struct weft_efa_registration *registration)
{
	return weft_fail(registration->error, "%s",
			 registration->reason ? registration->reason : "cannot register it");
}

static bool has_all(const struct weft_efa_registration *registration, uint32_t first, uint32_t last)
{
	for (uint32_t i = first; i <= last; i++)
		if (registration->slices[i].rails != registration->rails)
			return false;
	return true;
}

int weft_efa_registration_want(struct weft_efa_registration *registration, size_t offset,
			       size_t length)
{
	struct weft_efa_memory *memory = registration->memory;
	uint32_t first = (uint32_t)(offset >> registration->order);
	uint32_t last = (uint32_t)((offset + length - 1) >> registration->order);

	if (likely(registration->whole_count == registration->slice_count) ||
	    has_all(registration, first, last))
		return 0;
	if (!registration->error) {
		for (uint32_t i = first; i <= last; i++)
			set_wanted(registration, i,
				   registration->slices[i].rails != registration->rails);
		registration->cursor = first;
		weft_list_append_once(&memory->to_register, &registration->in_queue);
		weft_task_schedule(memory->endpoint->scheduler, &memory->registrar);
	}
	for (size_t budget = budget_of(memory);
	     registration->wanted_count && memory->spent < budget;)
		register_next(registration);
	if (has_all(registration, first, last))
		return 0;
	return registration->error ? weft_efa_registration_fail(registration) : -EINPROGRESS;
}

struct iovec weft_efa_registration_describe(const struct weft_efa_registration *registration,
					    size_t offset, size_t length,
					    struct weft_efa_span *span)
{
	size_t first = offset >> registration->order, rails = registration->memory->rails;
	size_t count = ((offset + length - 1) >> registration->order) - first + 1;

	*span = (struct weft_efa_span){
		registration->iova + offset, length, offset - (first << registration->order),
		(uint16_t)registration->order, (uint16_t)registration->lacking};
	return (struct iovec){&registration->rkeys[first * rails],
			      count * rails * sizeof(uint32_t)};
}

static void run(struct weft_task *task)
{
	struct weft_efa_memory *memory = weft_container_of(task, struct weft_efa_memory, registrar);

	memory->spent = 0;
	deregister_up_to(memory, TURN_BUDGET / 2);
	for (size_t before = memory->spent;
	     !weft_list_empty(&memory->to_register) && memory->spent - before < TURN_BUDGET;) {
		struct weft_efa_registration *first = weft_list_first(
			&memory->to_register, struct weft_efa_registration, in_queue);

		if (++first->steps % STEPS_IN_A_ROW == 0)
			weft_list_move(&memory->to_register, &first->in_queue);
		register_next(first);
	}
	if (memory->spent)
		weft_task_schedule(memory->endpoint->scheduler, task);
}

void weft_efa_registrar_start(struct weft_efa_memory *memory)
{
	weft_task_init(&memory->registrar, run);
	weft_list_init(&memory->to_register);
	weft_list_init(&memory->to_deregister);
}

void weft_efa_registrar_stop(struct weft_efa_memory *memory)
{
	deregister_up_to(memory, SIZE_MAX);
	weft_task_cancel(&memory->registrar);
}
