/* The caller's side of the handshake, on one connection. */
#ifndef WEFT_TCP_CALL_H
#define WEFT_TCP_CALL_H

#include "tcp/hello.h"

/* What a caller wants. All its tries share one. */
struct weft_tcp_request {
	struct weft_tcp *tcp;
	enum weft_tcp_hello_kind kind; /* ASK, JOIN or STRIPE. */
	uint64_t identity;             /* The listener's; unknown to an ASK. */
	/* The listener's key for an ASK, and otherwise its secret. Padded with zeros. */
	uint8_t key[WEFT_LISTEN_KEY_MAX];
	const char *host; /* If the peer was added by name. */
	bool needs_tls;   /* Set once a try has begun TLS, so that no later one does without. */
	uint64_t link_token;
	uint32_t stripe;
};

enum weft_tcp_call_stage {
	WEFT_TCP_CALL_CONNECTING,
	WEFT_TCP_CALL_UNGREETED,
	WEFT_TCP_CALL_SECURING,
	WEFT_TCP_CALL_PRESENTED /* The secret or the key has been sent. */
};

struct weft_tcp_call {
	struct weft_watch watch; /* Its descriptor is negative unless the call is under way. */
	struct weft_tls *tls;
	struct weft_tcp_request *request;
	enum weft_tcp_call_stage stage;
	uint64_t offers; /* From the greeting. */
	struct weft_tcp_inbox inbox;
};

/*
 * These two need `request` and `watch.ready`, which is to call weft_tcp_call_step(). Every call
 * ends in weft_tcp_call_end(), after an error too.
 */
int weft_tcp_call_start(struct weft_tcp_call *call, const struct weft_inet *inet);
/* Takes a connection on which an ASK has been answered, and its greeting's @offers. */
int weft_tcp_call_resume(struct weft_tcp_call *call, struct weft_tcp_connection connection,
			 uint64_t offers);

/*
 * Returns 0 with the listener's consent in `inbox`; WEFT_TCP_ADVANCED; -EAGAIN if nothing whole has
 * come; or an error, which is -ENXIO if another endpoint answers, and -EBUSY for a BUSY.
 */
int weft_tcp_call_step(struct weft_tcp_call *call);
/*
 * For a call whose @deadline has passed: has the listener's kernel taken the connection and all
 * that we sent? -EAGAIN: it may only be delaying its acknowledgement, and @deadline runs again.
 */
int weft_tcp_call_check_accepted(const struct weft_tcp_call *call, struct weft_alarm *deadline);
struct weft_tcp_connection weft_tcp_call_take(struct weft_tcp_call *call);
/* Hangs up, unless the connection has been taken. */
void weft_tcp_call_end(struct weft_tcp_call *call);

/* tcp/origin.c */

struct weft_tcp_request weft_tcp_request_by_name(struct weft_tcp *tcp,
						 const struct weft_name *name);
/* A request to join @peer, which has an address. */
struct weft_tcp_request weft_tcp_request_for(struct weft_tcp *tcp, const struct weft_peer *peer);
/* Notes how @call, whose ASK is answered, reached @peer. If @park, it keeps the connection too. */
int weft_tcp_origin_keep(struct weft_peer *peer, struct weft_tcp_call *call, uint32_t zone,
			 bool park);
/* The zone of the IP address that reached @peer, for which its contact has no room; or 0. */
uint32_t weft_tcp_origin_zone(const struct weft_peer *peer);
/* Has @call go on with the connection that was parked for @peer. -ENOENT: there is none. */
int weft_tcp_origin_resume(struct weft_peer *peer, struct weft_tcp_call *call);

#endif
