/*
 * The calls that rdma-core exports. It is loaded at run time, so that weft also starts where it is
 * not installed. The data path needs none of them: it is inline in <infiniband/verbs.h>.
 */
#ifndef WEFT_EFA_VERBS_H
#define WEFT_EFA_VERBS_H

#include <infiniband/efadv.h>
#include <infiniband/verbs.h>

/* Each with its symbol's version, since libibverbs keeps older ones that take other structs. */
#define WEFT_VERBS_CALLS(X)                                                                        \
	X(efadv_create_qp_ex, "EFA_1.1")                                                           \
	X(efadv_query_ah, "EFA_1.1")                                                               \
	X(efadv_query_device, "EFA_1.1")                                                           \
	X(ibv_ack_cq_events, "IBVERBS_1.1")                                                        \
	X(ibv_alloc_pd, "IBVERBS_1.1")                                                             \
	X(ibv_close_device, "IBVERBS_1.1")                                                         \
	X(ibv_create_ah, "IBVERBS_1.1")                                                            \
	X(ibv_create_comp_channel, "IBVERBS_1.0")                                                  \
	X(ibv_dealloc_pd, "IBVERBS_1.1")                                                           \
	X(ibv_dereg_mr, "IBVERBS_1.1")                                                             \
	X(ibv_destroy_ah, "IBVERBS_1.1")                                                           \
	X(ibv_destroy_comp_channel, "IBVERBS_1.0")                                                 \
	X(ibv_destroy_cq, "IBVERBS_1.1")                                                           \
	X(ibv_destroy_qp, "IBVERBS_1.1")                                                           \
	X(ibv_fork_init, "IBVERBS_1.1")                                                            \
	X(ibv_free_device_list, "IBVERBS_1.1")                                                     \
	X(ibv_get_cq_event, "IBVERBS_1.1")                                                         \
	X(ibv_get_device_guid, "IBVERBS_1.1")                                                      \
	X(ibv_get_device_list, "IBVERBS_1.1")                                                      \
	X(ibv_is_fork_initialized, "IBVERBS_1.13")                                                 \
	X(ibv_modify_qp, "IBVERBS_1.1")                                                            \
	X(ibv_open_device, "IBVERBS_1.1")                                                          \
	X(ibv_qp_to_qp_ex, "IBVERBS_1.6")                                                          \
	X(ibv_query_device, "IBVERBS_1.1")                                                         \
	X(ibv_query_gid, "IBVERBS_1.1")                                                            \
	X(ibv_query_port, "IBVERBS_1.1")                                                           \
	X(ibv_reg_dmabuf_mr, "IBVERBS_1.12")                                                       \
	X(ibv_reg_mr_iova2, "IBVERBS_1.8")

/* The header's macro of this name would call the symbol directly. */
#undef ibv_query_port

#define WEFT_VERBS_FIELD(name, version) __typeof__(name) *name;

/* Hidden, so that a call through it is one instruction. */
extern struct weft_verbs {
	WEFT_VERBS_CALLS(WEFT_VERBS_FIELD)
} weft_verbs __attribute__((visibility("hidden")));

/* Fills the table, for good. After a failure, whose text names the library, it tries again. */
int weft_verbs_load(void);

#endif
