/* A seeded random mix of messages and RMA, both ways at once, with cancels and cache flushes. */
#include "gpu.h"

#define ROUNDS 40
#define BATCH 12
#define SLOT (600 * KIB)

enum kind {
	MESSAGE,
	WRITE,
	READ
};

/* Both ranks draw the same. */
struct step {
	enum kind kind;
	int starter;
	enum memory memory[2];
	size_t size;
	bool vectored[2];
	int canceller; /* A rank, or nobody. */
	uint64_t seed;

	struct buffer buffer;
	struct op op;
};

static struct step draw(uint64_t *random)
{
	static const enum memory kinds[] = {ON_GPU, ON_GPU, ON_GPU_1, ON_HOST, MAPPABLE, NO_HANDLE};
	static const size_t limits[] = {64, 20 * KIB, 100 * KIB, SLOT};
	struct step step = {.op.finished = true};
	int gpus;

	check_cuda(cuDeviceGetCount, &gpus);
	step.kind = random_below(random, 2) ? MESSAGE : WRITE + (int)random_below(random, 2);
	step.starter = (int)random_below(random, 2);
	for (int rank = 0; rank < 2; rank++) {
		step.memory[rank] = kinds[random_below(random, COUNT(kinds))];
		if (step.memory[rank] == ON_GPU_1 && gpus < 2)
			step.memory[rank] = ON_GPU;
		step.vectored[rank] = !random_below(random, 4);
	}
	step.size = random_below(random, limits[random_below(random, COUNT(limits))]);
	step.canceller = step.kind == MESSAGE ? (int)random_below(random, 16) : -1;
	step.seed = random_below(random, UINT32_MAX);
	return step;
}

static void prepare(struct rank *me, struct step *step, struct buffer slot)
{
	bool starts = me->id == step->starter;

	if (step->kind != MESSAGE && !starts) {
		step->buffer = part_of(slot, 0, step->size);
		fill_buffer(step->buffer, step->seed + (step->kind == WRITE));
	} else if (starts && step->kind != READ) {
		step->buffer = patterned_buffer(step->memory[me->id], step->size, step->seed);
	} else {
		step->buffer = blank_buffer(step->memory[me->id], step->size);
	}
}

static void start(struct rank *me, struct step *step, struct gpu_target *target, size_t offset)
{
	struct iovec pieces[PIECES];
	struct iovec *iov = step->vectored[me->id] ? pieces : NULL;
	bool starts = me->id == step->starter;

	cut_up(step->buffer, pieces);
	if (step->kind == MESSAGE)
		(starts ? start_send : start_recv)(
			me, &step->op, (struct weft_msg){iov, PIECES, .tag = step->seed},
			step->buffer);
	else if (starts)
		(step->kind == WRITE ? start_write : start_read)(
			me, &step->op, target, (struct weft_rma){iov, PIECES, .address = offset},
			step->buffer);
}

static bool may_be_cancelled(const struct step *step)
{
	return step->canceller == 0 || step->canceller == 1;
}

static void finish(struct rank *me, struct step *step)
{
	if (may_be_cancelled(step))
		check_ok(weft_cancel(me->endpoint, &step->op, 0));
	if (await(me, &step->op))
		check(may_be_cancelled(step) && step->op.done.status == -ECANCELED);
	else
		check(holds_pattern(step->buffer, step->seed));
	if (step->kind == MESSAGE || me->id == step->starter)
		free_buffer(step->buffer);
}

static void play_round(struct rank *me, uint64_t *random, struct gpu_target *target)
{
	struct step steps[BATCH];

	for (size_t i = 0; i < BATCH; i++) {
		steps[i] = draw(random);
		prepare(me, &steps[i], part_of(target->buffer, i * SLOT, SLOT));
	}
	barrier(me);
	for (size_t i = 0; i < BATCH; i++) {
		size_t next = me->id ? BATCH - 1 - i : i;

		start(me, &steps[next], target, next * SLOT);
		if (random_below(random, 2))
			pump(me, 0);
	}
	if (random_below(random, 8) == (uint64_t)me->id)
		check_ok(weft_cache_flush(me->endpoint));
	for (size_t i = 0; i < BATCH; i++)
		if (steps[i].canceller == me->id)
			check_ok(weft_cancel(me->endpoint, &steps[i].op, 0));
	for (size_t i = 0; i < BATCH; i++)
		if (!may_be_cancelled(&steps[i]))
			await(me, &steps[i].op);
	barrier(me);
	for (size_t i = 0; i < BATCH; i++)
		finish(me, &steps[i]);
}

GPU_TEST(a_random_mix_keeps_its_data, .settings = "ipc_cache_entries=4; buffer_after=2")
{
	struct gpu_target target = {{.peer = me->other}, blank_buffer(ON_GPU, BATCH * SLOT)};
	struct weft_region_opts region = {target.buffer.at, BATCH * SLOT,
					  .flags = READ_WRITE | WEFT_REGION_KEY |
						   WEFT_REGION_DEVICE};
	uint64_t random = test_seed();

	check_ok(weft_region_register(me->endpoint, &region, &target.base.key));
	for (int round = 0; round < ROUNDS; round++)
		play_round(me, &random, &target);
	deregister(me, target.base.key);
	barrier(me);
	free_buffer(target.buffer);
}
