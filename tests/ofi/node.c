#include "node.h"

#include <stdio.h>

#define EXCHANGE_TAG 1

struct fi_info *hints_for(struct node_setup setup)
{
	const char *threading = setup.threading ? setup.threading : getenv("TEST_THREADING");
	struct fi_info *hints = fi_allocinfo();

	check(hints);
	threading = threading ? threading : "domain";
	hints->caps = setup.caps ? setup.caps : ALL_CAPS;
	hints->ep_attr->type = FI_EP_RDM;
	hints->fabric_attr->prov_name = strdup("weft");
	hints->tx_attr->op_flags = setup.tx_flags;
	hints->rx_attr->op_flags = setup.rx_flags;
	hints->domain_attr->av_type = setup.av_type;
	hints->domain_attr->mr_mode = setup.mr_mode;
	hints->domain_attr->threading =
		strcmp(threading, "safe") ? FI_THREAD_DOMAIN : FI_THREAD_SAFE;
	hints->domain_attr->data_progress =
		strcmp(threading, "auto") ? FI_PROGRESS_MANUAL : FI_PROGRESS_AUTO;
	return hints;
}

void load_providers(void)
{
	struct fi_info *info;

	check_ok(fi_getinfo(API, NULL, NULL, 0, NULL, &info));
	fi_freeinfo(info);
}

void bind_counters(struct node *node, struct fid_ep *ep)
{
	static const uint64_t counted[KINDS] = {FI_SEND, FI_RECV,         FI_WRITE,
						FI_READ, FI_REMOTE_WRITE, FI_REMOTE_READ};

	for (int kind = 0; kind < KINDS; kind++)
		if (node->counters[kind])
			check_ok(fi_ep_bind(ep, &node->counters[kind]->fid, counted[kind]));
}

struct fid_ep *add_endpoint(struct node *node)
{
	uint64_t selective = node->setup.selective ? FI_SELECTIVE_COMPLETION : 0;
	struct fid_ep *ep;

	check_ok(fi_endpoint(node->domain, node->info, &ep, NULL));
	check_ok(fi_ep_bind(ep, &node->av->fid, 0));
	check_ok(fi_ep_bind(ep, &node->cq->fid, FI_TRANSMIT | selective));
	check_ok(fi_ep_bind(ep, &node->rx_cq->fid, FI_RECV | selective));
	bind_counters(node, ep);
	check_ok(fi_enable(ep));
	return ep;
}

void node_open_alone(struct node *node, struct node_setup setup)
{
	struct fi_info *hints = hints_for(setup);
	struct fi_av_attr av = {.type = setup.av_type};
	struct fi_cntr_attr counter = {.wait_obj = FI_WAIT_FD};
	struct fi_cq_attr cq = {.size = 4,
				.format = setup.format ? setup.format : FI_CQ_FORMAT_TAGGED,
				.wait_obj = FI_WAIT_FD};

	*node = (struct node){.setup = setup};
	setenv("WEFT_PTRACER", "parent", 1);
	if (!setup.service)
		setenv("WEFT_TRANSPORTS", profile()->transport, 1);
	check_ok(fi_getinfo(setup.version ? setup.version : API, setup.node, setup.service,
			    FI_SOURCE, hints, &node->info));
	fi_freeinfo(hints);
	node->info->domain_attr->mr_mode |= setup.kept_mr_mode;
	check_ok(fi_fabric(node->info->fabric_attr, &node->fabric, NULL));
	check_ok(fi_domain(node->fabric, node->info, &node->domain, NULL));
	check_ok(fi_av_open(node->domain, &av, &node->av, NULL));
	check_ok(fi_cq_open(node->domain, &cq, &node->cq, NULL));
	node->rx_cq = node->cq;
	if (setup.split)
		check_ok(fi_cq_open(node->domain, &cq, &node->rx_cq, NULL));
	for (int kind = 0; kind < KINDS; kind++)
		if (setup.counted)
			check_ok(fi_cntr_open(node->domain, &counter, &node->counters[kind], NULL));
	node->ep = add_endpoint(node);
}

struct weft_address name_of(struct fid_ep *ep)
{
	struct weft_address name;
	size_t size = sizeof(name);

	check_ok(fi_getname(&ep->fid, &name, &size));
	check_equal(size, sizeof(name));
	return name;
}

fi_addr_t insert(struct node *node, const void *address)
{
	fi_addr_t inserted;

	check_equal(fi_av_insert(node->av, address, 1, &inserted, 0, NULL), 1);
	return inserted;
}

static void await_both(struct node *node, struct op *op)
{
	while (!op->finished) {
		fi_cq_read(node->cq, NULL, 0);
		pump(node->rank, 1);
	}
}

void exchange(struct node *node, const void *mine, void *all, size_t size)
{
	struct rank *rank = node->rank;
	struct op sent[RANKS_MAX] = {0}, received[RANKS_MAX] = {0};

	/* A post to a rank that has been killed may be refused. */
	for (int i = 0; i < rank->count; i++) {
		received[i].finished =
			weft_recv(rank->endpoint, rank->peers[i], (char *)all + i * size, size,
				  EXCHANGE_TAG, 0, &received[i]);
		sent[i].finished = weft_send(rank->endpoint, rank->peers[i], mine, size,
					     EXCHANGE_TAG, &sent[i]);
	}
	for (int i = 0; i < rank->count; i++) {
		await_both(node, &sent[i]);
		await_both(node, &received[i]);
	}
}

void meet(struct node *node)
{
	char all[RANKS_MAX];

	exchange(node, "", all, 1);
}

void node_open(struct node *node, struct rank *rank, struct node_setup setup)
{
	node_open_alone(node, setup);
	struct weft_address name = name_of(node->ep);

	node->rank = rank;
	node->id = rank->id;
	exchange(node, &name, node->names, sizeof(name));
	if (!setup.stranger)
		check_equal(fi_av_insert(node->av, node->names, (size_t)rank->count, node->peers, 0,
					 NULL),
			    rank->count);
	node->other = node->peers[!rank->id];
}

void node_close(struct node *node)
{
	if (node->ep)
		check_ok(fi_close(&node->ep->fid));
	for (int kind = 0; kind < KINDS; kind++)
		if (node->counters[kind])
			check_ok(fi_close(&node->counters[kind]->fid));
	if (node->rx_cq != node->cq)
		check_ok(fi_close(&node->rx_cq->fid));
	check_ok(fi_close(&node->cq->fid));
	check_ok(fi_close(&node->av->fid));
	check_ok(fi_close(&node->domain->fid));
	check_ok(fi_close(&node->fabric->fid));
	fi_freeinfo(node->info);
}

static void keep(const struct fi_cq_err_entry *entry)
{
	struct request *request = entry->op_context;

	check(request && !request->finished);
	request->finished = true;
	request->entry = *entry;
}

static void take(struct fid_cq *cq, bool sleeping)
{
	struct fi_cq_tagged_entry entries[16];
	struct fi_cq_err_entry entry = {0};
	ssize_t count = sleeping ? fi_cq_sread(cq, entries, COUNT(entries), NULL, -1)
				 : fi_cq_read(cq, entries, COUNT(entries));

	check(count > 0 || count == -FI_EAVAIL || (count == -FI_EAGAIN && !sleeping));
	for (ssize_t i = 0; i < count; i++)
		keep(memcpy(&entry, &entries[i], sizeof(entries[i])));
	if (count != -FI_EAVAIL)
		return;
	check_equal(fi_cq_readerr(cq, &entry, 0), 1);
	check(entry.err > 0);
	keep(&entry);
}

void collect(struct node *node)
{
	take(node->cq, false);
	if (node->rx_cq != node->cq)
		take(node->rx_cq, false);
}

void collect_for_a_while(struct node *node)
{
	for (int i = 0; i < 50; i++, usleep(500))
		collect(node);
}

int finish(struct node *node, struct request *request)
{
	/* Both ways of reading get their share of every test. */
	for (int i = 0; i < 200 && !request->finished; i++)
		collect(node);
	while (!request->finished)
		node->rx_cq == node->cq ? take(node->cq, true) : collect(node);
	return request->entry.err;
}

void send_tagged(struct node *node, fi_addr_t to, size_t size, uint64_t tag)
{
	char *buffer = patterned(size, tag);
	struct request request;

	post(node, fi_tsend(node->ep, buffer, size, NULL, to, tag, fresh(&request)));
	check_ok(finish(node, &request));
	check_equal(request.entry.flags, FI_SEND | FI_TAGGED);
	free(buffer);
}

void receive_tagged(struct node *node, fi_addr_t from, size_t size, uint64_t tag)
{
	char *buffer = blank(size);
	struct request request;

	post(node, fi_trecv(node->ep, buffer, size, NULL, from, tag, 0, fresh(&request)));
	check_ok(finish(node, &request));
	check_equal(request.entry.flags, FI_RECV | FI_TAGGED);
	check(request.entry.len == size && request.entry.tag == tag);
	check(has_pattern(buffer, size, tag) && is_blank(buffer + size, 1));
	free(buffer);
}
