"""The Numba decorators of every kernel in the package."""

from collections.abc import Callable
from contextlib import suppress
from typing import Any

from numba import njit

compile_inline: Callable[..., Any] = njit(forceinline=True, error_model="numpy")


def compile_kernel(function: Callable[..., Any]) -> Callable[..., Any]:
    """Compile `function` on its first call, without the GIL, and cache it on disk where that is possible.

    `njit(cache=True)` raises `RuntimeError` if neither `NUMBA_CACHE_DIR`, the installation nor the home
    directory is writable, which is common in containers. The kernel is then compiled once per process.
    """
    dispatcher: Any = njit(nogil=True, error_model="numpy")(function)
    with suppress(RuntimeError):
        dispatcher.enable_caching()
    return dispatcher
