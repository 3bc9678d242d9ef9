/* Completion queues and their channels. */
#include <fcntl.h>
#include <poll.h>
#include <stdio.h>
#include <unistd.h>

#include "device.h"

/* As many as a pipe holds. */
#define UNREAD_EVENTS_MAX 8192
/* Not 0, as on hardware: rdma-core before 56 then fails to unmap the page. */
#define DOORBELL_OFFSET 64

static LIST_HEAD(, cq) notifying;

static void channel_free(struct channel *channel)
{
	close(channel->pipe);
	free(channel);
}

/* No command destroys a channel: the program just closes its end. */
static void channels_prune(struct context *context)
{
	struct channel **place = &SLIST_FIRST(&context->channels), *channel;

	while ((channel = *place)) {
		struct pollfd end = {channel->pipe};

		if (!channel->users && poll(&end, 1, 0) == 1) {
			*place = SLIST_NEXT(channel, link);
			channel_free(channel);
		} else {
			place = &SLIST_NEXT(channel, link);
		}
	}
}

int channel_create(struct command *command)
{
	struct ib_uverbs_create_comp_channel_resp *out = command->out;
	struct channel *channel;

	channels_prune(command->context);
	if (fcntl(*command->descriptor, F_SETFL, O_NONBLOCK))
		return -EMFILE;
	channel = must_have(calloc(1, sizeof(*channel)));
	channel->number = command->request->descriptor;
	channel->pipe = *command->descriptor;
	*command->descriptor = -1;
	SLIST_INSERT_HEAD(&command->context->channels, channel, link);
	out->fd = (uint32_t)channel->number;
	return 0;
}

void channels_close(struct context *context)
{
	struct channel *channel;

	while ((channel = SLIST_FIRST(&context->channels))) {
		SLIST_REMOVE_HEAD(&context->channels, link);
		channel_free(channel);
	}
}

static struct channel *channel_numbered(const struct context *context, int number)
{
	struct channel *channel;

	SLIST_FOREACH (channel, &context->channels, link)
		if (channel->number == number)
			return channel;
	return NULL;
}

static int check_request(const struct settings *settings, uint32_t depth,
			 const struct cq_request *efa_in)
{
	if (!depth || !powerof2(depth) || depth > settings->max_cqe || efa_in->sub_cqs != 1)
		return -EINVAL;
	if (efa_in->entry_size != sizeof(struct cqe) &&
	    (efa_in->entry_size != SHORT_CQE_SIZE || efa_in->flags & CQ_WITH_SGID))
		return -EINVAL;
	if ((efa_in->flags & CQ_WITH_CHANNEL && !settings_have(settings, FEATURE_CHANNEL)) ||
	    (efa_in->flags & CQ_WITH_SGID && !settings_have(settings, FEATURE_SGID)))
		return -EOPNOTSUPP;
	return 0;
}

int cq_create(struct command *command)
{
	const struct ib_uverbs_create_cq *in = command->in;
	const struct cq_request *efa_in = command->efa_in;
	struct ib_uverbs_create_cq_resp *out = command->out;
	struct context *context = command->context;
	struct channel *channel = channel_numbered(context, in->comp_channel);
	int err = check_request(&context->settings, in->cqe, efa_in);
	uint64_t page = whole_pages(1);
	struct area area;
	struct cq *cq;

	if (err)
		return err;
	if (in->comp_vector || (in->comp_channel >= 0 && !channel))
		return -EINVAL;
	if (context->device->population[KIND_CQ] >= context->settings.max_cq ||
	    area_map(context, &area, (uint64_t)in->cqe * efa_in->entry_size))
		return -ENOMEM;
	context->device->population[KIND_CQ]++;
	cq = object_new(context, KIND_CQ, sizeof(*cq));
	cq->area = area;
	cq->ring = area.bytes + page;
	cq->depth = in->cqe;
	cq->entry_size = efa_in->entry_size;
	cq->has_sgid = efa_in->flags & CQ_WITH_SGID;
	cq->user_handle = in->user_handle;
	cq->channel = channel;
	if (channel) {
		channel->users++;
		LIST_INSERT_HEAD(&notifying, cq, link);
	}
	out->cq_handle = cq->object.handle;
	out->cqe = cq->depth;
	/* A doorbell even with no channel: it is the only sign of what has been consumed. */
	*(struct cq_reply *)command->efa_out = (struct cq_reply){
		.mask = CQ_HAS_DOORBELL,
		.ring_key = area.key + page,
		.ring_size = area.size - page,
		.number = (uint16_t)cq->object.handle,
		.doorbell_offset = DOORBELL_OFFSET,
		.doorbell_key = area.key,
	};
	return 0;
}

static bool post_event(const struct channel *channel, uint64_t user_handle)
{
	return write(channel->pipe, &user_handle, sizeof(user_handle)) > 0;
}

/* Takes the CQ's unread events back out of its channel, and returns how many there were. */
static uint32_t withdraw_events(const struct cq *cq)
{
	static uint64_t unread[UNREAD_EVENTS_MAX];
	uint32_t withdrawn = 0;
	char path[32];
	ssize_t size;
	int end;

	snprintf(path, sizeof(path), "/proc/self/fd/%d", cq->channel->pipe);
	end = open(path, O_RDONLY | O_NONBLOCK | O_CLOEXEC);
	if (end < 0)
		return 0;
	size = read(end, unread, sizeof(unread));
	for (ssize_t i = 0; i < size / (ssize_t)sizeof(*unread); i++) {
		if (unread[i] == cq->user_handle)
			withdrawn++;
		else
			post_event(cq->channel, unread[i]);
	}
	close(end);
	return withdrawn;
}

int cq_destroy(struct command *command)
{
	const struct ib_uverbs_destroy_cq *in = command->in;
	struct ib_uverbs_destroy_cq_resp *out = command->out;
	struct cq *cq = object_find(command->context, KIND_CQ, in->cq_handle);

	if (cq && !cq->object.users && cq->events)
		out->comp_events_reported = cq->events - withdraw_events(cq);
	return object_destroy(command->context, KIND_CQ, in->cq_handle);
}

void cq_release(struct object *object)
{
	struct cq *cq = (struct cq *)object;

	if (cq->channel) {
		cq->channel->users--;
		LIST_REMOVE(cq, link);
	}
	area_unmap(object->context, &cq->area);
	object->context->device->population[KIND_CQ]--;
}

/* Latches an arming, which the program's next successful poll would overwrite. */
static uint16_t read_doorbell(struct cq *cq)
{
	_Atomic uint32_t *doorbell = (_Atomic uint32_t *)(cq->area.bytes + DOORBELL_OFFSET);
	uint32_t word = atomic_load_explicit(doorbell, memory_order_acquire);

	if (word & CQ_DOORBELL_ARMED && CQ_DOORBELL_EVENT(word) == cq->events % 4) {
		cq->is_armed = true;
		cq->consumed_when_armed = (uint16_t)word;
	}
	return (uint16_t)word;
}

void cq_push(struct cq *cq, struct cqe *cqe)
{
	uint8_t *slot = cq->ring + (size_t)(cq->produced % cq->depth) * cq->entry_size;
	uint16_t unconsumed = (uint16_t)(cq->produced - read_doorbell(cq));
	const size_t flags = offsetof(struct cqe, flags);

	cq->has_had_unsolicited |= !!(cqe->flags & CQE_UNSOLICITED);
	/* The doorbell lags during a poll, so it is not held against a CQ that cannot overrun. */
	if (unconsumed >= cq->depth && (cq->demand > cq->depth || cq->has_had_unsolicited))
		context_break(cq->object.context,
			      "CQ overrun: all %u entries are unpolled, and QP %u has another",
			      cq->depth, cqe->qpn);
	if (cq->object.context->is_broken)
		return;
	if (cq->produced++ / cq->depth % 2 == 0)
		cqe->flags |= CQE_PHASE;
	memcpy(slot, cqe, flags);
	memcpy(slot + flags + 1, (uint8_t *)cqe + flags + 1, cq->entry_size - flags - 1);
	/* Pairs with libefa's barrier after it sees the phase: the entry and the data are there. */
	atomic_store_explicit((_Atomic uint8_t *)slot + flags, cqe->flags, memory_order_release);
}

void cqs_notify(void)
{
	struct cq *cq;

	LIST_FOREACH (cq, &notifying, link) {
		read_doorbell(cq);
		if (cq->is_armed && cq->consumed_when_armed != (uint16_t)cq->produced &&
		    post_event(cq->channel, cq->user_handle)) {
			cq->is_armed = false;
			cq->events++;
			tally(cq->object.context, COUNT_EVENTS, 1);
		}
	}
}
