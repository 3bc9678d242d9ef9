/* Memory regions. A domain's region is one key, registered with weft on each of its endpoints. */
#include <inttypes.h>
#include <unistd.h>

#include "hmem.h"

#define SHORTAGE_WAIT_MS 1

/* A region on one endpoint. weft counts into it only with FI_RMA_EVENT. */
struct share {
	LIST_ENTRY(share) link;
	struct ofi_endpoint *endpoint;
	struct ofi_count writes, reads;
	bool withdrawing;
};

struct ofi_region {
	struct fid_mr fid;
	struct ofi_domain *domain;
	struct weft_region_opts opts;
	LIST_ENTRY(ofi_region) link; /* Only if peers may reach it. */
	LIST_HEAD(, share) shares;
	struct ofi_counter *counter; /* Takes the writes instead of the endpoints' counters. */
	bool closing;
};

static bool is_remote(const struct ofi_region *region)
{
	return region->opts.flags & (WEFT_REGION_READ | WEFT_REGION_WRITE);
}

static int key_in_use(uint64_t key)
{
	return ofi_fail(-FI_ENOKEY, FI_LOG_MR, "key %#" PRIx64 " is in use\n", key);
}

static void attach_counts(const struct ofi_region *region, struct share *share)
{
	struct ofi_counter *writes =
		region->counter ? region->counter : share->endpoint->remote_writes;

	ofi_count_detach(&share->writes);
	ofi_count_detach(&share->reads);
	if (writes)
		ofi_count_attach(&share->writes, writes);
	if (share->endpoint->remote_reads)
		ofi_count_attach(&share->reads, share->endpoint->remote_reads);
}

static int add_share(struct ofi_region *region, struct ofi_endpoint *endpoint)
{
	struct share *share = calloc(1, sizeof(*share));
	struct weft_region_opts opts = region->opts;
	uint64_t key;

	if (!share)
		return -FI_ENOMEM;
	if (endpoint->caps & FI_RMA_EVENT) {
		opts.counter = &share->writes.value;
		opts.read_counter = &share->reads.value;
	}
	int err = weft_region_register(endpoint->weft, &opts, &key);

	if (err) {
		free(share);
		return err == -EEXIST ? key_in_use(opts.key) : ofi_result(err, FI_LOG_MR);
	}
	share->endpoint = endpoint;
	attach_counts(region, share);
	LIST_INSERT_HEAD(&region->shares, share, link);
	return 0;
}

static void drop_share(struct share *share)
{
	ofi_count_detach(&share->writes);
	ofi_count_detach(&share->reads);
	LIST_REMOVE(share, link);
	free(share);
}

int ofi_regions_join(struct ofi_endpoint *endpoint)
{
	struct ofi_region *region = LIST_FIRST(&endpoint->domain->regions);
	int err = 0;

	for (; region && !err; region = LIST_NEXT(region, link))
		err = region->closing ? 0 : add_share(region, endpoint);
	return err;
}

static struct share *share_on(struct ofi_region *region, const struct ofi_endpoint *endpoint)
{
	struct share *share = LIST_FIRST(&region->shares);

	while (share && share->endpoint != endpoint)
		share = LIST_NEXT(share, link);
	return share;
}

void ofi_regions_recount(struct ofi_endpoint *endpoint)
{
	struct ofi_region *region = LIST_FIRST(&endpoint->domain->regions);

	for (struct share *share; region; region = LIST_NEXT(region, link))
		if ((share = share_on(region, endpoint)))
			attach_counts(region, share);
}

void ofi_regions_leave(struct ofi_endpoint *endpoint)
{
	struct ofi_region *region = LIST_FIRST(&endpoint->domain->regions);

	for (struct share *share; region; region = LIST_NEXT(region, link))
		if ((share = share_on(region, endpoint)))
			drop_share(share);
}

static void share_withdrawn(struct weft_endpoint *weft, const struct weft_completion *done)
{
	(void)weft;
	drop_share(done->context);
}

static int has_no_shares(void *region)
{
	return LIST_EMPTY(&((struct ofi_region *)region)->shares);
}

/* An endpoint that is closing drops its share itself. */
static int deregister_shares(struct ofi_region *region)
{
	for (struct share *at = LIST_FIRST(&region->shares); at; at = LIST_NEXT(at, link)) {
		int err = at->withdrawing || at->endpoint->closing
				  ? 0
				  : weft_region_deregister(at->endpoint->weft, region->fid.key,
							   share_withdrawn, at);

		if (err)
			return err;
		at->withdrawing = true;
	}
	return 0;
}

/* Returns once no peer touches the memory. It cannot be left half done, so it waits for memory. */
static int withdraw(struct ofi_region *region)
{
	int err;

	region->closing = true;
	while ((err = deregister_shares(region)) == -ENOMEM)
		ofi_wait(region->domain, has_no_shares, region, SHORTAGE_WAIT_MS, 0);
	if (err)
		return ofi_result(err, FI_LOG_MR);
	ofi_wait(region->domain, has_no_shares, region, -1, 0);
	LIST_REMOVE(region, link);
	return 0;
}

static int region_close(struct fid *fid)
{
	struct ofi_region *region = (struct ofi_region *)fid;
	struct ofi_domain *domain = region->domain;

	ofi_enter(domain);
	int err = is_remote(region) ? withdraw(region) : 0;

	if (!err) {
		ofi_counter_release(region->counter);
		free(region);
		domain->children--;
	}
	return (int)ofi_leave(domain, err);
}

static int region_bind(struct fid *fid, struct fid *other, uint64_t flags)
{
	struct ofi_region *region = (struct ofi_region *)fid;
	struct ofi_counter *counter = (struct ofi_counter *)other;

	/* Every endpoint of the domain has it anyway. */
	if (other->fclass == FI_CLASS_EP)
		return 0;
	if (other->fclass != FI_CLASS_CNTR || counter->domain != region->domain ||
	    flags != FI_REMOTE_WRITE || region->counter)
		return ofi_fail(-FI_EINVAL, FI_LOG_MR,
				"a region takes one counter of its domain, for FI_REMOTE_WRITE\n");
	ofi_enter(region->domain);
	region->counter = ofi_counter_hold(counter);
	for (struct share *at = LIST_FIRST(&region->shares); at; at = LIST_NEXT(at, link))
		attach_counts(region, at);
	return (int)ofi_leave(region->domain, 0);
}

static int region_control(struct fid *fid, int command, void *argument)
{
	(void)fid;
	(void)argument;
	return command == FI_ENABLE ? 0 : -FI_ENOSYS;
}

static int publish(struct ofi_region *region)
{
	struct ofi_domain *domain = region->domain;
	struct ofi_endpoint *endpoint = LIST_FIRST(&domain->endpoints);
	int err = 0;

	/* Once there is an endpoint, weft finds a key that is in use, and faster. */
	for (struct ofi_region *at = endpoint ? NULL : LIST_FIRST(&domain->regions); at;
	     at = LIST_NEXT(at, link))
		if (at->fid.key == region->fid.key)
			return key_in_use(at->fid.key);
	LIST_INSERT_HEAD(&domain->regions, region, link);
	for (; endpoint && !err; endpoint = LIST_NEXT(endpoint, link))
		err = endpoint->closing ? 0 : add_share(region, endpoint);
	if (err)
		withdraw(region);
	return err;
}

/*
 * Registration caches round a range out to whole pages, and weft takes no more than one allocation.
 * The start can move only if peers name bytes by address.
 */
static void trim(struct weft_region_opts *opts, struct iovec allocation)
{
	char *start = opts->start, *end = start + opts->length;
	char *first = allocation.iov_base, *limit = first + allocation.iov_len;

	if (start < first && first < end && (opts->flags & WEFT_REGION_VIRTUAL))
		start = first;
	if (end > limit && end - limit < getpagesize())
		end = limit;
	opts->start = start;
	opts->length = (size_t)(end - start);
}

/* Marks @opts if its memory is on a GPU. The driver's host memory needs no mark. */
static int classify(struct weft_region_opts *opts, enum fi_hmem_iface iface)
{
	struct iovec allocation = {0};

	if (iface != FI_HMEM_SYSTEM && iface != FI_HMEM_CUDA)
		return ofi_fail(-FI_EOPNOTSUPP, FI_LOG_MR,
				"iface is %d, and the only device memory is FI_HMEM_CUDA\n", iface);
	if (!opts->start || !opts->length)
		return 0;
	int err = ofi_cuda_find(opts->start, iface == FI_HMEM_CUDA, &allocation);

	if (allocation.iov_len) {
		opts->flags |= WEFT_REGION_DEVICE;
		trim(opts, allocation);
	}
	return err;
}

/* All of @opts but the key. The domain is entered. */
static int describe(const struct ofi_domain *domain, const struct fi_mr_attr *attr, uint64_t flags,
		    struct weft_region_opts *opts)
{
	uint64_t allowed =
		FI_RMA_EVENT | (domain->hmem ? FI_HMEM_DEVICE_ONLY | FI_HMEM_HOST_ALLOC : 0);

	if (!attr->mr_iov || attr->iov_count != 1 || attr->offset)
		return ofi_fail(-FI_EINVAL, FI_LOG_MR, "a region is one buffer, with offset 0\n");
	if (flags & ~allowed)
		return ofi_fail(-FI_EBADFLAGS, FI_LOG_MR, "flags %#" PRIx64 " are not supported\n",
				flags & ~allowed);
	*opts = (struct weft_region_opts){
		.start = attr->mr_iov->iov_base,
		.length = attr->mr_iov->iov_len,
		.flags = WEFT_REGION_KEY | (attr->access & FI_REMOTE_READ ? WEFT_REGION_READ : 0) |
			 (attr->access & FI_REMOTE_WRITE ? WEFT_REGION_WRITE : 0) |
			 (domain->mr_mode & FI_MR_VIRT_ADDR ? WEFT_REGION_VIRTUAL : 0),
	};
	/* Without FI_HMEM, libfabric has the memory's kind ignored. */
	return domain->hmem ? classify(opts, attr->iface) : 0;
}

/* The domain is entered. */
static int create(struct ofi_domain *domain, const struct fi_mr_attr *attr,
		  struct weft_region_opts opts, struct fid_mr **out)
{
	static struct fi_ops fid_ops = OFI_FID_OPS(region_close, region_bind, region_control);
	struct ofi_region *region = calloc(1, sizeof(*region));

	if (!region)
		return -FI_ENOMEM;
	void *desc = opts.flags & WEFT_REGION_DEVICE ? (void *)&ofi_gpu_descriptor : region;

	opts.key = domain->mr_mode & FI_MR_PROV_KEY ? ++domain->last_key : attr->requested_key;
	region->fid = (struct fid_mr){{FI_CLASS_MR, attr->context, &fid_ops}, desc, opts.key};
	region->domain = domain;
	region->opts = opts;
	int err = is_remote(region) ? publish(region) : 0;

	if (err) {
		free(region);
		return err;
	}
	domain->children++;
	*out = &region->fid;
	return 0;
}

static int region_regattr(struct fid *fid, const struct fi_mr_attr *attr, uint64_t flags,
			  struct fid_mr **out)
{
	struct ofi_domain *domain = (struct ofi_domain *)fid;
	struct weft_region_opts opts;

	if (!attr || attr->auth_key_size)
		return ofi_fail(-FI_EINVAL, FI_LOG_MR,
				"the attributes are NULL, or have an authorization key\n");
	ofi_enter(domain);
	int err = describe(domain, attr, flags, &opts);

	return (int)ofi_leave(domain, err ? err : create(domain, attr, opts, out));
}

static int region_regv(struct fid *fid, const struct iovec *iov, size_t count, uint64_t access,
		       uint64_t offset, uint64_t key, uint64_t flags, struct fid_mr **out,
		       void *context)
{
	struct fi_mr_attr attr = {.mr_iov = iov,
				  .iov_count = count,
				  .access = access,
				  .offset = offset,
				  .requested_key = key,
				  .context = context};

	return region_regattr(fid, &attr, flags, out);
}

static int region_reg(struct fid *fid, const void *buffer, size_t length, uint64_t access,
		      uint64_t offset, uint64_t key, uint64_t flags, struct fid_mr **out,
		      void *context)
{
	return region_regv(fid, &(struct iovec){(void *)buffer, length}, 1, access, offset, key,
			   flags, out, context);
}

struct fi_ops_mr ofi_region_ops = {
	.size = sizeof(ofi_region_ops),
	.reg = region_reg,
	.regv = region_regv,
	.regattr = region_regattr,
};
