/* A build with EFA, outside the simulator. */
#include "ranks.h"

RANKS_TEST(a_host_without_a_device_gets_no_warning, .settings = "transports=auto")
{
	struct weft_endpoint_opts demanding = {.settings = "transports=efa"};
	struct weft_transport_info info;
	struct weft_endpoint *endpoint;

	check_ok(weft_transport_query(me->endpoint, 2, &info));
	if (!info.refusal)
		skip_ranks("this host has an EFA device");
	check_text(info.refusal, "this host has no EFA device");
	check_text(me->log, "");
	shake_hands(me);
	check_refused(weft_endpoint_open(me->reactor, &demanding, &endpoint), -ENODEV,
		      "no EFA device");
}
