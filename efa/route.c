/* Address handles. Making one is a firmware command, and a device has few. */
#include <infiniband/efadv.h>
#include <stdlib.h>
#include <string.h>

#include "core/error.h"
#include "efa/device.h"

static int explain(int code)
{
	const char *cause = "";

	if (code == ENOMEM)
		cause = " (the device's table of them is full)";
	else if (code == EINVAL)
		cause = " (EFA does not reach another availability zone)";
	return weft_fail(-EHOSTUNREACH, "no address handle for its device: %s%s", strerror(code),
			 cause);
}

static int create(struct weft_efa_device *device, struct weft_efa_route *route)
{
	struct ibv_ah_attr attr = {.grh.dgid = route->gid, .is_global = 1, .port_num = 1};
	struct efadv_ah_attr efa;

	route->handle = ibv_create_ah(device->pd, &attr);
	if (!route->handle)
		return explain(errno);
	int code = efadv_query_ah(route->handle, &efa, sizeof(efa));

	if (code) {
		ibv_destroy_ah(route->handle);
		return explain(code);
	}
	route->number = efa.ahn;
	return 0;
}

int weft_efa_route_get(struct weft_efa_device *device, const uint8_t gid[16],
		       struct weft_efa_route **out)
{
	struct weft_efa_route *route;

	weft_list_each (node, &device->routes) {
		route = weft_container_of(node, struct weft_efa_route, link);
		if (!memcmp(route->gid.raw, gid, sizeof(route->gid.raw))) {
			route->users++;
			*out = route;
			return 0;
		}
	}
	route = calloc(1, sizeof(*route));
	if (!route)
		return weft_fail_memory();
	memcpy(route->gid.raw, gid, sizeof(route->gid.raw));
	int err = create(device, route);

	if (err) {
		free(route);
		return err;
	}
	route->users = 1;
	weft_list_append(&device->routes, &route->link);
	*out = route;
	return 0;
}

void weft_efa_route_put(struct weft_efa_route *route)
{
	if (--route->users)
		return;
	ibv_destroy_ah(route->handle);
	weft_list_unlink(&route->link);
	free(route);
}
