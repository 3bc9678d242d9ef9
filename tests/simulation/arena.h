/*
 * The memory of all buffers. What is not in use is all zeros and is never used again in the
 * episode, so a late write shows at its end, and a late read shows in the data.
 */
#ifndef TESTS_SIMULATION_ARENA_H
#define TESTS_SIMULATION_ARENA_H

#include "chance.h"

char *arena_take(size_t size);
void arena_give(char *buffer, size_t size);
bool arena_is_low(void);
/* Checks that all is given back and untouched, and starts afresh. */
void arena_reset(void);

bool is_all(const char *buffer, size_t size, char byte);

/* Bytes that depend on @id and on their position. The first eight are the id. */
void stamp_bytes(char *buffer, size_t size, uint64_t id);
bool has_bytes(const char *buffer, size_t size, uint64_t id);
/* Is each byte either that of @id, or @other? */
bool has_bytes_or(const char *buffer, size_t size, uint64_t id, char other);

/* Cuts a buffer into one piece or several, some of them empty. */
uint32_t cut_up(char *buffer, size_t size, struct iovec pieces[WEFT_IOV_MAX]);

#endif
