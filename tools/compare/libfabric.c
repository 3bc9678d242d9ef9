/* libfabric through its tagged API: no locks, manual progress, and inject where it may. */
#include <rdma/fabric.h>
#include <rdma/fi_cm.h>
#include <rdma/fi_domain.h>
#include <rdma/fi_endpoint.h>
#include <rdma/fi_errno.h>
#include <rdma/fi_tagged.h>
#include <stdio.h>
#include <string.h>

#include "contender.h"

#define ADDRESS_MAX 256

static struct fid_fabric *fabric;
static struct fid_domain *domain;
static struct fid_av *table;
static struct fid_ep *endpoint;
static struct fid_cq *queue;
static fi_addr_t peer;
static size_t inject_below;
static ssize_t pending;

const char *contender_version(void)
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

static inline void progress(void)
{
	struct fi_cq_entry done[WINDOW];
	ssize_t count = fi_cq_read(queue, done, WINDOW);

	if (count == -FI_EAGAIN)
		return;
	check(count);
	pending -= count;
}

static inline void start_send(const void *buffer, size_t length, uint64_t tag)
{
	bool inject = length < inject_below;
	ssize_t result;

	while ((result = inject ? fi_tinject(endpoint, buffer, length, peer, tag)
				: fi_tsend(endpoint, buffer, length, NULL, peer, tag, NULL)) ==
	       -FI_EAGAIN)
		progress();
	check(result);
	pending += !inject;
}

static inline void start_receive(void *buffer, size_t length, uint64_t tag)
{
	check(fi_trecv(endpoint, buffer, length, NULL, FI_ADDR_UNSPEC, tag, 0, NULL));
	pending++;
}

static inline void finish(void)
{
	while (pending)
		progress();
}

static struct fi_info *find_provider(const char *transport)
{
	struct fi_info *hints = fi_allocinfo();
	bool tcp = !strcmp(transport, "tcp");
	struct fi_info *info;

	if (!hints)
		die("out of memory");
	hints->caps = FI_TAGGED;
	hints->ep_attr->type = FI_EP_RDM;
	hints->domain_attr->threading = FI_THREAD_DOMAIN;
	hints->domain_attr->data_progress = FI_PROGRESS_MANUAL;
	hints->domain_attr->mr_mode = FI_MR_VIRT_ADDR | FI_MR_ALLOCATED | FI_MR_PROV_KEY;
	hints->tx_attr->msg_order = FI_ORDER_SAS;
	hints->fabric_attr->prov_name = strdup(transport);
	check(fi_getinfo(FI_VERSION(FI_MAJOR_VERSION, FI_MINOR_VERSION), tcp ? "127.0.0.1" : NULL,
			 NULL, tcp ? FI_SOURCE : 0, hints, &info));
	fi_freeinfo(hints);
	return info;
}

void contender_open(struct team *team, const struct contest *contest)
{
	struct fi_cq_attr queue_attr = {.format = FI_CQ_FORMAT_CONTEXT, .size = 1024};
	struct fi_av_attr table_attr = {.type = FI_AV_TABLE};
	char own[ADDRESS_MAX] = {0}, all[2][ADDRESS_MAX];
	size_t length = sizeof(own);

	if (contest->refused)
		setenv("FI_SHM_DISABLE_CMA", "1", 1);
	struct fi_info *info = find_provider(contest->transport);

	inject_below = contest->completions ? 0 : info->tx_attr->inject_size + 1;
	check(fi_fabric(info->fabric_attr, &fabric, NULL));
	check(fi_domain(fabric, info, &domain, NULL));
	check(fi_cq_open(domain, &queue_attr, &queue, NULL));
	check(fi_av_open(domain, &table_attr, &table, NULL));
	check(fi_endpoint(domain, info, &endpoint, NULL));
	check(fi_ep_bind(endpoint, &queue->fid, FI_TRANSMIT | FI_RECV));
	check(fi_ep_bind(endpoint, &table->fid, 0));
	check(fi_enable(endpoint));
	check(fi_getname(&endpoint->fid, own, &length));
	team_gather(team, own, all, sizeof(own));
	check(fi_av_insert(table, all[!team->rank], 1, &peer, 0, NULL));
	fi_freeinfo(info);
}

struct result contender_run(struct team *team, const struct contest *contest)
{
	static const struct driver driver = {start_send, start_receive, finish};

	return run_job(&driver, team, &contest->job);
}

void contender_close(struct team *team)
{
	team_barrier(team);
	fi_close(&endpoint->fid);
	fi_close(&table->fid);
	fi_close(&queue->fid);
	fi_close(&domain->fid);
	fi_close(&fabric->fid);
}
