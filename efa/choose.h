/* Which of the host's EFA devices an endpoint uses. */
#ifndef WEFT_EFA_CHOOSE_H
#define WEFT_EFA_CHOOSE_H

#include "efa/device.h"

#define WEFT_EFA_DEVICES_MAX 64

struct weft_efa_choice {
	/* The first @rails are to be used. The rest, best first, are for when none of those opens.
	 */
	struct ibv_device *ranked[WEFT_EFA_DEVICES_MAX];
	unsigned count;
	unsigned rails; /* From 1 to WEFT_EFA_RAILS_MAX. */
	char why[160];
};

/* Gives NULL if there are none; or else a list for ibv_free_device_list(). */
int weft_efa_list_devices(struct ibv_device ***all);
/* Chooses from @all as @wanted, the setting efa_device, says. @choice points into @all. */
int weft_efa_choose(struct ibv_device **all, const char *wanted, struct weft_efa_choice *choice);
/* Names the @count devices that were opened, what they can do, and why they were chosen. */
void weft_efa_describe_devices(const struct weft_efa_choice *choice,
			       const struct weft_efa_device *const *opened, unsigned count,
			       char *text, size_t size);

#endif
