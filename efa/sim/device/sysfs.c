/* The tree of plain files in which libibverbs and libfabric look for devices. */
#include <ftw.h>
#include <limits.h>
#include <stdarg.h>
#include <stdio.h>
#include <sys/stat.h>
#include <unistd.h>

#include "device.h"

#define OPEN_FOLDERS_MAX 8
#define NVIDIA 0x10de
#define CLASS_NETWORK 0x020000
#define CLASS_GPU 0x030200

/* Writing stops at the first error. */
struct tree {
	const char *root;
	char folder[128];
	int err;
};

static bool prepare(struct tree *tree, const char *name, char path[PATH_MAX])
{
	snprintf(path, PATH_MAX, "%s/%s/%s", tree->root, tree->folder, name);
	for (char *slash = strrchr(tree->root, '/') - tree->root + path; slash && !tree->err;
	     slash = strchr(slash + 1, '/')) {
		*slash = '\0';
		if (mkdir(path, 0700) && errno != EEXIST)
			tree->err = -errno;
		*slash = '/';
	}
	return !tree->err;
}

__attribute__((format(printf, 3, 4))) static void put(struct tree *tree, const char *name,
						      const char *format, ...)
{
	char path[PATH_MAX];
	va_list arguments;
	FILE *file;

	if (!prepare(tree, name, path))
		return;
	file = fopen(path, "we");
	if (!file) {
		tree->err = -errno;
		return;
	}
	va_start(arguments, format);
	vfprintf(file, format, arguments);
	va_end(arguments);
	fputc('\n', file);
	if (fclose(file))
		tree->err = -errno;
}

static void put_link(struct tree *tree, const char *name, const char *folder)
{
	char path[PATH_MAX], target[PATH_MAX];

	snprintf(target, sizeof(target), "%s/%s", tree->root, folder);
	if (prepare(tree, name, path) && symlink(target, path))
		tree->err = -errno;
}

/* Leaves the tree in the function's own folder. */
static void put_function(struct tree *tree, const struct pci_place *place, const char *cpus,
			 uint32_t vendor, uint32_t class)
{
	snprintf(tree->folder, sizeof(tree->folder), "bus/pci/devices");
	put_link(tree, place->address, place->path);
	snprintf(tree->folder, sizeof(tree->folder), "%s", place->path);
	put(tree, "vendor", "0x%04x", vendor);
	put(tree, "class", "0x%06x", class);
	put(tree, "numa_node", "%u", place->numa_node);
	put(tree, "local_cpulist", "%s", cpus);
}

static void put_port(struct tree *tree, const struct settings *settings, uint32_t index)
{
	uint32_t gbps = instance_of(settings)->gbps;
	char text[IDENTIFIER_TEXT_MAX];
	uint8_t bytes[GID_SIZE];

	put(tree, "ports/1/pkeys/0", "0xffff");
	put(tree, "ports/1/rate", "%g Gb/sec (%dX %s)", gbps / (double)MAX(settings->slowdown, 1),
	    gbps > 200 ? 8 : 4, gbps > 100 ? "HDR" : "EDR");
	/* To open(), the preload library answers for these two, by the reader's host. */
	guid_of(settings, index, bytes);
	print_identifier(text, bytes, GUID_SIZE);
	put(tree, "node_guid", "%s", text);
	gid_of((uint16_t)settings->host, (uint8_t)index, bytes);
	print_identifier(text, bytes, GID_SIZE);
	put(tree, "ports/1/gids/0", "%s", text);
}

static void put_device(struct tree *tree, const struct machine *machine, uint32_t index)
{
	const struct settings *settings = &machine->settings;
	struct pci_place place = place_of_device(instance_of(settings), index);

	if (!settings->layout)
		place.numa_node = machine->numa_node[index];
	put_function(tree, &place, machine->cpus[settings->layout ? place.numa_node : index],
		     AMAZON, CLASS_NETWORK);
	/* This id only selects libefa, so it is one that every release knows. */
	put(tree, "modalias", "pci:v00001D0Fd0000EFA1sv00001D0Fsd0000EFA1bc02sc00i00");
	put(tree, "device", "0x%04x", (unsigned)settings->part_id);
	put(tree, "p2p", "%s", settings_have(settings, FEATURE_PEER_MEMORY) ? "NVIDIA" : "");
	put_link(tree, "driver", "bus/pci/drivers/efa");

	snprintf(tree->folder, sizeof(tree->folder), "class/infiniband_verbs/uverbs%u", index);
	put(tree, "ibdev", "efa_%u", index);
	put(tree, "abi_version", "1");
	put(tree, "dev", "%u:%u", NODE_MAJOR, NODE_FIRST_MINOR + index);
	put_link(tree, "device", place.path);

	snprintf(tree->folder, sizeof(tree->folder), "class/infiniband/efa_%u", index);
	put(tree, "node_type", "7: unspecified");
	put_port(tree, settings, index);
	put_link(tree, "device", place.path);
}

static void put_gpus_and_nodes(struct tree *tree, const struct machine *machine)
{
	for (uint32_t gpu = 0; gpu < GPUS; gpu++) {
		struct pci_place place = place_of_gpu(instance_of(&machine->settings), gpu);

		put_function(tree, &place, machine->cpus[place.numa_node], NVIDIA, CLASS_GPU);
	}
	for (uint32_t node = 0; node < NUMA_NODES; node++) {
		snprintf(tree->folder, sizeof(tree->folder), "devices/system/node/node%u", node);
		put(tree, "cpulist", "%s", machine->cpus[node]);
	}
}

int sysfs_create(const char *root, const struct machine *machine)
{
	struct tree tree = {root, "."};

	put(&tree, "class/infiniband_verbs/abi_version", "%d", IB_USER_VERBS_ABI_VERSION);
	put(&tree, "bus/pci/drivers/efa/uevent", "DRIVER=efa");
	for (uint32_t index = 0; index < machine->devices; index++)
		put_device(&tree, machine, index);
	if (machine->settings.layout)
		put_gpus_and_nodes(&tree, machine);
	return tree.err;
}

static int remove_entry(const char *path, const struct stat *status __attribute__((unused)),
			int type __attribute__((unused)), struct FTW *place __attribute__((unused)))
{
	remove(path);
	return 0;
}

void remove_tree(const char *root)
{
	nftw(root, remove_entry, OPEN_FOLDERS_MAX, FTW_DEPTH | FTW_PHYS | FTW_MOUNT);
}
