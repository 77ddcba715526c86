"""`belief`: where a hidden state probably is."""

import re
from collections.abc import Iterable

import numpy as np

from bellmesh.agents.parts.filters.particles import OwnSimulator, Particles
from bellmesh.agents.planning.pomdp.dynamics import Dynamics
from bellmesh.commands.unused import not_used
from bellmesh.core.arrays import Floats, Seeds
from bellmesh.core.errors import InputError
from bellmesh.core.jit.kernels import kernel
from bellmesh.core.spaces import Finite, indexed
from bellmesh.core.streams import Stream, Use, spawn
from bellmesh.envs.models.mdp import MDP
from bellmesh.envs.models.pomdp import POMDP
from bellmesh.envs.simulator import SimulatorEnvironment
from bellmesh.options.commands import BeliefOptions
from bellmesh.options.declaration import takes
from bellmesh.results.belief import Belief
from bellmesh.server.resolve import resolve


@takes(BeliefOptions)
def belief(options: BeliefOptions) -> Belief:
    """Find the probability of each hidden state after some actions and observations, which may be text with commas.

    It is exact for a model, and by a particle filter for a compiled simulator.
    Without `observations` it is a prediction, and on a model an episode that ends stays where it ended. An
    observation says that the episode has gone on.
    """
    world = resolve(options.env, options.env_options)
    observations, particles = options.observations, options.particles
    about = world.description
    if isinstance(world, MDP):
        raise InputError(
            f"The state of {about.name} is not hidden. For grid4x3, add -e sensor=none or -e sensor=walls."
        )
    own_observations, own_actions = indexed(about.observations), indexed(about.actions)
    if not isinstance(world, POMDP | SimulatorEnvironment) or not own_observations or not own_actions:
        raise InputError(
            f"A belief needs a POMDP or a compiled simulator with discrete spaces, and {about.name} is neither."
        )
    taken = _indices(options.actions, own_actions, "action")
    signals = world.observations if isinstance(world, POMDP) else own_observations
    seen = [-1] * len(taken) if observations is None else _indices(observations, signals, "observation")
    if len(seen) != len(taken):
        raise InputError(f"There are {len(taken)} actions and {len(seen)} observations. Give one after each action.")
    if isinstance(world, POMDP):
        notes = not_used(options.stated("particles", "seed"), "The belief is exact")
        return Belief(about.name, _exactly(world, taken, seen), world.mdp.states.labels(), world.mdp, notes)
    own = OwnSimulator.of(world.simulator, about)
    cloud, counters = Particles.of(own, 1, particles), spawn(options.seed, Use.INFERENCE, 1)
    for step, (action, observation) in enumerate(zip([-1, *taken], [-1, *seen], strict=True)):
        _update(cloud, own, action, observation, counters)
        if cloud.lost[0]:
            raise InputError(f"No particle explains step {step}. It is impossible, or needs more --particles.")
    states, counts = np.unique(cloud.states[0], axis=0, return_counts=True)
    names = [str(state[0] if len(state) == 1 else tuple(state)) for state in states.tolist()]
    return Belief(about.name, counts / particles, names, notes=(f"From {particles:,} particles.",))


def _indices(given: str | Iterable[object], space: Finite, kind: str) -> list[int]:
    """The indices of some actions or observations. A name that is not found is tried again in any case."""
    names = (
        [name.strip() for name in re.split(r",(?![^(]*\))", given) if name.strip()] if isinstance(given, str) else given
    )
    lowered = {label.lower(): label for label in reversed(space.labels())}
    return [
        space.index(name if space.find(name) is not None else lowered.get(str(name).lower(), name), kind)
        for name in names
    ]


def _exactly(pomdp: POMDP, taken: list[int], seen: list[int]) -> Floats:
    """Bayes' rule at each step: b'(s') is proportional to O(o | s', a) sum_s T(s' | s, a) b(s).

    An observation of -1 is unknown, and the step then only predicts.
    """
    dynamics, endings, states = Dynamics.of(pomdp), pomdp.transitions(ending=True), pomdp.mdp.states.size
    live, ended = pomdp.mdp.start.copy(), np.zeros(states)
    for step, (action, observation) in enumerate(zip(taken, seen, strict=True), 1):
        before, live = live, np.empty(states)
        if _filter(dynamics, before, action, observation, live) == 0:
            name = pomdp.observations.label(observation)
            raise InputError(f"The observation {name!r} at step {step} has probability 0 after what came before.")
        if observation < 0:
            ended += before @ endings[action * states : (action + 1) * states]
    return live + ended


@kernel
def _filter(dynamics: Dynamics, before: Floats, action: int, observation: int, after: Floats) -> float:
    dynamics.predict(before, action, after)
    return 1.0 if observation < 0 else dynamics.weigh(after, action, observation)


@kernel
def _update(cloud: Particles, world: OwnSimulator, action: int, observation: int, counters: Seeds) -> None:
    cloud.update(world, 0, action, observation, Stream(counters, 0))
