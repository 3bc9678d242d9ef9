/* What the entry points share: checking arguments, and getting at a reactor. */
#ifndef WEFT_API_CALL_H
#define WEFT_API_CALL_H

#include "core/endpoint.h"
#include "reactor/thread.h"
#include "reactor/waiter.h"
#include "weft.h"

/* Returns from the calling function unless @argument is there. */
#define WEFT_REQUIRE(argument)                                                                     \
	do {                                                                                       \
		if (unlikely(!(argument)))                                                         \
			return weft_fail(-EINVAL, "%s: %s is NULL", __func__, #argument);          \
	} while (0)

/* Copies a caller's struct, which may be NULL or of another release's size, into ours. */
int weft_struct_in(void *ours, size_t our_size, const void *theirs, size_t their_size);
void weft_struct_out(void *theirs, size_t their_size, const void *ours, size_t our_size);

static inline struct weft_reactor *weft_reactor_for(const struct weft_endpoint *endpoint)
{
	return weft_reactor_of(endpoint->scheduler);
}

static inline bool weft_reactor_is_inherited(const struct weft_reactor *reactor)
{
	return weft_scheduler_alerts(&reactor->scheduler) & WEFT_ALERT_FORKED;
}

static inline enum weft_close_stage weft_endpoint_stage(const struct weft_endpoint *endpoint)
{
	return atomic_load_explicit(&endpoint->closing, memory_order_relaxed);
}

static inline int weft_fail_closing(void)
{
	return weft_fail(-EBADF, "the endpoint is closing");
}

/* For calls that a closing endpoint refuses. @entered is the result of entering its reactor. */
static inline int weft_endpoint_check_open(struct weft_endpoint *endpoint, int entered)
{
	if (entered || !weft_endpoint_stage(endpoint))
		return entered;
	return weft_reactor_leave(weft_reactor_for(endpoint), weft_fail_closing());
}

static inline int weft_endpoint_enter(struct weft_endpoint *endpoint)
{
	return weft_endpoint_check_open(endpoint, weft_reactor_enter(weft_reactor_for(endpoint)));
}

static inline int weft_endpoint_leave(struct weft_endpoint *endpoint, int result)
{
	return weft_reactor_leave(weft_reactor_for(endpoint), result);
}

int weft_explain_not_driver(const struct weft_reactor *reactor);

/* May the caller take turns of @reactor now? */
WEFT_INLINE int weft_check_driver(const struct weft_reactor *reactor)
{
	if (unlikely((weft_scheduler_alerts(&reactor->scheduler) &
		      (WEFT_ALERT_THREADED | WEFT_ALERT_FORKED)) ||
		     weft_reactor_runs_here(reactor)))
		return weft_explain_not_driver(reactor);
	return 0;
}

const char *weft_transport_name(unsigned id);
int weft_fill_randomly(void *bytes, size_t size);
int weft_make_identity(struct weft_contact *contact);
int weft_check_table(const struct weft_table *table);
int weft_check_active_id(uint64_t id);

#endif
