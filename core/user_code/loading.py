"""A user's `file.py:Name`, carried as bytes so that workers need no shared file system."""

import hashlib
import importlib.abc
import importlib.machinery
import linecache
import re
import sys
import threading
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from types import ModuleType
from typing import Any

from bellmesh.core.errors import BellmeshError, InputError, summarise, unknown
from bellmesh.core.files import read_bytes
from bellmesh.core.user_code.data_files import files_read

_loading = threading.RLock()


def is_reference(text: str) -> bool:
    """Whether text names a Python file, as `file.py` or `file.py:Name` does."""
    return re.search(r"\.py(:\w*)?$", text, re.IGNORECASE) is not None


@dataclass
class UserCode:
    """A name in a file, with the source of that file and of the files beside it that it imports."""

    path: Path
    name: str
    sources: dict[str, bytes]
    target: Any = None
    data_files: Sequence[str] = ()
    """The data files that the code read as it was loaded."""

    @classmethod
    def read(cls, reference: str) -> UserCode:
        """Run the file afresh, so that an edit always takes effect."""
        file, _, name = reference.rpartition(":")
        if not file.lower().endswith(".py") or not name:
            raise InputError(f"Name what to use from the file, as in {reference.rstrip(':')}:Name.")
        path = Path(file).expanduser().absolute()
        code = cls(path, name, {path.stem: read_bytes(path)})
        code.run()
        return code

    @property
    def digest(self) -> str:
        return hashlib.sha256(repr((self.name, sorted(self.sources.items()))).encode()).hexdigest()[:16]

    @property
    def definition(self) -> object:
        return self.target

    def __str__(self) -> str:
        return f"{self.path.name}:{self.name}"

    def __reduce__(self) -> tuple[object, ...]:
        return _received, (self.path, self.name, self.sources)

    def run(self, sealed: bool = False) -> None:
        """Set `target`. If `sealed`, no file beside it is imported that is not already in `sources`."""
        neighbours = _Neighbours(self.path.parent, self.sources, sealed)
        source = self.sources[self.path.stem]
        module = ModuleType(f"{self.path.stem}_{hashlib.sha256(source).hexdigest()[:12]}")
        with _loading:
            sys.modules[module.__name__] = module
            sys.meta_path.append(neighbours)
            try:
                with files_read() as self.data_files:
                    _execute(module, source, self.path)
            except BellmeshError:
                raise
            except (Exception, SystemExit) as error:
                detail = f"SyntaxError: {error}" if isinstance(error, SyntaxError) else summarise(error)
                raise InputError(f"Loading {self.path.name} raised {detail}") from error
            finally:
                sys.meta_path.remove(neighbours)
                neighbours.forget()
        if self.name not in vars(module):
            public = (name for name, value in vars(module).items() if callable(value) and name[0] != "_")
            raise unknown(f"name in {self.path.name}:", self.name, public)
        self.target = vars(module)[self.name]


def target_of(code: object) -> Any:
    """The class or function, whether it was given directly or as `UserCode`."""
    return code.target if isinstance(code, UserCode) else code


def _received(path: Path, name: str, sources: dict[str, bytes]) -> UserCode:
    """Rebuild pickled code by running its sources."""
    code = UserCode(path, name, sources)
    code.run()
    return code


def _execute(module: ModuleType, source: bytes, path: Path) -> None:
    module.__file__ = str(path)
    # Messages then quote the lines that ran, even on a worker that lacks the file or after the file is edited.
    lines = source.decode(errors="replace").removeprefix("\ufeff").replace("\r\n", "\n").split("\n")
    linecache.cache[str(path)] = len(source), None, [f"{line}\n" for line in lines], str(path)
    exec(compile(source, path, "exec", dont_inherit=True), vars(module))


class _Neighbours(importlib.abc.MetaPathFinder, importlib.abc.Loader):
    """Imports the modules and packages in a folder from `sources`, adding each the first time."""

    def __init__(self, folder: Path, sources: dict[str, bytes], sealed: bool) -> None:
        self._folder, self._sealed = folder, sealed
        self._sources = sources
        self._imported: list[str] = []
        # Python would find these itself when the folder is on its path, and then never read them again.
        self._hidden = [(i, entry) for i, entry in enumerate(sys.path) if Path(entry).absolute() == folder]
        sys.path[:] = [entry for entry in sys.path if Path(entry).absolute() != folder]

    def find_spec(self, name: str, path: object = None, target: object = None) -> importlib.machinery.ModuleSpec | None:
        stem = name.replace(".", "/")
        for key in (f"{stem}/__init__", stem):
            file = self._folder / f"{key}.py"
            if key not in self._sources and not self._sealed and file.is_file():
                self._sources[key] = file.read_bytes()
            if key in self._sources:
                return importlib.machinery.ModuleSpec(name, self, origin=key, is_package=key != stem)
        return None

    def exec_module(self, module: ModuleType) -> None:
        assert module.__spec__ and module.__spec__.origin
        key = module.__spec__.origin
        self._imported.append(module.__name__)
        _execute(module, self._sources[key], self._folder / f"{key}.py")

    def forget(self) -> None:
        """Unload the modules that it imported, so that the next load reads them afresh, and restore `sys.path`."""
        for name in self._imported:
            sys.modules.pop(name, None)
        for position, entry in self._hidden:
            sys.path.insert(position, entry)
