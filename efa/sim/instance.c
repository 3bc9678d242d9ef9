#include "instance.h"

#include <stdio.h>
#include <string.h>

#define DEVFN(slot, function) ((slot) << 3 | (function))
#define FIRST_PLAIN_SLOT 6
#define LAST_SLOT 31

/* In the order of --layout's words. */
static const struct instance instances[] = {
	{.gbps = 100, .profile = PROFILE_FULL},
	{
		.gbps = 100,
		.profile = PROFILE_READ,
		.part_id = 0xefa0,
		.compute_capability = 8,
		.groups = 4,
		.group_devices = 1,
		.group_gpus = 2,
		.root_buses = {0x10, 0x20, 0x90, 0xa0},
		.first_devfn = DEVFN(0x1b, 0),
		.needs_gpu_flush = true,
		.cpus = {"0-23,48-71", "24-47,72-95"},
	},
	{
		.gbps = 100,
		.profile = PROFILE_FULL,
		.part_id = 0xefa1,
		.compute_capability = 9,
		.groups = 8,
		.group_devices = 4,
		.group_gpus = 1,
		.root_buses = {0x44, 0x55, 0x66, 0x77, 0x88, 0x99, 0xaa, 0xbb},
		.first_bus = 11,
		.first_devfn = DEVFN(1, 0),
		.has_shared_cards = true,
		.cpus = {"0-47,96-143", "48-95,144-191"},
	},
	{
		.gbps = 200,
		.profile = PROFILE_FULL,
		.part_id = 0xefa2,
		.compute_capability = 9,
		.groups = 4,
		.group_devices = 4,
		.group_gpus = 2,
		.root_buses = {0x44, 0x5d, 0x76, 0x8f},
		.first_bus = 17,
		.first_devfn = DEVFN(1, 6),
		.cpus = {"0-47,96-143", "48-95,144-191"},
	},
	{
		.gbps = 400,
		.profile = PROFILE_FULL,
		.part_id = 0xefa3,
		.compute_capability = 10,
		.groups = 4,
		.group_devices = 2,
		.group_gpus = 2,
		.root_buses = {0x44, 0x55, 0x66, 0x79},
		.first_bus = 11,
		.first_devfn = DEVFN(1, 0),
		.cpus = {"0-47,96-143", "48-95,144-191"},
	},
};

const struct instance *instance_of(const struct settings *settings)
{
	return &instances[settings->layout];
}

static struct pci_place root_at(uint8_t bus, uint32_t numa_node)
{
	struct pci_place place = {.numa_node = numa_node};

	snprintf(place.path, sizeof(place.path), "devices/pci0000:%02x", bus);
	return place;
}

static void descend(struct pci_place *place, uint32_t bus, uint32_t devfn)
{
	size_t used = strlen(place->path);

	snprintf(place->address, sizeof(place->address), "0000:%02x:%02x.%x", bus & 0xff,
		 devfn >> 3 & LAST_SLOT, devfn & 7);
	snprintf(place->path + used, sizeof(place->path) - used, "/%s", place->address);
}

/* A group's devices come first, and then its GPUs. */
static struct pci_place place_in_group(const struct instance *instance, uint32_t group,
				       uint32_t member)
{
	uint8_t root = instance->root_buses[group];
	struct pci_place place = root_at(root, group * NUMA_NODES / instance->groups);

	if (!instance->first_bus) {
		descend(&place, root, instance->first_devfn + DEVFN(member, 0));
		return place;
	}
	/* The root port, the switch's upstream port, and one of its downstream ports. */
	descend(&place, root, 0);
	descend(&place, root + 1, 0);
	descend(&place, root + 2, instance->first_devfn + member);
	descend(&place, root + instance->first_bus + member, 0);
	return place;
}

struct pci_place place_of_device(const struct instance *instance, uint32_t device)
{
	struct pci_place place = root_at(0, 0);
	uint32_t slot = FIRST_PLAIN_SLOT + device;

	if (instance->groups)
		return place_in_group(instance, device / instance->group_devices,
				      device % instance->group_devices);
	descend(&place, 0, slot > LAST_SLOT ? DEVFN(LAST_SLOT, slot - LAST_SLOT) : DEVFN(slot, 0));
	return place;
}

struct pci_place place_of_gpu(const struct instance *instance, uint32_t gpu)
{
	return place_in_group(instance, gpu / instance->group_gpus,
			      instance->group_devices + gpu % instance->group_gpus);
}

/* It ends with the card, and the device's position on that card. */
void guid_of(const struct settings *settings, uint32_t device, uint8_t guid[GUID_SIZE])
{
	/* Devices 0 and 2 of a group share a card, so that their order by name does not alternate.
	 */
	uint32_t position = instance_of(settings)->has_shared_cards ? device / 2 % 2 : 0;

	memset(guid, 0, GUID_SIZE);
	guid[1] = 0xef;
	guid[2] = (uint8_t)(settings->host >> 8);
	guid[3] = (uint8_t)settings->host;
	guid[6] = (uint8_t)(device - 2 * position);
	guid[7] = (uint8_t)position;
}
