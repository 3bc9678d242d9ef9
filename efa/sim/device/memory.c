/* Protection domains and registrations. */
#include <sys/stat.h>
#include <unistd.h>

#include "device.h"

/*
 * A key is the registration's number, then five bits that change when the number comes round
 * again, then a bit that tells an rkey from an lkey. No key is 0.
 */
#define KEY_LAPS 31
#define KEY_REMOTE (UINT32_C(1) << 23)
#define GPU_PAGE (UINT64_C(64) << 10)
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

static uint64_t pages_in(const struct mr *mr, uint64_t page)
{
	return howmany(mr->start % page + mr->length, page);
}

static int find_host_pages(const struct command *command, struct mr *wanted)
{
	uint64_t page = whole_pages(1), limit = command->request->memlock_limit;

	wanted->pages = pages_in(wanted, page);
	if (!limit)
		return -EPERM;
	return process_pinned_pages(command->context->pid) + wanted->pages > limit / page ? -ENOMEM
											  : 0;
}

static int find_gpu_pages(const struct command *command, struct mr *wanted)
{
	bool is_dmabuf = command->request->memory == MEMORY_DMABUF;
	uint64_t offset = is_dmabuf ? wanted->start : 0, room;
	int file = *command->descriptor;
	struct stat status;
	off_t position;

	if (!settings_have(&command->context->settings,
			   is_dmabuf ? FEATURE_DMABUF : FEATURE_PEER_MEMORY))
		return is_dmabuf ? -EOPNOTSUPP : -EFAULT;
	/* The device process had no descriptor left for it. */
	if (file < 0)
		return -ENOMEM;
	position = lseek(file, 0, SEEK_CUR);
	if (position < 0 || fstat(file, &status) || !S_ISREG(status.st_mode) ||
	    position > status.st_size)
		return -EINVAL;
	room = (uint64_t)(status.st_size - position);
	if (offset > room || wanted->length > room - offset)
		return -EINVAL;
	wanted->start = (uint64_t)position + offset;
	wanted->pages = pages_in(wanted, GPU_PAGE);
	wanted->gpu_file = file;
	wanted->gpu_inode = status.st_ino;
	return 0;
}

/* Completes @wanted, if the device can hold it. */
static int admit(const struct command *command, struct mr *wanted)
{
	const struct settings *settings = &command->context->settings;
	const struct device *device = command->context->device;
	int err = check_access(settings, wanted->access);
	uint64_t page = whole_pages(1);

	if (err)
		return err;
	if (!wanted->pd || !wanted->length || wanted->length > settings->max_mr_size ||
	    wanted->start % page != wanted->device_address % page)
		return -EINVAL;
	err = command->request->memory == MEMORY_HOST ? find_host_pages(command, wanted)
						      : find_gpu_pages(command, wanted);
	if (err)
		return err;
	if (wanted->access & IBV_ACCESS_REMOTE_WRITE && wanted->pages > settings->max_mr_pages)
		return -EINVAL;
	if (device->population[KIND_MR] >= settings->max_mr ||
	    device->pages + wanted->pages > settings->max_pages)
		return -ENOMEM;
	return 0;
}

static void count_registration(const struct mr *mr, enum memory memory)
{
	uint64_t *counts = mr->object.context->device->counts;

	counts[COUNT_REGISTRATIONS]++;
	counts[COUNT_DMABUF_REGISTRATIONS] += memory == MEMORY_DMABUF;
	counts[COUNT_PEER_REGISTRATIONS] += memory == MEMORY_PEER;
	counts[COUNT_LIVE_REGISTRATIONS]++;
	counts[COUNT_LARGEST_REGISTRATION] = MAX(counts[COUNT_LARGEST_REGISTRATION], mr->length);
}

int mr_create(struct command *command)
{
	const struct ib_uverbs_reg_mr *in = command->in;
	struct ib_uverbs_reg_mr_resp *out = command->out;
	struct context *context = command->context;
	struct device *device = context->device;
	struct mr *mr, wanted = {
			       .pd = object_find(context, KIND_PD, in->pd_handle),
			       .start = in->start,
			       .length = in->length,
			       .device_address = in->hca_va,
			       .access = in->access_flags,
			       .gpu_file = -1,
		       };
	uint32_t expected = device->mrs.next, number;
	int err = admit(command, &wanted);

	if (err)
		return err;
	mr = object_new(context, KIND_MR, sizeof(*mr));
	wanted.object = mr->object;
	*mr = wanted;
	number = (uint32_t)number_take(&device->mrs, MRS_MAX, mr);
	device->key_laps += number < expected;
	mr->lkey = number + (1 + device->key_laps % KEY_LAPS) * MRS_MAX;
	mr->pd->object.users++;
	device->population[KIND_MR]++;
	device->pages += mr->pages;
	if (mr->gpu_file < 0)
		context->pinned_pages += mr->pages;
	else
		*command->descriptor = -1;
	count_registration(mr, command->request->memory);
	command->duration = timing_registration(mr);
	out->mr_handle = mr->object.handle;
	out->lkey = mr->lkey;
	out->rkey = mr->lkey | KEY_REMOTE;
	return 0;
}

int mr_destroy(struct command *command)
{
	const struct ib_uverbs_dereg_mr *in = command->in;
	const struct mr *mr = object_find(command->context, KIND_MR, in->mr_handle);

	if (mr)
		command->duration = timing_deregistration(mr);
	return object_destroy(command->context, KIND_MR, in->mr_handle);
}

void mr_release(struct object *object)
{
	struct device *device = object->context->device;
	struct mr *mr = (struct mr *)object;

	if (mr->gpu_file < 0) {
		object->context->pinned_pages -= mr->pages;
	} else {
		dma_flush(device);
		close(mr->gpu_file);
	}
	device->mrs.owners[mr->lkey % MRS_MAX] = NULL;
	device->population[KIND_MR]--;
	device->counts[COUNT_LIVE_REGISTRATIONS]--;
	device->pages -= mr->pages;
	mr->pd->object.users--;
}

bool mr_translate(const struct pd *pd, const struct buffer *buffer, uint32_t access,
		  struct place *place)
{
	const struct mr *mr = number_owner(&pd->object.context->device->mrs, buffer->key % MRS_MAX);
	uint64_t offset;

	if (!mr || mr->pd != pd || (mr->access & access) != access)
		return false;
	if (access & ACCESS_REMOTE ? buffer->key != (mr->lkey | KEY_REMOTE)
				   : (buffer->key & KEY_MASK) != mr->lkey)
		return false;
	offset = buffer->address - mr->device_address;
	*place = (struct place){mr, mr->start + offset};
	return offset <= mr->length && buffer->length <= mr->length - offset;
}
