/*
 * Cancels, deadlines, closes and deaths, at each stage of a transfer. The stand-in's GPUs stop
 * after a number of copies; on a real one, the stage is whatever the timing makes it.
 */
#include "gpu.h"

#define DEADLINE_MS 15

enum way {
	BY_CANCEL,
	BY_DEADLINE,
	BY_CLOSE,
	BY_DEATH
};

static struct scene {
	enum way way;
	enum memory memory[2]; /* By rank. */
	size_t size;
	int copies; /* How many each GPU does. Negative: only rank 0 has posted. */
	int ender;
	uint64_t serial;
} scene;

static void for_each_scene(enum way way, void (*play)(struct rank *me), struct rank *me)
{
	static const enum memory pairs[][2] = {
		{ON_GPU, ON_GPU}, {ON_GPU, ON_HOST}, {ON_HOST, ON_GPU}, {MAPPABLE, ON_GPU}};
	static const struct {
		size_t size;
		int copies;
	} stages[] = {{SMALL, 0},   {SMALL, 1},   {2 * MIB, -1},
		      {2 * MIB, 0}, {2 * MIB, 3}, {2 * MIB, 40}};

	for (size_t i = 0; i < 2 * COUNT(pairs) * COUNT(stages); i++) {
		const enum memory *pair = pairs[i / 2 % COUNT(pairs)];
		size_t stage = i / 2 / COUNT(pairs);

		scene = (struct scene){way,
				       {pair[0], pair[1]},
				       stages[stage].size,
				       stages[stage].copies,
				       (int)(i % 2),
				       i};
		if (scene.copies < 0 && scene.ender && way <= BY_DEADLINE)
			continue;
		if (me)
			play(me);
		else
			run_ranks(play, (struct plan){.before_open = use_gpu,
						      .may_die = way == BY_DEATH ? 3 : 0});
	}
}

static uint32_t timeout_for(const struct rank *me)
{
	return scene.way == BY_DEADLINE && me->id == scene.ender ? DEADLINE_MS : 0;
}

static void reach_the_stage(struct rank *me)
{
	for (int i = 0; i < 6; i++)
		pump(me, 1);
	barrier(me);
}

/* An operation that is past cancelling must finish its copies, so they are allowed again. */
static void end_it(struct rank *me, struct op *op)
{
	struct op closed = {0};

	if (scene.way == BY_CANCEL)
		check_ok(weft_cancel(me->endpoint, op, 0));
	if (scene.way == BY_CLOSE)
		check_ok(weft_endpoint_close(me->endpoint, 0, &closed));
	for (int i = 0; i < 2 * DEADLINE_MS && !op->finished; i++)
		pump(me, 1);
	if (!op->finished)
		allow_copies(STANDIN_ALWAYS);
	await(me, op);
	check_no_copy_is_pending();
	allow_copies(STANDIN_ALWAYS);
	if (scene.way == BY_CLOSE)
		await(me, &closed);
}

static void check_status(const struct rank *me, int status)
{
	static const int own[] = {-ECANCELED, -ETIMEDOUT, -ETIMEDOUT, 0};
	static const int others[] = {-ECANCELED, -ECANCELED, -ESHUTDOWN, -ECONNRESET};

	/* Between hosts, a close with no time to spare may lose its goodbye. */
	if (scene.way == BY_CLOSE && me->id != scene.ender && !on_shm() && status == -ECONNRESET)
		return;
	if (status && status != -ECANCELED)
		check_equal(status, (me->id == scene.ender ? own : others)[scene.way]);
}

/* The survivor may be waiting for a message that has never left, or for a receive that has gone. */
static void outlive(struct rank *me, struct op *op)
{
	allow_copies(STANDIN_ALWAYS);
	if (scene.way <= BY_DEADLINE) {
		reach_the_stage(me);
		check_ok(weft_cancel(me->endpoint, op, 0));
	}
	await(me, op);
	check_no_copy_is_pending();
}

/* Ends the scene, and checks that the buffer is its owner's from the completion on. */
static void play_out(struct rank *me, struct op *op, struct buffer buffer, bool receiving)
{
	bool ender = me->id == scene.ender;

	reach_the_stage(me);
	if (ender && scene.way == BY_DEATH)
		for (;;)
			pump(me, 1);
	if (ender)
		end_it(me, op);
	else if (scene.way == BY_DEATH)
		kill_rank(me, scene.ender);
	if (!ender) {
		barrier(me);
		outlive(me, op);
	}
	check_status(me, op->done.status);
	if (receiving && !op->done.status)
		check_whole(buffer, scene.serial);
	fill_buffer(buffer, UINT32_MAX);
	if (ender)
		barrier(me);
	if (ender && scene.way <= BY_DEADLINE)
		reach_the_stage(me);
	barrier(me);
	check_whole(buffer, UINT32_MAX);
}

static void end_a_message(struct rank *me)
{
	enum memory mine = scene.memory[me->id];
	struct buffer buffer = me->id ? blank_buffer(mine, scene.size)
				      : patterned_buffer(mine, scene.size, scene.serial);
	struct op op = {.finished = true, .done.status = -ECANCELED};

	shake_hands(me);
	allow_copies(scene.copies < 0 ? 0 : scene.copies);
	if (!me->id || scene.copies >= 0)
		(me->id ? start_recv : start_send)(
			me, &op,
			(struct weft_msg){.tag = scene.serial, .timeout_ms = timeout_for(me)},
			buffer);
	play_out(me, &op, buffer, me->id);
	free_buffer(buffer);
}

GPU_TEST(a_message_is_cancelled_at_every_stage)
{
	for_each_scene(BY_CANCEL, end_a_message, me);
}

GPU_TEST(a_message_meets_its_deadline_at_every_stage)
{
	for_each_scene(BY_DEADLINE, end_a_message, me);
}

TEST(an_endpoint_closes_at_every_stage_of_a_message)
{
	for_each_scene(BY_CLOSE, end_a_message, NULL);
}

TEST(a_peer_dies_at_every_stage_of_a_message)
{
	for_each_scene(BY_DEATH, end_a_message, NULL);
}

/* The target has no operation, so a deregistration stands in for it. */
static void end_the_target(struct rank *me, struct gpu_target *target)
{
	struct op gone = {0};

	reach_the_stage(me);
	if (scene.way == BY_DEATH && scene.ender)
		for (;;)
			pump(me, 1);
	if (scene.way == BY_DEATH)
		kill_rank(me, 0);
	allow_copies(STANDIN_ALWAYS);
	barrier(me);
	if (scene.way <= BY_DEADLINE)
		reach_the_stage(me);
	if (scene.way == BY_CLOSE && scene.ender)
		check_ok(weft_endpoint_close(me->endpoint, 0, &gone));
	else
		check_ok(weft_region_deregister(me->endpoint, target->base.key, NULL, &gone));
	/* A close with no time to spare may leave replies behind. */
	check(!await(me, &gone) ||
	      (gone.done.flags == WEFT_CLOSED && gone.done.status == -ETIMEDOUT));
	check_no_copy_is_pending();
	fill_buffer(target->buffer, UINT32_MAX);
	barrier(me);
	check_whole(target->buffer, UINT32_MAX);
	free_buffer(target->buffer);
}

static void end_an_access(struct rank *me)
{
	bool reading = scene.serial / 8 % 2;
	struct weft_rma rma = {.timeout_ms = timeout_for(me)};
	struct op op;

	if (scene.copies < 0 || (scene.ender && scene.way <= BY_DEADLINE))
		return;
	struct gpu_target target = open_gpu_target(me, scene.memory[1],
						   (struct weft_region_opts){.length = scene.size});

	if (is_target(me))
		fill_buffer(target.buffer, scene.serial);
	shake_hands(me);
	allow_copies(scene.copies);
	if (is_target(me)) {
		end_the_target(me, &target);
		return;
	}
	struct buffer buffer = blank_buffer(scene.memory[0], scene.size);

	(reading ? start_read : start_write)(me, &op, &target, rma, buffer);
	play_out(me, &op, buffer, reading);
	free_buffer(buffer);
}

GPU_TEST(an_access_is_cancelled_at_every_stage)
{
	for_each_scene(BY_CANCEL, end_an_access, me);
}

GPU_TEST(an_access_meets_its_deadline_at_every_stage)
{
	for_each_scene(BY_DEADLINE, end_an_access, me);
}

TEST(an_endpoint_closes_at_every_stage_of_an_access)
{
	for_each_scene(BY_CLOSE, end_an_access, NULL);
}

TEST(a_peer_dies_at_every_stage_of_an_access)
{
	for_each_scene(BY_DEATH, end_an_access, NULL);
}

/* The receiver makes no progress meanwhile, so its GPU reads the new content. */
GPU_TEST(bytes_written_to_a_cancelled_sends_buffer_are_never_delivered)
{
	struct buffer buffer =
		me->id ? blank_buffer(ON_GPU, LARGE) : patterned_buffer(ON_GPU, LARGE, 1);
	struct op op;

	shake_hands(me);
	allow_copies(0);
	(me->id ? start_recv : start_send)(me, &op, (struct weft_msg){0}, buffer);
	if (me->id == on_shm())
		await_pending_copy(me);
	reach_the_stage(me);
	if (!me->id) {
		check_ok(weft_cancel(me->endpoint, &op, 0));
		await(me, &op);
		fill_buffer(buffer, 2);
	}
	barrier_without_progress(me);
	allow_copies(STANDIN_ALWAYS);
	if (await(me, &op) || standin)
		check_equal(op.done.status, -ECANCELED);
	else if (me->id)
		check_whole(buffer, 1);
	free_buffer(buffer);
}

/* Within a process the receiver copies from the sender's own addresses, slice by slice. */
GPU_TEST(a_cancelled_send_may_be_freed_while_another_reactor_of_its_process_copies, .ranks = 1)
{
	struct buffer from = patterned_buffer(ON_GPU, LARGE, 1);
	struct buffer to = blank_buffer(ON_HOST, LARGE);
	struct weft_reactor *second;
	struct op send, receive;

	check_ok(weft_reactor_open(&(struct weft_reactor_opts){.settings = me->settings}, &second));
	struct rank twin = open_twin(me, second);

	allow_copies(0);
	start_send(me, &send, (struct weft_msg){0}, from);
	start_recv(&twin, &receive, (struct weft_msg){0}, to);
	while (standin ? !standin->counts().pending : !receive.finished) {
		pump(me, 0);
		pump(&twin, 0);
	}
	check_ok(weft_cancel(me->endpoint, &send, 0));
	free_buffer(from);
	allow_copies(STANDIN_ALWAYS);
	settle(&twin);
	while (!send.finished || !receive.finished) {
		pump(me, 0);
		pump(&twin, 0);
	}
	check_equal(receive.done.status, standin ? -ECANCELED : 0);
	check_ok(weft_endpoint_close(twin.endpoint, 0, &receive));
	for (receive.finished = false; !receive.finished; pump(me, 0))
		pump(&twin, 0);
	check_ok(weft_reactor_close(second));
	free_buffer(to);
}

GPU_TEST(either_end_of_a_message_to_itself_may_be_cancelled, .ranks = 1)
{
	me->other = me->peers[0];
	for (int i = 0; i < 4; i++) {
		struct buffer from = patterned_buffer(ON_GPU, LARGE, 1);
		struct buffer to = blank_buffer(i / 2 ? ON_HOST : ON_GPU, LARGE);
		struct op ops[2];

		allow_copies(0);
		start_recv(me, &ops[1], (struct weft_msg){0}, to);
		start_send(me, &ops[0], (struct weft_msg){0}, from);
		settle(me);
		check_ok(weft_cancel(me->endpoint, &ops[i % 2], 0));
		check_equal(await(me, &ops[0]), await(me, &ops[1]));
		check(ops[0].done.status == -ECANCELED || (!standin && holds_pattern(to, 1)));
		check_no_copy_is_pending();
		free_buffer(from);
		free_buffer(to);
	}
}

/* A transport that probes has stopped by then, since nothing was waiting for the peer. */
GPU_TEST(a_sleeping_receiver_learns_that_the_sender_of_an_unexpected_message_died, .may_die = 1)
{
	struct buffer buffer = patterned_buffer(me->id ? ON_HOST : ON_GPU, LARGE, 1);
	struct op op;

	shake_hands(me);
	allow_copies(0);
	if (!me->id) {
		start_send(me, &op, (struct weft_msg){0}, buffer);
		for (;;)
			pump(me, 1);
	}
	await_unexpected(me, 1);
	pump(me, 60);
	start_recv(me, &op, (struct weft_msg){0}, buffer);
	settle(me);
	kill_rank(me, 0);
	if (await(me, &op) || standin)
		check_equal(op.done.status, -ECONNRESET);
	free_buffer(buffer);
}
