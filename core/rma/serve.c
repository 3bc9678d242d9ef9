/*
 * The path by messages, at the target. Whatever a request needs is allocated before it takes
 * effect, so that one which finds no memory can be handed in again.
 */
#include "core/bundle.h"
#include "core/rendezvous.h"
#include "core/rma/rma.h"

/* A request that has been checked, and the reply to it. */
struct task {
	struct weft_peer *peer;
	struct weft_request request;
	uint64_t key, address, imm;
	char *data;
	struct weft_reply reply;
	struct iovec chunk; /* What a read's frame points to. */
	struct weft_frame frame;
	struct weft_region *region;
	char *at; /* The chunk's place in the region. */
	bool failed;
	bool revoked;
};

static bool is_by_address(const struct weft_request *request)
{
	return (request->flags & WEFT_REQUEST_REVOCABLE) &&
	       (request->flags & WEFT_REQUEST_BY_ADDRESS);
}

static size_t data_size(const struct weft_request *request)
{
	if (request->kind == WEFT_RMA_ATOMIC)
		return request->size * weft_atomic_inputs(request->code.op);
	if (request->kind != WEFT_RMA_WRITE)
		return 0;
	return is_by_address(request) ? sizeof(uint64_t) : request->size;
}

static bool is_sound(const struct weft_request *request)
{
	bool notifies = request->flags & WEFT_REQUEST_NOTIFIES;

	if (request->kind > WEFT_RMA_NOTICE || request->size > WEFT_RMA_CHUNK ||
	    !weft_within(request->length, request->offset, request->size) ||
	    (notifies && (request->kind != WEFT_RMA_WRITE || request->size != request->length)))
		return false;
	return request->kind != WEFT_RMA_ATOMIC ||
	       (!weft_atomic_validate(request->code.op, request->code.type) &&
		!((request->size | request->offset) % weft_atomic_width(request->code.type)));
}

static int parse(struct task *task, const struct weft_header *header, char *payload)
{
	struct weft_request *request = &task->request;
	size_t head = sizeof(*request);

	if (header->length < head)
		return weft_fail(-EPROTO, "it sent an RMA request that is cut short");
	memcpy(request, payload, head);
	size_t imm_size = request->flags & WEFT_REQUEST_NOTIFIES ? sizeof(task->imm) : 0;

	if (!is_sound(request) || header->length != head + imm_size + data_size(request))
		return weft_fail(-EPROTO, "it sent a malformed RMA request of kind %u",
				 request->kind);
	memcpy(&task->imm, payload + head, imm_size);
	task->data = payload + head + imm_size;
	task->key = header->tag;
	task->address = header->imm;
	task->reply = (struct weft_reply){WEFT_RMA_REPLY, request->kind, 0, request->size,
					  request->offset};
	task->frame = (struct weft_frame){.tag = request->token,
					  .head = {&task->reply, sizeof(task->reply)}};
	return 0;
}

static int find_region(struct task *task)
{
	int status = weft_region_find_for_peer(task->peer->endpoint, task->key, &task->region);

	if (!status)
		task->frame.imm = task->region->attr.serial;
	return status;
}

static int find_place(struct task *task, uint32_t rights, uint32_t width)
{
	struct weft_access_spec spec = {task->address, task->request.length, rights, width};
	int status = task->revoked ? -ESTALE : find_region(task);

	if (!status)
		status = weft_region_check(&task->region->attr, spec);
	/* Its key names a new region, where it could not end inside the gate, or be made twice. */
	if (!status && (task->request.flags & WEFT_REQUEST_REVOCABLE) &&
	    (!task->region->memory.kind->cpu_access || task->region->read_counter))
		status = -ESTALE;
	task->failed = status;
	if (status)
		return status;
	task->at = weft_region_at(&task->region->attr, task->address + task->request.offset);
	return 0;
}

static int answer(struct task *task, int status)
{
	task->reply.error = (uint16_t)-status;
	return weft_frame_send(task->peer, &task->frame, false);
}

static char *data_of(const struct weft_op *reply)
{
	return (char *)reply->buffer.iov_base + sizeof(struct weft_reply);
}

static void send_reply(struct weft_op *frame, int status)
{
	struct weft_reply *reply = frame->buffer.iov_base;

	reply->error = (uint16_t)-status;
	if (status || (reply->request & ~WEFT_REPLY_REVOCABLE) == WEFT_RMA_WRITE)
		frame->header.length = sizeof(*reply);
	weft_frame_post(frame);
}

/* An access counts once, with its last chunk. */
static struct weft_counter *counter_for(const struct task *task)
{
	const struct weft_request *request = &task->request;
	bool reads = request->kind == WEFT_RMA_ATOMIC ? request->code.op == WEFT_ATOMIC_READ
						      : request->kind == WEFT_RMA_READ;

	if (!task->region || (request->flags & WEFT_REQUEST_UNCOUNTED) ||
	    request->offset + request->size != request->length)
		return NULL;
	return reads ? task->region->read_counter : task->region->counter;
}

/* The data has moved: counts the access, reports its notice, and sends the reply. */
static void finish_access(struct weft_op *reply, int status)
{
	if (!status)
		weft_counter_add(reply->reply.counter, 0);
	if (reply->reply.notice)
		weft_notice_finish(reply->reply.notice, !status);
	send_reply(reply, status);
}

static void gpu_accessed(struct weft_copy *copy, int status)
{
	finish_access(copy->baggage, status);
	weft_region_release(copy->owner);
}

static void gpu_pulled(struct weft_copy *copy, int status)
{
	send_reply(copy->baggage, copy->owner ? status : -ECANCELED);
}

/* Between a GPU and the room behind @reply. */
static void start_copy(struct task *task, struct weft_op *reply, struct weft_span gpu, void *owner,
		       void (*finished)(struct weft_copy *copy, int status))
{
	struct weft_span host = weft_span_at(data_of(reply), &weft_host_memory);
	bool writing = task->request.kind == WEFT_RMA_WRITE;
	struct weft_copy copy = {.to = writing ? gpu : host,
				 .from = writing ? host : gpu,
				 .length = task->request.size,
				 .endpoint = reply->endpoint,
				 .finished = finished,
				 .owner = owner,
				 .partner = task->peer,
				 .baggage = reply};

	if (task->region)
		task->region->holds++;
	weft_bundle_start(&copy);
}

/* With ESTALE the initiator makes the write another way. */
static int fetch(struct task *task)
{
	uint64_t address;

	memcpy(&address, task->data, sizeof(address));
	task->failed = !weft_help_fetch(task->peer->link,
					(struct iovec){task->at, task->request.size}, address);
	return task->failed ? -ESTALE : 0;
}

static int serve_write(struct task *task)
{
	int status = find_place(task, WEFT_REGION_WRITE, 0), err = 0;
	bool gpu = !status && !task->region->memory.kind->cpu_access;
	size_t size = task->request.size;

	task->frame.length = gpu ? size : 0;
	struct weft_op *reply = weft_frame_prepare(task->peer, &task->frame);

	if (!reply)
		return weft_fail_memory();
	reply->reply = (struct weft_reply_op){.counter = status ? NULL : counter_for(task)};
	if (task->request.flags & WEFT_REQUEST_NOTIFIES)
		err = weft_notice_prepare(task->peer, task->imm, size, &reply->reply.notice);
	if (err) {
		weft_frame_drop(reply);
		return err;
	}
	if (!status && is_by_address(&task->request))
		status = fetch(task);
	else if (!status && size)
		weft_copy_bytes(gpu ? data_of(reply) : task->at, task->data, size);
	if (gpu)
		start_copy(task, reply, weft_span_at(task->at, task->region->memory.kind),
			   task->region, gpu_accessed);
	else
		finish_access(reply, status);
	return 0;
}

static int send_from(struct task *task, struct weft_span from, void *owner,
		     void (*finished)(struct weft_copy *copy, int status))
{
	task->frame.data = from.iov;
	task->frame.offset = from.offset;
	task->frame.length = task->request.size;
	if (from.kind->cpu_access) {
		int err = answer(task, 0);

		if (!err)
			weft_counter_add(counter_for(task), 0);
		return err;
	}
	struct weft_op *reply = weft_frame_prepare(task->peer, &task->frame);

	if (!reply)
		return weft_fail_memory();
	reply->reply = (struct weft_reply_op){.counter = counter_for(task)};
	/* Only an operation's list of buffers outlives this call. */
	start_copy(task, reply,
		   task->region ? weft_span_at(task->at, task->region->memory.kind) : from, owner,
		   finished);
	return 0;
}

static int serve_read(struct task *task)
{
	int status = find_place(task, WEFT_REGION_READ, 0);

	if (status)
		return answer(task, status);
	task->chunk = (struct iovec){task->at, task->request.size};
	struct weft_span from = {.iov = {&task->chunk, 1}, .kind = task->region->memory.kind};

	return send_from(task, from, task->region, gpu_accessed);
}

static int serve_pull(struct task *task)
{
	const struct weft_request *request = &task->request;
	struct weft_op *send;
	/* A receive with no room asks for nothing. */
	int err = weft_tx_find_announced(task->peer->link, task->key, 0,
					 weft_max(request->length, 1), &send);

	if (err || !send)
		return err ? err : answer(task, weft_status_for_peer(task->peer, -ECANCELED));
	send->send.staged = true;
	return send_from(task, weft_op_span(send, request->offset), send, gpu_pulled);
}

static int serve_atomic(struct task *task)
{
	const struct weft_request *request = &task->request;
	bool fetches = request->flags & WEFT_REQUEST_FETCHES;
	int status = find_place(task, weft_atomic_rights(request->code.op, fetches),
				(uint32_t)weft_atomic_width(request->code.type));

	if (status)
		return answer(task, status);
	task->frame.length = fetches ? request->size : 0;
	struct weft_op *reply = weft_frame_prepare(task->peer, &task->frame);

	if (!reply)
		return weft_fail_memory();
	weft_atomic_apply(request->code, task->at, task->data, task->data + request->size,
			  fetches ? data_of(reply) : NULL, request->size);
	weft_counter_add(counter_for(task), 0);
	send_reply(reply, 0);
	return 0;
}

static int serve_lookup(struct task *task)
{
	return weft_lookup_serve(task->peer, task->key, &task->reply);
}

static int serve_notice(struct task *task)
{
	struct weft_op *reply = NULL;

	if (task->request.token && !(reply = weft_frame_prepare(task->peer, &task->frame)))
		return weft_fail_memory();
	int err = weft_rma_notice(task->peer, task->address, task->request.length);

	if (reply && err)
		weft_frame_drop(reply);
	else if (reply)
		send_reply(reply, 0);
	return err;
}

static int serve_revocable(struct task *task)
{
	struct weft_link *link = task->peer->link;

	if (!link->help || !link->help->their_gate || task->request.kind > WEFT_RMA_READ)
		return weft_fail(-EPROTO, "it sent an RMA request that cannot be revocable");
	task->reply.request |= WEFT_REPLY_REVOCABLE;
	task->revoked = !weft_help_enter(link);
	int err = task->request.kind == WEFT_RMA_WRITE ? serve_write(task) : serve_read(task);
	bool served = !err && !task->revoked;

	weft_help_exit(link, served, served && task->failed);
	return err;
}

int weft_rma_serve(struct weft_peer *peer, const struct weft_header *header, char *payload)
{
	static int (*const servers[])(struct task *) = {
		[WEFT_RMA_WRITE] = serve_write,   [WEFT_RMA_READ] = serve_read,
		[WEFT_RMA_ATOMIC] = serve_atomic, [WEFT_RMA_PULL] = serve_pull,
		[WEFT_RMA_LOOKUP] = serve_lookup, [WEFT_RMA_NOTICE] = serve_notice,
	};
	struct task task = {.peer = peer};
	int err = parse(&task, header, payload);

	if (err)
		return err;
	return task.request.flags & WEFT_REQUEST_REVOCABLE ? serve_revocable(&task)
							   : servers[task.request.kind](&task);
}
