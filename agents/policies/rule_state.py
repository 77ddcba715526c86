"""What a user's rule keeps from one call to the next: random generators, and a memory of its own."""

import contextlib
import io
import pickle
import random
import sys
from collections.abc import Iterator
from typing import Any

import cloudpickle  # type: ignore[import-untyped,unused-ignore]

from bellmesh.core.user_code.definition import digest_of, generators_in

# A rule of up to this many bytes is quick to look over.
_SMALL = 20_000


class Generators:
    """The random generators within a rule's reach. If their state changes over a call, the rule has drawn."""

    def __init__(self, function: Any) -> None:
        self.generators = generators_in(function)

    def __bool__(self) -> bool:
        return bool(self.generators)

    def state(self) -> list[Any]:
        return list(map(_state_of, self.generators))


class Snapshot:
    """A rule as it is now, with all the data that it can reach."""

    def __init__(self, function: Any) -> None:
        self._function, self._digest = function, digest_of([function])
        self._calls, self._next_look = 0, 1.0
        self._shared = {id(one): one for one in generators_in(function)}
        self._saved: bytes | None = None
        self._copies = 0
        pickler = _Sharing(file := io.BytesIO())
        pickler.shared = self._shared
        try:
            with _by_value(function):
                pickler.dump(function)
        except Exception:  # It holds a lock, say. `can_be_copied` tells whoever would have needed a copy.
            return
        self._saved = file.getvalue()

    @property
    def can_be_copied(self) -> bool:
        return self._saved is not None

    def has_changed(self) -> bool:
        return digest_of([self._function]) != self._digest

    def seems_changed(self) -> bool:
        """For use after every call. A memory may come back to what it was, so it looks often, but ever more rarely."""
        self._calls += 1
        if self._calls < self._next_look:
            return False
        self._next_look = self._calls * (1.1 if self._saved is not None and len(self._saved) <= _SMALL else 8)
        return self.has_changed()

    def copy(self) -> Any:
        """The rule as it was, or None. It shares the original's generators, or each copy would draw the same numbers.

        It shares classes too, so a memory that is kept in a class, or in the globals of its methods, cannot be copied.
        """
        if self._saved is None:
            return None
        unpickler = _Unsharing(io.BytesIO(self._saved))
        unpickler.shared, self._copies = self._shared, self._copies + 1
        made = unpickler.load()
        if self._copies.bit_count() == 1 and digest_of([made]) != self._digest:
            self._saved = made = None
        return made


class _Sharing(cloudpickle.Pickler):  # type: ignore[misc]
    shared: dict[int, Any]

    def persistent_id(self, value: Any) -> int | None:
        if isinstance(value, type):  # Loading a class would write over the user's own.
            self.shared[id(value)] = value
        return id(value) if id(value) in self.shared else None


class _Unsharing(pickle.Unpickler):
    shared: dict[int, Any]

    def persistent_load(self, key: Any) -> Any:
        return self.shared[key]


@contextlib.contextmanager
def _by_value(function: Any) -> Iterator[None]:
    """A function that can be imported would otherwise be pickled as its name, and share its globals."""
    module = sys.modules.get(getattr(getattr(function, "func", function), "__module__", ""))
    if module is None or module.__name__ in cloudpickle.list_registry_pickle_by_value():
        yield
        return
    cloudpickle.register_pickle_by_value(module)
    try:
        yield
    finally:
        cloudpickle.unregister_pickle_by_value(module)


def _state_of(generator: Any) -> Any:
    if isinstance(generator, random.SystemRandom):  # It keeps no state, so it must be taken to have drawn.
        return object()
    if hasattr(generator, "getstate"):
        return generator.getstate()
    if hasattr(generator, "get_state"):
        return pickle.dumps(generator.get_state())
    return pickle.dumps(getattr(generator, "bit_generator", generator).state)
