/*
 * Matching in one match space. Both queues are plain lists while traffic comes in order. When the
 * oldest entry does not match, they are hashed by shape: an ignore mask, and whether a source is
 * named. A search then costs one lookup for each shape in use, whatever the queue's length.
 */
#ifndef WEFT_CORE_MATCH_H
#define WEFT_CORE_MATCH_H

#include "core/base/keyq.h"

/* Shapes that are hashed at one time. Any beyond them are searched one entry at a time. */
#define WEFT_MATCH_SHAPES 16

struct weft_shape {
	uint64_t ignore;
	bool directed;
	uint64_t number; /* Posted: how many have it. Arrived: the first sequence not hashed. */
};

struct weft_shapes {
	unsigned count;
	struct weft_shape at[WEFT_MATCH_SHAPES];
};

#define WEFT_POSTED_HASHED 1

/* A receive that waits for a message. */
struct weft_posted {
	struct weft_keyq_node node;
	/* 0 until a search passes over it. Then its age, and WEFT_POSTED_HASHED if it is. */
	uint64_t rank;
};

/* A message that waits for a receive. */
struct weft_arrived {
	struct weft_list link;
	uint64_t sequence;
	uint64_t tag;
	const void *source;
	struct weft_match_index *indexes; /* One for each shape that it is hashed under. */
};

struct weft_matcher {
	struct weft_list unhashed; /* Receives. */
	struct weft_list arrived;
	uint64_t sequence;
	struct weft_shapes posted_shapes;
	struct weft_keyq posted_hash;
	struct weft_shapes arrived_shapes;
	struct weft_keyq arrived_hash;
	unsigned scans; /* Searches that found every shape taken. */
	struct weft_match_index *spare_indexes;
	unsigned spare_count;
};

void weft_matcher_init(struct weft_matcher *matcher);
void weft_matcher_fini(struct weft_matcher *matcher);

static inline struct weft_key weft_key_make(uint64_t tag, uint64_t ignore, const void *source)
{
	return (struct weft_key){tag & ~ignore, ignore, source};
}

static inline bool weft_key_accepts(const struct weft_key *key, uint64_t tag, const void *source)
{
	return (tag & ~key->ignore) == key->tag && (key->source == source || !key->source);
}

/* The caller has set the key. */
static inline void weft_posted_add(struct weft_matcher *matcher, struct weft_posted *posted)
{
	posted->rank = 0;
	weft_list_append(&matcher->unhashed, &posted->node.link);
}

/* The common case: the oldest receive of all, if it accepts the message. It is not hashed. */
WEFT_INLINE struct weft_posted *weft_posted_next(const struct weft_matcher *matcher, uint64_t tag,
						 const void *source)
{
	if (unlikely(matcher->posted_shapes.count) || unlikely(weft_list_empty(&matcher->unhashed)))
		return NULL;
	struct weft_posted *oldest =
		weft_list_first(&matcher->unhashed, struct weft_posted, node.link);

	return likely(weft_key_accepts(&oldest->node.key, tag, source)) ? oldest : NULL;
}

/* The oldest receive that accepts the message. */
struct weft_posted *weft_posted_find(struct weft_matcher *matcher, uint64_t tag,
				     const void *source);
void weft_posted_remove(struct weft_matcher *matcher, struct weft_posted *posted);
/* Directs a receive at @source instead. Those with the same key move with it, in their order. */
void weft_posted_redirect(struct weft_matcher *matcher, struct weft_posted *posted,
			  const void *source);

/* The caller has set tag and source. */
void weft_arrived_add(struct weft_matcher *matcher, struct weft_arrived *arrived);
/* The oldest message that @key accepts. */
struct weft_arrived *weft_arrived_find(struct weft_matcher *matcher, const struct weft_key *key);
void weft_arrived_remove(struct weft_matcher *matcher, struct weft_arrived *arrived);

#endif
