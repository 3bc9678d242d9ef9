/* UCX through its tag API, single-threaded and with only the transports that the job names. */
#include <string.h>
#include <ucp/api/ucp.h>

#include "contender.h"

#define ADDRESS_MAX 4096

static ucp_context_h library;
static ucp_worker_h worker;
static ucp_ep_h endpoint;
static int pending;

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
	while (pending)
		ucp_worker_progress(worker);
}

static ucp_context_h open_context(const char *transport)
{
	ucp_params_t params = {
		.field_mask = UCP_PARAM_FIELD_FEATURES | UCP_PARAM_FIELD_ESTIMATED_NUM_EPS,
		.features = UCP_FEATURE_TAG,
		.estimated_num_eps = 1,
	};
	bool tcp = !strcmp(transport, "tcp");
	ucp_config_t *config;
	ucp_context_h context;

	check(ucp_config_read(NULL, NULL, &config));
	check(ucp_config_modify(config, "TLS", tcp ? "tcp" : "sm"));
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

void contender_open(struct team *team, const struct contest *contest)
{
	ucp_worker_params_t params = {.field_mask = UCP_WORKER_PARAM_FIELD_THREAD_MODE,
				      .thread_mode = UCS_THREAD_MODE_SINGLE};

	/* With its default segments, UCX moves large messages over TCP at a third of the speed. */
	if (contest->job.size > 65536) {
		setenv("UCX_TCP_TX_SEG_SIZE", "1M", 0);
		setenv("UCX_TCP_RX_SEG_SIZE", "1M", 0);
		setenv("UCX_WARN_UNUSED_ENV_VARS", "n", 0);
	}
	library = open_context(contest->transport);
	check(ucp_worker_create(library, &params, &worker));
	connect_to_other(team);
}

struct result contender_run(struct team *team, const struct contest *contest)
{
	static const struct driver driver = {start_send, start_receive, finish};

	return run_job(&driver, team, &contest->job);
}

void contender_close(struct team *team)
{
	team_barrier(team);
	ucp_worker_destroy(worker);
	ucp_cleanup(library);
}
