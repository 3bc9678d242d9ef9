/* Protection domains, registrations, and the device's way into a process's memory. */
#include <unistd.h>

#include "device.h"

/*
 * A key is the registration's number, then five bits that change when the number comes round
 * again, then a bit that tells an rkey from an lkey. No key is 0.
 */
#define KEY_LAPS 31
#define KEY_REMOTE (UINT32_C(1) << 23)
#define ACCESS_REMOTE (IBV_ACCESS_REMOTE_READ | IBV_ACCESS_REMOTE_WRITE)

int pd_create(struct command *command)
{
	struct context *context = command->context;
	struct ib_uverbs_alloc_pd_resp *out = command->out;
	struct number_reply *efa_out = command->efa_out;
	struct pd *pd;

	if (context->device->population[KIND_PD] >= context->settings.max_pd)
		return -ENOMEM;
	context->device->population[KIND_PD]++;
	pd = object_new(context, KIND_PD, sizeof(*pd));
	out->pd_handle = pd->object.handle;
	efa_out->number = (uint16_t)pd->object.handle;
	return 0;
}

void pd_release(struct object *object)
{
	object->context->device->population[KIND_PD]--;
}

static int check_access(const struct settings *settings, uint32_t access)
{
	uint32_t allowed = IBV_ACCESS_LOCAL_WRITE | IB_UVERBS_ACCESS_OPTIONAL_RANGE;

	if (access & (IBV_ACCESS_REMOTE_WRITE | IBV_ACCESS_REMOTE_ATOMIC) &&
	    !(access & IBV_ACCESS_LOCAL_WRITE))
		return -EINVAL;
	if (settings_have(settings, FEATURE_READ))
		allowed |= IBV_ACCESS_REMOTE_READ;
	if (settings_have(settings, FEATURE_WRITE))
		allowed |= IBV_ACCESS_REMOTE_WRITE;
	return access & ~allowed ? -EOPNOTSUPP : 0;
}

int mr_create(struct command *command)
{
	const struct ib_uverbs_reg_mr *in = command->in;
	struct ib_uverbs_reg_mr_resp *out = command->out;
	struct context *context = command->context;
	struct device *device = context->device;
	struct pd *pd = object_find(context, KIND_PD, in->pd_handle);
	uint64_t page = whole_pages(1), pages = whole_pages(in->start % page + in->length) / page;
	uint32_t expected = device->mrs.next, number;
	int err = check_access(&context->settings, in->access_flags);
	struct mr *mr;

	if (err)
		return err;
	if (!pd || !in->length || in->length > context->settings.max_mr_size ||
	    in->start % page != in->hca_va % page)
		return -EINVAL;
	if (in->access_flags & IBV_ACCESS_REMOTE_WRITE && pages > context->settings.max_mr_pages)
		return -EINVAL;
	if (!command->request->memlock_limit)
		return -EPERM;
	if (device->population[KIND_MR] >= context->settings.max_mr ||
	    device->pages + pages > context->settings.max_pages ||
	    process_pinned_pages(context->pid) + pages > command->request->memlock_limit / page)
		return -ENOMEM;
	mr = object_new(context, KIND_MR, sizeof(*mr));
	number = (uint32_t)number_take(&device->mrs, MRS_MAX, mr);
	device->key_laps += number < expected;
	mr->lkey = number + (1 + device->key_laps % KEY_LAPS) * MRS_MAX;
	mr->pd = pd;
	mr->start = in->start;
	mr->length = in->length;
	mr->device_address = in->hca_va;
	mr->pages = pages;
	mr->access = in->access_flags;
	pd->object.users++;
	device->population[KIND_MR]++;
	context->pinned_pages += pages;
	device->pages += pages;
	tally(context, COUNT_REGISTRATIONS, 1);
	tally(context, COUNT_LIVE_REGISTRATIONS, 1);
	device->counts[COUNT_LARGEST_REGISTRATION] =
		MAX(device->counts[COUNT_LARGEST_REGISTRATION], mr->length);
	out->mr_handle = mr->object.handle;
	out->lkey = mr->lkey;
	out->rkey = mr->lkey | KEY_REMOTE;
	return 0;
}

void mr_release(struct object *object)
{
	struct device *device = object->context->device;
	struct mr *mr = (struct mr *)object;

	device->mrs.owners[mr->lkey % MRS_MAX] = NULL;
	device->population[KIND_MR]--;
	device->counts[COUNT_LIVE_REGISTRATIONS]--;
	device->pages -= mr->pages;
	object->context->pinned_pages -= mr->pages;
	mr->pd->object.users--;
}

bool mr_translate(const struct pd *pd, const struct buffer *buffer, uint32_t access,
		  uint64_t *address)
{
	const struct mr *mr = number_owner(&pd->object.context->device->mrs, buffer->key % MRS_MAX);
	uint64_t offset;

	if (!mr || mr->pd != pd || (mr->access & access) != access)
		return false;
	if (access & ACCESS_REMOTE ? buffer->key != (mr->lkey | KEY_REMOTE)
				   : (buffer->key & KEY_MASK) != mr->lkey)
		return false;
	offset = buffer->address - mr->device_address;
	*address = mr->start + offset;
	return offset <= mr->length && buffer->length <= mr->length - offset;
}

static int outcome(ssize_t moved, size_t size)
{
	if ((size_t)moved == size)
		return 0;
	return moved ? -EFAULT : -ESRCH;
}

int memory_read(const struct context *context, uint64_t address, void *bytes, size_t size)
{
	return size ? outcome(pread(context->memory, bytes, size, (off_t)address), size) : 0;
}

int memory_write(const struct context *context, uint64_t address, const void *bytes, size_t size)
{
	return size ? outcome(pwrite(context->memory, bytes, size, (off_t)address), size) : 0;
}
