/*
 * The real transports under a seeded schedule. Each episode is one process, in which a few reactors
 * post, hang up, close and take turns in any order. TEST_EPISODE repeats one, and prints all of it.
 * Only the kernel's and the device's own timing can make it go another way.
 */
#include <stdio.h>
#include <sys/wait.h>

#include "profile.h"
#include "world.h"

#define WATCHDOG_SECONDS 120

enum action {
	TURN,
	MESSAGE,
	RECEIPT,
	PUT,
	ACCESS,
	CANCEL,
	DROP,
	REMOVE,
	CLOSE,
	SILENCE,
	ACTIONS
};

static unsigned weights[ACTIONS], action_count;
/* How often an action is between the first two nodes. Faults need many events on one pair. */
static unsigned focus_percent;

/* Episodes differ in what they do much of, and in what they leave out. */
static void choose_weights(void)
{
	weights[TURN] = (unsigned)ONE_OF(15, 40, 100);
	weights[MESSAGE] = (unsigned)ONE_OF(0, 4, 20, 30);
	weights[RECEIPT] = (unsigned)ONE_OF(0, 8, 20);
	weights[PUT] = (unsigned)ONE_OF(0, 10, 20);
	weights[ACCESS] = (unsigned)ONE_OF(0, 5, 15);
	weights[CANCEL] = (unsigned)ONE_OF(0, 0, 4);
	weights[DROP] = (unsigned)ONE_OF(0, 2, 6, 15);
	weights[REMOVE] = (unsigned)ONE_OF(0, 0, 2, 8);
	weights[CLOSE] = (unsigned)ONE_OF(0, 0, 1, 2);
	weights[SILENCE] = (unsigned)ONE_OF(0, 1, 3);
	focus_percent = (unsigned)ONE_OF(0, 60, 90);
}

/* One kind of post, and hang-ups, while the hellos pile up at a node that starts late. */
static void stress_reconnection(void)
{
	memset(weights, 0, sizeof(weights));
	weights[ONE_OF(MESSAGE, PUT, PUT, ACCESS)] = 30;
	weights[TURN] = 30;
	weights[ONE_OF(DROP, REMOVE)] = 6;
	weights[SILENCE] = 1;
	focus_percent = 90;
	world.nodes[0].silent_until = (unsigned)ONE_OF(15, 30, 50);
	fill_backlog(world.nodes[0].endpoint);
}

static enum action choose_action(void)
{
	unsigned total = 0, action = 0;

	for (int i = 0; i < ACTIONS; i++)
		total += weights[i];
	for (uint64_t left = below(total); left >= weights[action]; action++)
		left -= weights[action];
	return action;
}

static void cancel_something(struct endpoint *at)
{
	uint64_t skipped = below(4);

	for (int i = world.op_count; i--;) {
		if (world.ops[i].from == at && world.ops[i].pending && !skipped--) {
			cancel(&world.ops[i]);
			return;
		}
	}
}

static void act_towards(enum action action, struct endpoint *from, struct endpoint *to)
{
	static void (*const calls[ACTIONS])(struct endpoint *, struct endpoint *) = {
		[MESSAGE] = send_something, [RECEIPT] = receive_something,
		[PUT] = write_something,    [ACCESS] = access_something,
		[DROP] = drop_peer,         [REMOVE] = remove_peer,
	};

	if (action == CANCEL)
		cancel_something(from);
	else if (action == CLOSE)
		begin_close(from);
	else
		calls[action](from, to->predecessor && one_in(8) ? to->predecessor : to);
}

static void act(void)
{
	uint64_t count = below(100) < focus_percent ? 2 : (uint64_t)world.node_count;
	uint64_t first = below(count), second = (first + 1 + below(count - 1)) % count;
	struct node *node = &world.nodes[first];
	enum action action = choose_action();

	if (action == SILENCE) {
		node->silent_until = action_count + (unsigned)ONE_OF(10, 40, 150);
		if (one_in(2))
			fill_backlog(node->endpoint);
		if (one_in(2))
			outlast_connect_timeout();
	} else if (action == TURN) {
		for (int64_t turns = ONE_OF(1, 1, 3);
		     turns-- && action_count >= node->silent_until;)
			step_somehow(node);
	} else if (node->endpoint->stage == OPEN) {
		act_towards(action, node->endpoint, world.nodes[second].endpoint);
	} else if (node->endpoint->stage == CLOSED) {
		open_endpoint(node);
	}
}

static _Noreturn void run_episode(uint64_t seed)
{
	test_become_child();
	alarm(WATCHDOG_SECONDS);
	history_begin(seed);
	choose_weights();
	unsigned length = (unsigned)ONE_OF(30, 100, 300, 500);

	open_nodes(3 + (int)below(NODES_MAX - 2));
	if (one_in(4))
		stress_reconnection();
	for (; action_count < length; action_count++) {
		history_next_action();
		act();
		/* The software device is a process of its own, and has to keep up. */
		if (profile()->devices[0] && one_in(4))
			usleep(20);
	}
	end_episode();
	if (getenv("TEST_EPISODE"))
		print_history();
	exit(0);
}

static bool passes(uint64_t seed)
{
	int status;

	fflush(NULL);
	pid_t pid = fork();

	check(pid >= 0);
	if (!pid)
		run_episode(seed);
	check_equal(waitpid(pid, &status, 0), pid);
	if (status)
		fprintf(stderr, "TEST_EPISODE=%llu failed%s%s\n", (unsigned long long)seed,
			WIFSIGNALED(status) ? ": " : "",
			WIFSIGNALED(status) ? strsignal(WTERMSIG(status)) : "");
	return !status;
}

static uint64_t number_in(const char *variable, uint64_t otherwise)
{
	const char *text = getenv(variable);

	return text ? strtoull(text, NULL, 0) : otherwise;
}

TEST(links_keep_order_bytes_and_exactly_once_under_any_schedule)
{
	uint64_t first = number_in("TEST_EPISODE", test_seed() * 1000000), failures = 0;
	/* The software device is slower. */
	uint64_t usual = (profile()->devices[0] ? 50 : 150) * test_scale(1, 100);
	uint64_t count = getenv("TEST_EPISODE") ? 1 : number_in("TEST_EPISODES", usual);

	for (uint64_t i = 0; i < count; i++)
		failures += !passes(first + i);
	printf("%llu of %llu episodes failed\n", (unsigned long long)failures,
	       (unsigned long long)count);
	check_equal(failures, 0);
}
