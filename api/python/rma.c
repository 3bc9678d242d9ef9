/* Regions, and reading and writing peers' regions: one buffer, or a batch of pages. */
#include "binding.h"

#define TIMEOUT_WORDS "the access has not finished in time, and may have taken effect in part"

/* An abandoned operation, which holds the buffer until weft has deregistered it. */
struct region {
	struct op op;
	uint64_t key;
	bool is_stale;
	struct op *waiter;
};

struct deregistration {
	struct op op;
	uint64_t key;
	struct region *region;
};

static void deregistered(struct weft_endpoint *handle, const struct weft_completion *done)
{
	struct region *region = done->context;
	struct op *waiter = region->waiter;

	(void)handle;
	TAILQ_REMOVE(&region->op.endpoint->regions, &region->op, link);
	op_finish(&region->op, 0);
	if (waiter)
		op_finish(waiter, 0);
}

static int deregister(struct region *region)
{
	if (region->is_stale)
		return 0;
	int err = weft_region_deregister(region->op.endpoint->handle, region->key, deregistered,
					 region);

	region->is_stale = !err;
	return err;
}

/* Should one fail for want of memory, its buffer is kept for good. */
void regions_end(struct endpoint *endpoint)
{
	struct op *op;

	TAILQ_FOREACH (op, &endpoint->regions, link)
		deregister((void *)op);
}

PyObject *endpoint_register(PyObject *self, PyObject *args)
{
	static const struct op_kind kind = {sizeof(struct region)};
	int is_readable, is_writable;
	PyObject *data;
	uint64_t key = 0;

	if (!PyArg_ParseTuple(args, "Opp", &data, &is_readable, &is_writable))
		return NULL;
	struct region *region = op_new(endpoint_get(self), &kind, 1);

	if (!region)
		return NULL;
	const struct buffer *buffer = region->op.buffers;

	if (!buffer_get(data, is_writable ? FOR_WRITING : FOR_READING, region->op.buffers) ||
	    !endpoint_enter(self))
		return op_free(&region->op);
	struct endpoint *endpoint = region->op.endpoint;
	struct weft_region_opts opts = {.start = buffer->data,
					.length = buffer->length,
					.flags = (is_readable ? WEFT_REGION_READ : 0) |
						 (is_writable ? WEFT_REGION_WRITE : 0) |
						 (buffer->is_on_gpu ? WEFT_REGION_DEVICE : 0)};
	int err = weft_region_register(endpoint->handle, &opts, &key);

	region->key = key;
	region->op.is_abandoned = true;
	if (err)
		op_finish(&region->op, 0);
	else
		TAILQ_INSERT_TAIL(&endpoint->regions, &region->op, link);
	return endpoint_leave(endpoint, err) ? PyLong_FromUnsignedLongLong(key) : NULL;
}

static int start_deregistration(struct op *op)
{
	struct deregistration *deregistration = (void *)op;
	struct op *each;

	TAILQ_FOREACH (each, &op->endpoint->regions, link) {
		struct region *region = (void *)each;

		if (region->key != deregistration->key || region->waiter)
			continue;
		int err = deregister(region);

		region->waiter = err ? NULL : op;
		deregistration->region = region;
		return err;
	}
	op_finish(op, -ENOKEY);
	return 0;
}

/* The key stays stale, and the next deregistration waits on. */
static void cancel_deregistration(struct op *op)
{
	((struct deregistration *)op)->region->waiter = NULL;
	op_finish(op, -ECANCELED);
}

PyObject *endpoint_deregister(PyObject *self, PyObject *args)
{
	static const struct op_kind kind = {.size = sizeof(struct deregistration),
					    .start = start_deregistration,
					    .cancel = cancel_deregistration,
					    .timeout = "a peer's access is still under way"};
	struct waiting waiting;
	uint64_t key;

	if (!PyArg_ParseTuple(args, WAITING_FORMAT "O&", WAITING_ARGUMENTS(waiting), as_uint64,
			      &key))
		return NULL;
	struct deregistration *deregistration = op_new(endpoint_get(self), &kind, 0);

	if (!deregistration)
		return NULL;
	deregistration->key = key;
	return op_run(&deregistration->op, waiting);
}

enum {
	LOCAL,
	LOCAL_PAGES,
	REMOTE_PAGES,
	BATCH_BUFFERS
};

struct access {
	struct op op;
	struct weft_rma rma;
	int writes;
	uint64_t page_size;
};

static int start_access(struct op *op)
{
	struct access *access = (void *)op;
	struct iovec iov = {op->buffers[LOCAL].data, op->buffers[LOCAL].length};
	struct weft_rma rma = access->rma;

	rma.iov = &iov;
	rma.iov_count = 1;
	return op_count_post(op, access->writes ? weft_writemsg(op->endpoint->handle, &rma)
						: weft_readmsg(op->endpoint->handle, &rma));
}

/* Returns NULL with an exception. */
static struct access *new_access(PyObject *self, const struct op_kind *kind, struct access model,
				 PyObject *data)
{
	bool is_batch = model.page_size;
	struct access *access = op_new(endpoint_get(self), kind, is_batch ? BATCH_BUFFERS : 1);

	if (!access)
		return NULL;
	model.op = access->op;
	*access = model;
	enum buffer_use use = !model.writes ? FOR_WRITING : is_batch ? FOR_READING : FOR_SENDING;

	if (!buffer_get(data, use, &access->op.buffers[LOCAL]))
		return (void *)op_free(&access->op);
	access->rma.flags |= flags_of(&access->op.buffers[LOCAL]);
	access->rma.context = access;
	return access;
}

#define ACCESS_FORMAT WAITING_FORMAT "pOO&O&O&"
#define ACCESS_ARGUMENTS(waiting, model, data)                                                     \
	WAITING_ARGUMENTS(waiting), &(model).writes, &(data), as_peer, &(model).rma.peer,          \
		as_uint64, &(model).rma.key, as_uint64, &(model).rma.address

PyObject *endpoint_access(PyObject *self, PyObject *args)
{
	static const struct op_kind kind = {
		.size = sizeof(struct access), .start = start_access, .timeout = TIMEOUT_WORDS};
	struct access model = {.rma.callback = op_count_completion}, *access;
	struct waiting waiting;
	PyObject *data;

	if (!PyArg_ParseTuple(args, ACCESS_FORMAT, ACCESS_ARGUMENTS(waiting, model, data)) ||
	    !(access = new_access(self, &kind, model, data)))
		return NULL;
	return op_run(&access->op, waiting);
}

static size_t count_of(const struct buffer *pages)
{
	return pages->integer_size ? pages->length / pages->integer_size : 0;
}

/* Items are little-endian, so a negative one has the top bit of its last byte. */
static bool read_page_numbers(const struct buffer *pages, uint32_t *numbers)
{
	for (size_t i = 0; i < count_of(pages); i++) {
		const char *item = pages->data + i * pages->integer_size;
		uint64_t number = 0;

		memcpy(&number, item, pages->integer_size);
		if (number > UINT32_MAX ||
		    (pages->is_signed && (item[pages->integer_size - 1] & 0x80)))
			return false;
		numbers[i] = (uint32_t)number;
	}
	return true;
}

static void batch_done(struct weft_endpoint *handle, const struct weft_completion *done)
{
	char why[80];

	if (done->status == -ERANGE) {
		snprintf(why, sizeof(why), "remote_pages[%u] is outside the region", done->segment);
		op_fail(done->context, done->status, why);
	}
	op_count_completion(handle, done);
}

static int start_batch(struct op *op)
{
	struct access *access = (void *)op;
	struct weft_endpoint *handle = op->endpoint->handle;
	size_t count = count_of(&op->buffers[LOCAL_PAGES]);
	uint32_t *numbers = calloc(2 * count + 1, sizeof(*numbers));
	int err = 0;

	if (!numbers) {
		op_finish(op, -ENOMEM);
	} else if (!read_page_numbers(&op->buffers[LOCAL_PAGES], numbers) ||
		   !read_page_numbers(&op->buffers[REMOTE_PAGES], numbers + count)) {
		op_fail(op, -ERANGE, "a page number is negative, or needs more than 32 bits");
		op_finish(op, 0);
	} else {
		struct weft_batch_opts opts = {.count = count,
					       .local_pages = numbers,
					       .remote_pages = numbers + count,
					       .pool = op->buffers[LOCAL].data,
					       .pool_size = op->buffers[LOCAL].length,
					       .page_size = access->page_size};

		err = op_count_post(op, access->writes
						? weft_write_batch(handle, &access->rma, &opts)
						: weft_read_batch(handle, &access->rma, &opts));
	}
	free(numbers);
	return err;
}

static bool get_pages(PyObject *object, struct buffer *pages)
{
	if (!buffer_get(object, FOR_SENDING, pages))
		return false;
	if (pages->is_on_gpu || pages->integer_size > sizeof(uint64_t) ||
	    (!pages->integer_size && pages->length))
		return PyErr_Format(PyExc_TypeError,
				    "page numbers must be integers in host memory");
	return true;
}

PyObject *endpoint_access_pages(PyObject *self, PyObject *args)
{
	static const struct op_kind kind = {
		.size = sizeof(struct access), .start = start_batch, .timeout = TIMEOUT_WORDS};
	struct access model = {.rma.callback = batch_done}, *access;
	PyObject *pool, *local, *remote, *notice;
	struct waiting waiting;

	if (!PyArg_ParseTuple(args, ACCESS_FORMAT "OOO&O", ACCESS_ARGUMENTS(waiting, model, pool),
			      &local, &remote, as_uint64, &model.page_size, &notice) ||
	    (notice != Py_None && !as_tag(notice, &model.rma.imm)))
		return NULL;
	if (!model.page_size)
		return PyErr_Format(PyExc_ValueError, "page_size must be above 0");
	model.rma.flags = notice == Py_None ? 0 : WEFT_NOTICE_MESSAGE;
	if (!(access = new_access(self, &kind, model, pool)))
		return NULL;
	struct buffer *buffers = access->op.buffers;

	if (!get_pages(local, &buffers[LOCAL_PAGES]) || !get_pages(remote, &buffers[REMOTE_PAGES]))
		return op_free(&access->op);
	if (count_of(&buffers[LOCAL_PAGES]) == count_of(&buffers[REMOTE_PAGES]))
		return op_run(&access->op, waiting);
	PyErr_Format(PyExc_ValueError, "there are %zu local pages, but %zu remote ones",
		     count_of(&buffers[LOCAL_PAGES]), count_of(&buffers[REMOTE_PAGES]));
	return op_free(&access->op);
}
