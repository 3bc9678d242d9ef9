/* Sizes and durations, as people type them. Each call returns false for bad text or an overflow. */
#ifndef WEFT_CORE_BASE_QUANTITY_H
#define WEFT_CORE_BASE_QUANTITY_H

#include "core/base/text.h"

/* For error messages. */
#define WEFT_SIZE_UNITS "k, M, G or T, also as Ki, kB or KiB"
#define WEFT_DURATION_UNITS "ns, us, ms, s, m, h or d"

/* Such as "4096", "1.5G" or "512 Mi". Every unit is a power of 1024. */
bool weft_parse_size(struct weft_text text, uint64_t *size);

/* Such as "1.5s", "1m" or "1m30s". Only zero needs no unit. */
bool weft_parse_duration(struct weft_text text, uint64_t *nanoseconds);

#endif
