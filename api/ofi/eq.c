/* Event queues. The provider has no events of its own, so they hold what the application writes. */
#include <fcntl.h>
#include <poll.h>
#include <sys/eventfd.h>
#include <unistd.h>

#include "provider.h"

struct event {
	STAILQ_ENTRY(event) link;
	uint32_t kind;
	size_t size;
	char bytes[];
};

struct eq {
	struct fid_eq fid;
	struct ofi_fabric *fabric;
	pthread_mutex_t lock;
	STAILQ_HEAD(, event) events;
	int fd; /* Readable while there is an event. */
};

static ssize_t eq_read(struct fid_eq *fid, uint32_t *kind, void *out, size_t size, uint64_t flags)
{
	struct eq *eq = (struct eq *)fid;
	eventfd_t unused;

	pthread_mutex_lock(&eq->lock);
	struct event *event = STAILQ_FIRST(&eq->events);
	ssize_t result = !event               ? -FI_EAGAIN
			 : size < event->size ? -FI_ETOOSMALL
					      : (ssize_t)event->size;

	if (result > 0) {
		*kind = event->kind;
		memcpy(out, event->bytes, event->size);
	}
	if (result > 0 && !(flags & FI_PEEK)) {
		STAILQ_REMOVE_HEAD(&eq->events, link);
		free(event);
		eventfd_read(eq->fd, &unused);
	}
	pthread_mutex_unlock(&eq->lock);
	return result;
}

static ssize_t eq_readerr(struct fid_eq *fid, struct fi_eq_err_entry *out, uint64_t flags)
{
	(void)fid;
	(void)out;
	(void)flags;
	return -FI_EAGAIN;
}

static ssize_t eq_write(struct fid_eq *fid, uint32_t kind, const void *bytes, size_t size,
			uint64_t flags)
{
	struct eq *eq = (struct eq *)fid;

	if (!bytes || !size || size > INT32_MAX || flags)
		return ofi_fail(-FI_EINVAL, FI_LOG_EQ, "an event needs some bytes, and no flags\n");
	struct event *event = malloc(sizeof(*event) + size);

	if (!event)
		return -FI_ENOMEM;
	event->kind = kind;
	event->size = size;
	memcpy(event->bytes, bytes, size);
	pthread_mutex_lock(&eq->lock);
	STAILQ_INSERT_TAIL(&eq->events, event, link);
	eventfd_write(eq->fd, 1);
	pthread_mutex_unlock(&eq->lock);
	return (ssize_t)size;
}

static bool is_readable(const struct eq *eq, int timeout_ms)
{
	return poll(&(struct pollfd){eq->fd, POLLIN}, 1, timeout_ms) > 0;
}

static ssize_t eq_sread(struct fid_eq *fid, uint32_t *kind, void *out, size_t size, int timeout_ms,
			uint64_t flags)
{
	ssize_t result = -FI_EAGAIN;

	while (result == -FI_EAGAIN && is_readable((struct eq *)fid, timeout_ms))
		result = eq_read(fid, kind, out, size, flags);
	return result;
}

static const char *eq_strerror(struct fid_eq *fid, int prov_errno, const void *data, char *buffer,
			       size_t size)
{
	(void)fid;
	(void)data;
	return ofi_describe(prov_errno, buffer, size);
}

int ofi_eq_trywait(struct fid *fid)
{
	return is_readable((struct eq *)fid, 0) ? -FI_EAGAIN : 0;
}

static int eq_control(struct fid *fid, int command, void *argument)
{
	if (command == FI_GETWAIT)
		*(int *)argument = ((struct eq *)fid)->fd;
	else if (command == FI_GETWAITOBJ)
		*(enum fi_wait_obj *)argument = FI_WAIT_FD;
	else
		return -FI_ENOSYS;
	return 0;
}

static int eq_close(struct fid *fid)
{
	struct eq *eq = (struct eq *)fid;

	for (struct event *at = STAILQ_FIRST(&eq->events), *next; at; at = next) {
		next = STAILQ_NEXT(at, link);
		free(at);
	}
	close(eq->fd);
	pthread_mutex_destroy(&eq->lock);
	eq->fabric->children--;
	free(eq);
	return 0;
}

static struct fi_ops fid_ops = OFI_FID_OPS(eq_close, OFI_UNSUPPORTED, eq_control);

static struct fi_ops_eq ops = {
	.size = sizeof(ops),
	.read = eq_read,
	.readerr = eq_readerr,
	.write = eq_write,
	.sread = eq_sread,
	.strerror = eq_strerror,
};

/* Not at 0 to 2, where a program that has closed them may still print. */
static int open_counter(void)
{
	int fd = eventfd(0, EFD_CLOEXEC | EFD_NONBLOCK | EFD_SEMAPHORE);

	if (fd < 0 || fd > STDERR_FILENO)
		return fd;
	int higher = fcntl(fd, F_DUPFD_CLOEXEC, STDERR_FILENO + 1);

	close(fd);
	return higher;
}

int ofi_eq_open(struct fid_fabric *fabric, struct fi_eq_attr *attr, struct fid_eq **out,
		void *context)
{
	int err = attr ? ofi_check_wait_object(attr->wait_obj)
		       : ofi_fail(-FI_EINVAL, FI_LOG_EQ, "the attributes are NULL\n");

	if (err)
		return err;
	struct eq *eq = calloc(1, sizeof(*eq));

	if (!eq)
		return -FI_ENOMEM;
	eq->fd = open_counter();
	if (eq->fd < 0) {
		err = ofi_fail_errno("eventfd");
		free(eq);
		return err;
	}
	eq->fid = (struct fid_eq){{FI_CLASS_EQ, context, &fid_ops}, &ops};
	eq->fabric = (struct ofi_fabric *)fabric;
	eq->fabric->children++;
	pthread_mutex_init(&eq->lock, NULL);
	STAILQ_INIT(&eq->events);
	*out = &eq->fid;
	return 0;
}
