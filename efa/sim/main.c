/* weft-efasim: runs a command on a software EFA device. */
#include <getopt.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "launcher.h"

#define OPTIONS_MAX 64
#define NUMA_NODE_MAX 1023

enum {
	OPTION_NETWORK = 256,
	OPTION_DEVICES,
	OPTION_NUMA,
	OPTION_CPUS,
	OPTION_MEMLOCK,
	OPTION_COUNTS,
	OPTION_CUT,
	OPTION_RESTORE,
	OPTION_FIRST_SETTING,
};

struct plan {
	const char *network;
	struct machine machine;
	size_t numa_count, cpus_count; /* as many as were given */
	uint64_t memlock;
	bool has_memlock, prints_counts;
	struct request cuts[OPTIONS_MAX];
	size_t cut_count;
};

static const char usage[] =
	"usage: weft-efasim [OPTION...] -- COMMAND [ARGUMENT...]\n"
	"       weft-efasim [--network NAME] --cut HOST | --restore HOST | --counts\n"
	"\n"
	"Runs COMMAND on a software EFA device, beneath the real libibverbs and libefa.\n"
	"\n"
	"  --network NAME       share a network with other launchers\n"
	"  --devices N          devices per host; also --numa N,N... and --cpus LIST:LIST...\n"
	"  --memlock BYTES      limit registered memory\n"
	"  --counts             print what the network has carried\n"
	"  --cut HOST           cut a host off; --restore HOST brings it back\n"
	"\n"
	"Each of the rest is also a variable, as --max-rdma is EFASIM_MAX_RDMA.\n"
	"\n"
	"  --host N             the host that COMMAND is on\n"
	"  --layout NAME        the devices and GPUs of p4d, p5, p5en or p6\n"
	"  --profile NAME       send, read or full\n"
	"  --without LIST       channel, sgid, rnr-retry, unsolicited, wide-wqe, wide-id,\n"
	"                       dmabuf, peer-memory\n"
	"  --part-id N          0xefa0 to 0xefa4\n"
	"  --max-LIMIT N        sq, rq, cqe, message, rdma, qp, cq, pd, ah, mr, mr-size,\n"
	"                       mr-pages, pages, contexts\n"
	"  --reuse-qpn 1        reuse QP numbers at once\n"
	"  --gpu-flush 1        hide what a device writes to a GPU until it reads from one\n"
	"  --timing SLOWDOWN    model link rate, latency and registration, this much slower\n"
	"  --seed N             for every random choice\n"
	"  --reorder N          shuffle within a window of N; 0 keeps order\n"
	"  --delay US           hold each request back\n"
	"  --rnr PERCENT        find no receive posted\n"
	"  --fail STATUS        fail a request; also --fail-op any|send|read|write,\n"
	"                       --fail-after N, --fail-count N and --fail-delivered 1\n"
	"  --wrong-qkey STATUS  what the sender of a wrong QKEY is told\n"
	"  --timeout MS         how long a request waits for a host that is cut off\n";

static void list_options(struct option *options)
{
	static const struct option own[] = {
		{"help", no_argument, NULL, 'h'},
		{"network", required_argument, NULL, OPTION_NETWORK},
		{"devices", required_argument, NULL, OPTION_DEVICES},
		{"numa", required_argument, NULL, OPTION_NUMA},
		{"cpus", required_argument, NULL, OPTION_CPUS},
		{"memlock", required_argument, NULL, OPTION_MEMLOCK},
		{"counts", no_argument, NULL, OPTION_COUNTS},
		{"cut", required_argument, NULL, OPTION_CUT},
		{"restore", required_argument, NULL, OPTION_RESTORE},
	};

	memcpy(options, own, sizeof(own));
	for (size_t i = 0; setting_name(i); i++)
		options[COUNT(own) + i] = (struct option){setting_name(i), required_argument, NULL,
							  OPTION_FIRST_SETTING + (int)i};
}

static bool take_numa_nodes(struct plan *plan, char *list)
{
	uint64_t node;

	for (size_t i = 0; list; i++) {
		if (i == DEVICES_MAX || !parse_number(strsep(&list, ","), 0, NUMA_NODE_MAX, &node))
			return false;
		plan->machine.numa_node[i] = (uint32_t)node;
		plan->numa_count = i + 1;
	}
	return true;
}

static bool take_cpu_lists(struct plan *plan, char *lists)
{
	for (size_t i = 0; lists; i++) {
		const char *list = strsep(&lists, ":");

		if (i == DEVICES_MAX || list[strspn(list, "0123456789,-")] ||
		    strlen(list) >= CPU_LIST_MAX)
			return false;
		snprintf(plan->machine.cpus[i], CPU_LIST_MAX, "%s", list);
		plan->cpus_count = i + 1;
	}
	return true;
}

/* Returns what the option wants, if @value is not that. */
static const char *take_option(struct plan *plan, int option, char *value)
{
	char variable[SETTING_NAME_MAX];
	uint64_t number;

	switch (option) {
	case OPTION_NETWORK:
		plan->network = value;
		return NULL;
	case OPTION_DEVICES:
		if (!parse_number(value, 1, DEVICES_MAX, &number))
			return "a number from 1 to 32";
		plan->machine.devices = (uint32_t)number;
		return NULL;
	case OPTION_NUMA:
		return take_numa_nodes(plan, value) ? NULL : "a node per device, as 0,1";
	case OPTION_CPUS:
		return take_cpu_lists(plan, value) ? NULL : "a list per device, as 0-3:4-7";
	case OPTION_MEMLOCK:
		plan->has_memlock = true;
		return parse_number(value, 0, UINT64_MAX, &plan->memlock) ? NULL
									  : "a number of bytes";
	case OPTION_COUNTS:
		plan->prints_counts = true;
		return NULL;
	case OPTION_CUT:
	case OPTION_RESTORE:
		if (plan->cut_count == COUNT(plan->cuts))
			return "to be given fewer times";
		if (!parse_number(value, 0, HOSTS_MAX - 1, &number))
			return "a host from 0 to 65535";
		plan->cuts[plan->cut_count++] = (struct request){
			REQUEST_CUT, .cut = {(uint16_t)number, option == OPTION_CUT}};
		return NULL;
	default:
		setting_variable((size_t)option - OPTION_FIRST_SETTING, variable);
		return *value && !setenv(variable, value, 1) ? NULL : "a value";
	}
}

static bool apply_layout(struct plan *plan, const struct instance *instance)
{
	struct machine *machine = &plan->machine;
	uint32_t devices = instance->groups * instance->group_devices;

	if (machine->devices > devices || plan->numa_count || plan->cpus_count > NUMA_NODES) {
		complain("this layout takes up to %u devices, no --numa, and a list of --cpus for "
			 "each of its %d NUMA nodes",
			 devices, NUMA_NODES);
		return false;
	}
	if (!machine->devices)
		machine->devices = devices;
	for (size_t i = plan->cpus_count; i < NUMA_NODES; i++)
		snprintf(machine->cpus[i], CPU_LIST_MAX, "%s", instance->cpus[i]);
	return true;
}

/* Fills in what the options have left open. */
static bool complete_machine(struct plan *plan)
{
	struct machine *machine = &plan->machine;

	if (machine->settings.layout)
		return apply_layout(plan, instance_of(&machine->settings));
	if (!machine->devices)
		machine->devices = 1;
	for (size_t i = plan->cpus_count; i < DEVICES_MAX; i++)
		snprintf(machine->cpus[i], CPU_LIST_MAX, "0-%ld",
			 sysconf(_SC_NPROCESSORS_CONF) - 1);
	return true;
}

static bool make_plan(int argc, char **argv, struct plan *plan)
{
	struct option options[OPTIONS_MAX] = {0};
	int option, index;

	list_options(options);
	while ((option = getopt_long(argc, argv, "+h", options, &index)) != -1) {
		const char *wanted;

		if (option == 'h')
			exit(fputs(usage, stdout) < 0);
		if (option == '?')
			return false;
		wanted = take_option(plan, option, optarg);
		if (wanted) {
			complain("--%s needs %s", options[index].name, wanted);
			return false;
		}
	}
	return settings_read(&plan->machine.settings) && complete_machine(plan);
}

static bool ask(const char *folder, const struct request *request, struct reply *reply)
{
	int err = network_ask(folder, request, reply);

	if (err)
		complain("no network is running in %s: %s", folder, strerror(-err));
	return !err;
}

static bool apply_cuts(const struct plan *plan, const char *folder)
{
	struct reply reply;

	for (size_t i = 0; i < plan->cut_count; i++)
		if (!ask(folder, &plan->cuts[i], &reply))
			return false;
	return true;
}

static bool print_counts(const char *folder, FILE *stream)
{
	struct reply reply;

	return ask(folder, &(struct request){REQUEST_COUNTS}, &reply) &&
	       fputs(reply.bytes, stream) >= 0;
}

static bool steer_running_network(const struct plan *plan)
{
	const char *folder = getenv(NETWORK_VARIABLE);
	char named[PATH_MAX];

	if (!plan->cut_count && !plan->prints_counts) {
		fputs(usage, stderr);
		return false;
	}
	if (plan->network) {
		if (!folder_of_network(plan->network, named))
			return false;
		folder = named;
	} else if (!folder) {
		complain("outside a launcher, name the network with --network");
		return false;
	}
	return apply_cuts(plan, folder) && (!plan->prints_counts || print_counts(folder, stdout));
}

int main(int argc, char **argv)
{
	static struct plan plan;
	static struct membership membership;
	int status = EXIT_LAUNCHER_FAILED;

	if (!make_plan(argc, argv, &plan))
		return status;
	if (optind == argc)
		return steer_running_network(&plan) ? 0 : status;
	if (!join_network(plan.network, &plan.machine, &membership))
		return status;
	if (apply_cuts(&plan, membership.folder) &&
	    export_gpus(instance_of(&plan.machine.settings)) &&
	    prepare_environment(&membership, plan.has_memlock ? &plan.memlock : NULL)) {
		status = run_job(argv + optind, &membership);
		if (plan.prints_counts)
			print_counts(membership.folder, stderr);
	}
	leave_network(&membership);
	return status;
}
