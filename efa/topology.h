/* Where the host's EFA devices and GPUs are: in the PCIe tree, and among the NUMA nodes. */
#ifndef WEFT_EFA_TOPOLOGY_H
#define WEFT_EFA_TOPOLOGY_H

#include <sched.h>

#include "efa/choose.h"

#define WEFT_EFA_GPUS_MAX 64

/* A bit for each entry of weft_efa_host.devices. */
typedef uint64_t weft_efa_set;

struct weft_efa_place {
	char path[256];            /* From the root bus down: "pci0000:44/0000:44:00.0/...". */
	cpu_set_t cpus;            /* Those of its NUMA node. */
	struct ibv_device *device; /* NULL for a GPU. */
	int position;              /* 0 or 1 where two devices share a card; or else -1. */
};

/* Both lists are in the order of PCI addresses. */
struct weft_efa_host {
	struct weft_efa_place devices[WEFT_EFA_DEVICES_MAX], gpus[WEFT_EFA_GPUS_MAX];
	unsigned device_count, gpu_count;
};

/* @folder is an entry of sysfs's class/infiniband. */
bool weft_efa_is_efa(const char *folder);
void weft_efa_find_devices(struct weft_efa_host *host, struct ibv_device **all);
void weft_efa_find_gpus(struct weft_efa_host *host);

const char *weft_efa_pci_address(const struct weft_efa_place *place);
/* How many levels of the PCIe tree the two have in common, counting the root bus. */
unsigned weft_efa_shared_levels(const struct weft_efa_place *a, const struct weft_efa_place *b);
/* Those on the NUMA node that has the CPUs @node. */
weft_efa_set weft_efa_devices_on(const struct weft_efa_host *host, const cpu_set_t *node);
/* Moves each of @cpus, which are @node's, to the first hyperthread of its core. */
void weft_efa_fold_siblings(const cpu_set_t *node, cpu_set_t *cpus);

static inline bool weft_efa_set_has(weft_efa_set set, unsigned index)
{
	return set >> index & 1;
}

static inline unsigned weft_efa_set_count(weft_efa_set set)
{
	return (unsigned)__builtin_popcountll(set);
}

static inline weft_efa_set weft_efa_all_devices(const struct weft_efa_host *host)
{
	return host->device_count ? UINT64_MAX >> (64 - host->device_count) : 0;
}

#endif
