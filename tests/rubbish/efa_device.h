/*
 * Takes the place of efa/device.c and of rdma-core. weft-efasim is a process that naps; this is a
 * few arrays, so a script takes microseconds and always runs the same way.
 */
#ifndef TESTS_RUBBISH_EFA_DEVICE_H
#define TESTS_RUBBISH_EFA_DEVICE_H

#include "efa/device.h"
#include "script.h"

#define VICTIM_QPN 1
#define IMPOSTOR_QPN 2
#define RDMA_MAX (32 * KIB)

extern struct fake_device {
	unsigned status;            /* What the victim's next request ends with. */
	bool stalled;               /* Its requests stay unfinished. */
	struct weft_efa_hello last; /* The last that it sent. */
	uint16_t sent;              /* The number of its next packet. */
	size_t rdma_bytes;
} fake_device;

/* Each is dropped if the victim has no receive posted. */
void device_deliver(const void *packet, size_t size, uint32_t from);
void device_notify(uint32_t imm, uint32_t length);

#endif
