/* The type Memory, from weft_mem_alloc(); and keeping such pages mapped across a fork. */
#include "binding.h"

#include <sys/mman.h>

struct memory {
	PyObject ob_base;
	struct mapped bytes;
	pid_t owner;
};

static LIST_HEAD(, mapped) all_mapped;

void mapped_add(struct mapped *mapped)
{
	LIST_INSERT_HEAD(&all_mapped, mapped, link);
}

/* weft keeps its shared memory from children, but a child that touches an array must not crash. */
PyObject *pass_mapped_to_child(PyObject *module, PyObject *unused)
{
	struct mapped *mapped;

	(void)module, (void)unused;
	LIST_FOREACH (mapped, &all_mapped, link) {
		size_t into_page = (uintptr_t)mapped->data % (size_t)getpagesize();

		madvise(mapped->data - into_page, into_page + mapped->length, MADV_DOFORK);
	}
	Py_RETURN_NONE;
}

static PyObject *memory_new(PyTypeObject *type, PyObject *args, PyObject *keywords)
{
	static char *names[] = {"nbytes", NULL};
	uint64_t size;
	void *data;

	if (!PyArg_ParseTupleAndKeywords(args, keywords, "O&:Memory", names, as_uint64, &size))
		return NULL;
	int err = weft_mem_alloc(size ? (size_t)size : 1, &data);

	if (err)
		return raise_error(err, weft_last_error());
	struct memory *self = (void *)type->tp_alloc(type, 0);

	if (!self) {
		weft_mem_free(data);
		return NULL;
	}
	self->bytes = (struct mapped){.data = data, .length = (size_t)size};
	self->owner = getpid();
	mapped_add(&self->bytes);
	return (PyObject *)self;
}

static void memory_dealloc(PyObject *object)
{
	struct memory *self = (void *)object;

	LIST_REMOVE(&self->bytes, link);
	if (self->owner == getpid()) {
		PyThreadState *thread = PyEval_SaveThread();

		weft_mem_free(self->bytes.data);
		PyEval_RestoreThread(thread);
	}
	Py_TYPE(object)->tp_free(object);
}

static Py_ssize_t memory_length(PyObject *self)
{
	return (Py_ssize_t)((struct memory *)self)->bytes.length;
}

static int memory_get_buffer(PyObject *self, Py_buffer *view, int flags)
{
	return PyBuffer_FillInfo(view, self, ((struct memory *)self)->bytes.data,
				 memory_length(self), false, flags);
}

PyTypeObject memory_type = {
	.ob_base = TYPE_HEAD,
	.tp_name = "weft.Memory",
	.tp_doc = "Memory(nbytes)\n--\n\n"
		  "Zeroed bytes that local peers can map, as a writable buffer.\n\n"
		  "weft.empty() makes a numpy array of them.",
	.tp_basicsize = sizeof(struct memory),
	.tp_flags = Py_TPFLAGS_DEFAULT,
	.tp_new = memory_new,
	.tp_dealloc = memory_dealloc,
	.tp_as_buffer = &(PyBufferProcs){memory_get_buffer},
	.tp_as_sequence = &(PySequenceMethods){.sq_length = memory_length},
};
