/* fi_getinfo(): holding hints against what works, and describing that. */
#include <inttypes.h>

#include "hmem.h"

#define PRIMARY_CAPS (FI_MSG | FI_TAGGED | FI_RMA | FI_ATOMIC)
#define MESSAGE_MODIFIERS (FI_SEND | FI_RECV)
#define RMA_MODIFIERS (FI_READ | FI_WRITE | FI_REMOTE_READ | FI_REMOTE_WRITE)
#define DOMAIN_CAPS (FI_LOCAL_COMM | FI_REMOTE_COMM)
#define TX_CAPS (PRIMARY_CAPS | FI_SEND | FI_READ | FI_WRITE | FI_FENCE | FI_HMEM)
#define RX_CAPS                                                                                    \
	(PRIMARY_CAPS | FI_RECV | FI_REMOTE_READ | FI_REMOTE_WRITE | FI_DIRECTED_RECV |            \
	 FI_MULTI_RECV | FI_SOURCE | FI_RMA_EVENT | FI_HMEM)
#define ALL_CAPS (TX_CAPS | RX_CAPS | DOMAIN_CAPS)

#define ORDERS                                                                                     \
	(FI_ORDER_SAS | FI_ORDER_ATOMIC_RAR | FI_ORDER_ATOMIC_RAW | FI_ORDER_ATOMIC_WAR |          \
	 FI_ORDER_ATOMIC_WAW)

/* All 64 bits, as fields of one bit each, so that any ignore mask is allowed. */
#define TAG_FORMAT UINT64_C(0xaaaaaaaaaaaaaaaa)
/* Only memory and descriptors bound these. */
#define OBJECTS_MAX 1024
#define REGIONS_MAX 65536

#define refuse(...)                                                                                \
	({                                                                                         \
		FI_INFO(&ofi_provider, FI_LOG_CORE, "refused: " __VA_ARGS__);                      \
		false;                                                                             \
	})

static bool has_only(const char *what, uint64_t bits, uint64_t supported, enum fi_type type)
{
	uint64_t excess = bits & ~supported;
	char names[256];

	return !excess || refuse("%s has %#" PRIx64 " (%s)\n", what, excess,
				 fi_tostr_r(names, sizeof(names), &excess, type));
}

static bool is_within(const char *what, size_t value, size_t limit)
{
	return value <= limit || refuse("%s is %zu, and the limit is %zu\n", what, value, limit);
}

static bool is_ours(const char *what, const char *name)
{
	return !name || !strcmp(name, OFI_NAME) ||
	       refuse("there is no %s \"%s\"\n", what, ofi_loggable(name));
}

#define HAS_ONLY(field, supported, type) has_only(#field, field, supported, type)
#define IS_WITHIN(field, limit) is_within(#field, field, limit)

static bool tx_fits(const struct fi_tx_attr *tx_attr)
{
	return HAS_ONLY(tx_attr->caps, ALL_CAPS, FI_TYPE_CAPS) &&
	       HAS_ONLY(tx_attr->op_flags, OFI_TX_OP_FLAGS, FI_TYPE_OP_FLAGS) &&
	       HAS_ONLY(tx_attr->msg_order, ORDERS, FI_TYPE_MSG_ORDER) &&
	       HAS_ONLY(tx_attr->comp_order, 0, FI_TYPE_MSG_ORDER) &&
	       IS_WITHIN(tx_attr->inject_size, WEFT_INJECT_MAX) &&
	       IS_WITHIN(tx_attr->size, OFI_QUEUE_MAX) &&
	       IS_WITHIN(tx_attr->iov_limit, WEFT_IOV_MAX) && IS_WITHIN(tx_attr->rma_iov_limit, 1);
}

static bool rx_fits(const struct fi_rx_attr *rx_attr)
{
	return HAS_ONLY(rx_attr->caps, ALL_CAPS, FI_TYPE_CAPS) &&
	       HAS_ONLY(rx_attr->op_flags, OFI_RX_OP_FLAGS, FI_TYPE_OP_FLAGS) &&
	       HAS_ONLY(rx_attr->msg_order, ORDERS, FI_TYPE_MSG_ORDER) &&
	       HAS_ONLY(rx_attr->comp_order, 0, FI_TYPE_MSG_ORDER) &&
	       IS_WITHIN(rx_attr->size, OFI_QUEUE_MAX) &&
	       IS_WITHIN(rx_attr->iov_limit, WEFT_IOV_MAX);
}

static bool endpoint_fits(const struct fi_ep_attr *ep_attr)
{
	/* This also keeps ofi_rxm and ofi_rxd from layering themselves on top. */
	if (ep_attr->type != FI_EP_UNSPEC && ep_attr->type != FI_EP_RDM)
		return refuse("the only endpoint type is FI_EP_RDM\n");
	if (ep_attr->protocol != FI_PROTO_UNSPEC)
		return refuse("the protocol is weft's own, not number %u\n", ep_attr->protocol);
	return IS_WITHIN(ep_attr->max_msg_size, WEFT_MESSAGE_MAX) &&
	       IS_WITHIN(ep_attr->max_order_raw_size, WEFT_MESSAGE_MAX) &&
	       IS_WITHIN(ep_attr->max_order_war_size, WEFT_MESSAGE_MAX) &&
	       IS_WITHIN(ep_attr->max_order_waw_size, WEFT_MESSAGE_MAX) &&
	       IS_WITHIN(ep_attr->tx_ctx_cnt, 1) && IS_WITHIN(ep_attr->rx_ctx_cnt, 1) &&
	       IS_WITHIN(ep_attr->auth_key_size, 0);
}

static bool domain_fits(const struct fi_domain_attr *domain_attr)
{
	return is_ours("domain", domain_attr->name) &&
	       HAS_ONLY(domain_attr->caps, DOMAIN_CAPS, FI_TYPE_CAPS) &&
	       IS_WITHIN(domain_attr->mr_key_size, sizeof(uint64_t)) &&
	       IS_WITHIN(domain_attr->cq_data_size, sizeof(uint64_t)) &&
	       IS_WITHIN(domain_attr->max_ep_tx_ctx, 1) &&
	       IS_WITHIN(domain_attr->max_ep_rx_ctx, 1) &&
	       IS_WITHIN(domain_attr->max_ep_stx_ctx, 0) &&
	       IS_WITHIN(domain_attr->max_ep_srx_ctx, 0) &&
	       IS_WITHIN(domain_attr->mr_iov_limit, 1) && IS_WITHIN(domain_attr->auth_key_size, 0);
}

static bool address_fits(const char *what, const void *address, size_t size)
{
	return !address || size == WEFT_ADDRESS_SIZE ||
	       refuse("%s has %zu bytes, not %d\n", what, size, WEFT_ADDRESS_SIZE);
}

#define ASKED(hints, part) ((hints)->part ? (hints)->part : &(__typeof__(*(hints)->part)){0})

static uint64_t asked_caps(const struct fi_info *info)
{
	return info->caps | ASKED(info, tx_attr)->caps | ASKED(info, rx_attr)->caps;
}

static bool hmem_fits(const struct fi_info *info)
{
	const char *missing = asked_caps(info) & FI_HMEM ? ofi_cuda_missing() : NULL;

	return !missing || refuse("caps has FI_HMEM, and %s\n", missing);
}

bool ofi_info_fits(const struct fi_info *info)
{
	if (info->ep_attr && !endpoint_fits(info->ep_attr))
		return false;
	if (info->addr_format != FI_FORMAT_UNSPEC)
		return refuse(
			"addresses are weft's own, so addr_format must be FI_FORMAT_UNSPEC\n");
	return HAS_ONLY(info->caps, ALL_CAPS, FI_TYPE_CAPS) &&
	       address_fits("src_addr", info->src_addr, info->src_addrlen) &&
	       address_fits("dest_addr", info->dest_addr, info->dest_addrlen) &&
	       (!info->tx_attr || tx_fits(info->tx_attr)) &&
	       (!info->rx_attr || rx_fits(info->rx_attr)) &&
	       (!info->domain_attr || domain_fits(info->domain_attr)) &&
	       (!info->fabric_attr || is_ours("fabric", info->fabric_attr->name)) &&
	       hmem_fits(info);
}

static uint64_t offered_caps(uint64_t caps)
{
	/* FI_RMA_EVENT and FI_HMEM slow posts down, so they come only when asked for.
	 */
	if (!caps)
		return ALL_CAPS & ~(FI_RMA_EVENT | FI_HMEM);
	if (!(caps & PRIMARY_CAPS))
		caps |= PRIMARY_CAPS;
	if ((caps & (FI_MSG | FI_TAGGED)) && !(caps & MESSAGE_MODIFIERS))
		caps |= MESSAGE_MODIFIERS;
	if ((caps & (FI_RMA | FI_ATOMIC)) && !(caps & RMA_MODIFIERS))
		caps |= RMA_MODIFIERS;
	if (caps & FI_RECV)
		caps |= FI_SOURCE | (caps & FI_MSG ? FI_MULTI_RECV : 0);
	return caps | DOMAIN_CAPS;
}

static size_t at_least(size_t asked, size_t ours)
{
	return asked > ours ? asked : ours;
}

static void describe_sides(struct fi_info *info, const struct fi_tx_attr *tx,
			   const struct fi_rx_attr *rx)
{
	info->tx_attr->caps = info->caps & TX_CAPS;
	info->tx_attr->op_flags = tx->op_flags;
	info->tx_attr->msg_order = ORDERS;
	info->tx_attr->inject_size = WEFT_INJECT_MAX;
	info->tx_attr->size = at_least(tx->size, OFI_QUEUE_SIZE);
	info->tx_attr->iov_limit = WEFT_IOV_MAX;
	info->tx_attr->rma_iov_limit = 1;

	info->rx_attr->caps = info->caps & RX_CAPS;
	info->rx_attr->op_flags = rx->op_flags;
	info->rx_attr->msg_order = ORDERS;
	/* The queue takes more, but programs allocate buffers by this number. */
	info->rx_attr->size = at_least(rx->size, OFI_QUEUE_SIZE);
	info->rx_attr->iov_limit = WEFT_IOV_MAX;
}

static void describe_endpoint(struct fi_ep_attr *attr, const struct fi_ep_attr *asked)
{
	attr->type = FI_EP_RDM;
	attr->protocol_version = 1;
	attr->max_msg_size = WEFT_MESSAGE_MAX;
	attr->max_order_raw_size = WEFT_MESSAGE_MAX;
	attr->max_order_war_size = WEFT_MESSAGE_MAX;
	attr->max_order_waw_size = WEFT_MESSAGE_MAX;
	attr->mem_tag_format = asked->mem_tag_format ? asked->mem_tag_format : TAG_FORMAT;
	attr->tx_ctx_cnt = 1;
	attr->rx_ctx_cnt = 1;
}

static enum fi_progress default_progress(void)
{
	int automatic = 0;

	fi_param_get_bool(&ofi_provider, "auto_progress", &automatic);
	return automatic > 0 ? FI_PROGRESS_AUTO : FI_PROGRESS_MANUAL;
}

/*
 * No mode bit is needed. But a program that offers to take our keys may have none of its own, and
 * Intel MPI takes them only together with virtual addresses.
 */
static int offered_mr_mode(int asked)
{
	if (asked == OFI_MR_BASIC || asked == OFI_MR_SCALABLE)
		return asked;
	return asked & FI_MR_PROV_KEY ? asked & OFI_MR_MODES : 0;
}

/*
 * With FI_MR_HMEM, no post asks the driver. That suits an Open MPI without CUDA, which offers the
 * mode too. One with CUDA has loaded the driver, and its registration cache would crash on
 * MPI_Bsend() and on addresses that are used again.
 */
static int hmem_mr_mode(uint64_t caps, int asked)
{
	return (caps & FI_HMEM) && !ofi_cuda_was_loaded() ? asked & FI_MR_HMEM : 0;
}

static void describe_domain(struct fi_domain_attr *attr, const struct fi_domain_attr *asked)
{
	attr->domain = asked->domain;
	attr->threading = asked->threading ? asked->threading : FI_THREAD_SAFE;
	/* Control calls finish before they return. */
	attr->control_progress =
		asked->control_progress ? asked->control_progress : FI_PROGRESS_AUTO;
	attr->data_progress = asked->data_progress ? asked->data_progress : default_progress();
	attr->resource_mgmt = asked->resource_mgmt ? asked->resource_mgmt : FI_RM_ENABLED;
	attr->av_type = asked->av_type;
	attr->mr_mode = offered_mr_mode(asked->mr_mode);
	attr->mr_key_size = sizeof(uint64_t);
	attr->cq_data_size = sizeof(uint64_t);
	attr->cq_cnt = at_least(asked->cq_cnt, OBJECTS_MAX);
	attr->ep_cnt = at_least(asked->ep_cnt, OBJECTS_MAX);
	attr->cntr_cnt = at_least(asked->cntr_cnt, OBJECTS_MAX);
	attr->mr_cnt = at_least(asked->mr_cnt, REGIONS_MAX);
	attr->tx_ctx_cnt = attr->ep_cnt;
	attr->rx_ctx_cnt = attr->ep_cnt;
	attr->max_ep_tx_ctx = 1;
	attr->max_ep_rx_ctx = 1;
	attr->mr_iov_limit = 1;
	attr->caps = DOMAIN_CAPS;
}

/* From the node and service if @named, or else from the hint, which may be NULL. */
static int set_address(void **address, size_t *size, bool named, const char *node,
		       const char *service, uint64_t flags, const void *hint)
{
	if (!named && !hint)
		return 0;
	*address = malloc(WEFT_ADDRESS_SIZE);
	if (!*address)
		return -FI_ENOMEM;
	*size = WEFT_ADDRESS_SIZE;
	if (named)
		return ofi_name_make(node, service, flags, *address);
	memcpy(*address, hint, WEFT_ADDRESS_SIZE);
	return 0;
}

static int set_addresses(struct fi_info *info, const char *node, const char *service,
			 uint64_t flags, const struct fi_info *hints)
{
	bool source = (flags & FI_SOURCE) && (node || service);
	int err = set_address(&info->src_addr, &info->src_addrlen, source || !hints->src_addr,
			      source ? node : NULL, source ? service : NULL, flags | FI_SOURCE,
			      hints->src_addr);

	return err ? err
		   : set_address(&info->dest_addr, &info->dest_addrlen,
				 !source && (node || service), node, service, flags,
				 hints->dest_addr);
}

int ofi_getinfo(uint32_t version, const char *node, const char *service, uint64_t flags,
		const struct fi_info *hints, struct fi_info **out)
{
	static const struct fi_info no_hints;

	/* Intel MPI first lists the providers, with no hints and version 0.0. */
	if (!hints)
		hints = &no_hints;
	else if (!(version >= OFI_OLDEST_API || refuse("the oldest API version is 1.5\n")) ||
		 !ofi_info_fits(hints))
		return -FI_ENODATA;
	/* Its attributes have the sizes of the running libfabric, which may be above ours. */
	struct fi_info *info = fi_allocinfo();

	if (!info)
		return -FI_ENOMEM;
	info->caps = offered_caps(asked_caps(hints));
	describe_sides(info, ASKED(hints, tx_attr), ASKED(hints, rx_attr));
	describe_endpoint(info->ep_attr, ASKED(hints, ep_attr));
	describe_domain(info->domain_attr, ASKED(hints, domain_attr));
	info->domain_attr->mr_mode |= hmem_mr_mode(info->caps, ASKED(hints, domain_attr)->mr_mode);
	info->fabric_attr->fabric = ASKED(hints, fabric_attr)->fabric;
	info->fabric_attr->name = strdup(OFI_NAME);
	info->domain_attr->name = strdup(OFI_NAME);
	int err = info->fabric_attr->name && info->domain_attr->name
			  ? set_addresses(info, node, service, flags, hints)
			  : -FI_ENOMEM;

	if (err)
		fi_freeinfo(info);
	else
		*out = info;
	return err;
}
