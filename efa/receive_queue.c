/* A rail's receive buffers. Their number grows with the links, so that senders meet no RNR. */
#include <stdlib.h>
#include <sys/mman.h>

#include "efa/link.h"

/* A window, and room for the unnumbered packets that go with it. */
#define RECEIVES_PER_LINK (WEFT_EFA_WINDOW + WEFT_EFA_WINDOW / 8)
#define GROWTH 256
#define GROWTH_MAX 1024 /* In one turn. */
/* So many buffers go back to the device with one doorbell. */
#define REPLENISH_BATCH 32

struct slab {
	struct weft_list link;
	struct iovec buffers;
	struct ibv_mr *mr;
	struct weft_efa_arrival arrivals[];
};

static void free_slab(struct slab *slab)
{
	if (slab->mr)
		weft_verbs.ibv_dereg_mr(slab->mr);
	if (slab->buffers.iov_base)
		munmap(slab->buffers.iov_base, slab->buffers.iov_len);
	free(slab);
}

int weft_efa_receives_add(struct weft_efa_rail *rail, uint32_t count)
{
	struct slab *slab = calloc(1, sizeof(*slab) + count * sizeof(*slab->arrivals));
	int err;

	if (!slab)
		return weft_fail_memory();
	if ((err = weft_efa_map(count * WEFT_EFA_BUFFER_SIZE, &slab->buffers)) ||
	    (err = weft_efa_register(&rail->device, slab->buffers,
				     (uintptr_t)slab->buffers.iov_base, IBV_ACCESS_LOCAL_WRITE,
				     &slab->mr))) {
		free_slab(slab);
		return err;
	}
	for (uint32_t i = 0; i < count; i++) {
		struct weft_efa_arrival *arrival = &slab->arrivals[i];
		char *buffer = (char *)slab->buffers.iov_base + i * WEFT_EFA_BUFFER_SIZE;

		*arrival = (struct weft_efa_arrival){
			.packet = (void *)buffer,
			.rail = rail,
			.request = {(uintptr_t)arrival | WEFT_EFA_RECEIVE_MARK,
				    .sg_list = &arrival->buffer, .num_sge = 1},
			.buffer = {(uintptr_t)buffer, WEFT_EFA_PACKET_MAX, slab->mr->lkey},
		};
		weft_efa_arrival_spend(arrival);
	}
	weft_list_append(&rail->slabs, &slab->link);
	rail->receives += count;
	rail->replenish_above = (uint32_t)weft_min(rail->receives / 16, REPLENISH_BATCH);
	return 0;
}

void weft_efa_receives_drop(struct weft_efa_rail *rail)
{
	weft_list_each_entry (struct slab, slab, &rail->slabs, link)
		free_slab(slab);
	weft_list_init(&rail->slabs);
	rail->spent = NULL;
	rail->receives = rail->spent_count = 0;
}

static void grow(struct weft_efa_rail *rail, size_t links)
{
	size_t wanted = weft_min(weft_round_up(links * RECEIVES_PER_LINK + REPLENISH_BATCH, GROWTH),
				 rail->receives_max);

	if (wanted <= rail->receives)
		return;
	if (weft_efa_receives_add(rail, (uint32_t)weft_min(wanted - rail->receives, GROWTH_MAX))) {
		weft_efa_warn_unregistered(&rail->efa->memory, "many senders will have to wait");
		return;
	}
	if (rail->receives < wanted) {
		rail->efa->growing = true;
		weft_efa_schedule(rail->efa);
	}
	weft_efa_replenish(rail);
}

void weft_efa_receives_grow(struct weft_efa *efa)
{
	efa->growing = false;
	weft_efa_rails_each (rail, efa)
		if (rail->takes_packets)
			grow(rail, efa->link_count - efa->orphan_count);
}

int weft_efa_receives_post(struct weft_efa_rail *rail)
{
	struct ibv_recv_wr *refused;
	int code = ibv_post_recv(rail->device.qp, rail->spent, &refused);

	rail->spent = code ? refused : NULL;
	rail->spent_count = 0;
	for (refused = rail->spent; refused; refused = refused->next)
		rail->spent_count++;
	return code;
}

void weft_efa_arrival_hold(struct weft_efa_arrival *arrival, struct weft_efa_arrival **place)
{
	arrival->place = place;
	weft_list_append(&arrival->rail->held, &arrival->in_held);
	arrival->rail->held_count++;
}

void weft_efa_arrival_unhold(struct weft_efa_arrival *arrival)
{
	arrival->place = NULL;
	weft_list_unlink(&arrival->in_held);
	arrival->rail->held_count--;
}

static bool copy_out_oldest(struct weft_efa_rail *rail)
{
	struct weft_efa_arrival *held =
		weft_list_first(&rail->held, struct weft_efa_arrival, in_held);
	struct weft_efa_arrival *copy = malloc(sizeof(*copy) + held->size);

	if (!copy)
		return false;
	*copy = (struct weft_efa_arrival){memcpy(copy + 1, held->packet, held->size),
					  .size = held->size};
	// NOLINTNEXTLINE(clang-analyzer-core.NullDereference): it misses the unlinking
	*held->place = copy;
	weft_efa_arrival_unhold(held);
	weft_efa_arrival_spend(held);
	return true;
}

void weft_efa_replenish(struct weft_efa_rail *rail)
{
	/* If windows held them all, the packets that they wait for could never come. */
	while (unlikely(rail->held_count > rail->receives / 2)) {
		if (!copy_out_oldest(rail)) {
			weft_efa_schedule(rail->efa);
			break;
		}
	}
	if (rail->spent_count && weft_efa_needs_replenishing(rail) && !rail->fault &&
	    weft_efa_receives_post(rail))
		weft_efa_rail_fail(rail, WEFT_EFA_QP_FAULT);
}
