/* What a device says about itself. */
#include <unistd.h>

#include "device.h"

#define SQ_DEPTH_MIN 32
#define PHYSICAL_LINK_UP 5
#define WIDTH_4X 2
#define WIDTH_8X 4
#define SPEED_25_GBPS 32
#define SPEED_50_GBPS 64

uint32_t inline_max(const struct settings *settings)
{
	return settings_have(settings, FEATURE_WIDE_WQE) ? WIDE_INLINE_MAX : NARROW_INLINE_MAX;
}

/* Low enough for a queue of wide entries, which has half the depth. */
uint32_t sq_depth_min(const struct settings *settings)
{
	if (settings->max_sq / 2 >= SQ_DEPTH_MIN)
		return SQ_DEPTH_MIN;
	return settings->max_sq > 2 ? (uint32_t)settings->max_sq / 2 : 2;
}

int get_context(struct command *command)
{
	const struct settings *settings = &command->context->settings;
	struct ib_uverbs_get_context_resp *out = command->out;

	out->async_fd = (uint32_t)command->request->descriptor;
	out->num_comp_vectors = 1;
	*(struct context_reply *)command->efa_out = (struct context_reply){
		.answers = CONTEXT_ANSWERS_QUERY_AND_AH,
		.sub_cqs = 1,
		.narrow_inline_max = NARROW_INLINE_MAX,
		.sq_bytes_max = (uint32_t)settings->max_sq * NARROW_WQE_SIZE,
		.batch_max = BATCH_MAX,
		.sq_depth_min = (uint16_t)sq_depth_min(settings),
		.inline_max = (uint16_t)inline_max(settings),
	};
	return context_allocate(command->context);
}

static uint32_t capabilities(const struct settings *settings)
{
	static const enum feature by_bit[] = {
		[0] = FEATURE_READ,    [1] = FEATURE_RNR_RETRY, [2] = FEATURE_CHANNEL,
		[3] = FEATURE_SGID,    [5] = FEATURE_WRITE,     [6] = FEATURE_UNSOLICITED,
		[9] = FEATURE_WIDE_ID,
	};
	uint32_t bits = 0;

	for (size_t bit = 0; bit < COUNT(by_bit); bit++)
		bits |= (uint32_t)settings_have(settings, by_bit[bit]) << bit;
	return bits;
}

int query_device(struct command *command)
{
	const struct settings *settings = &command->context->settings;
	const struct device *device = command->context->device;
	struct ib_uverbs_query_device_resp *out = command->out;
	bool has_rdma = settings_have(settings, FEATURE_READ);

	*out = (struct ib_uverbs_query_device_resp){
		.max_mr_size = settings->max_mr_size,
		.page_size_cap = (uint32_t)-getpagesize(),
		.vendor_id = AMAZON,
		.vendor_part_id = (uint32_t)settings->part_id,
		.hw_ver = (uint32_t)settings->part_id,
		.max_qp = (uint32_t)settings->max_qp,
		.max_qp_wr = (uint32_t)MIN(settings->max_sq, settings->max_rq),
		.max_sge = SEND_SGES_MAX,
		.max_sge_rd = has_rdma,
		.max_cq = (uint32_t)settings->max_cq,
		.max_cqe = (uint32_t)settings->max_cqe,
		.max_mr = (uint32_t)settings->max_mr,
		.max_pd = (uint32_t)settings->max_pd,
		.max_ah = (uint32_t)settings->max_ah,
		.max_pkeys = 1,
		.phys_port_cnt = 1,
	};
	guid_of(settings, device->index, (uint8_t *)&out->node_guid);
	*(struct device_reply *)command->efa_out = (struct device_reply){
		.sq_depth_max = (uint32_t)settings->max_sq,
		.rq_depth_max = (uint32_t)settings->max_rq,
		.send_sges_max = SEND_SGES_MAX,
		.receive_sges_max = RECEIVE_SGES_MAX,
		.rdma_max = has_rdma ? (uint32_t)settings->max_rdma : 0,
		.capabilities = capabilities(settings),
	};
	return 0;
}

int query_device_extended(struct command *command)
{
	struct ib_uverbs_ex_query_device_resp *out = command->out;

	out->response_length = (uint32_t)MIN(command->out_size, sizeof(*out));
	return query_device(command);
}

int query_port(struct command *command)
{
	const struct ib_uverbs_query_port *in = command->in;
	uint32_t gbps = instance_of(&command->context->settings)->gbps;

	if (in->port_num != 1)
		return -EINVAL;
	*(struct ib_uverbs_query_port_resp *)command->out = (struct ib_uverbs_query_port_resp){
		.max_msg_sz = (uint32_t)command->context->settings.max_message,
		.gid_tbl_len = 1,
		.pkey_tbl_len = 1,
		.state = IBV_PORT_ACTIVE,
		.max_mtu = IBV_MTU_4096,
		.active_mtu = IBV_MTU_4096,
		.lmc = 1,
		.max_vl_num = 1,
		.active_width = gbps > 200 ? WIDTH_8X : WIDTH_4X,
		.active_speed = gbps > 100 ? SPEED_50_GBPS : SPEED_25_GBPS,
		.phys_state = PHYSICAL_LINK_UP,
	};
	return 0;
}
