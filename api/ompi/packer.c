/* Data that is noncontiguous or on a GPU, and Open MPI's convertor as a struct weft_packer. */
#include "request.h"

#include <opal/datatype/opal_convertor.h>
#include <opal/datatype/opal_datatype_internal.h>
#include <sys/param.h>

struct packer {
	struct weft_packer base;
	opal_convertor_t convertor;
	ompi_datatype_t *type;
	/* A convertor packs whole elements only. These are the last bytes that it has packed. */
	size_t carried;
	char carry[64];
};

/* weft may call a packer on any thread that makes progress, and that may have no GPU context. */
static void ensure_context(const struct packer *packer)
{
#if OMPI_MAJOR_VERSION >= 5
	if (packer->convertor.flags & CONVERTOR_ACCELERATOR)
		accelerator_holds(packer->convertor.pBaseBuf + packer->type->super.true_lb);
#endif
	(void)packer;
}

/* Returns how much has been packed. */
static size_t pack_some(opal_convertor_t *convertor, void *to, size_t room)
{
	struct iovec iov = {to, room};
	uint32_t count = 1;
	size_t length = 0;

	opal_convertor_pack(convertor, &iov, &count, &length);
	return length;
}

static void pack(struct weft_packer *base, size_t offset, void *start, size_t length)
{
	struct packer *packer = (struct packer *)base;
	opal_convertor_t *convertor = &packer->convertor;

	ensure_context(packer);
	for (char *to = start; length;) {
		size_t next = convertor->bConverted, done = 0;

		if (offset < next && next - offset <= packer->carried) {
			done = MIN(length, next - offset);
			memcpy(to, packer->carry + packer->carried - (next - offset), done);
		} else if (offset == next && (done = pack_some(convertor, to, length))) {
			packer->carried = 0;
		} else {
			/* This goes to the start of the element that @offset is in. */
			next = offset;
			opal_convertor_set_position(convertor, &next);
			packer->carried =
				pack_some(convertor, packer->carry, sizeof(packer->carry));
		}
		to += done;
		offset += done;
		length -= done;
	}
}

static void unpack(struct weft_packer *base, size_t offset, const void *from, size_t length)
{
	opal_convertor_t *convertor = &((struct packer *)base)->convertor;
	struct iovec iov = {(void *)from, length};
	uint32_t count = 1;

	ensure_context((struct packer *)base);
	opal_convertor_set_position(convertor, &offset);
	opal_convertor_unpack(convertor, &iov, &count, &length);
}

/*
 * Open MPI overruns a buffer of its own if a piece ends inside an element of 32 bytes. So each
 * piece is filled up to whole elements with what the receive's buffer has there.
 */
static void unpack_whole_elements(struct weft_packer *base, size_t offset, const void *start,
				  size_t length)
{
	struct packer *packer = (struct packer *)base;
	struct data data = {packer->convertor.pBaseBuf, packer->convertor.count, packer->type};
	opal_convertor_t reader;
	char elements[4096];

	prepare_convertor(&reader, data, true);
	for (const char *from = start; length;) {
		size_t first = offset;

		opal_convertor_set_position(&reader, &first);
		size_t size = pack_some(&reader, elements, sizeof(elements));
		size_t done = MIN(length, first + size - offset);

		memcpy(elements + (offset - first), from, done);
		unpack(base, first, elements, size);
		from += done;
		offset += done;
		length -= done;
	}
	OBJ_DESTRUCT(&reader);
}

void prepare_convertor(opal_convertor_t *convertor, struct data data, bool sending)
{
	OBJ_CONSTRUCT(convertor, opal_convertor_t);
	(sending ? opal_convertor_copy_and_prepare_for_send
		 : opal_convertor_copy_and_prepare_for_recv)(
		ompi_mpi_local_convertor, &data.type->super, data.count, data.buffer, 0, convertor);
#if OMPI_MAJOR_VERSION >= 5
	/* Open MPI has asked about the buffer's address, which may be MPI_BOTTOM. */
	if (data.type->super.true_lb && is_on_gpu(data))
		convertor->flags |= CONVERTOR_ACCELERATOR;
#endif
}

static struct packer *attach_packer(struct request *request, struct data data, bool sending)
{
	struct packer *packer = malloc(sizeof(*packer));

	if (!packer)
		return NULL;
	bool is_wide = data.type->super.bdt_used & 1U << OPAL_DATATYPE_LONG_DOUBLE_COMPLEX;

	packer->base = (struct weft_packer){pack, is_wide ? unpack_whole_elements : unpack};
	packer->type = data.type;
	packer->carried = 0;
	OMPI_DATATYPE_RETAIN(data.type);
	prepare_convertor(&packer->convertor, data, sending);
	request->packer = &packer->base;
	request->flags |= REQUEST_PACKED;
	return packer;
}

static int post_as(uint32_t flag, struct iovec iov, bool sending, struct weft_msg msg)
{
	msg.iov = &iov;
	msg.iov_count = 1;
	msg.flags |= flag;
	return POST(sending ? weft_sendmsg(endpoint, &msg) : weft_recvmsg(endpoint, &msg));
}

int post_special(struct request *request, struct data data, bool sending, struct weft_msg msg)
{
	struct iovec iov = {start_of(data), length_of(data)};

	if (is_contiguous(data)) {
		int err = post_as(WEFT_DEVICE, iov, sending, msg);

		/* weft lacks CUDA, or refuses this memory. Open MPI can still copy it. */
		if (err != -ENODEV && err != -EINVAL)
			return err;
	}
	iov.iov_base = attach_packer(request, data, sending);
	return iov.iov_base ? post_as(WEFT_PACKED, iov, sending, msg) : -ENOMEM;
}

void free_packer(struct weft_packer *base)
{
	struct packer *packer = (struct packer *)base;

	OBJ_DESTRUCT(&packer->convertor);
	OMPI_DATATYPE_RELEASE(packer->type);
	free(packer);
}

void pack_whole(struct data data, void *to)
{
	opal_convertor_t convertor;

	prepare_convertor(&convertor, data, true);
	pack_some(&convertor, to, length_of(data));
	OBJ_DESTRUCT(&convertor);
}
