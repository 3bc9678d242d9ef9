/* Choosing among three devices, of which only efa_1 is near; and devices that lack features.
 */
#include <limits.h>
#include <sys/stat.h>

#include "simulated.h"

static struct weft_transport_info efa_of(struct weft_endpoint *endpoint)
{
	struct weft_transport_info info;

	check_ok(weft_transport_query(endpoint, 2, &info));
	check_text(info.name, "efa");
	return info;
}

static int open_with(struct rank *me, const char *settings, struct weft_endpoint **endpoint)
{
	return weft_endpoint_open(me->reactor, &(struct weft_endpoint_opts){.settings = settings},
				  endpoint);
}

RANKS_TEST(an_endpoint_takes_the_device_that_is_named_or_else_a_near_one, .ranks = 1)
{
	struct weft_endpoint *endpoint;

	check_mentions(efa_of(me->endpoint).detail, "efa_1 (");
	check_mentions(efa_of(me->endpoint).detail, "also here: efa_0, efa_2");
	check_ok(open_with(me, "efa_device= EFA_2 ", &endpoint));
	check_mentions(efa_of(endpoint).detail, "efa_2 (");
	check_refused(open_with(me, "transports=auto; efa_device=efa_7", &endpoint), -EINVAL,
		      "no \"efa_7\"; this host has efa_0, efa_1, efa_2");
}

RANKS_TEST(a_bad_choice_of_devices_is_refused_with_its_cause, .ranks = 1)
{
	static const char *const cases[][2] = {
		{"efa_device=efa_0, efa_2 EFA_0", "efa_0 is named twice"},
		{"efa_device=efa_0,efa_9", "there is no \"efa_9\""},
		{"efa_device=auto,efa_1", "there is no \"auto\""},
		{"efa_device=, ,", "names no device"},
		{"efa_device=cuda", "not a GPU's number"},
		{"efa_device=cuda:-1", "\"-1\" is not a GPU's number"},
		{"efa_device=cuda:0,cuda:1", "not a GPU's number"},
		{"efa_device=cuda:9999", "efa_device: cuda:9999: "},
		{"efa_device=gpu:0000:53:00.0", "no GPU at \"0000:53:00.0\""},
	};
	struct weft_endpoint *endpoint;

	me->keeps_descriptors = true; /* Naming a GPU loads the CUDA driver, if there is one. */
	for (size_t i = 0; i < COUNT(cases); i++)
		check_refused(open_with(me, cases[i][0], &endpoint), -EINVAL, cases[i][1]);
}

static void one_queue_pair_each(struct rank *me)
{
	(void)me;
	set_device("MAX_QP", 1);
}

RANKS_TEST(when_a_device_is_full_the_next_is_taken, .ranks = 1, .before_open = one_queue_pair_each)
{
	struct weft_endpoint *endpoint;

	for (int i = 0; i < 2; i++) {
		check_ok(open_with(me, NULL, &endpoint));
		check(!strstr(efa_of(endpoint).detail, "efa_1 ("));
		check_mentions(efa_of(endpoint).detail, "a spare");
	}
	check_refused(open_with(me, NULL, &endpoint), -ENOMEM, "used up its queues");
}

static void pass_each_size(struct rank *me)
{
	for (size_t i = 0; i < COUNT(protocol_sizes); i++)
		check_text(pass(me, protocol_sizes[i], i), protocol_for(protocol_sizes[i]));
}

static void own_devices(struct rank *me)
{
	set_device("HOST", 1);
	add_setting(me, me->id ? "efa_device=efa_0" : "efa_device=efa_2");
}

RANKS_TEST(endpoints_on_different_devices_reach_each_other, .before_open = own_devices)
{
	pass_each_size(me);
}

static void bare_device(struct rank *me)
{
	(void)me;
	check_ok(
		setenv("EFASIM_WITHOUT", "channel,sgid,rnr-retry,unsolicited,wide-wqe,wide-id", 1));
	set_device("MAX_SQ", 16);
	set_device("MAX_RQ", 16);
	set_device("MAX_CQE", 32);
}

RANKS_TEST(a_device_with_short_queues_and_no_channel_still_wakes_a_sleeper,
	   .before_open = bare_device, .settings = "spin=0")
{
	check_mentions(efa_of(me->endpoint).detail, "no completion channel");
	if (!me->id)
		usleep(50000);
	me->id ? (void)receive_pattern(me, WEFT_PEER_ANY, 64 * KIB, 9)
	       : send_pattern(me, me->other, 64 * KIB, 9);
	pass_each_size(me);
}

RANKS_TEST(a_device_whose_packets_are_too_short_is_refused, .ranks = 1)
{
	struct weft_endpoint *endpoint;

	set_device("MAX_MESSAGE", 4096);
	check_refused(open_with(me, NULL, &endpoint), -EMSGSIZE, "hold 4096 bytes");
}

/* As a container sees it: sysfs has the device, and there is no node for it. */
static void without_nodes(struct rank *me)
{
	char tree[PATH_MAX], path[PATH_MAX + 32], target[PATH_MAX];

	(void)me;
	snprintf(target, sizeof(target), "%s/class/infiniband", getenv("SYSFS_PATH"));
	/* The launcher removes it with the rest. */
	snprintf(tree, sizeof(tree), "%s/hidden", getenv("SYSFS_PATH"));
	check_ok(mkdir(tree, 0700));
	snprintf(path, sizeof(path), "%s/class", tree);
	check_ok(mkdir(path, 0700));
	snprintf(path, sizeof(path), "%s/class/infiniband_verbs", tree);
	check_ok(mkdir(path, 0700));
	snprintf(path, sizeof(path), "%s/class/infiniband", tree);
	check_ok(symlink(target, path));
	check_ok(setenv("SYSFS_PATH", tree, 1));
}

RANKS_TEST(a_device_that_rdma_core_passes_over_is_not_taken_for_none, .ranks = 1,
	   .before_open = without_nodes, .settings = "transports=auto")
{
	struct weft_endpoint *endpoint;

	check_mentions(efa_of(me->endpoint).refusal, "cannot use the EFA device efa_0");
	check_mentions(me->log, "/dev/infiniband");
	check_refused(open_with(me, "transports=efa; efa_device=efa_1", &endpoint), -ENXIO,
		      "/dev/infiniband");
}
