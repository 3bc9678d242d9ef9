/* The directory in which endpoints of different network namespaces find each other's sockets. */
#ifndef WEFT_SHM_DIRECTORY_H
#define WEFT_SHM_DIRECTORY_H

#include <sys/socket.h>
#include <sys/un.h>

#include "core/base/base.h"

struct weft_shm_directory {
	int fd;                                                 /* Negative if there is none. */
	char path[sizeof(((struct sockaddr_un *)0)->sun_path)]; /* With room for a socket's name. */
};

/* Enough for dialling. Leave it afterwards, even if this fails. */
int weft_shm_directory_open(struct weft_shm_directory *directory, const char *path);
/* Removes dead sockets, and returns a listening one for @identity. */
int weft_shm_directory_join(struct weft_shm_directory *directory, const char *path,
			    uint64_t identity);
/* Removes the socket's file. Harmless if there is no directory. */
void weft_shm_directory_leave(struct weft_shm_directory *directory, uint64_t identity);
/* As connect(), but a missing socket gives ECONNREFUSED. */
int weft_shm_directory_connect(const struct weft_shm_directory *directory, int fd,
			       uint64_t identity);

#endif
