/* What an endpoint's settings say about TLS, and whether a connection stays on this host. */
#include <fcntl.h>
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

#include "tcp/hello.h"

const char *weft_tcp_why_no_tls(const struct weft_tcp *tcp)
{
	if (!weft_tls_library())
		return "this weft was built without OpenSSL";
	if (weft_tcp_settings(tcp)->encryption == WEFT_ENCRYPTION_OFF)
		return "we have encryption=off";
	return NULL;
}

bool weft_tcp_tls_checks_callers(const struct weft_tcp *tcp)
{
	return weft_file_is_set(weft_tcp_settings(tcp)->tls_client_ca);
}

int weft_tcp_need_tls(struct weft_tcp *tcp)
{
	return tcp->tls ? 0
			: WEFT_ABOVE_STANDARD_FDS(
				  weft_tls_context_open(weft_tcp_settings(tcp), &tcp->tls));
}

static void describe(struct weft_tcp *tcp)
{
	struct weft_endpoint *endpoint = tcp->transport.endpoint;
	char *detail = endpoint->details[WEFT_TRANSPORT_TCP];

	if (weft_tcp_why_no_tls(tcp))
		snprintf(detail, sizeof(*endpoint->details), "no TLS, since %s",
			 weft_tcp_why_no_tls(tcp));
	else
		snprintf(detail, sizeof(*endpoint->details), "TLS %s, by %s",
			 weft_tcp_requires_tls(tcp) ? "always"
						    : "for names that lead off this host",
			 weft_tls_library());
}

int weft_tcp_encryption_open(struct weft_tcp *tcp)
{
	const struct weft_settings *settings = weft_tcp_settings(tcp);
	const char *obstacle = weft_tcp_why_no_tls(tcp);
	const char *demand = weft_settings_demand_tls(settings);
	bool certified = weft_file_is_set(settings->tls_certificate);

	describe(tcp);
	if (obstacle && demand)
		return weft_fail(-EINVAL, "%s needs TLS, and %s", demand, obstacle);
	if (!weft_tls_library() && certified && settings->encryption != WEFT_ENCRYPTION_OFF)
		return weft_fail(-EINVAL, "tls_certificate needs TLS, and %s", obstacle);
	if (obstacle)
		return 0;
	if (!certified && weft_file_is_set(settings->tls_key))
		return weft_fail(-EINVAL, "tls_key needs tls_certificate");
	if (!certified && weft_tcp_tls_checks_callers(tcp))
		return weft_fail(-EINVAL, "tls_client_ca needs tls_certificate");
	return certified || weft_file_is_set(settings->tls_ca) ? weft_tcp_need_tls(tcp) : 0;
}

/* The first 32 bits of the kernel's boot id, which its containers share; or 0. */
static uint32_t read_boot_id(void)
{
	int fd = WEFT_FD_OPEN(open("/proc/sys/kernel/random/boot_id", O_RDONLY | O_CLOEXEC));
	char digits[9] = "";
	bool known = fd >= 0 && read(fd, digits, sizeof(digits) - 1) > 0;

	weft_fd_close(&fd);
	return known ? (uint32_t)strtoul(digits, NULL, 16) : 0;
}

struct weft_tcp_locality weft_tcp_locality_of(struct weft_tcp *tcp, int fd, bool calling)
{
	struct weft_inet own = weft_inet_of_socket(fd), far = weft_inet_of_peer(fd);

	if (!far.port ||
	    (!weft_inet_is_loopback(&far) && memcmp(own.ip, far.ip, sizeof(own.ip)) != 0))
		return (struct weft_tcp_locality){0};
	if (!tcp->boot_id)
		tcp->boot_id = read_boot_id();
	return (struct weft_tcp_locality){tcp->boot_id, calling ? own.port : far.port,
					  calling ? far.port : own.port};
}

void weft_tcp_describe_tls(const struct weft_tls *tls, struct weft_peer_info *info)
{
	if (!tls)
		return;
	info->encryption = weft_tls_is_by_key(tls) ? "tls-psk" : "tls-certificate";
	info->cipher = weft_tls_cipher(tls);
	weft_tls_peer_name(tls, info->certificate_name, sizeof(info->certificate_name));
}
