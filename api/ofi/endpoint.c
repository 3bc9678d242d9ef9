/* The life of an endpoint: enabling, its name, and closing. */
#include <inttypes.h>
#include <stdio.h>

#include "complete.h"

#define CLOSE_TIMEOUT_MS 5000
#define MIN_MULTI_RECV 64

static int is_closed(void *subject)
{
	struct ofi_endpoint *endpoint = subject;

	ofi_drain(endpoint->domain);
	return endpoint->closed;
}

/* What has finished stays readable. What has not is dropped, but sends get time to go out. */
static int disable(struct ofi_endpoint *endpoint)
{
	ofi_progress(endpoint->domain);
	ofi_drain(endpoint->domain);
	int err = weft_endpoint_close(endpoint->weft, CLOSE_TIMEOUT_MS, NULL);

	if (err)
		return ofi_result(err, FI_LOG_EP_CTRL);
	endpoint->closing = true;
	/* Another thread may read the queue during the wait. */
	if (endpoint->direct)
		endpoint->rx.cq->direct = NULL;
	ofi_wait(endpoint->domain, is_closed, endpoint, -1, 0);
	if (endpoint->direct)
		endpoint->rx.cq->direct_owner = NULL;
	LIST_REMOVE(endpoint, link);
	ofi_regions_leave(endpoint);
	endpoint->weft = NULL;
	endpoint->direct = endpoint->closing = endpoint->closed = false;
	return 0;
}

static bool is_set(const char *variable)
{
	const char *value = getenv(variable);

	return value && *value;
}

/* An MPI program may leave any number of large sends unmatched. They must not cost the receiver
 * their size, or keep the next send from going. */
static void choose_settings(const struct ofi_endpoint *endpoint, char *settings, size_t size)
{
	size_t send_queue = is_set("WEFT_SEND_QUEUE") ? endpoint->send_queue : OFI_QUEUE_MAX;

	ofi_name_setting(&endpoint->source, settings, size);
	if (!is_set("WEFT_BUFFER_AFTER"))
		snprintf(strchr(settings, '\0'), size - strlen(settings), "; buffer_after=never");
	if (send_queue > OFI_QUEUE_SIZE)
		snprintf(strchr(settings, '\0'), size - strlen(settings), "; send_queue=%zu",
			 send_queue);
}

static int enable(struct ofi_endpoint *endpoint)
{
	struct ofi_cq *cq = endpoint->rx.cq;
	char settings[192];

	if (endpoint->weft)
		return 0;
	if (!endpoint->av)
		return ofi_fail(-FI_ENOAV, FI_LOG_EP_CTRL, "no address vector is bound\n");
	choose_settings(endpoint, settings, sizeof(settings));
	bool direct = endpoint->domain->serial && cq && cq == endpoint->tx.cq &&
		      !cq->direct_owner && !(endpoint->counted & (FI_SEND | FI_RECV));
	struct weft_endpoint_opts opts = {.settings = settings,
					  .table = endpoint->av->table,
					  .callback = direct ? NULL : ofi_report,
					  .context = endpoint};
	int err = weft_endpoint_open(endpoint->domain->reactor, &opts, &endpoint->weft);

	if (err)
		return ofi_result(err, FI_LOG_EP_CTRL);
	endpoint->direct = direct;
	if (direct) {
		cq->direct = endpoint->weft;
		cq->direct_owner = endpoint;
	}
	LIST_INSERT_HEAD(&endpoint->domain->endpoints, endpoint, link);
	if ((err = ofi_name_listen(endpoint->weft, &endpoint->source)) ||
	    (err = ofi_regions_join(endpoint)))
		disable(endpoint);
	ofi_choose_tagged_calls(endpoint);
	return err;
}

static int endpoint_control(struct fid *fid, int command, void *argument)
{
	struct ofi_endpoint *endpoint = (struct ofi_endpoint *)fid;
	int err = -FI_ENOSYS;

	ofi_enter(endpoint->domain);
	if (command == FI_ENABLE)
		err = enable(endpoint);
	else if (command == FI_GETOPSFLAG || command == FI_SETOPSFLAG)
		err = ofi_control_op_flags(endpoint, command == FI_SETOPSFLAG, argument);
	return (int)ofi_leave(endpoint->domain, err);
}

/* weft's own counts, for whoever wants to know which way the traffic went. */
static void log_traffic(const struct ofi_endpoint *endpoint)
{
	struct weft_traffic_info traffic[32];
	int capacity = sizeof(traffic) / sizeof(*traffic);

	if (!fi_log_enabled(&ofi_provider, FI_LOG_TRACE, FI_LOG_EP_CTRL))
		return;
	int count = weft_traffic_query(endpoint->weft, WEFT_PEER_ANY, traffic, capacity);

	for (int i = 0; i < count && i < capacity; i++)
		FI_TRACE(&ofi_provider, FI_LOG_EP_CTRL,
			 "weft traffic: received %s=%" PRIu64 " and sent %" PRIu64 " by %s\n",
			 traffic[i].transport, traffic[i].received, traffic[i].sent,
			 traffic[i].protocol);
	FI_TRACE(&ofi_provider, FI_LOG_EP_CTRL,
		 "weft traffic: finished writes=%" PRIu64 " reads=%" PRIu64 "\n",
		 endpoint->writes.value.done, endpoint->reads.value.done);
}

static int endpoint_close(struct fid *fid)
{
	struct ofi_endpoint *endpoint = (struct ofi_endpoint *)fid;
	struct ofi_domain *domain = endpoint->domain;

	ofi_enter(domain);
	/* First, so that what the close cancels is not counted as failed. */
	ofi_count_detach(&endpoint->writes);
	ofi_count_detach(&endpoint->reads);
	if (endpoint->weft) {
		log_traffic(endpoint);
		int err = disable(endpoint);

		if (err)
			return (int)ofi_leave(domain, err);
	}
	ofi_endpoint_unbind(endpoint);
	free(endpoint);
	domain->children--;
	return (int)ofi_leave(domain, 0);
}

static int endpoint_getname(struct fid *fid, void *out, size_t *size)
{
	struct ofi_endpoint *endpoint = (struct ofi_endpoint *)fid;
	struct weft_address address = {0};
	bool fits = out && *size >= sizeof(address);

	if (!endpoint->weft && fits)
		return ofi_fail(-FI_EOPBADSTATE, FI_LOG_EP_CTRL,
				"an endpoint has no address until it is enabled\n");
	int err = endpoint->weft ? weft_endpoint_address(endpoint->weft, &address) : 0;

	if (err)
		return ofi_result(err, FI_LOG_EP_CTRL);
	ofi_address_out(&address, endpoint->weft ? out : NULL, size);
	return fits ? 0 : -FI_ETOOSMALL;
}

static int endpoint_setname(struct fid *fid, void *address, size_t size)
{
	struct ofi_endpoint *endpoint = (struct ofi_endpoint *)fid;

	if (endpoint->weft)
		return ofi_fail(-FI_EOPBADSTATE, FI_LOG_EP_CTRL, "the endpoint is enabled\n");
	if (!address || size != sizeof(endpoint->source) || !ofi_name_text(address))
		return ofi_fail(-FI_EINVAL, FI_LOG_EP_CTRL,
				"only a node and service from fi_getinfo() can be set\n");
	memcpy(&endpoint->source, address, size);
	return 0;
}

static struct fi_ops fid_ops = OFI_FID_OPS(endpoint_close, ofi_endpoint_bind, endpoint_control);

static struct fi_ops_cm cm_ops = {
	.size = sizeof(cm_ops),
	.setname = endpoint_setname,
	.getname = endpoint_getname,
	.getpeer = OFI_UNSUPPORTED,
	.connect = OFI_UNSUPPORTED,
	.listen = OFI_UNSUPPORTED,
	.accept = OFI_UNSUPPORTED,
	.reject = OFI_UNSUPPORTED,
	.shutdown = OFI_UNSUPPORTED,
	.join = OFI_UNSUPPORTED,
};

int ofi_endpoint_open(struct fid_domain *domain, struct fi_info *info, struct fid_ep **out,
		      void *context)
{
	if (!info || !info->tx_attr || !info->rx_attr || !ofi_info_fits(info))
		return ofi_fail(-FI_EINVAL, FI_LOG_EP_CTRL, "the info is not this provider's\n");
	struct ofi_endpoint *endpoint = calloc(1, sizeof(*endpoint));

	if (!endpoint)
		return -FI_ENOMEM;
	endpoint->fid = (struct fid_ep){
		.fid = {FI_CLASS_EP, context, &fid_ops},
		.ops = &ofi_endpoint_ops,
		.cm = &cm_ops,
		.msg = &ofi_message_ops,
		.rma = &ofi_rma_ops,
		.tagged = &endpoint->tagged,
		.atomic = &ofi_atomic_ops,
	};
	endpoint->domain = (struct ofi_domain *)domain;
	endpoint->caps = info->caps;
	endpoint->any_source = info->caps & FI_DIRECTED_RECV ? 0 : FI_ADDR_UNSPEC;
	endpoint->tx.op_flags = info->tx_attr->op_flags;
	endpoint->rx.op_flags = info->rx_attr->op_flags;
	endpoint->send_queue = info->tx_attr->size;
	endpoint->min_multi_recv = MIN_MULTI_RECV;
	if (info->src_addr)
		memcpy(&endpoint->source, info->src_addr, sizeof(endpoint->source));
	ofi_enter(endpoint->domain);
	endpoint->domain->children++;
	/* Open MPI 5.0.10 opens its endpoint for windows in a domain that had other hints. */
	if (info->domain_attr && LIST_EMPTY(&endpoint->domain->regions))
		endpoint->domain->mr_mode |= info->domain_attr->mr_mode & OFI_MR_MODES;
	endpoint->domain->hmem |= (info->caps & FI_HMEM) != 0;
	endpoint->caps |= endpoint->domain->hmem ? FI_HMEM : 0;
	endpoint->asks_driver = endpoint->domain->hmem && !(endpoint->domain->mr_mode & FI_MR_HMEM);
	ofi_leave(endpoint->domain, 0);
	ofi_choose_tagged_calls(endpoint);
	*out = &endpoint->fid;
	return 0;
}
