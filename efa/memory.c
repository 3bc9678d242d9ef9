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

static int enrol(struct weft_efa_memory *memory, void *start, size_t length, unsigned access,
		 struct ibv_mr **out)
{
	struct rlimit limit;

	*out = ibv_reg_mr(memory->device->pd, start, length, access);
	if (*out)
		return 0;
	int code = errno;

	if (code == ENOMEM && !getrlimit(RLIMIT_MEMLOCK, &limit) && limit.rlim_cur != RLIM_INFINITY)
		return weft_fail(-ENOMEM,
				 "cannot register %zu bytes with %s: the memlock limit is %" PRIu64
				 " KiB (raise ulimit -l)",
				 length, weft_efa_device_name(memory->device),
				 (uint64_t)limit.rlim_cur / 1024);
	return weft_fail(code == ENOMEM ? -ENOMEM : -EIO, "cannot register %zu bytes with %s: %s",
			 length, weft_efa_device_name(memory->device), strerror(code));
}

static void warn_once(struct weft_efa_memory *memory, const char *consequence)
{
	if (!memory->warned)
		weft_log(memory->log, WEFT_LOG_WARN, "efa: %s, so %s", weft_error_text(),
			 consequence);
	memory->warned = true;
}

void weft_efa_memory_fini(struct weft_efa_memory *memory)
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

/* Peers may read the witnesses and not the packets, so the two are registered apart. */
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
	int err = enrol(memory, map, size, IBV_ACCESS_LOCAL_WRITE, &memory->buffers_mr);

	if (err)
		return err;
	memory->key = memory->buffers_mr->lkey;
	return memory->word_count ? enrol(memory, memory->buffers + size, memory->mapped - size,
					  IBV_ACCESS_REMOTE_READ, &memory->words_mr)
				  : 0;
}

int weft_efa_memory_init(struct weft_efa_memory *memory, struct weft_efa_device *device,
			 const struct weft_log *log, uint64_t seed)
{
	int err = 0;

	*memory = (struct weft_efa_memory){.device = device, .log = log, .last_value = seed};
	for (uint32_t sends = WEFT_EFA_SENDS_MAX; sends >= SENDS_MIN; sends /= 2) {
		memory->sends = sends;
		memory->receives = (uint32_t)weft_min(
			sends * (WEFT_EFA_RECEIVES_MAX / WEFT_EFA_SENDS_MAX), device->receives_max);
		if (sends > device->sends_max || sends + memory->receives > device->completions_max)
			continue;
		weft_efa_memory_fini(memory);
		bool short_before = err;

		err = make_buffers(memory);
		if (!err && short_before)
			warn_once(memory, "the endpoint has fewer packet buffers");
		if (err != -ENOMEM)
			return err;
	}
	return err ? err
		   : weft_fail(-ENOSPC, "%s: its queues are too short",
			       weft_efa_device_name(device));
}

void weft_efa_unpin(struct weft_efa_pins *pins)
{
	while (pins->count)
		ibv_dereg_mr(pins->registrations[--pins->count]);
}

int weft_efa_pin(struct weft_efa_memory *memory, struct weft_iov iov, size_t length,
		 unsigned access, struct weft_efa_pins *pins)
{
	struct iovec pieces[WEFT_IOV_MAX];
	size_t count = weft_iov_slice(iov, 0, length, pieces);

	for (pins->count = 0; pins->count < count; pins->count++) {
		struct iovec piece = pieces[pins->count];
		struct ibv_mr *mr;
		int err = enrol(memory, piece.iov_base, piece.iov_len, access, &mr);

		if (err) {
			weft_efa_unpin(pins);
			warn_once(memory, "large transfers are copied");
			return err;
		}
		pins->registrations[pins->count] = mr;
		pins->spans[pins->count] = (struct weft_efa_span){
			(uintptr_t)piece.iov_base, piece.iov_len,
			access & IBV_ACCESS_REMOTE_READ ? mr->rkey : mr->lkey};
	}
	return 0;
}

bool weft_efa_witness_take(struct weft_efa_memory *memory, struct weft_efa_witness *witness)
{
	_Atomic uint64_t *word;

	*witness = (struct weft_efa_witness){0};
	if (memory->first_free_word) {
		word = &memory->words[memory->first_free_word - 1];
		memory->first_free_word = (uint32_t)*word;
	} else if (memory->words_used < memory->word_count) {
		word = &memory->words[memory->words_used++];
	} else {
		return false;
	}
	witness->span =
		(struct weft_efa_span){(uintptr_t)word, sizeof(*word), memory->words_mr->rkey};
	*word = witness->value = ++memory->last_value | VALUE_MARK;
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

void weft_efa_witness_drop(struct weft_efa_memory *memory, struct weft_efa_witness *witness)
{
	if (!witness->span.length)
		return;
	size_t index = (witness->span.address - (uintptr_t)memory->words) / sizeof(uint64_t);

	memory->words[index] = memory->first_free_word;
	/* The device must see this before any later store to the memory that it stood for. */
	order_stores_for_device();
	memory->first_free_word = (uint32_t)index + 1;
	*witness = (struct weft_efa_witness){0};
}
