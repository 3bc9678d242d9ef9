/* The hooks through which the rest of the core calls core/rma. */
#include "core/rma/rma.h"

#define RKEYS_MAX 65536

static void open_rma(struct weft_endpoint *endpoint)
{
	weft_cache_init(&endpoint->rkeys, RKEYS_MAX, UINT64_MAX, weft_rkey_release);
	weft_keyq_init(&endpoint->regions.by_key);
	weft_keyq_init(&endpoint->regions.by_address);
	weft_list_init(&endpoint->regions.all);
	weft_list_init(&endpoint->regions.lookups);
	weft_list_init(&endpoint->flushes.pending);
}

static void close_rma(struct weft_endpoint *endpoint)
{
	weft_cache_fini(&endpoint->rkeys);
	weft_keyq_fini(&endpoint->regions.by_key);
	weft_keyq_fini(&endpoint->regions.by_address);
}

static void tend(struct weft_endpoint *endpoint)
{
	weft_notices_relieve(endpoint);
	weft_lookups_answer(endpoint);
}

const struct weft_rma_hooks weft_rma_hooks = {
	.open = open_rma,
	.tend = tend,
	.stop = weft_regions_remove_all,
	.close = close_rma,
	.resume = weft_rma_attend,
	.redirect = weft_rma_redirect,
	.fail = weft_rma_fail,
	.reset = weft_rma_reset,
	.cancel = weft_rma_cancel,
	.take_frame = weft_frame_take,
	.frame_ended = weft_frame_ended,
	.notice_taken = weft_notice_taken,
	.pull = weft_pull_ask,
};
