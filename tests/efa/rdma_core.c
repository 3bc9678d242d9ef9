/* The faults of some releases of rdma-core. .ci/efa runs this on releases with and without each. */
#include <fnmatch.h>

#include "efa/device.h"
#include "simulated.h"

#define DEPTH 32
#define QKEY 7

static struct weft_endpoint *open_another(struct weft_reactor **reactor)
{
	struct weft_endpoint *endpoint;

	check_ok(weft_reactor_open(NULL, reactor));
	check_ok(weft_endpoint_open(
		*reactor, &(struct weft_endpoint_opts){.settings = "transports=efa"}, &endpoint));
	return endpoint;
}

/* The device hears of a context's end a moment later. */
static void await_contexts(struct rank *me, long long count)
{
	for (int tries = 0; tries < 5000 && counted("live-contexts") != count; tries++)
		pump(me, 1);
	check_equal(counted("live-contexts"), count);
}

RANKS_TEST(a_closed_endpoint_gives_its_context_back_and_leaves_others_theirs, .settings = "spin=0")
{
	barrier(me);
	long long before = counted("live-contexts");

	barrier(me);
	for (int i = 0; i < 5; i++) {
		struct weft_reactor *older, *newer;

		open_another(&older);
		open_another(&newer);
		check_ok(weft_reactor_close(older));
		check_ok(weft_reactor_close(newer));
	}
	barrier(me);
	await_contexts(me, before);
	/* Sleeping writes to the first endpoint's doorbell. */
	pass(me, SMALL, 1);
}

static void open_device(struct weft_efa_device *device)
{
	struct ibv_device **devices = ibv_get_device_list(NULL);

	check_ok(weft_efa_device_open(device, devices[0]));
	check_ok(weft_efa_device_start(device, DEPTH, DEPTH, QKEY));
	ibv_free_device_list(devices);
}

/* Is the libefa of this process from a release that @pattern matches? */
static bool release_is(const char *pattern)
{
	char line[512], name[64];
	FILE *maps = fopen("/proc/self/maps", "re");
	bool found = false;

	snprintf(name, sizeof(name), "*/libefa.so.*.*.%s\n", pattern);
	while (fgets(line, sizeof(line), maps))
		found |= !fnmatch(name, line, 0);
	fclose(maps);
	return found;
}

/* No device can tell that a barrier is missing, so this looks at the cause. */
RANKS_TEST(queues_are_lockless_only_where_that_keeps_the_barrier, .ranks = 1)
{
	struct weft_efa_device device;

	(void)me;
	check(release_is("[1-9]*.*"));
	open_device(&device);
	check_equal(device.lockless_pd != NULL, !release_is("[45]?.*") && !release_is("60.0"));
	weft_efa_device_close(&device);
}

/* To ourselves. No receive is posted, so the device's answer shows that it took the request. */
static void send_refused(struct weft_efa_device *device, const struct weft_efa_ah *route)
{
	struct ibv_wc done;

	ibv_wr_start(device->poster);
	device->poster->wr_flags = IBV_SEND_SIGNALED;
	ibv_wr_send(device->poster);
	ibv_wr_set_inline_data(device->poster, "x", 1);
	ibv_wr_set_ud_addr(device->poster, route->handle, device->qp->qp_num, QKEY);
	check_ok(ibv_wr_complete(device->poster));
	device->posted++;
	while (ibv_poll_cq(ibv_cq_ex_to_cq(device->cq), 1, &done) != 1)
		usleep(20);
	check_equal(done.vendor_err, WEFT_EFA_RNR);
}

static long long flushes(void)
{
	long long count = weft_efasim_count("status-1");

	return count == -ENOENT ? 0 : count;
}

/* It waits for the device for only a moment, and says so. */
static int restart(struct weft_efa_device *device)
{
	int err;

	while ((err = weft_efa_device_restart(device, QKEY)) == -ETIMEDOUT)
		continue;
	return err;
}

RANKS_TEST(a_queue_pair_restarts_with_its_number_on_any_lap_of_its_queue, .ranks = 1)
{
	static const unsigned requests[] = {1, DEPTH, DEPTH + 3, 2 * DEPTH - 1, 2 * DEPTH + 1, 1};
	struct weft_efa_device device;
	struct weft_efa_ah *route;

	open_device(&device);
	check_equal(device.send_depth, DEPTH);
	check_ok(weft_efa_ah_get(&device, device.gid.raw, &route));
	uint32_t number = device.qp->qp_num;

	for (size_t i = 0; i < COUNT(requests); i++) {
		for (unsigned sent = 0; sent < requests[i]; sent++)
			send_refused(&device, route);
		long long flushed = flushes();

		check_ok(weft_efasim_break_device(host_of(me->id), 0));
		check(restart(&device) < 0);
		check_ok(weft_efasim_restore_device(host_of(me->id), 0));
		check_ok(restart(&device));
		check_equal(device.qp->qp_num, number);
		/* It ended on an even lap, so it would suit a device that RESET takes to phase 0
		 * too. */
		check_equal((requests[i] + flushes() - flushed) / DEPTH % 2, 0);
	}
	weft_efa_device_stop(&device);
	weft_efa_ah_put(route);
	weft_efa_device_close(&device);
}

RANKS_TEST(a_ports_rate_is_read, .ranks = 1)
{
	struct weft_efa_device device;
	char path[512];

	(void)me;
	snprintf(path, sizeof(path), "%s/class/infiniband/efa_0/ports/1/rate",
		 getenv("SYSFS_PATH"));
	FILE *file = fopen(path, "we");

	check(file && fputs("2.56 Gb/sec (1X SDR)\n", file) > 0 && !fclose(file));
	open_device(&device);
	check_equal(device.rate, 320000000);
	weft_efa_device_close(&device);
}
