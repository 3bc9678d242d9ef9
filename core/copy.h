/* Copies that do not fit one turn: huge ones by the CPU, and all that involve a GPU. */
#ifndef WEFT_CORE_COPY_H
#define WEFT_CORE_COPY_H

#include "core/base/iov.h"
#include "core/gate.h"
#include "core/memory.h"
#include "core/scheduler.h"

/* The most that the CPU copies in one turn. A host copy up to this long is done at once. */
#define WEFT_COPY_SLICE (256 * WEFT_KIB)

/* One side of a copy: a list of buffers that outlives it, or else one buffer. */
struct weft_span {
	struct weft_iov iov;
	size_t offset;
	char *start;
	const struct weft_memory_kind *kind;
};

struct weft_copy {
	struct weft_span to, from;
	size_t length;                /* What is left. */
	int gpu_hint;                 /* One above the ordinal of the GPU to use, or 0 for any. */
	struct weft_remote_gate gate; /* Entered for each slice. If it is closed: -ESTALE. */
	struct weft_endpoint *endpoint;

	/*
	 * Runs once. If the owner or the partner has abandoned the copy, its field is NULL by then.
	 * One owner's GPU copies succeed in the order in which they were started.
	 */
	void (*finished)(struct weft_copy *copy, int status);
	void *owner;
	void *partner;
	void *baggage; /* For `finished`. */

	struct weft_list link;
	struct weft_keyq_node by_owner, by_partner;
	const struct weft_copy_engine *engine; /* NULL: the CPU does it. */
	size_t slice;                          /* The bytes that the engine is copying, or 0. */
	void *job;                             /* The engine's. */

	/* For core/bundle.c. */
	bool may_grow; /* It has not started, and waits while its owner has an earlier copy. */
	struct weft_copy *leader; /* An earlier copy that moves its bytes, or NULL. */
	int status;               /* How that one has ended. */
};

struct weft_copy_engine {
	/*
	 * Starts on the first copy->slice bytes, and may lower that. If the engine is full, it
	 * blocks with @urgent, and returns -EAGAIN without.
	 */
	int (*start)(struct weft_copy *copy, void *to, const void *from, bool urgent);
	/* The slice's status, or -EINPROGRESS unless it is to @wait. */
	int (*check)(struct weft_copy *copy, bool wait);
	/* Arranges that the reactor wakes when the copy can go on. Returns false if it can now. */
	bool (*arm)(struct weft_copy *copy);
};

/* The caller sets the fields above `link`. Returns the copy, or NULL if its hook has run already.
 */
struct weft_copy *weft_copy_start(const struct weft_copy *model);
/* Blocks until it is done. For a source that will not last, when there is no memory to keep it. */
void weft_copy_now(struct weft_copy *copy);

/*
 * Ends, with @status, the copies whose owner or partner is @who. A GPU cannot be stopped, so
 * this waits for a slice that it has begun.
 */
void weft_copies_abandon(struct weft_scheduler *scheduler, const void *who, int status);

/* The last that @owner has started, of those that are pending; or NULL. */
struct weft_copy *weft_copies_newest(const struct weft_scheduler *scheduler, const void *owner);

/* For the reactor's list: does a share of @copy, and may end it. Returns whether it moved. */
bool weft_copy_advance(struct weft_copy *copy, size_t *cpu_budget);
/* Arranges that the reactor wakes when @copy can go on. Returns false if it can now. */
bool weft_copy_arm(struct weft_copy *copy);

static inline struct weft_span weft_span_at(const void *start, const struct weft_memory_kind *kind)
{
	return (struct weft_span){.start = (char *)start, .kind = kind};
}

#endif
