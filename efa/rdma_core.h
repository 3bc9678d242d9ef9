/* What weft has to know about the rdma-core in this process: its faults, and what it has mapped. */
#ifndef WEFT_EFA_RDMA_CORE_H
#define WEFT_EFA_RDMA_CORE_H

#include <infiniband/verbs.h>
#include <stdbool.h>

/* A release that cannot be told is taken to have both. */
struct weft_efa_faults {
	/* It may leave a completion queue's doorbell mapped, which keeps the context alive. */
	bool leaks_doorbell;
	/* In a thread domain, it lets new requests overtake the last doorbell. */
	bool lacks_barrier;
};

struct weft_efa_faults weft_efa_faults_of(const struct ibv_context *context);

/* The rest need the fork lock, so that no other endpoint maps or unmaps meanwhile. */

/* The lines of /proc/self/maps for @context's device, whoever opened it; to be freed. Or NULL. */
char *weft_efa_list_mappings(const struct ibv_context *context);
/* The line of the one doorbell that the list @before lacks; to be freed. Or NULL. */
char *weft_efa_find_new_doorbell(const struct ibv_context *context, const char *before);
void weft_efa_unmap_if_left(const struct ibv_context *context, const char *line);
/* A forked child that kept the queues mapped would keep them alive, and hide its parent's death. */
void weft_efa_keep_queues_from_children(const struct ibv_context *context);

#endif
