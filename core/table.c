#include "core/table.h"

#include <pthread.h>
#include <stdlib.h>
#include <string.h>

#include "core/base/error.h"

#define NONE WEFT_PEER_ANY
#define FIRST_CAPACITY 64

struct entry {
	struct weft_contact contact;
	/* While live, the next in its hash chain. Once removed, the next removal. */
	weft_peer_id next;
	/* Once removed: how many users have still to drop it. */
	uint32_t holders;
};

struct weft_table {
	pthread_mutex_t lock;
	struct entry *entries;
	weft_peer_id *buckets;
	uint64_t *taken;      /* A bit for each id that is live or still held. */
	uint32_t capacity;    /* Of all three. */
	uint32_t lowest_free; /* No free id is below it. */
	weft_peer_id last_removed;
	struct weft_list users;
	bool released;
	unsigned process;
	_Atomic uint64_t insertions;
};

struct weft_table *weft_table_create(unsigned process)
{
	struct weft_table *table = calloc(1, sizeof(*table));

	if (!table)
		return NULL;
	pthread_mutex_init(&table->lock, NULL);
	weft_list_init(&table->users);
	table->last_removed = NONE;
	table->process = process;
	return table;
}

unsigned weft_table_process(const struct weft_table *table)
{
	return table->process;
}

static bool is_taken(const struct weft_table *table, weft_peer_id id)
{
	return id < table->capacity && (table->taken[id / 64] >> id % 64 & 1);
}

static void free_id(struct weft_table *table, weft_peer_id id)
{
	if (table->entries[id].contact.flags & WEFT_CONTACT_NAMED)
		free(table->entries[id].contact.name);
	table->taken[id / 64] &= ~(UINT64_C(1) << id % 64);
	table->lowest_free = (uint32_t)weft_min(table->lowest_free, id);
	if (table->last_removed == id)
		table->last_removed = NONE;
}

static void unlock_and_free_if_unused(struct weft_table *table)
{
	bool unused = table->released && weft_list_empty(&table->users);

	pthread_mutex_unlock(&table->lock);
	if (!unused)
		return;
	for (weft_peer_id id = 0; id < table->capacity; id++)
		if (is_taken(table, id))
			free_id(table, id);
	pthread_mutex_destroy(&table->lock);
	free(table->entries);
	free(table->buckets);
	free(table->taken);
	free(table);
}

void weft_table_release(struct weft_table *table)
{
	pthread_mutex_lock(&table->lock);
	table->released = true;
	unlock_and_free_if_unused(table);
}

static bool is_live(const struct weft_table *table, weft_peer_id id)
{
	return is_taken(table, id) && !table->entries[id].holders;
}

static weft_peer_id *bucket_of(const struct weft_table *table, uint64_t identity)
{
	return &table->buckets[weft_mix(identity) & (table->capacity - 1)];
}

static void chain(struct weft_table *table, weft_peer_id id)
{
	weft_peer_id *bucket = bucket_of(table, table->entries[id].contact.identity);

	table->entries[id].next = *bucket;
	*bucket = id;
}

/* The place in its chain that holds @identity's id, or the chain's end. */
static weft_peer_id *place_of(const struct weft_table *table, uint64_t identity)
{
	weft_peer_id *place = bucket_of(table, identity);

	while (*place != NONE && table->entries[*place].contact.identity != identity)
		place = &table->entries[*place].next;
	return place;
}

static weft_peer_id find(const struct weft_table *table, uint64_t identity)
{
	return table->capacity ? *place_of(table, identity) : NONE;
}

static int grow(struct weft_table *table)
{
	size_t old = table->capacity;
	size_t capacity = old ? 2 * old : FIRST_CAPACITY;

	if (capacity > WEFT_PEER_IMPLICIT)
		return weft_fail(-ENOSPC, "the address table is full");
	struct entry *entries = reallocarray(table->entries, capacity, sizeof(*entries));

	if (!entries)
		return weft_fail_memory();
	table->entries = entries;
	uint64_t *taken = realloc(table->taken, capacity / 8);

	if (!taken)
		return weft_fail_memory();
	table->taken = taken;
	weft_peer_id *buckets = reallocarray(table->buckets, capacity, sizeof(*buckets));

	if (!buckets)
		return weft_fail_memory();
	table->buckets = buckets;
	table->capacity = (uint32_t)capacity;
	memset(taken + old / 64, 0, (capacity - old) / 8);
	memset(buckets, 0xff, capacity * sizeof(*buckets));
	for (weft_peer_id id = 0; id < old; id++)
		if (is_live(table, id))
			chain(table, id);
	return 0;
}

/* Returns the capacity if every id is taken. */
static weft_peer_id lowest_free(const struct weft_table *table)
{
	for (uint32_t word = table->lowest_free / 64; word < table->capacity / 64; word++)
		if (~table->taken[word])
			return word * 64 + (uint32_t)__builtin_ctzll(~table->taken[word]);
	return table->capacity;
}

static int add_locked(struct weft_table *table, const struct weft_contact *contact,
		      weft_peer_id *out)
{
	weft_peer_id id = find(table, contact->identity);

	if (id == NONE) {
		id = lowest_free(table);
		int err = id == table->capacity ? grow(table) : 0;

		if (err)
			return err;
		table->taken[id / 64] |= UINT64_C(1) << id % 64;
		table->lowest_free = id + 1;
		table->entries[id] = (struct entry){.contact = *contact};
		chain(table, id);
		/* A hint only: whoever sees it change takes the lock. */
		atomic_fetch_add_explicit(&table->insertions, 1, memory_order_relaxed);
	}
	*out = id;
	return 0;
}

int weft_table_add(struct weft_table *table, const struct weft_contact *contact, weft_peer_id *id)
{
	pthread_mutex_lock(&table->lock);
	int err = add_locked(table, contact, id);

	pthread_mutex_unlock(&table->lock);
	return err;
}

/* Removals form one list through their entries, and each user has a cursor into it. */
static void announce_removal(struct weft_table *table, weft_peer_id id)
{
	table->entries[id].next = NONE;
	if (table->last_removed != NONE)
		table->entries[table->last_removed].next = id;
	table->last_removed = id;
	weft_list_each_entry (struct weft_table_user, user, &table->users, link) {
		table->entries[id].holders++;
		if (user->next_removed == NONE)
			user->next_removed = id;
		weft_scheduler_signal(user->scheduler, WEFT_ALERT_NEWS);
	}
	if (!table->entries[id].holders)
		free_id(table, id);
}

static int unknown(weft_peer_id id)
{
	return weft_fail(-ENOENT, "unknown peer id %u: it is not in the address table", id);
}

int weft_table_delete(struct weft_table *table, weft_peer_id id)
{
	pthread_mutex_lock(&table->lock);
	bool live = is_live(table, id);

	if (live) {
		*place_of(table, table->entries[id].contact.identity) = table->entries[id].next;
		announce_removal(table, id);
	}
	pthread_mutex_unlock(&table->lock);
	return live ? 0 : unknown(id);
}

bool weft_table_has(struct weft_table *table, weft_peer_id id)
{
	pthread_mutex_lock(&table->lock);
	bool live = is_live(table, id);

	pthread_mutex_unlock(&table->lock);
	return live;
}

int weft_table_get(struct weft_table *table, weft_peer_id id, struct weft_contact *contact)
{
	pthread_mutex_lock(&table->lock);
	bool live = is_live(table, id);

	if (live)
		*contact = table->entries[id].contact;
	pthread_mutex_unlock(&table->lock);
	return live ? 0 : unknown(id);
}

weft_peer_id weft_table_find(struct weft_table *table, uint64_t identity,
			     struct weft_contact *contact)
{
	pthread_mutex_lock(&table->lock);
	weft_peer_id id = find(table, identity);

	if (id != NONE)
		*contact = table->entries[id].contact;
	pthread_mutex_unlock(&table->lock);
	return id;
}

uint64_t weft_table_insertions(const struct weft_table *table)
{
	return atomic_load_explicit(&table->insertions, memory_order_relaxed);
}

static weft_peer_id take_removed_locked(struct weft_table *table, struct weft_table_user *user)
{
	weft_peer_id id = user->next_removed;

	if (id == NONE)
		return NONE;
	user->next_removed = table->entries[id].next;
	if (!--table->entries[id].holders)
		free_id(table, id);
	return id;
}

weft_peer_id weft_table_take_removed(struct weft_table *table, struct weft_table_user *user)
{
	pthread_mutex_lock(&table->lock);
	weft_peer_id id = take_removed_locked(table, user);

	pthread_mutex_unlock(&table->lock);
	return id;
}

void weft_table_join(struct weft_table *table, struct weft_table_user *user,
		     struct weft_scheduler *scheduler)
{
	user->scheduler = scheduler;
	user->next_removed = NONE;
	pthread_mutex_lock(&table->lock);
	weft_list_append(&table->users, &user->link);
	pthread_mutex_unlock(&table->lock);
}

void weft_table_leave(struct weft_table *table, struct weft_table_user *user)
{
	pthread_mutex_lock(&table->lock);
	while (take_removed_locked(table, user) != NONE)
		continue;
	weft_list_unlink(&user->link);
	unlock_and_free_if_unused(table);
}
