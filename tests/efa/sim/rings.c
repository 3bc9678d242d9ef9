/* Programs that write the send queue themselves, as libfabric does, and get it wrong. */
#include "rig.h"

#define WQE_SIZE 64
#define BATCH_MAX 16
#define PHASE 0x01
#define META 0x80
#define INLINE 0x20
#define WHOLE_AND_SIGNALLED 0x1c

/* libefa's efadv_wq_attr, which the headers here may lack. */
struct raw_queue {
	uint64_t comp_mask;
	uint8_t *entries;
	uint32_t entry_size, depth;
	volatile uint32_t *doorbell;
	uint64_t rest;
};

static struct raw_queue raw_send_queue(struct side *me)
{
	int (*query)(struct ibv_qp *, struct raw_queue *, struct raw_queue *, uint32_t) =
		dlsym(RTLD_DEFAULT, "efadv_query_qp_wqs");
	struct raw_queue sends, receives;

	check(query);
	check_ok(query(me->qp, &sends, &receives, sizeof(sends)));
	return sends;
}

static void write_entry(struct side *me, uint32_t index, uint8_t kind, uint8_t control,
			uint8_t count)
{
	uint8_t *entry = raw_send_queue(me).entries + (size_t)index * WQE_SIZE;

	entry[2] = kind;
	entry[3] = control;
	entry[6] = count;
}

static void ring(struct side *me, uint32_t count)
{
	__atomic_store_n(raw_send_queue(me).doorbell, count, __ATOMIC_RELEASE);
}

PAIR_TEST(a_malformed_entry_fails, .first.settings = "PROFILE=send", .need = NEEDS_CURRENT)
{
	static const struct {
		uint8_t kind, control, count;
		const char *status;
	} cases[] = {
		{META | 1, WHOLE_AND_SIGNALLED, 1, "status-3"},
		{META | 5, WHOLE_AND_SIGNALLED, 1, "status-3"},
		{META, 0x0c, 0, "status-2"},
		{META, WHOLE_AND_SIGNALLED, 3, "status-2"},
		{META | INLINE, WHOLE_AND_SIGNALLED, 33, "status-6"},
	};

	for (uint32_t i = 0; me->id == 0 && i < COUNT(cases); i++) {
		long long before = weft_efasim_count(cases[i].status);

		write_entry(me, i, cases[i].kind, cases[i].control, cases[i].count);
		ring(me, i + 1);
		while (weft_efasim_count(cases[i].status) == before)
			usleep(1000);
	}
}

PAIR_TEST(a_doorbell_for_too_many_entries_aborts, .first.ends_by = SIGABRT,
	  .second.ends_by = SIGABRT, .need = NEEDS_CURRENT)
{
	/* One rings past the queue's depth, and the other for an entry that is not there. */
	for (uint32_t i = 0; me->id == 0 && i < DEPTH; i++)
		write_entry(me, i, META, WHOLE_AND_SIGNALLED, 0);
	ring(me, me->id == 0 ? DEPTH + 1 : 1);
	pause();
}

PAIR_TEST(a_batch_too_long_for_one_doorbell_is_counted, .need = NEEDS_CURRENT)
{
	long long before = weft_efasim_count("batch-overruns:1:0");

	if (me->id == 1)
		return;
	/* libefa keeps the rule, on every lap. */
	for (int i = 0; i < 3 * DEPTH; i++)
		check_ok(status_of(me, READ(.length = 8)));
	for (uint32_t i = 0; i < BATCH_MAX; i++)
		write_entry(me, i, META, WHOLE_AND_SIGNALLED | PHASE, 0);
	check_equal(weft_efasim_count("batch-overruns:1:0"), before);
	write_entry(me, BATCH_MAX, META, WHOLE_AND_SIGNALLED | PHASE, 0);
	check_equal(weft_efasim_count("batch-overruns:1:0"), before + 1);
	check_equal(weft_efasim_count("batch-overruns:1:0"), before + 1);
}
