#include "efa/topology.h"

#include <dirent.h>
#include <endian.h>
#include <string.h>

#include "efa/sysfs.h"

/* Amazon's PCI vendor id, and the start of every EFA device id. */
#define ALIAS "pci:v00001D0Fd0000EFA"
/* On p5 two devices share a card, and the low byte of a GUID tells which of them it is. */
#define PART_IN_PAIRS "0xefa1"
#define NVIDIA "0x10de"
#define DISPLAY_CLASS "0x03"

static bool starts_with(const char *folder, const char *name, const char *start)
{
	char text[32];

	return weft_sysfs_read(folder, name, text, sizeof(text)) &&
	       !strncmp(text, start, strlen(start));
}

/* By sysfs, because opening another maker's device takes milliseconds. */
bool weft_efa_is_efa(const char *folder)
{
	return starts_with(folder, "device/modalias", ALIAS);
}

/* A list such as "0-47,96-143". The set is empty if there is none. */
static void read_cpus(const char *folder, const char *name, cpu_set_t *cpus)
{
	char list[4096];

	CPU_ZERO(cpus);
	if (!weft_sysfs_read(folder, name, list, sizeof(list)))
		return;
	for (char *at = list; *at >= '0' && *at <= '9'; at += *at == ',') {
		size_t first = strtoul(at, &at, 10);
		size_t last = *at == '-' ? strtoul(at + 1, &at, 10) : first;

		for (size_t cpu = first; cpu <= last && cpu < CPU_SETSIZE; cpu++)
			CPU_SET(cpu, cpus);
	}
}

/* @folder is a link to a PCI device's. */
static void locate(struct weft_efa_place *place, const char *folder)
{
	char real[PATH_MAX];
	const char *path = realpath(folder, real) ? real : "";
	const char *root = strstr(path, "/devices/pci");

	*place = (struct weft_efa_place){.position = -1};
	/* Outside the tree, only the address is of use. */
	path = root ? root + strlen("/devices/") : basename(path);
	snprintf(place->path, sizeof(place->path), "%.*s", (int)sizeof(place->path) - 1, path);
	read_cpus(folder, "local_cpulist", &place->cpus);
}

const char *weft_efa_pci_address(const struct weft_efa_place *place)
{
	return basename(place->path);
}

static int by_address(const void *left, const void *right)
{
	const struct weft_efa_place *a = left, *b = right;
	int order = strcmp(weft_efa_pci_address(a), weft_efa_pci_address(b));

	return order || !a->device ? order : strverscmp(a->device->name, b->device->name);
}

void weft_efa_find_devices(struct weft_efa_host *host, struct ibv_device **all)
{
	host->device_count = 0;
	for (; all && *all && host->device_count < WEFT_EFA_DEVICES_MAX; all++) {
		struct weft_efa_place *place = &host->devices[host->device_count];
		char folder[PATH_MAX];

		if (!weft_efa_is_efa((*all)->ibdev_path))
			continue;
		snprintf(folder, sizeof(folder), "%s/device", (*all)->ibdev_path);
		locate(place, folder);
		place->device = *all;
		if (starts_with(folder, "device", PART_IN_PAIRS))
			place->position = (int)(be64toh(weft_verbs.ibv_get_device_guid(*all)) & 1);
		host->device_count++;
	}
	qsort(host->devices, host->device_count, sizeof(*host->devices), by_address);
}

void weft_efa_find_gpus(struct weft_efa_host *host)
{
	char folder[PATH_MAX];

	snprintf(folder, sizeof(folder), "%s/bus/pci/devices", weft_sysfs_root());
	DIR *bus = opendir(folder);

	host->gpu_count = 0;
	if (!bus)
		return;
	for (struct dirent *entry; host->gpu_count < WEFT_EFA_GPUS_MAX && (entry = readdir(bus));) {
		snprintf(folder, sizeof(folder), "%s/bus/pci/devices/%s", weft_sysfs_root(),
			 entry->d_name);
		if (starts_with(folder, "vendor", NVIDIA) &&
		    starts_with(folder, "class", DISPLAY_CLASS))
			locate(&host->gpus[host->gpu_count++], folder);
	}
	closedir(bus);
	qsort(host->gpus, host->gpu_count, sizeof(*host->gpus), by_address);
}

unsigned weft_efa_shared_levels(const struct weft_efa_place *a, const struct weft_efa_place *b)
{
	unsigned levels = 0;

	for (size_t i = 0; a->path[i] && a->path[i] == b->path[i]; i++)
		levels += a->path[i] == '/';
	return levels;
}

weft_efa_set weft_efa_devices_on(const struct weft_efa_host *host, const cpu_set_t *node)
{
	weft_efa_set devices = 0;

	for (unsigned i = 0; i < host->device_count; i++)
		if (CPU_EQUAL(&host->devices[i].cpus, node))
			devices |= UINT64_C(1) << i;
	return devices;
}

/* The first CPU from @cpu on that is in the set, or that is not; or else CPU_SETSIZE. */
static size_t next_cpu(const cpu_set_t *cpus, size_t cpu, bool in_set)
{
	while (cpu < CPU_SETSIZE && (bool)CPU_ISSET(cpu, cpus) != in_set)
		cpu++;
	return cpu;
}

/* Where the node's second hyperthreads start, if they are numbered after all its first ones. */
static size_t first_sibling(const cpu_set_t *node, size_t first)
{
	size_t count = (size_t)CPU_COUNT(node), second;
	char name[96];
	cpu_set_t core;

	snprintf(name, sizeof(name), "devices/system/cpu/cpu%zu/topology/thread_siblings_list",
		 first);
	read_cpus(weft_sysfs_root(), name, &core);
	if (CPU_COUNT(&core)) {
		second = next_cpu(&core, first + 1, true);
		return second - first >= count / 2 ? second : CPU_SETSIZE;
	}
	/* Without that file, two ranges of one length are taken for siblings. */
	size_t end = next_cpu(node, first, false);

	return 2 * (end - first) == count ? next_cpu(node, end, true) : CPU_SETSIZE;
}

void weft_efa_fold_siblings(const cpu_set_t *node, cpu_set_t *cpus)
{
	size_t first = next_cpu(node, 0, true), second = first_sibling(node, first);

	for (size_t cpu = second; cpu < CPU_SETSIZE; cpu++) {
		if (!CPU_ISSET(cpu, cpus))
			continue;
		CPU_CLR(cpu, cpus);
		CPU_SET(cpu - (second - first), cpus);
	}
}
