/* Takes one file from copy_send. It is called FILE.part until it is whole and verified. */
#include "copy.h"

#include <err.h>
#include <errno.h>
#include <fcntl.h>
#include <limits.h>
#include <sys/mman.h>
#include <unistd.h>

static char partial[PATH_MAX];

static void remove_partial(void)
{
	unlink(partial);
}

/* Reserves the space first: on a full disk, a store to the mapping would raise SIGBUS. */
static void *map_file(int fd, uint64_t size)
{
	void *memory;

	if (size == 0)
		return NULL;
	errno = posix_fallocate(fd, 0, (off_t)size);
	if (errno)
		err(1, "%s", partial);
	memory = mmap(NULL, size, PROT_READ | PROT_WRITE, MAP_SHARED, fd, 0);
	if (memory == MAP_FAILED)
		err(1, "%s", partial);
	return memory;
}

/* Lets @peer fill the region, and returns the checksum that it states. */
static uint64_t have_filled(struct weft_endpoint *endpoint, weft_peer_id peer,
			    const struct weft_region_opts *region)
{
	struct weft_completion done = {0};
	uint64_t key, sum;

	must(weft_region_register(endpoint, region, &key));
	send_number(endpoint, peer, TAG_KEY, key);
	/* This wait serves the writes. It names the peer, and so fails if that dies. */
	sum = receive_number(endpoint, &peer, TAG_CHECKSUM);
	must(weft_region_deregister(endpoint, key, NULL, NULL));
	while (!(done.flags & WEFT_DEREGISTERED))
		must(weft_wait(endpoint, &done, 1, -1));
	return sum;
}

int main(int argc, char **argv)
{
	struct weft_region_opts region = {.flags = WEFT_REGION_WRITE};
	struct weft_reactor *reactor;
	struct weft_endpoint *endpoint;
	weft_peer_id peer = WEFT_PEER_ANY;
	uint64_t sum;
	int fd;

	if (argc < 3 || argc > 4) {
		fputs("usage: copy_receive FILE HOST:PORT [KEY]\n", stderr);
		return 2;
	}
	if (snprintf(partial, sizeof(partial), "%s.part", argv[1]) >= (int)sizeof(partial))
		errx(1, "the file's name is too long");
	fd = open(partial, O_RDWR | O_CREAT | O_TRUNC, 0666);
	if (fd < 0)
		err(1, "%s", partial);
	atexit(remove_partial);

	must(weft_reactor_open(NULL, &reactor));
	must(weft_endpoint_open(reactor, NULL, &endpoint));
	printf("listening at port %d\n", must(weft_endpoint_listen(endpoint, argv[2], argv[3], 0)));
	fflush(stdout);
	region.length = receive_number(endpoint, &peer, TAG_SIZE);
	region.start = map_file(fd, region.length);
	sum = have_filled(endpoint, peer, &region);
	if (sum != add_to_checksum(CHECKSUM_START, region.start, region.length))
		errx(1, "the copy differs from the original");
	if (fsync(fd) || rename(partial, argv[1]))
		err(1, "%s", argv[1]);
	send_number(endpoint, peer, TAG_STORED, region.length);
	must(weft_reactor_close(reactor));
	return 0;
}
