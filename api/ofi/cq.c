/*
 * Completion queues. An endpoint that has a queue to itself, in a serial domain, is read
 * straight from weft into the caller's array. All else, and every error, passes through the ring.
 */
#include "complete.h"

#define BATCH 64
#define FIRST_CAPACITY 256
/* Clients ask for small queues and then post thousands of operations. */
#define LIMIT_MIN 65536
#define API_WITH_ERROR_SOURCE FI_VERSION(1, 20)

static struct ofi_entry *entry_at(const struct ofi_cq *cq, size_t index)
{
	return &cq->ring[(cq->first + index) & (cq->capacity - 1)];
}

static bool grow(struct ofi_cq *cq)
{
	size_t capacity = cq->capacity ? 2 * cq->capacity : FIRST_CAPACITY;
	struct ofi_entry *ring = reallocarray(NULL, capacity, sizeof(*ring));

	if (!ring)
		return false;
	for (size_t i = 0; i < cq->count; i++)
		ring[i] = *entry_at(cq, i);
	free(cq->ring);
	cq->ring = ring;
	cq->capacity = capacity;
	cq->first = 0;
	return true;
}

/* Field by field: a copy of a whole entry would load what was just stored in pieces, and stall. */
OFI_INLINE void translate(struct fi_cq_tagged_entry *to, size_t size,
			  const struct weft_completion *done, uint64_t flags)
{
	to->op_context = done->context;
	if (size < sizeof(struct fi_cq_msg_entry))
		return;
	to->flags = flags;
	/* The length of a multi-receive buffer's release is not that of a message. */
	to->len = unlikely(flags == FI_MULTI_RECV) ? 0 : done->length;
	if (size < sizeof(struct fi_cq_data_entry))
		return;
	to->buf = done->buffer;
	to->data = done->imm;
	if (size == sizeof(*to))
		to->tag = done->tag;
}

void ofi_cq_add(struct ofi_cq *cq, const struct weft_completion *done, uint64_t flags)
{
	if (!cq)
		return;
	if (unlikely(cq->count == cq->capacity) && !grow(cq)) {
		cq->starved = true;
		return;
	}
	struct ofi_entry *entry = entry_at(cq, cq->count++);

	translate(&entry->done, sizeof(entry->done), done, flags);
	entry->excess = done->status == -EMSGSIZE ? done->full_length - done->length : 0;
	entry->source = flags & (FI_RECV | FI_REMOTE_WRITE) ? done->peer : WEFT_PEER_ANY;
	entry->status = done->status;
}

static void report_all(struct ofi_cq *cq, const struct weft_completion *done, int count)
{
	for (int i = 0; i < count; i++)
		ofi_finish(cq->direct_owner, &done[i], ofi_flags_of(done[i].flags), true);
}

/* One turn, and a batch of the direct endpoint's completions. */
static void fill(struct ofi_cq *cq)
{
	struct weft_completion done[BATCH];

	if (cq->direct)
		report_all(cq, done, weft_poll(cq->direct, done, BATCH));
	else
		ofi_progress(cq->domain);
}

void ofi_drain(struct ofi_domain *domain)
{
	struct ofi_endpoint *at = domain->serial ? LIST_FIRST(&domain->endpoints) : NULL;
	struct weft_completion done[BATCH];

	for (; at; at = LIST_NEXT(at, link))
		for (int count = BATCH; count == BATCH && at->direct && !at->closed;) {
			count = weft_take(at->weft, done, BATCH);
			report_all(at->rx.cq, done, count);
		}
}

static void drop_first(struct ofi_cq *cq)
{
	cq->first++;
	cq->count--;
}

static bool has_error(const struct ofi_cq *cq)
{
	return cq->count ? entry_at(cq, 0)->status : cq->starved;
}

static fi_addr_t address_of(weft_peer_id peer)
{
	return peer & WEFT_PEER_IMPLICIT ? FI_ADDR_NOTAVAIL : peer;
}

/* A constant size for each format keeps the copy inline. */
static void copy_entry(void *to, const struct fi_cq_tagged_entry *from, size_t size)
{
	if (size == sizeof(struct fi_cq_tagged_entry))
		memcpy(to, from, sizeof(struct fi_cq_tagged_entry));
	else if (size == sizeof(struct fi_cq_data_entry))
		memcpy(to, from, sizeof(struct fi_cq_data_entry));
	else if (size == sizeof(struct fi_cq_msg_entry))
		memcpy(to, from, sizeof(struct fi_cq_msg_entry));
	else
		memcpy(to, from, sizeof(struct fi_cq_entry));
}

static ssize_t take(struct ofi_cq *cq, void *out, size_t room, fi_addr_t *sources)
{
	size_t count = 0;

	if (has_error(cq))
		return -FI_EAVAIL;
	if (!cq->count)
		return -FI_EAGAIN;
	for (; count < room && cq->count && !has_error(cq); count++, drop_first(cq)) {
		copy_entry((char *)out + count * cq->entry_size, &entry_at(cq, 0)->done,
			   cq->entry_size);
		if (sources)
			sources[count] = address_of(entry_at(cq, 0)->source);
	}
	return (ssize_t)count;
}

/* A failed probe makes an entry too, but a program that gets only those is idle. */
static bool has_news(const struct ofi_cq *cq)
{
	return cq->count > 1 || (cq->count && entry_at(cq, 0)->status != -ENOMSG);
}

/* Leaves the domain. */
static OFI_NOINLINE ssize_t read_ring(struct ofi_cq *cq, void *out, size_t room, fi_addr_t *sources)
{
	/* Make progress even if entries wait, since failed probes can keep adding them. */
	if (cq->count < BATCH)
		fill(cq);
	else if (cq->count < room || !room)
		ofi_progress(cq->domain);
	bool found = has_news(cq);

	return ofi_leave_poll(cq->domain, found, take(cq, out, room, sources));
}

static ssize_t cq_readfrom(struct fid_cq *fid, void *out, size_t room, fi_addr_t *sources)
{
	ofi_enter(((struct ofi_cq *)fid)->domain);
	return read_ring((struct ofi_cq *)fid, out, room, sources);
}

static ssize_t cq_read(struct fid_cq *fid, void *out, size_t room)
{
	return cq_readfrom(fid, out, room, NULL);
}

void ofi_cq_read_by_ring(struct ofi_cq *cq)
{
	cq->ops.read = cq_read;
}

/* For a batch that has a failure at @good: the rest of it goes to the ring. Leaves the domain. */
static OFI_NOINLINE ssize_t divert(struct ofi_cq *cq, const struct weft_completion *done, int good,
				   int count)
{
	if (count < 0)
		return ofi_leave(cq->domain, ofi_result(count, FI_LOG_CQ));
	report_all(cq, done + good, count - good);
	return ofi_leave(cq->domain, good ? good : -FI_EAVAIL);
}

OFI_INLINE ssize_t read_direct(struct fid_cq *fid, void *out, size_t room, size_t entry_size)
{
	struct ofi_cq *cq = (struct ofi_cq *)fid;
	struct weft_completion done[BATCH];

	ofi_enter(cq->domain);
	if (unlikely(cq->count | cq->starved) || unlikely(!room) || unlikely(!cq->direct))
		return read_ring(cq, out, room, NULL);
	int count = weft_poll(cq->direct, done, room < BATCH ? (int)room : BATCH);

	if (!count)
		return ofi_leave_poll(cq->domain, false, -FI_EAGAIN);
	if (unlikely(count < 0))
		return divert(cq, done, 0, count);
	for (int i = 0; i < count; i++, out = (char *)out + entry_size) {
		if (unlikely(done[i].status))
			return divert(cq, done, i, count);
		translate(out, entry_size, &done[i], ofi_flags_of(done[i].flags));
	}
	return ofi_leave(cq->domain, count);
}

#define DIRECT_READER(name, entry)                                                                 \
	static ssize_t name(struct fid_cq *fid, void *out, size_t room)                            \
	{                                                                                          \
		return read_direct(fid, out, room, sizeof(struct entry));                          \
	}

DIRECT_READER(read_contexts, fi_cq_entry)
DIRECT_READER(read_messages, fi_cq_msg_entry)
DIRECT_READER(read_data, fi_cq_data_entry)
DIRECT_READER(read_tagged, fi_cq_tagged_entry)

static const struct {
	size_t entry_size;
	ssize_t (*read_direct)(struct fid_cq *fid, void *out, size_t room);
} formats[] = {
	[FI_CQ_FORMAT_CONTEXT] = {sizeof(struct fi_cq_entry), read_contexts},
	[FI_CQ_FORMAT_MSG] = {sizeof(struct fi_cq_msg_entry), read_messages},
	[FI_CQ_FORMAT_DATA] = {sizeof(struct fi_cq_data_entry), read_data},
	[FI_CQ_FORMAT_TAGGED] = {sizeof(struct fi_cq_tagged_entry), read_tagged},
};

static void describe_error(const struct ofi_cq *cq, const struct ofi_entry *entry,
			   struct fi_cq_err_entry *out)
{
	bool truncated = entry->status == -EMSGSIZE && (entry->done.flags & FI_RECV);

	memcpy(out, &entry->done, sizeof(entry->done));
	out->olen = entry->excess;
	out->err = truncated ? FI_ETRUNC : -ofi_code(entry->status);
	out->prov_errno = -entry->status;
	/* There is no error data, and the caller's buffer for it stays the caller's. */
	if (!out->err_data_size)
		out->err_data = NULL;
	out->err_data_size = 0;
	/* The struct has grown a field since the oldest headers that this is built with. */
	if (cq->domain->fabric->fid.api_version >= API_WITH_ERROR_SOURCE) {
		fi_addr_t source = address_of(entry->source);

		memcpy((char *)out + offsetof(struct fi_cq_err_entry, err_data_size) +
			       sizeof(out->err_data_size),
		       &source, sizeof(source));
	}
}

static ssize_t cq_readerr(struct fid_cq *fid, struct fi_cq_err_entry *out, uint64_t flags)
{
	static const struct ofi_entry no_memory = {.source = WEFT_PEER_ANY, .status = -ENOMEM};
	struct ofi_cq *cq = (struct ofi_cq *)fid;

	(void)flags;
	ofi_enter(cq->domain);
	if (!has_error(cq))
		return ofi_leave(cq->domain, -FI_EAGAIN);
	describe_error(cq, cq->count ? entry_at(cq, 0) : &no_memory, out);
	if (cq->count)
		drop_first(cq);
	else
		cq->starved = false;
	return ofi_leave(cq->domain, 1);
}

static int is_ready(void *subject)
{
	struct ofi_cq *cq = subject;

	ofi_drain(cq->domain);
	return cq->count || cq->starved || cq->signalled;
}

/* A threshold in @condition is only a hint. */
static ssize_t cq_sreadfrom(struct fid_cq *fid, void *out, size_t room, fi_addr_t *sources,
			    const void *condition, int timeout_ms)
{
	struct ofi_cq *cq = (struct ofi_cq *)fid;

	(void)condition;
	ofi_enter(cq->domain);
	int err = ofi_wait(cq->domain, is_ready, cq, timeout_ms, WEFT_WAIT_SIGNALS);

	if (err && err != -FI_ETIMEDOUT && err != -FI_EINTR)
		return ofi_leave(cq->domain, err);
	ssize_t count = take(cq, out, room, sources);

	/* fi_cq_signal() is used up only by a read that it ends. */
	if (!err && count == -FI_EAGAIN)
		cq->signalled = false;
	return ofi_leave(cq->domain, count);
}

static ssize_t cq_sread(struct fid_cq *fid, void *out, size_t room, const void *condition,
			int timeout_ms)
{
	return cq_sreadfrom(fid, out, room, NULL, condition, timeout_ms);
}

/* Any thread, even in a serial domain. */
static int cq_signal(struct fid_cq *fid)
{
	struct ofi_cq *cq = (struct ofi_cq *)fid;

	cq->signalled = true;
	return ofi_result(weft_reactor_wake(cq->domain->reactor), FI_LOG_CQ);
}

static const char *cq_strerror(struct fid_cq *fid, int prov_errno, const void *data, char *buffer,
			       size_t size)
{
	(void)fid;
	(void)data;
	return ofi_describe(prov_errno, buffer, size);
}

int ofi_cq_trywait(struct fid *fid)
{
	struct ofi_cq *cq = (struct ofi_cq *)fid;

	ofi_enter(cq->domain);
	int err = ofi_trywait(cq->domain, &cq->wait);

	if (err == -FI_EAGAIN)
		cq->signalled = false;
	return (int)ofi_leave(cq->domain, err);
}

static int cq_control(struct fid *fid, int command, void *argument)
{
	struct ofi_cq *cq = (struct ofi_cq *)fid;

	return ofi_wait_control(cq->domain, &cq->wait, command, argument);
}

static int cq_close(struct fid *fid)
{
	struct ofi_cq *cq = (struct ofi_cq *)fid;
	struct ofi_domain *domain = cq->domain;

	ofi_enter(domain);
	if (cq->endpoints)
		return (int)ofi_leave(
			domain, ofi_fail(-FI_EBUSY, FI_LOG_CQ, "an endpoint still uses it\n"));
	ofi_wait_close(domain, &cq->wait);
	free(cq->ring);
	free(cq);
	domain->children--;
	return (int)ofi_leave(domain, 0);
}

static struct fi_ops fid_ops = OFI_FID_OPS(cq_close, OFI_UNSUPPORTED, cq_control);

static const struct fi_ops_cq ops = {
	.size = sizeof(ops),
	.read = cq_read,
	.readfrom = cq_readfrom,
	.readerr = cq_readerr,
	.sread = cq_sread,
	.sreadfrom = cq_sreadfrom,
	.signal = cq_signal,
	.strerror = cq_strerror,
};

int ofi_cq_open(struct fid_domain *domain, struct fi_cq_attr *attr, struct fid_cq **out,
		void *context)
{
	if (!attr || attr->format > FI_CQ_FORMAT_TAGGED)
		return ofi_fail(-FI_EINVAL, FI_LOG_CQ,
				"the attributes are NULL, or of no format\n");
	if (attr->flags & ~FI_AFFINITY)
		return ofi_fail(-FI_EBADFLAGS, FI_LOG_CQ,
				"a queue takes no flag but FI_AFFINITY\n");
	int err = ofi_check_wait_object(attr->wait_obj);

	if (err)
		return err;
	struct ofi_cq *cq = calloc(1, sizeof(*cq));

	if (!cq || !grow(cq)) {
		free(cq);
		return -FI_ENOMEM;
	}
	if (attr->format == FI_CQ_FORMAT_UNSPEC)
		attr->format = FI_CQ_FORMAT_CONTEXT;
	cq->ops = ops;
	cq->fid = (struct fid_cq){{FI_CLASS_CQ, context, &fid_ops}, &cq->ops};
	cq->domain = (struct ofi_domain *)domain;
	if (cq->domain->serial)
		cq->ops.read = formats[attr->format].read_direct;
	cq->entry_size = formats[attr->format].entry_size;
	cq->limit = attr->size > LIMIT_MIN ? attr->size : LIMIT_MIN;
	cq->wait = (struct ofi_wait_object){attr->wait_obj, is_ready, cq};
	ofi_domain_adopt(cq->domain);
	*out = &cq->fid;
	return 0;
}
