/* Sharing out the host's EFA devices among its GPUs, and among its processes. */
#ifndef WEFT_EFA_SHARE_H
#define WEFT_EFA_SHARE_H

#include "efa/topology.h"

/* Each rail costs a queue pair, and a registration of every buffer. */
#define WEFT_EFA_HOST_RAILS_MAX 4U

struct weft_efa_share {
	weft_efa_set devices; /* Never empty. */
	unsigned rails_max;
	unsigned turn; /* Processes that have the same devices start at different ones by this. */
	char why[96];
};

/* share.c. The host has at least one device, and its GPUs have been found. */

struct weft_efa_share weft_efa_share_of_gpu(const struct weft_efa_host *host, unsigned gpu);
/* For host memory: by the calling thread's CPUs, and the process's rank on this host. */
struct weft_efa_share weft_efa_share_of_process(const struct weft_efa_host *host);

/* order.c. Fills all of @choice but its reason. */
void weft_efa_order(const struct weft_efa_host *host, const struct weft_efa_share *share,
		    struct weft_efa_choice *choice);

/* local_rank.c */

struct weft_local_rank {
	unsigned rank, size;
	const char *variable; /* That gave the rank. */
};

/* Did a launcher start this process as one of several on its host? */
bool weft_local_rank_find(struct weft_local_rank *local);

#endif
