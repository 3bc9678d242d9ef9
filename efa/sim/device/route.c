/* Address handles. */
#include "device.h"

struct ah {
	struct object object;
	struct route *route;
};

struct route *route_numbered(const struct pd *pd, uint16_t number)
{
	struct route *route = number_owner(&pd->object.context->device->ahs, number);

	return route && route->pd == pd ? route : NULL;
}

struct route *route_toward(const struct pd *pd, const struct device *target)
{
	struct route *route;

	LIST_FOREACH (route, &pd->routes, link)
		if (route->target == target)
			return route;
	return NULL;
}

static struct route *route_new(struct pd *pd, struct device *target)
{
	static uint64_t serial;
	struct context *context = pd->object.context;
	struct route *route;

	if (context->device->population[KIND_AH] >= context->settings.max_ah)
		return NULL;
	context->device->population[KIND_AH]++;
	route = must_have(calloc(1, sizeof(*route)));
	route->pd = pd;
	route->target = target;
	route->serial = ++serial;
	route->number = (uint16_t)number_take(&context->device->ahs,
					      (uint32_t)context->settings.max_ah, route);
	LIST_INSERT_HEAD(&pd->routes, route, link);
	return route;
}

int ah_create(struct command *command)
{
	const struct ib_uverbs_create_ah *in = command->in;
	struct ib_uverbs_create_ah_resp *out = command->out;
	struct number_reply *efa_out = command->efa_out;
	struct pd *pd = object_find(command->context, KIND_PD, in->pd_handle);
	struct device *target;
	struct route *route;
	struct ah *ah;
	uint16_t host;
	uint8_t index;

	if (!pd || in->attr.port_num != 1 || !in->attr.is_global || in->attr.grh.sgid_index ||
	    !gid_parse(in->attr.grh.dgid, &host, &index))
		return -EINVAL;
	target = device_at(host, index);
	if (!(route = route_toward(pd, target)) && !(route = route_new(pd, target)))
		return -ENOMEM;
	ah = object_new(command->context, KIND_AH, sizeof(*ah));
	ah->route = route;
	route->handles++;
	pd->object.users++;
	out->ah_handle = ah->object.handle;
	efa_out->number = route->number;
	return 0;
}

void ah_release(struct object *object)
{
	struct device *device = object->context->device;
	struct route *route = ((struct ah *)object)->route;

	route->pd->object.users--;
	if (--route->handles)
		return;
	device->ahs.owners[route->number] = NULL;
	device->population[KIND_AH]--;
	LIST_REMOVE(route, link);
	free(route);
	qps_unpark();
}
