/* A fence or a flush for all peers orders accesses across them. Rank 0 makes the accesses. */
#include "access.h"

#define SLOW 1  /* This rank makes no progress, so a write to it cannot land. */
#define KNOWN 2 /* Has been accessed before, as rank 0 itself has. */
#define FRESH 3 /* Is first used behind the fence. */
#define RANKS 4
#define KEY 7

struct words {
	uint64_t written, added, injected;
};

static const uint64_t one = 1;

struct scene {
	struct words *words; /* This rank's region. */
	struct weft_counter counter;
	struct op early, writes[RANKS], adds[RANKS];
	uint64_t fetched[RANKS];
	bool injected[RANKS];
};

static int inject_one(struct rank *me, int rank)
{
	return weft_inject_write(me->endpoint, me->peers[rank], &one, sizeof(one), KEY,
				 offsetof(struct words, injected));
}

/* Leaves a write to the slow rank pending. */
static void begin(struct rank *me, struct scene *scene)
{
	struct words zeros = {0};
	uint64_t key;

	*scene = (struct scene){.words = region_memory(sizeof(zeros))};
	*scene->words = zeros;
	/* With a counter, only its owner's progress serves a region. */
	struct weft_region_opts opts = {scene->words, sizeof(zeros), KEY,
					me->id == SLOW ? &scene->counter : NULL,
					READ_WRITE | WEFT_REGION_KEY};

	check_ok(weft_region_register(me->endpoint, &opts, &key));
	barrier(me);
	/* Repeated, and the known rank last, so that its fastest path is ready. */
	for (int i = 0; !me->id && i < 3 * FRESH; i++)
		check_ok(write_at(me, &(struct target){.peer = me->peers[i / 3], .key = KEY}, 0,
				  &zeros, sizeof(zeros)));
	barrier(me);
	barrier_without_progress(me);
	if (!me->id)
		check_ok(weft_write(me->endpoint, me->peers[SLOW], &one, sizeof(one), KEY, 0,
				    &scene->early));
}

static void post_later_accesses(struct rank *me, struct scene *scene)
{
	static const int targets[] = {KNOWN, 0, FRESH};

	for (size_t i = 0; !me->id && i < COUNT(targets); i++) {
		int rank = targets[i], err = inject_one(me, rank);

		check(!err || err == -EAGAIN);
		scene->injected[rank] = !err;
		check_ok(weft_write(me->endpoint, me->peers[rank], &one, sizeof(one), KEY, 0,
				    &scene->writes[rank]));
		check_ok(weft_fetch_add(me->endpoint, me->peers[rank], 1, &scene->fetched[rank],
					KEY, offsetof(struct words, added), &scene->adds[rank]));
	}
}

static void meet_while_slow_rests(struct rank *me)
{
	me->id == SLOW ? barrier_without_progress(me) : barrier(me);
}

static void check_nothing_landed(struct rank *me, const struct scene *scene)
{
	if (!me->id)
		settle(me);
	meet_while_slow_rests(me);
	check_equal(scene->words->written + scene->words->added + scene->words->injected, 0);
	for (int rank = 0; rank < RANKS; rank++)
		check(!scene->writes[rank].finished && !scene->adds[rank].finished);
	meet_while_slow_rests(me);
}

static void await_later_accesses(struct rank *me, struct scene *scene)
{
	for (int rank = 0; !me->id && rank < RANKS; rank++) {
		if (rank == SLOW)
			continue;
		check_ok(await(me, &scene->writes[rank]));
		check_ok(await(me, &scene->adds[rank]));
		check_equal(scene->fetched[rank], 0);
		while (!scene->injected[rank] && inject_one(me, rank))
			pump(me, 1);
		check_ok(flush(me, me->peers[rank]));
	}
}

static void end(struct rank *me, struct scene *scene, int early_status)
{
	if (!me->id)
		check_equal(await(me, &scene->early), early_status);
	barrier(me);
	check_equal(scene->words->written, 1);
	check_equal(scene->words->added + scene->words->injected, me->id == SLOW ? 0 : 2);
	deregister(me, KEY);
	free_region_memory(scene->words);
}

static void post_fence(struct rank *me, struct op *op)
{
	struct weft_rma fence = {.peer = WEFT_PEER_ANY, .flags = WEFT_SILENT, .context = op};

	if (!me->id)
		check_ok(weft_flushmsg(me->endpoint, &fence));
}

REMOTE_ACCESS_TEST(a_fence_for_all_holds_every_peers_accesses_until_earlier_ones_land,
		   .ranks = RANKS)
{
	struct scene scene;

	begin(me, &scene);
	if (!me->id)
		check_ok(weft_fence(me->endpoint, WEFT_PEER_ANY));
	post_later_accesses(me, &scene);
	check_nothing_landed(me, &scene);
	await_later_accesses(me, &scene);
	end(me, &scene, 0);
}

REMOTE_ACCESS_TEST(accesses_go_on_once_every_fence_before_them_is_cancelled, .ranks = RANKS)
{
	struct op fences[2] = {0};
	struct scene scene;

	begin(me, &scene);
	post_fence(me, &fences[0]);
	post_fence(me, &fences[1]);
	post_later_accesses(me, &scene);
	for (size_t i = 0; i < COUNT(fences); i++) {
		check_nothing_landed(me, &scene);
		if (me->id)
			continue;
		check_ok(weft_cancel(me->endpoint, &fences[i], 0));
		check_equal(await(me, &fences[i]), -ECANCELED);
	}
	await_later_accesses(me, &scene);
	check(!scene.early.finished);
	meet_while_slow_rests(me);
	end(me, &scene, 0);
}

REMOTE_ACCESS_TEST(accesses_behind_a_flush_of_all_go_on_once_the_peer_that_held_it_dies,
		   .ranks = RANKS, .may_die = 1 << SLOW)
{
	struct op flushed = {0};
	struct scene scene;

	begin(me, &scene);
	if (!me->id)
		check_ok(weft_flush(me->endpoint, WEFT_PEER_ANY, &flushed));
	post_later_accesses(me, &scene);
	check_nothing_landed(me, &scene);
	while (me->id == SLOW)
		pause();
	if (!me->id) {
		kill_rank(me, SLOW);
		check_equal(await(me, &flushed), -ECONNRESET);
	}
	await_later_accesses(me, &scene);
	end(me, &scene, -ECONNRESET);
}

REMOTE_ACCESS_TEST(a_fence_for_one_peer_holds_no_other, .ranks = RANKS)
{
	struct scene scene;

	begin(me, &scene);
	if (!me->id)
		check_ok(weft_fence(me->endpoint, me->peers[SLOW]));
	post_later_accesses(me, &scene);
	await_later_accesses(me, &scene);
	check(!scene.early.finished);
	meet_while_slow_rests(me);
	end(me, &scene, 0);
}
