/* Sealed memfds: shared memory that leaves no file, and cannot shrink under a reader. */
#ifndef WEFT_MEM_SEGMENT_H
#define WEFT_MEM_SEGMENT_H

#include <stddef.h>
#include <stdint.h>
#include <sys/types.h>

/* What another process needs to open one of our files through /proc, and to know it again. */
struct weft_file_name {
	uint64_t fd;
	uint64_t device;
	uint64_t inode;
};

/* An empty one that may grow. */
int weft_file_create(const char *name, int *fd);
int weft_file_grow(int fd, uint64_t size);
/* Returns its F_SEAL_ flags, or an error. */
int weft_file_seals(int fd);
int weft_file_describe(int fd, struct weft_file_name *name);
/* Returns a descriptor, a shortage, or -ENOENT if /proc does not lead to that very file. */
int weft_file_open(pid_t pid, const struct weft_file_name *name);

/* Zero-filled. A page takes memory only once it is touched. */
int weft_segment_create(const char *name, size_t size, int *fd, void **map);
/* For one that a peer made. Returns -EPROTO unless it is sealed and of this size. */
int weft_segment_map(int fd, size_t size, void **map);
/* Harmless on NULL. */
void weft_segment_unmap(void *map, size_t size);

#endif
