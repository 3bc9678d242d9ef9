/* GPU memory, for which a memfd stands in. */
#include <sys/mman.h>
#include <sys/resource.h>

#include "rig.h"

#define GPU_SIZE MIB
#define GPU_PAGE (64 * KIB)
/* Where the dmabuf starts in its file. */
#define POSITION (2 * GPU_PAGE)
#define READABLE (IBV_ACCESS_LOCAL_WRITE | IBV_ACCESS_REMOTE_READ)
/* A little less than the time for which a write stays invisible. */
#define UNFLUSHED_TIME (900 * MS)

struct gpu {
	int fd;
	uint8_t *bytes; /* as the GPU sees them */
	struct ibv_mr *mr;
};

static struct gpu make_gpu(void)
{
	struct gpu gpu = {memfd_create("gpu", MFD_CLOEXEC)};

	check_ok(ftruncate(gpu.fd, POSITION + GPU_SIZE));
	check_equal(lseek(gpu.fd, POSITION, SEEK_SET), POSITION);
	gpu.bytes = mmap(NULL, GPU_SIZE, PROT_READ | PROT_WRITE, MAP_SHARED, gpu.fd, POSITION);
	check(gpu.bytes != MAP_FAILED);
	return gpu;
}

/* The device knows it by the addresses of the side's own memory, so only the keys tell them apart.
 */
static struct gpu register_gpu(struct side *me, struct gpu gpu)
{
	size_t offset = (uintptr_t)me->memory % (size_t)getpagesize();
	int access = READABLE | (me->limits.device_caps & CAPS_WRITE ? IBV_ACCESS_REMOTE_WRITE : 0);

	check(gpu.mr = ibv_reg_dmabuf_mr(me->pd, offset, GPU_SIZE - offset, (uintptr_t)me->memory,
					 gpu.fd, access));
	gpu.bytes += offset;
	return gpu;
}

static void show_gpu(struct side *me, struct gpu gpu)
{
	me->own.rkey = gpu.mr->rkey;
	swap_cards(me);
}

PAIR_TEST(a_dmabuf_is_read_and_written_after_its_descriptor_is_closed, .first.settings = "HOST=40",
	  .second.settings = "HOST=41")
{
	struct gpu gpu = register_gpu(me, make_gpu());
	const size_t size = 300001;

	check_ok(close(gpu.fd));
	if (me->id == 1) {
		fill_pattern(gpu.bytes + 5, size, 1);
		/* Before the send: each retry after an RNR would read the GPU, and count, again. */
		post_receive(me, 1, 0, 100);
	}
	show_gpu(me, gpu);
	if (me->id == 0) {
		check_ok(status_of(me, READ(0, 5, size, .lkey = gpu.mr->lkey)));
		check(has_pattern(gpu.bytes + 5, size, 1) && is_blank(me->memory, MEMORY_SIZE));
		check_equal(status_of(me, READ(.length = GPU_SIZE + 1)), BAD_RKEY);
		check_ok(status_of(me, SEND(0, 5, 100, .lkey = gpu.mr->lkey)));
		check_equal(weft_efasim_count("gpu-bytes:40:0"), size + 100);
		check_equal(weft_efasim_count("gpu-bytes:41:0"), size);
		check_equal(weft_efasim_count("dmabuf-registrations:40:0"), 1);
	} else {
		check_equal(await(me).length, 100);
		check(has_pattern(me->memory, 100, 1));
	}
	meet(me);
	check_ok(ibv_dereg_mr(gpu.mr));
}

PAIR_TEST(a_dmabuf_must_be_a_file_that_holds_the_range, .second.settings = "WITHOUT=dmabuf")
{
	struct gpu gpu = make_gpu();

	if (me->id == 1) {
		check_fails(ibv_reg_dmabuf_mr(me->pd, 0, 8, 0, gpu.fd, 0), EOPNOTSUPP);
		return;
	}
	check_fails(ibv_reg_dmabuf_mr(me->pd, 0, 8, 0, -1, 0), EBADF);
	check_fails(ibv_reg_dmabuf_mr(me->pd, 0, 8, 0, me->line, 0), EINVAL);
	check_fails(ibv_reg_dmabuf_mr(me->pd, 0, 8, 1, gpu.fd, 0), EINVAL);
	check_fails(ibv_reg_dmabuf_mr(me->pd, 1, GPU_SIZE, 1, gpu.fd, 0), EINVAL);
	check_ok(ibv_dereg_mr(ibv_reg_dmabuf_mr(me->pd, 0, GPU_SIZE, 0, gpu.fd, 0)));
}

PAIR_TEST(gpu_pages_are_large_and_not_locked_memory)
{
	struct gpu gpu = make_gpu();
	struct ibv_context *context;
	struct ibv_pd *pd;

	set_variables("MAX_PAGES=2");
	check_ok(setrlimit(RLIMIT_MEMLOCK, &(struct rlimit){0, 0}));
	check((context = open_device(1)) && (pd = ibv_alloc_pd(context)));
	check_fails(ibv_reg_dmabuf_mr(pd, 1, 2 * GPU_PAGE, 1, gpu.fd, 0), ENOMEM);
	check_ok(ibv_dereg_mr(ibv_reg_dmabuf_mr(pd, 0, 2 * GPU_PAGE, 0, gpu.fd, 0)));
}

/* A slow run may see the bytes that have waited their time. */
static void check_invisible(struct gpu gpu, uint64_t start)
{
	check(!has_pattern(gpu.bytes, 100, 1) || clock_ns() - start > UNFLUSHED_TIME);
}

/* Reads @length bytes of @gpu into host memory, by a QP of its own on @device. */
static void read_back(struct gpu gpu, int device, size_t length)
{
	struct side loop = {0};

	open_side(&loop, (struct shape){.device = device});
	gpu = register_gpu(&loop, gpu);
	loop.other = loop.own;
	loop.other.rkey = gpu.mr->rkey;
	check(loop.ah = make_ah(loop.pd, loop.own.gid));
	check_ok(status_of(&loop, READ(.length = length)));
}

/* Returns when it began. */
static uint64_t read_into(struct side *me, struct gpu gpu)
{
	uint64_t start = clock_ns();

	fill_pattern(me->memory, 100, 1);
	meet(me);
	check_ok(status_of(me, READ(.length = 100, .lkey = gpu.mr->lkey)));
	meet(me);
	return start;
}

PAIR_TEST(a_gpu_sees_a_read_land_once_that_device_has_read_from_it, .first.settings = "LAYOUT=p4d",
	  .second.settings = "GPU_FLUSH=1 PART_ID=0xefa0")
{
	struct gpu gpu = register_gpu(me, make_gpu());
	uint64_t start = read_into(me, gpu);

	check_invisible(gpu, start);
	read_back(gpu, 1, 1);
	read_back(gpu, 0, 0);
	check_invisible(gpu, start);
	read_back(gpu, 0, 1);
	check(has_pattern(gpu.bytes, 100, 1));
	check_ok(ibv_dereg_mr(gpu.mr));
}

PAIR_TEST(an_incoming_write_needs_the_flush_too, BOTH("GPU_FLUSH=1"), .need = NEEDS_WRITE)
{
	struct gpu gpu = register_gpu(me, make_gpu());
	uint64_t start = clock_ns();

	show_gpu(me, gpu);
	fill_pattern(me->memory, 100, 1);
	check_ok(status_of(me, WRITE(.length = 100)));
	meet(me);
	check_invisible(gpu, start);
	read_back(gpu, 0, 1);
	check(has_pattern(gpu.bytes, 100, 1));
	check_ok(ibv_dereg_mr(gpu.mr));
}

PAIR_TEST(unflushed_bytes_appear_in_time_or_when_their_device_fails, BOTH("GPU_FLUSH=1"))
{
	struct gpu gpu = register_gpu(me, make_gpu());

	read_into(me, gpu);
	if (me->id == 0) {
		check_ok(weft_efasim_fail_device(1, 0));
		check(has_pattern(gpu.bytes, 100, 1));
	}
	while (!has_pattern(gpu.bytes, 100, 1))
		usleep(1000);
	check_ok(ibv_dereg_mr(gpu.mr));
}

PAIR_TEST(unflushed_bytes_never_land_over_those_of_a_later_write, BOTH("GPU_FLUSH=1"))
{
	struct gpu gpu = register_gpu(me, make_gpu()), again = gpu;
	struct side loop = {0};

	read_into(me, gpu);
	open_side(&loop, (struct shape){.device = 1});
	again = register_gpu(&loop, again);
	loop.other = loop.own;
	check(loop.ah = make_ah(loop.pd, loop.own.gid));
	fill_pattern(loop.memory, 100, 2);
	check_ok(status_of(&loop, READ(.length = 100, .lkey = again.mr->lkey)));
	check_ok(ibv_dereg_mr(again.mr));
	check_ok(ibv_dereg_mr(gpu.mr));
	check(has_pattern(gpu.bytes, 100, 2));
}
