/* A hash table of queues: the oldest node with a given key, however many share that key. */
#ifndef WEFT_CORE_BASE_KEYQ_H
#define WEFT_CORE_BASE_KEYQ_H

#include "core/base/list.h"

struct weft_key {
	uint64_t tag; /* With the ignored bits clear. */
	uint64_t ignore;
	const void *source; /* NULL is any. */
};

struct weft_keyq_node {
	struct weft_list link; /* A ring of the nodes with this key, with no head. */
	struct weft_key key;
	struct weft_keyq_node *chain; /* In the oldest of a ring: the bucket's next key. */
};

struct weft_keyq {
	struct weft_keyq_node **buckets;
	size_t mask;
	size_t keys;
	struct weft_keyq_node *first_buckets[8];
};

void weft_keyq_init(struct weft_keyq *keyq);
void weft_keyq_fini(struct weft_keyq *keyq);

/* Cannot fail: a table that cannot grow gets slower. */
void weft_keyq_add(struct weft_keyq *keyq, struct weft_keyq_node *node);
void weft_keyq_remove(struct weft_keyq *keyq, struct weft_keyq_node *node);
/* Gives memory back if most buckets are empty. */
void weft_keyq_shrink(struct weft_keyq *keyq);
struct weft_keyq_node *weft_keyq_oldest(const struct weft_keyq *keyq, const struct weft_key *key);

/* The @type that has the oldest node with the key `{...}` as its @member, or NULL. */
#define weft_keyq_find(keyq, type, member, ...)                                                    \
	({                                                                                         \
		struct weft_keyq_node *node_ =                                                     \
			weft_keyq_oldest(keyq, &(struct weft_key){__VA_ARGS__});                   \
		node_ ? weft_container_of(node_, type, member) : NULL;                             \
	})

#endif
