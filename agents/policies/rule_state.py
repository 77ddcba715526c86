"""What a user's rule keeps from one call to the next: random generators, and a memory of its own."""

import contextlib
import io
import pickle
import random
import sys
from collections.abc import Callable, Iterator
from typing import Any

import cloudpickle  # type: ignore[import-untyped,unused-ignore]

from bellmesh.core.user_code.definition import digest_of, generators_in

# A rule of up to this many bytes is quick to digest.
_SMALL = 20_000


class Generators:
    """The random generators within a rule's reach. If their state changes over a call, the rule has drawn."""

    def __init__(self, function: object) -> None:
        self.generators = generators_in(function)

    def __bool__(self) -> bool:
        return bool(self.generators)

    def state(self) -> list[object]:
        """Return the state of each generator, in a form that can be compared with ==."""
        return list(map(_state_of, self.generators))


class Snapshot:
    """A record of a rule and all the data that it can reach, by which to detect a change and to restore it."""

    def __init__(self, function: Callable[..., object]) -> None:
        self._function, self._digest = function, digest_of([function])
        self._calls, self._next_check = 0, 1.0
        self._shared = {id(one): one for one in generators_in(function)}
        self._saved: bytes | None = None
        self._copies = 0
        pickler = _SharingPickler(file := io.BytesIO())
        pickler.shared = self._shared
        try:
            with _by_value(function):
                pickler.dump(function)
        except Exception:  # It holds a lock, say. `can_be_copied` tells whoever would have needed a copy.
            return
        self._saved = file.getvalue()

    @property
    def can_be_copied(self) -> bool:
        """Whether `copy` can be expected to give a rule."""
        return self._saved is not None

    def has_changed(self) -> bool:
        """Whether the rule, or any data that it can reach, now differs from the record."""
        return digest_of([self._function]) != self._digest

    def seems_changed(self) -> bool:
        """A cheaper `has_changed`, to call after every call of the rule. It checks at ever longer intervals.

        One check at the end would not do, since a memory may come back to what it was.
        """
        self._calls += 1
        if self._calls < self._next_check:
            return False
        self._next_check = self._calls * (1.1 if self._saved is not None and len(self._saved) <= _SMALL else 8)
        return self.has_changed()

    def copy(self) -> Callable[..., object] | None:
        """Return a copy of the rule as it was recorded, or None if no true copy can be made.

        It shares the original's generators, or each copy would draw the same numbers. It shares classes too, so a
        memory that is kept in a class, or in the globals of its methods, cannot be copied.
        """
        if self._saved is None:
            return None
        unpickler = _SharingUnpickler(io.BytesIO(self._saved))
        unpickler.shared, self._copies = self._shared, self._copies + 1
        made: Callable[..., object] | None = unpickler.load()
        if self._copies.bit_count() == 1 and digest_of([made]) != self._digest:
            self._saved = made = None
        return made


class _SharingPickler(cloudpickle.Pickler):  # type: ignore[misc]
    """Pickles classes, and the objects in `shared`, as references, so that a copy uses the originals."""

    shared: dict[int, object]

    def persistent_id(self, value: object) -> int | None:
        if isinstance(value, type):  # Loading a class would write over the user's own.
            self.shared[id(value)] = value
        return id(value) if id(value) in self.shared else None


class _SharingUnpickler(pickle.Unpickler):
    """Resolves the references that `_SharingPickler` wrote."""

    shared: dict[int, object]

    def persistent_load(self, key: int) -> object:
        return self.shared[key]


@contextlib.contextmanager
def _by_value(function: Callable[..., object]) -> Iterator[None]:
    """Within the block, pickle a function's module by value.

    An importable function would otherwise be pickled as its name, and its copy would share its globals.
    """
    module = sys.modules.get(getattr(getattr(function, "func", function), "__module__", ""))
    if module is None or module.__name__ in cloudpickle.list_registry_pickle_by_value():
        yield
        return
    cloudpickle.register_pickle_by_value(module)
    try:
        yield
    finally:
        cloudpickle.unregister_pickle_by_value(module)


def _state_of(generator: Any) -> object:
    """Return the state of a generator of Python's or of NumPy's."""
    if isinstance(generator, random.SystemRandom):  # It keeps no state, so it must be taken to have drawn.
        return object()
    if hasattr(generator, "getstate"):
        return generator.getstate()
    if hasattr(generator, "get_state"):
        return pickle.dumps(generator.get_state())
    return pickle.dumps(getattr(generator, "bit_generator", generator).state)
