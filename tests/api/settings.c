/* Settings, by option and from the environment. */
#include <stdio.h>

#include "solo.h"

static int try_settings(const char *settings)
{
	struct weft_reactor *reactor;
	int err = weft_reactor_open(&(struct weft_reactor_opts){.settings = settings}, &reactor);

	return err ? err : weft_reactor_close(reactor);
}

/* The receive queue's depth shows what a number was read as. */
static size_t depth_with(const char *of_reactor, const char *of_endpoint)
{
	struct rank me = solo_open(&(struct weft_reactor_opts){.settings = of_reactor},
				   &(struct weft_endpoint_opts){.settings = of_endpoint});
	size_t depth = 0;

	while (!weft_recv(me.endpoint, WEFT_PEER_ANY, NULL, 0, 0, 0, NULL))
		depth++;
	check_ok(weft_reactor_close(me.reactor));
	return depth;
}

TEST(case_space_and_the_spelling_of_units_do_not_matter)
{
	static const char *const spellings[] = {
		"recv_queue=2048",      "recv_queue=2k",       "RECV_QUEUE = 2KiB ",
		" Recv_Queue=2 kb\r\n", "WEFT_RECV_QUEUE=2K;", "log=OFF;;\nrecv_queue=2k",
	};

	for (size_t i = 0; i < COUNT(spellings); i++)
		check_equal(depth_with(spellings[i], NULL), 2048);
	check_ok(try_settings(
		"single_copy=No; spin=0; unexpected_budget=Unlimited; transports=SHM, self"));
}

TEST(an_option_beats_the_environment_and_an_endpoint_its_reactor)
{
	setenv("WEFT_RECV_QUEUE", " 5 ", 1);
	check_equal(depth_with(NULL, NULL), 5);
	check_equal(depth_with("recv_queue=6", NULL), 6);
	check_equal(depth_with("recv_queue=6", "recv_queue=7"), 7);
	setenv("WEFT_RECV_QUEUE", "", 1);
	check_ok(try_settings(NULL));
	unsetenv("WEFT_RECV_QUEUE");
}

TEST(buffer_after_takes_a_count_or_never)
{
	check_ok(try_settings("buffer_after=0"));
	check_ok(try_settings("buffer_after=96"));
	check_ok(try_settings("buffer_after=never"));
	check_ok(try_settings("buffer_after = Never "));
}

TEST(a_bad_value_or_an_unknown_name_is_reported)
{
	static const char *const bad[] = {
		"send_queue=0",
		"send_queue=-1",
		"send_queue=1.5k",
		"send_queue=1025k",
		"send_queue",
		"spin=50",
		"spin=2s",
		"log=loud",
		"buffer_after=97",
		"buffer_after=sometimes",
		"transports=pigeon",
		"single_copy=2",
		"tcp_ports=4099-4000",
		"tcp_ports=4000-",
		"tcp_ports=0-10",
		"tcp_ports=65536",
		"tcp_ports=4000,4001",
		"unexpected_budget=99999999999999999999",
		"unexpected_budget=17000000t",
	};
	struct rank me = solo_open(NULL, NULL);
	struct weft_endpoint *endpoint;
	char name[32];

	for (size_t i = 0; i < COUNT(bad); i++) {
		snprintf(name, sizeof(name), "%.*s: bad value", (int)strcspn(bad[i], "="), bad[i]);
		check_refused(try_settings(bad[i]), -EINVAL, name);
	}
	check_refused(try_settings("colour=red"), -EINVAL, "unknown setting \"colour\"");
	check_refused(weft_endpoint_open(me.reactor,
					 &(struct weft_endpoint_opts){.settings = "spin=0"},
					 &endpoint),
		      -EINVAL, "reactor");
	setenv("WEFT_SEND_QUEUE", "many\033[2J", 1);
	check_refused(try_settings(NULL), -EINVAL, "WEFT_SEND_QUEUE: bad value \"many\\x1b[2J\"");
	unsetenv("WEFT_SEND_QUEUE");
	check_ok(weft_reactor_close(me.reactor));
}

static void keep_line(enum weft_log_level level, const char *line, void *context)
{
	check_equal(level, WEFT_LOG_WARN);
	snprintf(context, 200, "%s", line);
}

TEST(an_unknown_variable_draws_a_warning)
{
	char line[200] = "";

	setenv("WEFT_SINGEL_COPY", "off", 1);
	struct rank me =
		solo_open(&(struct weft_reactor_opts){.log = keep_line, .context = line}, NULL);

	unsetenv("WEFT_SINGEL_COPY");
	check_mentions(line, "unknown setting WEFT_SINGEL_COPY");
	check_ok(weft_reactor_close(me.reactor));
}
