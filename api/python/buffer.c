/* Finding the bytes of an object, by the buffer protocol or by DLPack. */
#include "binding.h"

#include "dlpack.h"

static bool refuse(PyObject *kind, const char *why)
{
	PyErr_SetString(kind, why);
	return false;
}

/* Copies the items from dimension @axis on, in C order. Returns the end of the copy. */
static char *gather(char *to, const char *from, const Py_buffer *layout, int axis)
{
	Py_ssize_t count = layout->shape[axis], stride = layout->strides[axis];
	size_t item = (size_t)layout->itemsize;
	bool is_last = axis == layout->ndim - 1;

	if (is_last && stride == layout->itemsize)
		return mempcpy(to, from, (size_t)count * item);
	for (Py_ssize_t i = 0; i < count; i++, from += stride)
		to = is_last ? mempcpy(to, from, item) : gather(to, from, layout, axis + 1);
	return to;
}

static bool use_layout(struct buffer *buffer, const Py_buffer *layout, enum buffer_use use)
{
	buffer->data = layout->buf;
	buffer->length = (size_t)layout->len;
	if (use == FOR_WRITING && layout->readonly)
		return refuse(PyExc_TypeError, "the buffer is read-only");
	if (!buffer->length || !layout->strides || PyBuffer_IsContiguous(layout, 'C'))
		return true;
	if (use != FOR_SENDING || buffer->is_on_gpu)
		return refuse(PyExc_ValueError, "the array must be contiguous, in C order");
	buffer->data = buffer->copy = malloc(buffer->length);
	if (!buffer->copy)
		return PyErr_NoMemory();
	PyThreadState *thread = PyEval_SaveThread();

	gather(buffer->copy, layout->buf, layout, 0);
	PyEval_RestoreThread(thread);
	return true;
}

/* The names of fields stand between colons. */
static bool has_objects(const char *format)
{
	bool is_name = false;

	for (; *format; format++) {
		is_name ^= *format == ':';
		if (*format == 'O' && !is_name)
			return true;
	}
	return false;
}

static bool from_view(struct buffer *buffer, enum buffer_use use)
{
	const char *format = buffer->view.format ? buffer->view.format : "";

	if (has_objects(format))
		return refuse(PyExc_TypeError, "the array holds Python objects, which only "
					       "send_object() can send");
	format += *format == '@' || *format == '=' || *format == '<';
	if (format[0] && !format[1] && strchr("bhilqnBHILQN", format[0])) {
		buffer->integer_size = (uint8_t)buffer->view.itemsize;
		buffer->is_signed = Py_ISLOWER(format[0]);
	}
	return use_layout(buffer, &buffer->view, use);
}

/* The producer has made the default stream wait for its work on the array. */
static bool await_gpu(const struct buffer *buffer)
{
	PyThreadState *thread = PyEval_SaveThread();
	int err = weft_gpu_synchronize(buffer->data);

	PyEval_RestoreThread(thread);
	return !err || raise_error(err, weft_last_error());
}

static bool from_tensor(struct buffer *buffer, const struct dlpack_tensor *tensor,
			bool is_read_only, enum buffer_use use)
{
	Py_ssize_t shape[PyBUF_MAX_NDIM], strides[PyBUF_MAX_NDIM];
	Py_buffer layout = {.buf = tensor->data ? tensor->data + tensor->byte_offset : NULL,
			    .readonly = is_read_only,
			    .itemsize = tensor->bits * tensor->lanes / 8,
			    .ndim = tensor->dimensions,
			    .shape = shape,
			    .strides = tensor->strides ? strides : NULL};

	if (tensor->bits * tensor->lanes % 8 || layout.ndim < 0 || layout.ndim > PyBUF_MAX_NDIM)
		return refuse(PyExc_TypeError,
			      "the array's items are not whole bytes, or it has too "
			      "many dimensions");
	layout.len = layout.itemsize;
	for (int i = 0; i < layout.ndim; i++) {
		shape[i] = tensor->shape[i];
		strides[i] = tensor->strides ? tensor->strides[i] * layout.itemsize : 0;
		layout.len *= shape[i];
	}
	if (tensor->type <= DLPACK_UINT && tensor->lanes == 1) {
		buffer->integer_size = (uint8_t)layout.itemsize;
		buffer->is_signed = tensor->type == DLPACK_INT;
	}
	if (tensor->device_type == DLPACK_CUDA || tensor->device_type == DLPACK_CUDA_MANAGED)
		buffer->is_on_gpu = layout.len;
	else if (tensor->device_type != DLPACK_CPU && tensor->device_type != DLPACK_CUDA_HOST)
		return refuse(PyExc_TypeError,
			      "the array is neither in host memory nor on a CUDA GPU");
	return use_layout(buffer, &layout, use) && (!buffer->is_on_gpu || await_gpu(buffer));
}

/* The capsule is never marked as consumed, so its own destructor gives the tensor back. */
static bool from_capsule(struct buffer *buffer, enum buffer_use use)
{
	if (PyCapsule_IsValid(buffer->capsule, "dltensor"))
		return from_tensor(buffer, PyCapsule_GetPointer(buffer->capsule, "dltensor"), false,
				   use);
	const struct dlpack_versioned *versioned =
		PyCapsule_GetPointer(buffer->capsule, "dltensor_versioned");

	if (!versioned || versioned->major != 1)
		return refuse(PyExc_TypeError, "__dlpack__() gave no tensor of version 0 or 1");
	if ((versioned->flags & DLPACK_COPIED) && use != FOR_SENDING)
		return refuse(PyExc_TypeError, "__dlpack__() gave a copy of the array");
	return from_tensor(buffer, &versioned->tensor, versioned->flags & DLPACK_READ_ONLY, use);
}

bool buffer_get(PyObject *object, enum buffer_use use, struct buffer *buffer)
{
	if (!PyObject_GetBuffer(object, &buffer->view, PyBUF_RECORDS_RO))
		return from_view(buffer, use);
	if (!export_array || !PyErr_ExceptionMatches(PyExc_Exception))
		return false;
	PyErr_Clear();
	PyObject *exported = PyObject_CallOneArg(export_array, object);

	if (!exported)
		return false;
	if (PyCapsule_CheckExact(exported)) {
		buffer->capsule = exported;
		return from_capsule(buffer, use);
	}
	int err = PyObject_GetBuffer(exported, &buffer->view, PyBUF_RECORDS_RO);

	Py_DECREF(exported);
	return !err && from_view(buffer, use);
}

void buffer_release(struct buffer *buffer)
{
	PyObject *type, *value, *traceback;

	PyBuffer_Release(&buffer->view);
	free(buffer->copy);
	if (!buffer->capsule)
		return;
	/* Not every producer's destructor can run while an exception is raised. */
	PyErr_Fetch(&type, &value, &traceback);
	Py_DECREF(buffer->capsule);
	PyErr_Restore(type, value, traceback);
}
