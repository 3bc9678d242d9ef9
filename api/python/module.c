/* The module: its types, its errors, and the arguments that many methods share. */
#include "incoming.h"
#include "multipart.h"

#include <pthread.h>

PyObject *message_class, *receipt_class, *export_array;

PyObject *text_from(const char *text)
{
	if (!text)
		Py_RETURN_NONE;
	return PyUnicode_DecodeUTF8(text, (Py_ssize_t)strlen(text), "backslashreplace");
}

PyObject *words_from(const char *text)
{
	static const char *const terms[][2] = {
		{"weft_mem_alloc()", "weft.empty() or weft.Memory"},
		{"give it to weft_reactor_open(), or set", "set"},
		{"allow that explicitly", "public=True"},
		{"it is not in the address table",
		 "connect() did not return it, or it has been dropped"},
		{"WEFT_PEER_ANY is only a source for receives", "that is not a peer's number"},
		{"take completions, or raise it", "await earlier calls, or raise it"},
	};
	PyObject *words = text_from(text);

	for (size_t i = 0; words && i < sizeof(terms) / sizeof(*terms); i++)
		if (strstr(text, terms[i][0]))
			Py_SETREF(words, PyObject_CallMethod(words, "replace", "ss", terms[i][0],
							     terms[i][1]));
	return words;
}

/* OSError chooses its subclass by the errno. */
PyObject *new_error(int status, const char *why)
{
	return PyObject_CallFunction(PyExc_OSError, "iN", -status,
				     words_from(why ? why : weft_strerror(status)));
}

PyObject *raise_error(int status, const char *why)
{
	PyObject *error = new_error(status, why);

	if (error)
		PyErr_SetObject((PyObject *)Py_TYPE(error), error);
	Py_XDECREF(error);
	return NULL;
}

static bool as_bounded(PyObject *object, const char *what, uint64_t limit, uint64_t *out)
{
	if (!PyIndex_Check(object)) {
		PyErr_Format(PyExc_TypeError, "%s must be an integer, not %s", what,
			     Py_TYPE(object)->tp_name);
		return false;
	}
	PyObject *number = PyNumber_Index(object);

	if (!number)
		return false;
	*out = PyLong_AsUnsignedLongLong(number);
	bool fits = *out <= limit && (*out != UINT64_MAX || !PyErr_Occurred());

	if (!fits) {
		PyErr_Clear();
		PyErr_Format(PyExc_ValueError, "%s must be from 0 to %llu, not %S", what,
			     (unsigned long long)limit, number);
	}
	Py_DECREF(number);
	return fits;
}

int as_uint64(PyObject *object, void *out)
{
	return as_bounded(object, "a key, offset or size", UINT64_MAX, out);
}

int as_tag(PyObject *object, void *out)
{
	return as_bounded(object, "a tag", TAG_MAX, out);
}

int as_peer(PyObject *object, void *out)
{
	uint64_t id;

	if (object == Py_None) {
		PyErr_SetString(PyExc_ValueError,
				"this endpoint has no default peer: name one, as in "
				"send(data, message.peer)");
		return false;
	}
	if (!as_bounded(object, "a peer", WEFT_PEER_ANY - 1, &id))
		return false;
	*(weft_peer_id *)out = (weft_peer_id)id;
	return true;
}

int as_source(PyObject *object, void *out)
{
	*(weft_peer_id *)out = WEFT_PEER_ANY;
	return object == Py_None || as_peer(object, out);
}

static PyObject *set_up(PyObject *module, PyObject *args)
{
	PyObject *message, *receipt, *export;

	(void)module;
	if (!PyArg_ParseTuple(args, "O!O!O", &PyType_Type, &message, &PyType_Type, &receipt,
			      &export))
		return NULL;
	if (!PyType_IsSubtype((PyTypeObject *)message, &message_type) ||
	    !PyType_IsSubtype((PyTypeObject *)receipt, &PyTuple_Type))
		return PyErr_Format(PyExc_TypeError,
				    "subclasses of Message and of tuple are needed");
	Py_XSETREF(message_class, Py_NewRef(message));
	Py_XSETREF(receipt_class, Py_NewRef(receipt));
	Py_XSETREF(export_array, Py_NewRef(export));
	Py_RETURN_NONE;
}

static PyMethodDef functions[] = {
	{"set_up", set_up, METH_VARARGS,
	 "Name the classes of results, and what exports other arrays."},
	{"pass_mapped_to_child", pass_mapped_to_child, METH_NOARGS,
	 "Before a fork: let the child keep the shared pages under live objects."},
	{0},
};

static struct PyModuleDef definition = {PyModuleDef_HEAD_INIT, "weft._weft",
					"The extension behind the package weft.", -1, functions};

PyMODINIT_FUNC PyInit__weft(void);

PyMODINIT_FUNC PyInit__weft(void)
{
	PyTypeObject *types[] = {&endpoint_type, &memory_type, &message_type, &operation_type,
				 &sleeper_type};
	PyObject *module = PyModule_Create(&definition);
	int err = !module || PyModule_AddStringConstant(module, "version", weft_version()) ||
		  PyModule_AddIntMacro(module, CLOSE_TIMEOUT_MS) ||
		  PyModule_AddIntMacro(module, GRACE_MS) ||
		  PyModule_AddIntMacro(module, PART_EAGER_MAX);

	for (size_t i = 0; !err && i < Py_ARRAY_LENGTH(types); i++)
		err = PyModule_AddType(module, types[i]);
	if (err) {
		Py_XDECREF(module);
		return NULL;
	}
	pthread_atfork(NULL, NULL, reactor_forget);
	/* Later than the module atexit, when no daemon thread can run Python code any more. */
	Py_AtExit(reactor_close_at_exit);
	return module;
}
