/* FI_HMEM, on the stand-in driver, whose device memory faults if the CPU touches it. */
#include "../cuda/gpu.h"
#include "node.h"

#define KEY 7
#define LOCAL (FI_SEND | FI_RECV | FI_READ | FI_WRITE)
#define REMOTE (FI_REMOTE_READ | FI_REMOTE_WRITE)
#define OPT_CUDA_API_PERMITTED 10

#define WITH_HMEM .caps = ALL_CAPS | FI_HMEM, .mr_mode = FI_MR_HMEM
#define ON_THE_STANDIN ((struct plan){.before_open = use_gpu})
/* Each runs twice: with FI_MR_HMEM and descriptors, and with neither. */
#define HMEM_TEST(name, ...)                                                                       \
	static void name(struct node *me);                                                         \
	NODES_TEST_WITH(name##_by_descriptor, ON_THE_STANDIN, WITH_HMEM,                           \
			.kept_mr_mode = FI_MR_HMEM, __VA_ARGS__)                                   \
	{                                                                                          \
		name(me);                                                                          \
	}                                                                                          \
	NODES_TEST_WITH(name##_by_discovery, ON_THE_STANDIN, WITH_HMEM, __VA_ARGS__)               \
	{                                                                                          \
		name(me);                                                                          \
	}                                                                                          \
	static void name(struct node *me)

struct registered {
	struct buffer buffer;
	struct fid_mr *region;
	void *desc;
};

static int try_register(struct node *me, struct buffer buffer, enum fi_hmem_iface iface,
			uint64_t access, struct fid_mr **region)
{
	struct fi_mr_attr attr = {.mr_iov = &(struct iovec){buffer.at, buffer.size},
				  .iov_count = 1,
				  .access = access,
				  .requested_key = KEY,
				  .iface = iface};

	return fi_mr_regattr(me->domain, &attr, buffer.flag ? FI_HMEM_DEVICE_ONLY : 0, region);
}

static struct registered enrol(struct node *me, struct buffer buffer, uint64_t access)
{
	struct fid_mr *region;

	check_ok(try_register(me, buffer, buffer.flag ? FI_HMEM_CUDA : FI_HMEM_SYSTEM, access,
			      &region));
	return (struct registered){buffer, region,
				   me->setup.kept_mr_mode ? fi_mr_desc(region) : NULL};
}

static void discard(struct registered it)
{
	check_ok(fi_close(&it.region->fid));
	free_buffer(it.buffer);
}

/* A buffer in the forms that libfabric's calls take. */
struct vector {
	struct iovec iov[PIECES];
	void *desc[PIECES];
};

/* The empty piece has no descriptor. */
static struct vector vector_of(struct registered it)
{
	struct vector vector;

	cut_up(it.buffer, vector.iov);
	for (int i = 0; i < PIECES; i++)
		vector.desc[i] = vector.iov[i].iov_len ? it.desc : NULL;
	return vector;
}

static int getinfo(struct node_setup asked, struct fi_info **info)
{
	struct fi_info *hints = hints_for(asked);
	int err = fi_getinfo(API, NULL, NULL, 0, hints, info);

	fi_freeinfo(hints);
	return err;
}

static void ask_with_and_without(struct rank *me)
{
	struct fi_info *info;

	me->keeps_descriptors = true;
	check_ok(getinfo((struct node_setup){.mr_mode = FI_MR_HMEM}, &info));
	check(!(info->caps & FI_HMEM) && !info->domain_attr->mr_mode && !driver_is_loaded());
	fi_freeinfo(info);
	check_ok(getinfo((struct node_setup){.caps = FI_MSG | FI_HMEM}, &info));
	check((info->caps & FI_HMEM) && !info->domain_attr->mr_mode);
	fi_freeinfo(info);
	check_ok(getinfo((struct node_setup){WITH_HMEM}, &info));
	check(info->caps & info->tx_attr->caps & info->rx_attr->caps & FI_HMEM);
	check_equal(info->domain_attr->mr_mode, FI_MR_HMEM);
	fi_freeinfo(info);
	/* The driver reads this as it is initialised. */
	setenv("CUDA_VISIBLE_DEVICES", "", 1);
	check_text(load_driver(), "CUDA_ERROR_NO_DEVICE");
}

TEST(hmem_goes_only_to_those_who_ask)
{
	load_providers();
	run_ranks(ask_with_and_without, (struct plan){.ranks = 1});
}

NODES_TEST_WITH(a_program_that_has_loaded_the_driver_needs_no_mode, ON_THE_STANDIN, WITH_HMEM)
{
	check((me->info->caps & FI_HMEM) && !me->info->domain_attr->mr_mode);
}

#define MESSAGE_CALLS 8

static ssize_t send_by(struct node *me, int call, struct registered it, void *context)
{
	struct vector v = vector_of(it);
	struct fi_msg msg = {v.iov, v.desc, PIECES, me->other, context};
	struct fi_msg_tagged tagged = {v.iov, v.desc, PIECES, me->other, 5, 0, context};
	char *at = it.buffer.at;
	size_t size = it.buffer.size;

	switch (call) {
	case 0:
		return fi_tsend(me->ep, at, size, it.desc, me->other, 5, context);
	case 1:
		return fi_tsenddata(me->ep, at, size, it.desc, 9, me->other, 5, context);
	case 2:
		return fi_tsendv(me->ep, v.iov, v.desc, PIECES, me->other, 5, context);
	case 3:
		return fi_tsendmsg(me->ep, &tagged, FI_MATCH_COMPLETE);
	case 4:
		return fi_send(me->ep, at, size, it.desc, me->other, context);
	case 5:
		return fi_senddata(me->ep, at, size, it.desc, 9, me->other, context);
	case 6:
		return fi_sendv(me->ep, v.iov, v.desc, PIECES, me->other, context);
	default:
		return fi_sendmsg(me->ep, &msg, FI_DELIVERY_COMPLETE);
	}
}

static ssize_t receive_by(struct node *me, int call, struct registered it, void *context)
{
	struct vector v = vector_of(it);
	struct fi_msg msg = {v.iov, v.desc, PIECES, me->other, context};
	struct fi_msg_tagged tagged = {v.iov, v.desc, PIECES, me->other, 5, 0, context};
	char *at = it.buffer.at;
	size_t size = it.buffer.size;

	switch (call) {
	case 0:
	case 3:
		return fi_trecv(me->ep, at, size, it.desc, me->other, 5, 0, context);
	case 1:
		return fi_trecvv(me->ep, v.iov, v.desc, PIECES, me->other, 5, 0, context);
	case 2:
		return fi_trecvmsg(me->ep, &tagged, 0);
	case 4:
	case 7:
		return fi_recv(me->ep, at, size, it.desc, me->other, context);
	case 5:
		return fi_recvv(me->ep, v.iov, v.desc, PIECES, me->other, context);
	default:
		return fi_recvmsg(me->ep, &msg, 0);
	}
}

static void transfer_by(struct node *me, int call, enum memory memory, size_t size)
{
	struct registered it = enrol(
		me, me->id ? blank_buffer(memory, size) : patterned_buffer(memory, size, call),
		LOCAL);
	struct request request;

	post(me, (me->id ? receive_by : send_by)(me, call, it, fresh(&request)));
	check_ok(finish(me, &request));
	check_whole(it.buffer, call);
	check(!me->id || request.entry.len == size);
	discard(it);
}

HMEM_TEST(every_send_and_receive_takes_gpu_memory_at_either_end)
{
	static const enum memory ends[][2] = {
		{ON_GPU, ON_GPU}, {ON_GPU, ON_HOST}, {ON_HOST, ON_GPU}, {ON_HOST, ON_HOST}};

	for (size_t i = 0; i < COUNT(ends); i++)
		for (int call = 0; call < MESSAGE_CALLS; call++)
			for (size_t size = 100; size < 1000000; size *= 3000)
				transfer_by(me, call, ends[i][me->id], size);
}

HMEM_TEST(a_claimed_message_and_a_multi_receive_land_on_the_gpu)
{
	struct registered it = enrol(me, blank_buffer(ON_GPU, 256), LOCAL);
	char *out = patterned(256, 3);
	struct request request;

	if (!me->id) {
		send_tagged(me, me->other, 256, 4);
		post(me, fi_inject(me->ep, out, 128, me->other));
		post(me, fi_inject(me->ep, out + 128, 128, me->other));
	} else {
		struct iovec iov = {it.buffer.at, 256};
		struct fi_msg_tagged claim = {&iov, &it.desc, 1, me->other, 4, 0, &request};
		struct fi_cq_tagged_entry entry = {0};

		do
			post(me,
			     (fresh(&request), fi_trecvmsg(me->ep, &claim, FI_PEEK | FI_CLAIM)));
		while (finish(me, &request));
		request.finished = false;
		post(me, fi_trecvmsg(me->ep, &claim, FI_CLAIM));
		check_ok(finish(me, &request));
		check_whole(it.buffer, 4);
		check_ok(fi_recvmsg(me->ep, &(struct fi_msg){&iov, &it.desc, 1, me->other},
				    FI_MULTI_RECV));
		for (int entries = 0; entries < 3; entries++)
			check_equal(fi_cq_sread(me->cq, &entry, 1, NULL, -1), 1);
		check_equal(entry.flags, FI_MULTI_RECV);
		check_whole(it.buffer, 3);
	}
	free(out);
	discard(it);
}

#define RMA_CALLS 4

static ssize_t write_by(struct node *me, int call, struct registered it, void *context)
{
	struct vector v = vector_of(it);
	struct fi_msg_rma msg = {v.iov, v.desc, PIECES, me->other, &(struct fi_rma_iov){0, 0, KEY},
				 1,     context};

	switch (call) {
	case 0:
		return fi_write(me->ep, it.buffer.at, it.buffer.size, it.desc, me->other, 0, KEY,
				context);
	case 1:
		return fi_writev(me->ep, v.iov, v.desc, PIECES, me->other, 0, KEY, context);
	case 2:
		return fi_writemsg(me->ep, &msg, 0);
	default:
		return fi_writedata(me->ep, it.buffer.at, it.buffer.size, it.desc, 9, me->other, 0,
				    KEY, context);
	}
}

static ssize_t read_by(struct node *me, int call, struct registered it, void *context)
{
	struct vector v = vector_of(it);
	struct fi_msg_rma msg = {v.iov, v.desc, PIECES, me->other, &(struct fi_rma_iov){0, 0, KEY},
				 1,     context};

	if (call == 1)
		return fi_readv(me->ep, v.iov, v.desc, PIECES, me->other, 0, KEY, context);
	if (call == 2)
		return fi_readmsg(me->ep, &msg, FI_INJECT);
	return fi_read(me->ep, it.buffer.at, it.buffer.size, it.desc, me->other, 0, KEY, context);
}

static void write_and_read_back(struct node *me, int call, enum memory memory, size_t size)
{
	struct registered out = enrol(me, patterned_buffer(memory, size, call), LOCAL);
	struct registered in = enrol(me, blank_buffer(memory, size), LOCAL);
	struct request request;

	post(me, write_by(me, call, out, fresh(&request)));
	check_ok(finish(me, &request));
	post(me, read_by(me, call, in, fresh(&request)));
	check_ok(finish(me, &request));
	check_whole(in.buffer, call);
	discard(out);
	discard(in);
}

HMEM_TEST(every_write_and_read_takes_gpu_memory_at_either_end)
{
	static const enum memory ends[][2] = {
		{ON_GPU, ON_GPU}, {ON_GPU, ON_HOST}, {ON_HOST, ON_GPU}};
	const size_t size = 200000;

	for (size_t i = 0; i < COUNT(ends); i++) {
		struct registered target = enrol(me, blank_buffer(ends[i][1], size), REMOTE);

		meet(me);
		for (int call = 0; call < RMA_CALLS && !me->id; call++)
			write_and_read_back(me, call, ends[i][0], size);
		meet(me);
		if (me->id)
			check_whole(target.buffer, RMA_CALLS - 1);
		discard(target);
	}
}

/* With FI_MR_HMEM the inject calls, which have no descriptor, take host memory only. */
HMEM_TEST(an_inject_leaves_its_gpu_buffer_free_at_once, .counted = true, .selective = true,
	  .rx_flags = FI_COMPLETION)
{
	struct registered it = enrol(me, patterned_buffer(ON_GPU, 4097, 1), LOCAL);
	struct registered target = enrol(me, blank_buffer(ON_HOST, 4096), REMOTE);
	struct vector v =
		vector_of((struct registered){part_of(it.buffer, 0, 4096), NULL, it.desc});
	struct fi_msg_tagged msg = {v.iov, v.desc, PIECES, me->other, 1};
	struct fi_msg_rma rma = {v.iov, v.desc, PIECES, me->other, &(struct fi_rma_iov){0, 0, KEY},
				 1};

	meet(me);
	post(me, fi_tsendmsg(me->ep, &msg, FI_INJECT));
	post(me, fi_writemsg(me->ep, &rma, FI_INJECT));
	fill_buffer(it.buffer, 2);
	receive_tagged(me, me->other, 4096, 1);
	while (!fi_cntr_read(me->counters[WRITES]))
		collect(me);
	meet(me);
	check_whole(target.buffer, 1);
	cut_up(it.buffer, v.iov);
	check_equal(fi_tsendmsg(me->ep, &msg, FI_INJECT), -FI_EMSGSIZE);
	discard(it);
	discard(target);
}

NODES_TEST_WITH(without_the_mode_the_inject_calls_take_gpu_memory, ON_THE_STANDIN, WITH_HMEM)
{
	struct buffer buffer = patterned_buffer(ON_GPU, 100, 1);

	post(me, fi_tinject(me->ep, buffer.at, 100, me->other, 1));
	post(me, fi_tinjectdata(me->ep, buffer.at, 100, 9, me->other, 2));
	free_buffer(buffer);
	receive_tagged(me, me->other, 100, 1);
	char *in = blank(100);
	struct request request;

	post(me, fi_trecv(me->ep, in, 100, NULL, me->other, 2, 0, fresh(&request)));
	check(!finish(me, &request) && request.entry.data == 9 && has_pattern(in, 100, 1));
	free(in);
}

static void refuse_messages_and_rma(struct node *me, struct registered it)
{
	char host[8];
	struct iovec iov[] = {{it.buffer.at, 8}, {host, 8}};
	void *desc[] = {it.desc, NULL};

	check_equal(fi_sendv(me->ep, iov, desc, 2, me->other, NULL), -FI_EOPNOTSUPP);
	check_equal(fi_trecvv(me->ep, iov, desc, 2, me->other, 0, 0, NULL), -FI_EOPNOTSUPP);
	check_equal(fi_readv(me->ep, iov, desc, 2, me->other, 0, KEY, NULL), -FI_EOPNOTSUPP);
	/* A descriptor of other memory, and buffers that run past their allocation. */
	check_equal(fi_tsend(me->ep, host, 8, fi_mr_desc(it.region), me->other, 0, NULL),
		    -FI_EINVAL);
	check_equal(fi_trecv(me->ep, it.buffer.at, 100, it.desc, me->other, 0, 0, NULL),
		    -FI_EINVAL);
	iov->iov_len = 100;
	check_equal(fi_sendmsg(me->ep, &(struct fi_msg){iov, desc, 1, me->other}, FI_INJECT),
		    -FI_EINVAL);
}

static void refuse_atomics(struct node *me, struct registered it)
{
	uint64_t word = 1;
	struct request request;

	check_equal(fi_atomic(me->ep, it.buffer.at, 1, it.desc, me->other, 0, KEY, FI_UINT64,
			      FI_SUM, NULL),
		    -FI_EOPNOTSUPP);
	check_equal(fi_fetch_atomic(me->ep, &word, 1, NULL, it.buffer.at, it.desc, me->other, 0,
				    KEY, FI_UINT64, FI_SUM, NULL),
		    -FI_EOPNOTSUPP);
	check_equal(fi_compare_atomic(me->ep, &word, 1, NULL, it.buffer.at, it.desc, &word, NULL,
				      me->other, 0, KEY, FI_UINT64, FI_CSWAP, NULL),
		    -FI_EOPNOTSUPP);
	post(me, fi_atomic(me->ep, &word, 1, NULL, me->other, 0, KEY, FI_UINT64, FI_SUM,
			   fresh(&request)));
	check_equal(finish(me, &request), FI_EOPNOTSUPP);
}

HMEM_TEST(what_cannot_take_gpu_memory_is_refused_and_a_host_inject_may_target_it, .counted = true)
{
	struct registered it = enrol(me, blank_buffer(ON_GPU, 8), LOCAL | REMOTE);
	char *out = patterned(8, 1);

	meet(me);
	refuse_messages_and_rma(me, it);
	refuse_atomics(me, it);
	meet(me);
	check(holds_blanks(it.buffer));
	meet(me);
	post(me, fi_inject_write(me->ep, out, 8, me->other, 0, KEY));
	while (!fi_cntr_read(me->counters[WRITES]))
		collect(me);
	meet(me);
	check_whole(it.buffer, 1);
	free(out);
	discard(it);
}

HMEM_TEST(a_region_must_be_the_memory_that_its_iface_names)
{
	struct buffer on_gpu = blank_buffer(ON_GPU, 100), on_host = blank_buffer(ON_HOST, 100);
	struct fid_mr *region;

	check_equal(try_register(me, on_gpu, FI_HMEM_ROCR, LOCAL, &region), -FI_EOPNOTSUPP);
	check_equal(try_register(me, on_gpu, FI_HMEM_NEURON, LOCAL, &region), -FI_EOPNOTSUPP);
	check_equal(try_register(me, on_host, FI_HMEM_CUDA, LOCAL, &region), -FI_EINVAL);
	check_equal(try_register(me, part_of(on_gpu, 0, 1 << 20), FI_HMEM_CUDA, REMOTE, &region),
		    -FI_EINVAL);
	free_buffer(on_gpu);
	free_buffer(on_host);
}

/* As Open MPI registers a small buffer, which it may then take for host memory. */
NODES_TEST_WITH(a_region_that_is_rounded_out_to_a_page_is_its_gpu_allocation, ON_THE_STANDIN,
		.caps = ALL_CAPS | FI_HMEM,
		.mr_mode = FI_MR_HMEM | FI_MR_PROV_KEY | FI_MR_VIRT_ADDR)
{
	struct buffer buffer = blank_buffer(ON_GPU, 100), page = buffer;
	char *out = patterned(200, 1), *starts[2];
	struct request request;
	struct fid_mr *region;

	page.size = (size_t)getpagesize();
	page.at -= (uintptr_t)page.at % page.size;
	check_ok(try_register(me, page, FI_HMEM_SYSTEM, LOCAL | REMOTE, &region));
	exchange(me, &buffer.at, starts, sizeof(buffer.at));
	uint64_t address = (uintptr_t)starts[!me->id], key = fi_mr_key(region);

	post(me, fi_write(me->ep, out, 100, NULL, me->other, address, key, fresh(&request)));
	check_ok(finish(me, &request));
	post(me, fi_write(me->ep, out, 200, NULL, me->other, address, key, fresh(&request)));
	check_equal(finish(me, &request), FI_EACCES);
	meet(me);
	check_whole(buffer, 1);
	post(me,
	     fi_tsend(me->ep, buffer.at, 100, fi_mr_desc(region), me->other, 1, fresh(&request)));
	check_ok(finish(me, &request));
	receive_tagged(me, me->other, 100, 1);
	free(out);
	discard((struct registered){buffer, region});
}

HMEM_TEST(the_drivers_host_memory_may_be_registered_as_cuda)
{
	struct registered it = {{.size = 100, .memory = ON_HOST}};
	struct request request;

	enter_gpu(0);
	check_cuda(cuMemHostAlloc, (void **)&it.buffer.at, 100, 0);
	fill_buffer(it.buffer, me->id);
	check_ok(try_register(me, it.buffer, FI_HMEM_CUDA, LOCAL, &it.region));
	it.desc = fi_mr_desc(it.region);
	post(me, (me->id ? receive_by : send_by)(me, 0, it, fresh(&request)));
	check_ok(finish(me, &request));
	check(holds_pattern(it.buffer, 0));
	check_ok(fi_close(&it.region->fid));
	check_cuda(cuMemFreeHost, it.buffer.at);
	leave_gpu();
}

static int set_p2p(struct node *me, int mode)
{
	return fi_setopt(&me->ep->fid, FI_OPT_ENDPOINT, FI_OPT_FI_HMEM_P2P, &mode, sizeof(mode));
}

static int permit_cuda(struct node *me, bool yes)
{
	return fi_setopt(&me->ep->fid, FI_OPT_ENDPOINT, OPT_CUDA_API_PERMITTED, &yes, sizeof(yes));
}

HMEM_TEST(the_options_refuse_what_weft_cannot_promise)
{
	int mode;
	size_t size = sizeof(mode);

	check_ok(set_p2p(me, FI_HMEM_P2P_ENABLED));
	check_ok(set_p2p(me, FI_HMEM_P2P_PREFERRED));
	check_equal(set_p2p(me, FI_HMEM_P2P_REQUIRED), -FI_EOPNOTSUPP);
	check_equal(set_p2p(me, FI_HMEM_P2P_DISABLED), -FI_EOPNOTSUPP);
	check_equal(set_p2p(me, 9), -FI_EINVAL);
	check_ok(fi_getopt(&me->ep->fid, FI_OPT_ENDPOINT, FI_OPT_FI_HMEM_P2P, &mode, &size));
	check_equal(mode, FI_HMEM_P2P_PREFERRED);
	check_ok(permit_cuda(me, true));
	check_equal(permit_cuda(me, false), -FI_EOPNOTSUPP);
}

NODES_TEST(without_hmem_the_iface_and_the_descriptors_are_ignored)
{
	struct buffer buffer = patterned_buffer(ON_HOST, 100, me->id);
	struct iovec iov = {buffer.at, buffer.size};
	void **rubbish = (void **)8; // NOLINT(performance-no-int-to-ptr)
	struct request request;
	struct fid_mr *region;

	check_ok(try_register(me, buffer, FI_HMEM_CUDA, LOCAL | REMOTE, &region));
	post(me, me->id ? fi_recvv(me->ep, &iov, rubbish, 1, me->other, fresh(&request))
			: fi_sendv(me->ep, &iov, rubbish, 1, me->other, fresh(&request)));
	check_ok(finish(me, &request));
	check_whole(buffer, 0);
	check_equal(set_p2p(me, FI_HMEM_P2P_ENABLED), -FI_ENOPROTOOPT);
	check(!driver_is_loaded());
	discard((struct registered){buffer, region});
}
