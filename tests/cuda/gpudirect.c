/* What the EFA transport asks of a GPU. No public call shows these alone. */
#include <dlfcn.h>
#include <fcntl.h>

#include "gpu.h"
#include "mem/gpudirect.h"
#include "mem/kind.h"
#include "reactor/fork.h"

static void ask_before_cuda_is_in_use(struct rank *me)
{
	check_equal(weft_gpu_current(), -1);
	check(!driver_is_loaded());
	check(dlopen(DRIVER_LIBRARY, RTLD_NOW));
	check_equal(weft_gpu_current(), -1);
	use_gpu(me);
}

RANKS_TEST(the_current_gpu_is_the_applications_and_asking_loads_no_driver, .ranks = 1,
	   .before_open = ask_before_cuda_is_in_use)
{
	(void)me;
	check_equal(weft_gpu_current(), -1);
	check_equal(standin->counts().contexts, 0);
	enter_gpu(1);
	check_equal(weft_gpu_current(), 1);
	leave_gpu();
}

static void use_two_gpus(struct rank *me)
{
	setenv("STANDIN_PCI", "0000:53:00.0,0001:CA:1f.0", 1);
	use_gpu(me);
}

RANKS_TEST(a_pci_address_is_written_as_in_sysfs_and_needs_no_context, .ranks = 1,
	   .before_open = use_two_gpus)
{
	char address[WEFT_PCI_ADDRESS_SIZE];

	(void)me;
	check_ok(weft_gpu_pci_address(1, address));
	check_text(address, "0001:ca:1f.0");
	check_refused(weft_gpu_pci_address(2, address), -ENODEV, "no GPU 2");
	check_equal(standin->counts().contexts, 0);
}

static struct buffer located(size_t size, uint64_t seed)
{
	struct buffer buffer = patterned_buffer(ON_GPU, size, seed);
	struct weft_allocation found;

	check_ok(weft_cuda_kind.locate(buffer.at, size, &found));
	return buffer;
}

static void check_dmabuf(size_t size)
{
	struct buffer buffer = located(size, 1);
	int fd = weft_gpu_open_dmabuf(0, buffer.at, size);
	char *bytes = blank(size);

	check(fd >= 0 && fcntl(fd, F_GETFD) == FD_CLOEXEC);
	free_buffer(buffer);
	free_buffer(located(size, 2));
	check(lseek(fd, (off_t)((uintptr_t)buffer.at % (size_t)getpagesize()), SEEK_CUR) >= 0);
	check_equal(read(fd, bytes, size), size);
	check(has_pattern(bytes, size, 1));
	weft_fd_close(&fd);
	free(bytes);
}

GPU_TEST(a_dmabuf_starts_at_the_buffers_page_with_or_without_the_pcie_flag, .ranks = 1)
{
	(void)me;
	check_dmabuf(5000);
	setenv("STANDIN_COMPUTE", "10", 1);
	check_dmabuf(MIB + 1);
	check_equal(standin->counts().dmabufs, 2);
}

static struct weft_allocation allocation_of(struct buffer buffer)
{
	struct weft_allocation found;

	check_ok(weft_cuda_kind.locate(buffer.at, buffer.size, &found));
	check(found.base <= buffer.at && buffer.at + buffer.size <= found.base + found.size);
	return found;
}

static bool lives(struct weft_allocation allocation)
{
	return weft_cuda_kind.lives((uintptr_t)allocation.base, allocation.generation);
}

GPU_TEST(a_range_of_extents_keeps_its_generation_until_one_of_them_changes, .ranks = 1)
{
	struct buffer range = reserve_extents(8);

	(void)me;
	map_extents(range, 0, 4, true);
	struct weft_allocation narrow = allocation_of(across(range, 1, 1));
	struct weft_allocation wide = allocation_of(across(range, 1, 3));

	map_extents(range, 4, 1, true);
	check(wide.base == range.at + EXTENT && wide.size == 3 * EXTENT);
	check_equal(allocation_of(across(range, 1, 1)).generation, wide.generation);
	check(lives(narrow) && lives(wide));
	unmap_extents(range, 2, 1);
	check(lives(narrow) && !lives(wide));
	check_equal(allocation_of(across(range, 1, 1)).size, EXTENT);
	map_extents(range, 2, 1, true);
	check(!lives(wide) && allocation_of(across(range, 1, 3)).generation != wide.generation);
	free_extents(range, 5);
	check(!lives(narrow));
}

GPU_TEST(a_dmabuf_spans_extents_and_follows_a_replaced_one, .ranks = 1)
{
	struct buffer range = mapped_extents(3);
	char *bytes = blank(range.size);

	(void)me;
	for (uint64_t seed = 0; seed < 2; seed++) {
		fill_buffer(range, seed);
		int fd = weft_gpu_open_dmabuf(0, allocation_of(range).base, range.size);

		weft_gpu_make_copies_synchronous(0, range.at);
		check_equal(read(fd, bytes, range.size), range.size);
		check(has_pattern(bytes, range.size, seed));
		weft_fd_close(&fd);
		unmap_extents(range, 1, 1);
		map_extents(range, 1, 1, true);
	}
	free(bytes);
	free_extents(range, 3);
}

GPU_TEST(a_refused_dmabuf_names_the_remedy, .ranks = 1)
{
	struct buffer buffer = located(MIB, 1);

	(void)me;
	standin->inject(STANDIN_DMABUF_EXPORT, 2);
	check_refused(weft_gpu_open_dmabuf(0, buffer.at, MIB), -EIO, "CUDA_ERROR_OUT_OF_MEMORY");
	setenv("STANDIN_DMABUF", "0", 1);
	check_refused(weft_gpu_open_dmabuf(0, buffer.at, MIB), -EOPNOTSUPP, "open kernel driver");
	free_buffer(buffer);
}

GPU_TEST(copies_are_made_synchronous_and_gpus_before_hopper_are_flushed, .ranks = 1)
{
	struct buffer buffer = located(MIB, 1);

	(void)me;
	weft_gpu_make_copies_synchronous(0, buffer.at);
	check_equal(standin->counts().synchronous, 1);
	check(!weft_gpu_needs_flush(0));
	setenv("STANDIN_COMPUTE", "8", 1);
	check(weft_gpu_needs_flush(0));
	free_buffer(buffer);
}
