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

TEST(a_size_may_have_a_fraction_and_the_units_of_kubernetes)
{
	check_equal(depth_with("recv_queue=1.5k", NULL), 1536);
	check_equal(depth_with("recv_queue=.25 Ki", NULL), 256);
	check_equal(depth_with("recv_queue=0.001Mi", NULL), 1048);
	check_equal(depth_with("recv_queue=0.0009765625000000000000000Mi", NULL), 1024);
	check_ok(try_settings("unexpected_budget=1.5G; peer_budget=512Mi"));
	check_ok(try_settings("unexpected_budget=16777215.9T"));
}

/* Each is read exactly: it is a setting's bound, and a nanosecond more is past it. */
TEST(a_time_may_have_a_fraction_minutes_and_several_terms)
{
	static const char *const bounds[] = {
		"spin=1s",
		"spin=0.5s 500ms",
		"spin=1000000\u00b5s",
		"spin=999.5 ms 500 us",
		"connect_timeout=1440m",
		"connect_timeout=23h59m58.5s1.5S",
		"connect_timeout=23.5 hours 30 min",
		"tcp_timeout=1d",
	};
	char past[64];

	for (size_t i = 0; i < COUNT(bounds); i++) {
		check_ok(try_settings(bounds[i]));
		snprintf(past, sizeof(past), "%s1ns", bounds[i]);
		check_refused(try_settings(past), -EINVAL, "bad value");
	}
	check_ok(try_settings("connect_timeout=1.5s; tcp_timeout=1m"));
}

TEST(none_and_off_both_leave_a_path_unset)
{
	struct rank me = solo_open(
		&(struct weft_reactor_opts){.settings = "transports=shm; shm_directory=None; "
							"tls_ca=off; tls_client_ca=OFF"},
		NULL);

	check_ok(weft_reactor_close(me.reactor));
}

static void count_line(enum weft_log_level level, const char *line, void *context)
{
	(void)line;
	((unsigned *)context)[level]++;
}

TEST(log_takes_the_names_that_other_programs_give_its_levels)
{
	static const struct {
		const char *settings;
		bool warns, informs;
	} cases[] = {
		{"log=debug", true, true}, {"log=TRACE", true, true},  {"log=warning", true, false},
		{"log=err", false, false}, {"log=none", false, false},
	};

	setenv("WEFT_MISSPELT", "1", 1);
	for (size_t i = 0; i < COUNT(cases); i++) {
		unsigned lines[WEFT_LOG_INFO + 1] = {0};
		struct rank me = solo_open(
			&(struct weft_reactor_opts){
				.settings = cases[i].settings, .log = count_line, .context = lines},
			NULL);
		weft_peer_id self;
		struct weft_address address;

		/* An endpoint that has had traffic logs it as it closes. */
		check_ok(weft_endpoint_address(me.endpoint, &address));
		check_ok(weft_table_insert(weft_endpoint_table(me.endpoint), &address, &self));
		check_ok(weft_send_wait(me.endpoint, self, "", 1, 0, -1));
		check_ok(weft_reactor_close(me.reactor));
		check_equal(!!lines[WEFT_LOG_WARN], cases[i].warns);
		check_equal(!!lines[WEFT_LOG_INFO], cases[i].informs);
	}
	unsetenv("WEFT_MISSPELT");
}

TEST(a_refusal_lists_what_is_allowed)
{
	struct weft_setting_info setting;

	check_refused(try_settings("log=loud"), -EINVAL, "one of off, error, warn, info");
	check_refused(try_settings("polling=maybe"), -EINVAL, "one of off, on");
	check_refused(try_settings("tcp_timeout=30"), -EINVAL,
		      "from 3s to 24h, in ns, us, ms, s, m, h or d");
	check_refused(try_settings("peer_budget=lots"), -EINVAL, "k, M, G or T");
	for (unsigned i = 0; !weft_setting_query(i, &setting); i++)
		check_refused(try_settings("a_name_that_is_far_longer_than_that_of_any_setting=1"),
			      -EINVAL, setting.name);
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
		"send_queue=1.5",
		"send_queue=1.000",
		"send_queue=1,5k",
		"send_queue=1.2.3k",
		"send_queue=.k",
		"send_queue=k",
		"send_queue=1k1",
		"send_queue=1 1",
		"send_queue=1e3",
		"connect_timeout=",
		"connect_timeout=30",
		"connect_timeout=1m30",
		"connect_timeout=1w",
		"encryption=on",
		"unexpected_budget=16777216.0T",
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
