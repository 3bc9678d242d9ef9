/* Each of the provider's allocations fails in turn, alone and together with the next. */
#include <dlfcn.h>

#include "node.h"

#ifdef SANITIZED

TEST(a_call_that_finds_no_memory_says_so_and_can_be_repeated)
{
	print_message("skipped: the sanitizer has the allocator\n");
	skip();
}

#else

#define ENDPOINTS 2
#define KEY 7

static volatile unsigned first_to_fail, to_fail, calls;
static volatile bool failing_all;

/* Only the provider's own calls, and those of the weft inside it. */
static bool fails(const void *caller)
{
	Dl_info info;

	return to_fail && dladdr(caller, &info) && strstr(info.dli_fname, "libweft-fi") &&
	       (failing_all || calls++ - first_to_fail < to_fail);
}

/* These stand in front of the C library's. */
#define ALLOCATOR(name, parameters, ...)                                                           \
	void *name parameters                                                                      \
	{                                                                                          \
		static __typeof__(name) *real;                                                     \
                                                                                                   \
		if (!real)                                                                         \
			*(void **)&real = dlsym(RTLD_NEXT, #name);                                 \
		if (!fails(__builtin_return_address(0)))                                           \
			return real(__VA_ARGS__);                                                  \
		errno = ENOMEM;                                                                    \
		return NULL;                                                                       \
	}

ALLOCATOR(malloc, (size_t size), size)
ALLOCATOR(calloc, (size_t nmemb, size_t size), nmemb, size)
ALLOCATOR(reallocarray, (void *ptr, size_t nmemb, size_t size), ptr, nmemb, size)
ALLOCATOR(aligned_alloc, (size_t alignment, size_t size), alignment, size)

#define insist(call)                                                                               \
	do {                                                                                       \
		ssize_t answer_;                                                                   \
                                                                                                   \
		while ((answer_ = (call)) == -FI_ENOMEM)                                           \
			continue;                                                                  \
		check_ok(answer_);                                                                 \
	} while (0)

/* An operation may also find no memory after it has been accepted. */
#define insist_on_success(node, request, call)                                                     \
	do {                                                                                       \
		fresh(request);                                                                    \
		insist(call);                                                                      \
	} while (finish(node, request) == FI_ENOMEM);                                              \
	check_ok((request)->entry.err)

static int insert_own(struct node *node)
{
	struct weft_address name = name_of(node->ep);
	int err = 0;

	fi_av_insert(node->av, &name, 1, &node->other, FI_SYNC_ERR, &err);
	return -err;
}

/* Empties the endpoint's pool, so that even undoing a half-made region has to allocate. */
static void use_up_operations(struct fid_ep *endpoint)
{
	ssize_t err;

	failing_all = true;
	while (!(err = fi_recv(endpoint, NULL, 0, NULL, FI_ADDR_UNSPEC, NULL)))
		continue;
	failing_all = false;
	check_equal(err, -FI_ENOMEM);
}

static void talk_to_itself(struct node *node)
{
	uint64_t word = 0, seven = 7, got = 0;
	struct fi_msg_tagged message = {ONE_BUFFER(&seven, 8), .addr = node->other};
	struct request request;
	struct fid_mr *region;

	insist(fi_mr_reg(node->domain, &word, 8, FI_REMOTE_WRITE, 0, KEY, 0, &region, NULL));
	message.context = &request;
	insist_on_success(node, &request, fi_tsendmsg(node->ep, &message, FI_INJECT));
	insist_on_success(node, &request,
			  fi_trecv(node->ep, &got, 8, NULL, node->other, 0, 0, &request));
	insist_on_success(node, &request,
			  fi_write(node->ep, &got, 8, NULL, node->other, 0, KEY, &request));
	check_equal(word, 7);
	check_ok(fi_close(&region->fid));
}

static void live_once(struct fid_fabric *fabric, struct fi_info *info)
{
	struct fi_cq_attr cq = {.format = FI_CQ_FORMAT_TAGGED, .wait_obj = FI_WAIT_FD};
	struct fid_ep *endpoints[ENDPOINTS];
	struct fid_cntr *counter;
	struct node node = {0};

	insist(fi_domain(fabric, info, &node.domain, NULL));
	insist(fi_av_open(node.domain, &(struct fi_av_attr){0}, &node.av, NULL));
	insist(fi_cq_open(node.domain, &cq, &node.cq, NULL));
	insist(fi_cntr_open(node.domain, &(struct fi_cntr_attr){0}, &counter, NULL));
	for (int i = 0; i < ENDPOINTS; i++) {
		insist(fi_endpoint(node.domain, info, &endpoints[i], NULL));
		check_ok(fi_ep_bind(endpoints[i], &node.av->fid, 0));
		check_ok(fi_ep_bind(endpoints[i], &node.cq->fid, FI_TRANSMIT | FI_RECV));
		check_ok(fi_ep_bind(endpoints[i], &counter->fid, FI_WRITE));
		insist(fi_enable(endpoints[i]));
		use_up_operations(endpoints[i]);
	}
	node.ep = endpoints[0];
	node.rx_cq = node.cq;
	insist(insert_own(&node));
	talk_to_itself(&node);
	check_equal(fi_cntr_read(counter), 1);
	for (int i = 0; i < ENDPOINTS; i++)
		check_ok(fi_close(&endpoints[i]->fid));
	check_ok(fi_close(&counter->fid));
	check_ok(fi_close(&node.cq->fid));
	check_ok(fi_close(&node.av->fid));
	check_ok(fi_close(&node.domain->fid));
}

TEST(a_call_that_finds_no_memory_says_so_and_can_be_repeated)
{
	struct fi_info *hints = hints_for((struct node_setup){0}), *info;
	struct fid_fabric *fabric;

	check_ok(setenv("WEFT_LOG", "off", 1));
	check_ok(setenv("WEFT_TRANSPORTS", profile()->transport, 1));
	check_ok(fi_getinfo(API, NULL, NULL, 0, hints, &info));
	check_ok(fi_fabric(info->fabric_attr, &fabric, NULL));
	int descriptors = open_descriptors();

	for (to_fail = 1; to_fail <= 2; to_fail++) {
		first_to_fail = 0;
		do {
			calls = 0;
			live_once(fabric, info);
			check_equal(open_descriptors(), descriptors);
		} while (first_to_fail++ < calls);
		check(first_to_fail > 10);
	}
	to_fail = 0;
	check_ok(fi_close(&fabric->fid));
	fi_freeinfo(info);
	fi_freeinfo(hints);
}

#endif
