/* A domain: a reactor in the locked mode. */
#include "provider.h"

void ofi_domain_adopt(struct ofi_domain *domain)
{
	ofi_enter(domain);
	domain->children++;
	ofi_leave(domain, 0);
}

static void destroy(struct ofi_domain *domain)
{
	weft_reactor_close(domain->reactor);
	free(domain);
}

static int domain_close(struct fid *fid)
{
	struct ofi_domain *domain = (struct ofi_domain *)fid;

	ofi_enter(domain);
	if (ofi_leave(domain, domain->children))
		return ofi_fail(-FI_EBUSY, FI_LOG_DOMAIN, "objects of the domain are still open\n");
	if (domain->automatic)
		ofi_thread_stop(domain);
	domain->fabric->children--;
	destroy(domain);
	return 0;
}

static int domain_bind(struct fid *fid, struct fid *other, uint64_t flags)
{
	(void)fid;
	if (flags)
		return ofi_fail(-FI_EBADFLAGS, FI_LOG_DOMAIN,
				"registration is never asynchronous\n");
	if (other->fclass != FI_CLASS_EQ)
		return ofi_fail(-FI_EINVAL, FI_LOG_DOMAIN, "a domain takes only an event queue\n");
	return 0;
}

static struct fi_ops fid_ops = OFI_FID_OPS(domain_close, domain_bind, OFI_UNSUPPORTED);

static struct fi_ops_domain ops = {
	.size = sizeof(ops),
	.av_open = ofi_av_open,
	.cq_open = ofi_cq_open,
	.endpoint = ofi_endpoint_open,
	.scalable_ep = OFI_UNSUPPORTED,
	.cntr_open = ofi_counter_open,
	.poll_open = OFI_UNSUPPORTED,
	.stx_ctx = OFI_UNSUPPORTED,
	.srx_ctx = OFI_UNSUPPORTED,
	.query_atomic = ofi_atomic_query,
	.query_collective = OFI_UNSUPPORTED,
};

int ofi_domain_open(struct fid_fabric *fabric, struct fi_info *info, struct fid_domain **out,
		    void *context)
{
	if (!info || !info->domain_attr || !ofi_info_fits(info))
		return ofi_fail(-FI_EINVAL, FI_LOG_DOMAIN, "the info is not this provider's\n");
	struct ofi_domain *domain = calloc(1, sizeof(*domain));
	bool automatic = info->domain_attr->data_progress == FI_PROGRESS_AUTO;

	if (!domain)
		return -FI_ENOMEM;
	domain->fid =
		(struct fid_domain){{FI_CLASS_DOMAIN, context, &fid_ops}, &ops, &ofi_region_ops};
	domain->fabric = (struct ofi_fabric *)fabric;
	domain->automatic = automatic;
	domain->hmem = info->caps & FI_HMEM;
	domain->serial = !automatic && info->domain_attr->threading == FI_THREAD_DOMAIN;
	domain->mr_mode = info->domain_attr->mr_mode == OFI_MR_BASIC ? OFI_MR_MODES
								     : info->domain_attr->mr_mode;
	/* io_uring's completions wait for the thread that asked for them, which may be away. */
	struct weft_reactor_opts opts = {.settings = domain->serial ? NULL : "backend=epoll"};
	int err = ofi_result(weft_reactor_open(&opts, &domain->reactor), FI_LOG_DOMAIN);

	ofi_lock_init(&domain->lock, domain->reactor, domain->serial);
	if (err || (automatic && (err = ofi_thread_start(domain)))) {
		destroy(domain);
		return err;
	}
	domain->fabric->children++;
	*out = &domain->fid;
	return 0;
}
