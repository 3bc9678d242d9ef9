/*
 * The timing model. Each direction of a port has a clock that says until when it is booked. All
 * times here are those at which things were due, so a device process that runs late catches up.
 */
#include "device.h"

#define LATENCY (8 * US)
#define REGISTRATION_TIME (50 * US)
#define PAGE_REGISTRATION_TIME 188 /* 46 us for each MB of 4 KiB pages */
#define DEREGISTRATION_SHARE 3
/* The bytes that a flow books at a time, and so the most that it keeps another waiting. */
#define TURN_BYTES (64 << 10)

/*
 * A QP's requests of about one size, whose bytes go between the same two ports. They go in order,
 * and flows take turns, so a short request never waits for a backlog of long ones.
 */
struct flow {
	LIST_ENTRY(flow) link;
	struct device *from, *to;
	int size_class;
	uint64_t from_byte_time, to_byte_time; /* in picoseconds */
	uint32_t booked;
	struct works waiting;
};

uint64_t timing_latency(const struct context *context)
{
	return LATENCY * context->settings.slowdown;
}

uint64_t timing_registration(const struct mr *mr)
{
	return (REGISTRATION_TIME + mr->pages * PAGE_REGISTRATION_TIME) *
	       mr->object.context->settings.slowdown;
}

uint64_t timing_deregistration(const struct mr *mr)
{
	return timing_registration(mr) / DEREGISTRATION_SHARE;
}

static uint64_t byte_time(const struct context *context)
{
	return 8000 * context->settings.slowdown / instance_of(&context->settings)->gbps;
}

/* Powers of four. */
static int size_class_of(uint32_t length)
{
	return __builtin_clz(length | 1) / 2;
}

static struct flow *flow_of(const struct work *work, const struct context *from,
			    const struct context *to)
{
	int size_class = size_class_of(work->length);
	struct flow *flow;

	LIST_FOREACH (flow, &work->qp->flows, link)
		if (flow->from == from->device && flow->to == to->device &&
		    flow->size_class == size_class)
			return flow;
	flow = must_have(malloc(sizeof(*flow)));
	*flow = (struct flow){
		.from = from->device,
		.to = to->device,
		.size_class = size_class,
		.from_byte_time = byte_time(from),
		.to_byte_time = byte_time(to),
	};
	TAILQ_INIT(&flow->waiting);
	LIST_INSERT_HEAD(&work->qp->flows, flow, link);
	return flow;
}

/* Returns when the last byte has passed. */
static uint64_t book(uint64_t *booked_until, uint64_t ready, uint64_t picoseconds)
{
	return *booked_until = MAX(*booked_until, ready) + howmany(picoseconds, 1000);
}

/* An empty request costs a byte, so a flow with nothing booked has nothing on its way. */
static uint32_t cost_of(const struct work *work)
{
	return MAX(work->piece, 1);
}

static void book_turn(struct flow *flow, uint64_t ready)
{
	struct work *work;

	while ((work = TAILQ_FIRST(&flow->waiting)) && flow->booked + cost_of(work) <= TURN_BYTES) {
		uint64_t start = MAX(ready, work->due), size = cost_of(work);
		uint64_t sent = book(&flow->from->sends_until, start, size * flow->from_byte_time);
		uint64_t received =
			book(&flow->to->receives_until, start, size * flow->to_byte_time);

		TAILQ_REMOVE(&flow->waiting, work, link);
		flow->booked += cost_of(work);
		work->flow = flow;
		schedule_at(work, MAX(sent, received));
	}
}

void flow_join(struct work *work, const struct context *from, const struct context *to)
{
	struct flow *flow = flow_of(work, from, to);

	work->piece = MIN(work->length - work->moved, TURN_BYTES);
	work->has_crossed = false;
	if (work->moved)
		TAILQ_INSERT_HEAD(&flow->waiting, work, link);
	else
		TAILQ_INSERT_TAIL(&flow->waiting, work, link);
	book_turn(flow, work->due);
}

static void flow_free(struct flow *flow)
{
	LIST_REMOVE(flow, link);
	free(flow);
}

void flow_deliver(struct work *work)
{
	struct flow *flow = work->flow;
	uint64_t crossed = work->due;

	flow->booked -= cost_of(work);
	work->flow = NULL;
	work->has_crossed = true;
	transfer(work);
	book_turn(flow, crossed);
	if (!flow->booked)
		flow_free(flow);
}

void flows_unpark(struct qp *qp)
{
	struct flow *flow;
	struct work *work;

	LIST_FOREACH (flow, &qp->flows, link) {
		while ((work = TAILQ_FIRST(&flow->waiting))) {
			TAILQ_REMOVE(&flow->waiting, work, link);
			schedule_at(work, work->due);
		}
	}
}

void flows_free(struct qp *qp)
{
	struct flow *flow, *next;

	for (flow = LIST_FIRST(&qp->flows); flow; flow = next) {
		next = LIST_NEXT(flow, link);
		flow_free(flow);
	}
}
