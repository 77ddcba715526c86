"""Machine code kept on disk, one file for each function, argument types and fingerprint.

Numba's own cache watches one source file and shares an index between processes. This one names each file
after everything that went into it, so an entry is never stale and writers cannot race.
"""

import contextlib
import copy
import hashlib
import os
import pickle
import sys
import time
from collections.abc import Callable, Mapping
from pathlib import Path

import llvmlite
import numba
import numpy as np
from numba.core import base, caching, codegen, compiler, types, typing

from bellmesh.core.files import replacing
from bellmesh.core.jit.fingerprint import fingerprint

_UNUSED_SECONDS = 30 * 24 * 3600
# The files of this folder decide how code is generated without being mentioned by it.
_MACHINERY = hashlib.sha256(b"".join(map(Path.read_bytes, sorted(Path(__file__).parent.glob("*.py"))))).hexdigest()


def cache_folder() -> Path:
    """The folder that holds the machine code: BELLMESH_CACHE_DIR, or else `bellmesh` in the user's cache."""
    if chosen := os.environ.get("BELLMESH_CACHE_DIR"):
        return Path(chosen)
    return Path(os.environ.get("XDG_CACHE_HOME") or os.path.expanduser("~/.cache"), "bellmesh")


class KernelCache(caching.NullCache):  # type: ignore[misc]
    """A replacement for a Numba dispatcher's cache. It calls `on_use` before any code is loaded or compiled.

    Each file starts with the SHA-256 of the rest, so a damaged one is compiled again.
    """

    def __init__(
        self, function: Callable[..., object], options: Mapping[str, object], on_use: Callable[[], None]
    ) -> None:
        self._on_use = on_use
        self._function = function
        self._options = options

    def load_overload(
        self, signature: tuple[types.Type, ...], context: base.BaseContext
    ) -> compiler.CompileResult | None:
        self._on_use()
        path = self._path(signature, context.codegen())
        try:
            stored = path.read_bytes()
        except OSError:
            return None
        if hashlib.sha256(stored[32:]).digest() != stored[:32]:
            return None
        with contextlib.suppress(OSError):
            os.utime(path)
        if b"NRT_" in stored:  # Code that allocates needs Numba's runtime, which takes 0.3 s to set up.
            context.refresh()
        try:
            code, descriptor, environment, returned, reload, others = pickle.loads(stored[32:])
        except ImportError:  # A user's kernel was compiled while its file had another name.
            return None
        descriptor.argtypes = signature
        called = typing.signature(returned, *signature)
        return compiler.CompileResult._rebuild(
            context, code, descriptor, environment, called, False, (), "", reload, others
        )

    def save_overload(self, signature: tuple[types.Type, ...], compiled: compiler.CompileResult) -> None:
        if compiled.library.has_dynamic_globals:  # It holds addresses in this process.
            return
        code, descriptor, environment, called, _, _, _, reload, others = compiled._reduce()
        # Leave out whatever names a user's class or module: the next process may not be able to import it.
        descriptor = copy.copy(descriptor)
        descriptor.argtypes = None
        others = [other for other in others if other.globals["__name__"].startswith("numba")]
        payload = numba.core.serialize.dumps((code, descriptor, environment, called.return_type, reload, others))
        path = self._path(signature, compiled.codegen)
        with contextlib.suppress(OSError):  # A cache that cannot be written only costs time.
            path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
            with replacing(path) as file:
                file.write(hashlib.sha256(payload).digest() + payload)
            for old in path.parent.glob("*.kernel"):
                if time.time() - old.stat().st_mtime > _UNUSED_SECONDS:
                    old.unlink()

    def _path(self, signature: tuple[types.Type, ...], generator: codegen.CPUCodegen) -> Path:
        tools = sys.version, numba.__version__, llvmlite.__version__, np.__version__, generator.magic_tuple()
        settings = repr(self._options), numba.config.BOUNDSCHECK, repr(numba.config.OPT)
        key = fingerprint(_MACHINERY, tools, settings, self._function, tuple(map(_describe, signature)))
        return cache_folder() / f"{self._function.__name__}-{key}.kernel"


def _describe(kind: types.Type) -> object:
    """A Numba type in a form that is the same in every process."""
    if isinstance(kind, types.BaseTuple):
        return getattr(kind, "instance_class", None), tuple(map(_describe, kind.types))
    return str(kind)
