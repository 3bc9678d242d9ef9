/* Memory that the device may touch: packet buffers, users' buffers, and validity words. */
#ifndef WEFT_EFA_MEMORY_H
#define WEFT_EFA_MEMORY_H

#include "core/base/iov.h"
#include "efa/device.h"
#include "mem/bindings.h"

/* A packet's buffer takes whole cache lines. */
#define WEFT_EFA_BUFFER_SIZE ((WEFT_EFA_PACKET_MAX + 127) / 128 * 128)
#define WEFT_EFA_SENDS_MAX 256U

struct weft_efa_memory {
	struct weft_efa_device *device;
	struct weft_scheduler *scheduler;
	uint32_t sends, receives; /* The buffers of each kind, in that order. */
	char *buffers;
	uint32_t key;
	struct ibv_mr *buffers_mr;
	size_t mapped;

	_Atomic uint64_t *words; /* A free one holds one more than the index of the next. */
	struct ibv_mr *words_mr;
	uint32_t word_count, words_used, first_free_word;
	uint64_t last_value;

	struct weft_binding_cache kept; /* Memory from weft_mem_alloc() that is registered. */
	uint64_t exposed; /* How much of the IOVA range for regions has been handed out. */
	bool warned;
};

/* A user's buffers while they are registered. */
struct weft_efa_pins {
	size_t count;
	struct weft_efa_span spans[WEFT_IOV_MAX];
	struct {
		struct ibv_mr *own; /* For this transfer alone. At most one of these is set. */
		struct weft_cache_entry *kept;
		struct weft_efa_region *region;
	} holds[WEFT_IOV_MAX];
};

/* What memory is registered with to serve any of our own transfers. */
static inline unsigned weft_efa_any_access(const struct weft_efa_memory *memory)
{
	return IBV_ACCESS_LOCAL_WRITE |
	       (memory->device->abilities & WEFT_EFA_READS ? IBV_ACCESS_REMOTE_READ : 0);
}

/* efa/memory.c */

/* Takes fewer buffers if memory cannot be locked. Needs weft_efa_memory_fini() even if it fails. */
int weft_efa_memory_init(struct weft_efa_memory *memory, struct weft_efa_device *device,
			 struct weft_scheduler *scheduler, uint64_t seed);
void weft_efa_memory_fini(struct weft_efa_memory *memory);

/*
 * Registers @bytes with the IOVA @as. Returns -ENOMEM for a shortage, -EFAULT
 * if the kernel cannot pin them, and -EIO for any other refusal.
 */
int weft_efa_register(struct weft_efa_memory *memory, struct iovec bytes, uint64_t as,
		      unsigned access, struct ibv_mr **out);
/* Logs the endpoint's first failure to register, and what follows from it. */
void weft_efa_warn_unregistered(struct weft_efa_memory *memory, const char *consequence);

/* Returns false, with @validity empty, if every word is in use. */
bool weft_efa_validity_take(struct weft_efa_memory *memory, struct weft_efa_validity *validity);
/* No read that starts after this sees the value. Harmless on an empty @validity. */
void weft_efa_validity_drop(struct weft_efa_memory *memory, struct weft_efa_validity *validity);

/* efa/pins.c */

void weft_efa_pins_init(struct weft_efa_memory *memory);
/* As weft_efa_register(), but on a shortage it deregisters idle allocations and tries again. */
int weft_efa_register_evicting(struct weft_efa_memory *memory, struct iovec bytes, uint64_t as,
			       unsigned access, struct ibv_mr **out);

/*
 * Registers the first @length bytes; or none, if copying them costs less. With remote access the
 * spans get the key for peers. -EFAULT means a bad buffer, which the CPU must not touch either.
 * After any other failure nothing is registered, and the caller may copy.
 */
int weft_efa_pin(struct weft_efa_memory *memory, struct weft_iov iov, size_t length,
		 unsigned access, struct weft_efa_pins *pins);
void weft_efa_unpin(struct weft_efa_pins *pins);

/* efa/region.c */

/* Describes @bytes if they lie in a region. *@held, if it is set, is to be put afterwards. */
bool weft_efa_region_use(struct weft_efa_memory *memory, struct iovec bytes, unsigned access,
			 struct weft_efa_span *span, struct weft_efa_region **held);
void weft_efa_region_put(struct weft_efa_region *held);

#endif
