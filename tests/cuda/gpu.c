#include "gpu.h"

#include <dlfcn.h>

const struct standin_controls *standin;

static void check_the_books(void)
{
	struct standin_counts counts = standin->counts();

	check_equal(counts.misuses, 0);
	check_equal(counts.streams, 0);
	check_equal(counts.events, 0);
	check_equal(counts.pinned, 0);
	check_equal(counts.imports, 0);
	check_equal(counts.reservations, 0);
	check_equal(counts.references, 0);
}

void use_gpu(struct rank *me)
{
	const char *refusal = load_driver();
	const struct standin_controls *controls =
		refusal ? NULL : dlsym(driver.library, STANDIN_SYMBOL);

	if (refusal)
		test_fail(__FILE__, __LINE__, "there is no GPU: %s", refusal);
	open_heap(me);
	standin = getenv("TEST_AS_REAL") ? NULL : controls;
	/* A real driver opens descriptors whenever it likes. */
	me->keeps_descriptors = !standin;
	if (standin)
		check_ok(atexit(check_the_books));
}

void use_gpu_in_rank_0(struct rank *me)
{
	if (!me->id)
		use_gpu(me);
}

bool driver_is_loaded(void)
{
	return dlopen(DRIVER_LIBRARY, RTLD_NOW | RTLD_NOLOAD);
}

bool on_shm(void)
{
	return !strcmp(profile()->transport, "shm");
}

bool nic_reaches_gpus(void)
{
	return !strcmp(protocol_for(LARGE), "efa-read") && !getenv("EFASIM_WITHOUT");
}

const char *unmapped_protocol(void)
{
	return nic_reaches_gpus() ? "efa-read" : "staged";
}

void need_standin(void)
{
	if (!standin)
		skip_ranks("it needs the stand-in driver's faults or counts");
}

void need_peer_gpus(void)
{
	int count, peers = 0;

	check_cuda(cuDeviceGetCount, &count);
	if (count > 1)
		check_cuda(cuDeviceCanAccessPeer, &peers, 1, 0);
	if (!peers)
		skip_ranks("it needs two GPUs that reach each other's memory");
}

void enter_gpu(int gpu)
{
	CUcontext context;

	check_cuda(cuDevicePrimaryCtxRetain, &context, gpu);
	check_cuda(cuCtxPushCurrent, context);
}

void leave_gpu(void)
{
	CUcontext context;

	check_cuda(cuCtxPopCurrent, &context);
	check_cuda(cuCtxGetCurrent, &context);
	check(!context);
}

void allow_copies(int count)
{
	if (standin)
		standin->allow(count);
}

void check_no_copy_is_pending(void)
{
	if (standin)
		check_equal(standin->counts().pending, 0);
}

void await_pending_copy(struct rank *me)
{
	while (standin && !standin->counts().pending)
		pump(me, 1);
}

static void enter_gpu_of(struct buffer buffer)
{
	enter_gpu(buffer.memory < ON_GPU_1 ? 0 : 1 + (int)buffer.memory - ON_GPU_1);
}

/* Takes over @bytes. */
static void store(struct buffer buffer, void *bytes)
{
	if (buffer.flag && buffer.size) {
		enter_gpu_of(buffer);
		check_cuda(cuMemcpyHtoD, (uintptr_t)buffer.at, bytes, buffer.size);
		/* The copy may only have been staged. This waits for no stream of weft's. */
		check_cuda(cuStreamSynchronize, NULL);
		leave_gpu();
	} else if (buffer.size) {
		memcpy(buffer.at, bytes, buffer.size);
	}
	free(bytes);
}

static struct buffer make_buffer(enum memory memory, size_t size, void *bytes)
{
	struct buffer buffer = {.size = size, .memory = memory};
	CUdeviceptr address;

	if (memory == ON_HOST) {
		buffer.at = bytes;
		return buffer;
	}
	if (memory == MAPPABLE) {
		check_ok(weft_mem_alloc(size + 1, (void **)&buffer.at));
	} else {
		enter_gpu_of(buffer);
		if (memory == NO_HANDLE)
			check_cuda(cuMemAllocManaged, &address, size + 1, CU_MEM_ATTACH_GLOBAL);
		else
			check_cuda(cuMemAlloc, &address, size + 1);
		leave_gpu();
		buffer.at = (char *)(uintptr_t)address; // NOLINT(performance-no-int-to-ptr)
		buffer.flag = WEFT_DEVICE;
	}
	store(part_of(buffer, 0, size + 1), bytes);
	return buffer;
}

struct buffer blank_buffer(enum memory memory, size_t size)
{
	return make_buffer(memory, size, blank(size));
}

struct buffer patterned_buffer(enum memory memory, size_t size, uint64_t seed)
{
	return make_buffer(memory, size, patterned(size, seed));
}

void free_buffer(struct buffer buffer)
{
	if (buffer.flag) {
		enter_gpu_of(buffer);
		check_cuda(cuMemFree, (uintptr_t)buffer.at);
		leave_gpu();
	} else if (buffer.memory == MAPPABLE) {
		check_ok(weft_mem_free(buffer.at));
	} else {
		free(buffer.at);
	}
}

struct buffer reserve_extents(size_t count)
{
	CUdeviceptr address;

	check_cuda(cuMemAddressReserve, &address, count * EXTENT, 0, 0, 0);
	// NOLINTNEXTLINE(performance-no-int-to-ptr)
	return (struct buffer){(char *)(uintptr_t)address, count * EXTENT, ON_GPU, WEFT_DEVICE};
}

void map_extents(struct buffer range, size_t first, size_t count, bool exportable)
{
	CUmemAllocationProp properties = {
		.type = CU_MEM_ALLOCATION_TYPE_PINNED,
		.requestedHandleTypes = exportable ? CU_MEM_HANDLE_TYPE_POSIX_FILE_DESCRIPTOR : 0,
		.location = {CU_MEM_LOCATION_TYPE_DEVICE, 0},
		.allocFlags.gpuDirectRDMACapable = 1};
	CUmemAccessDesc access = {properties.location, CU_MEM_ACCESS_FLAGS_PROT_READWRITE};

	enter_gpu(0);
	for (size_t i = first; i < first + count; i++) {
		CUdeviceptr address = (uintptr_t)range.at + i * EXTENT;
		CUmemGenericAllocationHandle physical;

		check_cuda(cuMemCreate, &physical, EXTENT, &properties, 0);
		check_cuda(cuMemMap, address, EXTENT, 0, physical, 0);
		check_cuda(cuMemRelease, physical);
		check_cuda(cuMemSetAccess, address, EXTENT, &access, 1);
	}
	leave_gpu();
	store(part_of(range, first * EXTENT, count * EXTENT), blank(count * EXTENT));
}

void unmap_extents(struct buffer range, size_t first, size_t count)
{
	for (size_t i = first; i < first + count; i++)
		check_cuda(cuMemUnmap, (uintptr_t)range.at + i * EXTENT, EXTENT);
}

struct buffer mapped_extents(size_t count)
{
	struct buffer range = reserve_extents(count);

	map_extents(range, 0, count, true);
	return range;
}

struct buffer across(struct buffer range, size_t first, size_t last)
{
	return part_of(range, first * EXTENT + MIB - 1, (last - first) * EXTENT + 100 * KIB);
}

void free_extents(struct buffer range, size_t mapped)
{
	unmap_extents(range, 0, mapped);
	check_cuda(cuMemAddressFree, (uintptr_t)range.at, range.size);
}

struct buffer part_of(struct buffer buffer, size_t offset, size_t size)
{
	buffer.at += offset;
	buffer.size = size;
	return buffer;
}

void fill_buffer(struct buffer buffer, uint64_t seed)
{
	store(buffer, patterned(buffer.size, seed));
}

char *contents_of(struct buffer buffer)
{
	char *bytes = malloc(buffer.size + 1);

	check(bytes);
	if (!buffer.flag || !buffer.size)
		return memcpy(bytes, buffer.at, buffer.size);
	enter_gpu_of(buffer);
	check_cuda(cuMemcpyDtoH, bytes, (uintptr_t)buffer.at, buffer.size);
	leave_gpu();
	return bytes;
}

bool holds_pattern(struct buffer buffer, uint64_t seed)
{
	char *bytes = contents_of(buffer);
	bool holds = has_pattern(bytes, buffer.size, seed);

	free(bytes);
	return holds;
}

bool holds_blanks(struct buffer buffer)
{
	char *bytes = contents_of(buffer);
	bool holds = is_blank(bytes, buffer.size);

	free(bytes);
	return holds;
}

void check_whole(struct buffer buffer, uint64_t seed)
{
	if (!holds_pattern(buffer, seed) || !holds_blanks(part_of(buffer, buffer.size, 1)))
		test_fail(__FILE__, __LINE__, "%zu bytes in memory of kind %d are not pattern %llu",
			  buffer.size, buffer.memory, (unsigned long long)seed);
}

void cut_up(struct buffer buffer, struct iovec pieces[PIECES])
{
	size_t cuts[PIECES + 1] = {
		0, 0, buffer.size / 101, buffer.size / 100, buffer.size / 3, buffer.size};

	for (int i = 0; i < PIECES; i++)
		pieces[i] = (struct iovec){buffer.at + cuts[i], cuts[i + 1] - cuts[i]};
}

void start_send(struct rank *me, struct op *op, struct weft_msg msg, struct buffer buffer)
{
	msg.peer = me->other;
	msg.flags |= buffer.flag;
	post_send(me, op, msg, buffer.at, buffer.size);
}

void start_recv(struct rank *me, struct op *op, struct weft_msg msg, struct buffer buffer)
{
	msg.peer = me->other;
	msg.flags |= buffer.flag;
	post_recv(me, op, msg, buffer.at, buffer.size);
}

void start_transfer(struct rank *me, struct op *op, struct buffer buffer)
{
	(me->id ? start_recv : start_send)(me, op, (struct weft_msg){0}, buffer);
}

const char *transfer(struct rank *me, struct buffer buffer, uint64_t seed)
{
	struct op op;

	if (me->id) {
		start_recv(me, &op, (struct weft_msg){.tag = seed}, buffer);
	} else {
		fill_buffer(buffer, seed);
		start_send(me, &op, (struct weft_msg){.tag = seed}, buffer);
	}
	check_ok(await(me, &op));
	check_equal(op.done.length, buffer.size);
	check(op.done.buffer == buffer.at && holds_pattern(buffer, seed));
	return op.done.protocol;
}

struct gpu_target open_gpu_target(struct rank *me, enum memory memory, struct weft_region_opts opts)
{
	struct gpu_target target = {0};

	if (is_target(me)) {
		target.buffer = blank_buffer(memory, opts.length);
		opts.start = target.buffer.at;
		opts.flags |= target.buffer.flag ? WEFT_REGION_DEVICE : 0;
	}
	if (!(opts.flags & READ_WRITE))
		opts.flags |= READ_WRITE;
	target.base = open_target(me, opts);
	return target;
}

void close_gpu_target(struct rank *me, struct gpu_target *target)
{
	close_target(me, &target->base);
	if (is_target(me))
		free_buffer(target->buffer);
}

void start_write(struct rank *me, struct op *op, const struct gpu_target *target,
		 struct weft_rma rma, struct buffer buffer)
{
	rma.flags |= buffer.flag;
	post_write(me, op, &target->base, rma, buffer.at, buffer.size);
}

void start_read(struct rank *me, struct op *op, const struct gpu_target *target,
		struct weft_rma rma, struct buffer buffer)
{
	rma.flags |= buffer.flag;
	post_read(me, op, &target->base, rma, buffer.at, buffer.size);
}

struct rank open_twin(struct rank *me, struct weft_reactor *reactor)
{
	struct rank twin = {.reactor = reactor};
	struct weft_address address;

	check_ok(weft_endpoint_open(reactor, &(struct weft_endpoint_opts){.table = me->table},
				    &twin.endpoint));
	check_ok(weft_endpoint_address(twin.endpoint, &address));
	check_ok(weft_table_insert(me->table, &address, &me->other));
	twin.other = me->peers[me->id];
	return twin;
}
