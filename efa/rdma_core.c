#include "efa/rdma_core.h"

#include <dlfcn.h>
#include <limits.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

#define RELEASE(major, minor) ((major)*1000UL + (minor))

/* No call tells it, but the provider's file name ends with it: libefa.so.1.4.60.0. 0 if unknown. */
static unsigned long find_release(const struct ibv_context *context)
{
	unsigned long numbers[4];
	char path[PATH_MAX], *at;
	void *function;
	Dl_info library;

	memcpy(&function, &context->ops.post_recv, sizeof(function));
	if (!dladdr(function, &library) || !realpath(library.dli_fname, path) ||
	    !(at = strstr(basename(path), ".so.")))
		return 0;
	at += strlen(".so");
	for (size_t i = 0; i < 4; i++) {
		if (*at != '.')
			return 0;
		numbers[i] = strtoul(at + 1, &at, 10);
	}
	return RELEASE(numbers[2], numbers[3]);
}

struct weft_efa_faults weft_efa_faults_of(const struct ibv_context *context)
{
	unsigned long release = find_release(context);

	return (struct weft_efa_faults){.leaks_doorbell = release < RELEASE(55, 1),
					.lacks_barrier = release < RELEASE(60, 1)};
}

/* rdma-core does not say where it has mapped the queues. */
char *weft_efa_list_mappings(const struct ibv_context *context)
{
	char link[32], path[256], *line = NULL, *list = NULL;
	size_t line_size = 0, list_size = 0;

	snprintf(link, sizeof(link), "/proc/self/fd/%d", context->cmd_fd);
	ssize_t length = readlink(link, path, sizeof(path) - 2);
	FILE *maps = length > 0 ? fopen("/proc/self/maps", "re") : NULL;

	if (!maps)
		return NULL;
	FILE *out = open_memstream(&list, &list_size);

	memcpy(path + length, "\n", 2);
	while (out && getline(&line, &line_size, maps) > 0)
		if (strstr(line, path))
			fputs(line, out);
	/* With part of the list, another library's doorbell could pass for ours. */
	if (out && (fclose(out) || !feof(maps))) {
		free(list);
		list = NULL;
	}
	free(line);
	fclose(maps);
	return list;
}

struct mapping {
	void *start;
	size_t length;
	bool write_only;
};

/* @line starts as "7f12a4000000-7f12a4001000 -w-s". */
static struct mapping parse(const char *line)
{
	char *rest;
	uintptr_t start = strtoull(line, &rest, 16), end = strtoull(rest + 1, &rest, 16);

	// NOLINTNEXTLINE(performance-no-int-to-ptr): the kernel names it by a number
	return (struct mapping){(void *)start, end - start, !strncmp(rest, " -w", 3)};
}

char *weft_efa_find_new_doorbell(const struct ibv_context *context, const char *before)
{
	char *list = weft_efa_list_mappings(context), *rest = list, *found = NULL;
	unsigned count = 0;

	for (char *line; (line = strsep(&rest, "\n")) && *line;) {
		struct mapping mapping = parse(line);

		if (mapping.write_only && mapping.length == (size_t)getpagesize() &&
		    !strstr(before, line)) {
			found = line;
			count++;
		}
	}
	/* With two, another library has made a queue just now, and a leak is the lesser harm. */
	found = count == 1 ? strdup(found) : NULL;
	free(list);
	return found;
}

void weft_efa_unmap_if_left(const struct ibv_context *context, const char *line)
{
	char *list = weft_efa_list_mappings(context);
	struct mapping mapping = parse(line);

	if (list && strstr(list, line))
		munmap(mapping.start, mapping.length);
	free(list);
}

void weft_efa_keep_queues_from_children(const struct ibv_context *context)
{
	char *list = weft_efa_list_mappings(context), *rest = list;

	for (char *line; (line = strsep(&rest, "\n")) && *line;) {
		struct mapping mapping = parse(line);

		madvise(mapping.start, mapping.length, MADV_DONTFORK);
	}
	free(list);
}
