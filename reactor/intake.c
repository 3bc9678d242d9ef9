/*
 * Each intake has one multishot receive. Its completions are queued as they are seen, and buffers
 * return to the kernel as they are read. The socket itself is read only while there is no request
 * and no queue, so bytes keep their order whenever a request ends: by a cancel, for want of
 * buffers, or with its thread.
 */
#include "reactor/intake.h"

#include <poll.h>
#include <stdlib.h>
#include <sys/mman.h>

#include "reactor/uring.h"

#define BUFFER_SIZE (16 * WEFT_KIB)
#define BUFFERS_MAX 1024
/* The kernel takes buffers in rotation, so spare ones cost memory and cache. */
#define BUFFERS_MIN 8
#define BUFFERS_PER_INTAKE 2
#define NO_BUFFER UINT16_MAX
#define END_OF_STREAM (-1)

/* Pages that nothing was received into take no memory. */
struct pool {
	struct io_uring_buf ring[BUFFERS_MAX];
	char buffers[BUFFERS_MAX][BUFFER_SIZE];
};

struct weft_intakes {
	struct pool *pool;
	unsigned buffer_count; /* Those that are in rotation. */
	unsigned count;
	struct weft_list all;
	struct weft_list due; /* Their requests are to be made, or cancelled. */
	struct {
		uint16_t size, next;
	} filled[BUFFERS_MAX];
};

/* It outlives its owner until the request has ended, so a reused descriptor confuses nothing. */
struct weft_intake {
	struct weft_uring *uring;
	struct weft_watch *owner; /* NULL once closed. */
	struct weft_watch notice; /* Never started, only marked as ready. */
	struct weft_list in_all, in_due;
	bool wanted, requested, cancelled;
	int ended_by;         /* An errno or END_OF_STREAM, to report after the last byte; or 0. */
	uint16_t first, last; /* The queue of filled buffers. */
	uint16_t offset;      /* In the first. */
};

static struct io_uring_buf_ring *ring_of(const struct weft_intakes *intakes)
{
	return (struct io_uring_buf_ring *)intakes->pool->ring;
}

static void provide(struct weft_intakes *intakes, uint16_t id)
{
	io_uring_buf_ring_add(ring_of(intakes), intakes->pool->buffers[id], BUFFER_SIZE, id,
			      io_uring_buf_ring_mask(BUFFERS_MAX), 0);
	io_uring_buf_ring_advance(ring_of(intakes), 1);
}

void weft_intakes_free(struct weft_intakes *intakes)
{
	if (!intakes)
		return;
	weft_list_each_entry (struct weft_intake, intake, &intakes->all, in_all)
		free(intake);
	if (intakes->pool != MAP_FAILED)
		munmap(intakes->pool, sizeof(*intakes->pool));
	free(intakes);
}

static void give_up(struct weft_uring *uring, int err)
{
	if (!uring->cannot_receive)
		weft_log(
			&uring->reactor->scheduler.log, WEFT_LOG_INFO,
			"io_uring cannot receive (%s), so each socket is read by a system call: %s",
			strerror(-err),
			err == -ENOMEM   ? "ulimit -l may be too low"
			: err == -EINVAL ? "that needs Linux 6.0"
					 : "a seccomp filter may forbid io_uring_register");
	uring->cannot_receive = true;
}

static struct weft_intakes *create_intakes(struct weft_uring *uring)
{
	struct weft_intakes *intakes = calloc(1, sizeof(*intakes));

	if (!intakes)
		return NULL;
	weft_list_init(&intakes->all);
	weft_list_init(&intakes->due);
	intakes->pool = mmap(NULL, sizeof(*intakes->pool), PROT_READ | PROT_WRITE,
			     MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
	if (intakes->pool != MAP_FAILED) {
		struct io_uring_buf_reg ring = {.ring_addr = (uintptr_t)intakes->pool->ring,
						.ring_entries = BUFFERS_MAX};

		madvise(intakes->pool, sizeof(*intakes->pool), MADV_DONTFORK);
		madvise(intakes->pool, sizeof(*intakes->pool), MADV_NOHUGEPAGE);
		int err = io_uring_register_buf_ring(&uring->ring, &ring, 0);

		if (!err)
			return intakes;
		give_up(uring, err);
	}
	weft_intakes_free(intakes);
	return NULL;
}

bool weft_intake_has_news(const struct weft_intake *intake)
{
	return intake->first != NO_BUFFER || intake->ended_by;
}

static void notify(struct weft_intake *intake)
{
	weft_watch_mark(intake->uring->reactor, &intake->notice, POLLIN);
}

static void tell_owner(struct weft_watch *notice, uint32_t events)
{
	struct weft_intake *intake = weft_container_of(notice, struct weft_intake, notice);

	intake->owner->ready(intake->owner, events);
}

struct weft_intake *weft_intake_open(struct weft_reactor *reactor, struct weft_watch *watch)
{
	struct weft_uring *uring = reactor->backend_state;

	if (reactor->backend != &weft_backend_uring || uring->cannot_receive ||
	    (!uring->intakes && !(uring->intakes = create_intakes(uring))))
		return NULL;
	struct weft_intakes *intakes = uring->intakes;
	struct weft_intake *intake = malloc(sizeof(*intake));

	if (!intake)
		return NULL;
	*intake = (struct weft_intake){.uring = uring,
				       .owner = watch,
				       .notice = {.events = POLLIN, .ready = tell_owner},
				       .first = NO_BUFFER};
	weft_list_init(&intake->notice.in_ready);
	weft_list_init(&intake->in_due);
	weft_list_append(&intakes->all, &intake->in_all);
	intakes->count++;
	while (intakes->buffer_count <
	       weft_min(BUFFERS_MIN + BUFFERS_PER_INTAKE * intakes->count, BUFFERS_MAX))
		provide(intakes, (uint16_t)intakes->buffer_count++);
	return intake;
}

static uint64_t user_data_of(const struct weft_intake *intake)
{
	return weft_uring_user_data(WEFT_URING_RECEIVE, (uintptr_t)intake);
}

static void attend_later(struct weft_intake *intake)
{
	weft_list_append_once(&intake->uring->intakes->due, &intake->in_due);
	weft_task_schedule(&intake->uring->reactor->scheduler, &intake->uring->arm_task);
}

static bool cancel(struct weft_intake *intake)
{
	if (intake->requested && !intake->cancelled)
		intake->cancelled = weft_uring_cancel(intake->uring, user_data_of(intake));
	return !intake->requested || intake->cancelled;
}

static bool request(struct weft_intake *intake)
{
	if (intake->requested || intake->ended_by)
		return true;
	if (intake->uring->cannot_receive) {
		notify(intake);
		return true;
	}
	struct io_uring_sqe *sqe = weft_uring_next_sqe(intake->uring);

	if (!sqe)
		return false;
	io_uring_prep_recv_multishot(sqe, intake->owner->fd, NULL, 0, 0);
	io_uring_sqe_set_flags(sqe, IOSQE_BUFFER_SELECT);
	sqe->buf_group = 0;
	io_uring_sqe_set_data64(sqe, user_data_of(intake));
	intake->requested = true;
	return true;
}

bool weft_intakes_arm(struct weft_uring *uring)
{
	if (!uring->intakes)
		return true;
	weft_list_each_entry (struct weft_intake, intake, &uring->intakes->due, in_due) {
		if (!(intake->wanted ? request(intake) : cancel(intake)))
			return false;
		weft_list_detach(&intake->in_due);
	}
	return true;
}

void weft_intakes_rest(struct weft_uring *uring)
{
	if (uring->intakes)
		weft_list_each_entry (struct weft_intake, intake, &uring->intakes->all, in_all)
			cancel(intake);
}

bool weft_intake_start(struct weft_intake *intake)
{
	if (!intake->wanted)
		attend_later(intake);
	intake->wanted = true;
	return !intake->uring->cannot_receive;
}

/* Submits the cancel now, because the request keeps the file open. */
static void end_request(struct weft_intake *intake)
{
	intake->wanted = false;
	if (!cancel(intake))
		attend_later(intake);
	if (intake->requested)
		weft_uring_submit(intake->uring);
}

void weft_intake_stop(struct weft_intake *intake)
{
	if (!intake->wanted)
		return;
	end_request(intake);
	/* Unless another thread made the request, its last completion is there already. */
	if (intake->requested)
		weft_uring_collect(intake->uring->reactor);
}

static void drop_first(struct weft_intake *intake)
{
	struct weft_intakes *intakes = intake->uring->intakes;
	uint16_t id = intake->first;

	intake->first = intakes->filled[id].next;
	intake->offset = 0;
	provide(intakes, id);
}

static void destroy(struct weft_intake *intake)
{
	weft_list_unlink(&intake->in_all);
	weft_list_unlink(&intake->in_due);
	free(intake);
}

void weft_intake_close(struct weft_intake *intake)
{
	if (!intake)
		return;
	end_request(intake);
	while (intake->first != NO_BUFFER)
		drop_first(intake);
	weft_list_detach(&intake->notice.in_ready);
	intake->uring->intakes->count--;
	intake->owner = NULL;
	if (!intake->requested)
		destroy(intake);
}

static void queue_buffer(struct weft_intake *intake, uint16_t id, int size)
{
	struct weft_intakes *intakes = intake->uring->intakes;

	if (!intake->owner || size <= 0) {
		provide(intakes, id);
		return;
	}
	intakes->filled[id].size = (uint16_t)size;
	intakes->filled[id].next = NO_BUFFER;
	*(intake->first == NO_BUFFER ? &intake->first : &intakes->filled[intake->last].next) = id;
	intake->last = id;
}

static void request_ended(struct weft_intake *intake, int result)
{
	intake->requested = intake->cancelled = false;
	if (result == -EINVAL)
		give_up(intake->uring, result);
	else if (result <= 0 && result != -ENOBUFS && result != -ECANCELED && result != -ENOMEM &&
		 result != -EAGAIN && result != -EINTR)
		intake->ended_by = result ? -result : END_OF_STREAM;
	/* The owner reads the socket once before this, so nobody starves for want of buffers. */
	if (intake->wanted)
		attend_later(intake);
}

void weft_intake_take(struct weft_intake *intake, const struct io_uring_cqe *cqe)
{
	if (cqe->flags & IORING_CQE_F_BUFFER)
		queue_buffer(intake, (uint16_t)(cqe->flags >> IORING_CQE_BUFFER_SHIFT), cqe->res);
	if (!(cqe->flags & IORING_CQE_F_MORE))
		request_ended(intake, cqe->res);
	if (intake->owner)
		notify(intake);
	else if (!intake->requested)
		destroy(intake);
}

bool weft_intake_holds_socket(const struct weft_intake *intake)
{
	return intake->requested || weft_intake_has_news(intake);
}

ssize_t weft_intake_read(struct weft_intake *intake, void *to, size_t size)
{
	struct weft_intakes *intakes = intake->uring->intakes;
	size_t got = 0;

	while (got < size && intake->first != NO_BUFFER) {
		size_t filled = intakes->filled[intake->first].size;
		size_t part = weft_min(size - got, filled - intake->offset);

		memcpy((char *)to + got, intakes->pool->buffers[intake->first] + intake->offset,
		       part);
		got += part;
		intake->offset += (uint16_t)part;
		if (intake->offset == filled)
			drop_first(intake);
	}
	if (intake->requested && !weft_intake_has_news(intake))
		weft_list_detach(&intake->notice.in_ready);
	if (got || intake->ended_by == END_OF_STREAM)
		return (ssize_t)got;
	errno = intake->ended_by ? intake->ended_by : EAGAIN;
	return -1;
}
