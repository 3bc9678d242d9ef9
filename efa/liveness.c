/*
 * Finding out that a peer has gone. A device tells of that only in answer to a request, so a quiet
 * link is probed: by a timer while something waits for it, and otherwise when the reactor happens
 * to be awake. A peer that is busy or stopped passes, because its device answers for it.
 */
#include "efa/transfer.h"

#define TICK (20 * WEFT_MS)
/* A survey looks at every operation and link. Each earns the next survey this much delay. */
#define TICK_PER_ENTRY WEFT_US
#define AWAITED_PERIOD_MAX WEFT_SECOND
#define IDLE_PERIOD_MIN (250 * WEFT_MS)
#define IDLE_PERIOD_MAX (30 * WEFT_SECOND)
/* How long a close that is overdue still waits for the device to deliver the goodbye. */
#define GOODBYE_GRACE (500 * WEFT_MS)

/*
 * A peer that does not run has only so many receives. So where more probes than this have been
 * taken and none answered, they are going to another owner of the queue pair's number.
 */
#define UNANSWERED_MAX (2 * WEFT_EFA_RECEIVES_MAX)
#define PROBES_IN_A_HURRY (UNANSWERED_MAX / 64)

static bool has_validity(const struct weft_efa_link *link)
{
	return link->confirmed && (link->abilities & WEFT_EFA_READS) && link->peer_validity.address;
}

/* A read of the validity word was refused: the peer may have dropped the link. Probe by packet. */
static void doubt(struct weft_efa_link *link)
{
	link->peer_validity.address = 0;
	link->liveness.doubted = true;
}

static void validity_read(struct weft_efa_work *work, unsigned status)
{
	struct weft_efa_link *link = work->owner;
	uint64_t value;

	memcpy(&value, work->packet, sizeof(value));
	if (link->base.stage >= WEFT_LINK_DRAINING ||
	    (status && weft_efa_pair_failed(link, work->pair, status)))
		return;
	if (!status && value != link->peer_validity.value)
		weft_efa_link_broken(link, weft_fail_plain(-ECONNRESET, "it has dropped the link"));
	else if (status && weft_efa_rdma_refused(link, status))
		doubt(link);
}

static void probe_sent(struct weft_efa_work *work, unsigned status)
{
	struct weft_efa_link *link = work->owner;

	if (link->base.stage >= WEFT_LINK_DRAINING || status == WEFT_EFA_RNR)
		return;
	if (status && weft_efa_pair_failed(link, work->pair, status))
		return;
	if (status)
		weft_efa_link_faulted(link, status);
	else if (++link->liveness.unanswered > UNANSWERED_MAX && !link->liveness.heard)
		weft_efa_link_broken(
			link, weft_fail_plain(-ECONNRESET,
					      "its device takes our packets, and it "
					      "answers none, so its process has probably ended"));
}

/* A read takes none of the peer's receives, and does not wake it. */
static void read_validity(struct weft_efa_link *link, struct weft_efa_pair *pair,
			  void (*done)(struct weft_efa_work *work, unsigned status))
{
	struct weft_efa_work *work = weft_efa_post(link, WEFT_EFA_READ, sizeof(uint64_t), done);

	memset(work->packet, 0, sizeof(uint64_t));
	work->pair = pair;
	work->remote = link->peer_validity.address;
	work->remote_key = link->validity_keys[pair->peer_rail];
}

static void probe(struct weft_efa_link *link)
{
	if (has_validity(link)) {
		read_validity(link, link->lead, validity_read);
	} else if (link->confirmed) {
		weft_efa_send_loose(link, WEFT_EFA_PROBE, probe_sent);
	} else if (!link->base.status) {
		weft_efa_send_loose(link, link->peer_name ? WEFT_EFA_WELCOME : WEFT_EFA_JOIN,
				    probe_sent);
	}
}

static void pair_tested(struct weft_efa_work *work, unsigned status)
{
	struct weft_efa_link *link = work->owner;

	link->testing &= ~work->pair->bit;
	if (link->base.stage >= WEFT_LINK_DRAINING)
		return;
	/* Even a refusal is an answer. */
	if (!status || status == WEFT_EFA_RNR || status == WEFT_EFA_BAD_REMOTE_KEY)
		weft_efa_pair_answered(link, work->pair);
	else if (!weft_efa_pair_failed(link, work->pair, status) && (link->up & work->pair->bit))
		weft_efa_rdma_refused(link, status);
}

static void test_pairs(struct weft_efa_link *link)
{
	for (link->to_test &= ~link->testing; link->to_test && link->efa->free_count;
	     link->to_test &= link->to_test - 1) {
		struct weft_efa_pair *pair = &link->pairs[__builtin_ctz(link->to_test)];

		if (pair->rail->fault)
			continue;
		link->testing |= pair->bit;
		if (has_validity(link))
			read_validity(link, pair, pair_tested);
		else
			weft_efa_send_loose(link, WEFT_EFA_ACK, pair_tested)->pair = pair;
	}
	if (link->to_test)
		weft_list_append_once(&link->efa->waiting, &link->in_waiting);
}

void weft_efa_send_probes(struct weft_efa_link *link)
{
	test_pairs(link);
	for (; link->liveness.probes_due && weft_efa_has_room(link, 1); link->liveness.probes_due--)
		probe(link);
}

static void mark_source(const struct weft_posted *posted)
{
	const struct weft_peer *peer = posted->node.key.source;

	if (peer && peer->link && peer->link->ops == &weft_efa_ops)
		weft_efa_link_of(peer->link)->liveness.awaited = true;
}

/* Marks the links that a receive names. Other operations are on their peers' lists. */
static void mark_awaited(struct weft_endpoint *endpoint)
{
	if (endpoint->matchers[0].posted_shapes.count ||
	    endpoint->matchers[1].posted_shapes.count) {
		weft_ops_each (op, &endpoint->ops)
			if (op->state == WEFT_OP_POSTED)
				mark_source(&op->posted.entry);
		return;
	}
	for (size_t i = 0; i < WEFT_COUNT(endpoint->matchers); i++)
		weft_list_each_entry (struct weft_posted, posted, &endpoint->matchers[i].unhashed,
				      node.link)
			mark_source(posted);
}

static bool has_ops(const struct weft_peer *peer)
{
	weft_list_each_entry (struct weft_op, op, &peer->ops, in_owner)
		if (op->state != WEFT_OP_IDLE && op->state != WEFT_OP_RETIRED &&
		    op->state != WEFT_OP_CLAIM)
			return true;
	return false;
}

static uint64_t clamp(uint64_t value, uint64_t min, uint64_t max)
{
	return weft_min(weft_max(value, min), max);
}

/* Devices give up on a silent host by themselves, but nothing says how soon. */
static void check_device(struct weft_efa_link *link, uint64_t now)
{
	const struct weft_settings *settings = &link->efa->transport.endpoint->settings;
	struct weft_efa_liveness *liveness = &link->liveness;

	if (liveness->answered || !weft_efa_link_busy(link) || !liveness->stuck_since)
		liveness->stuck_since = weft_efa_link_busy(link) ? now : 0;
	liveness->answered = false;
	/* With endless RNR retries, a peer that is out of receives looks just as silent. */
	if (!liveness->stuck_since || !link->efa->rails[0].device.gives_up || link->efa->backlogged)
		return;
	/* If another pair answers, only a rail is silent, and its device will give up in the end.
	 */
	if (link->pair_count > 1 && link->confirmed &&
	    now - liveness->stuck_since >= settings->tcp_timeout_ns / 2) {
		link->to_test |= weft_efa_pairs_idle(link);
		weft_efa_link_schedule(link);
	}
	/* By the last survey's time: the queue has been polled since, even if we were held up. */
	if (link->efa->surveyed_at <
	    liveness->stuck_since +
		    (link->confirmed ? settings->tcp_timeout_ns : settings->connect_timeout_ns))
		return;
	if (link->confirmed)
		weft_efa_link_broken(link, weft_fail_plain(-ECONNRESET, "its host has gone silent "
									"(WEFT_TCP_TIMEOUT)"));
	else
		weft_efa_link_broken(link,
				     weft_fail_plain(-ECONNRESET,
						     "no answer in time (WEFT_CONNECT_TIMEOUT); "
						     "check the security group"));
}

static void check_parting(struct weft_efa_link *link, uint64_t now)
{
	struct weft_endpoint *endpoint = link->efa->transport.endpoint;
	uint64_t part_by = endpoint->closing ? endpoint->close_by
					     : link->parted_at + endpoint->settings.tcp_timeout_ns;

	if (now < part_by || now - link->parted_at < GOODBYE_GRACE)
		return;
	if (link->oldest_out != link->next_out)
		weft_endpoint_send_failed(endpoint, -ETIMEDOUT);
	weft_efa_link_fail(link, link->base.status);
}

/* Returns how soon the link wants another survey. */
static uint64_t survey_link(struct weft_efa_link *link, uint64_t now)
{
	const struct weft_settings *settings = &link->efa->transport.endpoint->settings;
	struct weft_efa_liveness *liveness = &link->liveness;
	bool awaited = liveness->awaited || has_ops(link->base.peer) || !link->confirmed ||
		       link->base.status || link->peer_goodbye ||
		       link->oldest_out != link->next_out;

	liveness->awaited = false;
	if (liveness->heard || !liveness->heard_at)
		*liveness = (struct weft_efa_liveness){.answered = liveness->answered,
						       .heard_at = now,
						       .probed_at = now,
						       .stuck_since = liveness->stuck_since};
	check_device(link, now);
	weft_efa_pairs_retest(link, now);
	if (link->base.status)
		check_parting(link, now);

	uint64_t silence = now - liveness->heard_at;
	uint64_t period = awaited ? clamp(silence / 8, TICK, AWAITED_PERIOD_MAX)
				  : clamp(silence / 2, IDLE_PERIOD_MIN, IDLE_PERIOD_MAX);
	/* A stopped peer runs out of receives under many probes; its QP's next owner does not. */
	bool hurry = awaited && liveness->unanswered && !liveness->full &&
		     (liveness->doubted ||
		      now - liveness->first_probe_at >= settings->connect_timeout_ns);

	if (hurry || link->base.status)
		period = TICK;
	if (!weft_efa_link_busy(link) && now - liveness->probed_at >= period) {
		if (!liveness->unanswered)
			liveness->first_probe_at = now;
		liveness->probed_at = now;
		liveness->probes_due = hurry ? PROBES_IN_A_HURRY : 1;
		weft_efa_link_schedule(link);
	}
	return awaited ? period : WEFT_NEVER;
}

static uint64_t tick_of(const struct weft_efa *efa)
{
	return weft_max(TICK,
			(efa->transport.endpoint->ops.count + efa->link_count) * TICK_PER_ENTRY);
}

static void survey(struct weft_alarm *alarm)
{
	struct weft_efa *efa = weft_container_of(alarm, struct weft_efa, survey);
	uint64_t now = weft_efa_now(efa), delay = WEFT_NEVER;

	efa->transport.endpoint->awaits = false;
	efa->survey_soon = false;
	mark_awaited(efa->transport.endpoint);
	weft_list_each_entry (struct weft_efa_link, link, &efa->links, in_all)
		if (link->base.stage < WEFT_LINK_DRAINING)
			delay = weft_min(delay, survey_link(link, now));
	efa->surveyed_at = now;
	if (delay != WEFT_NEVER)
		weft_alarm_start(weft_efa_scheduler(efa), alarm, weft_max(delay, tick_of(efa)));
}

void weft_efa_survey_soon(struct weft_efa *efa)
{
	efa->survey_soon = true;
	if (!efa->survey.place || efa->survey.due > weft_efa_now(efa) + tick_of(efa))
		weft_alarm_start(weft_efa_scheduler(efa), &efa->survey, tick_of(efa));
}

void weft_efa_survey_in_passing(struct weft_efa *efa)
{
	if (!efa->survey.place &&
	    weft_efa_now(efa) - efa->surveyed_at >= weft_max(IDLE_PERIOD_MIN, tick_of(efa)))
		survey(&efa->survey);
}

void weft_efa_liveness_init(struct weft_efa *efa)
{
	weft_alarm_init(&efa->survey, survey);
}
