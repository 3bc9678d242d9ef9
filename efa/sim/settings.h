/* What a process asks of its device. Each setting is an option and an environment variable. */
#ifndef EFASIM_SETTINGS_H
#define EFASIM_SETTINGS_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#define COUNT(array) (sizeof(array) / sizeof((array)[0]))

#define HOSTS_MAX 65536
#define DEVICES_MAX 32
#define QPS_MAX 16384
#define AHS_MAX 16384
#define MRS_MAX (1 << 18)
#define STATUS_MAX 255
#define SETTING_NAME_MAX 40

enum profile {
	PROFILE_SEND,
	PROFILE_READ,
	PROFILE_FULL,
};

enum feature {
	FEATURE_CHANNEL = 1 << 0,
	FEATURE_SGID = 1 << 1,
	FEATURE_RNR_RETRY = 1 << 2,
	FEATURE_UNSOLICITED = 1 << 3,
	FEATURE_WIDE_WQE = 1 << 4,
	FEATURE_WIDE_ID = 1 << 5,
	FEATURE_DMABUF = 1 << 6,
	FEATURE_PEER_MEMORY = 1 << 7,
	FEATURE_READ = 1 << 8,
	FEATURE_WRITE = 1 << 9,
};

struct faults {
	uint64_t seed;
	uint64_t reorder;
	uint64_t delay_us;
	uint64_t rnr_percent;
	uint64_t fail_status;
	uint64_t fail_op; /* 0 for any, or the WQE's operation plus 1 */
	uint64_t fail_after;
	uint64_t fail_count;
	uint64_t fail_delivered;
	uint64_t wrong_qkey_status;
	uint64_t timeout_ms;
};

struct settings {
	uint64_t host;
	uint64_t layout;
	uint64_t profile;
	uint64_t without;
	uint64_t part_id;
	uint64_t max_sq, max_rq, max_cqe;
	uint64_t max_message, max_rdma;
	uint64_t max_qp, max_cq, max_pd, max_ah, max_mr, max_mr_size;
	uint64_t max_mr_pages, max_pages, max_contexts;
	uint64_t reuse_qpn;
	uint64_t gpu_flush;
	uint64_t slowdown; /* 0 without the timing model */
	struct faults faults;
};

/* The option's name, or NULL past the last. */
const char *setting_name(size_t index);
void setting_variable(size_t index, char variable[SETTING_NAME_MAX]);
/* Reads the environment. A bad value is explained on standard error. */
bool settings_read(struct settings *settings);
bool settings_have(const struct settings *settings, enum feature feature);

bool parse_number(const char *text, uint64_t least, uint64_t most, uint64_t *out);
__attribute__((format(printf, 1, 2))) void complain(const char *format, ...);

#endif
