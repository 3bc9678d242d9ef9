/* RDMA read and write, and the keys that guard them. */
#include <sys/mman.h>

#include "rig.h"

static void move_every_size(struct side *me, enum ibv_wr_opcode opcode)
{
	static const size_t sizes[] = {0, 1, 16 * KIB, 16 * KIB + 1, 300001, 3 * MIB + 5};
	bool is_source = me->id == (opcode == IBV_WR_RDMA_READ);

	for (size_t i = 0; i < COUNT(sizes); i++) {
		if (is_source)
			fill_pattern(me->memory + 3, sizes[i], i);
		meet(me);
		if (me->id == 0)
			check_ok(status_of(me, (struct request){opcode, 0, 3, sizes[i]}));
		meet(me);
		check(has_pattern(me->memory + 3, sizes[i], i));
		check(is_blank(me->memory, 3) && is_blank(me->memory + 3 + sizes[i], 8));
	}
	check_quiet(me);
}

PAIR_TEST(reads_of_every_size_arrive_whole, .second.settings = "PROFILE=read")
{
	move_every_size(me, IBV_WR_RDMA_READ);
}

PAIR_TEST(reads_arrive_whole_with_reordering_off, .first.settings = "REORDER=0")
{
	move_every_size(me, IBV_WR_RDMA_READ);
}

PAIR_TEST(writes_of_every_size_arrive_whole, .need = NEEDS_WRITE)
{
	move_every_size(me, IBV_WR_RDMA_WRITE);
}

static void tell_rkey(struct side *me, struct ibv_mr *mr, uint64_t address)
{
	check(mr);
	me->own.rkey = mr->rkey;
	me->own.address = address;
	swap_cards(me);
}

static void break_every_rule(struct side *me, enum ibv_wr_opcode opcode, unsigned right,
			     unsigned other_right)
{
	struct request request = {opcode, .length = 100};
	uintptr_t base = (uintptr_t)me->memory;
	struct ibv_pd *pd = ibv_alloc_pd(me->context);
	struct ibv_mr *mr = ibv_reg_mr_iova2(me->pd, me->memory + 8, 100, base + 8, right);

	tell_rkey(me, mr, base + 8);
	check_ok(status_of(me, request));
	me->other.address++;
	check_equal(status_of(me, request), BAD_RKEY);
	me->other.address -= 2;
	check_equal(status_of(me, request), BAD_RKEY);
	me->own.rkey = mr->lkey;
	swap_cards(me);
	check_equal(status_of(me, request), BAD_RKEY);
	tell_rkey(me, mr, base + 8);
	check_ok(ibv_dereg_mr(mr));
	check(mr = ibv_reg_mr_iova2(me->pd, me->memory + 8, 100, base + 8, right));
	meet(me);
	check_equal(status_of(me, request), BAD_RKEY);
	request.length = 0;
	check_equal(status_of(me, request), BAD_RKEY);
	meet(me);
	check_ok(ibv_dereg_mr(mr));
	tell_rkey(me, mr = ibv_reg_mr_iova2(me->pd, me->memory, 100, base, other_right), base);
	check_equal(status_of(me, request), BAD_RKEY);
	check(pd);
	tell_rkey(me, ibv_reg_mr_iova2(pd, me->memory, 100, base, right), base);
	check_equal(status_of(me, request), BAD_RKEY);
	check_ok(ibv_dereg_mr(mr));
}

PAIR_TEST(a_read_needs_a_live_rkey_with_the_range_the_right_and_the_pd)
{
	break_every_rule(me, IBV_WR_RDMA_READ, IBV_ACCESS_REMOTE_READ, IBV_ACCESS_LOCAL_WRITE);
}

PAIR_TEST(a_write_needs_a_live_rkey_with_the_range_the_right_and_the_pd, .need = NEEDS_WRITE)
{
	break_every_rule(me, IBV_WR_RDMA_WRITE, IBV_ACCESS_LOCAL_WRITE | IBV_ACCESS_REMOTE_WRITE,
			 IBV_ACCESS_LOCAL_WRITE | IBV_ACCESS_REMOTE_READ);
}

PAIR_TEST(a_read_needs_a_writable_buffer_within_the_size_limit, .first.settings = "MAX_RDMA=5000",
	  .second.settings = "MAX_RDMA=5000")
{
	struct ibv_mr *mr = ibv_reg_mr(me->pd, me->memory, 8, 0);

	check(mr);
	check_equal(status_of(me, READ(.length = 8, .lkey = mr->lkey)), BAD_LKEY);
	check_ok(ibv_dereg_mr(mr));
	check_equal(me->limits.max_rdma_size, 5000);
	check_ok(status_of(me, READ(.length = 5000)));
	check_equal(status_of(me, READ(.length = 5001)), TOO_LONG);
}

PAIR_TEST(a_region_is_addressed_by_its_iova)
{
	uint64_t iova = (uintptr_t)(me->memory + KIB) % (uint64_t)getpagesize();
	struct ibv_mr *mr =
		ibv_reg_mr_iova2(me->pd, me->memory + KIB, 64, iova, IBV_ACCESS_REMOTE_READ);

	fill_pattern(me->memory + KIB, 64, (uint64_t)me->id);
	tell_rkey(me, mr, iova);
	check_ok(status_of(me, READ(.length = 64)));
	check(has_pattern(me->memory, 64, !me->id));
	meet(me);
	check_ok(ibv_dereg_mr(mr));
}

PAIR_TEST(a_target_needs_an_ah_for_the_requester, .second.is_stranger = true)
{
	if (me->id == 0)
		check_equal(status_of(me, READ(.length = 8)), UNKNOWN_REQUESTER);
	meet(me);
	if (me->id == 1)
		check(me->ah = make_ah(me->pd, me->other.gid));
	meet(me);
	check_ok(status_of(me, READ(.length = 8)));
}

PAIR_TEST(a_qp_reads_from_itself, .first.is_stranger = true, .second.is_stranger = true)
{
	me->other = me->own;
	me->other.address += KIB;
	check(me->ah = make_ah(me->pd, me->own.gid));
	fill_pattern(me->memory + KIB, 64, 1);
	check_ok(status_of(me, READ(.length = 64)));
	check(has_pattern(me->memory, 64, 1));
}

PAIR_TEST(the_first_generation_has_no_rdma_with_later_ones, .first.settings = "PART_ID=0xefa0")
{
	check_equal(status_of(me, READ(.length = 8)), MISMATCH);
}

PAIR_TEST(memory_unmapped_while_registered_gives_an_error)
{
	void *page = mmap(NULL, 64, PROT_READ, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
	struct ibv_mr *mr = ibv_reg_mr(me->pd, page, 64, IBV_ACCESS_REMOTE_READ);

	check_ok(munmap(page, 64));
	tell_rkey(me, mr, (uintptr_t)page);
	check_equal(status_of(me, READ(.length = 64)), BAD_RKEY);
	meet(me);
	check_ok(ibv_dereg_mr(mr));
}

static void write_with_immediate(struct side *me)
{
	bool is_unsolicited = me->shape.qp_flags & QP_UNSOLICITED;
	struct completion got;

	if (me->id == 0) {
		fill_pattern(me->memory, MIB + 1, 1);
		check_ok(status_of(me, WRITE_IMMEDIATE(.length = MIB + 1, .immediate = 77)));
		return;
	}
	if (!is_unsolicited) {
		check_quiet(me);
		post_receive(me, 5, 2 * MIB, 8);
	}
	got = await(me);
	check(!got.status && got.opcode == IBV_WC_RECV_RDMA_WITH_IMM && got.immediate == 77);
	check(got.length == MIB + 1 && got.is_unsolicited == is_unsolicited);
	check_equal(got.id, is_unsolicited ? 0 : 5);
	check(has_pattern(me->memory, MIB + 1, 1) && is_blank(me->memory + 2 * MIB, 8));
}

PAIR_TEST(a_write_with_immediate_takes_a_receive, .need = NEEDS_WRITE)
{
	write_with_immediate(me);
}

PAIR_TEST(an_unsolicited_write_takes_no_receive, .first.qp_flags = QP_UNSOLICITED,
	  .second.qp_flags = QP_UNSOLICITED, .need = NEEDS_CURRENT)
{
	write_with_immediate(me);
}

PAIR_TEST(both_ends_must_agree_on_unsolicited_writes, .first.qp_flags = QP_UNSOLICITED,
	  .need = NEEDS_CURRENT)
{
	check_equal(status_of(me, WRITE_IMMEDIATE(.length = 8)), MISMATCH);
	check_ok(status_of(me, WRITE(.length = 8)));
}

PAIR_TEST(unsolicited_writes_can_overrun_any_cq, .first.qp_flags = QP_UNSOLICITED,
	  .second = {.qp_flags = QP_UNSOLICITED, .ends_by = SIGABRT}, .need = NEEDS_CURRENT)
{
	if (me->id == 1)
		pause();
	for (int i = 0; i <= 2 * DEPTH; i++)
		check_ok(status_of(me, WRITE_IMMEDIATE(.length = 8)));
	check_equal(status_of(me, WRITE_IMMEDIATE(.length = 8)), NO_QP);
}

PAIR_TEST(wide_entries_carry_80_bytes_inline,
	  .first = {.qp_flags = QP_INLINE_WRITE, .inline_max = 80}, .need = NEEDS_CURRENT)
{
	for (size_t i = 0; i < 3 * (size_t)DEPTH; i++) {
		uint8_t *place = me->memory + i * 160;

		if (me->id == 0) {
			fill_pattern(place, 160, i);
			check_ok(status_of(me, WRITE(0, i * 160, 80, true)));
			check_ok(status_of(me, SEND(0, i * 160 + 80, 80, true)));
		} else {
			post_receive(me, 1, i * 160 + 80, 80);
			check_equal(await(me).length, 80);
			check(has_pattern(place, 160, i));
		}
	}
}
