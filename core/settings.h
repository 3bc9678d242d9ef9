/* Every setting: one table, read from the environment and from option strings. */
#ifndef WEFT_CORE_SETTINGS_H
#define WEFT_CORE_SETTINGS_H

#include "core/base/error.h"

enum weft_transport_id {
	WEFT_TRANSPORT_SELF,
	WEFT_TRANSPORT_SHM,
	WEFT_TRANSPORT_EFA,
	WEFT_TRANSPORT_TCP,
	WEFT_TRANSPORT_COUNT
};

enum weft_backend_choice {
	WEFT_BACKEND_AUTO,
	WEFT_BACKEND_URING,
	WEFT_BACKEND_EPOLL
};

enum weft_ptracer_choice {
	WEFT_PTRACER_OFF,
	WEFT_PTRACER_PARENT,
	WEFT_PTRACER_ANY
};

enum weft_encryption_choice {
	WEFT_ENCRYPTION_OFF,
	WEFT_ENCRYPTION_AUTO,
	WEFT_ENCRYPTION_REQUIRED
};

#define WEFT_PATH_SIZE 512

enum weft_listen_choice {
	WEFT_LISTENING_AUTO,
	WEFT_LISTENING_NAMED,
	WEFT_LISTENING_OFF
};

/* The highest count for buffer_after. */
#define WEFT_BUFFER_AFTER_MAX 96
/* This also bounds the answers that a peer can make us queue. */
#define WEFT_SEND_QUEUE_MAX (1 << 20)

#define WEFT_PUSH_MAX_AUTO UINT64_MAX
#define WEFT_TCP_STRIPES_AUTO UINT64_MAX
#define WEFT_TCP_STRIPES_MAX 8

struct weft_settings {
	uint64_t backend;
	uint64_t log;
	uint64_t spin_ns;
	uint64_t stat;
	uint64_t transports; /* A bit for each one that is required; 0 is whichever work. */
	uint64_t send_queue;
	uint64_t recv_queue;
	uint64_t unexpected_budget;
	uint64_t buffer_after;
	uint64_t polling;
	uint64_t single_copy;
	uint64_t push_max;
	uint64_t ptracer;
	uint64_t ipc_cache_entries;
	uint64_t ipc_cache_bytes;
	uint64_t connect_timeout_ns;
	uint64_t tcp_timeout_ns;
	uint64_t tcp_stripes;
	uint64_t efa_receives;
	uint64_t tcp_ports; /* The first, and the last << 16; 0 leaves it to the kernel. */
	uint64_t listen;
	uint64_t peer_budget;
	char tcp_interfaces[128];
	char shm_directory[1024];
	char efa_device[256];
	uint64_t encryption;
	char tls_certificate[WEFT_PATH_SIZE];
	char tls_key[WEFT_PATH_SIZE];
	char tls_ca[WEFT_PATH_SIZE];
	char tls_client_ca[WEFT_PATH_SIZE];
};

/* For a setting that names a file or a directory. */
bool weft_file_is_set(const char *path);
/* Names a setting that rules out TCP in the clear; or NULL. */
const char *weft_settings_demand_tls(const struct weft_settings *settings);

/* Defaults, then the WEFT_* variables of @environment. */
int weft_settings_load(struct weft_settings *settings, char *const *environment);

/* Applies "name=value; name=value". An endpoint may not change its reactor's settings. */
int weft_settings_apply(struct weft_settings *settings, const char *string, bool for_reactor);

/* NULL if there is none. */
const char *weft_settings_shm_directory(const struct weft_settings *settings);

void weft_settings_warn_unknown(char *const *environment, const struct weft_log *log);
int weft_settings_describe(unsigned index, char *const *environment,
			   struct weft_setting_info *info);

#endif
