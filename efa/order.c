/* Which devices of a share become rails, in which order, and which are the spares. */
#include "efa/share.h"

struct order {
	const struct weft_efa_host *host;
	const struct weft_efa_place *at[WEFT_EFA_DEVICES_MAX];
	unsigned count;
	weft_efa_set taken;
};

/*
 * Lower is better. Positions on a card alternate, so that peers' rails of one index have the same.
 * After that, a device should share little of the tree with the others: a switch's uplink fills
 * first.
 */
static unsigned cost_as_next(const struct order *order, const struct weft_efa_place *device)
{
	bool misplaced = device->position >= 0 && (unsigned)device->position != order->count % 2;
	unsigned cost = misplaced ? UINT16_MAX : 0;

	for (unsigned i = 0; i < order->count; i++)
		cost += weft_efa_shared_levels(device, order->at[i]);
	return cost;
}

static void append(struct order *order, weft_efa_set devices)
{
	while (devices & ~order->taken) {
		unsigned best = 0, least = UINT32_MAX;

		for (unsigned i = 0; i < order->host->device_count; i++) {
			if (!weft_efa_set_has(devices & ~order->taken, i))
				continue;
			unsigned cost = cost_as_next(order, &order->host->devices[i]);

			if (cost < least) {
				least = cost;
				best = i;
			}
		}
		order->at[order->count++] = &order->host->devices[best];
		order->taken |= UINT64_C(1) << best;
	}
}

static void rotate(const struct weft_efa_place **at, unsigned count, unsigned by)
{
	const struct weft_efa_place *before[WEFT_EFA_DEVICES_MAX];

	for (unsigned i = 0; i < count; i++)
		before[i] = at[i];
	for (unsigned i = 0; i < count; i++)
		at[i] = before[(i + by) % count];
}

/* Successive turns take other rails while the share has any, and then another first rail. */
static void take_turn(struct order *order, unsigned rails, unsigned turn)
{
	// NOLINTNEXTLINE(clang-analyzer-core.DivideZero): a share is never empty
	unsigned groups = order->count / rails, step = order->at[0]->position < 0 ? 1 : 2;

	rotate(order->at, order->count, turn % groups * rails);
	rotate(order->at, rails, turn / groups * step);
}

void weft_efa_order(const struct weft_efa_host *host, const struct weft_efa_share *share,
		    struct weft_efa_choice *choice)
{
	const struct weft_efa_place *first = &host->devices[__builtin_ctzll(share->devices)];
	struct order order = {host};

	append(&order, share->devices);
	choice->rails = weft_min(order.count, share->rails_max);
	take_turn(&order, choice->rails, share->turn);
	append(&order, weft_efa_devices_on(host, &first->cpus));
	append(&order, weft_efa_all_devices(host));
	choice->count = order.count;
	for (unsigned i = 0; i < order.count; i++)
		choice->ranked[i] = order.at[i]->device;
}
