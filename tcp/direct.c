/* The direct protocol: large RMA, in frames that take turns with DATA. See core/rma/direct.h. */
#include "tcp/link.h"

static bool start(struct weft_link *base, struct weft_op *op)
{
	struct weft_tcp_link *link = weft_tcp_link_of(base);
	bool is_next = !weft_tcp_has_output(link);

	weft_list_append(&base->pushing, &op->link);
	/* No turn may come for long. */
	if (is_next)
		weft_tcp_write(link);
	if (weft_tcp_has_output(link))
		weft_tcp_link_schedule(link);
	return true;
}

static size_t push(struct weft_link *link, struct weft_op *op)
{
	struct weft_tcp_head head = {.kind = WEFT_TCP_DIRECT,
				     .size = (uint32_t)op->transfer.length,
				     .tag = op->header.tag,
				     .imm = op->header.imm,
				     .length = op->header.length};

	op->send.announced = true;
	weft_tcp_write_frame(weft_tcp_link_of(link), op, head, 0);
	return head.size;
}

static void written(struct weft_tcp_link *link, struct weft_op *op,
		    const struct weft_tcp_head *head)
{
	(void)link, (void)head;
	weft_list_unlink(&op->link);
	weft_direct_sent(op);
}

/* The kernel has refused a buffer. The peer fails the access when it finds the frame void. */
static void spoil(struct weft_link *link, struct weft_op *op, int status)
{
	(void)link, (void)status;
	op->send.unreadable = true;
}

void weft_tcp_drop_direct(struct weft_tcp_link *link, const struct weft_op *except)
{
	weft_list_each_entry (struct weft_op, op, &link->base.pushing, link)
		if (op->protocol == &weft_tcp_direct.base && op != except)
			written(link, op, NULL);
}

static int take(struct weft_link *base, void *frame)
{
	struct weft_tcp_link *link = weft_tcp_link_of(base);
	const struct weft_tcp_head *head = frame;
	struct weft_header header = weft_tcp_header_of(head);
	size_t size = head->size - head->length;
	struct weft_op *op;
	int err = weft_direct_arriving(base, &header, (const char *)(head + 1), size, &op);

	if (err)
		return err;
	link->incoming = (struct weft_tcp_incoming){op, size, WEFT_TCP_TAIL(head->size)};
	link->direct_expected = WEFT_TCP_EXPECTED_FOR;
	return 0;
}

static void drop_rest(struct weft_link *link, struct weft_op *op, int status)
{
	weft_tcp_link_of(link)->incoming.op = NULL;
	if (!op->done.status)
		op->done.status = status;
}

const struct weft_tcp_protocol weft_tcp_direct = {
	.base.name = "tcp-direct",
	.base.tally = WEFT_TALLY(2),
	.base.tx = {.start = start, .advance = push, .cancel = spoil},
	.base.rx = {.take = take, .cancel = drop_rest},
	.written = written,
};
