/* The EC2 instance types that --layout imitates. */
#ifndef EFASIM_INSTANCE_H
#define EFASIM_INSTANCE_H

#include "settings.h"

#define GROUPS_MAX 8
#define GPUS 8
#define NUMA_NODES 2
#define GUID_SIZE 8

/* A group is the devices and GPUs under one PCIe root. Each NUMA node has half of the groups. */
struct instance {
	uint32_t gbps;
	enum profile profile;
	uint32_t part_id;
	uint32_t compute_capability;
	uint32_t groups, group_devices, group_gpus;
	uint8_t root_buses[GROUPS_MAX];
	/* A group's first device is this many buses past its root; 0 if there is no switch. */
	uint8_t first_bus;
	/* The slot and function of that device's switch port, or else of the device itself. */
	uint8_t first_devfn;
	bool has_shared_cards, needs_gpu_flush;
	const char *cpus[NUMA_NODES];
};

struct pci_place {
	char path[96]; /* from the root of sysfs */
	char address[16];
	uint32_t numa_node;
};

/* With no layout it has no groups. */
const struct instance *instance_of(const struct settings *settings);
struct pci_place place_of_device(const struct instance *instance, uint32_t device);
struct pci_place place_of_gpu(const struct instance *instance, uint32_t gpu);
void guid_of(const struct settings *settings, uint32_t device, uint8_t guid[GUID_SIZE]);

#endif
