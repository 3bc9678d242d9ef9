/* The tree of plain files in which libibverbs and libfabric look for devices. */
#include <ftw.h>
#include <limits.h>
#include <stdarg.h>
#include <stdio.h>
#include <sys/stat.h>
#include <unistd.h>

#include "device.h"

#define OPEN_FOLDERS_MAX 8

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

static void put_device(struct tree *tree, const struct machine *machine, uint32_t index)
{
	char pci[64];

	snprintf(pci, sizeof(pci), "devices/pci0000:00/0000:00:%02x.0", 6 + index);
	snprintf(tree->folder, sizeof(tree->folder), "%s", pci);
	/* This id only selects libefa, so it is one that every release knows. */
	put(tree, "modalias", "pci:v00001D0Fd0000EFA1sv00001D0Fsd0000EFA1bc02sc00i00");
	put(tree, "vendor", "0x1d0f");
	put(tree, "device", "0xefa1");
	put(tree, "numa_node", "%u", machine->numa_node[index]);
	put(tree, "local_cpulist", "%s", machine->cpus[index]);
	put_link(tree, "driver", "bus/pci/drivers/efa");

	snprintf(tree->folder, sizeof(tree->folder), "class/infiniband_verbs/uverbs%u", index);
	put(tree, "ibdev", "efa_%u", index);
	put(tree, "abi_version", "1");
	put(tree, "dev", "%u:%u", NODE_MAJOR, NODE_FIRST_MINOR + index);
	put_link(tree, "device", pci);

	snprintf(tree->folder, sizeof(tree->folder), "class/infiniband/efa_%u", index);
	put(tree, "node_type", "7: unspecified");
	put(tree, "ports/1/pkeys/0", "0xffff");
	/* The preload library answers for these two, by the reader's host. */
	put(tree, "node_guid", "0000:0000:0000:0000");
	put(tree, "ports/1/gids/0", "0000:0000:0000:0000:0000:0000:0000:0000");
	put_link(tree, "device", pci);
}

int sysfs_create(const char *root, const struct machine *machine)
{
	struct tree tree = {root, "."};

	put(&tree, "class/infiniband_verbs/abi_version", "%d", IB_USER_VERBS_ABI_VERSION);
	put(&tree, "bus/pci/drivers/efa/uevent", "DRIVER=efa");
	for (uint32_t index = 0; index < machine->devices; index++)
		put_device(&tree, machine, index);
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
