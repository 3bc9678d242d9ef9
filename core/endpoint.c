/* Making an endpoint, and the stages of closing one. */
#include "core/endpoint.h"

#include <stdlib.h>

#include "core/admit.h"
#include "core/borrow.h"
#include "core/credit.h"

static _Atomic size_t open_endpoints;

void weft_endpoints_forget(void)
{
	open_endpoints = 0;
}

bool weft_endpoints_are_all_closed(void)
{
	return !open_endpoints;
}

static void destroy_transports(struct weft_endpoint *endpoint)
{
	for (int id = 0; id < WEFT_TRANSPORT_COUNT; id++) {
		if (endpoint->transports[id])
			endpoint->transports[id]->ops->destroy(endpoint->transports[id]);
		endpoint->transports[id] = NULL;
	}
}

void weft_endpoint_destroy(struct weft_endpoint *endpoint)
{
	open_endpoints -= endpoint->closing < WEFT_CLOSE_LINKS;
	weft_borrow_free_all(endpoint);
	destroy_transports(endpoint);
	weft_list_each (node, &endpoint->spent_handles)
		free(node);
	weft_task_cancel(&endpoint->chores);
	weft_list_unlink(&endpoint->in_scheduler);
	weft_table_leave(endpoint->table, &endpoint->table_user);
	endpoint->rma_hooks->close(endpoint);
	weft_keyq_fini(&endpoint->announced);
	weft_peers_fini(&endpoint->peers);
	for (size_t i = 0; i < WEFT_COUNT(endpoint->matchers); i++)
		weft_matcher_fini(&endpoint->matchers[i]);
	weft_op_pool_fini(endpoint);
	weft_blocks_fini(&endpoint->blocks);
	free(endpoint);
}

static void end_links(struct weft_endpoint *endpoint)
{
	endpoint->closing = WEFT_CLOSE_LINKS;
	weft_alarm_stop(endpoint->scheduler, &endpoint->close_deadline);
	weft_ops_each (op, &endpoint->ops)
		if (!(op->flags & WEFT_OP_PART))
			weft_op_cancel(op, -ETIMEDOUT);
	endpoint->rma_hooks->stop(endpoint);
	open_endpoints--;
	for (int id = 0; id < WEFT_TRANSPORT_COUNT; id++)
		if (endpoint->transports[id] && endpoint->transports[id]->ops->stop)
			endpoint->transports[id]->ops->stop(endpoint->transports[id]);
	weft_list_each_entry (struct weft_peer, peer, &endpoint->peers.all, in_all)
		if (peer->link || peer->phase == WEFT_PHASE_CONNECTING)
			weft_peer_disconnect(peer, -ESHUTDOWN);
}

/* A refusal that the reactor has not seen yet turns completed sends into pending ones. */
static bool has_sent_all(struct weft_endpoint *endpoint)
{
	if (endpoint->sending || endpoint->handed_in)
		return false;
	weft_list_each_entry (struct weft_peer, peer, &endpoint->peers.all, in_all) {
		if (peer->link && peer->link->ops->is_refused &&
		    peer->link->ops->is_refused(peer->link)) {
			weft_task_schedule(endpoint->scheduler, &endpoint->chores);
			return false;
		}
	}
	return true;
}

static void do_chores(struct weft_task *task)
{
	struct weft_endpoint *endpoint = weft_container_of(task, struct weft_endpoint, chores);

	if (endpoint->closing == WEFT_CLOSE_DONE) {
		weft_endpoint_destroy(endpoint);
		return;
	}
	weft_peers_attend(endpoint);
	weft_borrow_resume(endpoint);
	weft_credit_relieve(endpoint);
	endpoint->rma_hooks->tend(endpoint);
	if (endpoint->closing == WEFT_CLOSE_SENDS &&
	    (endpoint->close_overdue || has_sent_all(endpoint)))
		end_links(endpoint);
	if (endpoint->closing == WEFT_CLOSE_LINKS && !endpoint->links && !endpoint->handed_in &&
	    !endpoint->copies) {
		endpoint->closing = WEFT_CLOSE_REPORTED;
		weft_counts_log(endpoint);
		weft_log_suppressed_refusals(endpoint);
		destroy_transports(endpoint);
		weft_op_complete(endpoint->last, endpoint->last->done.status);
	}
}

static void close_overdue(struct weft_alarm *alarm)
{
	struct weft_endpoint *endpoint =
		weft_container_of(alarm, struct weft_endpoint, close_deadline);

	endpoint->close_overdue = true;
	weft_task_schedule(endpoint->scheduler, &endpoint->chores);
}

void weft_endpoint_close_by(struct weft_endpoint *endpoint, uint64_t deadline, uint64_t now)
{
	if (deadline >= endpoint->close_by)
		return;
	endpoint->close_by = deadline;
	if (endpoint->closing == WEFT_CLOSE_SENDS)
		weft_alarm_start(endpoint->scheduler, &endpoint->close_deadline,
				 deadline - weft_min(now, deadline));
}

void weft_endpoint_begin_close(struct weft_endpoint *endpoint, uint64_t timeout_ns, void *context)
{
	struct weft_op *last = endpoint->last;

	endpoint->closing = WEFT_CLOSE_SENDS;
	last->flags = WEFT_OP_LAST;
	last->callback = endpoint->callback;
	last->done = (struct weft_completion){
		.context = context, .peer = WEFT_PEER_ANY, .flags = WEFT_CLOSED};
	weft_list_each_entry (struct weft_peer, peer, &endpoint->peers.all, in_all) {
		weft_messages_drop(peer, -ESHUTDOWN);
		if (peer->link)
			weft_borrow_detach(peer->link, true);
	}
	weft_ops_each (op, &endpoint->ops) {
		if (op->state == WEFT_OP_CLAIM)
			weft_op_cancel(op, -ESHUTDOWN);
		else if (op->state >= WEFT_OP_POSTED && !(op->flags & WEFT_OP_PART))
			weft_op_cancel(op, -ECANCELED);
	}
	endpoint->close_by = WEFT_NEVER;
	if (timeout_ns != WEFT_NEVER) {
		uint64_t now = endpoint->scheduler->now(endpoint->scheduler);

		weft_endpoint_close_by(endpoint, now + timeout_ns, now);
	}
	weft_task_schedule(endpoint->scheduler, &endpoint->chores);
}

void weft_endpoint_retire(struct weft_endpoint *endpoint)
{
	endpoint->closing = WEFT_CLOSE_DONE;
	weft_task_schedule(endpoint->scheduler, &endpoint->chores);
}

struct weft_endpoint *weft_endpoint_create(struct weft_scheduler *scheduler,
					   struct weft_table *table,
					   const struct weft_settings *settings,
					   const struct weft_rma_hooks *rma_hooks)
{
	struct weft_endpoint *endpoint = calloc(1, sizeof(*endpoint));

	if (!endpoint)
		return NULL;
	open_endpoints++;
	endpoint->scheduler = scheduler;
	endpoint->settings = *settings;
	endpoint->table = table;
	endpoint->completions = &endpoint->polled;
	weft_op_fifo_init(&endpoint->polled);
	weft_op_pool_init(endpoint);
	weft_peers_init(&endpoint->peers);
	for (size_t i = 0; i < WEFT_COUNT(endpoint->matchers); i++)
		weft_matcher_init(&endpoint->matchers[i]);
	endpoint->rma_hooks = rma_hooks;
	rma_hooks->open(endpoint);
	weft_keyq_init(&endpoint->announced);
	weft_keyq_init(&endpoint->views.by_place);
	weft_list_init(&endpoint->views.all);
	weft_list_init(&endpoint->views.waiting);
	weft_budget_init(endpoint);
	weft_list_init(&endpoint->attention);
	weft_list_init(&endpoint->spent_handles);
	weft_task_init(&endpoint->chores, do_chores);
	weft_alarm_init(&endpoint->close_deadline, close_overdue);
	weft_list_append(&scheduler->endpoints, &endpoint->in_scheduler);
	weft_table_join(table, &endpoint->table_user, scheduler);

	endpoint->last = weft_op_get(endpoint, WEFT_QUOTA_NONE, 0);
	if (!endpoint->last) {
		weft_endpoint_destroy(endpoint);
		return NULL;
	}
	return endpoint;
}
