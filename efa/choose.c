/* Finding the host's EFA devices, and which of them suits an endpoint. */
#include "efa/choose.h"

#include <glob.h>
#include <sched.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/eventfd.h>
#include <unistd.h>

#include "core/base/error.h"
#include "core/base/text.h"
#include "efa/sysfs.h"
#include "reactor/fork.h"

/* Amazon's PCI vendor id, and the start of every EFA device id. */
#define ALIAS "pci:v00001D0Fd0000EFA"
#define DESCRIPTORS_TO_LIST 3

/* Without a few descriptors to spare, rdma-core lists no device and does not say why. */
static int check_descriptors(int needed)
{
	int fd = WEFT_FD_OPEN(eventfd(0, EFD_CLOEXEC));

	if (fd < 0)
		return weft_fail_errno("looking for devices");
	int err = needed > 1 ? check_descriptors(needed - 1) : 0;

	weft_fd_close(&fd);
	return err;
}

static void class_path(const char *name, char path[IBV_SYSFS_PATH_MAX])
{
	const char *sysfs = secure_getenv("SYSFS_PATH"); /* rdma-core's own variable. */

	snprintf(path, IBV_SYSFS_PATH_MAX, "%s/class/%s", sysfs ? sysfs : "/sys", name);
}

int weft_efa_list_devices(struct ibv_device ***all)
{
	char path[IBV_SYSFS_PATH_MAX];

	/* Where there is no RDMA at all, asking rdma-core would load the kernel's modules. */
	class_path("infiniband_verbs", path);
	*all = NULL;
	if (access(path, F_OK))
		return 0;
	int err = check_descriptors(DESCRIPTORS_TO_LIST);

	if (err)
		return err;
	/* The list has a lock of its own, which a forked child must not find taken. */
	weft_fork_lock();
	*all = ibv_get_device_list(NULL);
	if (!*all && weft_is_shortage(-errno))
		err = weft_fail_errno("looking for devices");
	weft_fork_unlock();
	return err;
}

/* By sysfs, because opening another maker's device takes milliseconds. */
static bool is_efa(const char *folder)
{
	char alias[sizeof(ALIAS)];

	return weft_sysfs_read(folder, "device/modalias", alias, sizeof(alias)) &&
	       !strcmp(alias, ALIAS);
}

/* rdma-core passes over a device that it cannot use, and says nothing. The kernel still has it. */
static int explain_absence(void)
{
	char pattern[IBV_SYSFS_PATH_MAX];
	int err = weft_fail_plain(-ENODEV, "this host has no EFA device");
	glob_t found = {0};

	class_path("infiniband/*", pattern);
	size_t count = glob(pattern, 0, NULL, &found) ? 0 : found.gl_pathc;

	for (size_t i = 0; i < count && err == -ENODEV; i++)
		if (is_efa(found.gl_pathv[i]))
			err = weft_fail(-ENXIO,
					"rdma-core cannot use the EFA device %s: give a container "
					"/dev/infiniband, load ib_uverbs, or update rdma-core",
					strrchr(found.gl_pathv[i], '/') + 1);
	globfree(&found);
	return err;
}

static bool is_near(const struct ibv_device *device, long cpu)
{
	char list[1024];

	if (!weft_sysfs_read(device->ibdev_path, "device/local_cpulist", list, sizeof(list)))
		return false;
	for (char *at = list;; at++) {
		long first = strtol(at, &at, 10);
		long last = *at == '-' ? strtol(at + 1, &at, 10) : first;

		if (first <= cpu && cpu <= last)
			return true;
		if (*at != ',')
			return false;
	}
}

static int by_name(const void *a, const void *b)
{
	return strverscmp((*(struct ibv_device *const *)a)->name,
			  (*(struct ibv_device *const *)b)->name);
}

static size_t list_efa(struct ibv_device **all, struct ibv_device *found[WEFT_EFA_DEVICES_MAX])
{
	size_t count = 0;

	for (; all && *all && count < WEFT_EFA_DEVICES_MAX; all++)
		if (is_efa((*all)->ibdev_path))
			found[count++] = *all;
	qsort(found, count, sizeof(void *), by_name);
	return count;
}

static void join_names(struct ibv_device **all, const struct ibv_device *but, char *text,
		       size_t size)
{
	struct ibv_device *found[WEFT_EFA_DEVICES_MAX];
	size_t count = list_efa(all, found), used = 0;

	*text = '\0';
	for (size_t i = 0; i < count && used < size; i++)
		if (found[i] != but)
			used += (size_t)snprintf(text + used, size - used, "%s%s", used ? ", " : "",
						 found[i]->name);
}

/* Processes on different CPUs start at different places, and so spread over equal devices. */
static size_t add_rotated(struct ibv_device **to, struct ibv_device **from, size_t count, long cpu)
{
	for (size_t i = 0; i < count; i++)
		to[i] = from[(i + (size_t)cpu) % count];
	return count;
}

static int rank(struct ibv_device **all, const char *wanted,
		struct ibv_device *best[WEFT_EFA_DEVICES_MAX])
{
	struct ibv_device *found[WEFT_EFA_DEVICES_MAX], *groups[2][WEFT_EFA_DEVICES_MAX];
	size_t count = list_efa(all, found), sizes[2] = {0};
	long cpu = sched_getcpu();
	char names[512];
	int absence = count ? 0 : explain_absence();

	if (absence == -ENXIO)
		return absence;
	if (!weft_text_is(weft_text_of(wanted), "auto")) {
		for (size_t i = 0; i < count; i++) {
			best[0] = found[i];
			if (weft_text_is(weft_text_of(wanted), found[i]->name))
				return 1;
		}
		join_names(all, NULL, names, sizeof(names));
		return weft_fail(-EINVAL, "efa_device: there is no \"%s\"; this host has %s",
				 wanted, count ? names : "no EFA device");
	}
	if (absence)
		return absence;
	for (size_t i = 0; i < count; i++) {
		bool far = count > 1 && !is_near(found[i], cpu);

		groups[far][sizes[far]++] = found[i];
	}
	add_rotated(best + add_rotated(best, groups[0], sizes[0], cpu), groups[1], sizes[1], cpu);
	return (int)count;
}

int weft_efa_choose(struct ibv_device **all, const char *wanted, struct weft_efa_choice *choice)
{
	int count = rank(all, wanted, choice->ranked);
	char others[128];

	if (count < 0)
		return count;
	choice->count = (unsigned)count;
	choice->rails = 1;
	join_names(all, choice->ranked[0], others, sizeof(others));
	snprintf(choice->why, sizeof(choice->why), "%s%s", *others ? "also here: " : "", others);
	return 0;
}

void weft_efa_describe_devices(const struct weft_efa_choice *choice,
			       const struct weft_efa_device *const *opened, unsigned count,
			       char *text, size_t size)
{
	const struct weft_efa_device *device = opened[0];
	char names[WEFT_EFA_RAILS_MAX * (IBV_SYSFS_NAME_MAX + 2)], raw[sizeof(names) + 256];
	size_t used = 0;

	for (unsigned i = 0; i < count; i++)
		used += (size_t)snprintf(names + used, sizeof(names) - used, "%s%s", i ? ", " : "",
					 weft_efa_device_name(opened[i]));
	snprintf(raw, sizeof(raw), "%s (%#x; send%s%s%s%s)%s%s", names, device->part,
		 device->abilities & WEFT_EFA_READS ? ", RDMA read" : "",
		 device->abilities & WEFT_EFA_WRITES ? ", RDMA write" : "",
		 device->inline_writes ? ", inline write" : "",
		 device->channel ? "" : "; no completion channel", *choice->why ? "; " : "",
		 choice->why);
	weft_escape(text, size, raw);
}
