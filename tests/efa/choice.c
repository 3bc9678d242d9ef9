/*
 * Which devices a process takes on the instance that TEST_LAYOUT names. It asks the chooser itself,
 * so as to see the spares too, and plays CPUs that this host lacks.
 */
#include <sched.h>
#include <sys/syscall.h>

#include "efa/choose.h"
#include "simulated.h"

#define GPUS 8

/* The software device numbers devices in PCI order. Both nodes have half of everything. */
static const struct layout {
	const char *name;
	unsigned devices, on_switch, cores;
} layouts[] = {{"p4d", 4, 1, 48}, {"p5", 32, 4, 96}, {"p5en", 16, 4, 96}, {"p6", 8, 2, 96}};

static const struct layout *layout;
static cpu_set_t binding;

// NOLINTNEXTLINE(readability-inconsistent-declaration-parameter-name): glibc's are reserved
int sched_getaffinity(pid_t pid, size_t size, cpu_set_t *cpus)
{
	(void)pid;
	memcpy(cpus, &binding, size);
	return 0;
}

int sched_getcpu(void)
{
	size_t cpu = 0;

	while (cpu < CPU_SETSIZE && !CPU_ISSET(cpu, &binding))
		cpu++;
	return (int)cpu;
}

/* Bit 0 of @threads is each core's first hyperthread, and bit 1 its second. */
static void bind_to(unsigned first, unsigned cores, unsigned threads)
{
	CPU_ZERO(&binding);
	for (size_t core = first; core < first + cores; core++)
		for (size_t thread = 0; thread < 2; thread++)
			if (threads >> thread & 1)
				CPU_SET(core + thread * layout->cores, &binding);
}

static void bind_to_node(unsigned node)
{
	bind_to(node * layout->cores / 2, layout->cores / 2, 3);
}

static void find_layout(struct rank *me)
{
	const char *name = getenv("TEST_LAYOUT");

	(void)me;
	for (size_t i = 0; name && i < COUNT(layouts); i++)
		if (!strcmp(layouts[i].name, name))
			layout = &layouts[i];
	check(layout);
	bind_to(0, layout->cores, 3);
}

#define LAYOUT_TEST(name) RANKS_TEST(name, .ranks = 1, .before_open = find_layout)

struct chosen {
	unsigned ranked[WEFT_EFA_DEVICES_MAX], count, rails;
	uint32_t set;       /* A bit for each rail's device. */
	uint32_t positions; /* A bit for each rail: the low one of its GUID. */
	char why[160];
};

static struct chosen choose(const char *wanted)
{
	struct weft_efa_choice choice;
	struct ibv_device **all;

	check_ok(weft_efa_list_devices(&all));
	check_ok(weft_efa_choose(all, wanted, &choice));
	struct chosen chosen = {.count = choice.count, .rails = choice.rails};

	for (unsigned i = 0; i < choice.count; i++)
		chosen.ranked[i] =
			(unsigned)strtoul(choice.ranked[i]->name + strlen("efa_"), NULL, 10);
	for (unsigned i = 0; i < choice.rails; i++) {
		chosen.set |= 1U << chosen.ranked[i];
		chosen.positions |= (uint32_t)(be64toh(ibv_get_device_guid(choice.ranked[i])) & 1)
				    << i;
	}
	check_equal(__builtin_popcount(chosen.set), chosen.rails);
	memcpy(chosen.why, choice.why, sizeof(chosen.why));
	ibv_free_device_list(all);
	return chosen;
}

static unsigned at_most(unsigned value, unsigned limit)
{
	return value < limit ? value : limit;
}

/* One of @parts equal slices of all the devices, or the one device that it falls on. */
static uint32_t slice(unsigned part, unsigned parts)
{
	unsigned each = layout->devices > parts ? layout->devices / parts : 1;

	return (uint32_t)((UINT64_C(1) << each) - 1) << part * layout->devices / parts;
}

static void set_number(const char *variable, unsigned number)
{
	char text[16];

	snprintf(text, sizeof(text), "%u", number);
	check_ok(setenv(variable, text, 1));
}

static struct chosen choose_as_rank(unsigned rank, unsigned size)
{
	set_number("OMPI_COMM_WORLD_LOCAL_RANK", rank);
	set_number("OMPI_COMM_WORLD_LOCAL_SIZE", size);
	return choose("auto");
}

static const char *address_of_gpu(unsigned gpu)
{
	static char setting[32];

	snprintf(setting, sizeof(setting), "gpu:%.12s",
		 getenv("STANDIN_PCI") + gpu * strlen("0000:00:00.0,"));
	return setting;
}

static bool has_shared_cards(void)
{
	return !strcmp(layout->name, "p5");
}

LAYOUT_TEST(each_gpu_gets_its_own_devices_and_then_its_nodes_as_spares)
{
	(void)me;
	for (unsigned gpu = 0; gpu < GPUS; gpu++) {
		struct chosen chosen = choose(address_of_gpu(gpu));

		check_equal(chosen.set, slice(gpu, GPUS));
		check_equal(chosen.count, layout->devices);
		for (unsigned i = 0; i < layout->devices / 2; i++)
			check(slice(gpu / 4, 2) >> chosen.ranked[i] & 1);
		if (has_shared_cards())
			check_equal(chosen.positions, 0xa);
	}
}

LAYOUT_TEST(an_address_may_be_copied_from_nvidia_smi_or_lspci)
{
	const char *address = address_of_gpu(5) + strlen("gpu:");
	struct weft_endpoint_opts opts = {.settings = "efa_device=gpu:5"};
	struct weft_endpoint *endpoint;
	char typed[32];

	snprintf(typed, sizeof(typed), "gpu:0000%s", address);
	check_equal(choose(typed).set, slice(5, GPUS));
	snprintf(typed, sizeof(typed), "gpu:%s", address + strlen("0000:"));
	check_equal(choose(typed).set, slice(5, GPUS));
	check_refused(weft_endpoint_open(me->reactor, &opts, &endpoint), -EINVAL, address);
}

LAYOUT_TEST(with_a_rank_for_each_gpu_each_gets_its_gpus_however_it_is_bound)
{
	(void)me;
	for (unsigned rank = 0; rank < GPUS; rank++) {
		struct chosen expected = choose(address_of_gpu(rank));

		bind_to(0, layout->cores, 3);
		check(!memcmp(choose_as_rank(rank, GPUS).ranked, expected.ranked,
			      sizeof(expected.ranked)));
		bind_to_node(rank % 2);
		check_equal(choose_as_rank(rank, GPUS).set, expected.set);
		bind_to(rank, 1, 1);
		check_equal(choose_as_rank(rank, GPUS).set, expected.set);
	}
}

/* No device has two more users than another, and none is shared while there are enough. */
static void check_even(const unsigned *users)
{
	unsigned least = UINT32_MAX, most = 0;

	for (unsigned i = 0; i < layout->devices; i++) {
		least = at_most(least, users[i]);
		most = users[i] > most ? users[i] : most;
	}
	check(most - least <= 1);
}

static void count_users(unsigned *users, struct chosen chosen)
{
	for (unsigned i = 0; i < chosen.rails; i++)
		users[chosen.ranked[i]]++;
}

enum mapping {
	UNBOUND,
	NODE_BY_NODE,
	IN_TURN
};

static void check_ranks(unsigned size, enum mapping mapping)
{
	unsigned users[WEFT_EFA_DEVICES_MAX] = {0};

	bind_to(0, layout->cores, 3);
	for (unsigned rank = 0; rank < size; rank++) {
		unsigned node = mapping == IN_TURN ? rank % 2 : rank * 2 / size;

		if (mapping != UNBOUND)
			bind_to_node(node);
		struct chosen chosen = choose_as_rank(rank, size);

		check(!(chosen.set & ~slice(node, 2)));
		check(chosen.rails >= at_most(layout->devices / size, 4) && chosen.rails <= 4);
		count_users(users, chosen);
	}
	check_even(users);
}

LAYOUT_TEST(other_numbers_of_ranks_share_their_nodes_devices_evenly)
{
	static const unsigned sizes[] = {2, 4, 6, 12, 16, 48};

	(void)me;
	for (size_t i = 0; i < COUNT(sizes); i++)
		for (enum mapping mapping = UNBOUND; mapping <= IN_TURN; mapping++)
			check_ranks(sizes[i], mapping);
}

LAYOUT_TEST(two_ranks_on_one_node_start_with_different_rails)
{
	(void)me;
	bind_to(0, 1, 3);
	struct chosen first = choose_as_rank(0, 2);

	bind_to(1, 1, 3);
	struct chosen second = choose_as_rank(1, 2);

	check(first.ranked[0] != second.ranked[0]);
	check(layout->devices / 2 <= 4 || !(first.set & second.set));
}

LAYOUT_TEST(every_launcher_is_understood_and_the_innermost_counts)
{
	static const char *const outwards_in[][2] = {
		{"MPI_LOCALRANKID", "MPI_LOCALNRANKS"},
		{"OMPI_COMM_WORLD_LOCAL_RANK", "OMPI_COMM_WORLD_LOCAL_SIZE"},
		{"LOCAL_RANK", "LOCAL_WORLD_SIZE"},
	};

	(void)me;
	set_number("SLURM_LOCALID", 7);
	set_number("SLURM_NODEID", 4);
	check_ok(setenv("SLURM_STEP_TASKS_PER_NODE", "16(x2),9,8(x2),10", 1));
	check_equal(choose("auto").set, slice(7, GPUS));
	for (unsigned i = 0; i < COUNT(outwards_in); i++) {
		set_number(outwards_in[i][0], 2 * i);
		set_number(outwards_in[i][1], GPUS);
		check_equal(choose("auto").set, slice(2 * i, GPUS));
		check_mentions(choose("auto").why, outwards_in[i][0]);
	}
}

LAYOUT_TEST(variables_that_make_no_sense_are_passed_over)
{
	static const char *const sizes[] = {
		"", "0", "1", "3", "-8", "8x", "x", "(x", "2(x", "2(x0),", "99999999999999999999"};

	(void)me;
	set_number("LOCAL_RANK", 3);
	set_number("SLURM_LOCALID", 3);
	set_number("SLURM_NODEID", 1);
	for (size_t i = 0; i < COUNT(sizes); i++) {
		check_ok(setenv("LOCAL_WORLD_SIZE", sizes[i], 1));
		check_ok(setenv("SLURM_STEP_TASKS_PER_NODE", sizes[i], 1));
		check_mentions(choose("auto").why, "on its NUMA node");
	}
}

LAYOUT_TEST(without_variables_evenly_spaced_processes_do_not_collide)
{
	unsigned spacing = layout->cores / GPUS;

	(void)me;
	for (unsigned threads = 1; threads <= 3; threads++) {
		for (unsigned i = 0; i < GPUS; i++) {
			bind_to(i * spacing, spacing, threads);
			check_equal(choose("auto").set, slice(i, GPUS));
			bind_to(i * spacing, 1, threads);
			check_equal(choose("auto").set, slice(i, GPUS));
		}
		for (unsigned i = 0; i < 2 * GPUS; i++) {
			bind_to(i * spacing / 2, spacing / 2, threads);
			check_equal(choose("auto").set, slice(i, 2 * GPUS));
		}
	}
}

static void check_lone_choice(unsigned node, struct chosen chosen)
{
	unsigned switches = 0;

	check_equal(chosen.rails, at_most(layout->devices / 2, 4));
	check(!(chosen.set & ~slice(node, 2)));
	for (unsigned i = 0; i < chosen.rails; i++)
		switches |= 1U << chosen.ranked[i] / layout->on_switch;
	check_equal(__builtin_popcount(switches), layout->devices / 2 / layout->on_switch);
	if (has_shared_cards())
		check_equal(chosen.positions, 0xa);
}

static pid_t played_id;

pid_t getpid(void)
{
	return played_id ? played_id : (pid_t)syscall(SYS_getpid);
}

LAYOUT_TEST(lone_processes_spread_over_their_nodes_switches_and_first_rails)
{
	(void)me;
	check_lone_choice(0, choose("auto"));
	for (unsigned node = 0; node < 2; node++) {
		uint32_t firsts = 0, used = 0;

		bind_to_node(node);
		for (played_id = 1000; played_id < 1256; played_id += 4) {
			struct chosen chosen = choose("auto");

			check_lone_choice(node, chosen);
			firsts |= 1U << chosen.ranked[0];
			used |= chosen.set;
		}
		check_equal(used, slice(node, 2));
		check_equal(__builtin_popcount(firsts),
			    layout->devices / (has_shared_cards() ? 4 : 2));
	}
	played_id = 0;
}

LAYOUT_TEST(a_list_is_taken_in_its_order_with_no_spares)
{
	struct chosen chosen = choose(" efa_3, EFA_0 efa_2,,\tefa_1,");

	(void)me;
	check_equal(chosen.rails, 4);
	check_equal(chosen.count, 4);
	check(!memcmp(chosen.ranked, (unsigned[]){3, 0, 2, 1}, 4 * sizeof(unsigned)));
}

LAYOUT_TEST(a_list_holds_sixteen_long_names_and_no_more)
{
	struct weft_endpoint *endpoint;
	char settings[512] = "efa_device=";
	unsigned count = at_most(layout->devices, WEFT_EFA_RAILS_MAX);
	struct weft_endpoint_opts opts = {.settings = settings};

	/* As wide as "rdmap113s0, ". */
	for (unsigned i = 0; i < count; i++)
		sprintf(settings + strlen(settings), "efa_%-6u, ", i);
	check_equal(choose(strchr(settings, '=') + 1).rails, count);
	check_ok(weft_endpoint_open(me->reactor, &opts, &endpoint));
	sprintf(settings + strlen(settings), "efa_%u", count);
	check_refused(weft_endpoint_open(me->reactor, &opts, &endpoint), -EINVAL,
		      count < layout->devices ? "at most 16 devices" : "there is no");
}

#ifdef HAVE_CUDA
#include "../cuda/load.h"

static void check_detail(struct rank *me, const char *settings, unsigned gpu)
{
	struct weft_transport_info info;
	struct weft_endpoint *endpoint;

	check_ok(weft_endpoint_open(me->reactor, &(struct weft_endpoint_opts){.settings = settings},
				    &endpoint));
	check_ok(weft_transport_query(endpoint, 2, &info));
	check_mentions(info.detail, address_of_gpu(gpu) + strlen("gpu:"));
	check_equal(strtoul(info.detail + strlen("efa_"), NULL, 10), gpu * layout->devices / GPUS);
}

LAYOUT_TEST(the_current_gpu_beats_the_rank_and_the_setting_beats_both)
{
	struct weft_endpoint *endpoint;
	CUcontext context;

	me->keeps_descriptors = true; /* The driver does. */
	check(!dlopen(DRIVER_LIBRARY, RTLD_NOW | RTLD_NOLOAD));
	check_detail(me, "efa_device=cuda:3", 3);
	check(!load_driver());
	check_equal(choose_as_rank(1, GPUS).set, slice(1, GPUS));
	check_ok(driver.cuDevicePrimaryCtxRetain(&context, 6));
	check_ok(driver.cuCtxPushCurrent(context));
	check_equal(choose("auto").set, slice(6, GPUS));
	check_detail(me, NULL, 6);
	check_detail(me, "efa_device = CUDA: 4", 4);
	check_refused(
		weft_endpoint_open(me->reactor,
				   &(struct weft_endpoint_opts){.settings = "efa_device=cuda:8"},
				   &endpoint),
		-EINVAL, "efa_device: cuda:8: ");
}
#endif
