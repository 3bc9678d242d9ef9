#include "core/admit.h"

#include <inttypes.h>

#define LINES_PER_PERIOD 10
#define PERIOD (10 * WEFT_SECOND)

int weft_admit(struct weft_endpoint *endpoint, const struct weft_caller_info *caller)
{
	struct weft_caller_info info = *caller;

	if (endpoint->settings.listen == WEFT_LISTENING_OFF)
		return weft_fail_plain(-EKEYREJECTED,
				       "the endpoint is a client only (WEFT_LISTEN is off)");
	if (!endpoint->on_caller)
		return 0;
	info.ip = info.ip ? info.ip : "";
	info.certificate_name = info.certificate_name ? info.certificate_name : "";
	/* A uid that was left zero must not pass for root's. */
	if (strcmp(info.transport, "shm") != 0)
		info.uid = WEFT_UID_UNKNOWN;
	if (endpoint->on_caller(endpoint, &info, endpoint->context))
		return weft_fail_plain(-EKEYREJECTED, "the on_caller callback refused it");
	return 0;
}

void weft_log_suppressed_refusals(struct weft_endpoint *endpoint)
{
	if (endpoint->refused.suppressed)
		weft_log(&endpoint->scheduler->log, WEFT_LOG_WARN,
			 "refused %" PRIu64 " more callers, too many to log",
			 endpoint->refused.suppressed);
	endpoint->refused.suppressed = 0;
}

/* No timer may run for the count, so it waits for the next line or for the close. */
void weft_log_refusal(struct weft_endpoint *endpoint, const char *who, const char *why)
{
	uint64_t now = endpoint->scheduler->now(endpoint->scheduler);

	endpoint->stats.refused_callers++;
	if (now >= endpoint->refused.period_ends) {
		endpoint->refused.period_ends = now + PERIOD;
		endpoint->refused.logged = 0;
		weft_log_suppressed_refusals(endpoint);
	}
	if (endpoint->refused.logged == LINES_PER_PERIOD) {
		endpoint->refused.suppressed++;
		return;
	}
	endpoint->refused.logged++;
	weft_log(&endpoint->scheduler->log, WEFT_LOG_WARN, "refused %s: %s%s", who, why,
		 endpoint->refused.logged == LINES_PER_PERIOD
			 ? " (further refusals are only counted, for up to 10 s)"
			 : "");
}
