/* What a forked child has of weft: nothing, until it opens its own. */
#include <signal.h>
#include <stdio.h>
#include <sys/wait.h>

#include "ranks.h"

static bool maps_mention(const char *part)
{
	FILE *maps = fopen("/proc/self/maps", "r");
	char line[512];
	bool found = false;

	check(maps);
	while (fgets(line, sizeof(line), maps))
		found |= strstr(line, part) != NULL;
	fclose(maps);
	return found;
}

static int descriptors_before;

static void count_descriptors(struct rank *me)
{
	(void)me;
	descriptors_before = open_descriptors();
}

static _Noreturn void be_the_child(struct rank *me)
{
	struct weft_completion done;
	struct weft_address address;
	weft_peer_id id;
	int timeout;

	check_equal(open_descriptors(), descriptors_before);
	check(!maps_mention("memfd:weft") && !maps_mention("io_uring"));
	check_refused(weft_inject(me->endpoint, me->other, "x", 1, 0), -EBADF, "fork");
	check_refused(weft_recv(me->endpoint, me->other, &id, 1, 0, 0, NULL), -EBADF, "fork");
	check_refused(weft_poll(me->endpoint, &done, 1), -EBADF, "fork");
	check_refused(weft_endpoint_address(me->endpoint, &address), -EBADF, "fork");
	check_refused(weft_endpoint_close(me->endpoint, 0, NULL), -EBADF, "fork");
	check_refused(weft_table_insert(me->table, address_of(me, 1), &id), -EBADF, "fork");
	check_refused(weft_reactor_prepare_sleep(me->reactor, &timeout), -EBADF, "fork");
	check_refused(weft_reactor_fd(me->reactor), -EBADF, "fork");
	check_refused(weft_reactor_close(me->reactor), -EBADF, "fork");

	check_ok(weft_reactor_open(&(struct weft_reactor_opts){.settings = me->settings},
				   &me->reactor));
	check_ok(weft_endpoint_open(me->reactor, NULL, &me->endpoint));
	me->table = weft_endpoint_table(me->endpoint);
	send_pattern(me, insert_rank(me, 1), LARGE, 2);
	check_ok(weft_reactor_close(me->reactor));
	_exit(0);
}

RANKS_TEST(a_child_gets_errors_and_leaves_the_parents_traffic_alone,
	   .before_open = count_descriptors)
{
	char *buffer = patterned(LARGE, 1);
	struct op op;
	int status;

	shake_hands(me);
	if (me->id) {
		check(receive_pattern(me, WEFT_PEER_ANY, LARGE, 2).peer & WEFT_PEER_IMPLICIT);
		receive_pattern(me, me->other, LARGE, 1);
	} else {
		post_send(me, &op, (struct weft_msg){.peer = me->other, .tag = 1}, buffer, LARGE);
		pid_t child = fork();

		if (!child)
			be_the_child(me);
		check_ok(await(me, &op));
		check(waitpid(child, &status, 0) == child && !status);
	}
	shake_hands(me);
	free(buffer);
}

RANKS_TEST(a_child_that_lives_on_does_not_hide_its_parents_death, .may_die = 1 << 1)
{
	struct op op = {0};
	pid_t child;

	shake_hands(me);
	if (!me->id)
		post_recv(me, &op, (struct weft_msg){.peer = me->other, .tag = 2}, NULL, 0);
	barrier(me);
	if (me->id) {
		child = fork();
		if (!child) {
			/* Longer than the test may take, and yet not for ever. */
			close(STDOUT_FILENO);
			close(STDERR_FILENO);
			sleep(200);
			_exit(0);
		}
		check_ok(weft_send_wait(me->endpoint, me->other, &child, sizeof(child), 1, -1));
		kill_rank(me, 1);
	}
	check_ok(
		weft_recv_wait(me->endpoint, WEFT_PEER_ANY, &child, sizeof(child), 1, 0, -1, NULL));
	check_equal(await(me, &op), -ECONNRESET);
	check_ok(kill(child, SIGKILL));
}
