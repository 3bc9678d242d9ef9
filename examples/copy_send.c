/* Writes a file into copy_receive's memory by RMA, and shows how far it is. */
#include "copy.h"

#include <err.h>
#include <inttypes.h>
#include <sys/stat.h>

#define CHUNK (1 << 20)
#define WINDOW 4 /* Chunks in flight, so that the disk and the network both stay busy. */

static uint8_t buffers[WINDOW][CHUNK];

/* Returns the checksum. Each write's context is its buffer, which its completion hands back. */
static uint64_t write_chunks(struct weft_endpoint *endpoint, weft_peer_id peer, uint64_t key,
			     FILE *file, uint64_t size)
{
	uint64_t posted = 0, written = 0, sum = CHECKSUM_START;
	uint8_t *spare[WINDOW];
	int spares;

	for (spares = 0; spares < WINDOW; spares++)
		spare[spares] = buffers[spares];
	while (written < size) {
		struct weft_completion done;

		while (spares > 0 && posted < size) {
			size_t length = size - posted < CHUNK ? size - posted : CHUNK;
			uint8_t *buffer = spare[--spares];

			if (fread(buffer, 1, length, file) != length)
				errx(1, "the file could not be read to its end");
			sum = add_to_checksum(sum, buffer, length);
			must(weft_write(endpoint, peer, buffer, length, key, posted, buffer));
			posted += length;
		}
		if (must(weft_wait(endpoint, &done, 1, -1)) == 0)
			continue;
		if (done.status)
			errx(1, "a write failed: %s", weft_strerror(done.status));
		spare[spares++] = done.context;
		written += done.length;
		fprintf(stderr, "%3d%% by %s%c", (int)(100 * written / size), done.protocol,
			written < size ? '\r' : '\n');
	}
	return sum;
}

int main(int argc, char **argv)
{
	struct weft_reactor *reactor;
	struct weft_endpoint *endpoint;
	struct stat about;
	weft_peer_id peer;
	uint64_t key;
	FILE *file;

	if (argc < 3 || argc > 4) {
		fputs("usage: copy_send FILE HOST:PORT [KEY]\n", stderr);
		return 2;
	}
	file = fopen(argv[1], "r");
	if (!file || fstat(fileno(file), &about))
		err(1, "%s", argv[1]);
	if (!S_ISREG(about.st_mode))
		errx(1, "%s is not a regular file", argv[1]);

	must(weft_reactor_open(NULL, &reactor));
	must(weft_endpoint_open(reactor, NULL, &endpoint));
	must(weft_table_insert_name(weft_endpoint_table(endpoint), argv[2], argv[3], &peer));
	send_number(endpoint, peer, TAG_SIZE, about.st_size);
	key = receive_number(endpoint, &peer, TAG_KEY);
	/* A write completes once it has landed, so this message cannot overtake the data. */
	send_number(endpoint, peer, TAG_CHECKSUM,
		    write_chunks(endpoint, peer, key, file, about.st_size));
	printf("%" PRIu64 " bytes copied and verified\n",
	       receive_number(endpoint, &peer, TAG_STORED));
	fclose(file);
	must(weft_reactor_close(reactor));
	return 0;
}
