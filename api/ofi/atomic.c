/* Atomics: the pairs of operation and type that weft has, in libfabric's three families. */
#include <limits.h>

#include "complete.h"

#define ATOMIC_FLAGS (OFI_TX_OP_FLAGS | FI_MORE | FI_FENCE | OFI_NO_ENTRY)

/* The families, by the flags of fi_query_atomic(). */
#define PLAIN 0
#define FETCH FI_FETCH_ATOMIC
#define COMPARE FI_COMPARE_ATOMIC

static const struct type {
	size_t size; /* 0 if weft lacks it. */
	enum weft_atomic_type weft;
	bool floating;
} types[] = {
	[FI_INT32] = {4, WEFT_INT32},       [FI_UINT32] = {4, WEFT_UINT32},
	[FI_INT64] = {8, WEFT_INT64},       [FI_UINT64] = {8, WEFT_UINT64},
	[FI_FLOAT] = {4, WEFT_FLOAT, true}, [FI_DOUBLE] = {8, WEFT_DOUBLE, true},
};

static const struct op {
	enum {
		NO_TYPE,
		INTEGERS,
		ALL_TYPES
	} applies_to;
	enum weft_atomic_op weft;
} ops[] = {
	[FI_MIN] = {ALL_TYPES, WEFT_ATOMIC_MIN},
	[FI_MAX] = {ALL_TYPES, WEFT_ATOMIC_MAX},
	[FI_SUM] = {ALL_TYPES, WEFT_ATOMIC_ADD},
	[FI_BOR] = {INTEGERS, WEFT_ATOMIC_OR},
	[FI_BAND] = {INTEGERS, WEFT_ATOMIC_AND},
	[FI_BXOR] = {INTEGERS, WEFT_ATOMIC_XOR},
	[FI_ATOMIC_READ] = {ALL_TYPES, WEFT_ATOMIC_READ},
	[FI_ATOMIC_WRITE] = {ALL_TYPES, WEFT_ATOMIC_SWAP},
	[FI_CSWAP] = {INTEGERS, WEFT_ATOMIC_COMPARE_SWAP},
	[FI_MSWAP] = {INTEGERS, WEFT_ATOMIC_MASKED_SWAP},
};

/* The elements of one operand. */
struct elements {
	const struct fi_ioc *at;
	size_t count;
	void **desc;
};

struct request {
	const struct fi_msg_atomic *msg;
	uint64_t family;
	struct elements result, compare;
};

static bool is_supported(enum fi_datatype type, enum fi_op op, uint64_t family)
{
	if ((size_t)type >= OFI_COUNT(types) || !types[type].size || (size_t)op >= OFI_COUNT(ops) ||
	    ops[op].applies_to < (types[type].floating ? ALL_TYPES : INTEGERS))
		return false;
	return (op == FI_CSWAP || op == FI_MSWAP) == (family == COMPARE) &&
	       (op != FI_ATOMIC_READ || family == FETCH);
}

static int valid(enum fi_datatype type, enum fi_op op, uint64_t family, size_t *count)
{
	if (!is_supported(type, op, family))
		return -FI_EOPNOTSUPP;
	/* Longer ones work too, but programs keep this number in an int. */
	if (count)
		*count = INT_MAX / types[type].size;
	return 0;
}

int ofi_atomic_query(struct fid_domain *domain OFI_UNUSED, enum fi_datatype type, enum fi_op op,
		     struct fi_atomic_attr *attr, uint64_t flags)
{
	if (flags != PLAIN && flags != FETCH && flags != COMPARE)
		return flags & FI_TAGGED ? -FI_EOPNOTSUPP : -FI_EBADFLAGS;
	int err = valid(type, op, flags, &attr->count);

	if (!err)
		attr->size = types[type].size;
	return err;
}

/* How many there are; SIZE_MAX if they are too many, or if one is NULL. */
static size_t count_elements(struct elements elements, size_t size)
{
	size_t total = 0;

	if (elements.count > WEFT_IOV_MAX || (elements.count && !elements.at))
		return SIZE_MAX;
	for (size_t i = 0; i < elements.count; i++) {
		const struct fi_ioc *at = &elements.at[i];

		if (at->count > OFI_ATOMIC_BYTES / size - total || (at->count && !at->addr))
			return SIZE_MAX;
		total += at->count;
	}
	return total;
}

static void *gather(void *to, struct elements elements, size_t size)
{
	char *end = to;

	for (size_t i = 0; i < elements.count; i++)
		if (elements.at[i].count)
			end = mempcpy(end, elements.at[i].addr, elements.at[i].count * size);
	return to;
}

/* weft needs each operand contiguous, and valid until the operation completes. */
static struct ofi_copy *use_copy(struct ofi_endpoint *endpoint, const struct request *request,
				 struct elements operand, uint64_t flags, uint64_t entry_flags,
				 struct weft_atomic *atomic)
{
	size_t size = types[request->msg->datatype].size, bytes = atomic->count * size;
	struct ofi_copy *copy =
		ofi_copy_make(endpoint, 3 * bytes, flags, entry_flags, atomic->context);

	if (!copy)
		return NULL;
	char *room = (char *)copy->bytes;

	atomic->operand = gather(room, operand, size);
	if (request->family == COMPARE)
		atomic->compare = gather(room + bytes, request->compare, size);
	if (request->family != PLAIN)
		copy->result = atomic->result = room + 2 * bytes;
	copy->result_count = request->result.count;
	for (size_t i = 0; i < request->result.count; i++)
		copy->results[i] = (struct iovec){request->result.at[i].addr,
						  request->result.at[i].count * size};
	atomic->counter = NULL;
	atomic->callback = ofi_report_copy;
	atomic->context = copy;
	return copy;
}

/* A callback of its own, since weft's completion does not tell a fetching atomic apart. */
static void report_fetch(struct weft_endpoint *weft, const struct weft_completion *done)
{
	ofi_finish(weft_endpoint_context(weft), done, FI_ATOMIC | FI_READ, true);
}

static void *first_of(struct elements elements)
{
	return elements.count ? elements.at->addr : NULL;
}

static ssize_t post(struct ofi_endpoint *endpoint, const struct request *request,
		    struct elements operand, size_t count, uint64_t flags)
{
	const struct fi_msg_atomic *msg = request->msg;
	bool fetches = request->family != PLAIN;
	uint64_t entry_flags = FI_ATOMIC | (fetches ? FI_READ : FI_WRITE);
	struct ofi_copy *copy = NULL;
	struct weft_atomic atomic = {
		.operand = first_of(operand),
		.compare = first_of(request->compare),
		.result = first_of(request->result),
		.count = count,
		.op = ops[msg->op].weft,
		.type = types[msg->datatype].weft,
		.key = msg->rma_iov->key,
		.address = msg->rma_iov->addr,
		.peer = ofi_peer(msg->addr),
		.flags = flags & FI_MORE ? WEFT_MORE : 0,
		.counter = fetches ? &endpoint->reads.value : &endpoint->writes.value,
		.callback = fetches ? report_fetch : NULL,
		.context = msg->context,
	};

	if (flags & OFI_NO_ENTRY) {
		atomic.flags |= WEFT_INJECT;
	} else if ((flags & FI_INJECT) || operand.count > 1 || request->compare.count > 1 ||
		   request->result.count > 1) {
		copy = use_copy(endpoint, request, operand, flags, entry_flags, &atomic);
		if (!copy)
			return -FI_ENOMEM;
	} else if (!ofi_wants_entry(&endpoint->tx, flags)) {
		atomic.flags |= WEFT_SILENT;
	}
	int err = weft_atomicmsg(endpoint->weft, &atomic);

	if (!err)
		return 0;
	free(copy);
	return ofi_post_refused(endpoint, err, flags, entry_flags, msg->context);
}

static bool is_on_gpu(const struct ofi_endpoint *endpoint, struct elements elements)
{
	/* count_elements() refuses the last two. */
	if (likely(!(endpoint->caps & FI_HMEM)) || !elements.at || elements.count > WEFT_IOV_MAX)
		return false;
	for (size_t i = 0; i < elements.count; i++)
		if (ofi_is_on_gpu(endpoint, elements.at[i].addr, elements.at[i].count,
				  elements.desc ? elements.desc[i] : NULL))
			return true;
	return false;
}

static ssize_t apply(struct fid_ep *fid, struct request request, uint64_t flags)
{
	struct ofi_endpoint *endpoint = (struct ofi_endpoint *)fid;
	const struct fi_msg_atomic *msg = request.msg;
	bool reads = msg->op == FI_ATOMIC_READ;
	struct elements operand = {msg->msg_iov, reads ? 0 : msg->iov_count, msg->desc};

	if (!is_supported(msg->datatype, msg->op, request.family))
		return ofi_fail(-FI_EOPNOTSUPP, FI_LOG_EP_DATA,
				"this call does not have operation %d on type %d\n", msg->op,
				msg->datatype);
	if (msg->rma_iov_count != 1 || !msg->rma_iov)
		return ofi_fail(-FI_EINVAL, FI_LOG_EP_DATA, "the peer's side must be one range\n");
	if (is_on_gpu(endpoint, operand) || is_on_gpu(endpoint, request.result) ||
	    is_on_gpu(endpoint, request.compare))
		return ofi_fail(-FI_EOPNOTSUPP, FI_LOG_EP_DATA, "atomics take host memory only\n");
	size_t size = types[msg->datatype].size;
	size_t count = count_elements(reads ? request.result : operand, size);

	if (count == SIZE_MAX ||
	    (request.family != PLAIN && count_elements(request.result, size) != count) ||
	    (request.family == COMPARE && count_elements(request.compare, size) != count))
		return ofi_fail(-FI_EINVAL, FI_LOG_EP_DATA,
				"an operand is NULL, too long, or not as long as the others\n");
	ssize_t err = ofi_transmit_begin(endpoint, msg->addr, flags, ATOMIC_FLAGS, operand.count);

	return err ? err
		   : ofi_leave(endpoint->domain, post(endpoint, &request, operand, count, flags));
}

/* libfabric's atomic calls, each a wrapper of the general post above. */

#define ONE(buffer, count) (&(struct fi_ioc){(void *)(buffer), count})
#define MSG(iov, desc, iov_count, context)                                                         \
	(&(struct fi_msg_atomic){iov, desc, iov_count, peer,                                       \
				 &(struct fi_rma_ioc){address, 0, key}, 1, type, op, context})
#define TARGET fi_addr_t peer, uint64_t address, uint64_t key, enum fi_datatype type, enum fi_op op

static ssize_t plain_msg(struct fid_ep *fid, const struct fi_msg_atomic *msg, uint64_t flags)
{
	return apply(fid, (struct request){msg, PLAIN}, flags);
}

static ssize_t plain_vector(struct fid_ep *fid, const struct fi_ioc *iov, void **desc, size_t count,
			    TARGET, void *context)
{
	return plain_msg(fid, MSG(iov, desc, count, context), ofi_tx_flags(fid));
}

static ssize_t plain(struct fid_ep *fid, const void *buffer, size_t count, void *desc, TARGET,
		     void *context)
{
	return plain_msg(fid, MSG(ONE(buffer, count), &desc, 1, context), ofi_tx_flags(fid));
}

static ssize_t plain_inject(struct fid_ep *fid, const void *buffer, size_t count, TARGET)
{
	return plain_msg(fid, MSG(ONE(buffer, count), NULL, 1, NULL), OFI_INJECT_CALL);
}

static ssize_t fetch_msg(struct fid_ep *fid, const struct fi_msg_atomic *msg,
			 struct fi_ioc *results, void **desc, size_t result_count, uint64_t flags)
{
	return apply(fid, (struct request){msg, FETCH, {results, result_count, desc}}, flags);
}

static ssize_t fetch_vector(struct fid_ep *fid, const struct fi_ioc *iov, void **desc, size_t count,
			    struct fi_ioc *results, void **result_desc, size_t result_count, TARGET,
			    void *context)
{
	return fetch_msg(fid, MSG(iov, desc, count, context), results, result_desc, result_count,
			 ofi_tx_flags(fid));
}

static ssize_t fetch(struct fid_ep *fid, const void *buffer, size_t count, void *desc, void *result,
		     void *result_desc, TARGET, void *context)
{
	return fetch_msg(fid, MSG(ONE(buffer, count), &desc, 1, context), ONE(result, count),
			 &result_desc, 1, ofi_tx_flags(fid));
}

static ssize_t compare_msg(struct fid_ep *fid, const struct fi_msg_atomic *msg,
			   const struct fi_ioc *compares, void **compare_desc, size_t compare_count,
			   struct fi_ioc *results, void **result_desc, size_t result_count,
			   uint64_t flags)
{
	return apply(fid,
		     (struct request){msg,
				      COMPARE,
				      {results, result_count, result_desc},
				      {compares, compare_count, compare_desc}},
		     flags);
}

static ssize_t compare_vector(struct fid_ep *fid, const struct fi_ioc *iov, void **desc,
			      size_t count, const struct fi_ioc *compares, void **compare_desc,
			      size_t compare_count, struct fi_ioc *results, void **result_desc,
			      size_t result_count, TARGET, void *context)
{
	return compare_msg(fid, MSG(iov, desc, count, context), compares, compare_desc,
			   compare_count, results, result_desc, result_count, ofi_tx_flags(fid));
}

static ssize_t compare(struct fid_ep *fid, const void *buffer, size_t count, void *desc,
		       const void *expected, void *compare_desc, void *result, void *result_desc,
		       TARGET, void *context)
{
	return compare_msg(fid, MSG(ONE(buffer, count), &desc, 1, context), ONE(expected, count),
			   &compare_desc, 1, ONE(result, count), &result_desc, 1,
			   ofi_tx_flags(fid));
}

static int plain_valid(struct fid_ep *fid OFI_UNUSED, enum fi_datatype type, enum fi_op op,
		       size_t *count)
{
	return valid(type, op, PLAIN, count);
}

static int fetch_valid(struct fid_ep *fid OFI_UNUSED, enum fi_datatype type, enum fi_op op,
		       size_t *count)
{
	return valid(type, op, FETCH, count);
}

static int compare_valid(struct fid_ep *fid OFI_UNUSED, enum fi_datatype type, enum fi_op op,
			 size_t *count)
{
	return valid(type, op, COMPARE, count);
}

struct fi_ops_atomic ofi_atomic_ops = {
	.size = sizeof(ofi_atomic_ops),
	.write = plain,
	.writev = plain_vector,
	.writemsg = plain_msg,
	.inject = plain_inject,
	.readwrite = fetch,
	.readwritev = fetch_vector,
	.readwritemsg = fetch_msg,
	.compwrite = compare,
	.compwritev = compare_vector,
	.compwritemsg = compare_msg,
	.writevalid = plain_valid,
	.readwritevalid = fetch_valid,
	.compwritevalid = compare_valid,
};
