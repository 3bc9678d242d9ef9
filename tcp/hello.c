/* Sending and taking the messages of the handshake, in the clear or inside TLS. */
#include "tcp/hello.h"

#include <sys/socket.h>

struct weft_tcp_hello weft_tcp_hello_of(const struct weft_tcp *tcp, enum weft_tcp_hello_kind kind)
{
	return (struct weft_tcp_hello){
		.magic = WEFT_TCP_MAGIC,
		.version = WEFT_TCP_VERSION,
		.kind = kind,
		.identity = tcp->transport.endpoint->contact.identity,
		.timeout_ms = weft_tcp_settings(tcp)->tcp_timeout_ns / WEFT_MS,
		.features = kind == WEFT_TCP_JOIN || kind == WEFT_TCP_WELCOME ? WEFT_FEATURES : 0};
}

static ssize_t receive(struct weft_tcp_connection connection, void *to, size_t size)
{
	ssize_t got = connection.tls ? weft_tls_read(connection.tls, to, size)
				     : recv(connection.fd, to, size, 0);

	if (got >= 0)
		return got ? got : weft_fail_plain(-ECONNRESET, "it closed the connection");
	if (errno != EBADMSG)
		return weft_tcp_fail_socket(errno);
	/* A listener judges our certificate only after our side of TLS's handshake has ended. */
	return weft_tls_was_refused(connection.tls) ? -EKEYREJECTED : -EPROTO;
}

int weft_tcp_hello_take(struct weft_tcp_connection connection, struct weft_tcp_inbox *inbox)
{
	static const uint32_t magic = WEFT_TCP_MAGIC;
	struct weft_tcp_hello *hello = &inbox->hello;
	ssize_t size = receive(connection, (char *)hello + inbox->got, sizeof(*hello) - inbox->got);

	if (size < 0)
		return (int)size;
	inbox->got += (size_t)size;
	if (memcmp(hello, &magic, weft_min(inbox->got, sizeof(magic))) != 0)
		return weft_tcp_fail_foreign();
	if (inbox->got >= WEFT_TCP_PREAMBLE_SIZE && hello->version != WEFT_TCP_VERSION &&
	    !(inbox->awaits_greeting && hello->version == WEFT_TCP_VERSION_TLS_ONLY))
		return weft_fail(-EPROTONOSUPPORT,
				 "it has TCP protocol version %u, and we have %u: run the same "
				 "release of weft on both",
				 hello->version, WEFT_TCP_VERSION);
	if (inbox->got < sizeof(*hello))
		return -EAGAIN;
	inbox->got = 0;
	inbox->awaits_greeting = false;
	return 0;
}

int weft_tcp_handshake_send(struct weft_tcp_connection connection, const void *bytes, size_t size)
{
	ssize_t sent = connection.tls ? weft_tls_write(connection.tls, bytes, size)
				      : send(connection.fd, bytes, size, MSG_NOSIGNAL);

	return sent == (ssize_t)size ? 0 : weft_fail_plain(-ECONNRESET, "it closed the connection");
}
