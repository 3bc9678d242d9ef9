/* fi_getinfo(), and the life of objects in one process. */
#include <stdio.h>
#include <sys/mman.h>

#include "node.h"

static struct fi_info *answer_to(struct fi_info *hints)
{
	struct fi_info *info;

	check_ok(fi_getinfo(API, NULL, NULL, 0, hints, &info));
	fi_freeinfo(hints);
	check(!info->next);
	return info;
}

/* libfabric logs to stderr, at the level that it found when it started. */
__attribute__((constructor)) static void ask_for_the_log(void)
{
	setenv("FI_LOG_LEVEL", "info", 1);
	setenv("FI_LOG_PROV", "weft", 1);
	setenv("FI_LOG_SUBSYS", "core", 1);
}

static void check_no_data(struct fi_info *hints, const char *node, const char *cause)
{
	int log = memfd_create("log", MFD_CLOEXEC), saved = dup(STDERR_FILENO);
	static char text[1 << 18];
	struct fi_info *info;

	check(log >= 0 && saved >= 0);
	dup2(log, STDERR_FILENO);
	int err = fi_getinfo(API, node, NULL, FI_NUMERICHOST, hints, &info);

	dup2(saved, STDERR_FILENO);
	ssize_t size = pread(log, text, sizeof(text) - 1, 0);

	close(log);
	close(saved);
	fi_freeinfo(hints);
	check(size >= 0);
	text[size] = '\0';
	check_equal(err, -FI_ENODATA);
	check_mentions(text, cause);
}

#define check_hint_refused(field, value, cause)                                                    \
	do {                                                                                       \
		struct fi_info *hints = hints_for((struct node_setup){0});                         \
                                                                                                   \
		hints->field = value;                                                              \
		check_no_data(hints, NULL, cause);                                                 \
	} while (0)

TEST(unsupported_hints_are_refused_and_the_log_says_why)
{
	check_hint_refused(caps, FI_MSG | FI_TRIGGER, "FI_TRIGGER");
	check_hint_refused(caps, FI_MSG | FI_NAMED_RX_CTX, "FI_NAMED_RX_CTX");
	check_hint_refused(addr_format, FI_SOCKADDR_IN, "addr_format");
	check_hint_refused(ep_attr->type, FI_EP_MSG, "FI_EP_RDM");
	check_hint_refused(ep_attr->type, FI_EP_DGRAM, "FI_EP_RDM");
	check_hint_refused(ep_attr->max_msg_size, SIZE_MAX, "max_msg_size");
	check_hint_refused(ep_attr->rx_ctx_cnt, FI_SHARED_CONTEXT, "rx_ctx_cnt");
	check_hint_refused(tx_attr->msg_order, FI_ORDER_WAW, "FI_ORDER_WAW");
	check_hint_refused(tx_attr->op_flags, FI_COMMIT_COMPLETE, "op_flags");
	check_hint_refused(tx_attr->inject_size, 4097, "inject_size is 4097");
	check_hint_refused(tx_attr->rma_iov_limit, 2, "rma_iov_limit");
	check_hint_refused(rx_attr->iov_limit, 17, "iov_limit");
	check_hint_refused(rx_attr->comp_order, FI_ORDER_SAS, "comp_order");
	check_hint_refused(domain_attr->cq_data_size, 9, "cq_data_size");
	check_hint_refused(domain_attr->name, strdup("eth0"), "no domain \"eth0\"");
	check_hint_refused(fabric_attr->name, strdup("warp"), "no fabric \"warp\"");
	check_no_data(hints_for((struct node_setup){0}), "not a number", "node \"not a number\"");
}

TEST(with_no_hints_there_is_one_entry_that_requires_no_mode)
{
	struct fi_info *info = answer_to(NULL);

	check_text(info->fabric_attr->prov_name, "weft");
	check_equal(info->caps & (ALL_CAPS | FI_MULTI_RECV | FI_SOURCE | FI_RMA_EVENT),
		    ALL_CAPS | FI_MULTI_RECV | FI_SOURCE);
	check(!info->mode && !info->domain_attr->mr_mode && info->src_addrlen == 64);
	check(info->domain_attr->threading == FI_THREAD_SAFE);
	check(info->domain_attr->data_progress == FI_PROGRESS_MANUAL);
	check(info->ep_attr->mem_tag_format >> 63 && info->domain_attr->max_ep_tx_ctx == 1);
	/* Told of a table, a server would take each of its clients for the first. */
	check(info->domain_attr->av_type == FI_AV_UNSPEC);
	/* MPICH asks again for exactly this. */
	fi_freeinfo(answer_to(info));
}

TEST(the_answer_has_what_was_asked_and_no_other_primary_capability)
{
	struct node_setup setup = {.caps = FI_TAGGED | FI_RECV,
				   .tx_flags = FI_COMPLETION | FI_DELIVERY_COMPLETE,
				   .av_type = FI_AV_MAP,
				   .threading = "auto"};
	struct fi_info *info = answer_to(hints_for(setup));

	check_equal(info->caps & (ALL_CAPS | FI_SEND | FI_RECV | FI_READ), setup.caps);
	check_equal(info->tx_attr->op_flags, setup.tx_flags);
	check(info->domain_attr->av_type == FI_AV_MAP);
	check(info->domain_attr->threading == FI_THREAD_DOMAIN);
	check(info->domain_attr->data_progress == FI_PROGRESS_AUTO);
	fi_freeinfo(info);
}

TEST(the_environment_chooses_progress_for_a_program_that_does_not)
{
	setenv("FI_WEFT_AUTO_PROGRESS", "yes", 1);
	struct fi_info *open = answer_to(NULL);
	struct fi_info *manual = answer_to(hints_for((struct node_setup){.threading = "safe"}));

	unsetenv("FI_WEFT_AUTO_PROGRESS");
	check(open->domain_attr->data_progress == FI_PROGRESS_AUTO);
	check(manual->domain_attr->data_progress == FI_PROGRESS_MANUAL);
	fi_freeinfo(open);
	fi_freeinfo(manual);
}

TEST(of_the_region_modes_only_the_old_ones_and_the_providers_keys_are_taken_up)
{
	for (int mode = 1; mode <= FI_MR_ENDPOINT; mode *= 2) {
		struct fi_info *info = answer_to(hints_for((struct node_setup){.mr_mode = mode}));

		check_equal(info->domain_attr->mr_mode,
			    mode < FI_MR_LOCAL ? mode : mode & FI_MR_PROV_KEY);
		fi_freeinfo(info);
	}
	int both = FI_MR_PROV_KEY | FI_MR_VIRT_ADDR;
	struct fi_info *info =
		answer_to(hints_for((struct node_setup){.mr_mode = both | FI_MR_LOCAL}));

	check_equal(info->domain_attr->mr_mode, both);
	fi_freeinfo(info);
}

TEST(the_provider_accepts_the_running_libfabrics_api_version)
{
	struct fi_info *hints = hints_for((struct node_setup){0}), *info;

	check_ok(fi_getinfo(fi_version(), NULL, NULL, 0, hints, &info));
	check_equal(info->fabric_attr->api_version, fi_version());
	fi_freeinfo(info);
	fi_freeinfo(hints);
}

TEST(an_older_api_version_may_list_the_provider_but_not_use_it)
{
	struct fi_info *hints = hints_for((struct node_setup){0}), *info;
	struct fid_fabric *fabric;

	check_ok(fi_getinfo(0, NULL, NULL, 0, NULL, &info));
	check_text(info->fabric_attr->prov_name, "weft");
	fi_freeinfo(info);
	check_equal(fi_getinfo(FI_VERSION(1, 4), NULL, NULL, 0, hints, &info), -FI_ENODATA);
	check_ok(fi_getinfo(FI_VERSION(1, 4), NULL, NULL, 0, NULL, &info));
	check_equal(fi_fabric(info->fabric_attr, &fabric, NULL), -FI_ENODATA);
	fi_freeinfo(info);
	fi_freeinfo(hints);
}

/* The struct of libfabric 1.20 has one more field, which an older caller has no room for. */
TEST(an_error_entry_is_as_long_as_the_callers_version_has_it)
{
	const size_t old_size = offsetof(struct fi_cq_err_entry, err_data_size) + sizeof(size_t);

	for (int newest = 0; newest < 2; newest++) {
		char *bytes = blank(128), data[8];
		struct fi_cq_err_entry *entry = (void *)bytes;
		uint32_t version = newest ? fi_version() : API;
		struct request request;
		struct node node;

		node_open_alone(&node, (struct node_setup){.version = version});
		check_ok(fi_trecv(node.ep, NULL, 0, NULL, FI_ADDR_UNSPEC, 0, 0, &request));
		check_ok(fi_cancel(&node.ep->fid, &request));
		check_equal(fi_cq_sread(node.cq, data, 0, NULL, -1), -FI_EAVAIL);
		entry->err_data = data;
		entry->err_data_size = sizeof(data);
		/* Newer headers' fi_cq_readerr() would set the field itself. */
		check_equal(node.cq->ops->readerr(node.cq, entry, 0), 1);
		check(entry->err == FI_ECANCELED && entry->err_data == data &&
		      !entry->err_data_size);
		check_equal(is_blank(bytes + old_size, 8), version < FI_VERSION(1, 20));
		check(is_blank(bytes + old_size + 8, 128 - old_size - 8));
		check_mentions(fi_cq_strerror(node.cq, entry->prov_errno, NULL, NULL, 0), "cancel");
		node_close(&node);
		free(bytes);
	}
}

TEST(objects_in_use_do_not_close_and_all_descriptors_go_with_them)
{
	int descriptors = open_descriptors(), fd;
	struct node node;

	node_open_alone(&node, (struct node_setup){.counted = true});
	check_ok(fi_control(&node.cq->fid, FI_GETWAIT, &fd));
	check_equal(fi_close(&node.cq->fid), -FI_EBUSY);
	check_equal(fi_close(&node.av->fid), -FI_EBUSY);
	check_equal(fi_close(&node.counters[SENDS]->fid), -FI_EBUSY);
	check_equal(fi_close(&node.domain->fid), -FI_EBUSY);
	check_equal(fi_close(&node.fabric->fid), -FI_EBUSY);
	node_close(&node);
	check_equal(open_descriptors(), descriptors);
}

TEST(an_endpoint_that_is_not_bound_or_enabled_refuses_calls)
{
	struct weft_address name;
	struct fid_stx *shared;
	struct fid_ep *ep;
	struct node node;
	size_t size = 0;

	node_open_alone(&node, (struct node_setup){0});
	check_ok(fi_endpoint(node.domain, node.info, &ep, NULL));
	check_equal(fi_getname(&ep->fid, NULL, &size), -FI_ETOOSMALL);
	check_equal(size, sizeof(name));
	check_equal(fi_getname(&ep->fid, &name, &size), -FI_EOPBADSTATE);
	check_equal(fi_tinject(ep, "", 1, 0, 0), -FI_EOPBADSTATE);
	check_equal(fi_enable(ep), -FI_ENOAV);
	check_equal(fi_ep_bind(ep, &node.cq->fid, 0), -FI_EBADFLAGS);
	check_ok(fi_ep_bind(ep, &node.av->fid, 0));
	check_equal(fi_ep_bind(ep, &node.av->fid, 0), -FI_EINVAL);
	check_ok(fi_close(&ep->fid));
	check_equal(fi_ep_bind(node.ep, &node.cq->fid, FI_RECV), -FI_EOPBADSTATE);
	check_equal(fi_stx_context(node.domain, node.info->tx_attr, &shared, NULL), -FI_ENOSYS);
	node_close(&node);
}

TEST(bad_posts_are_refused_and_leave_no_entry)
{
	struct iovec many[17] = {0};
	struct fi_msg_tagged msg = {.msg_iov = many, .iov_count = 1};
	static char big[4097];
	struct node node;

	node_open_alone(&node, (struct node_setup){0});
	struct weft_address name = name_of(node.ep);

	check_ok(insert(&node, &name));
	check_equal(fi_tsend(node.ep, big, 1, NULL, 1, 0, NULL), -FI_EINVAL);
	check_equal(fi_tsend(node.ep, big, 1, NULL, UINT64_C(1) << 32, 0, NULL), -FI_EINVAL);
	check_equal(fi_tinject(node.ep, big, 1, FI_ADDR_UNSPEC, 0), -FI_EINVAL);
	check_equal(fi_trecv(node.ep, big, 1, NULL, UINT32_MAX, 0, 0, NULL), -FI_EINVAL);
	check_equal(fi_tsend(node.ep, NULL, 1, NULL, 0, 0, NULL), -FI_EINVAL);
	check_equal(fi_tinject(node.ep, big, sizeof(big), 0, 0), -FI_EMSGSIZE);
	check_equal(fi_tsendv(node.ep, many, NULL, COUNT(many), 0, 0, NULL), -FI_EINVAL);
	check_equal(fi_tsendmsg(node.ep, &msg, FI_TRIGGER), -FI_EBADFLAGS);
	check_equal(fi_trecvmsg(node.ep, &msg, FI_DISCARD), -FI_EBADFLAGS);
	check_equal(fi_trecvmsg(node.ep, &msg, FI_PEEK | FI_CLAIM), -FI_EINVAL);
	many[0] = (struct iovec){big, sizeof(big)};
	check_equal(fi_tsendmsg(node.ep, &msg, FI_INJECT), -FI_EMSGSIZE);
	check_equal(fi_cq_sread(node.cq, big, 1, NULL, 10), -FI_EAGAIN);
	node_close(&node);
}

TEST(an_event_queue_gives_back_what_was_written)
{
	struct fi_eq_attr attr = {.flags = FI_WRITE, .wait_obj = FI_WAIT_FD};
	struct fi_eq_entry in = {.data = 7}, out = {0};
	struct fid_eq *eq;
	struct node node;
	uint32_t kind;
	int fd;

	node_open_alone(&node, (struct node_setup){0});
	check_ok(fi_eq_open(node.fabric, &attr, &eq, NULL));
	check_ok(fi_control(&eq->fid, FI_GETWAIT, &fd));
	check_equal(fi_eq_sread(eq, &kind, &out, sizeof(out), 5, 0), -FI_EAGAIN);
	for (int i = 0; i < 2; i++)
		check_equal(fi_eq_write(eq, FI_NOTIFY, &in, sizeof(in), 0), sizeof(in));
	check_equal(fi_trywait(node.fabric, (struct fid *[]){&eq->fid}, 1), -FI_EAGAIN);
	check_equal(fi_eq_read(eq, &kind, &out, 1, 0), -FI_ETOOSMALL);
	check_equal(fi_eq_read(eq, &kind, &out, sizeof(out), FI_PEEK), sizeof(out));
	for (int i = 0; i < 2; i++) {
		check(is_readable(fd, 0));
		check_equal(fi_eq_sread(eq, &kind, &out, sizeof(out), -1, 0), sizeof(out));
	}
	check(kind == FI_NOTIFY && out.data == 7 && !is_readable(fd, 0));
	check_ok(fi_close(&eq->fid));
	node_close(&node);
}
