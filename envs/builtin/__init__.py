"""The built-in environments. Each is a function whose keywords are its options."""

import importlib
from collections.abc import Callable

from ..environment import Environment

_HOMES = {"garnet": "garnet", "grid": "grids", "grid4x3": "grids"}
NAMES = tuple(sorted(_HOMES))


def builder(name: str) -> Callable[..., Environment]:
    module = importlib.import_module(f".{_HOMES[name]}", __name__)
    return getattr(module, name.replace("-", "_"))  # type: ignore[no-any-return]
