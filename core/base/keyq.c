#include "core/base/keyq.h"

#include <stdlib.h>

#define RUN 64
#define SHRUNK_MIN 512

void weft_keyq_init(struct weft_keyq *keyq)
{
	*keyq = (struct weft_keyq){
		.buckets = keyq->first_buckets,
		.mask = WEFT_COUNT(keyq->first_buckets) - 1,
	};
}

void weft_keyq_fini(struct weft_keyq *keyq)
{
	if (keyq->buckets != keyq->first_buckets)
		free(keyq->buckets);
}

/* Tags are often counted up, so each run of them keeps to neighbouring buckets. */
WEFT_INLINE size_t hash(const struct weft_key *key)
{
	uint64_t shape = weft_mix(key->ignore + (uintptr_t)key->source);

	return weft_mix(weft_mix(key->tag / RUN ^ shape)) + key->tag % RUN;
}

/* The place in its bucket that holds the oldest node with @key, or the bucket's end. */
WEFT_INLINE struct weft_keyq_node **place_of(const struct weft_keyq *keyq,
					     const struct weft_key *key)
{
	struct weft_keyq_node **place = &keyq->buckets[hash(key) & keyq->mask];

	while (*place && ((*place)->key.tag != key->tag || (*place)->key.ignore != key->ignore ||
			  (*place)->key.source != key->source))
		place = &(*place)->chain;
	return place;
}

static void resize(struct weft_keyq *keyq, size_t mask)
{
	struct weft_keyq_node **buckets = calloc(mask + 1, sizeof(void *));

	if (!buckets)
		return;
	for (size_t i = 0; i <= keyq->mask; i++) {
		for (struct weft_keyq_node *node = keyq->buckets[i], *next; node; node = next) {
			struct weft_keyq_node **bucket = &buckets[hash(&node->key) & mask];

			next = node->chain;
			node->chain = *bucket;
			*bucket = node;
		}
	}
	weft_keyq_fini(keyq);
	keyq->buckets = buckets;
	keyq->mask = mask;
}

void weft_keyq_add(struct weft_keyq *keyq, struct weft_keyq_node *node)
{
	struct weft_keyq_node **place = place_of(keyq, &node->key);

	if (*place) {
		weft_list_append(&(*place)->link, &node->link);
		return;
	}
	weft_list_init(&node->link);
	node->chain = NULL;
	*place = node;
	if (++keyq->keys > keyq->mask / 2)
		resize(keyq, keyq->mask * 4 + 3);
}

void weft_keyq_shrink(struct weft_keyq *keyq)
{
	size_t mask = keyq->mask;

	while (mask > SHRUNK_MIN && keyq->keys < mask / 16)
		mask /= 4;
	if (mask != keyq->mask)
		resize(keyq, mask);
}

void weft_keyq_remove(struct weft_keyq *keyq, struct weft_keyq_node *node)
{
	struct weft_keyq_node **place = place_of(keyq, &node->key);

	if (weft_list_empty(&node->link)) {
		*place = node->chain;
		keyq->keys--;
		return;
	}
	if (*place == node) {
		*place = weft_list_first(&node->link, struct weft_keyq_node, link);
		(*place)->chain = node->chain;
	}
	weft_list_unlink(&node->link);
}

struct weft_keyq_node *weft_keyq_oldest(const struct weft_keyq *keyq, const struct weft_key *key)
{
	return *place_of(keyq, key);
}
