"""Closing in the forked processes of multiprocessing, which end by os._exit()."""

from __future__ import annotations

import sys
import threading
import weakref
from typing import TYPE_CHECKING

from ._weft import CLOSE_TIMEOUT_MS

if TYPE_CHECKING:
    from ._endpoint import BaseEndpoint

# After the finalisers of multiprocessing itself.
_PRIORITY = -1000


def _close(reference: weakref.ref[BaseEndpoint]) -> None:
    endpoint = reference()
    if endpoint is None or endpoint.closed:
        return
    # multiprocessing would wait for the threads only after this, and they may use the endpoint.
    threading._shutdown()  # type: ignore[attr-defined]
    # Only daemons are left, and the failure of their receives is no news.
    threading.excepthook = lambda _: None
    endpoint._core.close(None, None, CLOSE_TIMEOUT_MS / 1000)


def close_at_exit(endpoint: BaseEndpoint) -> None:
    """Have an endpoint closed at the end of a process that skips the extension's exit handler."""
    if "multiprocessing.util" not in sys.modules:
        return
    from multiprocessing import get_start_method, parent_process, util

    if parent_process() and get_start_method(allow_none=True) != "spawn":
        util.Finalize(endpoint, _close, [weakref.ref(endpoint)], exitpriority=_PRIORITY)
