/* weft leaves the application's use of CUDA as it finds it, and host-only programs alone. */
#include <sys/wait.h>

#include "gpu.h"

RANKS_TEST(a_host_only_peer_of_a_gpu_never_loads_the_driver, .before_open = use_gpu_in_rank_0)
{
	struct buffer buffer = blank_buffer(me->id ? ON_HOST : ON_GPU, LARGE);
	struct weft_region_opts region = {buffer.at, LARGE, .flags = READ_WRITE | WEFT_REGION_KEY};
	struct target target = {.peer = me->other};
	uint64_t key;

	transfer(me, part_of(buffer, 0, SMALL), 1);
	check_text(transfer(me, buffer, 2), unmapped_protocol());
	region.flags |= me->id ? 0 : WEFT_REGION_DEVICE;
	check_ok(weft_region_register(me->endpoint, &region, &key));
	barrier(me);
	if (me->id) {
		fill_buffer(buffer, 3);
		check_ok(write_at(me, &target, 0, buffer.at, LARGE));
		fill_buffer(buffer, 4);
		check_ok(read_at(me, &target, 0, buffer.at, LARGE));
		check(!driver_is_loaded());
		check_text(me->log, "");
		if (on_shm())
			check_mentions(info_of(me, me->other).reasons, "uses no GPU");
	}
	barrier(me);
	check_whole(buffer, 3);
	deregister(me, key);
	free_buffer(buffer);
}

static bool has_context(int gpu)
{
	unsigned flags;
	int active;

	check_cuda(cuDevicePrimaryCtxGetState, gpu, &flags, &active);
	return active;
}

GPU_TEST(no_context_is_created_in_a_receiver_that_has_none)
{
	struct buffer buffer = blank_buffer(me->id ? ON_HOST : ON_GPU, LARGE);

	transfer(me, buffer, 1);
	check_equal(has_context(0), !me->id);
	free_buffer(buffer);
}

GPU_TEST(contexts_are_created_only_on_gpus_that_hold_local_buffers)
{
	need_peer_gpus();
	struct buffer buffer = blank_buffer(me->id ? ON_GPU_1 : ON_GPU, LARGE);
	struct buffer host = blank_buffer(ON_HOST, LARGE);

	transfer(me, buffer, 1);
	transfer(me, me->id ? host : buffer, 2);
	check(!has_context(!me->id));
	free_buffer(buffer);
	free_buffer(host);
}

GPU_TEST(the_threads_current_context_is_left_unchanged)
{
	int count;

	check_cuda(cuDeviceGetCount, &count);
	struct buffer buffer = blank_buffer(ON_GPU, LARGE);
	CUcontext before, after;
	struct op op;

	enter_gpu(count - 1);
	check_cuda(cuCtxGetCurrent, &before);
	(me->id ? start_recv : start_send)(me, &op, (struct weft_msg){0}, buffer);
	check_ok(await(me, &op));
	check_ok(weft_cache_flush(me->endpoint));
	check_cuda(cuCtxGetCurrent, &after);
	check(before == after);
	leave_gpu();
	free_buffer(buffer);
}

GPU_TEST(transfers_do_not_spoil_a_graph_capture)
{
	struct buffer buffer =
		me->id ? blank_buffer(ON_GPU, LARGE) : patterned_buffer(ON_GPU, LARGE, 1);
	CUstream stream;
	CUgraph graph;
	struct op op;

	enter_gpu(0);
	check_cuda(cuStreamCreate, &stream, CU_STREAM_NON_BLOCKING);
	check_cuda(cuStreamBeginCapture, stream, CU_STREAM_CAPTURE_MODE_GLOBAL);
	for (int i = 0; i < 2; i++) {
		(me->id ? start_recv : start_send)(me, &op, (struct weft_msg){0},
						   part_of(buffer, 0, i ? LARGE : SMALL));
		check_ok(await(me, &op));
	}
	check_cuda(cuStreamEndCapture, stream, &graph);
	check_cuda(cuStreamDestroy, stream);
	leave_gpu();
	check_whole(buffer, 1);
	free_buffer(buffer);
}

static _Noreturn void receive_in_child(struct rank *parent, struct buffer inherited)
{
	struct rank me = {0};
	struct iovec iov = {inherited.at, 8};
	struct weft_msg msg = {.iov = &iov, .iov_count = 1, .flags = WEFT_DEVICE};

	check_ok(weft_reactor_open(&(struct weft_reactor_opts){.settings = parent->settings},
				   &me.reactor));
	check_ok(weft_endpoint_open(me.reactor, NULL, &me.endpoint));
	check_ok(weft_table_insert(weft_endpoint_table(me.endpoint), address_of(parent, 0),
				   &me.other));
	check_refused(weft_sendmsg(me.endpoint, &msg), -ENODEV, "fork");
	send_pattern(&me, me.other, 8, 1);
	check_text(receive_pattern(&me, me.other, LARGE, 2).protocol, unmapped_protocol());
	check_equal(stats_of(&me).map_failures, 0);
	check_ok(weft_reactor_close(me.reactor));
	_exit(0);
}

/* CUDA does not survive a fork. */
GPU_TEST(a_forked_child_can_use_host_memory_but_no_gpu, .ranks = 1)
{
	struct buffer buffer = patterned_buffer(ON_GPU, LARGE, 2);
	struct weft_region_opts region = {buffer.at, LARGE, .flags = WEFT_REGION_DEVICE};
	struct op op;
	uint64_t key;
	int status;

	check_ok(weft_region_register(me->endpoint, &region, &key));
	deregister(me, key);
	pid_t child = fork();

	check(child >= 0);
	if (!child)
		receive_in_child(me, buffer);
	me->other = receive_pattern(me, WEFT_PEER_ANY, 8, 1).peer;
	start_send(me, &op, (struct weft_msg){.tag = 2}, buffer);
	check_ok(await(me, &op));
	while (!waitpid(child, &status, WNOHANG))
		pump(me, 1);
	check_equal(status, 0);
	free_buffer(buffer);
}
