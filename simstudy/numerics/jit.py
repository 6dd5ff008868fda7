"""Compilation with numba, cached under a hash of the numerics' source.

numba notices an edit only in a function's own file, and would go on using the old version of a helper
from another file. A folder per version of the source rules that out, and serves read-only installs too.
"""

import atexit
import hashlib
import importlib.util
import os
import shutil
import sys
import tempfile
import threading
from collections.abc import Callable
from functools import cache
from pathlib import Path
from types import ModuleType
from typing import Any, TypeVar

import numba
from numba import types

from simstudy.numerics.compiler import LONG_LOOPS, SHORT_LOOPS

F = TypeVar("F", bound=Callable[..., Any])

KERNEL_SIGNATURE = types.void(
    types.float64[::1],
    types.Array(types.float64, 2, "C", readonly=True),
    types.Array(types.int64, 1, "C", readonly=True),
    types.float64[:, ::1],
)

_lock = threading.RLock()


@cache
def cache_folder() -> Path:
    """$SIMSTUDY_CACHE or the user's cache folder; a temporary one where that cannot be written."""
    sources = b"".join(path.read_bytes() for path in sorted(Path(__file__).parent.glob("*.py")))
    try:
        user_cache = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache")
        root = Path(os.environ.get("SIMSTUDY_CACHE") or user_cache / "simstudy")
        folder = root.absolute() / hashlib.sha256(sources).hexdigest()[:16]
        folder.mkdir(parents=True, exist_ok=True)
        tempfile.TemporaryFile(dir=folder).close()
    except (OSError, RuntimeError):
        folder = Path(tempfile.mkdtemp(prefix="simstudy-"))
        atexit.register(shutil.rmtree, folder, ignore_errors=True)
    return folder


def _cached(decorator: Callable[[F], F], function: F) -> F:
    with _lock:
        users_folder, numba.config.CACHE_DIR = numba.config.CACHE_DIR, str(cache_folder())
        try:
            return decorator(function)
        finally:
            numba.config.CACHE_DIR = users_folder


# No mode assumes finite numbers or reorders a sum: NaN and inf keep their meaning throughout.
_COMMON = {"error_model": "numpy", "fastmath": {"contract"}, "no_cfunc_wrapper": True, "pipeline_class": LONG_LOOPS}
_INNER = _COMMON | {"_nrt": False, "no_cpython_wrapper": True, "pipeline_class": SHORT_LOOPS}


def jit(function: F) -> F:
    """Compile an entry point, or a function that allocates. It releases the GIL."""
    return _cached(numba.njit(**_COMMON, cache=True, nogil=True, _nrt=True), function)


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
    options = {"cache": True, "error_model": "numpy", "fastmath": fastmath, "_nrt": False}
    compiled: Any = _cached(numba.cfunc(KERNEL_SIGNATURE, pipeline_class=LONG_LOOPS, **options), function)
    compiled._numba_type_ = numba.typeof(compiled)  # or numba works it out at every call, for as long as 50 small fits
    return compiled


def import_generated(source: str) -> ModuleType:
    """Import generated code from a file named by its content, which is what lets numba cache it."""
    name = "simstudy_kernel_" + hashlib.sha256(source.encode()).hexdigest()[:24]
    with _lock:
        if name not in sys.modules:
            path = cache_folder() / f"{name}.py"
            if not path.is_file() or path.read_text() != source:
                draft = path.with_suffix(f".{os.getpid()}.tmp")
                draft.write_text(source)
                draft.replace(path)
            spec = importlib.util.spec_from_file_location(name, path)
            assert spec and spec.loader
            sys.modules[name] = importlib.util.module_from_spec(spec)
            try:
                spec.loader.exec_module(sys.modules[name])
            except BaseException:
                del sys.modules[name]
                raise
        return sys.modules[name]
