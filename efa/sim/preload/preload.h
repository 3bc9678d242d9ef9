/* The library in each process: it plays the kernel, and passes commands to the device process. */
#ifndef EFASIM_PRELOAD_H
#define EFASIM_PRELOAD_H

#include <sys/types.h>

#include "../protocol.h"

#define EXPORTED __attribute__((visibility("default")))

/* An open /dev/infiniband/uverbsN. */
struct node;

/* NULL outside the launcher. */
const char *network_folder(void);

/* Those that can fail return a negative errno. */
int node_open(int device);
/* NULL for any other descriptor. Takes no lock, since signal handlers write and close too. */
struct node *node_of(int fd);
int node_device(const struct node *node);
int node_command(struct node *node, const void *bytes, size_t size);
void node_close(struct node *node);
int nodes_set_faults(const struct faults *faults);

/* Faults in the pages of a registration as pinning would, and refuses what pinning refuses. */
int pin_pages(uint64_t start, uint64_t length, bool writable);
uint64_t memlock_limit(void);

#endif
