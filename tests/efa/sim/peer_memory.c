/* The stand-in CUDA driver's memory, registered by its pointer. */
#include "rig.h"

#define SIZE 100001
#define READABLE (IBV_ACCESS_LOCAL_WRITE | IBV_ACCESS_REMOTE_READ)

/* Calls a function of the driver. Each argument here is as wide as a pointer. */
static void cuda(const char *name, uintptr_t first, uintptr_t second, uintptr_t third)
{
	void *driver = dlopen("libcuda.so.1", RTLD_NOW);
	int (*function)(uintptr_t, uintptr_t, uintptr_t);

	check(driver && (function = dlsym(driver, name)));
	check_ok(function(first, second, third));
}

static uint8_t *allocate_on_gpu(void)
{
	uint8_t *memory = NULL;
	uintptr_t context = 0;

	cuda("cuInit", 0, 0, 0);
	cuda("cuDevicePrimaryCtxRetain", (uintptr_t)&context, 0, 0);
	cuda("cuCtxPushCurrent_v2", context, 0, 0);
	cuda("cuMemAlloc_v2", (uintptr_t)&memory, MIB, 0);
	return memory;
}

PAIR_TEST(a_device_pointer_is_registered_as_peer_memory)
{
	uint8_t *gpu = allocate_on_gpu() + 12345;
	struct ibv_mr *mr = ibv_reg_mr(me->pd, gpu, SIZE, READABLE);
	uint8_t *host = me->memory;

	check(mr);
	fill_pattern(host, SIZE, (uint64_t)me->id);
	cuda("cuMemcpyHtoD_v2", (uintptr_t)gpu, (uintptr_t)host, SIZE);
	me->own.rkey = mr->rkey;
	me->own.address = (uintptr_t)gpu;
	swap_cards(me);
	me->memory = gpu;
	if (me->id == 0)
		check_ok(status_of(me, READ(.length = SIZE, .lkey = mr->lkey)));
	me->memory = host;
	meet(me);
	cuda("cuMemcpyDtoH_v2", (uintptr_t)host, (uintptr_t)gpu, SIZE);
	check(has_pattern(host, SIZE, 1));
	check_ok(ibv_dereg_mr(mr));
	check_ok(ibv_dereg_mr(ibv_reg_mr(me->pd, host, SIZE, READABLE)));
	check_equal(weft_efasim_count("peer-registrations"), 2);
	check_equal(weft_efasim_count("gpu-bytes"), 2 * SIZE);
}

PAIR_TEST(without_peer_memory_a_device_pointer_is_a_bad_address, BOTH("WITHOUT=peer-memory"))
{
	check_fails(ibv_reg_mr(me->pd, allocate_on_gpu(), SIZE, READABLE), EFAULT);
}
