#include "efa/memory.h"

#include <inttypes.h>
#include <sys/mman.h>
#include <sys/resource.h>
#include <unistd.h>

#include "reactor/fork.h"

#define WORDS_PER_SEND 64
/* No index of a free word has this bit. */
#define VALUE_MARK (UINT64_C(1) << 63)

int weft_efa_map(size_t size, struct iovec *map)
{
	weft_fork_lock();
	void *start = mmap(NULL, size, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);

	if (start != MAP_FAILED)
		madvise(start, size, MADV_DONTFORK);
	weft_fork_unlock();
	if (start == MAP_FAILED)
		return weft_fail_errno("mmap");
	*map = (struct iovec){start, size};
	return 0;
}

int weft_efa_register(const struct weft_efa_device *device, struct iovec bytes, uint64_t as,
		      unsigned access, struct ibv_mr **out)
{
	size_t length = bytes.iov_len;
	struct rlimit limit;

	/* rdma-core would first hide all that is mapped in so wild a range from forked children. */
	if (!bytes.iov_base || length > device->registration_max)
		return weft_fail(-EIO, "cannot register %zu bytes with %s: that is past its limit",
				 length, weft_efa_device_name(device));
	*out = weft_verbs.ibv_reg_mr_iova2(device->pd, bytes.iov_base, length, as, access);
	if (*out)
		return 0;
	int code = errno;

	/* A limit of 0 gives EPERM. */
	if ((code == ENOMEM || code == EPERM) && !getrlimit(RLIMIT_MEMLOCK, &limit) &&
	    (code == EPERM ? !limit.rlim_cur : limit.rlim_cur != RLIM_INFINITY))
		return weft_fail(-ENOMEM,
				 "cannot register %zu bytes with %s: the memlock limit is %" PRIu64
				 " KiB (raise ulimit -l)",
				 length, weft_efa_device_name(device),
				 (uint64_t)limit.rlim_cur / 1024);
	return weft_fail(code == ENOMEM || code == EFAULT ? -code : -EIO,
			 "cannot register %zu bytes with %s: %s%s", length,
			 weft_efa_device_name(device), strerror(code),
			 code == ENOMEM ? " (a device holds only so many pages; use huge ones)"
					: "");
}

void weft_efa_warn_unregistered(struct weft_efa_memory *memory, const char *consequence)
{
	if (!memory->warned)
		weft_log(&memory->endpoint->scheduler->log, WEFT_LOG_WARN, "efa: %s, so %s",
			 weft_error_text(), consequence);
	memory->warned = true;
}

/* Peers may read the validity words and not the packets, so the two are registered apart. */
int weft_efa_buffers_make(struct weft_efa_memory *memory, uint32_t sends)
{
	size_t size = weft_round_up(sends * WEFT_EFA_BUFFER_SIZE, (size_t)sysconf(_SC_PAGESIZE));

	memory->sends = sends;
	memory->word_count =
		memory->devices[0]->abilities & WEFT_EFA_READS ? sends * WORDS_PER_SEND : 0;
	int err = weft_efa_map(size + memory->word_count * sizeof(uint64_t), &memory->buffers);

	if (err)
		return err;
	struct iovec packets = {memory->buffers.iov_base, size};
	struct iovec words = {(char *)packets.iov_base + size, memory->buffers.iov_len - size};

	memory->words = words.iov_base;
	for (uint32_t rail = 0; !err && rail < memory->rails; rail++) {
		err = weft_efa_register(memory->devices[rail], packets, (uintptr_t)packets.iov_base,
					IBV_ACCESS_LOCAL_WRITE, &memory->buffer_mrs[rail]);
		if (!err && words.iov_len)
			err = weft_efa_register(memory->devices[rail], words,
						(uintptr_t)words.iov_base, IBV_ACCESS_REMOTE_READ,
						&memory->word_mrs[rail]);
	}
	return err;
}

void weft_efa_buffers_drop(struct weft_efa_memory *memory)
{
	for (uint32_t rail = 0; rail < memory->rails; rail++) {
		if (memory->word_mrs[rail])
			weft_verbs.ibv_dereg_mr(memory->word_mrs[rail]);
		if (memory->buffer_mrs[rail])
			weft_verbs.ibv_dereg_mr(memory->buffer_mrs[rail]);
		memory->word_mrs[rail] = memory->buffer_mrs[rail] = NULL;
	}
	if (memory->buffers.iov_base)
		munmap(memory->buffers.iov_base, memory->buffers.iov_len);
	memory->buffers = (struct iovec){0};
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
	validity->address = (uintptr_t)word;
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
	if (!validity->address)
		return;
	size_t index = (validity->address - (uintptr_t)memory->words) / sizeof(uint64_t);

	memory->words[index] = memory->first_free_word;
	/* The device must see this before any later store to the memory that it stood for. */
	order_stores_for_device();
	memory->first_free_word = (uint32_t)index + 1;
	*validity = (struct weft_efa_validity){0};
}
