/* UCX through its tag and RMA APIs, single-threaded and with only the transports that the job
 * names. */
#include <string.h>
#include <ucp/api/ucp.h>

#include "contender.h"

#define ADDRESS_MAX 4096

static ucp_context_h library;
static ucp_worker_h worker;
static ucp_ep_h endpoint;
static int pending;

static struct {
	ucp_mem_h own;
	ucp_rkey_h key;
	uint64_t address;
} region;

static struct pool pool;

const char *contender_version(void)
{
	return ucp_get_version_string();
}

static void check(ucs_status_t status)
{
	if (status != UCS_OK)
		die("UCX: %s", ucs_status_string(status));
}

static void sent(void *request, ucs_status_t status, void *context)
{
	(void)context;
	check(status);
	ucp_request_free(request);
	pending--;
}

static void received(void *request, ucs_status_t status, const ucp_tag_recv_info_t *info,
		     void *context)
{
	(void)info;
	sent(request, status, context);
}

static inline void track(ucs_status_ptr_t request)
{
	if (UCS_PTR_IS_ERR(request))
		check(UCS_PTR_STATUS(request));
	pending += request != NULL;
}

/* A small send completes inside the call, which is all the completion that UCX gives it. */
static inline void start_send(const void *buffer, size_t length, uint64_t tag)
{
	static const ucp_request_param_t param = {.op_attr_mask = UCP_OP_ATTR_FIELD_CALLBACK,
						  .cb.send = sent};

	track(ucp_tag_send_nbx(endpoint, buffer, length, tag, &param));
}

static inline void start_receive(void *buffer, size_t length, uint64_t tag)
{
	static const ucp_request_param_t param = {
		.op_attr_mask = UCP_OP_ATTR_FIELD_CALLBACK | UCP_OP_ATTR_FLAG_NO_IMM_CMPL,
		.cb.recv = received,
	};

	track(ucp_tag_recv_nbx(worker, buffer, length, tag, UINT64_MAX, &param));
}

static inline void finish(void)
{
	while (pending > 0)
		ucp_worker_progress(worker);
}

static inline void send_active(const void *buffer, size_t length, uint64_t tag)
{
	static const ucp_request_param_t param = {.op_attr_mask = UCP_OP_ATTR_FIELD_CALLBACK,
						  .cb.send = sent};

	(void)tag;
	track(ucp_am_send_nbx(endpoint, 0, NULL, 0, buffer, length, &param));
}

static inline void expect_active(void *buffer, size_t length, uint64_t tag)
{
	(void)buffer, (void)length, (void)tag;
	pending++;
}

static ucs_status_t handle_active(void *context, const void *header, size_t header_length,
				  void *data, size_t length, const ucp_am_recv_param_t *param)
{
	(void)context, (void)header, (void)header_length, (void)data, (void)length, (void)param;
	pending--;
	return UCS_OK;
}

static inline void write_and_flush(const uint64_t *value)
{
	static const ucp_request_param_t param = {.op_attr_mask = UCP_OP_ATTR_FIELD_CALLBACK,
						  .cb.send = sent};

	track(ucp_put_nbx(endpoint, value, sizeof(*value), region.address, region.key, &param));
	track(ucp_ep_flush_nbx(endpoint, &param));
	finish();
}

static inline uint64_t fetch_add(void)
{
	static const uint64_t one = 1;
	static uint64_t before;
	static const ucp_request_param_t param = {
		.op_attr_mask = UCP_OP_ATTR_FIELD_CALLBACK | UCP_OP_ATTR_FIELD_DATATYPE |
				UCP_OP_ATTR_FIELD_REPLY_BUFFER,
		.cb.send = sent,
		.datatype = ucp_dt_make_contig(sizeof(one)),
		.reply_buffer = &before,
	};

	track(ucp_atomic_op_nbx(endpoint, UCP_ATOMIC_OP_ADD, &one, 1, region.address, region.key,
				&param));
	finish();
	return before;
}

static void move_by_puts(const struct pool *pages)
{
	static const ucp_request_param_t param = {.op_attr_mask = UCP_OP_ATTR_FIELD_CALLBACK,
						  .cb.send = sent};

	if (pages->team->rank) {
		start_receive(NULL, 0, REPLY_TAG);
		finish();
		return;
	}
	for (size_t i = 0; i < pages->count; i++)
		track(ucp_put_nbx(endpoint, page_of(pages, 0, i).iov_base, pages->page_size,
				  (uintptr_t)page_of(pages, 1, i).iov_base, region.key, &param));
	track(ucp_ep_flush_nbx(endpoint, &param));
	finish();
	start_send(NULL, 0, REPLY_TAG);
	finish();
}

static ucp_context_h open_context(const struct contest *contest)
{
	ucp_params_t params = {
		.field_mask = UCP_PARAM_FIELD_FEATURES | UCP_PARAM_FIELD_ESTIMATED_NUM_EPS,
		.features = UCP_FEATURE_TAG |
			    (is_access(contest->job.pattern) ? UCP_FEATURE_RMA | UCP_FEATURE_AMO64
							     : 0) |
			    (contest->pages ? UCP_FEATURE_RMA : 0) |
			    (contest->active ? UCP_FEATURE_AM : 0),
		.estimated_num_eps = 1,
	};
	bool tcp = !strcmp(contest->transport, "tcp");
	ucp_config_t *config;
	ucp_context_h context;

	check(ucp_config_read(NULL, NULL, &config));
	check(ucp_config_modify(config, "TLS",
				tcp                ? "tcp"
				: contest->refused ? "posix,self"
						   : "sm"));
	if (tcp)
		check(ucp_config_modify(config, "NET_DEVICES", "lo"));
	check(ucp_init(&params, config, &context));
	ucp_config_release(config);
	return context;
}

static void connect_to_other(struct team *team)
{
	static char own[ADDRESS_MAX], all[2][ADDRESS_MAX];
	ucp_address_t *address;
	size_t length;

	check(ucp_worker_get_address(worker, &address, &length));
	if (length > sizeof(own))
		die("UCX: an address of %zu bytes is too long", length);
	memcpy(own, address, length);
	ucp_worker_release_address(worker, address);
	team_gather(team, own, all, sizeof(own));
	ucp_ep_params_t params = {.field_mask = UCP_EP_PARAM_FIELD_REMOTE_ADDRESS,
				  .address = (ucp_address_t *)all[!team->rank]};

	check(ucp_ep_create(worker, &params, &endpoint));
}

/* With no @start UCX allocates the memory, which it can then reach with loads and stores. */
static void expose(struct team *team, void *start, size_t size)
{
	static struct {
		uint64_t address;
		char key[ADDRESS_MAX];
	} own, all[2];
	ucp_mem_map_params_t params = {.field_mask = UCP_MEM_MAP_PARAM_FIELD_ADDRESS |
						     UCP_MEM_MAP_PARAM_FIELD_LENGTH |
						     UCP_MEM_MAP_PARAM_FIELD_FLAGS,
				       .address = start,
				       .length = size,
				       .flags = start ? 0 : UCP_MEM_MAP_ALLOCATE};
	ucp_mem_attr_t attributes = {.field_mask = UCP_MEM_ATTR_FIELD_ADDRESS};
	void *packed;
	size_t length;

	check(ucp_mem_map(library, &params, &region.own));
	check(ucp_mem_query(region.own, &attributes));
	check(ucp_rkey_pack(library, region.own, &packed, &length));
	if (length > sizeof(own.key))
		die("UCX: a key of %zu bytes is too long", length);
	own.address = (uintptr_t)attributes.address;
	memcpy(own.key, packed, length);
	ucp_rkey_buffer_release(packed);
	team_gather(team, &own, all, sizeof(own));
	region.address = all[!team->rank].address;
	check(ucp_ep_rkey_unpack(endpoint, all[!team->rank].key, &region.key));
}

void contender_open(struct team *team, const struct contest *contest)
{
	ucp_worker_params_t params = {.field_mask = UCP_WORKER_PARAM_FIELD_THREAD_MODE,
				      .thread_mode = UCS_THREAD_MODE_SINGLE};

	/* With its default segments, UCX moves large messages over TCP at a third of the speed. */
	if (!strcmp(contest->transport, "tcp") && contest->job.size > 65536) {
		setenv("UCX_TCP_TX_SEG_SIZE", "1M", 0);
		setenv("UCX_TCP_RX_SEG_SIZE", "1M", 0);
		setenv("UCX_WARN_UNUSED_ENV_VARS", "n", 0);
	}
	library = open_context(contest);
	check(ucp_worker_create(library, &params, &worker));
	if (contest->active)
		check(ucp_worker_set_am_recv_handler(
			worker,
			&(ucp_am_handler_param_t){.field_mask = UCP_AM_HANDLER_PARAM_FIELD_ID |
								UCP_AM_HANDLER_PARAM_FIELD_CB,
						  .cb = handle_active}));
	connect_to_other(team);
	if (is_access(contest->job.pattern))
		expose(team, NULL, sizeof(uint64_t));
	if (!contest->pages)
		return;
	pool_open(&pool, team, allocate(POOL_SIZE), contest->pages);
	pool.page_size = contest->job.size;
	expose(team, pool.starts[team->rank], POOL_SIZE);
}

struct result contender_run(struct team *team, const struct contest *contest)
{
	static const struct driver driver = {start_send, start_receive, finish, write_and_flush,
					     fetch_add};
	static const struct driver active = {send_active, expect_active, finish};

	if (contest->pages)
		return (struct result){pool_time(&pool, move_by_puts)};
	if (contest->active)
		return run_job(&active, team, &contest->job);
	return run_job(&driver, team, &contest->job);
}

void contender_close(struct team *team)
{
	team_barrier(team);
	if (region.key)
		ucp_rkey_destroy(region.key);
	ucp_worker_destroy(worker);
	if (region.own)
		ucp_mem_unmap(library, region.own);
	ucp_cleanup(library);
}
