"""Control problems with continuous states. The first three follow Gymnasium's equations."""

import functools
import math
from typing import Any, NamedTuple

import numpy as np

from bellmesh.core.arrays import Floats, read_only
from bellmesh.core.errors import InputError
from bellmesh.core.jit.angles import cosine, sine, wrapped
from bellmesh.core.jit.kernels import kernel
from bellmesh.core.objective import Objective
from bellmesh.core.options import in_range
from bellmesh.core.spaces import Box, Discrete, Space
from bellmesh.core.streams import Stream
from bellmesh.envs.environment import Environment
from bellmesh.envs.simulator import Layout, SimulatorEnvironment, simulator

_POLE_LIMIT = 12 * math.pi / 180


def mountain_car(continuous: bool = False) -> Environment:
    """A car that must rock back and forth to climb a hill: MountainCar-v0, or MountainCarContinuous-v0."""
    return SimulatorEnvironment("mountain-car", _ContinuousCar if continuous else _Car, {})


def cart_pole() -> Environment:
    """Keep a pole upright on a cart for 500 steps: CartPole-v1."""
    return SimulatorEnvironment("cart-pole", _CartPole, {})


def pendulum() -> Environment:
    """Swing a pendulum up with a weak motor, and hold it there: Pendulum-v1."""
    return SimulatorEnvironment("pendulum", _Pendulum, {})


def lqr(a: Any = None, b: Any = None, action_cost: float = 0.1, noise: float = 0.02, force: float = 5.0) -> Environment:
    """A linear system x' = a x + b u + noise, at a cost of x'x + action_cost u'u. By default, a damped mass.

    Each coordinate starts between -1 and 1, and each of u is at most `force`. Episodes are cut off at 200 steps.
    """
    for name, value in (("action_cost", action_cost), ("noise", noise), ("force", force)):
        in_range(name, value, 0)
    try:
        a = np.atleast_2d(np.array([[1.0, 0.1], [-0.05, 0.9]] if a is None else a, float))
        both = np.hstack([a, np.array(np.eye(len(a))[-1] * 0.1 if b is None else b, float).reshape(len(a), -1)])
        is_sound = a.shape == (len(a), len(a)) and both.shape[1] > len(a) and np.isfinite(both).all()
    except ValueError, TypeError:
        is_sound = False
    if not is_sound:
        raise InputError("a is a square matrix such as [[1,0.1],[0,1]], and b has as many rows.")
    return SimulatorEnvironment(
        "lqr", functools.partial(_linear, read_only(both), float(action_cost), float(noise), float(force)), {}
    )


def _linear(matrix: Floats, *numbers: float) -> _Linear:
    """A new simulator. Each session needs its own, since `room` is written to."""
    return _Linear._make((matrix, *numbers, np.zeros(len(matrix))))


def _continuous(low: Any, high: Any, actions: Space, size: int, limit: int, **more: Any) -> Layout:
    return Layout(Box(low, high), actions, size, np.float64, limit, **more)


@kernel
def _roll(state: Floats, push: float) -> tuple[float, float]:
    velocity = min(0.07, max(-0.07, state[1] + (push - 0.0025 * cosine(3 * state[0]))))
    state[0] = min(0.6, max(-1.2, state[0] + velocity))
    state[1] = 0.0 if state[0] == -1.2 and velocity < 0 else velocity
    return state[0], state[1]


@kernel
def _place_car(state: Floats, rng: Stream) -> tuple[float, float]:
    state[0], state[1] = -0.6 + 0.2 * rng.uniform(), 0.0
    return state[0], state[1]


@simulator
class _Car(NamedTuple):
    """The mountain car with three actions. Its state is the position and the velocity."""

    goal: float = 0.5

    def describe(self) -> Layout:
        return _continuous([-1.2, -0.07], [0.6, 0.07], Discrete(3), 2, 200)

    def reset(self, state: Floats, rng: Stream) -> tuple[float, float]:
        return _place_car(state, rng)

    def step(self, state: Floats, action: int, rng: Stream) -> tuple[tuple[float, float], float, bool]:
        seen = _roll(state, (action - 1) * 0.001)
        return seen, -1.0, (seen[0] >= self.goal) & (seen[1] >= 0)


@simulator
class _ContinuousCar(NamedTuple):
    """The mountain car with a continuous force. Its state is the position and the velocity."""

    goal: float = 0.45

    def describe(self) -> Layout:
        return _continuous([-1.2, -0.07], [0.6, 0.07], Box([-1], [1]), 2, 999)  # type: ignore[arg-type]

    def reset(self, state: Floats, rng: Stream) -> tuple[float, float]:
        return _place_car(state, rng)

    def step(self, state: Floats, action: Floats, rng: Stream) -> tuple[tuple[float, float], float, bool]:
        seen = _roll(state, action[0] * 0.0015)
        arrived = (seen[0] >= self.goal) & (seen[1] >= 0)
        return seen, 100.0 * arrived - 0.1 * action[0] ** 2, arrived


@simulator
class _CartPole(NamedTuple):
    """The cart and pole. Its state is the cart's position and velocity, and the pole's angle and angular velocity."""

    force: float = 10.0

    def describe(self) -> Layout:
        high = np.array([4.8, np.inf, 2 * _POLE_LIMIT, np.inf])
        return _continuous(-high, high, Discrete(2), 4, 500)

    def reset(self, state: Floats, rng: Stream) -> tuple[float, ...]:
        for i in range(4):
            state[i] = 0.1 * rng.uniform() - 0.05
        return state[0], state[1], state[2], state[3]

    def step(self, state: Floats, action: int, rng: Stream) -> tuple[tuple[float, ...], float, bool]:
        """The cart weighs 1 and the pole 0.1, half the pole's length is 0.5, and a step is 0.02 s."""
        x, speed, angle, spin = state[0], state[1], state[2], state[3]
        sin, cos = sine(angle), cosine(angle)
        push = (self.force * (2 * action - 1) + 0.05 * spin * spin * sin) * (1 / 1.1)
        turning = (9.8 * sin - cos * push) / (2 / 3 - 0.05 / 1.1 * cos * cos)
        state[0], state[1] = x + 0.02 * speed, speed + 0.02 * (push - 0.05 / 1.1 * turning * cos)
        state[2], state[3] = angle + 0.02 * spin, spin + 0.02 * turning
        return (state[0], state[1], state[2], state[3]), 1.0, (abs(state[0]) > 2.4) | (abs(state[2]) > _POLE_LIMIT)


@simulator
class _Pendulum(NamedTuple):
    """The pendulum. Its state is the angle, the angular velocity and the angle's sine."""

    gravity: float = 10.0

    def describe(self) -> Layout:
        return _continuous([-1, -1, -8], [1, 1, 8], Box([-2], [2]), 3, 200)  # type: ignore[arg-type]

    def reset(self, state: Floats, rng: Stream) -> tuple[float, ...]:
        state[0], state[1] = math.pi * (2 * rng.uniform() - 1), 2 * rng.uniform() - 1
        state[2] = sine(state[0])
        return cosine(state[0]), state[2], state[1]

    def step(self, state: Floats, action: Floats, rng: Stream) -> tuple[tuple[float, ...], float, bool]:
        cost = state[0] ** 2 + 0.1 * state[1] ** 2 + 0.001 * action[0] ** 2
        state[1] = min(8.0, max(-8.0, state[1] + 0.05 * (1.5 * self.gravity * state[2] + 3 * action[0])))
        state[0] = wrapped(state[0] + 0.05 * state[1])
        state[2] = sine(state[0])
        return (cosine(state[0]), state[2], state[1]), -cost, False


@simulator
class _Linear(NamedTuple):
    """The linear system with quadratic costs."""

    matrix: Floats
    """a and b, side by side."""
    action_cost: float
    noise: float
    force: float
    room: Floats
    """Scratch space for the next state."""

    def describe(self) -> Layout:
        (size, columns), far = self.matrix.shape, np.full(len(self.matrix), np.inf)
        force = np.full(columns - size, self.force)
        return _continuous(-far, far, Box(-force, force), size, 200, objective=Objective(0.95), costs=True)

    def reset(self, state: Floats, rng: Stream) -> Floats:
        for i in range(len(self.matrix)):
            state[i] = 2 * rng.uniform() - 1
        return state

    def step(self, state: Floats, action: Floats, rng: Stream) -> tuple[Floats, float, bool]:
        size, cost = len(self.matrix), 0.0
        for i in range(size):
            cost, self.room[i] = cost + state[i] ** 2, self.noise * rng.normal()
            for j in range(self.matrix.shape[1]):
                self.room[i] += self.matrix[i, j] * (state[j] if j < size else action[j - size])
        for push in action:
            cost += self.action_cost * push**2
        for i in range(size):
            state[i] = self.room[i]
        return state, -cost, False
