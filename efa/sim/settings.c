#include "settings.h"

#include <ctype.h>
#include <errno.h>
#include <inttypes.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "instance.h"

#define AT(field) offsetof(struct settings, field)
#define MIB (UINT64_C(1) << 20)
#define GIB (UINT64_C(1) << 30)
#define BY_LAYOUT UINT64_MAX

enum form {
	NUMBER,
	POWER_OF_TWO,
	WORD,     /* stored as its index */
	WORD_SET, /* stored as one bit per index */
};

static const struct setting {
	const char *name;
	size_t offset;
	uint64_t usual, least, most;
	enum form form;
	const char *words;
} table[] = {
	{"host", AT(host), 1, 0, HOSTS_MAX - 1},
	{"layout", AT(layout), .form = WORD, "none,p4d,p5,p5en,p6"},
	{"profile", AT(profile), BY_LAYOUT, .form = WORD, "send,read,full"},
	{"without", AT(without), .form = WORD_SET,
	 "channel,sgid,rnr-retry,unsolicited,wide-wqe,wide-id,dmabuf,peer-memory"},
	{"part-id", AT(part_id), 0, 0xefa0, 0xefa4},
	{"max-sq", AT(max_sq), 4096, 2, 4096, POWER_OF_TWO},
	{"max-rq", AT(max_rq), 32768, 2, 32768, POWER_OF_TWO},
	{"max-cqe", AT(max_cqe), 32768, 2, 32768, POWER_OF_TWO},
	{"max-message", AT(max_message), 8928, 128, 32768},
	{"max-rdma", AT(max_rdma), GIB, 1, GIB},
	{"max-qp", AT(max_qp), 256, 1, QPS_MAX},
	{"max-cq", AT(max_cq), 512, 1, 2 * QPS_MAX},
	{"max-pd", AT(max_pd), 256, 1, QPS_MAX},
	{"max-ah", AT(max_ah), 1024, 1, AHS_MAX},
	{"max-mr", AT(max_mr), MRS_MAX, 1, MRS_MAX},
	{"max-mr-size", AT(max_mr_size), 96 * GIB, 1, 1024 * GIB},
	{"max-mr-pages", AT(max_mr_pages), MIB, 1, GIB},
	{"max-pages", AT(max_pages), 24 * MIB, 1, GIB},
	{"max-contexts", AT(max_contexts), MIB, 1, MIB},
	{"reuse-qpn", AT(reuse_qpn), 0, 0, 1},
	{"gpu-flush", AT(gpu_flush), BY_LAYOUT, 0, 1},
	{"timing", AT(slowdown), 0, 0, 100000},
	{"seed", AT(faults.seed), 1, 0, UINT64_MAX},
	{"reorder", AT(faults.reorder), 16, 0, 65536},
	{"delay", AT(faults.delay_us), 0, 0, 60000000},
	{"rnr", AT(faults.rnr_percent), 0, 0, 100},
	{"fail", AT(faults.fail_status), 0, 0, STATUS_MAX},
	{"fail-op", AT(faults.fail_op), .form = WORD, "any,send,read,write"},
	{"fail-after", AT(faults.fail_after), 0, 0, UINT64_MAX},
	{"fail-count", AT(faults.fail_count), 1, 0, UINT64_MAX},
	{"fail-delivered", AT(faults.fail_delivered), 0, 0, 1},
	{"wrong-qkey", AT(faults.wrong_qkey_status), 9, 0, STATUS_MAX},
	{"timeout", AT(faults.timeout_ms), 100, 0, 3600000},
};

void complain(const char *format, ...)
{
	char text[512];
	va_list arguments;

	va_start(arguments, format);
	vsnprintf(text, sizeof(text), format, arguments);
	va_end(arguments);
	fprintf(stderr, "weft-efasim: %s\n", text);
}

const char *setting_name(size_t index)
{
	return index < COUNT(table) ? table[index].name : NULL;
}

void setting_variable(size_t index, char variable[SETTING_NAME_MAX])
{
	snprintf(variable, SETTING_NAME_MAX, "EFASIM_%s", table[index].name);
	for (char *letter = variable; *letter; letter++)
		*letter = (char)(*letter == '-' ? '_' : toupper((unsigned char)*letter));
}

bool parse_number(const char *text, uint64_t least, uint64_t most, uint64_t *out)
{
	char *end;

	errno = 0;
	*out = strtoull(text, &end, strncmp(text, "0x", 2) ? 10 : 16);
	return isdigit((unsigned char)*text) && !*end && !errno && *out >= least && *out <= most;
}

/* Steps @list past its first word, and returns that word's length. */
static size_t take_word(const char **list)
{
	size_t length = strcspn(*list, ",");

	*list += length + ((*list)[length] == ',');
	return length;
}

static bool find_word(const char *words, const char *word, size_t length, uint64_t *index)
{
	for (*index = 0; *words; ++*index) {
		const char *known = words;

		if (take_word(&words) == length && !strncmp(known, word, length))
			return true;
	}
	return false;
}

static bool parse(const struct setting *setting, const char *text, uint64_t *value)
{
	if (setting->form == WORD)
		return find_word(setting->words, text, strlen(text), value);
	if (setting->form != WORD_SET)
		return parse_number(text, setting->least, setting->most, value) &&
		       (setting->form == NUMBER || !(*value & (*value - 1)));
	while (*text) {
		const char *word = text;
		uint64_t index;

		if (!find_word(setting->words, word, take_word(&text), &index))
			return false;
		*value |= UINT64_C(1) << index;
	}
	return true;
}

static void follow_layout(struct settings *settings)
{
	const struct instance *instance = instance_of(settings);

	if (settings->profile == BY_LAYOUT)
		settings->profile = instance->profile;
	if (settings->gpu_flush == BY_LAYOUT)
		settings->gpu_flush = instance->needs_gpu_flush;
	if (!settings->part_id)
		settings->part_id =
			instance->part_id ? instance->part_id : 0xefa0 + settings->profile;
}

bool settings_read(struct settings *settings)
{
	for (size_t i = 0; i < COUNT(table); i++) {
		const struct setting *setting = &table[i];
		uint64_t *value = (uint64_t *)((char *)settings + setting->offset);
		char variable[SETTING_NAME_MAX];
		const char *text;

		setting_variable(i, variable);
		text = getenv(variable);
		*value = setting->usual;
		if (!text || !*text || parse(setting, text, value))
			continue;
		if (setting->words)
			complain("--%s (%s) is \"%s\"; choose from %s", setting->name, variable,
				 text, setting->words);
		else
			complain("--%s (%s) is \"%s\"; give a %s from %" PRIu64 " to %" PRIu64,
				 setting->name, variable, text,
				 setting->form == NUMBER ? "number" : "power of two",
				 setting->least, setting->most);
		return false;
	}
	follow_layout(settings);
	return true;
}

bool settings_have(const struct settings *settings, enum feature feature)
{
	uint64_t features = FEATURE_CHANNEL | FEATURE_SGID | FEATURE_RNR_RETRY | FEATURE_DMABUF |
			    FEATURE_PEER_MEMORY;

	if (settings->profile >= PROFILE_READ)
		features |= FEATURE_READ;
	if (settings->profile == PROFILE_FULL)
		features |=
			FEATURE_WRITE | FEATURE_UNSOLICITED | FEATURE_WIDE_WQE | FEATURE_WIDE_ID;
	return features & ~settings->without & feature;
}
