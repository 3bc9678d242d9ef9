/* Without a driver, without a GPU, or in a build without CUDA. */
#include "solo.h"

TEST(gpu_buffers_are_refused_with_enodev_and_host_ones_still_work)
{
	/* For a machine that has a GPU. */
	setenv("CUDA_VISIBLE_DEVICES", "", 1);
	struct rank me = solo_open(NULL, NULL);
	char byte;
	struct iovec iov = {&byte, 1};
	struct weft_msg msg = {.iov = &iov, .iov_count = 1, .flags = WEFT_DEVICE};
	struct weft_rma rma = {.iov = &iov, .iov_count = 1, .flags = WEFT_DEVICE};
	struct weft_region_opts region = {&byte, 1, .flags = WEFT_REGION_DEVICE};
	uint64_t key;

	check_refused(weft_sendmsg(me.endpoint, &msg), -ENODEV, "CUDA");
	check_refused(weft_recvmsg(me.endpoint, &msg), -ENODEV, "CUDA");
	check_refused(weft_writemsg(me.endpoint, &rma), -ENODEV, "CUDA");
	check_refused(weft_readmsg(me.endpoint, &rma), -ENODEV, "CUDA");
	check_refused(weft_region_register(me.endpoint, &region, &key), -ENODEV, "CUDA");
	check_refused(weft_gpu_synchronize(&byte), -ENODEV, "CUDA");
	check_refused(weft_gpu_copy(&byte, &key, 1), -ENODEV, "CUDA");
	send_pattern(&me, me.other, SMALL, 1);
	receive_pattern(&me, me.other, SMALL, 1);
	check_ok(weft_reactor_close(me.reactor));
}

TEST(an_empty_gpu_buffer_needs_no_driver)
{
	struct rank me = solo_open(NULL, NULL);
	struct weft_msg msg = {.peer = me.other, .flags = WEFT_DEVICE};
	struct weft_region_opts region = {.flags = WEFT_REGION_DEVICE | WEFT_REGION_WRITE};
	struct iovec nothing = {0};
	struct op send, receive, write = {0};
	struct weft_rma rma = {&nothing, 1, me.other, .flags = WEFT_DEVICE, .context = &write};

	post_send(&me, &send, msg, NULL, 0);
	post_recv(&me, &receive, msg, NULL, 0);
	check_ok(weft_region_register(me.endpoint, &region, &rma.key));
	check_ok(weft_writemsg(me.endpoint, &rma));
	check_ok(await(&me, &send));
	check_ok(await(&me, &receive));
	check_ok(await(&me, &write));
	check_ok(weft_reactor_close(me.reactor));
}
