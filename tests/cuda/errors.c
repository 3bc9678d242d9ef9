/* Bad buffers, and a driver that fails. */
#include <sys/resource.h>

#include "gpu.h"

static void check_all_refuse(struct rank *me, void *start, size_t length, const char *cause)
{
	struct iovec iov = {start, length};
	struct weft_msg msg = {.iov = &iov, .iov_count = 1, .flags = WEFT_DEVICE};
	struct weft_rma rma = {.iov = &iov, .iov_count = 1, .flags = WEFT_DEVICE};
	struct weft_region_opts region = {start, length, .flags = WEFT_REGION_DEVICE};
	uint64_t key;

	check_refused(weft_sendmsg(me->endpoint, &msg), -EINVAL, cause);
	check_refused(weft_recvmsg(me->endpoint, &msg), -EINVAL, cause);
	check_refused(weft_writemsg(me->endpoint, &rma), -EINVAL, cause);
	check_refused(weft_readmsg(me->endpoint, &rma), -EINVAL, cause);
	check_refused(weft_region_register(me->endpoint, &region, &key), -EINVAL, cause);
}

GPU_TEST(what_is_not_gpu_memory_is_refused, .ranks = 1)
{
	struct buffer gpu = blank_buffer(ON_GPU, 4 * MIB - 1);
	struct buffer host = blank_buffer(ON_HOST, 8), mappable = blank_buffer(MAPPABLE, 8);
	void *pinned;

	enter_gpu(0);
	check_cuda(cuMemHostAlloc, &pinned, 8, 0);
	check_all_refuse(me, pinned, 8, "not CUDA device memory");
	check_cuda(cuMemFreeHost, pinned);
	leave_gpu();
	check_all_refuse(me, host.at, 8, "not CUDA device memory");
	check_all_refuse(me, mappable.at, 8, "not CUDA device memory");
	check_all_refuse(me, gpu.at + 1, 4 * MIB, "run past");
	free_buffer(gpu);
	check_all_refuse(me, gpu.at, 8, "not CUDA device memory");
	free_buffer(host);
	free_buffer(mappable);
}

GPU_TEST(a_plain_copy_goes_either_way_between_the_host_and_a_gpu, .ranks = 1)
{
	struct buffer from = patterned_buffer(ON_HOST, MIB + 1, 1);
	struct buffer gpu = blank_buffer(ON_GPU, from.size), to = blank_buffer(ON_HOST, from.size);

	(void)me;
	check_ok(weft_gpu_copy(gpu.at, from.at, from.size));
	check_ok(weft_gpu_synchronize(gpu.at + 1));
	check_whole(gpu, 1);
	check_ok(weft_gpu_copy(to.at, gpu.at, from.size));
	check_whole(to, 1);
	check_ok(weft_gpu_copy(NULL, NULL, 0));
	check_refused(weft_gpu_copy(to.at, from.at, 1), -EINVAL, "exactly one side");
	check_refused(weft_gpu_copy(gpu.at, gpu.at + 1, 1), -EINVAL, "exactly one side");
	check_refused(weft_gpu_copy(to.at, gpu.at, 64 * MIB), -EINVAL, "run past");
	check_refused(weft_gpu_synchronize(from.at), -EINVAL, "not CUDA device memory");
	free_buffer(from);
	free_buffer(gpu);
	free_buffer(to);
}

GPU_TEST(every_piece_of_a_vector_is_checked, .ranks = 1)
{
	struct buffer gpu = blank_buffer(ON_GPU, 8);
	char host[8];
	struct iovec pieces[] = {{gpu.at, 8}, {host, 8}};
	struct weft_msg msg = {.iov = pieces, .iov_count = 2, .flags = WEFT_DEVICE};

	check_refused(weft_sendmsg(me->endpoint, &msg), -EINVAL, "not CUDA device memory");
	free_buffer(gpu);
}

GPU_TEST(injects_and_active_messages_take_no_gpu_memory, .ranks = 1)
{
	struct buffer gpu = blank_buffer(ON_GPU, 8);
	struct iovec iov = {gpu.at, 8};
	struct weft_msg msg = {.iov = &iov, .iov_count = 1, .flags = WEFT_DEVICE | WEFT_INJECT};
	struct weft_rma rma = {.iov = &iov, .iov_count = 1, .flags = WEFT_DEVICE | WEFT_INJECT};

	check_refused(weft_sendmsg(me->endpoint, &msg), -EINVAL, "an inject");
	check_refused(weft_writemsg(me->endpoint, &rma), -EINVAL, "an inject");
	msg.flags = WEFT_DEVICE | WEFT_ACTIVE;
	check_refused(weft_sendmsg(me->endpoint, &msg), -EINVAL, "an active message");
	free_buffer(gpu);
}

static const struct fault {
	enum standin_fault fault;
	const char *logged;
} faults[] = {
	{STANDIN_STREAM_CREATE, "cuStreamCreate"}, {STANDIN_EVENT_CREATE, "cuEventCreate"},
	{STANDIN_PIN, "cuMemHostAlloc"},           {STANDIN_COPY, "cuMemcpy"},
	{STANDIN_EVENT_RECORD, "cuEventRecord"},   {STANDIN_EVENT_QUERY, "OUT_OF_MEMORY"},
	{STANDIN_DEVICE, "ILLEGAL_ADDRESS"},
};

static const struct fault *fault;
static size_t size;
static int failing; /* The rank that has the GPU. The other has none. */

static void use_gpu_if_failing(struct rank *me)
{
	if (me->id != failing)
		return;
	use_gpu(me);
	need_standin();
}

static void run_faults(void (*body)(struct rank *me))
{
	for (size_t i = 0; i < 4 * COUNT(faults); i++) {
		fault = &faults[i / 4];
		size = i & 1 ? LARGE : SMALL;
		failing = !!(i & 2);
		run_ranks(body, (struct plan){.before_open = use_gpu_if_failing});
	}
}

static void start_failing(struct rank *me)
{
	shake_hands(me);
	if (me->id == failing)
		standin->inject(fault->fault, STANDIN_ALWAYS);
	/* A copy stays queued unless weft waits for it, as it must before it reports a failure. */
	if (fault->fault != STANDIN_DEVICE)
		allow_copies(0);
	barrier(me);
}

/* Returns whether the GPU still works. */
static bool stop_failing(struct rank *me)
{
	barrier(me);
	if (me->id == failing) {
		while (standin->counts().pending || !strstr(me->log, "a GPU copy failed"))
			pump(me, 1);
		check_mentions(me->log, fault->logged);
		standin->inject(fault->fault, 0);
		allow_copies(STANDIN_ALWAYS);
	}
	shake_hands(me);
	return fault->fault != STANDIN_DEVICE;
}

static void fail_a_message(struct rank *me)
{
	struct buffer buffer = blank_buffer(me->id == failing ? ON_GPU : ON_HOST, size);
	struct op op;

	start_failing(me);
	/* A small message that cannot be staged never leaves. */
	if (!me->id || failing || size > SMALL) {
		(me->id ? start_recv : start_send)(
			me, &op, (struct weft_msg){.flags = me->id ? 0 : WEFT_MATCHED}, buffer);
		check_equal(await(me, &op), -EIO);
		check_equal(op.done.length, 0);
		if (fault->fault != STANDIN_DEVICE)
			check_no_copy_is_pending();
	}
	if (stop_failing(me))
		transfer(me, buffer, 1);
	if (!buffer.flag)
		free_buffer(buffer);
}

TEST(a_driver_error_fails_its_message_with_eio_and_spares_the_link)
{
	run_faults(fail_a_message);
}

static void fail_accesses(struct rank *me)
{
	struct gpu_target target = open_gpu_target(me, failing ? ON_GPU : ON_HOST,
						   (struct weft_region_opts){.length = size});
	struct buffer buffer = blank_buffer(me->id || failing ? ON_HOST : ON_GPU, size);
	struct op op;

	start_failing(me);
	for (int i = 0; is_initiator(me) && i < 2; i++) {
		(i ? start_read : start_write)(
			me, &op, &target, (struct weft_rma){.flags = i ? 0 : WEFT_IMM}, buffer);
		check_equal(await(me, &op), -EIO);
	}
	/* The reply to the flush comes behind those to all chunks of the failed accesses. */
	if (is_initiator(me))
		check_ok(flush(me, me->other));
	if (stop_failing(me) && is_initiator(me)) {
		start_write(me, &op, &target, (struct weft_rma){0}, buffer);
		check_ok(await(me, &op));
	}
	close_target(me, &target.base);
	if (!buffer.flag)
		free_buffer(buffer);
	if (is_target(me) && !target.buffer.flag)
		free_buffer(target.buffer);
}

TEST(a_driver_error_fails_its_access_with_eio_and_gives_no_notice)
{
	run_faults(fail_accesses);
}

GPU_TEST(a_fault_between_two_gpus_fails_both_ends)
{
	need_standin();
	struct buffer buffer = blank_buffer(ON_GPU, LARGE);
	struct op op;

	shake_hands(me);
	standin->inject(STANDIN_DEVICE, me->id);
	(me->id ? start_recv : start_send)(me, &op, (struct weft_msg){0}, buffer);
	check_equal(await(me, &op), -EIO);
	shake_hands(me);
}

static void use_gpu_and_tcp_too(struct rank *me)
{
	add_setting(me, "transports=shm,tcp");
	use_gpu(me);
}

/* Shared memory would announce a message of this size, and TCP sends it whole from the host. */
RANKS_TEST(a_queued_gpu_send_is_staged_once_its_link_falls_back_to_tcp,
	   .before_open = use_gpu_and_tcp_too)
{
	if (!on_shm())
		skip_ranks("only a link over shared memory takes sends before it is refused");
	struct buffer buffer =
		me->id ? blank_buffer(ON_HOST, 30000) : patterned_buffer(ON_GPU, 30000, 1);
	struct weft_msg msg = {.peer = me->other, .flags = WEFT_SILENT};
	struct rlimit limit;
	struct op op;

	/* More than its ring holds. */
	for (int i = 0; !me->id && i < 400; i++)
		check_ok(weft_sendmsg(me->endpoint, &msg));
	if (!me->id)
		start_send(me, &op, (struct weft_msg){.tag = 1}, buffer);
	barrier_without_progress(me);
	/* Rank 1 cannot make a segment. */
	check_ok(getrlimit(RLIMIT_FSIZE, &limit));
	if (me->id) {
		check_ok(setrlimit(RLIMIT_FSIZE, &(struct rlimit){64 * KIB, limit.rlim_max}));
		post_recv(me, &op, (struct weft_msg){.peer = WEFT_PEER_ANY, .tag = 1}, buffer.at,
			  buffer.size);
	}
	check_ok(await(me, &op));
	check_ok(setrlimit(RLIMIT_FSIZE, &limit));
	check_text(op.done.protocol, "tcp-eager");
	check_whole(buffer, 1);
	free_buffer(buffer);
}
