/* The checks of `weft info`. Each tries the thing itself, where it can. */
#include <errno.h>
#include <stdio.h>
#include <string.h>
#include <sys/resource.h>
#include <sys/wait.h>
#include <unistd.h>

#include "bench/node.h"
#include "commands.h"

#define PATIENCE_MS 5000
#define MEMLOCK_WANTED ((rlim_t)1 << 30)
#define DESCRIPTORS_WANTED 1024

static void report(const char *what, const char *verdict, const char *finding, const char *remedy)
{
	say("  %-12s %-7s %s", what, verdict, finding);
	if (remedy)
		say("  %-20s %s", "", remedy);
}

/* -1 if the kernel has no such setting. */
static long kernel_setting(const char *path)
{
	FILE *file = fopen(path, "re");
	char line[32];
	bool found = file && fgets(line, sizeof(line), file);

	if (file)
		fclose(file);
	return found ? strtol(line, NULL, 10) : -1;
}

/*
 * Rank 1 tells what it finds out about rank 2. They are siblings, as the ranks of a job are: Yama
 * would let a parent copy from its child.
 */
static void probe_single_copy(struct weft_peer_info *found)
{
	struct weft_address own, all[3];
	struct node node;
	struct team team;

	setenv("WEFT_LOG", "off", 1);
	team_start(&team, 3);
	node_open_alone(&node, "transports=shm");
	must(weft_endpoint_address(node.endpoint, &own));
	team_gather(&team, &own, all, sizeof(own));
	if (team.rank) {
		must(weft_table_insert(weft_endpoint_table(node.endpoint), &all[3 - team.rank],
				       &node.next));
		must(weft_send_wait(node.endpoint, node.next, NULL, 0, 0, PATIENCE_MS));
		must(weft_recv_wait(node.endpoint, node.next, NULL, 0, 0, 0, PATIENCE_MS, NULL));
	}
	if (team.rank == 1)
		must(weft_peer_query(node.endpoint, node.next, found));
	node_close(&node, &team);
	team_finish(&team);
}

static const char *single_copy_remedy(const char *reasons)
{
	long yama = kernel_setting("/proc/sys/kernel/yama/ptrace_scope");

	if (strstr(reasons, "single_copy"))
		return "Unset WEFT_SINGLE_COPY.";
	if (yama == 1)
		return "Set WEFT_PTRACER=parent, or run: sysctl kernel.yama.ptrace_scope=0";
	if (yama > 1)
		return "Lower kernel.yama.ptrace_scope, or send from weft_mem_alloc() memory.";
	return "Allow process_vm_readv and process_vm_writev in the seccomp profile.";
}

static void check_single_copy(void)
{
	struct weft_peer_info *found = allocate_shared(sizeof(*found));
	int status = -1;

	fflush(stdout);
	/* In a child, since a probe that fails ends its process. */
	pid_t child = fork();

	if (!child) {
		probe_single_copy(found);
		_exit(0);
	}
	if (child < 0 || waitpid(child, &status, 0) < 0 || status)
		report("single copy", "unknown", "two test processes could not connect", NULL);
	else if (found->self_copy == (WEFT_COPY_READ | WEFT_COPY_WRITE))
		report("single copy", "ok",
		       "huge local messages are copied once, and RMA needs no target", NULL);
	else
		report("single copy", "change", found->reasons, single_copy_remedy(found->reasons));
}

static void check_io_uring(struct weft_reactor *reactor)
{
	const char *remedy = "Allow io_uring_setup in the seccomp profile, or use a newer kernel.";
	struct weft_reactor_info info;

	must(weft_reactor_query(reactor, &info));
	if (!*info.backend_reason) {
		report("io_uring", "ok", "a turn with no TCP traffic makes no system call", NULL);
		return;
	}
	if (strstr(info.backend_reason, "setting"))
		remedy = "Unset WEFT_BACKEND.";
	else if (strstr(info.backend_reason, "built without"))
		remedy = "Install liburing, and build weft again.";
	else if (kernel_setting("/proc/sys/kernel/io_uring_disabled") > 0)
		remedy = "Run: sysctl kernel.io_uring_disabled=0";
	report("io_uring", "change", info.backend_reason, remedy);
}

/* Returns whether the host has a device. */
static bool check_efa(struct weft_endpoint *endpoint)
{
	struct weft_transport_info info = efa_transport_of(endpoint);

	if (!info.refusal)
		report("EFA", "ok", "an endpoint opens; `weft bench efa` checks two hosts", NULL);
	else if (access("/sys/module/efa", F_OK) || strstr(info.refusal, "transports setting"))
		report("EFA", "absent", info.refusal, "Other hosts are reached over TCP.");
	else
		report("EFA", "change", info.refusal,
		       "The efa driver is loaded. Check /dev/infiniband, rdma-core and memlock.");
	return !info.refusal;
}

static void check_memlock(bool has_efa)
{
	struct rlimit limit = {0};
	char finding[96] = "unlimited";

	getrlimit(RLIMIT_MEMLOCK, &limit);
	if (limit.rlim_cur != RLIM_INFINITY)
		snprintf(finding, sizeof(finding), "%llu KiB%s",
			 (unsigned long long)limit.rlim_cur >> 10,
			 has_efa ? "" : "; only EFA needs locked memory");
	if (has_efa && limit.rlim_cur < MEMLOCK_WANTED)
		report("memlock", "change", finding,
		       "EFA copies what it cannot register. Set: ulimit -l unlimited");
	else
		report("memlock", "ok", finding, NULL);
}

static void check_descriptors(void)
{
	struct rlimit limit = {0};
	char finding[96];

	getrlimit(RLIMIT_NOFILE, &limit);
	snprintf(finding, sizeof(finding), "%llu at most; a local peer takes 2 or 3, a TCP peer 1",
		 (unsigned long long)limit.rlim_cur);
	if (limit.rlim_cur < DESCRIPTORS_WANTED)
		report("descriptors", "change", finding, "Raise it with: ulimit -n");
	else
		report("descriptors", "ok", finding, NULL);
}

/* Only a driver that works can tell that this is no device memory. */
static void check_cuda(struct weft_endpoint *endpoint)
{
	static char host_memory;
	struct weft_region_opts opts = {&host_memory, 1,
					.flags = WEFT_REGION_READ | WEFT_REGION_DEVICE};
	uint64_t key;
	int err = weft_region_register(endpoint, &opts, &key);

	if (!err || err == -EINVAL)
		report("CUDA", "ok", "the driver answers", NULL);
	else
		report("CUDA", "absent", weft_last_error(),
		       "GPU buffers need a build with cuda.h, and NVIDIA's libcuda.so.1.");
}

void print_checks(struct weft_reactor *reactor, struct weft_endpoint *endpoint)
{
	puts("\nchecks:");
	check_single_copy();
	check_io_uring(reactor);
	check_memlock(check_efa(endpoint));
	check_descriptors();
	check_cuda(endpoint);
}
