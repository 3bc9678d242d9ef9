/* The library in each process: it plays the kernel, and passes commands to the device process. */
#ifndef EFASIM_PRELOAD_H
#define EFASIM_PRELOAD_H

#include <rdma/rdma_user_ioctl_cmds.h>
#include <sys/ioctl.h>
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
/* Sends a command, with @descriptor unless that is -1, and puts its reply in place. */
int node_forward(struct node *node, const struct request *request, int descriptor);
void node_close(struct node *node);
int nodes_set_faults(const struct faults *faults);

int register_memory(struct node *node, struct request *request);
int answer_ioctl(struct node *node, struct ib_uverbs_ioctl_hdr *header);

/* Faults in the pages of a registration as pinning would, and refuses what pinning refuses. */
int pin_pages(uint64_t start, uint64_t length, bool writable);
uint64_t memlock_limit(void);

static inline void *pointer_to(uint64_t address)
{
	return (void *)(uintptr_t)address; /* NOLINT(performance-no-int-to-ptr) */
}

#endif
