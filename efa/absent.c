/* Takes the transport's place in a build without rdma-core. */
#include "efa/efa.h"

int weft_efa_open(struct weft_endpoint *endpoint, struct weft_transport **transport)
{
	(void)endpoint;
	(void)transport;
	return weft_fail_plain(-ENODEV, "this library was built without it (install rdma-core's "
					"headers, and build with -Defa=enabled)");
}
