/* The library's side of `weft stat`. docs/wire-formats.md has the socket's name and the answer. */
#ifndef WEFT_API_STAT_H
#define WEFT_API_STAT_H

#include "reactor/reactor.h"

#define WEFT_STAT_FORMAT "1"

/* Has @reactor answer `weft stat` until it closes. A failure is only logged. */
void weft_stat_serve(struct weft_reactor *reactor);
/* In a turn. Returns text that the caller frees, or NULL if there is no memory. */
char *weft_stat_answer(struct weft_reactor *reactor, size_t *size);

#endif
