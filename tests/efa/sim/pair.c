/* Runs a test's two processes. */
#include <stdio.h>
#include <sys/prctl.h>
#include <sys/resource.h>
#include <sys/socket.h>
#include <sys/wait.h>

#include "rig.h"

#define PATIENCE_SECONDS 90

void swap(struct side *me, const void *mine, void *theirs, size_t size)
{
	check_equal(send(me->line, mine, size, MSG_NOSIGNAL), size);
	check_equal(TEMP_FAILURE_RETRY(recv(me->line, theirs, size, MSG_WAITALL)), size);
}

void meet(struct side *me)
{
	char token = 0;

	swap(me, &token, &token, 1);
}

void swap_cards(struct side *me)
{
	swap(me, &me->own, &me->other, sizeof(me->own));
}

static void skip_unless_library_has(enum need need)
{
	struct efadv_device_attr limits;
	struct ibv_context *context = open_device(0);
	bool has_it = true;

	/* This also makes every pair the children of a parent that has used the device. */
	check(context);
	check_ok(efadv_query_device(context, &limits, sizeof(limits)));
	check_ok(ibv_close_device(context));
	if (need == NEEDS_WRITE)
		has_it = limits.device_caps & CAPS_WRITE;
	if (need == NEEDS_CURRENT)
		has_it = dlsym(RTLD_DEFAULT, "efadv_get_max_sq_depth");
	if (!has_it) {
		printf("skipped: this needs rdma-core %d\n", need == NEEDS_WRITE ? 46 : 63);
		skip();
	}
}

static _Noreturn void be_side(void (*body)(struct side *me), const struct pair *pair, int id,
			      int line)
{
	struct shape shape = id ? pair->second : pair->first;
	struct side me = {.id = id, .line = line};

	test_become_child();
	prctl(PR_SET_PDEATHSIG, SIGKILL);
	alarm(PATIENCE_SECONDS);
	if (shape.ends_by)
		setrlimit(RLIMIT_CORE, &(struct rlimit){0});
	set_variables(id ? "HOST=2" : "HOST=1");
	open_side(&me, shape);
	swap_cards(&me);
	if (!shape.is_stranger)
		check(me.ah = make_ah(me.pd, me.other.gid));
	meet(&me);
	body(&me);
	if (!pair->first.ends_by && !pair->second.ends_by)
		meet(&me);
	close_side(&me);
	_exit(0);
}

void run_pair(void (*body)(struct side *me), struct pair pair)
{
	int line[2], status[2];
	pid_t pids[2];

	skip_unless_library_has(pair.need);
	check_ok(socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0, line));
	for (int id = 0; id < 2; id++) {
		pids[id] = fork();
		check(pids[id] >= 0);
		if (!pids[id]) {
			close(line[!id]);
			be_side(body, &pair, id, line[id]);
		}
	}
	close(line[0]);
	close(line[1]);
	check_equal(waitpid(pids[0], &status[0], 0), pids[0]);
	/* The second may have been left stopped. */
	if (status[0])
		kill(pids[1], SIGCONT);
	check_equal(waitpid(pids[1], &status[1], 0), pids[1]);
	for (int host = 1; host <= 2; host++) {
		check_ok(weft_efasim_restore(host));
		check_ok(weft_efasim_restore_device(host, 0));
	}
	check_equal(status[0] & ~WCOREFLAG, pair.first.ends_by);
	check_equal(status[1] & ~WCOREFLAG, pair.second.ends_by);
}
