/* The checks of `weft info`. Each tries the thing itself, where it can. */
#include "checks.h"

#include <errno.h>
#include <stdio.h>
#include <string.h>
#include <sys/prctl.h>
#include <sys/resource.h>
#include <sys/wait.h>
#include <unistd.h>

#include "bench/node.h"

#define PATIENCE_MS 5000
#define MEMLOCK_WANTED ((rlim_t)1 << 30)
#define DESCRIPTORS_WANTED 1024

static struct check result(const char *name, const char *verdict, const char *finding,
			   const char *advice)
{
	struct check check = {name, verdict, .advice = advice};

	snprintf(check.finding, sizeof(check.finding), "%s", finding);
	return check;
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

static struct check check_single_copy(void)
{
	struct weft_peer_info *found = allocate_shared(sizeof(*found));
	int status = -1;
	/* In a child, since a probe that fails ends its process. */
	pid_t child = fork();

	if (!child) {
		probe_single_copy(found);
		_exit(0);
	}
	if (child < 0)
		return result("single copy", "unknown", "no test process could be started",
			      "Check ulimit -u, and the cgroup's pids.max.");
	if (waitpid(child, &status, 0) < 0 || status)
		return result("single copy", "unknown",
			      "two test processes could not connect over shared memory",
			      "They say why on the standard error.");
	if (found->self_copy == (WEFT_COPY_READ | WEFT_COPY_WRITE))
		return result("single copy", "ok",
			      "huge local messages are copied once, and RMA needs no target", NULL);
	/* The library has looked for the cause, and its reason names the remedy. */
	return result("single copy", "change", found->reasons,
		      strstr(found->reasons, "single_copy setting")
			      ? "Unset WEFT_SINGLE_COPY."
			      : "Until then, large local messages are copied twice.");
}

static const char *io_uring_advice(const char *reason)
{
	if (strstr(reason, "backend setting"))
		return "Unset WEFT_BACKEND.";
	if (strstr(reason, "built without"))
		return "Install liburing's development files, and build weft again.";
	if (strstr(reason, strerror(EPERM)) &&
	    kernel_setting("/proc/sys/kernel/io_uring_disabled") > 0)
		return "Run: sysctl kernel.io_uring_disabled=0";
	if (strstr(reason, "seccomp") && prctl(PR_GET_SECCOMP) > 0)
		return "A seccomp filter is in force: allow io_uring_setup, io_uring_enter and "
		       "io_uring_register in it.";
	return "Until then, weft uses epoll, which takes more system calls for TCP.";
}

static struct check check_io_uring(struct weft_reactor *reactor)
{
	struct weft_reactor_info info;

	must(weft_reactor_query(reactor, &info));
	if (!*info.backend_reason)
		return result("io_uring", "ok", "a turn with no TCP traffic makes no system call",
			      NULL);
	return result("io_uring", "change", info.backend_reason,
		      io_uring_advice(info.backend_reason));
}

static struct check check_efa(struct weft_endpoint *endpoint)
{
	const char *refusal = efa_transport_of(endpoint).refusal;

	if (!refusal)
		return result("EFA", "ok", "an endpoint opens; `weft bench efa` checks two hosts",
			      NULL);
	if (strstr(refusal, "transports setting"))
		return result("EFA", "absent", refusal, "To use it, name efa in WEFT_TRANSPORTS.");
	if (strstr(refusal, "no EFA device") ||
	    (strstr(refusal, "built without") && access("/sys/module/efa", F_OK)))
		return result("EFA", "absent", refusal, "Without it, other hosts need TCP.");
	return result("EFA", "change", refusal, "Until then, other hosts need TCP.");
}

static struct check check_memlock(bool has_efa)
{
	struct rlimit limit = {0};
	char finding[96] = "unlimited";

	getrlimit(RLIMIT_MEMLOCK, &limit);
	if (limit.rlim_cur != RLIM_INFINITY)
		snprintf(finding, sizeof(finding), "%llu KiB%s",
			 (unsigned long long)limit.rlim_cur >> 10,
			 has_efa ? "; EFA copies what it cannot register"
				 : "; only EFA needs much locked memory");
	if (!has_efa || limit.rlim_cur >= MEMLOCK_WANTED)
		return result("memlock", "ok", finding, NULL);
	return result("memlock", "change", finding,
		      limit.rlim_max >= MEMLOCK_WANTED
			      ? "Run: ulimit -l hard"
			      : "Raise the hard limit: memlock in limits.conf, LimitMEMLOCK= for a "
				"service, or --ulimit memlock=-1 for a container.");
}

static struct check check_descriptors(void)
{
	struct rlimit limit = {0};
	char finding[96];

	getrlimit(RLIMIT_NOFILE, &limit);
	snprintf(finding, sizeof(finding), "%llu at most; a local peer takes 2 or 3, a TCP peer 1",
		 (unsigned long long)limit.rlim_cur);
	if (limit.rlim_cur >= DESCRIPTORS_WANTED)
		return result("descriptors", "ok", finding, NULL);
	return result("descriptors", "change", finding,
		      limit.rlim_max >= DESCRIPTORS_WANTED
			      ? "Run: ulimit -n hard"
			      : "Raise the hard limit: nofile in limits.conf, LimitNOFILE= for a "
				"service, or --ulimit nofile=65536 for a container.");
}

/* Only a driver that works can tell that this is no device memory. */
static struct check check_cuda(struct weft_endpoint *endpoint)
{
	static char host_memory;
	struct weft_region_opts opts = {&host_memory, 1,
					.flags = WEFT_REGION_READ | WEFT_REGION_DEVICE};
	uint64_t key;
	int err = weft_region_register(endpoint, &opts, &key);

	if (!err || err == -EINVAL)
		return result("CUDA", "ok", "the driver answers", NULL);
	return result(
		"CUDA", "absent", weft_last_error(),
		strstr(weft_last_error(), "built without")
			? "For GPU buffers, build weft where cuda.h is installed."
			: "GPU buffers need a GPU, and NVIDIA's driver with its libcuda.so.1.");
}

void run_checks(struct weft_reactor *reactor, struct weft_endpoint *endpoint,
		struct check checks[CHECK_COUNT])
{
	checks[0] = check_single_copy();
	checks[1] = check_io_uring(reactor);
	checks[2] = check_efa(endpoint);
	checks[3] = check_memlock(strcmp(checks[2].verdict, "absent") != 0);
	checks[4] = check_descriptors();
	checks[5] = check_cuda(endpoint);
}
