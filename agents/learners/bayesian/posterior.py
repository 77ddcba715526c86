"""A posterior over models: Dirichlet transitions and Normal-Gamma rewards."""

import math
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np

from bellmesh.agents.contract import Task, Transition
from bellmesh.agents.learners.bayesian.prior import Expected, PriorOptions
from bellmesh.agents.learners.bayesian.sampled_model import SampledModel
from bellmesh.agents.parts.budget import RewardRange
from bellmesh.agents.parts.counts import NONE, SAME_PAIR, TARGET, Counts
from bellmesh.agents.state import Derived, Kept, Scratch, part
from bellmesh.core.arrays import Arrays, Seeds, under
from bellmesh.core.jit.kernels import kernel
from bellmesh.core.streams import Stream, Use, spawn
from bellmesh.envs.models.mdp import MDP

_MASS, _MEAN, _SCALE, _NOISE = range(4)
# The defaults for the rewards, as multiples of the range of those seen.
_SCALE_BY_RANGE, _NOISE_BY_RANGE = 4.0, 0.25
_MOST_ATOMS = 64


@part
class Posterior(NamedTuple):
    """It holds only counts and sums, so workers' posteriors merge exactly, and the prior counts once.

    The prior's mass is never stored state by state. A draw puts it on a few *atoms*, which are random states, or on
    every state if those are as few. That is how a Dirichlet with little mass behaves.
    """

    counts: Counts
    squares: Derived
    """The sum of the squared rewards of each state and action."""
    rewards: RewardRange
    expected: Expected
    levels: Kept
    """The prior's mass, and its rewards' mean, scale and noise, as stated or as the data now suggests."""
    slots: Scratch
    stated: tuple[float, float, float, float, float]
    atoms: int
    always_ends: bool

    @classmethod
    def of(cls, task: Task, prior_options: PriorOptions, memory: float | None = None) -> "Posterior":
        expected, stated = Expected.of(prior_options, task), prior_options.numbers()
        atoms = 1 if prior_options.mass is None else min(_MOST_ATOMS, max(2, math.ceil(20 * prior_options.mass)))
        parts = Counts.of(task, memory), np.zeros(task.shape), RewardRange.empty(), expected
        room = np.zeros(4), np.zeros(len(expected.weight))
        return cls(*parts, *room, stated, min(atoms, task.shape[0] + 1), task.objective.kind == "total")  # type: ignore[arg-type]

    def record(self, step: Transition) -> None:
        before = self.counts.visits[step.state, step.action]
        self.counts.record(step)
        self.rewards.note(step.reward)
        self.squares[step.state, step.action] += step.reward**2
        if self.counts.visits[step.state, step.action] <= before:  # It has forgotten half.
            self.squares[step.state, step.action] /= 2

    def entries(self) -> int:
        """The most that a sketch can need before the counts next grow."""
        return len(self.counts.times) + len(self.expected.target) + self.atoms * self.squares.size

    def targets(self) -> int:
        """The states, and the end if episodes are known to have one."""
        return self.counts.end() + int(self.always_ends or self.counts.of_target[self.counts.end()] != NONE)

    def reward_posterior(self, state: int, action: int) -> tuple[float, float, float, float]:
        """The Normal-Gamma's mean, weight, shape and rate."""
        pair, noise = state * self.squares.shape[1] + action, self.levels[_NOISE]
        mean, weight = self.levels[_MEAN], (noise / self.levels[_SCALE]) ** 2
        if self.expected.covers(pair):
            mean, weight = self.expected.reward[pair], self.expected.strength
        visits, total = self.counts.visits[state, action], self.counts.reward[state, action]
        after = (weight * mean + total) / (weight + visits)
        scatter = max(0.0, self.squares[state, action] + weight * mean**2 - (weight + visits) * after**2)
        return after, weight + visits, (self.stated[4] + visits) / 2, (self.stated[4] * noise**2 + scatter) / 2

    def fit_levels(self) -> None:
        """The mass is estimated from how often a pair, once tried, has led somewhere new."""
        counts, spread, (states, actions) = self.counts, self.rewards.spread(), self.squares.shape
        surprises, chances = 1.0 + counts.used[0], 1.0
        for state in range(states if math.isnan(self.stated[_MASS]) else 0):
            for action in range(actions):
                if counts.visits[state, action] > 0:
                    listed = (
                        self.expected.first[state * actions + action + 1]
                        - self.expected.first[state * actions + action]
                    )
                    surprises -= max(1, min(listed, counts.visits[state, action]))
                    chances += math.log(max(1.0, counts.visits[state, action]))
        best = self.rewards.seen[1] if self.rewards.seen[1] > -np.inf else 0.0
        usual = max(1.0, surprises) / chances, best, _SCALE_BY_RANGE * spread, _NOISE_BY_RANGE * spread
        for level in range(4):
            self.levels[level] = usual[level] if math.isnan(self.stated[level]) else self.stated[level]

    def prior_weight(self) -> float:
        return float(self.levels[_MASS] + self.expected.strength)

    def add_bonus(self, into: SampledModel, bonus: float, power: float) -> None:
        """`bonus` times the range of the rewards, over (1 + evidence) ** `power`."""
        states, actions = self.squares.shape
        for state in range(states):
            for action in range(actions):
                pair = state * actions + action
                evidence = 1 + self.counts.visits[state, action] + self.expected.strength * self.expected.covers(pair)
                into.reward[pair] += bonus * self.rewards.spread() / (evidence**2 if power == 2 else evidence**power)

    def sketch(self, into: SampledModel, rng: Stream, draws: bool, is_closed: bool) -> None:
        """A draw, or else the mean. A closed one has only the actions that were tried or that the prior lists."""
        counts, expected, (states, actions) = self.counts, self.expected, self.squares.shape
        self.fit_levels()
        self.weigh_slots(rng, draws)
        used, into.targets[0] = 0, self.targets()
        for state in range(states):
            for action in range(actions):
                pair, begin = state * actions + action, used
                into.first[pair], into.diffuse[pair] = used, 0.0
                is_known = counts.visits[state, action] > 0 or expected.covers(pair)
                if not counts.is_open(state, action) or (is_closed and not is_known):
                    into.reward[pair] = -np.inf
                    continue
                mean, weight, shape, rate = self.reward_posterior(state, action)
                into.reward[pair] = mean + (
                    rng.normal() * math.sqrt(rate / (weight * rng.gamma(shape))) if draws else 0.0
                )
                used, unlisted = self.add_edges(into, state, action, used, rng, draws)
                if expected.covers(pair):
                    used = self.add_expected(into, pair, used, counts.visits[state, action] - unlisted, rng, draws)
                if draws:
                    used = self.add_atoms(into, used, used == begin, rng)
                elif not is_closed:
                    into.diffuse[pair] = self.levels[_MASS]
                into.normalise(pair, begin, used)
        into.first[states * actions] = used

    def add_edges(
        self, into: SampledModel, state: int, action: int, used: int, rng: Stream, draws: bool
    ) -> tuple[int, float]:
        """Those that the prior model does not list. Also returns their total count."""
        counts, pair, total = self.counts, state * self.squares.shape[1] + action, 0.0
        edge = counts.of_pair[state, action]
        while edge != NONE:
            if not self.expected.lists(pair, counts.edges[edge, TARGET]):
                into.target[used] = counts.edges[edge, TARGET]
                into.weight[used] = rng.gamma(counts.times[edge]) if draws else counts.times[edge]
                used, total = used + 1, total + counts.times[edge]
            edge = counts.edges[edge, SAME_PAIR]
        return used, total

    def weigh_slots(self, rng: Stream, draws: bool) -> None:
        counts, expected = self.counts, self.expected
        for slot in range(len(self.slots)):
            self.slots[slot] = expected.weight[slot]
        for pair in range(self.squares.size if len(self.slots) else 0):
            state, action = divmod(pair, self.squares.shape[1])
            for entry in range(expected.first[pair], expected.first[pair + 1]):
                edge = counts.slots[counts.slot(state, action, expected.target[entry])]
                self.slots[expected.slot[entry]] += 0.0 if edge == NONE else counts.times[edge]
        for slot in range(len(self.slots) if draws else 0):
            self.slots[slot] = rng.gamma(self.slots[slot]) + 1e-300

    def add_expected(self, into: SampledModel, pair: int, used: int, times: float, rng: Stream, draws: bool) -> int:
        """The listed targets share the pair's own weight, in the proportions of their slots."""
        expected, total = self.expected, 0.0
        share = rng.gamma(expected.strength + times) + 1e-300 if draws else expected.strength + times
        for entry in range(expected.first[pair], expected.first[pair + 1]):
            total += self.slots[expected.slot[entry]]
        for entry in range(expected.first[pair], expected.first[pair + 1]):
            into.target[used], into.weight[used] = (
                expected.target[entry],
                share * (self.slots[expected.slot[entry]] / total),
            )
            used += 1
        return used

    def add_atoms(self, into: SampledModel, used: int, is_alone: bool, rng: Stream) -> int:
        targets = into.targets[0]
        atoms = min(self.atoms, targets)
        for atom in range(atoms):
            into.target[used + atom] = atom if atoms == targets else rng.below(targets)
            into.weight[used + atom] = rng.gamma(self.levels[_MASS] / atoms)
        if is_alone:  # With so little mass, every weight may have rounded to 0.
            into.weight[used + rng.below(atoms)] += 1e-290
        return int(used + atoms)

    def change(self, base: Arrays) -> Arrays:
        """As for the counts: what was added to the part of the old sums that has not been forgotten."""
        added = (self.squares - self.counts.faded * base["squares"]).ravel()
        return {"squares.index": (index := np.flatnonzero(added)), "squares.by": added[index, None]}

    def merge(self, changes: Sequence[Arrays]) -> "Posterior":
        self.squares[:] *= self.counts.faded_by([under("counts.", one) for one in changes])
        for one in changes:
            self.squares.reshape(-1)[one["squares.index"]] += one["squares.by"][:, 0]
        return self

    def mean_model(self, task: Task) -> MDP | None:
        """What the data and any prior model point to, with no allowance for what has not been seen."""
        return next(self.models(task, draws=False, is_closed=True))

    def models(self, task: Task, draws: bool = True, is_closed: bool | None = None) -> Iterator[MDP | None]:
        """Draws. Unless the user has stated the rewards' scale, they say nothing of actions that were never tried."""
        is_closed = math.isnan(self.stated[_SCALE]) if is_closed is None else is_closed
        sketch, counters = SampledModel.of(task.shape, self.entries()), spawn(task.seed, Use.INFERENCE, 1)
        while True:
            _sketch(self._replace(levels=np.zeros(4)), sketch, counters, draws, is_closed)
            yield sketch.model(task.shape)


@kernel
def _sketch(posterior: Posterior, into: SampledModel, counters: Seeds, draws: bool, is_closed: bool) -> None:
    posterior.sketch(into, Stream(counters, 0), draws, is_closed)
