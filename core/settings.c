#include "core/settings.h"

#include <stdio.h>

#include "core/base/quantity.h"

#define PREFIX "WEFT_"
#define NAME_SIZE 32

struct setting {
	const char *variable;
	const char *name;
	const char *default_value;
	/* NULL keeps the text itself, of a length from min to max. */
	bool (*parse)(const struct setting *setting, struct weft_text text, uint64_t *value);
	const char *expected; /* For choices, also the list that the parser reads. */
	uint64_t min, max;
	size_t offset;
	bool of_reactor;
	const char *help;
};

static bool is_in_range(const struct setting *setting, uint64_t value)
{
	return value >= setting->min && value <= setting->max;
}

static bool parse_size(const struct setting *setting, struct weft_text text, uint64_t *value)
{
	if (setting->max == UINT64_MAX && weft_text_is(text, "unlimited")) {
		*value = UINT64_MAX;
		return true;
	}
	return weft_parse_size(text, value) && is_in_range(setting, *value);
}

/* Or the word that `expected` ends with, which stands for UINT64_MAX. */
static bool parse_size_or_word(const struct setting *setting, struct weft_text text,
			       uint64_t *value)
{
	if (!weft_text_is(text, strrchr(setting->expected, ' ') + 1))
		return parse_size(setting, text, value);
	*value = UINT64_MAX;
	return true;
}

static bool parse_time(const struct setting *setting, struct weft_text text, uint64_t *value)
{
	return weft_parse_duration(text, value) && is_in_range(setting, *value);
}

/* Finds @text, or a word that means the same, among @words. */
static bool find_word(const char *words, struct weft_text text, uint64_t *index)
{
	/* The first of each list is the word that weft uses. */
	static const char *const synonyms[] = {
		"off, no, false, none, 0",
		"on, yes, true, 1",
		"error, err",
		"warn, warning",
		"info, debug, trace, verbose",
		"io_uring, io-uring, iouring, uring",
	};

	for (size_t i = 0; i < WEFT_COUNT(synonyms); i++)
		if (weft_text_find(text, synonyms[i]) >= 0)
			text = (struct weft_text){synonyms[i], strcspn(synonyms[i], ",")};
	int found = weft_text_find(text, words);

	*index = (uint64_t)found;
	return found >= 0;
}

static bool parse_choice(const struct setting *setting, struct weft_text text, uint64_t *value)
{
	return find_word(setting->expected, text, value);
}

static bool parse_transports(const struct setting *setting, struct weft_text text, uint64_t *value)
{
	*value = 0;
	if (weft_text_is(text, "auto"))
		return true;
	while (text.length) {
		uint64_t index;

		if (!find_word(setting->expected, weft_text_cut(&text, ","), &index) ||
		    index >= WEFT_TRANSPORT_COUNT)
			return false;
		*value |= UINT64_C(1) << index;
	}
	return *value;
}

static bool parse_ports(const struct setting *setting, struct weft_text text, uint64_t *value)
{
	bool is_range = memchr(text.at, '-', text.length);
	uint32_t first, last;

	(void)setting;
	*value = 0;
	if (weft_text_is(text, "auto"))
		return true;
	struct weft_text start = weft_text_cut(&text, "-");

	if (!weft_text_to_number(start, UINT16_MAX, &first) ||
	    !weft_text_to_number(is_range ? text : start, UINT16_MAX, &last))
		return false;
	*value = first | last << 16;
	return first ? first <= last : !is_range;
}

#define SIZE "a size (in bytes, or in " WEFT_SIZE_UNITS ")"
#define FIELD(name) .offset = offsetof(struct weft_settings, name)
#define PATH(name)                                                                                 \
	"none", NULL, "a path of at most 511 characters, or none", 1, WEFT_PATH_SIZE - 1,          \
		FIELD(name)

static const struct setting table[] = {
	{"WEFT_BACKEND", "backend", "auto", parse_choice, "auto, io_uring, epoll", FIELD(backend),
	 .of_reactor = true,
	 .help = "What watches descriptors and timers: auto, io_uring or epoll"},
	{"WEFT_LOG", "log", "warn", parse_choice, "off, error, warn, info", FIELD(log),
	 .of_reactor = true, .help = "What is logged: off, error, warn or info"},
	{"WEFT_SPIN", "spin", "50us", parse_time, "a time up to 1s, in " WEFT_DURATION_UNITS, 0,
	 WEFT_SECOND, FIELD(spin_ns), .of_reactor = true,
	 .help = "How long a wait polls before it sleeps, while that pays"},
	{"WEFT_STAT", "stat", "on", parse_choice, "off, on", FIELD(stat), .of_reactor = true,
	 .help = "Whether the same user may look at the process with `weft stat`"},
	{"WEFT_TRANSPORTS", "transports", "auto", parse_transports, "self, shm, efa, tcp, or auto",
	 FIELD(transports), .help = "The transports to use, each of which must work; or auto"},
	{"WEFT_SEND_QUEUE", "send_queue", "16k", parse_size, "a count from 1 to 1M", 1,
	 WEFT_SEND_QUEUE_MAX, FIELD(send_queue),
	 .help = "Sends of one endpoint whose completion is still to be taken"},
	{"WEFT_RECV_QUEUE", "recv_queue", "1M", parse_size, "a count from 1 to 16M", 1, 1 << 24,
	 FIELD(recv_queue), .help = "The same for receives and claims"},
	{"WEFT_UNEXPECTED_BUDGET", "unexpected_budget", "1GiB", parse_size, SIZE ", or unlimited",
	 0, UINT64_MAX, FIELD(unexpected_budget),
	 .help = "Memory for messages that wait for a receive; or unlimited"},
	{"WEFT_PEER_BUDGET", "peer_budget", "unlimited", parse_size, SIZE ", or unlimited", 0,
	 UINT64_MAX, FIELD(peer_budget), .help = "Each peer's share of that; or unlimited"},
	{"WEFT_LISTEN", "listen", "auto", parse_choice, "auto, named, off", FIELD(listen),
	 .help = "Who can call: auto, named (over TCP, only at listeners) or off (nobody)"},
	{"WEFT_BUFFER_AFTER", "buffer_after", "64", parse_size_or_word,
	 "a count from 0 to 96, or never", 0, WEFT_BUFFER_AFTER_MAX, FIELD(buffer_after),
	 .help = "Large sends pending to one peer before it is asked to buffer the next; or never"},
	{"WEFT_POLLING", "polling", "off", parse_choice, "off, on", FIELD(polling),
	 .help = "Faster small local messages, for a program that hardly ever sleeps"},
	{"WEFT_SINGLE_COPY", "single_copy", "on", parse_choice, "off, on", FIELD(single_copy),
	 .help = "Copy large messages and RMA straight between processes"},
	{"WEFT_PUSH_MAX", "push_max", "auto", parse_size_or_word, SIZE " up to 1TiB, or auto", 0,
	 1ULL << 40, FIELD(push_max),
	 .help = "The longest lone message that is copied twice by choice; auto suits the CPU"},
	{"WEFT_PTRACER", "ptracer", "off", parse_choice, "off, parent, any", FIELD(ptracer),
	 .help = "Who Yama lets copy from this process: off, parent (and its offspring) or any"},
	{"WEFT_IPC_CACHE_ENTRIES", "ipc_cache_entries", "1k", parse_size, "a count from 0 to 32k",
	 0, 1 << 15, FIELD(ipc_cache_entries),
	 .help = "Allocations in the handle cache, and in the mapping cache; 0 keeps none"},
	{"WEFT_IPC_CACHE_BYTES", "ipc_cache_bytes", "256GiB", parse_size, SIZE ", or unlimited", 0,
	 UINT64_MAX, FIELD(ipc_cache_bytes),
	 .help = "The most that the allocations in each of those caches may add up to"},
	{"WEFT_SHM_DIRECTORY", "shm_directory", "off", NULL, "a path of at most 1023 bytes, or off",
	 0, sizeof(((struct weft_settings *)0)->shm_directory) - 1, FIELD(shm_directory),
	 .help = "A directory that containers on one host share, so that they can use shm; or off"},
	{"WEFT_TCP_PORTS", "tcp_ports", "auto", parse_ports,
	 "a port, a range such as 4000-4099, or auto", FIELD(tcp_ports),
	 .help = "The ports at which peers reach us by address, such as 4000-4099; or auto"},
	{"WEFT_TCP_INTERFACES", "tcp_interfaces", "auto", NULL,
	 "names or subnets with commas between, in at most 127 characters", 1,
	 sizeof(((struct weft_settings *)0)->tcp_interfaces) - 1, FIELD(tcp_interfaces),
	 .help = "Where peers reach us, such as eth0,10.0.0.0/8; auto is all but loopback"},
	{"WEFT_TCP_STRIPES", "tcp_stripes", "auto", parse_size_or_word,
	 "a count from 0 to 8, or auto", 0, WEFT_TCP_STRIPES_MAX, FIELD(tcp_stripes),
	 .help = "Further connections for large transfers to one peer; auto is 4 between hosts"},
	{"WEFT_EFA_DEVICE", "efa_device", "auto", NULL,
	 "auto, cuda:N, gpu:ADDRESS, or names with commas between, in at most 255 characters", 1,
	 sizeof(((struct weft_settings *)0)->efa_device) - 1, FIELD(efa_device),
	 .help = "EFA devices, such as efa_0,efa_1 or cuda:0; auto is those near the GPU or CPU"},
	{"WEFT_EFA_RECEIVES", "efa_receives", "8192", parse_size, "a count from 32 to 8192", 32,
	 8192, FIELD(efa_receives), .help = "The most receive buffers, of 8 KiB, on each EFA rail"},
	{"WEFT_CONNECT_TIMEOUT", "connect_timeout", "10s", parse_time,
	 "a time from 1ms to 24h, in " WEFT_DURATION_UNITS, WEFT_MS, 86400 * WEFT_SECOND,
	 FIELD(connect_timeout_ns),
	 .help = "How long to try an address or a name, and how long a caller has to identify "
		 "itself"},
	{"WEFT_TCP_TIMEOUT", "tcp_timeout", "30s", parse_time,
	 "a time from 3s to 24h, in " WEFT_DURATION_UNITS, 3 * WEFT_SECOND, 86400 * WEFT_SECOND,
	 FIELD(tcp_timeout_ns), .help = "How long a host may be silent before its peers are lost"},
	{"WEFT_ENCRYPTION", "encryption", "auto", parse_choice, "off, auto, required",
	 FIELD(encryption),
	 .help = "TLS over TCP: off, required, or auto for names that lead off this host"},
	{"WEFT_TLS_CERTIFICATE", "tls_certificate", PATH(tls_certificate),
	 .help = "A PEM file with the endpoint's certificate, and then its chain"},
	{"WEFT_TLS_KEY", "tls_key", PATH(tls_key),
	 .help = "A PEM file with its private key, if that is not in the same file"},
	{"WEFT_TLS_CA", "tls_ca", PATH(tls_ca),
	 .help = "A PEM file of authorities. A listener called by name must have their "
		 "certificate"},
	{"WEFT_TLS_CLIENT_CA", "tls_client_ca", PATH(tls_client_ca),
	 .help = "The same for every caller over TCP"},
};

static int set(struct weft_settings *settings, const struct setting *setting, const char *as,
	       struct weft_text text)
{
	void *field = (char *)settings + setting->offset;

	if (setting->parse ? !setting->parse(setting, text, field)
			   : text.length < setting->min || text.length > setting->max)
		return weft_fail(
			-EINVAL, "%s: bad value \"%.*s\"; expected %s%s", as, WEFT_TEXT_ARGS(text),
			setting->parse == parse_choice ? "one of " : "", setting->expected);
	if (!setting->parse)
		snprintf(field, setting->max + 1, "%.*s", (int)text.length, text.at);
	return 0;
}

static const struct setting *find(struct weft_text name)
{
	for (size_t i = 0; i < WEFT_COUNT(table); i++)
		if (weft_text_is(name, table[i].name) || weft_text_is(name, table[i].variable))
			return &table[i];
	return NULL;
}

static bool is_ours(const char *entry)
{
	return weft_text_is((struct weft_text){entry, strnlen(entry, strlen(PREFIX))}, PREFIX);
}

/* An empty variable counts as unset, as shell scripts expect. */
static const char *value_in(char *const *environment, const struct setting *setting)
{
	for (; environment && *environment; environment++) {
		struct weft_text rest = weft_text_of(*environment);

		if (is_ours(*environment) && find(weft_text_cut(&rest, "=")) == setting &&
		    rest.length)
			return rest.at;
	}
	return setting->default_value;
}

int weft_settings_load(struct weft_settings *settings, char *const *environment)
{
	for (size_t i = 0; i < WEFT_COUNT(table); i++) {
		int err = set(settings, &table[i], table[i].variable,
			      weft_text_of(value_in(environment, &table[i])));
		if (err)
			return err;
	}
	return 0;
}

static int refuse_name(struct weft_text name)
{
	char names[WEFT_COUNT(table) * NAME_SIZE];
	size_t used = 0;

	for (size_t i = 0; i < WEFT_COUNT(table); i++)
		used += (size_t)snprintf(names + used, NAME_SIZE, "%s%s", i ? ", " : "",
					 table[i].name);
	/* A long name would push the list out of the message. */
	name.length = weft_min(name.length, NAME_SIZE);
	return weft_fail(-EINVAL, "unknown setting \"%.*s\"; expected one of %s",
			 WEFT_TEXT_ARGS(name), names);
}

int weft_settings_apply(struct weft_settings *settings, const char *string, bool for_reactor)
{
	struct weft_text rest = weft_text_of(string ? string : "");

	while (rest.length) {
		struct weft_text value = weft_text_cut(&rest, ";\n");

		if (!value.length)
			continue;
		struct weft_text name = weft_text_cut(&value, "=");
		const struct setting *setting = find(name);

		if (!setting)
			return refuse_name(name);
		if (setting->of_reactor && !for_reactor)
			return weft_fail(-EINVAL,
					 "%s is a setting of the reactor, not of an endpoint: give "
					 "it to weft_reactor_open(), or set %s",
					 setting->name, setting->variable);
		int err = set(settings, setting, setting->name, value);

		if (err)
			return err;
	}
	return 0;
}

const char *weft_settings_shm_directory(const struct weft_settings *settings)
{
	return weft_file_is_set(settings->shm_directory) ? settings->shm_directory : NULL;
}

bool weft_file_is_set(const char *path)
{
	return *path && weft_text_find(weft_text_of(path), "none, off") < 0;
}

const char *weft_settings_demand_tls(const struct weft_settings *settings)
{
	if (settings->encryption == WEFT_ENCRYPTION_REQUIRED)
		return "encryption=required";
	if (weft_file_is_set(settings->tls_client_ca))
		return "tls_client_ca";
	return weft_file_is_set(settings->tls_ca) ? "tls_ca" : NULL;
}

void weft_settings_warn_unknown(char *const *environment, const struct weft_log *log)
{
	for (; environment && *environment; environment++) {
		struct weft_text rest = weft_text_of(*environment);
		struct weft_text name = weft_text_cut(&rest, "=");

		if (is_ours(*environment) && !find(name))
			weft_log(log, WEFT_LOG_WARN,
				 "unknown setting %.*s is ignored; check its spelling in the "
				 "manual's list of settings",
				 WEFT_TEXT_ARGS(name));
	}
}

int weft_settings_describe(unsigned index, char *const *environment, struct weft_setting_info *info)
{
	if (index >= WEFT_COUNT(table))
		return weft_fail(-ENOENT, "there are only %zu settings", WEFT_COUNT(table));
	*info = (struct weft_setting_info){
		.name = table[index].name,
		.variable = table[index].variable,
		.default_value = table[index].default_value,
		.value = value_in(environment, &table[index]),
		.help = table[index].help,
	};
	const struct setting *setting = &table[index];
	bool is_number = setting->parse == parse_time || setting->parse == parse_size ||
			 setting->parse == parse_size_or_word;

	if (is_number && !setting->parse(setting, weft_text_of(info->value), &info->number))
		info->number = 0;
	return 0;
}
