/* Listing the host's EFA devices, and reading the setting that chooses among them. */
#include "efa/choose.h"

#include <glob.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/eventfd.h>
#include <unistd.h>

#include "core/base/error.h"
#include "core/base/text.h"
#include "efa/share.h"
#include "efa/sysfs.h"
#include "mem/gpudirect.h"
#include "reactor/fork.h"

#define DESCRIPTORS_TO_LIST 3
#define OTHERS_NAMED_MAX 4
#define NAMES_SIZE 512
#define SEPARATORS ", \t\r\n"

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
	snprintf(path, IBV_SYSFS_PATH_MAX, "%s/class/%s", weft_sysfs_root(), name);
}

int weft_efa_list_devices(struct ibv_device ***all)
{
	char path[IBV_SYSFS_PATH_MAX];

	/* Where there is no RDMA at all, asking rdma-core would load the kernel's modules. */
	class_path("infiniband_verbs", path);
	*all = NULL;
	if (access(path, F_OK) && errno == ENOENT)
		return 0;
	int err = check_descriptors(DESCRIPTORS_TO_LIST);

	/* Without rdma-core the list stays empty, and explain_absence() says why. */
	if (err || weft_verbs_load())
		return err;
	/* The list has a lock of its own, which a forked child must not find taken. */
	weft_fork_lock();
	*all = weft_verbs.ibv_get_device_list(NULL);
	if (!*all && weft_is_shortage(-errno))
		err = weft_fail_errno("looking for devices");
	weft_fork_unlock();
	return err;
}

static int explain_unusable(const char *device)
{
	if (weft_verbs_load())
		return weft_fail(-ENXIO, "install rdma-core to use the EFA device %s: %s", device,
				 weft_error_text());
	return weft_fail(-ENXIO,
			 "rdma-core cannot use the EFA device %s: give a container "
			 "/dev/infiniband, load ib_uverbs, or update rdma-core",
			 device);
}

/* rdma-core passes over a device that it cannot use, and says nothing. The kernel still has it. */
static int explain_absence(void)
{
	char pattern[IBV_SYSFS_PATH_MAX];
	int err = weft_fail_plain(-ENODEV, "this host has no EFA device");
	glob_t found = {0};

	class_path("", pattern);
	if (access(pattern, X_OK))
		return weft_fail(-ENODEV, "no EFA device can be seen, since %s: %s (mount sysfs)",
				 pattern, strerror(errno));
	class_path("infiniband/*", pattern);
	size_t count = glob(pattern, 0, NULL, &found) ? 0 : found.gl_pathc;

	for (size_t i = 0; i < count && err == -ENODEV; i++)
		if (weft_efa_is_efa(found.gl_pathv[i]))
			err = explain_unusable(strrchr(found.gl_pathv[i], '/') + 1);
	globfree(&found);
	return err;
}

/* Appends to the string @text as much as fits. */
WEFT_PRINTF(3) static void append(char *text, size_t size, const char *format, ...)
{
	size_t used = strlen(text);
	va_list arguments;

	va_start(arguments, format);
	vsnprintf(text + used, size - used, format, arguments);
	va_end(arguments);
}

static const char *join_names(const struct weft_efa_host *host, weft_efa_set devices,
			      char names[NAMES_SIZE])
{
	*names = '\0';
	for (unsigned i = 0; i < host->device_count; i++)
		if (weft_efa_set_has(devices, i))
			append(names, NAMES_SIZE, "%s%s", *names ? ", " : "",
			       host->devices[i].device->name);
	return names;
}

static bool is_rail(const struct weft_efa_choice *choice, const struct ibv_device *device)
{
	for (unsigned i = 0; i < choice->rails; i++)
		if (choice->ranked[i] == device)
			return true;
	return false;
}

static int add_named(const struct weft_efa_host *host, struct weft_text name,
		     struct weft_efa_choice *choice)
{
	struct ibv_device *device = NULL;
	char names[NAMES_SIZE];

	for (unsigned i = 0; i < host->device_count; i++)
		if (weft_text_is(name, host->devices[i].device->name))
			device = host->devices[i].device;
	if (!device)
		return weft_fail(-EINVAL, "efa_device: there is no \"%.*s\"; this host has %s",
				 WEFT_TEXT_ARGS(name),
				 host->device_count ? join_names(host, UINT64_MAX, names)
						    : "no EFA device");
	if (is_rail(choice, device))
		return weft_fail(-EINVAL, "efa_device: %s is named twice", device->name);
	if (choice->rails == WEFT_EFA_RAILS_MAX)
		return weft_fail(-EINVAL, "efa_device: an endpoint can use at most %u devices",
				 WEFT_EFA_RAILS_MAX);
	choice->ranked[choice->rails++] = device;
	choice->count = choice->rails;
	return 0;
}

static int choose_named(const struct weft_efa_host *host, struct weft_text list,
			struct weft_efa_choice *choice)
{
	while (list.length) {
		struct weft_text name = weft_text_cut(&list, SEPARATORS);
		int err = name.length ? add_named(host, name, choice) : 0;

		if (err)
			return err;
	}
	append(choice->why, sizeof(choice->why), "named by efa_device");
	return choice->rails ? 0 : weft_fail_plain(-EINVAL, "efa_device: the list names no device");
}

/* nvidia-smi gives the domain eight digits, and lspci leaves out a domain of 0. */
static bool is_address(struct weft_text typed, const char *in_sysfs)
{
	if (typed.length == strlen(in_sysfs) + 4 && !strncmp(typed.at, "0000", 4))
		return weft_text_is(weft_text_trim(typed.at + 4, typed.length - 4), in_sysfs);
	return weft_text_is(typed, in_sysfs) ||
	       (!strncmp(in_sysfs, "0000:", 5) && weft_text_is(typed, in_sysfs + 5));
}

/* @what is how the reason calls the GPU. Fails if sysfs has none at @address. */
static bool choose_for_gpu(const struct weft_efa_host *host, struct weft_text address,
			   const char *what, struct weft_efa_choice *choice)
{
	for (unsigned gpu = 0; gpu < host->gpu_count; gpu++) {
		const char *theirs = weft_efa_pci_address(&host->gpus[gpu]);

		if (!is_address(address, theirs))
			continue;
		struct weft_efa_share share = weft_efa_share_of_gpu(host, gpu);

		weft_efa_order(host, &share, choice);
		append(choice->why, sizeof(choice->why), "nearest to %s at %s", what, theirs);
		return true;
	}
	return false;
}

static int choose_by_address(const struct weft_efa_host *host, struct weft_text address,
			     struct weft_efa_choice *choice)
{
	char known[NAMES_SIZE] = "";

	if (choose_for_gpu(host, address, "the GPU", choice))
		return 0;
	for (unsigned gpu = 0; gpu < host->gpu_count; gpu++)
		append(known, sizeof(known), "%s%s", gpu ? ", " : "",
		       weft_efa_pci_address(&host->gpus[gpu]));
	return weft_fail(-EINVAL, "efa_device: sysfs has no GPU at \"%.*s\"; this host has %s",
			 WEFT_TEXT_ARGS(address), *known ? known : "none");
}

static int choose_by_ordinal(const struct weft_efa_host *host, struct weft_text ordinal,
			     struct weft_efa_choice *choice)
{
	char address[WEFT_PCI_ADDRESS_SIZE];

	if (!ordinal.length || ordinal.length > 4 ||
	    strspn(ordinal.at, "0123456789") < ordinal.length)
		return weft_fail(-EINVAL,
				 "efa_device: \"%.*s\" is not a GPU's number, as in cuda:0",
				 WEFT_TEXT_ARGS(ordinal));
	int gpu = (int)strtol(ordinal.at, NULL, 10);

	if (!weft_gpu_pci_address(gpu, address))
		return choose_by_address(host, weft_text_of(address), choice);
	return weft_fail(-EINVAL, "efa_device: cuda:%d: %s", gpu, weft_error_text());
}

static void choose_automatically(const struct weft_efa_host *host, struct weft_efa_choice *choice)
{
	char address[WEFT_PCI_ADDRESS_SIZE];
	int gpu = host->gpu_count ? weft_gpu_current() : -1;

	if (gpu >= 0 && !weft_gpu_pci_address(gpu, address) &&
	    choose_for_gpu(host, weft_text_of(address), "the current GPU", choice))
		return;
	struct weft_efa_share share = weft_efa_share_of_process(host);

	weft_efa_order(host, &share, choice);
	if (host->device_count > 1)
		append(choice->why, sizeof(choice->why), "%s", share.why);
}

static int choose(struct weft_efa_host *host, struct weft_text wanted,
		  struct weft_efa_choice *choice)
{
	struct weft_text rest = wanted, kind = weft_text_cut(&rest, ":");
	bool by_ordinal = weft_text_is(kind, "cuda"), by_address = weft_text_is(kind, "gpu");
	int absence = host->device_count ? 0 : explain_absence();

	if (absence != -ENXIO && !by_ordinal && !by_address && !weft_text_is(wanted, "auto"))
		return choose_named(host, wanted, choice);
	if (absence)
		return absence;
	weft_efa_find_gpus(host);
	if (by_ordinal)
		return choose_by_ordinal(host, rest, choice);
	if (by_address)
		return choose_by_address(host, rest, choice);
	choose_automatically(host, choice);
	return 0;
}

static void mention_others(const struct weft_efa_host *host, struct weft_efa_choice *choice)
{
	unsigned count = host->device_count - choice->rails;
	weft_efa_set others = 0;
	char names[NAMES_SIZE];

	for (unsigned i = 0; i < host->device_count; i++)
		if (!is_rail(choice, host->devices[i].device))
			others |= UINT64_C(1) << i;
	if (count > OTHERS_NAMED_MAX)
		append(choice->why, sizeof(choice->why), "; %u more here", count);
	else if (count)
		append(choice->why, sizeof(choice->why), "; also here: %s",
		       join_names(host, others, names));
}

int weft_efa_choose(struct ibv_device **all, const char *wanted, struct weft_efa_choice *choice)
{
	struct weft_efa_host *host = malloc(sizeof(*host));

	if (!host)
		return weft_fail_memory();
	*choice = (struct weft_efa_choice){0};
	weft_efa_find_devices(host, all);
	int err = choose(host, weft_text_of(wanted), choice);

	if (!err)
		mention_others(host, choice);
	free(host);
	return err;
}

void weft_efa_describe_devices(const struct weft_efa_choice *choice,
			       const struct weft_efa_device *const *opened, unsigned count,
			       char *text, size_t size)
{
	const struct weft_efa_device *first = opened[0];
	char raw[1024] = "";

	for (unsigned i = 0; i < count; i++)
		append(raw, sizeof(raw), "%s%s", i ? ", " : "", weft_efa_device_name(opened[i]));
	append(raw, sizeof(raw), " (%#x; send%s%s%s%s)", first->part,
	       first->abilities & WEFT_EFA_READS ? ", RDMA read" : "",
	       first->abilities & WEFT_EFA_WRITES ? ", RDMA write" : "",
	       first->inline_writes ? ", inline write" : "",
	       first->channel ? "" : "; no completion channel");
	if (!is_rail(choice, first->context->device))
		append(raw, sizeof(raw), "; a spare, since no chosen device would open");
	else if (*choice->why)
		append(raw, sizeof(raw), "; %s", choice->why);
	if (is_rail(choice, first->context->device) && count < choice->rails)
		append(raw, sizeof(raw), "; %u of the %u chosen would not open",
		       choice->rails - count, choice->rails);
	weft_escape(text, size, raw);
}
