/*
 * Sending a link's packets. The kernel counts all of a user's descriptors in flight against the
 * sender's `ulimit -n`, so those that wait at silent peers could stop every other connection. An
 * endpoint therefore keeps to a small share, and past that names its files by their place in /proc.
 */
#include <linux/sockios.h>
#include <stdio.h>
#include <sys/ioctl.h>
#include <sys/prctl.h>
#include <sys/resource.h>
#include <sys/stat.h>
#include <unistd.h>

#include "mem/heap.h"
#include "shm/extents.h"
#include "shm/single_copy.h"
#include "shm/socket.h"

/* How many descriptors an endpoint may have in flight, for each USUAL_LIMIT of `ulimit -n`. */
#define USUAL_LIMIT 1024
#define SHARE_FOR_BELL 4
#define SHARE_FOR_FILE 8
#define SHARE_FOR_MISSED_BELL 16

#define LINKS_LOOKED_AT 16
/* Above this limit the share is ample, and trying the limit out would take too long. */
#define TRIED_LIMIT_MAX 32768

void weft_shm_forget_descriptors(struct weft_shm_link *link)
{
	link->shm->descriptors_in_flight -= link->descriptors_in_flight;
	link->descriptors_in_flight = 0;
	weft_list_detach(&link->in_passing);
}

/* Our hello may be in a socket that we have closed since, so its segment tells about that one. */
static bool has_taken_all(const struct weft_shm_link *link)
{
	int unread;

	/* Where the kernel does not say, the peer does once it has taken our bell. */
	if (ioctl(weft_shm_main_socket(link), SIOCOUTQ, &unread))
		unread = (link->packets_sent & WEFT_SHM_BIT(WEFT_SHM_BELL)) &&
			 !atomic_load(&link->out->reader_has_pool);
	return !unread && (weft_shm_peer_methods(link) & WEFT_SHM_PROBED);
}

static rlim_t descriptor_limit(void)
{
	struct rlimit limit;

	return getrlimit(RLIMIT_NOFILE, &limit) ? USUAL_LIMIT : limit.rlim_cur;
}

static bool may_pass(struct weft_shm *shm, size_t count, size_t share)
{
	/* The kernel exempts root. */
	if (!geteuid() && weft_shm_in_first_user_namespace())
		return true;
	size_t most = share * weft_max(descriptor_limit() / USUAL_LIMIT, 1) - count;

	for (int i = 0; i < LINKS_LOOKED_AT && shm->descriptors_in_flight > most; i++) {
		struct weft_shm_link *link =
			weft_list_first(&shm->passing, struct weft_shm_link, in_passing);

		weft_list_move(&shm->passing, &link->in_passing);
		if (has_taken_all(link))
			weft_shm_forget_descriptors(link);
	}
	return shm->descriptors_in_flight <= most;
}

bool weft_shm_may_pass_file(struct weft_shm *shm)
{
	return may_pass(shm, 1, SHARE_FOR_FILE);
}

/*
 * A hello without its descriptor has sends wait for the answer. So one endpoint may go past its
 * share for as long as its user has no more than a quarter of the limit in flight.
 */
static bool may_pass_past_share(struct weft_shm *shm)
{
	uint64_t now = shm->reactor->scheduler.now(&shm->reactor->scheduler);

	if (!shm->extra_hellos && now >= shm->crowded_until) {
		rlim_t limit = descriptor_limit();

		if (limit <= TRIED_LIMIT_MAX && weft_shm_could_pass(shm->commons_fd, limit / 4 * 3))
			shm->extra_hellos = SHARE_FOR_FILE;
		else
			shm->crowded_until = now + WEFT_SECOND;
	}
	return shm->extra_hellos && shm->extra_hellos--;
}

/* A listener's credentials are those of its listen(). One that has changed user will refuse us. */
static bool may_be_refused(const struct weft_shm_link *link)
{
	char path[32];
	struct stat status;

	snprintf(path, sizeof(path), "/proc/%d", link->pid);
	return link->pid && !link->base.peer_serial && !stat(path, &status) &&
	       status.st_uid != geteuid();
}

/* Would the peer fail to open our files through /proc? */
static bool needs_descriptors(const struct weft_shm_link *link)
{
	return link->asked || !link->pid || link->shm->peers_hidden || prctl(PR_GET_DUMPABLE) != 1;
}

static struct weft_shm_packet packet_of(const struct weft_shm_link *link,
					enum weft_shm_packet_kind kind)
{
	return (struct weft_shm_packet){.magic = WEFT_SHM_MAGIC,
					.version = WEFT_SHM_VERSION,
					.from = link->shm->transport.endpoint->contact.identity,
					.to = link->base.peer->contact.identity,
					.segment_address = (uintptr_t)link->out,
					.cookie = link->cookie,
					.serial = link->base.serial,
					.features = WEFT_FEATURES | WEFT_SHM_FEATURE_EXTENTS,
					.bell_group = (uint16_t)link->group,
					.kind = kind};
}

static int send_counted(struct weft_shm_link *link, const struct weft_shm_packet *packet,
			const int *fds, size_t count)
{
	struct weft_shm *shm = link->shm;
	int err = weft_shm_socket_send(weft_shm_main_socket(link), packet, fds, count);

	if (err)
		return err;
	link->packets_sent |= WEFT_SHM_BIT(packet->kind);
	link->descriptors_in_flight += count;
	shm->descriptors_in_flight += count;
	if (count)
		weft_list_append_once(&shm->passing, &link->in_passing);
	/* The kernel keeps the segment for the peer now, even if this process ends. */
	if (count && fds == &link->out_fd)
		weft_fd_close(&link->out_fd);
	return 0;
}

static int send_with(struct weft_shm_link *link, enum weft_shm_packet_kind kind, const int *fds,
		     size_t count)
{
	struct weft_shm_packet packet = packet_of(link, kind);
	int err = fds && !count ? weft_file_describe(*fds, &packet.file) : 0;

	if (kind == WEFT_SHM_WANT_EXTENTS)
		packet.wanted = weft_shm_extents_wanted(link);
	if (kind == WEFT_SHM_EXTENTS_END)
		packet.error = (uint64_t)link->extents.error;
	return err ? err : send_counted(link, &packet, fds, count);
}

int weft_shm_send_extent(struct weft_shm_link *link, const struct weft_extent *extent, int fd)
{
	struct weft_shm_packet packet = packet_of(link, WEFT_SHM_EXTENT);

	packet.extent = *extent;
	return send_counted(link, &packet, &fd, 1);
}

static int pass_or_name(struct weft_shm_link *link, enum weft_shm_packet_kind kind, const int *fd,
			bool pass)
{
	int err = send_with(link, kind, fd, pass);

	return err == -ETOOMANYREFS ? send_with(link, kind, fd, 0) : err;
}

int weft_shm_send_packet(struct weft_shm_link *link, enum weft_shm_packet_kind kind)
{
	struct weft_shm *shm = link->shm;

	switch (kind) {
	case WEFT_SHM_HELLO:
		/* The file is then all that shows our user. */
		if (shm->peers_hidden)
			return send_with(link, kind, &link->out_fd, 1);
		return pass_or_name(link, kind, &link->out_fd,
				    !may_be_refused(link) && (may_pass(shm, 1, SHARE_FOR_FILE) ||
							      may_pass_past_share(shm)));
	case WEFT_SHM_SEGMENT:
		return link->out_fd < 0 ? 0 : send_with(link, kind, &link->out_fd, 1);
	case WEFT_SHM_HEAP:
		if (needs_descriptors(link))
			return send_with(link, kind, &(int){weft_heap_fd()}, 1);
		return pass_or_name(link, kind, &(int){weft_heap_fd()},
				    may_pass(shm, 1, SHARE_FOR_FILE));
	case WEFT_SHM_BELL:
		/* If it does not go now, the peer's next nudge brings another try. */
		if (!(link->packets_sent & WEFT_SHM_BIT(kind)) &&
		    may_pass(shm, 2, link->nudged ? SHARE_FOR_MISSED_BELL : SHARE_FOR_BELL))
			send_with(link, kind, (int[]){shm->commons_fd, shm->reactor->wake_fd}, 2);
		return 0;
	default:
		return send_with(link, kind, NULL, 0);
	}
}
