/*
 * Text from outside comes out escaped. No format of weft's carries text, so a peer's bytes show as
 * numbers only; victim.c checks that on every line that a script causes.
 */
#include <math.h>
#include <stdio.h>
#include <sys/mman.h>

#include "core/endpoint.h"
#include "solo.h"
#include "tools/bench/report.h"

#define EVIL "a\nb\033[2J\x7f\xc2\x9b\xff"
#define ESCAPED "a\\x0ab\\x1b[2J\\x7f\\xc2\\x9b\\xff"

static void keep_line(enum weft_log_level level, const char *line, void *context)
{
	(void)level;
	snprintf(strchr(context, 0), 1024 - strlen(context), "%s", line);
}

TEST(settings_and_names_are_escaped_in_errors)
{
	struct weft_reactor *reactor;
	struct weft_table *table;
	weft_peer_id id;

	check_refused(weft_reactor_open(&(struct weft_reactor_opts){"\xf4\xf4=auto"}, &reactor),
		      -EINVAL, "unknown setting \"\\xf4\\xf4\"");
	check_ok(weft_table_open(&table));
	/* With no port, it is refused before any look-up. */
	check_refused(weft_table_insert_name(table, EVIL, NULL, &id), -EINVAL, ESCAPED);
	check_ok(weft_table_close(table));
}

TEST(the_environment_is_escaped_in_logs_and_refusals)
{
	char line[1024] = "";
	struct weft_transport_info info;

	setenv("WEFT_" EVIL, "1", 1);
	struct rank me = solo_open(&(struct weft_reactor_opts){.log = keep_line, .context = line},
				   &(struct weft_endpoint_opts){"tcp_interfaces=\033\x9b"});

	unsetenv("WEFT_" EVIL);
	check_mentions(line, "WEFT_" ESCAPED);
	check_ok(weft_transport_query(me.endpoint, WEFT_TRANSPORT_TCP, &info));
	check_mentions(info.refusal, "=\\x1b\\x9b");
	check_ok(weft_reactor_close(me.reactor));
}

TEST(a_reason_is_escaped_once_and_cut_between_escapes)
{
	struct rank me = solo_open(NULL, NULL);
	struct weft_peer *peer;
	char longer[1000] = {0};

	check_ok(weft_peer_resolve(me.endpoint, me.other, &peer));
	weft_error_record("%s", EVIL);
	weft_peer_note(peer, "%s %s", EVIL, weft_error_text());
	check_text(info_of(&me, me.other).reasons, ESCAPED " " ESCAPED);
	weft_peer_note(peer, "%s", (char *)memset(longer, '\n', sizeof(longer) - 1));
	struct weft_peer_info info = info_of(&me, me.other);

	check_equal(occurrences(info.reasons, "\\x0a"), (sizeof(info.reasons) - 1) / 4);
	check_equal(strlen(info.reasons) % 4, 0);
	check_ok(weft_reactor_close(me.reactor));
}

TEST(json_stays_json_whatever_its_cells_hold)
{
	static const struct column columns[] = {{"n", "", 0}, {"text", "", TEXT}, {0}};
	int real = dup(STDOUT_FILENO), file = memfd_create("json", MFD_CLOEXEC);
	char json[256] = "";

	check_equal(dup2(file, STDOUT_FILENO), STDOUT_FILENO);
	report_use_json();
	report_begin("test", false, columns);
	report_row((struct cell[]){{NAN}, {.text = "\"\\\n\x9b"}});
	report_end();
	fflush(stdout);
	dup2(real, STDOUT_FILENO);
	check(pread(file, json, sizeof(json) - 1, 0) > 0);
	close(real);
	close(file);
	check_mentions(json, "{\"n\": null, \"text\": \"\\u0022\\u005c\\u000a\\u009b\"}\n]}");
}
