/* libfabric's efa provider, which in later releases also bypasses libefa, as an independent check.
 */
#include <rdma/fabric.h>
#include <rdma/fi_cm.h>
#include <rdma/fi_domain.h>
#include <rdma/fi_endpoint.h>
#include <rdma/fi_tagged.h>

#include "rig.h"

#define WINDOW 4

struct fabric {
	struct fi_info *info;
	struct fid_fabric *fabric;
	struct fid_domain *domain;
	struct fid_av *addresses;
	struct fid_cq *cq;
	struct fid_ep *endpoint;
	fi_addr_t other;
};

static void open_fabric(struct side *me, struct fabric *f)
{
	struct fi_info *hints = fi_allocinfo();
	char own[FI_NAME_MAX] = {0}, other[FI_NAME_MAX];
	size_t size = sizeof(own);

	check(hints);
	hints->caps = FI_TAGGED;
	hints->ep_attr->type = FI_EP_RDM;
	hints->domain_attr->mr_mode = FI_MR_VIRT_ADDR | FI_MR_ALLOCATED | FI_MR_PROV_KEY;
	hints->fabric_attr->prov_name = strdup("efa");
	check_ok(fi_getinfo(FI_VERSION(1, 17), NULL, NULL, 0, hints, &f->info));
	fi_freeinfo(hints);
	check_ok(fi_fabric(f->info->fabric_attr, &f->fabric, NULL));
	check_ok(fi_domain(f->fabric, f->info, &f->domain, NULL));
	check_ok(fi_av_open(f->domain, &(struct fi_av_attr){FI_AV_TABLE}, &f->addresses, NULL));
	check_ok(fi_cq_open(f->domain, &(struct fi_cq_attr){.format = FI_CQ_FORMAT_CONTEXT}, &f->cq,
			    NULL));
	check_ok(fi_endpoint(f->domain, f->info, &f->endpoint, NULL));
	check_ok(fi_ep_bind(f->endpoint, &f->addresses->fid, 0));
	check_ok(fi_ep_bind(f->endpoint, &f->cq->fid, FI_SEND | FI_RECV));
	check_ok(fi_enable(f->endpoint));
	check_ok(fi_getname(&f->endpoint->fid, own, &size));
	swap(me, own, other, sizeof(own));
	check_equal(fi_av_insert(f->addresses, other, 1, &f->other, 0, NULL), 1);
}

static int reap(struct fabric *f)
{
	struct fi_cq_entry entry;
	ssize_t count = fi_cq_read(f->cq, &entry, 1);

	if (count == 1)
		return 1;
	check_equal(count, -FI_EAGAIN);
	usleep(20);
	return 0;
}

static void exchange(struct side *me, struct fabric *f, size_t size)
{
	uint8_t *out[WINDOW], *in[WINDOW];
	int done = 0;

	for (uint64_t i = 0; i < WINDOW; i++) {
		uint64_t tag = size * WINDOW + i;
		ssize_t err;

		in[i] = blank(size);
		out[i] = patterned(size, tag + (uint64_t)me->id);
		check_ok(fi_trecv(f->endpoint, in[i], size, NULL, FI_ADDR_UNSPEC, tag, 0, NULL));
		while ((err = fi_tsend(f->endpoint, out[i], size, NULL, f->other, tag, NULL)) ==
		       -FI_EAGAIN)
			done += reap(f);
		check_ok(err);
	}
	while (done < 2 * WINDOW)
		done += reap(f);
	for (uint64_t i = 0; i < WINDOW; i++) {
		check(has_pattern(in[i], size, size * WINDOW + i + !me->id));
		free(in[i]);
		free(out[i]);
	}
}

static void exchange_every_size(struct side *me, const char *is_direct)
{
	static const size_t sizes[] = {0, 8, 8000, 9000, 64 * KIB, 300001, 4 * MIB};
	bool has_rdma = me->limits.device_caps & EFADV_DEVICE_ATTR_CAPS_RDMA_READ;
	long long read_before = weft_efasim_count("read-bytes");
	struct fabric f;

	setenv("FI_PROVIDER", "efa", 1);
	setenv("FI_EFA_ENABLE_SHM_TRANSFER", "0", 1);
	setenv("FI_EFA_USE_HUGE_PAGE", "0", 1);
	setenv("FI_EFA_USE_DEVICE_RDMA", has_rdma ? "1" : "0", 1);
	setenv("FI_EFA_USE_DATA_PATH_DIRECT", is_direct, 1);
	open_fabric(me, &f);
	/* Enough to take every ring round. */
	for (int round = 0; round < 2500; round++)
		exchange(me, &f, 8);
	for (size_t i = 0; i < COUNT(sizes); i++)
		exchange(me, &f, sizes[i]);
	check_equal(weft_efasim_count("read-bytes") > read_before, has_rdma);
	/* The other side may still need this one to make progress. */
	check_equal(write(me->line, "", 1), 1);
	while (!is_readable(me->line, 0))
		check_equal(reap(&f), 0);
	check_equal(read(me->line, &(char){0}, 1), 1);
	check_ok(fi_close(&f.endpoint->fid));
	check_ok(fi_close(&f.cq->fid));
	check_ok(fi_close(&f.addresses->fid));
	check_ok(fi_close(&f.domain->fid));
	check_ok(fi_close(&f.fabric->fid));
	fi_freeinfo(f.info);
}

PAIR_TEST(tagged_messages_pass_by_the_direct_path_where_there_is_one)
{
	exchange_every_size(me, "1");
}

PAIR_TEST(tagged_messages_pass_through_libefa)
{
	exchange_every_size(me, "0");
}

PAIR_TEST(tagged_messages_pass_by_sends_alone, .first.settings = "PROFILE=send RNR=2",
	  .second.settings = "PROFILE=send RNR=2")
{
	exchange_every_size(me, "1");
}
