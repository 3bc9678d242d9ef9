/* What the device offers, and what it refuses when objects are made. */
#include <fcntl.h>
#include <sys/mman.h>
#include <sys/resource.h>

#include "rig.h"

#define WRITABLE (IBV_ACCESS_LOCAL_WRITE | IBV_ACCESS_REMOTE_WRITE)

static struct ibv_device_attr attributes(struct side *me)
{
	struct ibv_device_attr attr;

	check_ok(ibv_query_device(me->context, &attr));
	return attr;
}

PAIR_TEST(the_usual_limits_are_those_of_hardware)
{
	struct ibv_device_attr attr = attributes(me);
	struct ibv_port_attr port;

	check_ok(ibv_query_port(me->context, 1, &port));
	check(port.state == IBV_PORT_ACTIVE && port.max_msg_sz == MESSAGE_MAX);
	check_equal(ibv_query_port(me->context, 2, &port), EINVAL);
	check(attr.vendor_id == 0x1d0f && attr.vendor_part_id == 0xefa2);
	check(attr.max_qp == 256 && attr.max_ah == 1024 && attr.max_mr == 262144);
	check(me->limits.max_sq_wr == 4096 && me->limits.max_rq_wr == 32768);
	check(me->limits.inline_buf_size == 32 && me->limits.max_rdma_size == 1024 * MIB);
	check_equal(me->own.gid.raw[15], me->id + 1);
}

PAIR_TEST(a_profile_lacks_what_it_does_not_name, .first.settings = "PROFILE=send",
	  .second.settings = "PROFILE=read")
{
	check_equal(!!(me->limits.device_caps & EFADV_DEVICE_ATTR_CAPS_RDMA_READ), me->id);
	check(!(me->limits.device_caps & (CAPS_WRITE | CAPS_UNSOLICITED)));
	check_equal(attributes(me).vendor_part_id, 0xefa0 + me->id);
	check_fails(
		ibv_reg_mr(me->pd, me->memory, 8, IBV_ACCESS_LOCAL_WRITE | IBV_ACCESS_REMOTE_WRITE),
		EOPNOTSUPP);
	if (me->id == 0)
		check_fails(ibv_reg_mr(me->pd, me->memory, 8, IBV_ACCESS_REMOTE_READ), EOPNOTSUPP);
	me->shape.inline_max = 33;
	check_fails(make_qp(me, 8, 8), EINVAL);
}

PAIR_TEST(features_can_be_taken_away, BOTH("WITHOUT=channel,sgid,rnr-retry"))
{
	struct ibv_qp_attr attr = {.qp_state = IBV_QPS_RTS};

	check(!(me->limits.device_caps &
		(EFADV_DEVICE_ATTR_CAPS_CQ_WITH_SGID | EFADV_DEVICE_ATTR_CAPS_RNR_RETRY)));
	check_equal(ibv_modify_qp(me->qp, &attr, IBV_QP_STATE | IBV_QP_RNR_RETRY), EOPNOTSUPP);
	check(me->channel = ibv_create_comp_channel(me->context));
	check_fails(make_cq(me, 8), EOPNOTSUPP);
}

PAIR_TEST(the_features_of_later_devices_can_be_taken_away,
	  BOTH("WITHOUT=unsolicited,wide-wqe,wide-id"), .need = NEEDS_CURRENT)
{
	check_equal(me->limits.device_caps & (CAPS_WRITE | CAPS_UNSOLICITED), CAPS_WRITE);
	check_ok(status_of(me, WRITE(.length = 8)));
	me->shape.inline_max = 33;
	check_fails(make_qp(me, 8, 8), EINVAL);
}

PAIR_TEST(queue_depths_are_bounded, BOTH("MAX_SQ=64 MAX_RQ=128 MAX_CQE=128"))
{
	check_fails(make_qp(me, 65, 64), EINVAL);
	check_fails(make_qp(me, 64, 65), EINVAL);
	check_fails(make_cq(me, 129), EINVAL);
}

PAIR_TEST(the_processes_of_a_host_share_its_limits,
	  BOTH("HOST=3 MAX_QP=2 MAX_CQ=2 MAX_PD=2 MAX_AH=2 MAX_MR=2 MAX_MR_SIZE=4194304"))
{
	union ibv_gid third = me->own.gid;

	third.raw[15]++;
	check(me->own.qpn != me->other.qpn);
	check_fails(make_qp(me, 8, 8), ENOMEM);
	check_fails(make_cq(me, 8), ENOMEM);
	check_fails(ibv_alloc_pd(me->context), ENOMEM);
	check_fails(make_ah(me->pd, third), ENOMEM);
	check_fails(ibv_reg_mr(me->pd, me->memory, 8, 0), ENOMEM);
	check_fails(ibv_reg_mr(me->pd, me->memory, MEMORY_SIZE + 1, 0), EINVAL);
	meet(me);
	check_ok(ibv_destroy_ah(me->ah));
	check(me->ah = make_ah(me->pd, third));
}

PAIR_TEST(handles_for_one_gid_share_a_number_and_an_odd_gid_has_none)
{
	struct ibv_ah *again = make_ah(me->pd, me->other.gid);
	struct efadv_ah_attr first, second;

	check(again);
	check_ok(efadv_query_ah(me->ah, &first, sizeof(first)));
	check_ok(efadv_query_ah(again, &second, sizeof(second)));
	check_equal(first.ahn, second.ahn);
	check_ok(ibv_destroy_ah(again));
	check_ok(status_of(me, READ(.length = 8)));
	check_fails(make_ah(me->pd, (union ibv_gid){0}), EINVAL);
}

PAIR_TEST(an_object_in_use_cannot_be_destroyed)
{
	check_equal(ibv_dealloc_pd(me->pd), EBUSY);
	check_equal(ibv_destroy_cq(ibv_cq_ex_to_cq(me->cq)), EBUSY);
}

PAIR_TEST(a_qp_moves_only_by_the_rules)
{
	const int init = IBV_QP_STATE | IBV_QP_PKEY_INDEX | IBV_QP_PORT | IBV_QP_QKEY;
	const int send = IBV_QP_STATE | IBV_QP_SQ_PSN;
	struct ibv_qp_attr attr = {.qp_state = IBV_QPS_INIT, .port_num = 1, .qkey = 1U << 31};
	struct ibv_qp *qp = make_qp(me, 8, 8);
	struct ibv_qp_init_attr unused;

	check(qp);
	check_equal(move_qp(qp, IBV_QPS_RTR), EINVAL);
	check_equal(ibv_modify_qp(qp, &attr, init), EPERM);
	attr.qkey = 9;
	check_equal(ibv_modify_qp(qp, &attr, init & ~IBV_QP_QKEY), EINVAL);
	check_equal(ibv_modify_qp(qp, &attr, init | IBV_QP_ACCESS_FLAGS), EOPNOTSUPP);
	check_equal(ibv_modify_qp(qp, &attr, init | IBV_QP_RNR_RETRY), EINVAL);
	check_ok(ibv_modify_qp(qp, &attr, init));
	me->own.qpn = qp->qp_num;
	me->own.qkey = 9;
	swap_cards(me);
	check_equal(status_of(me, READ(.length = 8)), NO_QP);
	meet(me);
	check_ok(move_qp(qp, IBV_QPS_RTR));
	attr.qp_state = IBV_QPS_RTS;
	check_equal(move_qp(qp, IBV_QPS_RTS), EINVAL);
	check_equal(ibv_modify_qp(qp, &attr, send | IBV_QP_TIMEOUT), EOPNOTSUPP);
	check_ok(ibv_modify_qp(qp, &attr, send));
	check_ok(ibv_query_qp(qp, &attr, IBV_QP_STATE | IBV_QP_RNR_RETRY, &unused));
	check(attr.qp_state == IBV_QPS_RTS && attr.rnr_retry == 7 && attr.qkey == 9);
	check_ok(ibv_destroy_qp(qp));
}

PAIR_TEST(only_memory_that_could_be_pinned_is_registered)
{
	size_t page = (size_t)getpagesize();
	char *pages = mmap(NULL, 2 * page, PROT_READ, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);

	check_ok(munmap(pages + page, page));
	check_fails(ibv_reg_mr(me->pd, pages, page + 1, 0), EFAULT);
	check_fails(ibv_reg_mr(me->pd, pages, page, IBV_ACCESS_LOCAL_WRITE), EFAULT);
	check_fails(ibv_reg_mr(me->pd, pages, 0, 0), EINVAL);
	check_fails(ibv_reg_mr(me->pd, me->memory, 8, IBV_ACCESS_REMOTE_WRITE), EINVAL);
	check_fails(ibv_reg_mr(me->pd, pages, page, IBV_ACCESS_ON_DEMAND), EOPNOTSUPP);
	check_ok(ibv_dereg_mr(ibv_reg_mr(me->pd, pages, page, IBV_ACCESS_RELAXED_ORDERING)));
}

PAIR_TEST(a_memlock_limit_that_the_job_sets_covers_the_whole_process)
{
	size_t page = (size_t)getpagesize();
	char *pages = mmap(NULL, 2 * page, PROT_READ, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
	struct ibv_context *context = open_device(1);
	struct ibv_pd *pd;
	struct ibv_mr *mr;

	check(context && (pd = ibv_alloc_pd(context)));
	check_ok(ibv_dereg_mr(me->mr));
	me->mr = NULL;
	check_ok(setrlimit(RLIMIT_MEMLOCK, &(struct rlimit){2 * page, 2 * page}));
	check(mr = ibv_reg_mr(me->pd, pages + page - 1, 2, 0));
	check_fails(ibv_reg_mr(pd, pages, 1, 0), ENOMEM);
	check_ok(ibv_dereg_mr(mr));
	check(ibv_reg_mr(pd, pages, 2 * page, 0));
	check_ok(setrlimit(RLIMIT_MEMLOCK, &(struct rlimit){0, 0}));
	check_fails(ibv_reg_mr(pd, pages, 1, 0), EPERM);
}

PAIR_TEST(descriptors_are_few_and_close_on_exec_and_there_is_no_thread)
{
	int before = open_descriptors(), threads = entries_in("/proc/self/task");
	bool was_open[64];
	struct side other = {0};

	for (int fd = 0; fd < (int)COUNT(was_open); fd++)
		was_open[fd] = fcntl(fd, F_GETFD) >= 0;
	open_side(&other, (struct shape){.has_channel = true});
	check_equal(open_descriptors() - before, 4);
	check_equal(entries_in("/proc/self/task"), threads);
	for (int fd = 0; fd < (int)COUNT(was_open); fd++)
		check(was_open[fd] || fcntl(fd, F_GETFD));
	close_side(&other);
	check_equal(open_descriptors(), before);
}

PAIR_TEST(a_bad_variable_keeps_the_device_closed)
{
	set_variables("MAX_SQ=3");
	check(!open_device(0));
	check_equal(weft_efasim_reload(), -EINVAL);
}

PAIR_TEST(a_layout_sets_the_part_the_profile_and_the_speed, .first.settings = "LAYOUT=p4d",
	  .second.settings = "LAYOUT=p6")
{
	struct ibv_port_attr port;

	check_equal(attributes(me).vendor_part_id, me->id ? 0xefa3 : 0xefa0);
	check_ok(ibv_query_port(me->context, 1, &port));
	check(port.active_width == (me->id ? 4 : 2) && port.active_speed == (me->id ? 64 : 32));
	if (me->id == 0)
		check_fails(ibv_reg_mr(me->pd, me->memory, 8, WRITABLE), EOPNOTSUPP);
}

PAIR_TEST(registrations_are_limited_in_pages, .first.settings = "HOST=20",
	  .second.settings = "HOST=21")
{
	size_t page = (size_t)getpagesize();
	char *pages =
		mmap(NULL, 8 * page, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
	struct ibv_mr *first, *second;
	struct ibv_context *context;
	struct ibv_pd *pd;

	set_variables("MAX_MR_PAGES=2 MAX_PAGES=7");
	check((context = open_device(1)) && (pd = ibv_alloc_pd(context)));
	check_fails(ibv_reg_mr(pd, pages + 1, 2 * page, WRITABLE), EINVAL);
	check(first = ibv_reg_mr(pd, pages, 2 * page, WRITABLE));
	check(second = ibv_reg_mr(pd, pages, 5 * page, IBV_ACCESS_REMOTE_READ));
	check_fails(ibv_reg_mr(pd, pages, 1, 0), ENOMEM);
	check_equal(
		weft_efasim_count(me->id ? "live-registrations:21:1" : "live-registrations:20:1"),
		2);
	check_ok(ibv_dereg_mr(second));
	check_equal(
		weft_efasim_count(me->id ? "live-registrations:21:1" : "live-registrations:20:1"),
		1);
	check(ibv_reg_mr(pd, pages, 1, 0));
	check_equal(weft_efasim_count(me->id ? "largest-registration:21:1"
					     : "largest-registration:20:1"),
		    5 * page);
	check_equal(weft_efasim_count("largest-registration"), MEMORY_SIZE);
}

PAIR_TEST(a_context_lives_as_long_as_a_mapping_of_it)
{
	struct ibv_context *context;
	void *mapping;

	if (me->id == 1)
		return;
	set_variables("HOST=22 MAX_CONTEXTS=1");
	check(context = open_device(0));
	check_fails(open_device(0), ENOMEM);
	mapping = mmap(NULL, 1, PROT_READ, MAP_SHARED, context->cmd_fd, 0);
	check_ok(ibv_close_device(context));
	check_equal(weft_efasim_count("live-contexts:22:0"), 1);
	check_fails(open_device(0), ENOMEM);
	check_ok(munmap(mapping, 1));
	check_equal(weft_efasim_count("live-contexts:22:0"), 0);
	check(open_device(0));
}

PAIR_TEST(a_cq_doorbell_is_not_at_the_start_of_its_page, .need = NEEDS_CURRENT)
{
	/* libefa's efadv_cq_attr, which the headers here may lack. */
	struct {
		uint64_t comp_mask, entries;
		uint32_t entry_size, depth;
		uint64_t doorbell;
	} attr;
	int (*query)(struct ibv_cq *, void *, uint32_t) = dlsym(RTLD_DEFAULT, "efadv_query_cq");

	check(query);
	check_ok(query(ibv_cq_ex_to_cq(me->cq), &attr, sizeof(attr)));
	check(attr.doorbell % (uint64_t)getpagesize());
}
