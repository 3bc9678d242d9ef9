/* Regions, RMA and atomics. Rank 0 acts on rank 1, which makes progress in meet(). */
#include <limits.h>

#include "node.h"

#define KEY UINT64_C(0xabcdef0123456789)
#define REMOTE (FI_REMOTE_READ | FI_REMOTE_WRITE)

static struct fid_mr *expose(struct node *me, void *memory, size_t size, uint64_t access,
			     uint64_t key)
{
	struct fid_mr *region;

	check_ok(fi_mr_reg(me->domain, memory, size, access, 0, key, 0, &region, NULL));
	meet(me);
	return region;
}

static void withdraw(struct node *me, struct fid_mr *region)
{
	meet(me);
	check_ok(fi_close(&region->fid));
}

static int write_and_wait(struct node *me, fi_addr_t to, const void *buffer, size_t size,
			  uint64_t address, uint64_t key)
{
	struct request request;

	post(me, fi_write(me->ep, buffer, size, NULL, to, address, key, fresh(&request)));
	finish(me, &request);
	check_equal(request.entry.flags, FI_RMA | FI_WRITE);
	return request.entry.err;
}

static int read_and_wait(struct node *me, void *buffer, size_t size, uint64_t address, uint64_t key)
{
	struct request request;

	post(me, fi_read(me->ep, buffer, size, NULL, me->other, address, key, fresh(&request)));
	finish(me, &request);
	check_equal(request.entry.flags, FI_RMA | FI_READ);
	return request.entry.err;
}

NODES_TEST(a_completed_write_is_there_and_reads_back)
{
	char *memory = blank(LARGE + 3);
	struct fid_mr *region = expose(me, memory, LARGE + 3, REMOTE, KEY);

	check(fi_mr_key(region) == KEY);
	for (size_t size = 0; size <= LARGE; size = size ? 8 * size : 12) {
		char *out = patterned(size, size), *in = blank(size);

		if (!me->id)
			check_ok(write_and_wait(me, me->other, out, size, 3, KEY));
		meet(me);
		if (me->id)
			check(is_blank(memory, 3) && has_pattern(memory + 3, size, size));
		else
			check(!read_and_wait(me, in, size, 3, KEY) && has_pattern(in, size, size));
		meet(me);
		free(out);
		free(in);
	}
	withdraw(me, region);
	free(memory);
}

static void use_every_call(struct node *me, char *out)
{
	char *in = blank(100);
	struct iovec from[] = {{out + 10, 4}, {out + 14, 6}}, to[] = {{in, 30}, {in + 30, 20}};
	struct fi_rma_iov range = {20, 10, KEY};
	struct fi_msg_rma msg = {ONE_BUFFER(out + 20, 10), .addr = me->other, .rma_iov = &range,
				 .rma_iov_count = 1};
	struct request request;

	post(me, fi_inject_write(me->ep, out, 10, me->other, 0, KEY));
	post(me, fi_writev(me->ep, from, NULL, 2, me->other, 10, KEY, NULL));
	post(me, fi_writemsg(me->ep, &msg, FI_INJECT));
	memset(out + 20, 0, 10);
	range.addr = 30;
	msg.msg_iov = &(struct iovec){out + 30, 20};
	msg.context = fresh(&request);
	post(me, fi_writemsg(me->ep, &msg, FI_COMPLETION | FI_DELIVERY_COMPLETE));
	check(!fi_cntr_wait(me->counters[WRITES], 4, -1) && !finish(me, &request));

	post(me, fi_readv(me->ep, to, NULL, 2, me->other, 0, KEY, NULL));
	range = (struct fi_rma_iov){0, 50, KEY};
	msg.msg_iov = &(struct iovec){in + 50, 50};
	post(me, fi_readmsg(me->ep, &msg, 0));
	check_ok(fi_cntr_wait(me->counters[READS], 2, -1));
	check(has_pattern(in, 50, 1) && has_pattern(in + 50, 50, 1));
	collect_for_a_while(me);
	check(fi_cntr_read(me->counters[WRITES]) == 4 && fi_cntr_read(me->counters[READS]) == 2);
	free(in);
}

NODES_TEST(every_call_moves_its_bytes_and_counts_once, .counted = true, .selective = true)
{
	char *memory = me->id ? blank(50) : patterned(50, 1);
	struct fid_mr *region = expose(me, memory, 50, REMOTE, KEY);

	if (!me->id)
		use_every_call(me, memory);
	withdraw(me, region);
	check(!me->id || has_pattern(memory, 50, 1));
	/* Without FI_RMA_EVENT these can be bound, and stand still. */
	check(!fi_cntr_read(me->counters[REMOTE_WRITES]) &&
	      !fi_cntr_read(me->counters[REMOTE_READS]));
	free(memory);
}

NODES_TEST(a_write_with_data_makes_an_entry_at_the_target)
{
	char *memory = me->id ? blank(LARGE) : patterned(LARGE, 1);
	struct fid_mr *region = expose(me, memory, LARGE, REMOTE, KEY);
	struct fi_cq_tagged_entry entry;
	struct request request;
	fi_addr_t source;

	if (!me->id) {
		post(me, fi_writedata(me->ep, memory, LARGE, NULL, KEY, me->other, 0, KEY,
				      fresh(&request)));
		check(!finish(me, &request) && request.entry.flags == (FI_RMA | FI_WRITE));
		post(me, fi_inject_writedata(me->ep, memory, 8, KEY + 1, me->other, 0, KEY));
	}
	for (uint64_t i = 0; me->id && i < 2; i++) {
		check_equal(fi_cq_sreadfrom(me->cq, &entry, 1, &source, NULL, -1), 1);
		check_equal(entry.flags, FI_RMA | FI_REMOTE_WRITE | FI_REMOTE_CQ_DATA);
		check(entry.data == KEY + i && entry.len == (i ? 8 : LARGE) && !entry.op_context);
		check(source == me->other);
	}
	withdraw(me, region);
	check(has_pattern(memory, LARGE, 1));
	free(memory);
}

NODES_TEST(wrong_keys_ranges_and_rights_fail_as_entries, .counted = true)
{
	char *memory = blank(16), word[8] = {0};
	struct fid_mr *region = expose(me, memory, 16, FI_REMOTE_READ, KEY), *twin;

	check_equal(fi_mr_reg(me->domain, word, 8, REMOTE, 0, KEY, 0, &twin, NULL), -FI_ENOKEY);
	/* Only keys that peers can use must differ. */
	check_ok(fi_mr_reg(me->domain, word, 8, FI_SEND | FI_WRITE, 0, KEY, 0, &twin, NULL));
	check_ok(fi_close(&twin->fid));
	check_equal(read_and_wait(me, word, 8, 0, KEY + 1), FI_ENOKEY);
	check_equal(read_and_wait(me, word, 8, 9, KEY), FI_EACCES);
	check_equal(write_and_wait(me, me->other, word, 8, 0, KEY), FI_EACCES);
	check_ok(read_and_wait(me, word, 8, 8, KEY));
	withdraw(me, region);
	meet(me);
	check_equal(read_and_wait(me, word, 8, 0, KEY), FI_ENOKEY);
	check(fi_cntr_readerr(me->counters[READS]) == 3 && fi_cntr_read(me->counters[READS]) == 1);
	check(fi_cntr_readerr(me->counters[WRITES]) == 1 && is_blank(memory, 16));
	free(memory);
}

NODES_TEST(a_region_is_on_every_endpoint_of_its_domain_whenever_that_opens)
{
	uint64_t words[2] = {0};
	struct fid_mr *region = expose(me, words, sizeof(words), REMOTE, KEY);
	struct fid_ep *later = add_endpoint(me);
	struct weft_address name = name_of(later), names[2];

	exchange(me, &name, names, sizeof(name));
	check_ok(write_and_wait(me, insert(me, &names[!me->id]), &(uint64_t){5}, 8, 0, KEY));
	meet(me);
	check_ok(fi_close(&later->fid));
	check_ok(write_and_wait(me, me->other, &(uint64_t){6}, 8, 8, KEY));
	withdraw(me, region);
	check(words[0] == 5 && words[1] == 6);
}

NODES_TEST(the_basic_mode_has_virtual_addresses_and_the_providers_keys, .mr_mode = 1)
{
	uint64_t word = 0;
	struct fid_mr *first = expose(me, &word, 8, REMOTE, 0),
		      *second = expose(me, &word, 8, REMOTE, 0);
	uint64_t mine[] = {(uintptr_t)&word, fi_mr_key(second)}, all[2][2];

	exchange(me, mine, all, sizeof(mine));
	check_ok(
		write_and_wait(me, me->other, &(uint64_t){7}, 8, all[!me->id][0], all[!me->id][1]));
	withdraw(me, first);
	withdraw(me, second);
	check_equal(word, 7);
}

NODES_TEST(on_request_the_provider_chooses_the_keys, .mr_mode = FI_MR_PROV_KEY)
{
	uint64_t words[2] = {0}, keys[2];
	struct fid_mr *first = expose(me, words, 8, REMOTE, 0),
		      *second = expose(me, words + 1, 8, REMOTE, 0);

	exchange(me, &(uint64_t){fi_mr_key(second)}, keys, sizeof(*keys));
	check_ok(write_and_wait(me, me->other, &(uint64_t){7}, 8, 0, keys[!me->id]));
	withdraw(me, first);
	withdraw(me, second);
	check(words[0] == 0 && words[1] == 7);
}

NODES_TEST(a_later_endpoint_does_not_change_how_keys_are_chosen)
{
	uint64_t word = 0;
	struct fid_mr *first = expose(me, &word, 8, REMOTE, 1);
	struct fid_ep *later;

	me->info->domain_attr->mr_mode = FI_MR_PROV_KEY | FI_MR_VIRT_ADDR;
	check_ok(fi_endpoint(me->domain, me->info, &later, NULL));
	check_ok(fi_close(&later->fid));
	struct fid_mr *second = expose(me, &word, 8, REMOTE, 500);

	check_equal(fi_mr_key(second), 500);
	withdraw(me, first);
	withdraw(me, second);
}

NODES_TEST(a_counter_that_is_bound_late_counts_from_then_on, .caps = ALL_CAPS | FI_RMA_EVENT)
{
	uint64_t word = 0;
	struct fid_mr *region = expose(me, &word, 8, REMOTE, KEY);

	for (int round = 0; round < 2; round++) {
		for (int kind = 0; round && kind < KINDS; kind++)
			check_ok(fi_cntr_open(me->domain, &(struct fi_cntr_attr){0},
					      &me->counters[kind], NULL));
		bind_counters(me, me->ep);
		meet(me);
		check_ok(write_and_wait(me, me->other, &(uint64_t){7}, 8, 0, KEY));
		check_ok(read_and_wait(me, &(uint64_t){0}, 8, 0, KEY));
		send_tagged(me, me->other, 8, 1);
		receive_tagged(me, me->other, 8, 1);
		meet(me);
	}
	for (int kind = 0; kind < KINDS; kind++)
		check_equal(fi_cntr_read(me->counters[kind]), 1);
	/* With no read of the queue. */
	check_ok(fi_trecv(me->ep, NULL, 0, NULL, me->other, 2, 0, &(struct request){0}));
	post(me, fi_tinject(me->ep, NULL, 0, me->other, 2));
	while (fi_cntr_read(me->counters[RECEIVES]) < 2)
		continue;
	check_equal(fi_cntr_read(me->counters[SENDS]), 2);
	withdraw(me, region);
}

NODES_TEST(a_fenced_send_arrives_after_the_writes_before_it, .caps = ALL_CAPS | FI_FENCE)
{
	const size_t size = 8 * MIB;
	char *memory = me->id ? blank(size) : patterned(size, 1);
	struct fid_mr *region = expose(me, memory, size, REMOTE, KEY);
	struct request written, sent;
	struct fi_msg_tagged msg = {.addr = me->other, .tag = 1, .context = fresh(&sent)};

	if (me->id) {
		receive_tagged(me, me->other, 0, 1);
		check(has_pattern(memory, size, 1));
	} else {
		post(me, fi_write(me->ep, memory, size, NULL, me->other, 0, KEY, fresh(&written)));
		post(me, fi_tsendmsg(me->ep, &msg, FI_FENCE));
		check(!finish(me, &sent) && written.finished);
	}
	withdraw(me, region);
	free(memory);
}

NODES_TEST(a_fenced_atomic_waits_for_injected_writes, .caps = ALL_CAPS | FI_FENCE)
{
	uint64_t word = 0, before;
	struct fid_mr *region = expose(me, &word, 8, REMOTE, KEY);
	struct request request;
	struct fi_msg_atomic msg = {.addr = me->other,
				    .rma_iov = &(struct fi_rma_ioc){0, 1, KEY},
				    .rma_iov_count = 1,
				    .datatype = FI_UINT64,
				    .op = FI_ATOMIC_READ,
				    .context = &request};

	for (uint64_t i = 1; i <= 100; i++) {
		fresh(&request);
		post(me, fi_inject_write(me->ep, &i, 8, me->other, 0, KEY));
		post(me, fi_fetch_atomicmsg(me->ep, &msg, &(struct fi_ioc){&before, 1}, NULL, 1,
					    FI_FENCE));
		check(!finish(me, &request) && before == i);
	}
	withdraw(me, region);
}

NODES_TEST(the_target_can_count_accesses, .caps = ALL_CAPS | FI_RMA_EVENT, .counted = true)
{
	struct fi_cntr_attr attr = {.wait_obj = FI_WAIT_UNSPEC};
	uint64_t words[2] = {0}, in;
	struct fid_mr *plain = expose(me, words, 8, REMOTE, 1),
		      *apart = expose(me, words + 1, 8, REMOTE, 2);
	struct fid_cntr *own;

	check_ok(fi_cntr_open(me->domain, &attr, &own, NULL));
	check_ok(fi_mr_bind(apart, &own->fid, FI_REMOTE_WRITE));
	meet(me);
	for (uint64_t i = 1; i <= 3; i++)
		check_ok(write_and_wait(me, me->other, &i, 8, 0, i == 3 ? 2 : 1));
	check(!read_and_wait(me, &in, 8, 0, 1) && in == 2);
	check(!fi_cntr_wait(me->counters[REMOTE_WRITES], 2, -1) && !fi_cntr_wait(own, 1, -1));
	check(words[0] == 2 && words[1] == 3);
	check_ok(fi_cntr_wait(me->counters[REMOTE_READS], 1, -1));
	check_equal(fi_close(&own->fid), -FI_EBUSY);
	withdraw(me, plain);
	withdraw(me, apart);
	check(fi_cntr_read(me->counters[REMOTE_WRITES]) == 2 && fi_cntr_read(own) == 1);
	check_equal(fi_cntr_read(me->counters[REMOTE_READS]), 1);
	check_ok(fi_close(&own->fid));
}

union number {
	uint32_t narrow;
	uint64_t wide;
	float single;
	double twice;
};

static union number number(enum fi_datatype type, int value)
{
	union number made = {.wide = 0};

	if (type == FI_FLOAT)
		made.single = (float)value;
	else if (type == FI_DOUBLE)
		made.twice = value;
	else if (type == FI_INT32 || type == FI_UINT32)
		made.narrow = (uint32_t)value;
	else
		made.wide = (uint64_t)value;
	return made;
}

/* What 12 becomes with the operand -6; or 0 for an operation that must not be offered. */
static int outcome(enum fi_datatype type, enum fi_op op)
{
	bool is_unsigned = type == FI_UINT32 || type == FI_UINT64;

	switch (op) {
	case FI_MIN:
	case FI_MAX:
		return (op == FI_MAX) == is_unsigned ? -6 : 12;
	case FI_SUM:
		return 6;
	case FI_BOR:
		return 12 | -6;
	case FI_BAND:
		return 12 & -6;
	case FI_BXOR:
		return 12 ^ -6;
	case FI_ATOMIC_READ:
		return 12;
	case FI_ATOMIC_WRITE:
	case FI_CSWAP:
		return -6;
	case FI_MSWAP:
		return -6 & 12;
	default:
		return 0;
	}
}

/* Returns whether the pair is offered in this family. */
static bool try_atomic(struct node *me, enum fi_datatype type, enum fi_op op, uint64_t family)
{
	union number start = number(type, 12), operand = number(type, -6), before = {.wide = 0},
		     after;
	struct fi_atomic_attr attr;
	struct request request;
	size_t count;
	ssize_t err = !family ? fi_atomicvalid(me->ep, type, op, &count)
		      : family == FI_FETCH_ATOMIC
			      ? fi_fetch_atomicvalid(me->ep, type, op, &count)
			      : fi_compare_atomicvalid(me->ep, type, op, &count);

	check_equal(fi_query_atomic(me->domain, type, op, &attr, family), err);
	if (!err)
		check_ok(write_and_wait(me, me->other, &start, 8, 0, KEY));
	fresh(&request);
	if (!family)
		check_equal(
			fi_atomic(me->ep, &operand, 1, NULL, me->other, 0, KEY, type, op, &request),
			err);
	else if (family == FI_FETCH_ATOMIC)
		check_equal(fi_fetch_atomic(me->ep, op == FI_ATOMIC_READ ? NULL : &operand, 1, NULL,
					    &before, NULL, me->other, 0, KEY, type, op, &request),
			    err);
	else
		check_equal(fi_compare_atomic(me->ep, &operand, 1, NULL, &start, NULL, &before,
					      NULL, me->other, 0, KEY, type, op, &request),
			    err);
	if (err)
		return false;
	check(!finish(me, &request) && count > 1 && count <= INT_MAX && attr.count == count);
	check_equal(request.entry.flags, FI_ATOMIC | (family ? FI_READ : FI_WRITE));
	check(!family || before.wide == start.wide);
	check(!read_and_wait(me, &after, 8, 0, KEY) && outcome(type, op));
	check_equal(after.wide, number(type, outcome(type, op)).wide);
	return true;
}

NODES_TEST(every_atomic_that_is_offered_works_and_the_others_are_refused)
{
	static const uint64_t families[] = {0, FI_FETCH_ATOMIC, FI_COMPARE_ATOMIC};
	uint64_t word;
	struct fid_mr *region = expose(me, &word, 8, REMOTE, KEY);
	int offered = 0;

	for (int type = FI_INT8; !me->id && type <= FI_LONG_DOUBLE_COMPLEX; type++)
		for (int op = FI_MIN; op <= FI_MSWAP; op++)
			for (size_t i = 0; i < COUNT(families); i++)
				offered += try_atomic(me, type, op, families[i]);
	check(me->id || offered == 4 * 17 + 2 * 9);
	withdraw(me, region);
}

NODES_TEST_WITH(atomics_on_arrays_in_pieces_add_up, (struct plan){.ranks = 3}, .counted = true,
		.selective = true)
{
	enum {
		ROUNDS = 100
	};
	uint32_t sums[3] = {0}, steps[] = {1, 2, 3}, before[4] = {0};
	struct fi_ioc pieces[] = {{steps, 1}, {steps + 1, 2}},
		      results[] = {{before, 2}, {before + 3, 1}};
	struct fid_mr *region = expose(me, sums, sizeof(sums), REMOTE, KEY);
	fi_addr_t target = me->peers[0];

	for (uint32_t round = 0; round < ROUNDS; round++) {
		post(me, fi_inject_atomic(me->ep, steps, 3, target, 0, KEY, FI_UINT32, FI_SUM));
		post(me,
		     fi_atomicv(me->ep, pieces, NULL, 2, target, 0, KEY, FI_UINT32, FI_SUM, NULL));
		post(me, fi_fetch_atomicv(me->ep, pieces, NULL, 2, results, NULL, 2, target, 0, KEY,
					  FI_UINT32, FI_SUM, NULL));
		check_ok(fi_cntr_wait(me->counters[READS], round + 1, -1));
		/* The two before it have taken effect, since atomics keep their order. */
		check(before[0] >= 3 * round + 2 && before[3] >= 3 * (3 * round + 2) && !before[2]);
	}
	check_ok(fi_cntr_wait(me->counters[WRITES], 2 * ROUNDS, -1));
	check_equal(fi_fetch_atomicv(me->ep, pieces, NULL, 2, results, NULL, 1, target, 0, KEY,
				     FI_UINT32, FI_SUM, NULL),
		    -FI_EINVAL);
	withdraw(me, region);
	for (size_t i = 0; !me->id && i < COUNT(sums); i++)
		check_equal(sums[i], steps[i] * 9 * ROUNDS);
}
