/* Runs a weft reactor inside a libev loop. Link with weft-ev. */
#ifndef WEFT_EV_H
#define WEFT_EV_H

#include "weft.h"

#ifdef __cplusplus
extern "C" {
#endif

struct ev_loop;
struct weft_ev;

enum weft_ev_flag {
	/** The reactor does not keep ev_run() going: that ends with the application's last watcher.
	 */
	WEFT_EV_WEAK = 1 << 0
};

/**
 * Have @p loop drive @p reactor, whose callbacks then run on the loop's thread. Call it there, as
 * the reactor's owner. Under a flood, the loop's other watchers run about every 100 microseconds.
 *
 * @param flags    0 or WEFT_EV_WEAK.
 * @param[out] out Release with weft_ev_detach(), before closing the reactor or the loop.
 * @retval -EINVAL An argument is NULL, or a flag is unknown.
 * @retval -ENOMEM Out of memory.
 * @retval -EBADF  The reactor was inherited through fork().
 */
WEFT_API int weft_ev_attach(struct ev_loop *loop, struct weft_reactor *reactor, uint32_t flags,
			    struct weft_ev **out);

/**
 * Undo weft_ev_attach(). A watcher or a weft callback may call it too. The reactor stays open. NULL
 * is allowed.
 */
WEFT_API void weft_ev_detach(struct weft_ev *attachment);

#ifdef __cplusplus
}
#endif

#endif
