/* Why the kernel refuses a single copy. It answers EPERM for half a dozen different causes. */
#ifndef WEFT_SHM_DIAGNOSIS_H
#define WEFT_SHM_DIAGNOSIS_H

#include <stdbool.h>
#include <sys/types.h>

/* For a refusal that the user cannot lift, or would rather not. */
#define WEFT_SHM_USE_HEAP "use memory from weft_mem_alloc()"

/* The cause and its remedy, after process_vm_readv() or _writev() on @pid has failed with @code. */
const char *weft_shm_diagnose(pid_t pid, bool writing, int code);

#endif
