/* Addresses that stand for a node and a service: a prefix, then numeric "host:port" and zeros. */
#include <netdb.h>
#include <stdio.h>

#include "provider.h"

/* weft's own addresses start with their format's version, a small number. */
#define PREFIX "name:"
#define PREFIX_LENGTH (sizeof(PREFIX) - 1)
#define ANY_HOST "0.0.0.0"
#define HOST_SIZE (WEFT_ADDRESS_SIZE - sizeof(PREFIX "[]:65535") + 1)

static int write_name(const struct addrinfo *found, struct weft_address *out)
{
	char host[HOST_SIZE], port[sizeof("65535")];
	int code = getnameinfo(found->ai_addr, found->ai_addrlen, host, sizeof(host), port,
			       sizeof(port), NI_NUMERICHOST | NI_NUMERICSERV);

	if (!code)
		snprintf((char *)out->bytes, sizeof(out->bytes),
			 found->ai_family == AF_INET6 ? PREFIX "[%s]:%s" : PREFIX "%s:%s", host,
			 port);
	return code;
}

int ofi_name_make(const char *node, const char *service, uint64_t flags, struct weft_address *out)
{
	struct addrinfo *all, *chosen;
	struct addrinfo hints = {
		.ai_socktype = SOCK_STREAM,
		.ai_flags = (flags & FI_SOURCE ? AI_PASSIVE : 0) |
			    (flags & FI_NUMERICHOST ? AI_NUMERICHOST : 0),
	};

	*out = (struct weft_address){0};
	if (!node && !service) {
		snprintf((char *)out->bytes, sizeof(out->bytes), PREFIX ANY_HOST ":0");
		return 0;
	}
	int code = getaddrinfo(node, service ? service : "0", &hints, &all);

	if (!code) {
		/* IPv4 first, as in weft, so that both ends of "localhost" agree. */
		for (chosen = all; chosen->ai_family != AF_INET && chosen->ai_next;)
			chosen = chosen->ai_next;
		code = write_name(chosen->ai_family == AF_INET ? chosen : all, out);
		freeaddrinfo(all);
	}
	if (code)
		FI_INFO(&ofi_provider, FI_LOG_CORE, "refused: node \"%s\", service \"%s\": %s\n",
			ofi_loggable(node), ofi_loggable(service), gai_strerror(code));
	return code ? -FI_ENODATA : 0;
}

const char *ofi_name_text(const struct weft_address *address)
{
	if (memcmp(address->bytes, PREFIX, PREFIX_LENGTH) != 0 ||
	    address->bytes[WEFT_ADDRESS_SIZE - 1])
		return NULL;
	const char *text = (const char *)address->bytes + PREFIX_LENGTH;

	/* Check the text: it may come from a peer, and goes into logs and a string of settings. */
	return strchr(text, ':') && ofi_loggable(text) == text && !strchr(text, ';') ? text : NULL;
}

static bool starts_with(const char *text, const char *start)
{
	return !strncmp(text, start, strlen(start));
}

void ofi_name_setting(const struct weft_address *source, char *setting, size_t size)
{
	const char *text = ofi_name_text(source);

	*setting = '\0';
	if (!text || starts_with(text, ANY_HOST ":") || starts_with(text, "[::]:"))
		return;
	int length = (int)(strrchr(text, ':') - text);

	/* Any 127.x.y.z is local, but the loopback interface lists only 127.0.0.1. */
	if (starts_with(text, "127."))
		snprintf(setting, size, "tcp_interfaces=127.0.0.0/8");
	else if (*text == '[')
		snprintf(setting, size, "tcp_interfaces=%.*s/128", length - 2, text + 1);
	else
		snprintf(setting, size, "tcp_interfaces=%.*s/32", length, text);
}

int ofi_name_listen(struct weft_endpoint *endpoint, const struct weft_address *source)
{
	const char *text = ofi_name_text(source), *key = ofi_key();

	if (!text || !strcmp(strrchr(text, ':'), ":0"))
		return 0;
	int port = weft_endpoint_listen(endpoint, text, key, key ? 0 : WEFT_LISTEN_OPEN);

	return port < 0 ? ofi_result(port, FI_LOG_EP_CTRL) : 0;
}

void ofi_address_out(const struct weft_address *address, void *out, size_t *size)
{
	if (out)
		memcpy(out, address, *size < sizeof(*address) ? *size : sizeof(*address));
	*size = sizeof(*address);
}
