/* Binding an endpoint to its address vector, its queues and its counters. */
#include "provider.h"

#define COUNTED (FI_SEND | FI_RECV | FI_READ | FI_WRITE | FI_REMOTE_READ | FI_REMOTE_WRITE)

static int bound_twice(const char *what)
{
	return ofi_fail(-FI_EINVAL, FI_LOG_EP_CTRL, "the endpoint has such %s already\n", what);
}

static int bind_av(struct ofi_endpoint *endpoint, struct ofi_av *av)
{
	if (endpoint->av)
		return bound_twice("an address vector");
	endpoint->av = av;
	av->endpoints++;
	return 0;
}

static void bind_side(struct ofi_side *side, struct ofi_cq *cq, uint64_t flags)
{
	side->cq = cq;
	side->selective = flags & FI_SELECTIVE_COMPLETION;
	cq->endpoints++;
}

static int bind_cq(struct ofi_endpoint *endpoint, struct ofi_cq *cq, uint64_t flags)
{
	if ((flags & ~(FI_TRANSMIT | FI_RECV | FI_SELECTIVE_COMPLETION)) ||
	    !(flags & (FI_TRANSMIT | FI_RECV)))
		return ofi_fail(-FI_EBADFLAGS, FI_LOG_EP_CTRL,
				"a queue is bound for FI_TRANSMIT, FI_RECV or both\n");
	if (((flags & FI_TRANSMIT) && endpoint->tx.cq) || ((flags & FI_RECV) && endpoint->rx.cq))
		return bound_twice("a queue");
	if (flags & FI_TRANSMIT)
		bind_side(&endpoint->tx, cq, flags);
	if (flags & FI_RECV)
		bind_side(&endpoint->rx, cq, flags);
	return 0;
}

static int bind_counter(struct ofi_endpoint *endpoint, struct ofi_counter *counter, uint64_t flags)
{
	const struct {
		uint64_t flag;
		struct ofi_count *count;
	} counts[] = {
		{FI_SEND, &endpoint->tx.messages},
		{FI_RECV, &endpoint->rx.messages},
		{FI_WRITE, &endpoint->writes},
		{FI_READ, &endpoint->reads},
	};

	if (flags & ~COUNTED)
		return ofi_fail(-FI_EBADFLAGS, FI_LOG_EP_CTRL, "flags %#llx cannot be counted\n",
				flags & ~COUNTED);
	/* Programs bind these as a matter of course. They count only with the capability. */
	if (!(endpoint->caps & FI_RMA_EVENT))
		flags &= ~(FI_REMOTE_READ | FI_REMOTE_WRITE);
	if (flags & endpoint->counted)
		return bound_twice("a counter");
	/* What has finished already is not counted. */
	ofi_drain(endpoint->domain);
	endpoint->counted |= flags;
	for (size_t i = 0; i < OFI_COUNT(counts); i++)
		if (flags & counts[i].flag)
			ofi_count_attach(counts[i].count, counter);
	if (flags & FI_REMOTE_WRITE)
		endpoint->remote_writes = ofi_counter_hold(counter);
	if (flags & FI_REMOTE_READ)
		endpoint->remote_reads = ofi_counter_hold(counter);
	if (flags & (FI_REMOTE_READ | FI_REMOTE_WRITE))
		ofi_regions_recount(endpoint);
	if (endpoint->direct && (flags & (FI_SEND | FI_RECV))) {
		ofi_cq_read_by_ring(endpoint->rx.cq);
		ofi_choose_tagged_calls(endpoint);
	}
	return 0;
}

static int check_domain(const struct ofi_endpoint *endpoint, const struct ofi_domain *domain)
{
	return domain == endpoint->domain
		       ? 0
		       : ofi_fail(-FI_EDOMAIN, FI_LOG_EP_CTRL, "it belongs to another domain\n");
}

static int bind_any(struct ofi_endpoint *endpoint, struct fid *other, uint64_t flags)
{
	struct ofi_av *av = (struct ofi_av *)other;
	struct ofi_cq *cq = (struct ofi_cq *)other;
	struct ofi_counter *counter = (struct ofi_counter *)other;
	int err;

	/* libfabric's manual forbids a late counter too, but Sandia OpenSHMEM binds its own so. */
	if (endpoint->weft && other->fclass != FI_CLASS_CNTR)
		return ofi_fail(-FI_EOPBADSTATE, FI_LOG_EP_CTRL, "the endpoint is enabled\n");
	switch (other->fclass) {
	case FI_CLASS_AV:
		return (err = check_domain(endpoint, av->domain)) ? err : bind_av(endpoint, av);
	case FI_CLASS_CQ:
		return (err = check_domain(endpoint, cq->domain)) ? err
								  : bind_cq(endpoint, cq, flags);
	case FI_CLASS_CNTR:
		return (err = check_domain(endpoint, counter->domain))
			       ? err
			       : bind_counter(endpoint, counter, flags);
	case FI_CLASS_EQ:
		return 0;
	default:
		return ofi_fail(-FI_EINVAL, FI_LOG_EP_CTRL,
				"objects of class %zu cannot be bound\n", other->fclass);
	}
}

int ofi_endpoint_bind(struct fid *fid, struct fid *other, uint64_t flags)
{
	struct ofi_endpoint *endpoint = (struct ofi_endpoint *)fid;

	ofi_enter(endpoint->domain);
	return (int)ofi_leave(endpoint->domain, bind_any(endpoint, other, flags));
}

static void unbind_side(struct ofi_side *side)
{
	if (side->cq)
		side->cq->endpoints--;
	ofi_count_detach(&side->messages);
}

void ofi_endpoint_unbind(struct ofi_endpoint *endpoint)
{
	unbind_side(&endpoint->tx);
	unbind_side(&endpoint->rx);
	ofi_counter_release(endpoint->remote_writes);
	ofi_counter_release(endpoint->remote_reads);
	if (endpoint->av)
		endpoint->av->endpoints--;
}
