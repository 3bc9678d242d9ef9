/* What an endpoint's devices may touch: packet buffers, validity words, and users' memory. */
#ifndef WEFT_EFA_MEMORY_H
#define WEFT_EFA_MEMORY_H

#include "core/endpoint.h"
#include "efa/device.h"
#include "mem/bindings.h"

/* A packet's buffer takes whole cache lines. */
#define WEFT_EFA_BUFFER_SIZE ((WEFT_EFA_PACKET_MAX + 127) / 128 * 128)
#define WEFT_EFA_SENDS_MAX 256U
/* Twice the packets of one segmented message. */
#define WEFT_EFA_SENDS_MIN (2 * WEFT_EFA_EAGER_MAX / WEFT_EFA_PAYLOAD_MAX)

struct weft_efa_memory {
	struct weft_endpoint *endpoint;
	struct weft_efa_device *devices[WEFT_EFA_RAILS_MAX];
	uint32_t rails;

	uint32_t sends;
	struct iovec buffers; /* The sends', and then the validity words. */
	struct ibv_mr *buffer_mrs[WEFT_EFA_RAILS_MAX];

	_Atomic uint64_t *words; /* A free one holds one more than the index of the next. */
	struct ibv_mr *word_mrs[WEFT_EFA_RAILS_MAX];
	uint32_t word_count, words_used, first_free_word;
	uint64_t last_value;

	struct weft_task registrar;
	struct weft_list to_register, to_deregister;
	size_t spent; /* The bytes that have been pinned or unpinned since that task last began. */
	/* Slices that something may be waiting for have been registered, or refused. */
	void (*registered)(struct weft_efa_memory *memory);

	struct weft_binding_cache kept; /* Of allocations: from weft_mem_alloc(), or on a GPU. */
	struct weft_alarm sweep;
	uint64_t exposed; /* How much of the IOVA range for regions has been handed out. */
	bool warned;
};

/* What memory is registered with to serve any of our own transfers. */
static inline unsigned weft_efa_any_access(const struct weft_efa_memory *memory)
{
	return IBV_ACCESS_LOCAL_WRITE |
	       (memory->devices[0]->abilities & WEFT_EFA_READS ? IBV_ACCESS_REMOTE_READ : 0);
}

/* Maps memory that no forked child gets. */
int weft_efa_map(size_t size, struct iovec *map);
/*
 * Registers @bytes with the IOVA @as. Returns -ENOMEM for a shortage, -EFAULT
 * if the kernel cannot pin them, and -EIO for any other refusal.
 */
int weft_efa_register(const struct weft_efa_device *device, struct iovec bytes, uint64_t as,
		      unsigned access, struct ibv_mr **out);
/* Logs the endpoint's first failure to register, and what follows from it. */
void weft_efa_warn_unregistered(struct weft_efa_memory *memory, const char *consequence);

/* Needs the second, which is harmless without buffers, even if it fails. */
int weft_efa_buffers_make(struct weft_efa_memory *memory, uint32_t sends);
void weft_efa_buffers_drop(struct weft_efa_memory *memory);

/* Returns false, with @validity empty, if every word is in use. */
bool weft_efa_validity_take(struct weft_efa_memory *memory, struct weft_efa_validity *validity);
/* No read that starts after this sees the value. Harmless on an empty @validity. */
void weft_efa_validity_drop(struct weft_efa_memory *memory, struct weft_efa_validity *validity);

#endif
