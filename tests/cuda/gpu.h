/* GPU buffers for tests, on whichever libcuda.so.1 the process finds: real, or the stand-in. */
#ifndef TESTS_CUDA_GPU_H
#define TESTS_CUDA_GPU_H

#include "access.h"
#include "driver/standin.h"
#include "load.h"

#define check_cuda(call, ...) check_ok(driver.call(__VA_ARGS__))

/* NULL on a real driver, and with TEST_AS_REAL set. */
extern const struct standin_controls *standin;

/* For before_open. At its exit the rank checks that weft has misused and leaked nothing. */
void use_gpu(struct rank *me);
/* The same, but rank 1 never loads the driver. */
void use_gpu_in_rank_0(struct rank *me);

#define GPU_TEST(name, ...) RANKS_TEST(name, .before_open = use_gpu, __VA_ARGS__)

/* These skip the test if it cannot run. */
void need_standin(void);
void need_peer_gpus(void);

bool on_shm(void);
bool nic_reaches_gpus(void);
/* What carries a large message from a GPU where no peer maps it. */
const char *unmapped_protocol(void);
bool driver_is_loaded(void);

/* No context is current between the helpers, so weft cannot lean on the application's. */
void enter_gpu(int gpu);
void leave_gpu(void);

/* On a real driver the first two do nothing, and the third does not wait. */
void allow_copies(int count);
void check_no_copy_is_pending(void);
/* Makes progress until the GPU has a copy to do. */
void await_pending_copy(struct rank *me);

enum memory {
	ON_GPU,
	ON_HOST,
	MAPPABLE,  /* From weft_mem_alloc(). */
	NO_HANDLE, /* Managed memory, which CUDA IPC cannot share. */
	ON_GPU_1,
	ON_GPU_2
};

struct buffer {
	char *at;
	size_t size;
	enum memory memory;
	uint32_t flag; /* WEFT_DEVICE or 0. */
};

/* Each has a blank guard byte behind it. */
struct buffer blank_buffer(enum memory memory, size_t size);
struct buffer patterned_buffer(enum memory memory, size_t size, uint64_t seed);
void free_buffer(struct buffer buffer);
struct buffer part_of(struct buffer buffer, size_t offset, size_t size);

/* A range that is only reserved, and blank memory from cuMemCreate() in it, on GPU 0. */
#define EXTENT (2 * MIB)
struct buffer reserve_extents(size_t count);
void map_extents(struct buffer range, size_t first, size_t count, bool exportable);
void unmap_extents(struct buffer range, size_t first, size_t count);
struct buffer mapped_extents(size_t count);
/* From the middle of the extent @first to the middle of @last. */
struct buffer across(struct buffer range, size_t first, size_t last);
/* The first @mapped are all that is mapped. */
void free_extents(struct buffer range, size_t mapped);

void fill_buffer(struct buffer buffer, uint64_t seed);
/* A copy on the host, to be freed. */
char *contents_of(struct buffer buffer);
bool holds_pattern(struct buffer buffer, uint64_t seed);
bool holds_blanks(struct buffer buffer);
/* The pattern, and the guard byte behind it. */
void check_whole(struct buffer buffer, uint64_t seed);

/* Cuts @buffer into uneven pieces, one of them empty. */
#define PIECES 5
void cut_up(struct buffer buffer, struct iovec pieces[PIECES]);

/* Post to or from me->other, and add the buffer's flag. */
void start_send(struct rank *me, struct op *op, struct weft_msg msg, struct buffer buffer);
void start_recv(struct rank *me, struct op *op, struct weft_msg msg, struct buffer buffer);
/* Rank 0 sends, and rank 1 receives. */
void start_transfer(struct rank *me, struct op *op, struct buffer buffer);
/*
 * Rank 0 sends the pattern @seed from its buffer, and rank 1 receives it into its own and checks
 * it. Returns the protocol.
 */
const char *transfer(struct rank *me, struct buffer buffer, uint64_t seed);

/* A second endpoint in this process. Each becomes the other's `other`. */
struct rank open_twin(struct rank *me, struct weft_reactor *reactor);

/* All ranks call these. Only the target's buffer is made, and it is blank. */
struct gpu_target {
	struct target base;
	struct buffer buffer;
};

struct gpu_target open_gpu_target(struct rank *me, enum memory memory,
				  struct weft_region_opts opts);
void close_gpu_target(struct rank *me, struct gpu_target *target);
void start_write(struct rank *me, struct op *op, const struct gpu_target *target,
		 struct weft_rma rma, struct buffer buffer);
void start_read(struct rank *me, struct op *op, const struct gpu_target *target,
		struct weft_rma rma, struct buffer buffer);

#endif
