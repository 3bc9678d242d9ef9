#include "core/match.h"

#include <stdlib.h>

/* Looking at this many messages is cheaper than hashing them. */
#define SHORT_SCAN 4
/* After this many searches with no shape to spare, the shapes in use are taken to be stale. */
#define SCANS_BEFORE_RESET 64
#define SPARE_INDEXES_MAX 16384

struct weft_match_index {
	struct weft_keyq_node node;
	struct weft_arrived *arrived;
	struct weft_match_index *next;
};

void weft_matcher_init(struct weft_matcher *matcher)
{
	*matcher = (struct weft_matcher){0};
	weft_list_init(&matcher->unhashed);
	weft_list_init(&matcher->arrived);
	weft_keyq_init(&matcher->posted_hash);
	weft_keyq_init(&matcher->arrived_hash);
}

void weft_matcher_fini(struct weft_matcher *matcher)
{
	for (struct weft_match_index *index = matcher->spare_indexes, *next; index; index = next) {
		next = index->next;
		free(index);
	}
	weft_keyq_fini(&matcher->posted_hash);
	weft_keyq_fini(&matcher->arrived_hash);
}

/* Adds the shape of @key if it is new. Returns NULL if there is no room for it. */
static struct weft_shape *shape_of(struct weft_shapes *shapes, const struct weft_key *key)
{
	bool directed = key->source;

	for (unsigned i = 0; i < shapes->count; i++)
		if (shapes->at[i].ignore == key->ignore && shapes->at[i].directed == directed)
			return &shapes->at[i];
	if (shapes->count == WEFT_MATCH_SHAPES)
		return NULL;
	shapes->at[shapes->count] = (struct weft_shape){key->ignore, directed, 0};
	return &shapes->at[shapes->count++];
}

static struct weft_key key_in_shape(const struct weft_shape *shape, uint64_t tag,
				    const void *source)
{
	return weft_key_make(tag, shape->ignore, shape->directed ? source : NULL);
}

static struct weft_posted *posted_of(struct weft_list *link)
{
	return weft_container_of(link, struct weft_posted, node.link);
}

static struct weft_posted *oldest_hashed(struct weft_matcher *matcher, uint64_t tag,
					 const void *source)
{
	struct weft_posted *best = NULL;

	for (unsigned i = 0; i < matcher->posted_shapes.count; i++) {
		struct weft_key key = key_in_shape(&matcher->posted_shapes.at[i], tag, source);
		struct weft_keyq_node *node = weft_keyq_oldest(&matcher->posted_hash, &key);

		if (node && (!best || posted_of(&node->link)->rank < best->rank))
			best = posted_of(&node->link);
	}
	return best;
}

static void hash_posted(struct weft_matcher *matcher, struct weft_posted *posted)
{
	struct weft_shape *shape = shape_of(&matcher->posted_shapes, &posted->node.key);

	if (!posted->rank)
		posted->rank = 2 * ++matcher->sequence;
	if (!shape)
		return;
	shape->number++;
	posted->rank |= WEFT_POSTED_HASHED;
	weft_list_unlink(&posted->node.link);
	weft_keyq_add(&matcher->posted_hash, &posted->node);
}

/* Each receive that a search passes over is hashed, so that no later search looks at it. */
struct weft_posted *weft_posted_find(struct weft_matcher *matcher, uint64_t tag, const void *source)
{
	struct weft_posted *best = oldest_hashed(matcher, tag, source);

	weft_list_each (link, &matcher->unhashed) {
		struct weft_posted *posted = posted_of(link);

		if (best && (!posted->rank || best->rank < posted->rank))
			break;
		if (weft_key_accepts(&posted->node.key, tag, source))
			return posted;
		hash_posted(matcher, posted);
	}
	return best;
}

void weft_posted_remove(struct weft_matcher *matcher, struct weft_posted *posted)
{
	if (!(posted->rank & WEFT_POSTED_HASHED)) {
		weft_list_unlink(&posted->node.link);
		return;
	}
	struct weft_shapes *shapes = &matcher->posted_shapes;
	struct weft_shape *shape = shape_of(shapes, &posted->node.key);

	weft_keyq_remove(&matcher->posted_hash, &posted->node);
	if (shape && !--shape->number)
		*shape = shapes->at[--shapes->count];
}

void weft_posted_redirect(struct weft_matcher *matcher, struct weft_posted *posted,
			  const void *source)
{
	struct weft_key key = posted->node.key;
	struct weft_keyq_node *node;

	if (!(posted->rank & WEFT_POSTED_HASHED)) {
		posted->node.key.source = source;
		return;
	}
	while ((node = weft_keyq_oldest(&matcher->posted_hash, &key))) {
		weft_keyq_remove(&matcher->posted_hash, node);
		node->key.source = source;
		weft_keyq_add(&matcher->posted_hash, node);
	}
}

static struct weft_arrived *arrived_of(struct weft_list *link)
{
	return weft_container_of(link, struct weft_arrived, link);
}

void weft_arrived_add(struct weft_matcher *matcher, struct weft_arrived *arrived)
{
	arrived->sequence = matcher->sequence++;
	arrived->indexes = NULL;
	weft_list_append(&matcher->arrived, &arrived->link);
}

static bool hash_arrived(struct weft_matcher *matcher, struct weft_shape *shape,
			 struct weft_arrived *arrived)
{
	struct weft_match_index *index = matcher->spare_indexes;

	if (index) {
		matcher->spare_indexes = index->next;
		matcher->spare_count--;
	} else {
		index = malloc(sizeof(*index));
		if (!index)
			return false;
	}
	index->node.key = key_in_shape(shape, arrived->tag, arrived->source);
	__builtin_prefetch(matcher->spare_indexes, 1);
	index->arrived = arrived;
	index->next = arrived->indexes;
	arrived->indexes = index;
	weft_keyq_add(&matcher->arrived_hash, &index->node);
	shape->number = arrived->sequence + 1;
	return true;
}

static void unhash_arrived(struct weft_matcher *matcher, struct weft_arrived *arrived)
{
	for (struct weft_match_index *index = arrived->indexes, *next; index; index = next) {
		next = index->next;
		weft_keyq_remove(&matcher->arrived_hash, &index->node);
		if (matcher->spare_count == SPARE_INDEXES_MAX) {
			free(index);
			continue;
		}
		index->next = matcher->spare_indexes;
		matcher->spare_indexes = index;
		matcher->spare_count++;
	}
	arrived->indexes = NULL;
}

/* Hashes, under the shape of @key, all that arrived since it was last used. */
static bool catch_up(struct weft_matcher *matcher, const struct weft_key *key)
{
	struct weft_shape *shape = shape_of(&matcher->arrived_shapes, key);
	struct weft_list *all = &matcher->arrived;

	if (!shape) {
		if (++matcher->scans % SCANS_BEFORE_RESET == 0) {
			weft_list_each (link, all)
				unhash_arrived(matcher, arrived_of(link));
			matcher->arrived_shapes.count = 0;
		}
		return false;
	}
	struct weft_list *link = arrived_of(all->next)->sequence >= shape->number ? all->next : all;

	while (link->prev != all && arrived_of(link->prev)->sequence >= shape->number)
		link = link->prev;
	for (; link != all; link = link->next) {
		__builtin_prefetch(link->next);
		if (!hash_arrived(matcher, shape, arrived_of(link)))
			return false;
	}
	return true;
}

struct weft_arrived *weft_arrived_find(struct weft_matcher *matcher, const struct weft_key *key)
{
	/* A queue that has been hashed is being searched out of order, so skip most of the scan. */
	unsigned passed = matcher->arrived_shapes.count ? SHORT_SCAN - 1 : 0;

	weft_list_each (link, &matcher->arrived) {
		struct weft_arrived *arrived = arrived_of(link);

		if (weft_key_accepts(key, arrived->tag, arrived->source))
			return arrived;
		if (++passed == SHORT_SCAN && catch_up(matcher, key)) {
			struct weft_keyq_node *node = weft_keyq_oldest(&matcher->arrived_hash, key);

			return node ? weft_container_of(node, struct weft_match_index, node)
					       ->arrived
				    : NULL;
		}
	}
	return NULL;
}

void weft_arrived_remove(struct weft_matcher *matcher, struct weft_arrived *arrived)
{
	unhash_arrived(matcher, arrived);
	weft_list_unlink(&arrived->link);
	if (weft_list_empty(&matcher->arrived))
		matcher->arrived_shapes.count = 0;
}
