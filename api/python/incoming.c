/* Fetching a claimed message, with all its parts. */
#include "incoming.h"

#include <sys/mman.h>

#include "multipart.h"

#define HUGE_PAGE_SIZE ((size_t)2 << 20)

/* Fresh small pages take longer to fault in than to fill. */
static char *allocate(size_t length)
{
	void *memory = NULL;

	if (length < 2 * HUGE_PAGE_SIZE)
		return malloc(length ? length : 1);
	if (!posix_memalign(&memory, HUGE_PAGE_SIZE, length))
		madvise(memory, length, MADV_HUGEPAGE);
	return memory;
}

bool incoming_is_multipart(const struct incoming *message)
{
	return message->found.imm >> 32 == HEAD_MARK;
}

static void fail(struct incoming *message, int status)
{
	if (!message->status)
		message->status = status;
}

static void fetched(struct weft_endpoint *handle, const struct weft_completion *done);

/* A part with data has its place already. Uses the claim up. */
static void fetch(struct part *part, weft_claim claim, uint32_t flags)
{
	struct incoming *message = part->message;
	struct weft_endpoint *handle = message->endpoint->handle;

	if (message->endpoint->is_closed)
		fail(message, -ECANCELED);
	if (!message->status && !(flags & WEFT_BORROWED) && part->memory == PART_OWNED &&
	    !(part->data = allocate(part->length)))
		fail(message, -ENOMEM);
	if (!message->status)
		fail(message,
		     weft_recvmsg(handle, &(struct weft_msg){
						  .iov = &(struct iovec){part->data, part->length},
						  .iov_count = 1,
						  .flags = flags,
						  .claim = claim,
						  .callback = fetched,
						  .context = part}));
	if (message->status) {
		weft_discard(handle, claim);
		return;
	}
	if (flags & WEFT_BORROWED)
		part->memory = PART_VIEW;
	if (!message->fetches++)
		LIST_INSERT_HEAD(&message->endpoint->fetching, message, in_fetching);
}

static uint32_t borrowing(const struct incoming *message, const struct weft_completion *found)
{
	return message->borrows ? found->flags & WEFT_BORROWED : 0;
}

/* Returns false if the head is malformed. */
static bool read_head(struct incoming *message)
{
	const struct head *head = (void *)message->body.data;
	size_t size = message->body.length, offset = size_of_lengths(message->part_count);

	for (size_t i = 0; i < message->part_count; i++) {
		struct part *part = &message->parts[i];

		*part = (struct part){.message = message,
				      .length = head->lengths[i] & ~PART_IS_APART,
				      .protocol = message->body.protocol};
		if (head->lengths[i] & PART_IS_APART)
			continue;
		offset = part->length ? align_part(offset) : offset;
		if (offset > size || part->length > size - offset)
			return false;
		part->memory = PART_INSIDE;
		part->data = message->body.data + offset;
		offset += part->length;
	}
	return offset == size;
}

static int list_parts(struct incoming *message)
{
	const struct head *head = (void *)message->body.data;
	size_t size = message->body.length;

	if (size < sizeof(*head) || head->count > (size - sizeof(*head)) / sizeof(uint64_t))
		return -EBADMSG;
	message->parts = calloc(head->count + 1, sizeof(*message->parts));
	if (!message->parts)
		return -ENOMEM;
	message->part_count = head->count;
	return read_head(message) ? 0 : -EBADMSG;
}

/* Returns -ECANCELED if no more parts have come. */
static int claim_part(struct incoming *message, struct weft_completion *found, weft_claim *claim)
{
	struct weft_msg wanted = {.peer = message->found.peer,
				  .tag = tag_of_parts((uint32_t)message->found.imm),
				  .flags = WEFT_BORROWED};
	int err = weft_peek(message->endpoint->handle, &wanted, found, claim);

	return !err || err == -EAGAIN || err == -ENOMEM ? err : -ECANCELED;
}

static void discard_parts(struct incoming *message)
{
	struct weft_completion found;

	for (weft_claim claim; !claim_part(message, &found, &claim);)
		weft_discard(message->endpoint->handle, claim);
}

/* Once the head is here. If the receive queue fills, it goes on at the end of a part. */
static void fetch_parts(struct incoming *message)
{
	if (!message->status && !message->parts)
		fail(message, list_parts(message));
	for (; !message->status && message->parts_begun < message->part_count;
	     message->parts_begun++) {
		struct part *part = &message->parts[message->parts_begun];
		struct weft_completion found;
		weft_claim claim;

		if (part->memory == PART_INSIDE)
			continue;
		int err = claim_part(message, &found, &claim);

		if (err == -EAGAIN && message->fetches)
			return;
		fail(message, !err && found.length != part->length ? -ECANCELED : err);
		if (!err)
			fetch(part, claim, borrowing(message, &found));
	}
	if (message->status)
		discard_parts(message);
}

static void empty(struct part *part)
{
	if (part->memory == PART_OWNED)
		free(part->data);
	else if (part->memory == PART_VIEW && part->data)
		endpoint_release_view(part->message->endpoint, part->data, part->length);
}

static void destroy(struct incoming *message)
{
	for (size_t i = 0; i < message->part_count; i++)
		empty(&message->parts[i]);
	empty(&message->body);
	free(message->parts);
	free(message);
}

static void fetched(struct weft_endpoint *handle, const struct weft_completion *done)
{
	struct part *part = done->context;
	struct incoming *message = part->message;
	struct endpoint *endpoint = message->endpoint;

	(void)handle;
	fail(message, done->status);
	part->protocol = done->protocol;
	/* weft's close has taken back the view of a completion that was on its way. */
	if (part->memory == PART_VIEW && endpoint->is_closing)
		fail(message, -ECANCELED);
	else if (part->memory == PART_VIEW && !done->status && (part->data = done->buffer))
		endpoint->views++;
	if (message->is_dropped)
		fail(message, -ECANCELED);
	if (!--message->fetches)
		LIST_REMOVE(message, in_fetching);
	if (part == &message->body ? incoming_is_multipart(message)
				   : message->parts_begun < message->part_count)
		fetch_parts(message);
	if (message->fetches)
		return;
	if (message->is_dropped)
		destroy(message);
	else
		receive_fetched(message);
}

/* It came with its probe, which saves a turn. */
static void copy_small(struct incoming *message, weft_claim claim)
{
	struct part *body = &message->body;

	body->protocol = message->found.protocol;
	if (body->memory == PART_INSIDE || (body->data = allocate(body->length)))
		memcpy(body->data, message->found.buffer, body->length);
	else
		fail(message, -ENOMEM);
	weft_discard(message->endpoint->handle, claim);
}

void incoming_fetch(struct incoming *message, const struct buffer *buffer, bool borrows)
{
	weft_claim claim = message->claim;
	uint32_t flags = 0;

	message->claim = 0;
	message->borrows = borrows;
	message->body = (struct part){.message = message, .length = message->found.length};
	if (buffer) {
		message->body.memory = PART_INSIDE;
		message->body.data = buffer->data;
		flags = flags_of(buffer);
	} else if (!incoming_is_multipart(message)) {
		flags = borrowing(message, &message->found);
	}
	if (message->found.buffer && !flags)
		copy_small(message, claim);
	else
		fetch(&message->body, claim, flags);
	/* The head is here, or will never be. */
	if (!message->fetches && incoming_is_multipart(message))
		fetch_parts(message);
	if (!message->fetches)
		receive_fetched(message);
}

static int copy(void *to, const void *from, size_t length, const struct buffer *buffer)
{
	if (buffer->is_on_gpu)
		return weft_gpu_copy(to, from, length);
	if (length)
		memcpy(to, from, length);
	return 0;
}

int incoming_move_out(struct incoming *message, const struct buffer *buffer)
{
	struct part *body = &message->body;

	if (body->memory != PART_INSIDE)
		return 0;
	body->memory = PART_OWNED;
	body->data = allocate(body->length);
	return body->data ? copy(body->data, buffer->data, body->length, buffer) : -ENOMEM;
}

int incoming_copy_to(const struct incoming *message, const struct buffer *buffer)
{
	const struct part *body = &message->body;

	return body->memory == PART_INSIDE ? 0
					   : copy(buffer->data, body->data, body->length, buffer);
}

static int copy_view(struct part *part)
{
	if (part->memory != PART_VIEW)
		return 0;
	char *data = allocate(part->length);

	if (!data)
		return -ENOMEM;
	memcpy(data, part->data, part->length);
	empty(part);
	part->data = data;
	part->memory = PART_OWNED;
	return 0;
}

int incoming_copy_views(struct incoming *message)
{
	int err = copy_view(&message->body);

	for (size_t i = 0; !err && i < message->part_count; i++)
		err = copy_view(&message->parts[i]);
	return err;
}

void incoming_cancel(struct incoming *message)
{
	struct weft_endpoint *handle = message->endpoint->handle;

	weft_cancel(handle, &message->body, 0);
	for (size_t i = 0; i < message->part_count; i++)
		weft_cancel(handle, &message->parts[i], 0);
}

void incoming_drop(struct incoming *message)
{
	if (message->claim && !message->endpoint->is_closing) {
		weft_discard(message->endpoint->handle, message->claim);
		if (incoming_is_multipart(message))
			discard_parts(message);
	}
	message->is_dropped = true;
	if (message->fetches)
		incoming_cancel(message);
	else
		destroy(message);
}
