/*
 * A stand-in for libcuda.so.1, as strict as cuda.h documents the real one to be. Device addresses
 * fault on the host, and copies run late on a thread. One lock guards everything.
 */
#ifndef TESTS_CUDA_DRIVER_H
#define TESTS_CUDA_DRIVER_H

#include <pthread.h>
#include <stdbool.h>
#include <stdint.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

/* The calls that cuda.h declares are all that is exported, but for the controls. */
#pragma GCC visibility push(default)
#include <cuda.h>
#pragma GCC visibility pop

#include "standin.h"

#define DEVICES_MAX 16
#define EXPORTED __attribute__((visibility("default")))

struct CUctx_st {
	int retained;
	CUresult sticky;
	int64_t faulted; /* When. */
};

extern pthread_mutex_t lock;
extern struct standin_counts counts;
extern _Thread_local bool in_callback;

enum need {
	NEEDS_CONTEXT = 1 << 0,
	NEEDS_HEALTH = 1 << 1,     /* Of the current context. */
	NEEDS_NO_CAPTURE = 1 << 2, /* It spoils a graph capture, unless the thread is relaxed. */
	MAY_PROBE = 1 << 3,        /* It is how a library asks whether CUDA is in use. */
	USUAL = NEEDS_CONTEXT | NEEDS_HEALTH,
	UNSAFE = USUAL | NEEDS_NO_CAPTURE
};

/* What the driver says of a device address. */
struct facts {
	uint64_t id; /* 0 if nothing is mapped there. */
	int device;
	CUdeviceptr start, range; /* Of the mapping, and of the reserved range around it. */
	size_t size, range_size;
	bool managed, has_ipc_handle;
};

static inline size_t round_up(size_t size, size_t unit)
{
	return (size + unit - 1) / unit * unit;
}

/* context.c */

CUresult enter(unsigned needs, enum standin_fault fault, const char *call);
void leave(const CUresult *unused);
/* Starts each call: takes the lock until it returns, and may refuse it. */
#define ENTER(needs, fault)                                                                        \
	__attribute__((cleanup(leave))) CUresult refusal = enter(needs, fault, __func__);          \
	if (refusal)                                                                               \
	return refusal

CUresult misuse_in(const char *call, CUresult result, const char *what);
#define misuse(result, what) misuse_in(__func__, result, what)
bool strikes(enum standin_fault fault);
CUcontext current(void);
int device_of(CUcontext context);

/* device.c */

bool devices_init(void);
bool exists(CUdevice device);
bool are_peers(int one, int other);
int compute_major(void);
bool has_dmabuf(void);

/* memory.c */

bool memory_init(void);
uint64_t new_id(void);
/* A descriptor of the same file, with a position of its own; or -1. */
int reopen_at(int fd, off_t position);
/* Where the bytes at a device address really are, or NULL if they are not all in one block. */
char *backing_of(CUdeviceptr address, size_t size);
bool is_device_address(const void *pointer);
bool is_pinned(const void *pointer, size_t size);

/* vmm.c */

bool vmm_init(void);
bool is_vmm_address(CUdeviceptr address);
char *vmm_backing_of(CUdeviceptr address, size_t size);
struct facts vmm_facts(CUdeviceptr address);
CUresult vmm_open_for_nic(CUdeviceptr address, size_t size, int *fd);

/* stream.c */

void allow_copies(int copies);
/* Runs all that is queued. Lets go of the lock meanwhile. */
void drain_streams(void);
bool is_being_copied(const char *backing, size_t size);

#endif
