/* An intrusive, circular, doubly linked list. */
#ifndef WEFT_CORE_BASE_LIST_H
#define WEFT_CORE_BASE_LIST_H

#include "core/base/base.h"

struct weft_list {
	struct weft_list *next;
	struct weft_list *prev;
};

static inline void weft_list_init(struct weft_list *list)
{
	list->next = list;
	list->prev = list;
}

/* For a node that weft_list_init() or weft_list_detach() left alone: is it on no list? */
static inline bool weft_list_empty(const struct weft_list *list)
{
	return list->next == list;
}

static inline void weft_list_append(struct weft_list *list, struct weft_list *node)
{
	struct weft_list *last = list->prev;

	node->next = list;
	node->prev = last;
	last->next = node;
	list->prev = node;
}

static inline void weft_list_unlink(struct weft_list *node)
{
	struct weft_list *next = node->next;
	struct weft_list *prev = node->prev;

	prev->next = next;
	next->prev = prev;
}

/* Harmless on a node that is already detached. */
static inline void weft_list_detach(struct weft_list *node)
{
	weft_list_unlink(node);
	weft_list_init(node);
}

static inline void weft_list_append_once(struct weft_list *list, struct weft_list *node)
{
	if (weft_list_empty(node))
		weft_list_append(list, node);
}

/* Takes @node from wherever it is to the back of @list. */
static inline void weft_list_move(struct weft_list *list, struct weft_list *node)
{
	weft_list_unlink(node);
	weft_list_append(list, node);
}

/* Makes @to, which need not be initialised, the head of all that @from held. */
static inline void weft_list_take(struct weft_list *to, struct weft_list *from)
{
	weft_list_append(from, to);
	weft_list_detach(from);
}

/* Moves all that @from holds to the front of @to, in its order. */
static inline void weft_list_put_back(struct weft_list *to, struct weft_list *from)
{
	while (!weft_list_empty(from))
		weft_list_move(to->next, from->prev);
}

#define weft_list_first(list, type, member) weft_container_of((list)->next, type, member)

/* The body may remove @node, and no other. */
#define weft_list_each(node, list)                                                                 \
	for (struct weft_list *node = (list)->next, *node##_next = (node)->next; (node) != (list); \
	     (node) = node##_next, node##_next = (node)->next)

/* The entry behind @node, or NULL at the end of @list. @offset is that of the nodes in entries. */
static inline void *weft_list_after(const struct weft_list *list, const struct weft_list *node,
				    size_t offset)
{
	return node->next == list ? NULL : (char *)node->next - offset;
}

/* As weft_list_each(), over each @type that is on @list by its @member. */
#define weft_list_each_entry(type, entry, list, member)                                            \
	for (__typeof__(type) *entry = weft_list_after(list, list, offsetof(type, member)),        \
			      *entry##_next;                                                       \
	     (entry) &&                                                                            \
	     (entry##_next = weft_list_after(list, &(entry)->member, offsetof(type, member)),      \
	     true);                                                                                \
	     (entry) = entry##_next)

#endif
