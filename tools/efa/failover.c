/* On the software device: one of four rails fails in mid-transfer. rails.sh runs it. */
#include <string.h>
#include <unistd.h>
#include <weft_efasim.h>

#include "bulk.h"

#define RAILS 4
#define FAILING_HOST 1 /* Rank 0's. */

static void fail_in_mid_transfer(struct bulk *bulk, int device)
{
	/* All the window's transfers cannot have had the time to end. */
	uint64_t delay_ns = bulk->size * UINT64_C(1000000000) / bulk_peer(bulk).line_rate / 2;

	while (now_ns() - bulk->start_ns < delay_ns) {
		must(weft_reactor_progress(bulk->node.reactor));
		usleep(100);
	}
	if (!bulk_peer(bulk).pending_sends)
		die("the transfers ended before the rail could fail");
	if (weft_efasim_fail_device(FAILING_HOST, device))
		die("the software device does not fail efa_%d", device);
}

/* Each kind loses another rail, since the first also carries the small messages. */
static void measure(struct bulk *bulk, const struct devices *devices, enum bulk_kind kind)
{
	int device = (int)strtol(devices->names[kind] + strlen("efa_"), NULL, 10);
	double line_rate = (double)bulk_peer(bulk).line_rate * (RAILS - 1) / RAILS;

	/* One window writes each byte once, so nothing that is lost can be made good by a later
	 * one. */
	bulk_prepare(bulk, kind);
	bulk_start(bulk, BULK_WINDOW);
	if (!bulk->team->rank)
		fail_in_mid_transfer(bulk, device);
	uint64_t failing_ns = bulk_finish(bulk);

	bulk_verify(bulk);
	struct bulk_result after = bulk_measure(bulk, kind, 0);

	if (bulk->team->rank)
		return;
	report_row((struct cell[]){{.text = bulk_kind_name(kind)},
				   {kind},
				   {(double)failing_ns / 1e6},
				   {bulk_peer(bulk).rails_up},
				   {after.bytes_per_s / 1e9},
				   {100 * after.bytes_per_s / line_rate}});
	weft_efasim_restore_device(FAILING_HOST, device);
}

static struct devices find_devices(const struct team *team)
{
	struct node node;

	setenv("EFASIM_HOST", team->rank ? "2" : "1", 1);
	node_open_alone(&node, "transports=efa");
	struct devices devices = devices_of(node.endpoint);

	must(weft_reactor_close(node.reactor));
	if (devices.count < RAILS)
		die("it takes %d rails, and the endpoint has %u", RAILS, devices.count);
	return devices;
}

int main(int argc, char **argv)
{
	static const struct column columns[] = {
		{"transfer", "transfer", TEXT},
		{"failed_rail", "failed rail", 0},
		{"failing_window_ms", "that window, ms", 0},
		{"rails_up", "rails up", 0},
		{"gigabytes_per_s", "then GB/s", 3},
		{"percent_of_three", "% of three", 1},
		{0},
	};
	struct team team;
	struct bulk bulk = {&team, .size = argc > 1 ? strtoul(argv[1], NULL, 10) << 20 : BULK_SIZE};

	if (argc > 2 || !bulk.size || !is_simulated())
		die("usage: weft-efasim --layout p5 --timing SLOWDOWN -- failover [MIB]");
	team_start(&team, 2);
	struct devices devices = find_devices(&team);

	if (!team.rank) {
		report_simulated();
		report_begin("failover", false, columns);
	}
	for (enum bulk_kind kind = BULK_MESSAGES; kind < BULK_KINDS; kind++) {
		bulk_open(&bulk, &devices, RAILS);
		if (!bulk_peer(&bulk).line_rate)
			die("the devices do not tell their rate");
		if (bulk_can(&bulk, kind))
			measure(&bulk, &devices, kind);
		bulk_close(&bulk);
	}
	team_finish(&team);
	puts("No transfer failed, and every byte was right.");
	return 0;
}
