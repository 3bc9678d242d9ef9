/* Letting the user refuse a caller, and logging refusals. Every transport comes through here. */
#ifndef WEFT_CORE_ADMIT_H
#define WEFT_CORE_ADMIT_H

#include "core/endpoint.h"

/* What a caller that weft_admit() refused notes of it. */
#define WEFT_NOT_ADMITTED "its application refused us as a caller"

/*
 * Runs the user's callback, so in progress only, and before the caller's peer is looked up. Fields
 * that do not apply may be left zero. Returns 0 or -EKEYREJECTED, and logs nothing.
 */
int weft_admit(struct weft_endpoint *endpoint, const struct weft_caller_info *caller);

/* Warns "refused @who: @why". Anybody can cause this, so past a few lines it only counts. */
void weft_log_refusal(struct weft_endpoint *endpoint, const char *who, const char *why);
/* Logs that count, unless it is 0. */
void weft_log_suppressed_refusals(struct weft_endpoint *endpoint);

#endif
