"""The built-in environments. Each is a function whose keywords are its options."""

import importlib
from collections.abc import Callable

from bellmesh.envs.environment import Environment

_MODULES = {
    "channels": "channel-allocation",
    "exploration": "bandit chain deep-sea double-loop riverswim",
    "control": "cart-pole lqr mountain-car pendulum",
    "games": "matrix-game soccer",
    "garnet": "garnet",
    "hidden": "rock-sample tiger",
    "grids": "grid grid4x3",
    "operations": "car-rental inventory machine-replacement queue-admission",
    "textbook": "cliff gambler random-walk",
}
_HOMES = {name: module for module, names in _MODULES.items() for name in names.split()}
NAMES = tuple(sorted(_HOMES))


def builder(name: str) -> Callable[..., Environment]:
    """The function that makes the built-in environment of this name. Only its own module is imported."""
    module = importlib.import_module(f".{_HOMES[name]}", __name__)
    build: Callable[..., Environment] = getattr(module, name.replace("-", "_"))
    return build
