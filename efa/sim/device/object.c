/* Handles, and the numbers that a device gives out. */
#include "device.h"

int number_take(struct numbers *numbers, uint32_t limit, void *owner)
{
	if (limit > numbers->capacity) {
		void **owners = must_have(calloc(limit, sizeof(*owners)));

		if (numbers->capacity)
			memcpy(owners, numbers->owners, numbers->capacity * sizeof(*owners));
		free(numbers->owners);
		numbers->owners = owners;
		numbers->capacity = limit;
	}
	for (uint32_t i = 0; i < limit; i++) {
		uint32_t number = (numbers->next + i) % limit;

		if (!numbers->owners[number]) {
			numbers->owners[number] = owner;
			numbers->next = number + 1;
			return (int)number;
		}
	}
	return -ENOMEM;
}

void *number_owner(const struct numbers *numbers, uint32_t number)
{
	return number < numbers->capacity ? numbers->owners[number] : NULL;
}

void *object_new(struct context *context, enum kind kind, size_t size)
{
	struct object *object = must_have(calloc(1, size));
	uint32_t limit = context->objects.capacity;

	/* Kept half empty, so that a free handle is never far. */
	if (++context->object_count > limit / 2)
		limit = 4 * context->object_count;
	object->context = context;
	object->kind = kind;
	object->handle = (uint32_t)number_take(&context->objects, limit, object);
	return object;
}

void object_free(struct object *object)
{
	object->context->objects.owners[object->handle] = NULL;
	object->context->object_count--;
	free(object);
}

void *object_find(const struct context *context, enum kind kind, uint32_t handle)
{
	struct object *object = number_owner(&context->objects, handle);

	return object && object->kind == kind ? object : NULL;
}

int object_destroy(struct context *context, enum kind kind, uint32_t handle)
{
	static void (*const release[KINDS])(struct object *) = {
		[KIND_QP] = qp_release, [KIND_CQ] = cq_release, [KIND_AH] = ah_release,
		[KIND_MR] = mr_release, [KIND_PD] = pd_release,
	};
	struct object *object = object_find(context, kind, handle);

	if (!object)
		return -EINVAL;
	if (object->users)
		return -EBUSY;
	release[kind](object);
	object_free(object);
	return 0;
}
