"""Python's values as the text of weft's settings."""

from __future__ import annotations

import os
from collections.abc import Mapping, Sequence
from numbers import Real
from typing import TypeAlias

Setting: TypeAlias = str | float | os.PathLike[str] | Sequence[str] | None

_CONNECT_TIMEOUT_MAX = 86400
_CONNECT_TIMEOUT_SPARE = 10


def _write_value(name: str, value: Setting) -> str:
    if isinstance(value, bool):
        return "on" if value else "off"
    if isinstance(value, Real) and name.lower().endswith("_timeout"):
        return f"{float(value) * 1000:.0f}ms"
    if isinstance(value, float) and value.is_integer():
        return f"{value:.0f}"
    text = ",".join(map(str, value)) if isinstance(value, list | tuple) else str(value)
    if ";" in text or "\n" in text:
        raise ValueError(f"the setting {name} cannot have a semicolon or a newline: {text!r}")
    return text


def write_settings(settings: Mapping[str, Setting]) -> str:
    """Return a settings string. None leaves a setting as it is."""
    return "; ".join(
        f"{name}={_write_value(name, value)}"
        for name, value in settings.items()
        if value is not None
    )


def outlasting(timeout: float | None, settings: Mapping[str, Setting]) -> Mapping[str, Setting]:
    """Return settings with which weft does not give up connecting before the timeout."""
    # The call itself refuses a wrong timeout.
    if isinstance(timeout, Real) and timeout >= 0 and settings.get("connect_timeout") is None:
        seconds = min(timeout + _CONNECT_TIMEOUT_SPARE, _CONNECT_TIMEOUT_MAX)
        return {**settings, "connect_timeout": seconds}
    return settings
