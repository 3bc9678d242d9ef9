/* Many devices, and many processes. The launcher gives each host 32 devices. */
#include <sys/wait.h>

#include "rig.h"

#define DEVICES 32
#define PROCESSES 32
#define RECEIVES 8192

PAIR_TEST(a_process_uses_every_device_at_once)
{
	static struct side rails[DEVICES];

	for (int i = 0; i < DEVICES; i++) {
		open_side(&rails[i], (struct shape){.device = i, .has_channel = true});
		check_equal(rails[i].own.gid.raw[13], i);
		rails[i].line = me->line;
		swap_cards(&rails[i]);
		check(rails[i].ah = make_ah(rails[i].pd, rails[i].other.gid));
		fill_pattern(rails[i].memory + (size_t)me->id * MIB, MIB, (uint64_t)i);
	}
	meet(me);
	for (int i = 0; i < DEVICES; i++)
		post(&rails[i], READ(0, !me->id * MIB, MIB));
	for (int i = 0; i < DEVICES; i++) {
		check_ok(await(&rails[i]).status);
		check(has_pattern(rails[i].memory + !me->id * MIB, MIB, (uint64_t)i));
	}
}

/* Sends itself a message for each receive. It holds its queues until @go is closed. */
static _Noreturn void fill_every_receive(int ready, int go)
{
	struct side me = {0};
	char token = 0;

	test_become_child();
	open_side(&me, (struct shape){.cq_depth = 2 * RECEIVES, .receives = RECEIVES});
	check(me.ah = make_ah(me.pd, me.own.gid));
	me.other = me.own;
	for (uint64_t i = 0; i < RECEIVES; i++)
		post_receive(&me, i, 8 * i, 8);
	check_ok(close(ready));
	check_ok(read(go, &token, 1));
	for (int sent = 0; sent < RECEIVES; sent += DEPTH) {
		for (int i = 0; i < DEPTH; i++)
			post(&me, SEND(.length = 8, .is_inline = true));
		for (int i = 0; i < 2 * DEPTH; i++)
			check_ok(await(&me).status);
	}
	_exit(0);
}

TEST(many_processes_share_a_device_with_deep_receive_queues)
{
	long long before = weft_efasim_count("sends");
	int ready[2], go[2], status;
	char token;

	check(!pipe(ready) && !pipe(go));
	for (int i = 0; i < PROCESSES; i++) {
		if (fork())
			continue;
		close(go[1]);
		fill_every_receive(ready[1], go[0]);
	}
	close(ready[1]);
	check_ok(read(ready[0], &token, 1));
	close(go[1]);
	for (int i = 0; i < PROCESSES; i++)
		check(wait(&status) > 0 && !status);
	check_equal(weft_efasim_count("sends") - before, PROCESSES * RECEIVES);
	check_equal(weft_efasim_count("rnr"), 0);
	close(ready[0]);
	close(go[0]);
}
