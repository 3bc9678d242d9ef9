/* `weft ping`, which TEST_WEFT names. Rank 0 runs it, and rank 1 is the application. */
#include <stdio.h>
#include <sys/wait.h>

#include "ranks.h"

#define SILENT "the application did not answer in 1s"
#define ABSENT "nothing listens"

static char output[2048];

/* Returns its exit status. Its default timeout would outlast the test. */
static int ping(const char *timeout, const char *target)
{
	bool encrypts = strstr(profile()->settings, "encryption=required");
	char command[512];

	snprintf(command, sizeof(command),
		 "WEFT_CONNECT_TIMEOUT=1h WEFT_ENCRYPTION=%s WEFT_TRANSPORTS=%s%s "
		 "\"$TEST_WEFT\" ping --timeout %s --key sesame %s 2>&1",
		 encrypts ? "required" : "auto", profile()->transport,
		 strncmp(target, "weft", 4) ? ",tcp" : "", timeout, target);
	FILE *from = popen(command, "re"); // NOLINT(cert-env33-c): as a user would

	check(from);
	output[fread(output, 1, sizeof(output) - 1, from)] = '\0';
	return WEXITSTATUS(pclose(from));
}

static void open_tcp_too(struct rank *me)
{
	char setting[64];

	snprintf(setting, sizeof(setting), "transports=%s,tcp; tcp_interfaces=lo",
		 profile()->transport);
	add_setting(me, setting);
}

#define PING_TEST(name) RANKS_TEST(name, .strangers = 3, .before_open = open_tcp_too)

struct targets {
	char address[WEFT_ADDRESS_TEXT_SIZE];
	char name[32];
};

static struct targets open_targets(struct rank *me)
{
	struct targets targets;

	if (me->id)
		*shared_word(me) =
			(uint64_t)weft_endpoint_listen(me->endpoint, "127.0.0.1:0", "sesame", 0);
	barrier_without_progress(me);
	check_ok(weft_address_format(address_of(me, 1), targets.address));
	snprintf(targets.name, sizeof(targets.name), "127.0.0.1:%d", (int)*shared_word(me));
	return targets;
}

static void check_both(const struct targets *targets, const char *timeout, int status,
		       const char *words)
{
	const char *both[] = {targets->address, targets->name};

	for (size_t i = 0; i < COUNT(both); i++) {
		int got = ping(timeout, both[i]);

		check_mentions(output, words);
		check_equal(got, status);
		check(!strstr(output, targets->address));
	}
}

/* The application gets no message. */
static void check_answers(struct rank *me, const struct targets *targets)
{
	char words[32];

	snprintf(words, sizeof(words), "answers over %s", profile()->transport);
	if (!me->id)
		check_both(targets, "1m", 0, words);
	barrier(me);
	check_equal(stats_of(me).unexpected_messages + stats_of(me).unknown_active, 0);
}

PING_TEST(an_application_that_makes_progress_answers)
{
	struct targets targets = open_targets(me);

	check_answers(me, &targets);
}

PING_TEST(a_busy_application_answers_only_once_it_makes_progress_again)
{
	struct targets targets = open_targets(me);

	if (!me->id)
		check_both(&targets, "1s", 1, SILENT);
	barrier_without_progress(me);
	check_answers(me, &targets);
}

PING_TEST(a_stopped_application_answers_only_once_it_is_continued)
{
	struct targets targets = open_targets(me);

	if (!me->id) {
		stop_rank(me, 1);
		check_both(&targets, "1s", 1, SILENT);
		check_mentions(output, "weft stat");
		continue_rank(me, 1);
	}
	check_answers(me, &targets);
}

PING_TEST(nothing_listens_where_an_endpoint_has_closed)
{
	struct targets targets = open_targets(me);

	if (me->id)
		check_ok(close_endpoint(me, -1));
	barrier_without_progress(me);
	if (!me->id)
		check_both(&targets, "0.3s", 1, ABSENT);
}

TEST(a_bad_timeout_is_a_bad_command_line)
{
	static const char *const bad[] = {"soon", "5", "0", "''", "'1s; log=info'"};

	for (size_t i = 0; i < COUNT(bad); i++) {
		check_equal(ping(bad[i], "127.0.0.1:1"), 2);
		check_mentions(output, "such as 1.5s");
	}
}
