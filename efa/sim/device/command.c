/* Unpacks the commands that libibverbs writes to a device node, and packs their replies. */
#include "device.h"

#define CORE(name) sizeof(struct ib_uverbs_##name)
#define EXTENDED_QUERY_DEVICE (IB_USER_VERBS_CMD_FLAG_EXTENDED | IB_USER_VERBS_EX_CMD_QUERY_DEVICE)

static const struct handler {
	uint32_t number;
	int (*run)(struct command *command); /* NULL to destroy the object of @kind */
	size_t in_size, out_size;            /* of the core parts; EFA's follow */
	enum kind kind;
} handlers[] = {
	{IB_USER_VERBS_CMD_GET_CONTEXT, get_context, CORE(get_context), CORE(get_context_resp)},
	{IB_USER_VERBS_CMD_QUERY_DEVICE, query_device, CORE(query_device), CORE(query_device_resp)},
	{EXTENDED_QUERY_DEVICE, query_device_extended},
	{IB_USER_VERBS_CMD_QUERY_PORT, query_port, CORE(query_port), CORE(query_port_resp)},
	{IB_USER_VERBS_CMD_ALLOC_PD, pd_create, CORE(alloc_pd), CORE(alloc_pd_resp)},
	{IB_USER_VERBS_CMD_DEALLOC_PD, .kind = KIND_PD},
	{IB_USER_VERBS_CMD_CREATE_AH, ah_create, CORE(create_ah), CORE(create_ah_resp)},
	{IB_USER_VERBS_CMD_DESTROY_AH, .kind = KIND_AH},
	{IB_USER_VERBS_CMD_REG_MR, mr_create, CORE(reg_mr), CORE(reg_mr_resp)},
	{IB_USER_VERBS_CMD_DEREG_MR, mr_destroy, CORE(dereg_mr)},
	{IB_USER_VERBS_CMD_CREATE_COMP_CHANNEL, channel_create, CORE(create_comp_channel),
	 CORE(create_comp_channel_resp)},
	{IB_USER_VERBS_CMD_CREATE_CQ, cq_create, CORE(create_cq), CORE(create_cq_resp)},
	{IB_USER_VERBS_CMD_DESTROY_CQ, cq_destroy, CORE(destroy_cq), CORE(destroy_cq_resp)},
	{IB_USER_VERBS_CMD_CREATE_QP, qp_create, CORE(create_qp), CORE(create_qp_resp)},
	{IB_USER_VERBS_CMD_QUERY_QP, qp_query, CORE(query_qp), CORE(query_qp_resp)},
	{IB_USER_VERBS_CMD_MODIFY_QP, qp_modify, CORE(modify_qp)},
	{IB_USER_VERBS_CMD_DESTROY_QP, qp_destroy, CORE(destroy_qp), CORE(destroy_qp_resp)},
};

static const struct handler *handler_of(uint32_t number)
{
	for (size_t i = 0; i < COUNT(handlers); i++)
		if (handlers[i].number == number)
			return &handlers[i];
	return NULL;
}

int command_run(struct context *context, const struct command_request *request, int *descriptor,
		struct reply *reply)
{
	_Alignas(uint64_t) uint8_t out[COMMAND_MAX] = {0}, efa_out[COMMAND_MAX] = {0};
	const struct ib_uverbs_cmd_hdr *header = (const void *)request->bytes;
	const struct ib_uverbs_ex_cmd_hdr *extension = (const void *)(header + 1);
	const struct handler *handler = handler_of(header->command);
	const uint8_t *in = (const void *)(header + 1);
	struct command command = {context, request, descriptor, in, out, .efa_out = efa_out};
	size_t size = header->out_words * 4UL;
	int err;

	if (!handler)
		return -EOPNOTSUPP;
	if (!handler->run)
		return object_destroy(context, handler->kind, *(const uint32_t *)in);
	command.efa_in = in + handler->in_size;
	command.out_size = handler->out_size;
	if (header->command & IB_USER_VERBS_CMD_FLAG_EXTENDED) {
		command.out_size = header->out_words * 8UL;
		size = command.out_size + extension->provider_out_words * 8UL;
	}
	if (request->size < sizeof(*header) + handler->in_size || size > COMMAND_MAX)
		return -EINVAL;
	if (size < command.out_size)
		return -ENOSPC;
	err = handler->run(&command);
	if (err)
		return err;
	/* Both forms of command begin with the reply's address. */
	reply->address = extension->response;
	reply->duration = command.duration;
	reply->size = (uint32_t)size;
	memcpy(reply->bytes, out, command.out_size);
	memcpy(reply->bytes + command.out_size, efa_out, size - command.out_size);
	return 0;
}
