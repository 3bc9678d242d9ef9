/*
 * A link's pairs of rails. Pair k joins rail k of each side, and the side with fewer starts again
 * from its first. Packets take one pair, and RDMA all that are up. A device cannot tell a failed
 * rail from a failed host, so when a pair fails the others are tested at once, and the link fails
 * with the last. Pairs that are down are tested again from time to time.
 */
#include "efa/link.h"

/* Until the peer has named its rails, two of ours may call its first. */
#define CALLING_PAIRS 2
#define RETEST_FIRST (100 * WEFT_MS)
#define RETEST_MAX (10 * WEFT_SECOND)
/* Shorter requests stay with the packets, so that the other rails can be left unpolled. */
#define SPREAD_MIN (4 * WEFT_KIB)

static int join(struct weft_efa_link *link, uint32_t index, uint32_t peer_rail,
		const struct weft_efa_rail_name *name)
{
	struct weft_efa_pair *pair = &link->pairs[index];

	*pair = (struct weft_efa_pair){.rail = &link->efa->rails[index % link->efa->memory.rails],
				       .qpn = name->qpn,
				       .qkey = link->pairs[0].qkey,
				       .bit = 1U << index,
				       .peer_rail = peer_rail};
	link->pair_count = index + 1;
	int err = weft_efa_ah_get(&pair->rail->device, name->gid, &pair->ah);

	link->up = !err && !pair->rail->fault ? link->up | pair->bit : link->up & ~pair->bit;
	return err;
}

static void choose_lead(struct weft_efa_link *link)
{
	/* With none up, the first request fails the link. */
	if (!link->up)
		link->up = 1;
	if (!link->lead || !(link->up & link->lead->bit))
		link->lead = &link->pairs[__builtin_ctz(link->up)];
}

int weft_efa_pairs_open(struct weft_efa_link *link, const uint8_t gid[16], uint16_t qpn,
			uint32_t qkey)
{
	struct weft_efa_rail_name first = {.qpn = qpn};

	memcpy(first.gid, gid, sizeof(first.gid));
	link->pairs[0].qkey = qkey;
	int err = join(link, 0, 0, &first);

	for (uint32_t i = 1; !err && i < weft_min(link->efa->memory.rails, CALLING_PAIRS); i++)
		join(link, i, 0, &first);
	choose_lead(link);
	return err;
}

void weft_efa_pairs_learn(struct weft_efa_link *link, const struct weft_efa_hello *hello)
{
	uint32_t count = (uint32_t)weft_max(link->efa->memory.rails, hello->rail_count);

	if (link->peer_rails || !hello->rail_count)
		return;
	link->peer_rails = hello->rail_count;
	link->base.extra_rails = count - 1;
	link->calling_ah = link->pairs[1].ah;
	for (uint32_t i = 0; i < hello->rail_count; i++) {
		link->validity_keys[i] = hello->rails[i].validity_key;
		link->peer_rates[i] = hello->rails[i].rate;
	}
	for (uint32_t i = 1; i < count; i++)
		if (join(link, i, i % hello->rail_count, &hello->rails[i % hello->rail_count]))
			weft_peer_note(link->base.peer, "efa: %s is left out: %s",
				       weft_efa_device_name(&link->pairs[i].rail->device),
				       weft_error_text());
	choose_lead(link);
}

void weft_efa_pairs_close(struct weft_efa_link *link)
{
	for (uint32_t i = 0; i < link->pair_count; i++)
		if (link->pairs[i].ah)
			weft_efa_ah_put(link->pairs[i].ah);
	if (link->calling_ah)
		weft_efa_ah_put(link->calling_ah);
}

bool weft_efa_pairs_have(const struct weft_efa_link *link, uint32_t qpn)
{
	for (uint32_t i = 0; i < link->pair_count; i++)
		if (link->pairs[i].qpn == qpn)
			return true;
	return false;
}

static bool suits(const struct weft_efa_pair *pair, uint32_t lacking, uint32_t peer_lacking)
{
	return !(lacking & pair->rail->bit) && !(peer_lacking >> pair->peer_rail & 1);
}

struct weft_efa_pair *weft_efa_pair_for(struct weft_efa_link *link, size_t size, uint32_t lacking,
					uint32_t peer_lacking)
{
	struct weft_efa_pair *best = NULL;
	uint64_t least = UINT64_MAX;

	if ((link->pair_count == 1 || size < SPREAD_MIN) &&
	    suits(link->lead, lacking, peer_lacking))
		return link->lead;
	/* Among equals they take turns. */
	for (uint32_t i = 0, first = link->efa->rotation++; i < link->pair_count; i++) {
		struct weft_efa_pair *pair = &link->pairs[(first + i) % link->pair_count];
		uint64_t load = link->loads[pair->rail->index] + link->peer_loads[pair->peer_rail];

		if ((link->up & pair->bit) && load < least && suits(pair, lacking, peer_lacking)) {
			best = pair;
			least = load;
		}
	}
	return best;
}

static bool may_be_rail_failure(const struct weft_efa_link *link, unsigned status)
{
	switch (status) {
	case WEFT_EFA_NO_QP:
		/* A peer that has said goodbye is expected to be gone. */
		return !link->peer_goodbye;
	case WEFT_EFA_FLUSHED:
	case WEFT_EFA_QP_FAULT:
	case WEFT_EFA_RESET:
	case WEFT_EFA_SILENT:
	case WEFT_EFA_UNKNOWN_TO_PEER:
	case WEFT_EFA_UNREACHABLE:
		return true;
	default:
		return false;
	}
}

/* The pairs that are down, and that it would make sense to try. */
static uint32_t worth_trying(const struct weft_efa_link *link)
{
	uint32_t mask = 0;

	for (uint32_t i = 0; i < link->pair_count; i++)
		if (link->pairs[i].ah && !link->pairs[i].rail->fault)
			mask |= link->pairs[i].bit;
	return mask & ~link->up;
}

bool weft_efa_pair_failed(struct weft_efa_link *link, struct weft_efa_pair *pair, unsigned status)
{
	if (!link->base.peer || link->base.stage >= WEFT_LINK_DRAINING ||
	    !may_be_rail_failure(link, status))
		return false;
	/* Those that failed before the peer last answered may have mended since. */
	if (link->up == pair->bit)
		link->up |= worth_trying(link) & ~link->unreported;
	if (!(link->up & ~pair->bit))
		return false;
	weft_efa_link_schedule(link);
	if (!(link->up & pair->bit))
		return true;
	link->up &= ~pair->bit;
	link->unreported |= pair->bit;
	link->pair_status = status;
	link->to_test = link->confirmed ? link->up : 0;
	link->retest_period = RETEST_FIRST;
	link->retest_at = weft_efa_now(link->efa) + RETEST_FIRST;
	choose_lead(link);
	return true;
}

void weft_efa_link_lose_rail(struct weft_efa_link *link, const struct weft_efa_rail *rail,
			     unsigned status)
{
	for (uint32_t i = 0; i < link->pair_count; i++)
		if (link->pairs[i].rail == rail &&
		    !weft_efa_pair_failed(link, &link->pairs[i], status) &&
		    (link->up & link->pairs[i].bit))
			weft_efa_link_faulted(link, status);
}

/* Another pair has answered since, so the fault was not the peer's own. */
static void report_failures(struct weft_efa_link *link)
{
	for (; link->unreported; link->unreported &= link->unreported - 1) {
		const struct weft_efa_pair *pair = &link->pairs[__builtin_ctz(link->unreported)];

		weft_error_record("efa: nothing passes between %s and the peer's rail %u (device "
				  "status %u), so the other rails carry its share",
				  weft_efa_device_name(&pair->rail->device), pair->peer_rail,
				  link->pair_status);
		weft_log(&weft_efa_scheduler(link->efa)->log,
			 link->efa->rail_warned ? WEFT_LOG_INFO : WEFT_LOG_WARN, "%s",
			 weft_error_text());
		link->efa->rail_warned = true;
		weft_peer_note(link->base.peer, "%s", weft_error_text());
	}
}

void weft_efa_pair_answered(struct weft_efa_link *link, struct weft_efa_pair *pair)
{
	if (pair->rail->fault)
		return;
	link->unreported &= ~pair->bit;
	report_failures(link);
	if (link->up & pair->bit)
		return;
	link->up |= pair->bit;
	weft_log(&weft_efa_scheduler(link->efa)->log, WEFT_LOG_INFO,
		 "efa: %s reaches the peer's rail %u again",
		 weft_efa_device_name(&pair->rail->device), pair->peer_rail);
}

uint32_t weft_efa_pairs_idle(const struct weft_efa_link *link)
{
	uint32_t idle = link->oldest_out == link->next_out ? link->up : link->up & ~link->lead->bit;

	for (const struct weft_efa_pair *pair = link->pairs; pair < link->pairs + link->pair_count;
	     pair++)
		if (link->loads[pair->rail->index] && link->peer_loads[pair->peer_rail])
			idle &= ~pair->bit;
	return idle;
}

void weft_efa_pairs_retest(struct weft_efa_link *link, uint64_t now)
{
	if (link->up + 1 == 1U << link->pair_count || !link->confirmed || link->base.status ||
	    now < link->retest_at)
		return;
	link->to_test |= worth_trying(link) | (link->unreported ? link->up : 0);
	link->retest_period = weft_min(weft_max(2 * link->retest_period, RETEST_FIRST), RETEST_MAX);
	link->retest_at = now + link->retest_period;
	weft_efa_link_schedule(link);
}

void weft_efa_pairs_describe(const struct weft_efa_link *link, struct weft_peer_info *info)
{
	uint64_t ours = 0, theirs = 0;
	uint32_t counted = 0, peer_counted = 0;

	for (uint32_t up = link->peer_rails ? link->up : 0; up; up &= up - 1) {
		const struct weft_efa_pair *pair = &link->pairs[__builtin_ctz(up)];

		ours += counted & pair->rail->bit ? 0 : pair->rail->device.rate;
		theirs +=
			peer_counted >> pair->peer_rail & 1 ? 0 : link->peer_rates[pair->peer_rail];
		counted |= pair->rail->bit;
		peer_counted |= 1U << pair->peer_rail;
		info->rails_up++;
	}
	info->rails = link->peer_rails ? link->pair_count : 0;
	info->line_rate = weft_min(ours, theirs);
}
