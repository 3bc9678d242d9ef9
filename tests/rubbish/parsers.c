#include "parsers.h"

#include "core/settings.h"
#include "tcp/net.h"
#include "victim.h"

static unsigned accepted;

static int note(int err)
{
	accepted += !err;
	check(!err || err == -EINVAL || err == -EPROTONOSUPPORT);
	check_printable(weft_last_error());
	return err;
}

static void check_address(const struct weft_address *address)
{
	char text[WEFT_ADDRESS_TEXT_SIZE], place[WEFT_INET_TEXT_SIZE];
	struct weft_contact contact;
	struct weft_address again;
	struct weft_table *table;
	weft_peer_id id;
	int err = note(weft_address_format(address, text));

	check_ok(weft_table_open(&table));
	check_equal(weft_table_insert(table, address, &id), err);
	check(err || !weft_table_lookup(table, id, &again));
	check_ok(weft_table_close(table));
	if (err)
		return;
	check_ok(weft_address_parse(text, &again));
	check(!memcmp(address, &again, sizeof(again)));
	check_ok(weft_address_decode(address, &contact));
	check(contact.identity && !(contact.flags & WEFT_CONTACT_NAMED));
	struct weft_inet_list places = weft_inet_list_load(&contact);

	for (size_t i = 0; i < places.count; i++)
		check_printable(weft_inet_format(&places.at[i], place));
}

/* Once more with the checksum put right, which no fuzzer would manage. */
void try_address(const uint8_t *bytes, size_t size)
{
	struct weft_address address = {0};

	memcpy(&address, bytes, weft_min(size, sizeof(address)));
	check_address(&address);
	seal_address(&address);
	check_address(&address);
}

void try_address_text(const uint8_t *bytes, size_t size)
{
	char *text = strndup((const char *)bytes, size), again[WEFT_ADDRESS_TEXT_SIZE];
	struct weft_address address;

	memset(&address, 0xee, sizeof(address));
	if (note(weft_address_parse(text, &address))) {
		check(is_blank(&address, sizeof(address)));
	} else {
		check_ok(weft_address_format(&address, again));
		check(strcasestr(text, again));
	}
	free(text);
}

static void check_line(enum weft_log_level level, const char *line, void *context)
{
	(void)level, (void)context;
	check_printable(line);
}

/* Choosing only reads the list of this host's interfaces. */
static void check_settings(const struct weft_settings *settings)
{
	struct weft_inet_list places;

	check(settings->send_queue && settings->send_queue <= 1 << 20);
	check(settings->buffer_after <= WEFT_BUFFER_AFTER_MAX && settings->log <= WEFT_LOG_INFO);
	check(settings->transports < 1 << WEFT_TRANSPORT_COUNT && settings->single_copy <= 1);
	check(strnlen(settings->efa_device, sizeof(settings->efa_device)) <
	      sizeof(settings->efa_device));
	if (strcmp(settings->tcp_interfaces, "auto") != 0 &&
	    !weft_inet_list_choose(settings->tcp_interfaces, false, &places))
		check(places.count && places.count <= WEFT_INET_LIST_MAX);
	check_printable(weft_last_error());
}

/* As a reactor's string, as an endpoint's, and as a variable. */
void try_settings(const uint8_t *bytes, size_t size)
{
	char *text = strndup((const char *)bytes, size), *environment[] = {text, NULL};
	struct weft_settings settings;

	for (int for_reactor = 0; for_reactor < 2; for_reactor++) {
		check_ok(weft_settings_load(&settings, NULL));
		if (!note(weft_settings_apply(&settings, text, for_reactor)))
			check_settings(&settings);
	}
	if (!note(weft_settings_load(&settings, environment)))
		check_settings(&settings);
	weft_settings_warn_unknown(environment, &(struct weft_log){WEFT_LOG_INFO, check_line});
	free(text);
}

static struct weft_address sample_address(uint8_t flags)
{
	struct weft_address address = {{1, flags, 42, [ADDRESS_IP] = 127, 0, 0, 1}};

	seal_address(&address);
	return address;
}

void seed_address(input_taker *take)
{
	for (uint8_t flag = 0; flag < 4; flag++) {
		struct weft_address address = sample_address((uint8_t)(1 << flag));

		take(address.bytes, sizeof(address));
	}
}

void seed_address_text(input_taker *take)
{
	struct weft_address address = sample_address(3);
	char text[1 + WEFT_ADDRESS_TEXT_SIZE] = " ";

	check_ok(weft_address_format(&address, text + 1));
	take((uint8_t *)text, strlen(text));
}

void seed_settings(input_taker *take)
{
	static const char several[] = "transports = shm,TCP; unexpected_budget=unlimited\n"
				      "tcp_interfaces=lo, 127.0.0.0/8, ::1/128";
	struct weft_setting_info info;
	char text[256];

	for (unsigned i = 0; !weft_setting_query(i, &info); i++)
		take((uint8_t *)text, (size_t)snprintf(text, sizeof(text), "%s=%s", info.variable,
						       info.default_value));
	take((const uint8_t *)several, strlen(several));
}

static input_taker *trying;

static void try_with_each_prefix(const uint8_t *bytes, size_t size)
{
	for (size_t length = 0; length < size; length++)
		trying(bytes, length);
	accepted = 0;
	trying(bytes, size);
	/* The most that one input counts for, on the way to being refused, is once. */
	check(accepted > (trying == try_settings));
}

TEST(the_seeds_of_the_parsers_are_accepted_and_their_prefixes_are_harmless)
{
	trying = try_address;
	seed_address(try_with_each_prefix);
	trying = try_address_text;
	seed_address_text(try_with_each_prefix);
	trying = try_settings;
	seed_settings(try_with_each_prefix);
}
