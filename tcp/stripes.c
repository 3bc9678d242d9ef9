/* The side that dialled asks for stripes, is granted some, dials them, and says which are up. */
#include <stdlib.h>

#include "tcp/link.h"

#define AUTO_COUNT 4
/* A link that moves less is not worth the descriptors. */
#define AUTO_AFTER (16 * WEFT_MIB)
/* With this many links in bulk, a host has flows enough. */
#define STRIPED_LINKS_MAX 32

_Static_assert(WEFT_TCP_STRIPES_MAX <= 8, "a head has one byte for them");

static void tell(struct weft_tcp_link *link, enum weft_tcp_stripes_step step, unsigned value)
{
	weft_tcp_post_own(
		link, &(struct weft_header){.kind = WEFT_TCP_STRIPES, .tag = step, .imm = value});
}

static void create(struct weft_tcp_link *link, unsigned count)
{
	if (count < 2 || link->tcp->striped_links == STRIPED_LINKS_MAX)
		return;
	link->stripes = calloc(1, sizeof(*link->stripes) + count * sizeof(*link->stripes->at));
	if (!link->stripes)
		return;
	link->tcp->striped_links++;
	link->stripes->count = count;
	for (unsigned i = 0; i < count; i++)
		link->stripes->at[i].stream = (struct weft_tcp_stream){
			.watch = {.fd = -1, .ready = weft_tcp_stream_ready}, .link = link};
}

void weft_tcp_stripes_free(struct weft_tcp_link *link)
{
	if (!link->stripes)
		return;
	for (unsigned i = 0; i < link->stripes->count; i++)
		weft_tcp_stream_close(&link->stripes->at[i].stream);
	free(link->stripes);
	link->stripes = NULL;
	link->tcp->striped_links--;
}

void weft_tcp_stripes_consider(struct weft_tcp_link *link, size_t size)
{
	uint64_t count = weft_tcp_settings(link->tcp)->tcp_stripes;

	if (size < WEFT_TCP_STRIPED_MIN || !link->dialled || link->stripes_considered ||
	    !(link->base.features & WEFT_FEATURE_STRIPES) || link->base.status)
		return;
	link->bulk_bytes += size;
	if (count == WEFT_TCP_STRIPES_AUTO) {
		if (link->bulk_bytes < AUTO_AFTER)
			return;
		struct weft_inet peer = weft_inet_of_peer(link->stream.watch.fd);

		count = weft_inet_is_loopback(&peer) ? 0 : AUTO_COUNT;
	}
	link->stripes_considered = true;
	create(link, (unsigned)count);
	if (link->stripes)
		tell(link, WEFT_TCP_STRIPES_WANTED, link->stripes->count);
}

static int take_wish(struct weft_tcp_link *link, uint64_t count)
{
	if (link->dialled || link->stripes_considered || count > WEFT_TCP_STRIPES_MAX)
		return -EPROTO;
	link->stripes_considered = true;
	create(link, (unsigned)weft_min(count, weft_tcp_settings(link->tcp)->tcp_stripes));
	if (link->stripes)
		link->stripes->granted = true;
	tell(link, WEFT_TCP_STRIPES_GRANTED, link->stripes ? link->stripes->count : 0);
	return 0;
}

static int take_grant(struct weft_tcp_link *link, uint64_t count)
{
	if (!link->stripes || link->stripes->granted || count > link->stripes->count)
		return -EPROTO;
	link->stripes->granted = true;
	link->stripes->count = (unsigned)count;
	if (!count) {
		weft_peer_note(link->base.peer, "tcp: it takes no further connections, so large "
						"transfers use one: see its WEFT_TCP_STRIPES");
		weft_tcp_stripes_free(link);
	}
	for (unsigned i = 0; i < count; i++)
		if (weft_tcp_dial_stripe(link, i))
			weft_tcp_link_stripe_failed(link, i);
	return 0;
}

static int take_usable(struct weft_tcp_link *link, uint64_t mask)
{
	if (link->dialled || !link->stripes || (mask & ~(uint64_t)link->stripes->connected))
		return -EPROTO;
	link->stripes->usable |= (uint8_t)mask;
	return 0;
}

int weft_tcp_stripes_take(struct weft_link *base, void *frame)
{
	static int (*const steps[])(struct weft_tcp_link *, uint64_t) = {
		[WEFT_TCP_STRIPES_WANTED] = take_wish,
		[WEFT_TCP_STRIPES_GRANTED] = take_grant,
		[WEFT_TCP_STRIPES_USABLE] = take_usable,
	};
	const struct weft_tcp_head *head = frame;

	if (base->status ||
	    (head->tag < WEFT_COUNT(steps) && !steps[head->tag](weft_tcp_link_of(base), head->imm)))
		return 0;
	return weft_fail(-EPROTO, "it broke the protocol for further connections (tcp_stripes)");
}

void weft_tcp_link_add_stripe(struct weft_tcp_link *link, unsigned index,
			      struct weft_tcp_connection connection)
{
	struct weft_tcp_stripes *stripes = link->stripes;

	if (!stripes || !stripes->granted || index >= stripes->count ||
	    (stripes->connected >> index & 1)) {
		weft_tcp_connection_close(&connection);
		return;
	}
	weft_tcp_stream_open(&stripes->at[index].stream, connection);
	weft_tcp_keep_alive(link->tcp, connection.fd, UINT64_MAX);
	stripes->connected |= 1U << index;
	if (!link->dialled || link->base.status)
		return;
	stripes->usable = stripes->connected;
	tell(link, WEFT_TCP_STRIPES_USABLE, stripes->usable);
}

void weft_tcp_link_stripe_failed(struct weft_tcp_link *link, unsigned index)
{
	(void)index;
	weft_peer_note(link->base.peer,
		       "tcp: a further connection failed, so large transfers use fewer: %s",
		       weft_error_text());
}

void weft_tcp_stripes_shut_down(struct weft_tcp_link *link)
{
	if (link->stripes)
		weft_tcp_each_stream (stream, link)
			shutdown(stream->watch.fd, SHUT_RDWR);
}
