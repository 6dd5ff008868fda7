"""Compilation with numba."""

import sys
import threading
from collections.abc import Callable
from types import ModuleType
from typing import Any, TypeVar

import numba
from numba import types
from numba.core.ccallback import CFunc

from simstudy.errors import InputError
from simstudy.numerics.cache import CheckedCache, cache_folder, digest, write_whole
from simstudy.numerics.internals import LONG_LOOPS, SHORT_LOOPS

if numba.config.DISABLE_JIT:  # vectors and calls to BLAS exist only as machine code
    raise InputError("Regression studies and fits run only as compiled code; unset NUMBA_DISABLE_JIT.")

F = TypeVar("F", bound=Callable[..., Any])

KERNEL_SIGNATURE = types.void(
    types.float64[::1],
    types.Array(types.float64, 2, "C", readonly=True),
    types.Array(types.int64, 1, "C", readonly=True),
    types.float64[:, ::1],
)

_lock = threading.RLock()

# No mode assumes finite numbers or reorders a sum: NaN and inf keep their meaning throughout.
_COMMON = {"error_model": "numpy", "fastmath": {"contract"}, "no_cfunc_wrapper": True, "pipeline_class": LONG_LOOPS}
_INNER = _COMMON | {"_nrt": False, "no_cpython_wrapper": True, "pipeline_class": SHORT_LOOPS}


def jit(function: F) -> F:
    """Compile an entry point, or a function that allocates. It releases the GIL."""
    compiled = numba.njit(**_COMMON, nogil=True, _nrt=True)(function)
    compiled._cache = CheckedCache(function)
    return compiled


def jit_inner(function: F) -> F:
    """Compile a function that only compiled code calls, and that allocates nothing.

    It need not count references to its arrays, which would take longer than a small fit's arithmetic.
    """
    return numba.njit(**_INNER)(function)


def jit_merged(function: F) -> F:
    """`jit_inner`, merged into its callers: for a small fit, passing a dozen arrays costs more than using them."""
    return numba.njit(**_INNER, forceinline=True)(function)


def jit_ordered(function: F) -> F:
    """`jit_merged`, with every operation rounded as written, so that its bits do not depend on its caller."""
    return numba.njit(**_INNER | {"fastmath": False}, forceinline=True)(function)


def kernel(function: F, exact: bool = False) -> F:
    """Compile a model's `kernel(theta, x, shape, out)`.

    Given theta (p,), inputs x (d, n) and the model's own integers `shape`, it fills out[:p, :n] with the
    Jacobian and out[p, :n] with the values. The rows of `out` are padded to whole vectors, and what the kernel
    leaves in the padding does not matter. Further rows are its scratch space.
    All kernels have one type, so the solver is compiled once for all of them.
    Unless it must be `exact`, it may fuse a product with a sum, and divide by way of a reciprocal.
    """
    fastmath = False if exact else {"contract", "arcp"}
    options = {"error_model": "numpy", "fastmath": fastmath, "_nrt": False}
    compiled = CFunc(function, (KERNEL_SIGNATURE.args, types.void), {}, options, LONG_LOOPS)
    compiled._cache = CheckedCache(function)
    compiled.compile()
    compiled._numba_type_ = numba.typeof(compiled)  # or numba works it out at every call, for as long as 50 small fits
    return compiled


def import_generated(source: str) -> ModuleType:
    """Import generated code from a file named by its content, which is what lets numba cache it."""
    content = source.encode()
    name = f"simstudy_kernel_{digest(content)}"
    with _lock:
        if name not in sys.modules:
            path = cache_folder() / f"{name}.py"
            if not path.is_file() or path.read_bytes() != content:
                write_whole(path, content)
            module = sys.modules[name] = ModuleType(name)
            module.__file__ = str(path)
            try:
                exec(compile(source, path, "exec"), vars(module))  # an import would trust a .pyc, which has no checksum
            except BaseException:
                del sys.modules[name]
                raise
        return sys.modules[name]
