"""Compiling numerical loops with numba."""

from collections.abc import Callable
from contextlib import suppress
from importlib.metadata import version
from typing import Any

import numba

_VERSION = version("neurotopo")


def kernel(*, inner: bool = False, **options: Any) -> Callable[[Callable], Any]:
    """`numba.njit` without the GIL, cached on disk wherever there is a place to write.

    Only other kernels may call an `inner` one. It compiles faster, having no entry for Python.
    """
    options |= {"no_cpython_wrapper": inner, "no_cfunc_wrapper": True}

    def compiled(function: Callable) -> Any:
        # numba names the cache after this. One that an earlier version left may be unreadable.
        function.__qualname__ += "_" + _VERSION.replace(".", "_")
        dispatcher = numba.njit(nogil=True, **options)(function)
        if not inner:  # whose code is cached with its callers'
            with suppress(RuntimeError):
                dispatcher.enable_caching()
        return dispatcher

    return compiled
