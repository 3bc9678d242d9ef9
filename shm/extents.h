/* Mapping a peer's memory from cuMemCreate() takes an exchange on the link's socket. */
#ifndef WEFT_SHM_EXTENTS_H
#define WEFT_SHM_EXTENTS_H

#include "shm/link.h"
#include "shm/socket.h"

/* Asks for more of the link's first import, unless an answer is awaited. */
void weft_shm_ask_for_extents(struct weft_shm_link *link);
struct weft_shm_wanted weft_shm_extents_wanted(struct weft_shm_link *link);

/* Each takes a packet, and returns 0 or -EPROTO. An extent's descriptor may have been lost. */
int weft_shm_take_want_extents(struct weft_shm_link *link, const struct weft_shm_packet *packet);
int weft_shm_take_extent(struct weft_shm_link *link, const struct weft_shm_inbox *inbox);
int weft_shm_take_extents_end(struct weft_shm_link *link, const struct weft_shm_packet *packet);

/* In progress only. Lets what has waited for an import go on. */
void weft_shm_finish_imports(struct weft_shm_link *link);
void weft_shm_abandon_imports(struct weft_shm_link *link);

#endif
