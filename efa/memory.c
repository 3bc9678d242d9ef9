#include "efa/memory.h"

#include <inttypes.h>
#include <sys/mman.h>
#include <sys/resource.h>
#include <unistd.h>

#include "reactor/fork.h"

/* Twice the packets of one segmented message. */
#define SENDS_MIN (2 * WEFT_EFA_EAGER_MAX / WEFT_EFA_PAYLOAD_MAX)
#define WORDS_PER_SEND 64
/* No index of a free word has this bit. */
#define VALUE_MARK (UINT64_C(1) << 63)

int weft_efa_register(struct weft_efa_memory *memory, struct iovec bytes, uint64_t as,
		      unsigned access, struct ibv_mr **out)
{
	size_t length = bytes.iov_len;
	struct rlimit limit;

	/* rdma-core would first hide all that is mapped in so wild a range from forked children. */
	if (!bytes.iov_base || length > memory->device->registration_max)
		return weft_fail(-EIO, "cannot register %zu bytes with %s: that is past its limit",
				 length, weft_efa_device_name(memory->device));
	*out = ibv_reg_mr_iova2(memory->device->pd, bytes.iov_base, length, as, access);
	if (*out)
		return 0;
	int code = errno;

	/* A limit of 0 gives EPERM. */
	if ((code == ENOMEM || code == EPERM) && !getrlimit(RLIMIT_MEMLOCK, &limit) &&
	    (code == EPERM ? !limit.rlim_cur : limit.rlim_cur != RLIM_INFINITY))
		return weft_fail(-ENOMEM,
				 "cannot register %zu bytes with %s: the memlock limit is %" PRIu64
				 " KiB (raise ulimit -l)",
				 length, weft_efa_device_name(memory->device),
				 (uint64_t)limit.rlim_cur / 1024);
	return weft_fail(code == ENOMEM || code == EFAULT ? -code : -EIO,
			 "cannot register %zu bytes with %s: %s", length,
			 weft_efa_device_name(memory->device), strerror(code));
}

void weft_efa_warn_unregistered(struct weft_efa_memory *memory, const char *consequence)
{
	if (!memory->warned)
		weft_log(&memory->scheduler->log, WEFT_LOG_WARN, "efa: %s, so %s",
			 weft_error_text(), consequence);
	memory->warned = true;
}

static void drop_buffers(struct weft_efa_memory *memory)
{
	if (memory->words_mr)
		ibv_dereg_mr(memory->words_mr);
	if (memory->buffers_mr)
		ibv_dereg_mr(memory->buffers_mr);
	if (memory->buffers)
		munmap(memory->buffers, memory->mapped);
	memory->words_mr = memory->buffers_mr = NULL;
	memory->buffers = NULL;
}

void weft_efa_memory_fini(struct weft_efa_memory *memory)
{
	if (!memory->device)
		return;
	weft_binding_cache_fini(&memory->kept);
	drop_buffers(memory);
	memory->device = NULL;
}

/* Peers may read the validity words and not the packets, so the two are registered apart. */
static int make_buffers(struct weft_efa_memory *memory)
{
	size_t size = weft_round_up((memory->sends + memory->receives) * WEFT_EFA_BUFFER_SIZE,
				    (size_t)sysconf(_SC_PAGESIZE));

	memory->word_count =
		memory->device->abilities & WEFT_EFA_READS ? memory->sends * WORDS_PER_SEND : 0;
	memory->mapped = size + memory->word_count * sizeof(uint64_t);
	weft_fork_lock();
	void *map = mmap(NULL, memory->mapped, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS,
			 -1, 0);

	if (map != MAP_FAILED)
		madvise(map, memory->mapped, MADV_DONTFORK);
	weft_fork_unlock();
	if (map == MAP_FAILED)
		return weft_fail_errno("mmap");
	memory->buffers = map;
	memory->words = (void *)(memory->buffers + size);
	int err = weft_efa_register(memory, (struct iovec){map, size}, (uintptr_t)map,
				    IBV_ACCESS_LOCAL_WRITE, &memory->buffers_mr);

	if (err)
		return err;
	memory->key = memory->buffers_mr->lkey;
	if (!memory->word_count)
		return 0;
	return weft_efa_register(
		memory, (struct iovec){memory->buffers + size, memory->mapped - size},
		(uintptr_t)memory->words, IBV_ACCESS_REMOTE_READ, &memory->words_mr);
}

int weft_efa_memory_init(struct weft_efa_memory *memory, struct weft_efa_device *device,
			 struct weft_scheduler *scheduler, uint64_t seed)
{
	int err = 0;

	*memory = (struct weft_efa_memory){
		.device = device, .scheduler = scheduler, .last_value = seed};
	weft_efa_pins_init(memory);
	for (uint32_t sends = WEFT_EFA_SENDS_MAX; sends >= SENDS_MIN; sends /= 2) {
		memory->sends = sends;
		memory->receives = (uint32_t)weft_min(
			sends * (WEFT_EFA_RECEIVES_MAX / WEFT_EFA_SENDS_MAX), device->receives_max);
		if (sends > device->sends_max || sends + memory->receives > device->completions_max)
			continue;
		drop_buffers(memory);
		bool short_before = err;

		err = make_buffers(memory);
		if (!err && short_before)
			weft_efa_warn_unregistered(memory, "the endpoint has fewer packet buffers");
		if (err != -ENOMEM)
			return err;
	}
	return err ? err
		   : weft_fail(-ENOSPC, "%s: its queues are too short",
			       weft_efa_device_name(device));
}

bool weft_efa_validity_take(struct weft_efa_memory *memory, struct weft_efa_validity *validity)
{
	_Atomic uint64_t *word;

	*validity = (struct weft_efa_validity){0};
	if (memory->first_free_word) {
		word = &memory->words[memory->first_free_word - 1];
		memory->first_free_word = (uint32_t)*word;
	} else if (memory->words_used < memory->word_count) {
		word = &memory->words[memory->words_used++];
	} else {
		return false;
	}
	validity->span =
		(struct weft_efa_span){(uintptr_t)word, sizeof(*word), memory->words_mr->rkey};
	*word = validity->value = ++memory->last_value | VALUE_MARK;
	return true;
}

static void order_stores_for_device(void)
{
#ifdef __aarch64__
	__asm__ volatile("dmb oshst" ::: "memory");
#else
	atomic_signal_fence(memory_order_seq_cst);
#endif
}

void weft_efa_validity_drop(struct weft_efa_memory *memory, struct weft_efa_validity *validity)
{
	if (!validity->span.length)
		return;
	size_t index = (validity->span.address - (uintptr_t)memory->words) / sizeof(uint64_t);

	memory->words[index] = memory->first_free_word;
	/* The device must see this before any later store to the memory that it stood for. */
	order_stores_for_device();
	memory->first_free_word = (uint32_t)index + 1;
	*validity = (struct weft_efa_validity){0};
}
