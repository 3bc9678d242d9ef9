/*
 * A decoder has a prefill worker fill a request's KV cache: one batch of scattered pages for each
 * layer. The first worker is killed on the way, and a second goes on from that layer.
 */
#include "must.h"

#include <err.h>
#include <signal.h>
#include <string.h>
#include <sys/wait.h>
#include <unistd.h>

#define LAYERS 8
#define PAGE_SIZE ((size_t)16384)
#define POOL_PAGES 512 /* In each layer. */
#define LAYER_SIZE (POOL_PAGES * PAGE_SIZE)
#define PROMPT_PAGES 200
#define WORKERS_MAX 3
#define PATIENCE_MS 30000

enum {
	TAG_READY,
	TAG_REQUEST,
	TAG_LAYER /* The first layer's notice. The others count on from it. */
};

/* Only as many pages are sent as the prompt has. */
struct request {
	uint64_t key;
	uint64_t first_layer;
	uint32_t pages[POOL_PAGES];
};

static char content_of(uint64_t layer, size_t page)
{
	return (char)(1 + (layer * 31 + page) % 100);
}

static struct weft_completion await_one(struct weft_endpoint *endpoint)
{
	struct weft_completion done;

	must(weft_wait(endpoint, &done, 1, -1));
	if (done.status)
		errx(1, "%s", weft_strerror(done.status));
	return done;
}

static void prefill(struct weft_endpoint *endpoint, weft_peer_id decoder, uint64_t fatal_layer)
{
	static char pool[LAYER_SIZE];
	uint32_t our_pages[POOL_PAGES];
	struct weft_batch *batch;

	/* A borrowed receive needs no buffer, so the request may have any number of pages. */
	must(weft_send_wait(endpoint, decoder, NULL, 0, TAG_READY, PATIENCE_MS));
	must(weft_borrow(endpoint, decoder, sizeof(struct request), TAG_REQUEST, 0, NULL));
	struct weft_completion view = await_one(endpoint);
	const struct request *request = view.buffer;
	struct weft_batch_opts pages = {.count = (view.length - offsetof(struct request, pages)) /
						 sizeof(uint32_t),
					.local_pages = our_pages,
					.remote_pages = request->pages,
					.pool = pool,
					.pool_size = sizeof(pool),
					.page_size = PAGE_SIZE};

	for (uint32_t i = 0; i < pages.count; i++)
		our_pages[i] = POOL_PAGES - 1 - i;
	/* Every layer has the same page numbers, so one prepared batch serves them all. */
	must(weft_batch_prepare(&pages, &batch));
	for (uint64_t layer = request->first_layer; layer < LAYERS; layer++) {
		struct weft_rma rma = {.peer = decoder,
				       .key = request->key,
				       .address = layer * LAYER_SIZE,
				       .imm = TAG_LAYER + layer,
				       .flags = WEFT_NOTICE_MESSAGE | WEFT_DELIVERED,
				       .timeout_ms = PATIENCE_MS};

		for (size_t i = 0; i < pages.count; i++)
			memset(pool + our_pages[i] * PAGE_SIZE, content_of(layer, i), PAGE_SIZE);
		must(weft_write_prepared(endpoint, &rma, batch));
		if (layer == fatal_layer)
			raise(SIGKILL);
		await_one(endpoint);
	}
	weft_batch_free(batch);
	must(weft_release(endpoint, view.buffer, view.length));
}

static pid_t start_worker(const struct weft_address *decoder_address, uint64_t fatal_layer)
{
	struct weft_reactor *reactor;
	struct weft_endpoint *endpoint;
	weft_peer_id decoder;

	fflush(stdout);
	pid_t pid = fork();

	if (pid < 0)
		err(1, "fork");
	if (pid)
		return pid;
	must(weft_reactor_open(NULL, &reactor));
	must(weft_endpoint_open(reactor, NULL, &endpoint));
	must(weft_table_insert(weft_endpoint_table(endpoint), decoder_address, &decoder));
	prefill(endpoint, decoder, fatal_layer);
	must(weft_reactor_close(reactor));
	_exit(0);
}

/* Moves the request's first layer on as far as the next worker gets. */
static void have_filled(struct weft_endpoint *endpoint, char *pool, struct request *request)
{
	struct weft_region_opts region = {pool, LAYERS * LAYER_SIZE, .flags = WEFT_REGION_WRITE};
	struct weft_completion ready;
	int status = 0;

	must(weft_recv_wait(endpoint, WEFT_PEER_ANY, NULL, 0, TAG_READY, 0, PATIENCE_MS, &ready));
	must(weft_region_register(endpoint, &region, &request->key));
	must(weft_send_wait(endpoint, ready.peer, request,
			    offsetof(struct request, pages[PROMPT_PAGES]), TAG_REQUEST,
			    PATIENCE_MS));
	/* Each wait names the worker, and so fails if that dies. */
	while (request->first_layer < LAYERS &&
	       !(status = weft_recv_wait(endpoint, ready.peer, NULL, 0,
					 TAG_LAYER + request->first_layer, 0, PATIENCE_MS, NULL)))
		request->first_layer++;
	if (status)
		printf("no layer %d: %s\n", (int)request->first_layer, weft_strerror(status));
	/* Even a worker that was only slow can touch no page once this has completed. */
	must(weft_region_deregister(endpoint, request->key, NULL, NULL));
	await_one(endpoint);
}

static void check_cache(const char *pool, const struct request *request)
{
	for (uint64_t layer = 0; layer < LAYERS; layer++) {
		for (size_t i = 0; i < PROMPT_PAGES; i++) {
			const char *page =
				pool + layer * LAYER_SIZE + request->pages[i] * PAGE_SIZE;

			if (*page != content_of(layer, i) ||
			    memcmp(page, page + 1, PAGE_SIZE - 1) != 0)
				errx(1, "a page is wrong");
		}
	}
}

int main(void)
{
	struct request request = {0};
	struct weft_reactor *reactor;
	struct weft_endpoint *endpoint;
	struct weft_address address;
	void *pool;
	int workers = 0;

	for (uint32_t i = 0; i < PROMPT_PAGES; i++)
		request.pages[i] = i * 37 % POOL_PAGES;
	must(weft_mem_alloc(LAYERS * LAYER_SIZE, &pool));
	must(weft_reactor_open(NULL, &reactor));
	must(weft_endpoint_open(reactor, NULL, &endpoint));
	must(weft_endpoint_address(endpoint, &address));
	for (; request.first_layer < LAYERS; workers++) {
		if (workers == WORKERS_MAX)
			errx(1, "%d workers have failed", workers);
		pid_t worker = start_worker(&address, workers ? LAYERS : 3);

		have_filled(endpoint, pool, &request);
		if (request.first_layer < LAYERS)
			kill(worker, SIGKILL);
	}
	check_cache(pool, &request);
	printf("%d workers filled %d layers of %d pages\n", workers, LAYERS, PROMPT_PAGES);
	must(weft_reactor_close(reactor));
	while (wait(NULL) > 0)
		continue;
	return weft_mem_free(pool);
}
