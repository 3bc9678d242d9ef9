/*
 * The address table: addresses to small dense ids. Any thread may use it. Endpoints come here
 * only on their first use of an id, and to learn of removals.
 */
#ifndef WEFT_CORE_TABLE_H
#define WEFT_CORE_TABLE_H

#include "core/address.h"
#include "core/base/list.h"
#include "core/scheduler.h"

/* An endpoint's membership of a table. */
struct weft_table_user {
	struct weft_list link;
	struct weft_scheduler *scheduler; /* Gets WEFT_ALERT_NEWS on a removal. */
	weft_peer_id next_removed;        /* The oldest removal not yet taken, or WEFT_PEER_ANY. */
};

/* @process is the caller's mark for the process that the table belongs to. */
struct weft_table *weft_table_create(unsigned process);
unsigned weft_table_process(const struct weft_table *table);
/* Drops the creator's hold. The table lives until its last user has left. */
void weft_table_release(struct weft_table *table);

void weft_table_join(struct weft_table *table, struct weft_table_user *user,
		     struct weft_scheduler *scheduler);
void weft_table_leave(struct weft_table *table, struct weft_table_user *user);

/* On success the table owns the contact's name, if it has one. */
int weft_table_add(struct weft_table *table, const struct weft_contact *contact, weft_peer_id *id);
int weft_table_delete(struct weft_table *table, weft_peer_id id);
bool weft_table_has(struct weft_table *table, weft_peer_id id);
int weft_table_get(struct weft_table *table, weft_peer_id id, struct weft_contact *contact);

/* Returns WEFT_PEER_ANY if @identity is not there. */
weft_peer_id weft_table_find(struct weft_table *table, uint64_t identity,
			     struct weft_contact *contact);

/* Changes with every insertion, so that a failed search need not be repeated. */
uint64_t weft_table_insertions(const struct weft_table *table);

/* Returns the next id that @user must drop before it looks one up again, or WEFT_PEER_ANY. */
weft_peer_id weft_table_take_removed(struct weft_table *table, struct weft_table_user *user);

#endif
