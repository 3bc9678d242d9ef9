/* Addresses, their text form, and tables. */
#include <ctype.h>
#include <pthread.h>
#include <stdio.h>

#include "solo.h"

static struct weft_address make_address(uint8_t version, uint64_t identity)
{
	struct weft_address address = {{version, 1}};

	memcpy(address.bytes + 2, &identity, sizeof(identity));
	seal_address(&address);
	return address;
}

TEST(the_text_form_survives_case_and_white_space)
{
	struct rank me = solo_open(NULL, NULL);
	struct weft_address own, parsed;
	char text[WEFT_ADDRESS_TEXT_SIZE], pasted[200];

	check_ok(weft_table_lookup(me.table, me.other, &own));
	check_ok(weft_endpoint_address(me.endpoint, &parsed));
	check(!memcmp(&own, &parsed, sizeof(own)));
	check_ok(weft_address_format(&own, text));
	check_equal(strlen(text), sizeof(text) - 1);
	snprintf(pasted, sizeof(pasted), " \t%s \r\n", text);
	for (char *at = pasted; *at; at++)
		*at = (char)toupper(*at);
	memset(&parsed, 0, sizeof(parsed));
	check_ok(weft_address_parse(pasted, &parsed));
	check(!memcmp(&own, &parsed, sizeof(own)));
	check_ok(weft_reactor_close(me.reactor));
}

TEST(any_damage_to_an_address_is_found)
{
	struct weft_address good = make_address(1, 7), parsed = good;
	struct weft_address newer = make_address(2, 7);
	char text[WEFT_ADDRESS_TEXT_SIZE];
	struct weft_table *table;
	weft_peer_id id;

	check_ok(weft_table_open(&table));
	for (int bit = 0; bit < 8 * WEFT_ADDRESS_SIZE; bit++) {
		struct weft_address damaged = good;

		damaged.bytes[bit / 8] ^= (uint8_t)(1 << bit % 8);
		check_refused(weft_table_insert(table, &damaged, &id), -EINVAL, "damaged address");
	}
	check_refused(weft_table_insert(table, &(struct weft_address){0}, &id), -EINVAL, "damaged");
	check_refused(weft_table_insert(table, &newer, &id), -EPROTONOSUPPORT, "version 2");
	check_ok(weft_address_format(&good, text));
	text[20] = '1';
	check_refused(weft_address_parse(text, &parsed), -EINVAL, "checksum");
	text[20] = 'g';
	check_refused(weft_address_parse(text, &parsed), -EINVAL, "character 21");
	text[20] = '\0';
	check_refused(weft_address_parse(text, &parsed), -EINVAL, "20 characters");
	check_refused(weft_address_parse("", &parsed), -EINVAL, "not an address");
	check(!memcmp(&good, &parsed, sizeof(good)));
	check_ok(weft_table_insert(table, &good, &id));
	check_equal(id, 0);
	check_ok(weft_table_close(table));
}

static weft_peer_id insert(struct weft_table *table, uint64_t identity)
{
	struct weft_address address = make_address(1, identity);
	weft_peer_id id;

	check_ok(weft_table_insert(table, &address, &id));
	return id;
}

TEST(insertion_takes_the_lowest_free_id)
{
	enum {
		IDS = 700
	};
	uint64_t holder[IDS] = {0}, random = test_seed();
	struct weft_address address;
	struct weft_table *table;

	check_ok(weft_table_open(&table));
	for (uint64_t identity = 1; identity < 20000; identity++) {
		weft_peer_id id = (weft_peer_id)random_below(&random, IDS), lowest = 0;

		while (lowest < IDS && holder[lowest])
			lowest++;
		if (lowest < IDS && random_below(&random, 2)) {
			check_equal(insert(table, identity), lowest);
			holder[lowest] = identity;
		} else if (holder[id]) {
			check_equal(insert(table, holder[id]), id);
			check_ok(weft_table_remove(table, id));
			holder[id] = 0;
		} else {
			check_refused(weft_table_remove(table, id), -ENOENT, "unknown peer id");
			check_refused(weft_table_lookup(table, id, &address), -ENOENT,
				      "unknown peer id");
		}
	}
	check_ok(weft_table_close(table));
}

static void *churn(void *table)
{
	struct rank me = solo_open(NULL, &(struct weft_endpoint_opts){.table = table});

	for (uint64_t round = 0; round < 3000; round++) {
		weft_peer_id id = insert(table, (uint64_t)(uintptr_t)&me + round);

		check_equal(info_of(&me, id).state, WEFT_PEER_UNUSED);
		send_pattern(&me, me.other, 8, round);
		check_ok(weft_table_remove(table, id));
		check_equal(receive_pattern(&me, WEFT_PEER_ANY, 8, round).peer, me.other);
	}
	check_ok(weft_reactor_close(me.reactor));
	return NULL;
}

TEST(threads_with_a_reactor_each_share_a_table)
{
	struct weft_table *table;
	pthread_t threads[3];

	check_ok(weft_table_open(&table));
	for (size_t i = 0; i < COUNT(threads); i++)
		check_ok(pthread_create(&threads[i], NULL, churn, table));
	for (size_t i = 0; i < COUNT(threads); i++)
		check_ok(pthread_join(threads[i], NULL));
	/* Only each thread's own address is left. */
	check(insert(table, 1) <= COUNT(threads));
	check_ok(weft_table_close(table));
}
