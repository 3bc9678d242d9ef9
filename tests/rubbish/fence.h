/*
 * The linker sends the library's calls here. Whatever a script says, nothing is dialled but the
 * impostor, no name is looked up, and no address in a command is followed out of the arena.
 */
#ifndef TESTS_RUBBISH_FENCE_H
#define TESTS_RUBBISH_FENCE_H

#include <sys/socket.h>

#include "test.h"

/* What single copy finds in the impostor. */
#define ARENA_AT 0x10000
#define ARENA_SIZE (256 * KIB)
extern uint8_t arena[ARENA_SIZE];

/* What the library has asked the allocator for, so far. */
extern size_t bytes_allocated;

/* The one place that the library may dial. Any other fails the test. */
void fence_allow(const void *address, socklen_t size);
/* For the impostor's own calls to the victim. */
int __real_connect(int fd, const struct sockaddr *address, socklen_t size);

#endif
