#include "bulk.h"

#include <string.h>
#include <weft_efasim.h>

#include "gpu.h"

#define MEET_TAG 300
#define BULK_TAG 301
#define PROTOCOLS_MAX 64
#define PAGE_WORDS (BULK_PAGE / sizeof(uint64_t))
/* A whole window may share one slow rail. */
#define PATIENCE_MS (6 * STUCK_SECONDS * 1000)

struct devices devices_of(struct weft_endpoint *endpoint)
{
	struct devices devices = {0};

	/* It reads "efa_0, efa_1 (...". */
	for (const char *at = efa_transport_of(endpoint).detail;
	     *at && *at != '(' && devices.count < sizeof(devices.names) / sizeof(*devices.names);) {
		size_t length = strcspn(at, ", ");

		snprintf(devices.names[devices.count++], sizeof(*devices.names), "%.*s",
			 (int)length, at);
		at += length + strspn(at + length, ", ");
	}
	return devices;
}

const char *bulk_kind_name(enum bulk_kind kind)
{
	return (const char *[]){"messages", "page writes", "page reads"}[kind];
}

bool is_simulated(void)
{
	return weft_efasim_count("reads") >= 0;
}

/* Unlike the team's own barrier, this makes progress. */
static void meet(const struct bulk *bulk)
{
	must(weft_send_wait(bulk->node.endpoint, bulk->node.next, NULL, 0, MEET_TAG, -1));
	must(weft_recv_wait(bulk->node.endpoint, bulk->node.next, NULL, 0, MEET_TAG, 0, -1, NULL));
}

static uint64_t swap(const struct bulk *bulk, uint64_t value)
{
	struct weft_endpoint *endpoint = bulk->node.endpoint;

	must(weft_send_wait(endpoint, bulk->node.next, &value, sizeof(value), MEET_TAG, -1));
	must(weft_recv_wait(endpoint, bulk->node.next, &value, sizeof(value), MEET_TAG, 0, -1,
			    NULL));
	return value;
}

static size_t pool_pages(const struct bulk *bulk)
{
	return BULK_WINDOW * bulk->size / BULK_PAGE;
}

/* No two pages of a batch are neighbours, and rank 1's run backwards. */
static void number_pages(struct bulk *bulk)
{
	size_t total = pool_pages(bulk), each = total / BULK_WINDOW;

	for (int rank = 0; rank < 2; rank++)
		bulk->pages[rank] = allocate(total * sizeof(uint32_t));
	for (size_t i = 0; i < total; i++) {
		bulk->pages[0][i] = (uint32_t)(i % each * BULK_WINDOW + i / each);
		bulk->pages[1][i] = (uint32_t)(total - 1 - bulk->pages[0][i]);
	}
}

static struct weft_endpoint_info endpoint_info(const struct bulk *bulk)
{
	struct weft_endpoint_info info;

	must(weft_endpoint_query(bulk->node.endpoint, &info));
	return info;
}

static uint64_t register_pool(const struct bulk *bulk)
{
	struct weft_region_opts opts = {
		bulk->pool, BULK_WINDOW * bulk->size,
		.flags = WEFT_REGION_READ | WEFT_REGION_WRITE | WEFT_REGION_PINNED |
			 (bulk->memory == BULK_GPU ? WEFT_REGION_DEVICE : 0)};
	uint64_t key;

	must(weft_region_register(bulk->node.endpoint, &opts, &key));
	while (endpoint_info(bulk).registering_bytes)
		must(weft_reactor_progress(bulk->node.reactor));
	return key;
}

void bulk_open(struct bulk *bulk, const struct devices *devices, unsigned rails)
{
	char transport[sizeof(devices->names) + 64] = "efa; efa_device=";
	size_t used = strlen(transport), size = BULK_WINDOW * bulk->size;

	for (unsigned i = 0; i < rails; i++)
		used += (size_t)snprintf(transport + used, sizeof(transport) - used, "%s,",
					 devices->names[i]);
	node_open(&bulk->node, bulk->team, transport);
	meet(bulk);
	bulk->pool = bulk->memory == BULK_GPU ? gpu_allocate(size) : allocate(size);
	number_pages(bulk);
	bulk->key = swap(bulk, bulk->memory == BULK_MALLOC ? 0 : register_pool(bulk));
}

void bulk_close(struct bulk *bulk)
{
	meet(bulk);
	node_close(&bulk->node, bulk->team);
	(bulk->memory == BULK_GPU ? gpu_release : free)(bulk->pool);
	free(bulk->pages[0]);
	free(bulk->pages[1]);
}

struct weft_peer_info bulk_peer(const struct bulk *bulk)
{
	struct weft_peer_info info;

	must(weft_peer_query(bulk->node.endpoint, bulk->node.next, &info));
	return info;
}

bool bulk_can(const struct bulk *bulk, enum bulk_kind kind)
{
	bool can = kind != BULK_WRITES || bulk_peer(bulk).self_copy & WEFT_COPY_WRITE;

	return swap(bulk, can) && can;
}

static bool is_source(const struct bulk *bulk)
{
	return bulk->team->rank == (bulk->kind == BULK_READS);
}

/* Every word of every page and every run differs, so that stale and misplaced data both show. */
static void make_page(const struct bulk *bulk, size_t page, uint64_t *words)
{
	uint64_t first = (bulk->seed * pool_pages(bulk) + page) * PAGE_WORDS;

	for (size_t i = 0; i < PAGE_WORDS; i++)
		words[i] = (first + i) * 0x9e3779b97f4a7c15;
}

void bulk_prepare(struct bulk *bulk, enum bulk_kind kind)
{
	uint64_t words[PAGE_WORDS] = {0};

	bulk->kind = kind;
	bulk->seed++;
	for (size_t page = 0; page < pool_pages(bulk); page++) {
		if (is_source(bulk))
			make_page(bulk, page, words);
		if (bulk->memory == BULK_GPU)
			gpu_copy_in(bulk->pool + page * BULK_PAGE, words, BULK_PAGE);
		else
			memcpy(bulk->pool + page * BULK_PAGE, words, BULK_PAGE);
	}
}

void bulk_verify(const struct bulk *bulk)
{
	uint64_t expected[PAGE_WORDS], copy[PAGE_WORDS];
	size_t total = pool_pages(bulk);

	for (size_t page = 0; !is_source(bulk) && page < total; page++) {
		const void *found = bulk->pool + page * BULK_PAGE;

		make_page(bulk, bulk->kind == BULK_MESSAGES ? page : total - 1 - page, expected);
		if (bulk->memory == BULK_GPU) {
			gpu_copy_out(copy, found, BULK_PAGE);
			found = copy;
		}
		if (memcmp(found, expected, BULK_PAGE) != 0)
			die("%s: wrong data in page %zu", bulk_kind_name(bulk->kind), page);
	}
}

static void post_message(const struct bulk *bulk, char *part, uint32_t flags)
{
	struct weft_msg msg = {.iov = &(struct iovec){part, bulk->size},
			       .iov_count = 1,
			       .peer = bulk->node.next,
			       .tag = BULK_TAG + (size_t)(part - bulk->pool) / bulk->size,
			       .flags = flags,
			       .context = part};

	must((bulk->team->rank ? weft_recvmsg : weft_sendmsg)(bulk->node.endpoint, &msg));
}

/* Each batch ends with a notice, which the target waits for as it would for a KV cache's pages. */
static void post_batch(const struct bulk *bulk, char *part, uint32_t flags)
{
	size_t first = (size_t)(part - bulk->pool) / BULK_PAGE;
	struct weft_rma rma = {.peer = bulk->node.next,
			       .key = bulk->key,
			       .imm = BULK_TAG,
			       .flags = flags | WEFT_NOTICE_MESSAGE,
			       .context = part};
	struct weft_batch_opts pages = {.count = bulk->size / BULK_PAGE,
					.local_pages = bulk->pages[0] + first,
					.remote_pages = bulk->pages[1] + first,
					.pool = bulk->pool,
					.pool_size = BULK_WINDOW * bulk->size,
					.page_size = BULK_PAGE};

	if (bulk->team->rank)
		must(weft_recv(bulk->node.endpoint, bulk->node.next, NULL, 0, BULK_TAG, 0, part));
	else
		must((bulk->kind == BULK_WRITES ? weft_write_batch : weft_read_batch)(
			bulk->node.endpoint, &rma, &pages));
}

static char *part_of(const struct bulk *bulk, uint64_t transfer)
{
	return bulk->pool + transfer % BULK_WINDOW * bulk->size;
}

static void post_next(struct bulk *bulk)
{
	(bulk->kind == BULK_MESSAGES ? post_message : post_batch)(
		bulk, part_of(bulk, bulk->posted++), bulk->memory == BULK_GPU ? WEFT_DEVICE : 0);
}

void bulk_start(struct bulk *bulk, uint64_t count)
{
	meet(bulk);
	bulk->count = count;
	bulk->posted = 0;
	bulk->start_ns = now_ns();
	while (bulk->posted < count && bulk->posted < BULK_WINDOW)
		post_next(bulk);
}

/* Returns the part of the pool that is free again. */
static size_t await_transfer(struct bulk *bulk)
{
	struct weft_completion done;

	if (!must(weft_wait(bulk->node.endpoint, &done, 1, PATIENCE_MS)))
		die("%s: none ended in %d seconds", bulk_kind_name(bulk->kind), PATIENCE_MS / 1000);
	if (done.status)
		die("%s: %s; %s", bulk_kind_name(bulk->kind), weft_strerror(done.status),
		    bulk_peer(bulk).reasons);
	bulk->protocol = done.protocol;
	return (size_t)((char *)done.context - bulk->pool) / bulk->size;
}

uint64_t bulk_finish(struct bulk *bulk)
{
	bool is_free[BULK_WINDOW] = {0};

	/* They may end in any order, and both ranks must use the parts in the same one. */
	for (uint64_t ended = 0; ended < bulk->count; ended++) {
		is_free[await_transfer(bulk)] = true;
		while (bulk->posted < bulk->count && is_free[bulk->posted % BULK_WINDOW]) {
			is_free[bulk->posted % BULK_WINDOW] = false;
			post_next(bulk);
		}
	}
	meet(bulk);
	return now_ns() - bulk->start_ns;
}

/* What we have sent by any protocol but those in which a device moves the application's bytes. */
static uint64_t count_staged(const struct bulk *bulk)
{
	struct weft_traffic_info all[PROTOCOLS_MAX];
	int count =
		must(weft_traffic_query(bulk->node.endpoint, bulk->node.next, all, PROTOCOLS_MAX));
	uint64_t bytes = 0;

	for (int i = 0; i < count && i < PROTOCOLS_MAX; i++)
		if (strcmp(all[i].protocol, "efa-read") != 0 &&
		    !strstr(all[i].protocol, "efa-rdma-"))
			bytes += all[i].sent_bytes;
	return bytes;
}

struct bulk_result bulk_measure(struct bulk *bulk, enum bulk_kind kind, uint64_t duration_ns)
{
	bulk->kind = kind;
	bulk_start(bulk, 1);
	uint64_t own = duration_ns / bulk_finish(bulk), theirs = swap(bulk, own);
	uint64_t count = bulk->team->rank ? theirs : own;

	bulk_prepare(bulk, kind);
	uint64_t staged = count_staged(bulk);

	bulk_start(bulk, count > BULK_WINDOW ? count : BULK_WINDOW);
	uint64_t elapsed = bulk_finish(bulk);

	staged = count_staged(bulk) - staged;
	bulk_verify(bulk);
	return (struct bulk_result){1e9 * (double)(bulk->count * bulk->size) / (double)elapsed,
				    staged};
}
