"""Compiled code on disk, in a folder for each version of the numerics, of the compiler, and of the processor.

numba notices an edit only in a function's own file, and would go on using the old version of a helper from another
file. It also numbers a function's files through an index, so two processes that compile at once can leave one's code
under the other's number. Here a file is named by what it holds, and has a checksum.
"""

import atexit
import hashlib
import os
import pickle
import shutil
import sys
import tempfile
import uuid
from collections.abc import Callable
from contextlib import suppress
from functools import cache
from pathlib import Path
from typing import Any

import llvmlite
import numba
from numba.core import caching, registry, serialize

_CHECKSUM_BYTES = 32


def digest(content: bytes) -> str:
    return hashlib.sha256(content).hexdigest()[:24]


@cache
def cache_folder() -> Path:
    """Under $SIMSTUDY_CACHE or the user's cache folder; a temporary one where that cannot be written."""
    sources = b"".join(path.read_bytes() for path in sorted(Path(__file__).parent.glob("*.py")))
    processor = registry.cpu_target.target_context.codegen().magic_tuple()  # after NUMBA_CPU_NAME and the like
    compiler = sys.implementation.cache_tag, numba.__version__, llvmlite.__version__
    try:
        user_cache = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache")
        root = Path(os.environ.get("SIMSTUDY_CACHE") or user_cache / "simstudy")
        folder = root.absolute() / digest(sources + repr((processor, compiler)).encode())
        folder.mkdir(parents=True, exist_ok=True)
        tempfile.TemporaryFile(dir=folder).close()
    except (OSError, RuntimeError):
        folder = Path(tempfile.mkdtemp(prefix="simstudy-"))
        atexit.register(shutil.rmtree, folder, ignore_errors=True)
    return folder


def write_whole(path: Path, content: bytes) -> None:
    """No reader sees part of the file, even while other machines write it too."""
    path.parent.mkdir(parents=True, exist_ok=True)
    draft = path.with_suffix(f".{uuid.uuid4().hex}.tmp")
    try:
        draft.write_bytes(content)
        draft.replace(path)
    finally:
        draft.unlink(missing_ok=True)


class _Locator(caching.UserProvidedCacheLocator):
    def get_cache_path(self) -> str:
        return str(cache_folder())

    @classmethod
    def from_function(cls, function: Callable[..., Any], file: str) -> "_Locator":
        return cls(function, file)


class _Implementation(caching.CompileResultCacheImpl):
    _locator_classes = (_Locator,)


class CheckedCache(caching.FunctionCache):
    """One function's compiled versions. A file that is missing or damaged is compiled again."""

    _impl_class = _Implementation

    def __init__(self, function: Callable[..., Any]) -> None:
        super().__init__(function)
        self._source = function.__code__.co_filename, self._impl.locator.get_source_stamp()

    def _path(self, signature: Any, codegen: Any) -> Path:
        key = repr((self._source, self._index_key(signature, codegen)))
        return cache_folder() / f"{self._impl.filename_base}.{digest(key.encode())}.nbc"

    def _load_overload(self, signature: Any, context: Any) -> Any:
        path = self._path(signature, context.codegen())
        try:
            content = path.read_bytes()
        except OSError:
            return None
        checksum, code = content[:_CHECKSUM_BYTES], content[_CHECKSUM_BYTES:]
        if checksum != _checksum(path, code):
            return None
        compiled_for, reduced = pickle.loads(code)
        return self._impl.rebuild(context, reduced) if compiled_for == signature else None  # types can share a name

    def _save_overload(self, signature: Any, compiled: Any) -> None:
        if self._impl.check_cachable(compiled):
            path, code = (
                self._path(signature, compiled.codegen),
                serialize.dumps((signature, self._impl.reduce(compiled))),
            )
            with suppress(OSError):  # a full disk costs only the time to compile again
                write_whole(path, _checksum(path, code) + code)


def _checksum(path: Path, code: bytes) -> bytes:
    return hashlib.sha256(path.name.encode() + code).digest()
