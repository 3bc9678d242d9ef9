/* The kernel's part in registering memory: the host's, a dmabuf, or a GPU's by its pointer. */
#include <dlfcn.h>
#include <errno.h>
#include <fcntl.h>
#include <link.h>
#include <rdma/ib_user_ioctl_verbs.h>
#include <rdma/ib_user_verbs.h>
#include <string.h>
#include <unistd.h>

#include "preload.h"

#define CUDA_DRIVER "libcuda.so.1"
#define OBJECT_MR 7
#define METHOD_REGISTER_DMABUF 4

enum dmabuf_attribute {
	DMABUF_HANDLE,
	DMABUF_PD,
	DMABUF_OFFSET,
	DMABUF_LENGTH,
	DMABUF_IOVA,
	DMABUF_FD,
	DMABUF_ACCESS,
	DMABUF_LKEY,
	DMABUF_RKEY,
	DMABUF_ATTRIBUTES,
};

static struct ib_uverbs_cmd_hdr *header_of(struct request *request)
{
	return (void *)request->command.bytes;
}

static struct ib_uverbs_reg_mr *body_of(struct request *request)
{
	return (void *)(header_of(request) + 1);
}

static int is_cuda_driver(struct dl_phdr_info *library, size_t size __attribute__((unused)),
			  void *unused __attribute__((unused)))
{
	return !!strstr(library->dlpi_name, "libcuda.so");
}

/* Only the stand-in CUDA driver has such descriptors. Gives -1 for any other memory. */
static int open_peer_memory(uint64_t start, uint64_t length)
{
	int (*open_range)(const void *start, size_t length);
	void *driver, *symbol;
	int fd;

	/* dlopen() would search the disk for a library that is not loaded. */
	if (!dl_iterate_phdr(is_cuda_driver, NULL) ||
	    !(driver = dlopen(CUDA_DRIVER, RTLD_LAZY | RTLD_NOLOAD)))
		return -1;
	symbol = dlsym(driver, "standin_peer_memory");
	memcpy(&open_range, &symbol, sizeof(symbol));
	fd = symbol ? open_range(pointer_to(start), length) : -1;
	dlclose(driver);
	return fd;
}

/* The device answers first, so that no page of a request that it refuses is touched. */
static int register_host_memory(struct node *node, struct request *request)
{
	struct ib_uverbs_reg_mr *wanted = body_of(request);
	const struct ib_uverbs_reg_mr_resp *made = pointer_to(wanted->response);
	int err;

	request->command.memlock_limit = memlock_limit();
	err = node_forward(node, request, -1);
	if (err)
		return err;
	err = pin_pages(wanted->start, wanted->length,
			wanted->access_flags & IB_UVERBS_ACCESS_LOCAL_WRITE);
	if (err) {
		header_of(request)->command = IB_USER_VERBS_CMD_DEREG_MR;
		header_of(request)->out_words = 0;
		memcpy(wanted, &made->mr_handle, sizeof(made->mr_handle));
		node_forward(node, request, -1);
	}
	return err;
}

int register_memory(struct node *node, struct request *request)
{
	int fd = open_peer_memory(body_of(request)->start, body_of(request)->length), err;

	if (fd < 0)
		return register_host_memory(node, request);
	request->command.memory = MEMORY_PEER;
	err = node_forward(node, request, fd);
	close(fd);
	return err;
}

/* The device process knows one command for every registration: that of write(). */
static int register_dmabuf(struct node *node, struct ib_uverbs_attr *const *attributes,
			   struct ib_uverbs_reg_mr_resp *made)
{
	int fd = (int)attributes[DMABUF_FD]->data;
	struct request request;

	memset(&request, 0, sizeof(request));
	request.kind = REQUEST_COMMAND;
	request.command.memory = MEMORY_DMABUF;
	request.command.size = sizeof(*header_of(&request)) + sizeof(*body_of(&request));
	header_of(&request)->command = IB_USER_VERBS_CMD_REG_MR;
	header_of(&request)->out_words = sizeof(*made) / 4;
	*body_of(&request) = (struct ib_uverbs_reg_mr){
		.response = (uintptr_t)made,
		.start = attributes[DMABUF_OFFSET]->data,
		.length = attributes[DMABUF_LENGTH]->data,
		.hca_va = attributes[DMABUF_IOVA]->data,
		.pd_handle = (uint32_t)attributes[DMABUF_PD]->data,
		.access_flags = (uint32_t)attributes[DMABUF_ACCESS]->data,
	};
	return fcntl(fd, F_GETFD) < 0 ? -EBADF : node_forward(node, &request, fd);
}

static void put_key(struct ib_uverbs_attr *attribute, uint32_t key)
{
	memcpy(pointer_to(attribute->data), &key, sizeof(key));
	attribute->flags |= UVERBS_ATTR_F_VALID_OUTPUT;
}

int answer_ioctl(struct node *node, struct ib_uverbs_ioctl_hdr *header)
{
	struct ib_uverbs_attr *attributes[DMABUF_ATTRIBUTES] = {0};
	struct ib_uverbs_reg_mr_resp made = {0};
	int err;

	/* This sends libibverbs to write() for everything else. */
	if (header->object_id != OBJECT_MR || header->method_id != METHOD_REGISTER_DMABUF)
		return -EPROTONOSUPPORT;
	for (int i = 0; i < header->num_attrs; i++)
		if (header->attrs[i].attr_id < DMABUF_ATTRIBUTES)
			attributes[header->attrs[i].attr_id] = &header->attrs[i];
	for (int id = 0; id < DMABUF_ATTRIBUTES; id++)
		if (!attributes[id])
			return -EINVAL;
	err = register_dmabuf(node, attributes, &made);
	if (err)
		return err;
	attributes[DMABUF_HANDLE]->data = made.mr_handle;
	put_key(attributes[DMABUF_LKEY], made.lkey);
	put_key(attributes[DMABUF_RKEY], made.rkey);
	return 0;
}
