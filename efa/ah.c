/* Address handles. Making one is a firmware command, and a device has few. */
#include <stdlib.h>
#include <string.h>

#include "core/base/error.h"
#include "efa/device.h"

static int explain(int code)
{
	const char *cause = "";

	if (code == ENOMEM)
		cause = " (it has address handles for only so many hosts, and the table of them is "
			"full)";
	else if (code == EINVAL)
		cause = " (EFA does not reach another availability zone)";
	return weft_fail(-EHOSTUNREACH, "our device cannot address its device: %s%s",
			 strerror(code), cause);
}

static int create(struct weft_efa_device *device, struct weft_efa_ah *ah)
{
	struct ibv_ah_attr attr = {.grh.dgid = ah->gid, .is_global = 1, .port_num = 1};
	struct efadv_ah_attr efa;

	ah->handle = weft_verbs.ibv_create_ah(device->pd, &attr);
	if (!ah->handle)
		return explain(errno);
	int code = weft_verbs.efadv_query_ah(ah->handle, &efa, sizeof(efa));

	if (code) {
		weft_verbs.ibv_destroy_ah(ah->handle);
		return explain(code);
	}
	ah->number = efa.ahn;
	return 0;
}

int weft_efa_ah_get(struct weft_efa_device *device, const uint8_t gid[16], struct weft_efa_ah **out)
{
	weft_list_each_entry (struct weft_efa_ah, ah, &device->ahs, link) {
		if (!memcmp(ah->gid.raw, gid, sizeof(ah->gid.raw))) {
			ah->users++;
			*out = ah;
			return 0;
		}
	}
	struct weft_efa_ah *ah = calloc(1, sizeof(*ah));

	if (!ah)
		return weft_fail_memory();
	memcpy(ah->gid.raw, gid, sizeof(ah->gid.raw));
	int err = create(device, ah);

	if (err) {
		free(ah);
		return err;
	}
	ah->users = 1;
	weft_list_append(&device->ahs, &ah->link);
	*out = ah;
	return 0;
}

void weft_efa_ah_put(struct weft_efa_ah *ah)
{
	if (--ah->users)
		return;
	weft_verbs.ibv_destroy_ah(ah->handle);
	weft_list_unlink(&ah->link);
	free(ah);
}
