#include "victim.h"

#include "core/rma/batch.h"
#include "tcp/tls/session.h"

#define ECHO_ID 0
#define TURNS_MAX 24
#define POST_SIZE_MAX (300 * KIB)

struct victim victim;

void check_printable(const char *text)
{
	for (; *text; text++)
		check(*text >= ' ' && *text <= '~');
}

static void take_line(enum weft_log_level level, const char *line, void *context)
{
	(void)context;
	check_printable(line);
	if (level == WEFT_LOG_ERROR)
		snprintf(victim.reasons, sizeof(victim.reasons), "%s", line);
}

static uint64_t read_clock(void *context)
{
	(void)context;
	return victim.now;
}

static void take_event(struct weft_endpoint *endpoint, weft_peer_id peer,
		       enum weft_peer_event event, int status, void *context)
{
	struct weft_peer_info info;

	(void)context;
	if (event == WEFT_PEER_ARRIVED && victim.peer == WEFT_PEER_ANY)
		victim.peer = peer;
	victim.arrivals += event == WEFT_PEER_ARRIVED;
	victim.lost = status;
	if (!weft_peer_query(endpoint, peer, &info)) {
		check_printable(info.reasons);
		check_printable(info.route);
		check_printable(info.certificate_name);
	}
}

static void take_active(struct weft_endpoint *endpoint, const struct weft_completion *view)
{
	static char copy[WEFT_ACTIVE_MAX];

	(void)endpoint;
	check(view->length <= sizeof(copy) && (uintptr_t)view->buffer % 8 == 0);
	if (view->length)
		memcpy(copy, view->buffer, view->length);
	++*(unsigned *)view->context;
}

static void end(struct post *post, int status)
{
	check(post->pending);
	check(!post->read_only || is_blank(post->buffer.bytes, post->buffer.size));
	guarded_free(&post->buffer);
	post->pending = false;
	post->status = status;
}

static void read_view(const volatile char *view, size_t length)
{
	check(!view == !length);
	if (length)
		(void)(view[0] + view[length - 1]);
}

static void take_completion(struct weft_endpoint *endpoint, const struct weft_completion *done)
{
	struct post *post = done->context;

	(void)endpoint;
	check(victim.endpoint && done->status <= 0 && done->status != -EAGAIN);
	if (done->flags & WEFT_CLOSED)
		victim.endpoint = NULL;
	victim.notices += !!(done->flags & WEFT_NOTIFIED);
	if (!post)
		return;
	check(post->pending);
	if (post->borrows)
		read_view(post->view = done->buffer, done->length);
	else if ((done->flags & WEFT_RECEIVED) && done->length)
		check(weft_within(post->buffer.size,
				  (uintptr_t)done->buffer - (uintptr_t)post->buffer.bytes,
				  done->length));
	post->length = done->length;
	if (!post->multi || (done->flags & WEFT_RELEASED))
		end(post, done->status);
}

static void open_region(enum key key)
{
	struct post *region = &victim.regions[key];
	uint64_t same;

	*region = (struct post){guarded_make(REGION_SIZE, key == MAPPED_KEY), true,
				key == READ_ONLY_KEY};
	struct weft_region_opts opts = {
		region->buffer.bytes, REGION_SIZE, key, key == COUNTED_KEY ? &victim.counter : NULL,
		WEFT_REGION_KEY | WEFT_REGION_READ | (region->read_only ? 0 : WEFT_REGION_WRITE)};

	check_ok(weft_region_register(victim.endpoint, &opts, &same));
}

static void insert_impostor(void)
{
	struct weft_table *table = weft_endpoint_table(victim.endpoint);
	char name[32];
	uint16_t port;

	memcpy(&port, play.address.bytes + ADDRESS_PORT, sizeof(port));
	snprintf(name, sizeof(name), "127.0.0.1:%u", port);
	if (port && (play.options & BY_NAME))
		check_ok(weft_table_insert_name(table, name, LISTENER_KEY, &victim.peer));
	else
		check_ok(weft_table_insert(table, &play.address, &victim.peer));
}

void victim_open(void)
{
	char settings[256];
	struct weft_reactor_opts reactor = {settings, take_line, read_clock};
	struct weft_endpoint_opts endpoint = {.callback = take_completion, .on_peer = take_event};

	snprintf(settings, sizeof(settings),
		 "log=info; tcp_interfaces=127.0.0.1; ipc_cache_entries=2; push_max=64k; "
		 "transports=%s; "
		 "unexpected_budget=%s; single_copy=%d",
		 play.wire->transport, play.options & SMALL_BUDGET ? "1k" : "4M",
		 !(play.options & NO_SINGLE_COPY));
	if ((play.options & ENCRYPTED) && weft_tls_library())
		endpoint.settings = "encryption=required";
	victim = (struct victim){.peer = WEFT_PEER_ANY, .now = 1000 * MS};
	check_ok(weft_reactor_open(&reactor, &victim.reactor));
	check_ok(weft_endpoint_open(victim.reactor, &endpoint, &victim.endpoint));
	check_ok(weft_endpoint_address(victim.endpoint, &victim.address));
	/* So that a token in a script means the same in every run. */
	victim.endpoint->ops.tokens = 0;
	check_ok(weft_handler_set(victim.endpoint, HANDLER_ID, take_active, &victim.actives));
	for (enum key key = 0; key < KEYS; key++)
		open_region(key);
	if (!(play.options & STRANGER))
		insert_impostor();
}

static int post_message(const struct step *step, struct post *post, struct weft_msg msg)
{
	struct iovec limit = {NULL, post->buffer.size};
	struct weft_completion found;

	msg.flags = step->flags & WEFT_UNTAGGED;
	if (step->verb == SEND) {
		msg.flags |= step->flags & (WEFT_ACTIVE | WEFT_IMM | WEFT_WIRE_WANTS_ACK);
		return weft_sendmsg(victim.endpoint, &msg);
	}
	msg.ignore = step->imm;
	if (!(step->arg & DIRECTED))
		msg.peer = WEFT_PEER_ANY;
	if (step->verb == CLAIM) {
		int err = weft_peek(victim.endpoint, &msg, &found, &msg.claim);

		if (err || !step->size)
			return err ? err : (check_ok(weft_discard(victim.endpoint, msg.claim)), -1);
	} else if (step->flags & WEFT_MULTI) {
		msg.flags |= WEFT_MULTI;
		post->multi = true;
	}
	if (step->arg & BORROWED) {
		post->borrows = true;
		msg.flags |= WEFT_BORROWED;
		msg.iov = &limit;
		msg.iov_count = 1;
	}
	return weft_recvmsg(victim.endpoint, &msg);
}

static int post_batch(const struct step *step, struct weft_rma rma)
{
	const struct iovec *iov = rma.iov;
	struct weft_segment segments[] = {{iov[0].iov_base, iov[1].iov_len, iov[0].iov_len},
					  {iov[1].iov_base, 0, iov[1].iov_len}};

	rma.iov_count = 0;
	rma.flags |= step->flags & (WEFT_IMM | WEFT_NOTICE_MESSAGE);
	return (step->verb == READ ? weft_read_batch : weft_write_batch)(
		victim.endpoint, &rma, &(struct weft_batch_opts){COUNT(segments), segments});
}

static int post_access(const struct step *step, struct post *post, struct weft_msg msg)
{
	static const uint64_t inputs[POST_SIZE_MAX / 8];
	uint32_t flags = step->flags & (WEFT_FENCE | WEFT_NATIVE | WEFT_DELIVERED);
	struct weft_rma rma = {msg.iov,   msg.iov_count,  msg.peer,
			       step->tag, step->imm,      step->token,
			       flags,     msg.timeout_ms, .context = post};
	struct weft_atomic atomic = {inputs,
				     inputs,
				     step->flags & WEFT_IMM ? NULL : post->buffer.bytes,
				     post->buffer.size / 8,
				     step->token % (WEFT_ATOMIC_COMPARE_SWAP + 1),
				     WEFT_UINT64,
				     step->tag,
				     step->imm,
				     msg.peer,
				     flags,
				     msg.timeout_ms,
				     .context = post};

	if (step->verb == FLUSH)
		return weft_flush(victim.endpoint, msg.peer, post);
	if (step->verb == ATOMIC)
		return weft_atomicmsg(victim.endpoint, &atomic);
	if (step->arg & BATCH)
		return post_batch(step, rma);
	if (step->verb == READ)
		return weft_readmsg(victim.endpoint, &rma);
	rma.flags |= step->flags & WEFT_IMM;
	return weft_writemsg(victim.endpoint, &rma);
}

static void post_any(const struct step *step)
{
	struct post *post = &victim.posts[victim.post_count++];
	size_t size = step->size % POST_SIZE_MAX, front = step->arg & VECTOR ? size / 3 : size;

	*post = (struct post){guarded_make(size, step->arg & MAPPABLE), true,
			      step->verb == SEND || step->verb == WRITE};
	struct iovec iov[] = {{post->buffer.bytes, front},
			      {post->buffer.bytes + front, size - front}};
	struct weft_msg msg = {iov,
			       step->arg & VECTOR ? 2 : 1,
			       victim.peer,
			       step->tag,
			       .timeout_ms = step->arg & TIMED ? 10 : 0,
			       .context = post};
	int err = step->verb <= SEND ? post_message(step, post, msg) : post_access(step, post, msg);

	check_printable(weft_last_error());
	if (err)
		end(post, err);
}

static void begin_closing(void)
{
	if (!victim.closing)
		check_ok(weft_endpoint_close(victim.endpoint, 10, NULL));
	victim.closing = true;
}

static void cancel(struct post *post)
{
	check_ok(weft_cancel(victim.endpoint, post, 0));
	if (!post->view)
		return;
	read_view(post->view, post->length);
	check_ok(weft_release(victim.endpoint, post->view, post->length));
	post->view = NULL;
}

void victim_act(const struct step *step)
{
	if (step->verb == WAIT)
		victim.now += step->size * MS / 10;
	else if (victim.closing)
		return;
	else if (step->verb == CANCEL)
		cancel(&victim.posts[step->arg % STEPS_MAX]);
	else if (step->verb == DEREGISTER)
		weft_region_deregister(victim.endpoint, step->arg % KEYS, NULL,
				       &victim.regions[step->arg % KEYS]);
	else if (step->verb == REMOVE)
		weft_table_remove(weft_endpoint_table(victim.endpoint), victim.peer);
	else if (step->verb == CLOSE)
		begin_closing();
	else if (victim.post_count < STEPS_MAX)
		post_any(step);
}

void victim_turn(void)
{
	int work = 1, timeout = 0;

	for (int turn = 0; turn < TURNS_MAX && (work || !timeout); turn++) {
		/* This is what makes a reactor look at its descriptors, whatever its clock says. */
		check_ok(weft_reactor_prepare_sleep(victim.reactor, &timeout));
		work = weft_reactor_progress(victim.reactor);
		check(work >= 0);
		play.wire->hear();
	}
}

void victim_wait(void)
{
	usleep(1000);
	victim_turn();
}

/* A staged receive is named by its first part, and a batch in pieces by one of those. */
static uint64_t token_now(size_t post)
{
	weft_ops_each (op, &victim.endpoint->ops) {
		if (op->state == WEFT_OP_IDLE || !(op->flags & WEFT_OP_TOKEN))
			continue;
		const struct weft_op *whole = op->flags & WEFT_OP_PART ? op->recv.parent : op;

		if (op->state == WEFT_OP_ACCESSING && op->rma.run)
			whole = op->rma.run->op;
		if (whole->done.context == &victim.posts[post])
			return op->token;
	}
	return 0;
}

uint64_t token_of(size_t post)
{
	expect(token_now(post));
	return token_now(post);
}

void victim_check_health(void)
{
	struct weft_msg echo = {.tag = ECHO_ID, .flags = WEFT_ACTIVE};

	if (victim.closing)
		return;
	check_ok(weft_handler_set(victim.endpoint, ECHO_ID, take_active, &victim.echoes));
	check_ok(weft_table_insert(weft_endpoint_table(victim.endpoint), &victim.address,
				   &echo.peer));
	check_ok(weft_sendmsg(victim.endpoint, &echo));
	victim_turn();
	check(victim.echoes);
}

void victim_close(void)
{
	begin_closing();
	for (int tries = 0; victim.endpoint; tries++) {
		check(tries < 1000);
		tries < 100 ? victim_turn() : victim_wait();
		victim.now += 1000 * MS;
	}
	weft_reactor_close(victim.reactor);
	for (size_t i = 0; i < victim.post_count; i++)
		check(!victim.posts[i].pending);
	for (enum key key = 0; key < KEYS; key++)
		if (victim.regions[key].pending)
			end(&victim.regions[key], 0);
}
