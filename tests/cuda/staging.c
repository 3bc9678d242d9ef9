/* Staging takes few calls to the driver, and bounded memory. No transport reaches managed memory.
 */
#include "gpu.h"

#define SIZE (16 * MIB)
#define SLICE (256 * KIB)
#define CHUNK (32 * KIB)
/* Less than the requests that may be in flight, so that all arrive while the GPU stands still. */
#define ACCESS (21 * CHUNK + 100)

/* That have been started. */
static long copies(void)
{
	struct standin_counts counts = standin->counts();

	return counts.copies + counts.pending;
}

GPU_TEST(a_message_takes_one_copy_for_each_256_KiB_at_either_end)
{
	need_standin();
	struct buffer buffer =
		me->id ? blank_buffer(NO_HANDLE, SIZE) : patterned_buffer(NO_HANDLE, SIZE, 1);
	long before = copies();
	struct op op;

	(me->id ? start_recv : start_send)(me, &op, (struct weft_msg){0}, buffer);
	check_ok(await(me, &op));
	check_text(op.done.protocol, "staged");
	check_equal(copies() - before, SIZE / SLICE);
	check_whole(buffer, 1);
	free_buffer(buffer);
}

GPU_TEST(a_message_has_4_MiB_on_its_way_to_a_gpu_that_stands_still)
{
	need_standin();
	struct buffer buffer =
		me->id ? blank_buffer(NO_HANDLE, SIZE) : patterned_buffer(NO_HANDLE, SIZE, 1);
	long before = copies();
	struct op op;

	allow_copies(me->id ? 0 : STANDIN_ALWAYS);
	(me->id ? start_recv : start_send)(me, &op, (struct weft_msg){0}, buffer);
	while (me->id && standin->counts().pending < 16)
		pump(me, 1);
	barrier(me);
	settle(me);
	check_equal(copies() - before, 4 * MIB / SLICE);
	barrier(me);
	allow_copies(STANDIN_ALWAYS);
	check_ok(await(me, &op));
	check_whole(buffer, 1);
	free_buffer(buffer);
}

struct scene {
	struct gpu_target target;
	struct buffer ours;
	struct weft_counter counter;
	bool is_on_gpu, writing;
	struct op op;
	long copies_before;
};

/* Only the rank @gpu_rank has GPU memory. Its GPU stands still until all chunks have met it. */
static void begin(struct rank *me, struct scene *scene, int gpu_rank, bool writing)
{
	enum memory memory = me->id == gpu_rank ? NO_HANDLE : ON_HOST;

	*scene = (struct scene){.is_on_gpu = me->id == gpu_rank, .writing = writing};
	scene->target = open_gpu_target(
		me, memory,
		(struct weft_region_opts){.length = ACCESS, .counter = &scene->counter});
	scene->ours = writing ? patterned_buffer(memory, ACCESS, 1) : blank_buffer(memory, ACCESS);
	if (is_target(me) && !writing)
		fill_buffer(scene->target.buffer, 1);
	scene->copies_before = copies();
	allow_copies(0);
	barrier(me);
	if (is_initiator(me))
		(writing ? start_write : start_read)(me, &scene->op, &scene->target,
						     (struct weft_rma){0}, scene->ours);
	/* The first chunk's copy, and those of the two bundles that are full. */
	while (scene->is_on_gpu && standin->counts().pending < 3)
		pump(me, 1);
	barrier(me);
	settle(me);
	barrier(me);
}

static void end(struct rank *me, struct scene *scene)
{
	check_no_copy_is_pending();
	close_gpu_target(me, &scene->target);
	free_buffer(scene->ours);
}

GPU_TEST(the_chunks_of_an_access_share_copies_while_the_gpu_is_busy)
{
	struct scene scene;

	need_standin();
	for (int i = 0; i < 4; i++) {
		begin(me, &scene, i / 2, i % 2);
		allow_copies(STANDIN_ALWAYS);
		if (is_initiator(me)) {
			check_ok(await(me, &scene.op));
			check_text(scene.op.done.protocol, "rma-messages");
		}
		barrier(me);
		/* Of 22 chunks, the first goes alone. The last may be late for its bundle. */
		if (scene.is_on_gpu)
			check(copies() - scene.copies_before <= 5);
		if (is_target(me) == scene.writing)
			check_whole(scene.writing ? scene.target.buffer : scene.ours, 1);
		check_equal(scene.counter.done, is_target(me) && scene.writing);
		end(me, &scene);
	}
}

GPU_TEST(a_shared_copy_that_fails_fails_the_access)
{
	struct scene scene;

	need_standin();
	for (int i = 0; i < 4; i++) {
		begin(me, &scene, i / 2, i % 2);
		/* The last bundle waits for the others, so its copy is the next. */
		standin->inject(STANDIN_COPY, scene.is_on_gpu);
		allow_copies(STANDIN_ALWAYS);
		if (is_initiator(me)) {
			check_equal(await(me, &scene.op), -EIO);
			check_ok(flush(me, me->other));
		}
		barrier(me);
		check_equal(scene.counter.done, 0);
		end(me, &scene);
	}
}

GPU_TEST(a_cancel_ends_the_chunks_that_share_a_copy)
{
	struct scene scene;

	need_standin();
	for (int writing = 0; writing < 2; writing++) {
		begin(me, &scene, 0, writing);
		if (is_initiator(me)) {
			check_ok(weft_cancel(me->endpoint, &scene.op, 0));
			check_equal(await(me, &scene.op), -ECANCELED);
			check_no_copy_is_pending();
			check_ok(flush(me, me->other));
		}
		allow_copies(STANDIN_ALWAYS);
		barrier(me);
		check(!is_target(me) || !writing || holds_blanks(scene.target.buffer));
		end(me, &scene);
	}
}
