/* What the benchmarks of waiting have in common. */
#include <poll.h>

#include "bench.h"

void pause_for(uint64_t ns)
{
	for (uint64_t end = now_ns() + ns; now_ns() < end;)
		continue;
}

void sleep_on_descriptor(struct weft_reactor *reactor, int limit_ms)
{
	struct pollfd watched = {.fd = weft_reactor_fd(reactor), .events = POLLIN};
	int timeout;

	must(weft_reactor_prepare_sleep(reactor, &timeout));
	if (timeout)
		poll(&watched, 1, limit_ms);
}

void await_on_descriptor(struct node *node, struct weft_completion *done)
{
	while (!must(weft_poll(node->endpoint, done, 1)))
		sleep_on_descriptor(node->reactor, -1);
}

void pass_token(struct node *node, const struct team *team, uint64_t laps)
{
	for (uint64_t lap = 0, token = 0; lap < laps; lap++) {
		if (!team->rank)
			must(weft_send_wait(node->endpoint, node->next, &token, sizeof(token), 0,
					    -1));
		must(weft_recv_wait(node->endpoint, WEFT_PEER_ANY, &token, sizeof(token), 0, 0, -1,
				    NULL));
		if (team->rank)
			must(weft_send_wait(node->endpoint, node->next, &token, sizeof(token), 0,
					    -1));
	}
}

void begin_ratios(const char *test, const char *floor_title)
{
	static struct column columns[] = {
		{"case", "case", TEXT},
		{"weft_ns", "weft ns", 0},
		{"floor_ns", NULL, 0},
		{"ratio", "ratio", 2},
		{0},
	};

	columns[2].title = floor_title;
	report_begin(test, false, columns);
}

void report_ratio(const char *name, double weft_ns, double floor_ns)
{
	report_row((struct cell[]){{.text = name}, {weft_ns}, {floor_ns}, {weft_ns / floor_ns}});
}
