/* libfabric's efa provider, with no locks and manual progress. Each side has a domain. */
#include <rdma/fabric.h>
#include <rdma/fi_cm.h>
#include <rdma/fi_domain.h>
#include <rdma/fi_endpoint.h>
#include <rdma/fi_errno.h>
#include <rdma/fi_tagged.h>
#include <stdio.h>
#include <string.h>

#include "cost.h"

static struct fid_fabric *fabric;
static struct {
	struct fid_domain *domain;
	struct fid_av *table;
	struct fid_cq *queue;
	struct fid_ep *endpoint;
	fi_addr_t peer;
} sides[2];

const char *subject_version(void)
{
	static char version[16];

	snprintf(version, sizeof(version), "%u.%u", FI_MAJOR(fi_version()), FI_MINOR(fi_version()));
	return version;
}

static void check(ssize_t result)
{
	if (result < 0)
		die("libfabric: %s", fi_strerror((int)-result));
}

static struct fi_info *find_provider(void)
{
	struct fi_info *hints = fi_allocinfo(), *info;

	if (!hints)
		die("out of memory");
	hints->caps = FI_TAGGED;
	hints->ep_attr->type = FI_EP_RDM;
	hints->domain_attr->threading = FI_THREAD_DOMAIN;
	hints->domain_attr->data_progress = FI_PROGRESS_MANUAL;
	hints->domain_attr->mr_mode = FI_MR_VIRT_ADDR | FI_MR_ALLOCATED | FI_MR_PROV_KEY;
	hints->tx_attr->msg_order = hints->rx_attr->msg_order = FI_ORDER_SAS;
	hints->fabric_attr->prov_name = strdup("efa");
	check(fi_getinfo(FI_VERSION(FI_MAJOR_VERSION, FI_MINOR_VERSION), NULL, NULL, 0, hints,
			 &info));
	fi_freeinfo(hints);
	return info;
}

void subject_open(void)
{
	struct fi_info *info = find_provider();

	check(fi_fabric(info->fabric_attr, &fabric, NULL));
	for (int side = 0; side < 2; side++) {
		struct fi_cq_attr queue = {.format = FI_CQ_FORMAT_TAGGED, .size = 1024};

		check(fi_domain(fabric, info, &sides[side].domain, NULL));
		check(fi_cq_open(sides[side].domain, &queue, &sides[side].queue, NULL));
		check(fi_av_open(sides[side].domain, &(struct fi_av_attr){.type = FI_AV_TABLE},
				 &sides[side].table, NULL));
		check(fi_endpoint(sides[side].domain, info, &sides[side].endpoint, NULL));
		check(fi_ep_bind(sides[side].endpoint, &sides[side].queue->fid,
				 FI_TRANSMIT | FI_RECV));
		check(fi_ep_bind(sides[side].endpoint, &sides[side].table->fid, 0));
		check(fi_enable(sides[side].endpoint));
	}
	for (int side = 0; side < 2; side++) {
		char address[FI_NAME_MAX];
		size_t length = sizeof(address);

		check(fi_getname(&sides[!side].endpoint->fid, address, &length));
		check(fi_av_insert(sides[side].table, address, 1, &sides[side].peer, 0, NULL));
	}
	fi_freeinfo(info);
}

void subject_close(void)
{
	for (int side = 0; side < 2; side++) {
		fi_close(&sides[side].endpoint->fid);
		fi_close(&sides[side].table->fid);
		fi_close(&sides[side].queue->fid);
		fi_close(&sides[side].domain->fid);
	}
	fi_close(&fabric->fid);
}

bool subject_send(const uint64_t *word, uint64_t tag, bool inject)
{
	ssize_t result =
		inject ? fi_tinject(sides[0].endpoint, word, sizeof(*word), sides[0].peer, tag)
		       : fi_tsend(sides[0].endpoint, word, sizeof(*word), NULL, sides[0].peer, tag,
				  NULL);

	if (result != -FI_EAGAIN)
		check(result);
	return !result;
}

void subject_receive(uint64_t *word, uint64_t tag)
{
	check(fi_trecv(sides[1].endpoint, word, sizeof(*word), NULL, FI_ADDR_UNSPEC, tag, 0, NULL));
}

int subject_poll(int side)
{
	struct fi_cq_tagged_entry done[BURST_MAX];
	ssize_t count = fi_cq_read(sides[side].queue, done, BURST_MAX);

	if (count == -FI_EAGAIN)
		return 0;
	check(count);
	return (int)count;
}
