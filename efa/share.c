#include "efa/share.h"

#include <stdio.h>
#include <unistd.h>

/* The members of @set from the @first up to the @end, counted from 0. At least one. */
static weft_efa_set range_of(weft_efa_set set, unsigned first, unsigned end)
{
	weft_efa_set range = 0;

	for (unsigned i = 0; set; i++, set &= set - 1)
		if (i == first || (i > first && i < end))
			range |= set & -set;
	return range;
}

/* One of @parts equal slices. Where there are more parts than members, neighbours share one. */
static weft_efa_set slice_of(weft_efa_set set, unsigned part, unsigned parts)
{
	unsigned count = weft_efa_set_count(set);

	return range_of(set, part * count / parts, (part + 1) * count / parts);
}

/* The devices that share the most levels of the tree with @gpu; of those, its NUMA node's. */
static weft_efa_set nearest_to(const struct weft_efa_host *host, const struct weft_efa_place *gpu,
			       unsigned *levels)
{
	weft_efa_set nearest = 0;
	unsigned best = 0;

	for (unsigned i = 0; i < host->device_count; i++) {
		const struct weft_efa_place *device = &host->devices[i];
		unsigned score = 2 * weft_efa_shared_levels(gpu, device) +
				 (CPU_EQUAL(&gpu->cpus, &device->cpus) ? 1 : 0);

		if (score > best)
			nearest = 0;
		if (score >= best) {
			best = score;
			nearest |= UINT64_C(1) << i;
		}
	}
	*levels = best / 2;
	return nearest;
}

struct weft_efa_share weft_efa_share_of_gpu(const struct weft_efa_host *host, unsigned gpu)
{
	unsigned levels, their_levels, part = 0, parts = 1;
	weft_efa_set nearest = nearest_to(host, &host->gpus[gpu], &levels);

	/* It has none of its own, as in a container that was given another GPU's. */
	if (!levels)
		return (struct weft_efa_share){nearest, WEFT_EFA_HOST_RAILS_MAX, gpu};
	for (unsigned i = 0; i < host->gpu_count; i++) {
		if (i == gpu || nearest_to(host, &host->gpus[i], &their_levels) != nearest ||
		    their_levels != levels)
			continue;
		part += i < gpu;
		parts++;
	}
	return (struct weft_efa_share){slice_of(nearest, part, parts), WEFT_EFA_RAILS_MAX};
}

/* The NUMA nodes that have devices, and one of them. */
struct node {
	unsigned index, count;
	weft_efa_set devices;
	const cpu_set_t *cpus;
};

/* Finds the node that @cpus are on. Fails if they are on several, or on none with devices. */
static bool find_node(const struct weft_efa_host *host, const cpu_set_t *cpus, struct node *node)
{
	unsigned count = 0, found = 0;

	for (weft_efa_set left = weft_efa_all_devices(host); left; count++) {
		const cpu_set_t *theirs = &host->devices[__builtin_ctzll(left)].cpus;
		weft_efa_set devices = weft_efa_devices_on(host, theirs);
		cpu_set_t both;

		left &= ~devices;
		CPU_AND(&both, theirs, cpus);
		if (CPU_COUNT(&both)) {
			*node = (struct node){count, .devices = devices, .cpus = theirs};
			found++;
		}
	}
	node->count = count;
	return found == 1;
}

/*
 * A rank's place among the @each on its node. Launchers fill one node after another, or deal ranks
 * to the nodes in turn, and a rank cannot tell which. The remainder alone would repeat in the
 * second case, so it is shifted by one in each period; that keeps the places distinct in both.
 */
static unsigned place_on_node(unsigned rank, unsigned each, const struct node *node)
{
	unsigned period = each;

	while (period % node->count)
		period += each;
	return (rank + rank / period + each - node->index * each / period % each) % each;
}

static void share_by_rank(const struct weft_efa_host *host, const cpu_set_t *allowed,
			  const struct weft_local_rank *local, struct weft_efa_share *share)
{
	const char *what = "a share of the host's";
	struct node node;

	if (local->size == host->gpu_count) {
		/* Whatever its binding: such a rank is about to make that GPU current. */
		*share = weft_efa_share_of_gpu(host, local->rank);
		what = "those of its GPU";
	} else if (find_node(host, allowed, &node)) {
		unsigned each = (local->size + node.count - 1) / node.count;

		share->devices =
			slice_of(node.devices, place_on_node(local->rank, each, &node), each);
		share->turn = local->rank / each;
		what = "a share of its NUMA node's";
	} else {
		share->devices = slice_of(weft_efa_all_devices(host), local->rank, local->size);
	}
	snprintf(share->why, sizeof(share->why), "%s, as local rank %u of %u (%s)", what,
		 local->rank, local->size, local->variable);
}

static unsigned count_gpus_on(const struct weft_efa_host *host, const struct node *node)
{
	unsigned count = 0;

	for (unsigned i = 0; i < host->gpu_count; i++)
		count += CPU_EQUAL(&host->gpus[i].cpus, node->cpus) ? 1 : 0;
	return count;
}

/* Takes the same part of a node's devices as @allowed is of its cores, if it is a part. */
static bool share_by_cpus(const struct weft_efa_host *host, const cpu_set_t *allowed,
			  struct weft_efa_share *share)
{
	struct node node;

	if (!find_node(host, allowed, &node))
		return false;
	cpu_set_t cores = *node.cpus, own;
	unsigned before = 0;

	CPU_AND(&own, allowed, node.cpus);
	weft_efa_fold_siblings(node.cpus, &own);
	weft_efa_fold_siblings(node.cpus, &cores);
	if (CPU_EQUAL(&own, &cores))
		return false;
	for (size_t cpu = 0; !CPU_ISSET(cpu, &own); cpu++)
		before += CPU_ISSET(cpu, &cores) ? 1 : 0;
	unsigned total = (unsigned)CPU_COUNT(&cores), width = (unsigned)CPU_COUNT(&own);
	unsigned count = weft_efa_set_count(node.devices), gpus = count_gpus_on(host, &node);

	share->devices =
		range_of(node.devices, before * count / total, (before + width) * count / total);
	/* So narrow a binding does not tell how many others there are. Expect one for each GPU. */
	if (width * count < total && gpus) {
		share->devices = slice_of(node.devices, before * gpus / total, gpus);
		share->turn = before;
	}
	snprintf(share->why, sizeof(share->why),
		 "a share of its NUMA node's, for %u of %u cores from core %u", width, total,
		 before);
	return true;
}

static void share_alone(const struct weft_efa_host *host, struct weft_efa_share *share)
{
	struct node node;
	cpu_set_t here;

	CPU_ZERO(&here);
	CPU_SET((size_t)sched_getcpu(), &here);
	bool found = find_node(host, &here, &node);

	share->devices = found ? node.devices : weft_efa_all_devices(host);
	/* Scrambled, since the ids of processes that start together often differ by 2 or 4. */
	share->turn = (uint32_t)getpid() * UINT32_C(0x9e3779b1) >> 16;
	snprintf(share->why, sizeof(share->why), "%s",
		 found ? "on its NUMA node" : "none is known to be on its NUMA node");
}

/* The thread's CPUs; or none, if it may run on every CPU of the host. */
static void read_binding(cpu_set_t *allowed)
{
	size_t online = (size_t)sysconf(_SC_NPROCESSORS_ONLN), leading = 0;

	if (sched_getaffinity(0, sizeof(*allowed), allowed))
		CPU_ZERO(allowed);
	while (leading < CPU_SETSIZE && CPU_ISSET(leading, allowed))
		leading++;
	if (leading == online && online == (size_t)CPU_COUNT(allowed))
		CPU_ZERO(allowed);
}

struct weft_efa_share weft_efa_share_of_process(const struct weft_efa_host *host)
{
	struct weft_efa_share share = {0};
	struct weft_local_rank local;
	cpu_set_t allowed;

	read_binding(&allowed);
	if (weft_local_rank_find(&local))
		share_by_rank(host, &allowed, &local, &share);
	else if (!share_by_cpus(host, &allowed, &share))
		share_alone(host, &share);
	share.rails_max = WEFT_EFA_HOST_RAILS_MAX;
	return share;
}
