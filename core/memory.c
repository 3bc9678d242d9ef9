#include "core/memory.h"

#include <stdlib.h>

const struct weft_memory_kind weft_host_memory = {.cpu_access = true, .nic_access = true};

void weft_registration_init(struct weft_registration *registration, void *start, size_t length,
			    const struct weft_memory_kind *kind)
{
	*registration = (struct weft_registration){start, length, kind};
	weft_list_init(&registration->bindings);
}

void weft_registration_end(struct weft_registration *registration)
{
	weft_list_each_entry (struct weft_binding, binding, &registration->bindings, link) {
		weft_list_detach(&binding->link);
		binding->revoke(binding);
	}
}

void *weft_registration_bind(struct weft_registration *registration, const void *owner, size_t size,
			     void (*revoke)(struct weft_binding *binding))
{
	weft_list_each_entry (struct weft_binding, known, &registration->bindings, link)
		if (known->owner == owner)
			return known;
	struct weft_binding *binding = calloc(1, size);

	if (binding) {
		*binding = (struct weft_binding){.owner = owner, .revoke = revoke};
		weft_list_append(&registration->bindings, &binding->link);
	}
	return binding;
}
