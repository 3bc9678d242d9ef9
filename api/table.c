/* Addresses and address tables. */
#include <stdlib.h>
#include <sys/random.h>

#include "api/call.h"
#include "tcp/tcp.h"

int weft_fill_randomly(void *bytes, size_t size)
{
	while (getrandom(bytes, size, 0) != (ssize_t)size)
		if (errno != EINTR)
			return weft_fail_errno("getrandom");
	return 0;
}

int weft_make_identity(struct weft_contact *contact)
{
	int err = weft_fill_randomly(contact->secret, sizeof(contact->secret));

	while (!err && !contact->identity)
		err = weft_fill_randomly(&contact->identity, sizeof(contact->identity));
	return err;
}

int weft_address_format(const struct weft_address *address, char text[WEFT_ADDRESS_TEXT_SIZE])
{
	WEFT_REQUIRE(address);
	WEFT_REQUIRE(text);
	return weft_address_to_text(address, text);
}

int weft_address_parse(const char *text, struct weft_address *address)
{
	WEFT_REQUIRE(text);
	WEFT_REQUIRE(address);
	return weft_address_from_text(text, address);
}

/* In a child, its lock may be held by a thread that is not there. */
int weft_check_table(const struct weft_table *table)
{
	return weft_table_process(table) == weft_fork_generation() ? 0 : weft_fail_forked();
}

int weft_table_open(struct weft_table **out)
{
	WEFT_REQUIRE(out);
	struct weft_table *table = weft_table_create(weft_fork_generation());

	if (!table)
		return weft_fail_memory();
	*out = table;
	return 0;
}

int weft_table_close(struct weft_table *table)
{
	int err = table ? weft_check_table(table) : 0;

	if (table && !err)
		weft_table_release(table);
	return err;
}

int weft_table_insert(struct weft_table *table, const struct weft_address *address,
		      weft_peer_id *id)
{
	struct weft_contact contact;

	WEFT_REQUIRE(table);
	WEFT_REQUIRE(address);
	WEFT_REQUIRE(id);
	int err = weft_check_table(table);

	if (err || (err = weft_address_decode(address, &contact)))
		return err;
	return weft_table_add(table, &contact, id);
}

int weft_table_insert_name(struct weft_table *table, const char *name, const char *key,
			   weft_peer_id *id)
{
	struct weft_contact contact = {.flags = WEFT_CONTACT_NAMED};

	WEFT_REQUIRE(table);
	WEFT_REQUIRE(name);
	WEFT_REQUIRE(id);
	int err = weft_check_table(table);

	if (err || (err = weft_make_identity(&contact)))
		return err;
	contact.name = malloc(sizeof(*contact.name));
	if (!contact.name)
		return weft_fail_memory();
	err = weft_tcp_parse_name(name, key, contact.name);
	if (err || (err = weft_table_add(table, &contact, id)))
		free(contact.name);
	return err;
}

int weft_table_remove(struct weft_table *table, weft_peer_id id)
{
	WEFT_REQUIRE(table);
	int err = weft_check_table(table);

	return err ? err : weft_table_delete(table, id);
}

int weft_table_lookup(struct weft_table *table, weft_peer_id id, struct weft_address *address)
{
	struct weft_contact contact;

	WEFT_REQUIRE(table);
	WEFT_REQUIRE(address);
	int err = weft_check_table(table);

	if (err || (err = weft_table_get(table, id, &contact)))
		return err;
	if (contact.flags & WEFT_CONTACT_NAMED)
		return weft_fail(-ENOENT, "peer %u was added by name, and has no address here", id);
	weft_address_encode(&contact, address);
	return 0;
}
