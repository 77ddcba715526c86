"""A posterior over models: Dirichlet transitions and Normal-Gamma rewards."""

import math
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np

from bellmesh.agents.contract import Task, Transition
from bellmesh.agents.learners.bayesian.prior import PriorModel, PriorOptions
from bellmesh.agents.learners.bayesian.sampled_model import SampledModel
from bellmesh.agents.parts.counts import NONE, SAME_PAIR, TARGET, Counts
from bellmesh.agents.parts.reward_range import RewardRange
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
    """A posterior over MDPs, independent between pairs of a state and an action unless the prior ties them.

    For a pair with n visits, N(s') of them to s', and T possible next states:

        P(. | s, a) is Dirichlet(mass / T + strength P0(. | s, a) + N)

    where P0 is the prior model, if it has this pair. Rewards are normal, with a Normal-Gamma posterior:

        kappa = kappa0 + n                      shape = (nu + n) / 2
        mu    = (kappa0 mu0 + sum r) / kappa    rate  = (nu noise^2 + sum r^2 + kappa0 mu0^2 - kappa mu^2) / 2

    Here nu is `noise_strength`, mu0 is `reward_mean` and kappa0 = (noise / scale)^2, or else mu0 and kappa0 are the
    prior model's reward and strength. Hyperparameters that the user leaves out are fitted to the data.

    It holds only counts and sums, so workers' posteriors merge exactly, and the prior counts once. The term mass / T is
    never stored state by state. A draw puts it on a few *atoms*, which are random states, or on every state if those
    are as few. That approximates a Dirichlet with little mass, whose draws fall almost wholly on a few states.
    """

    counts: Counts
    squares: Derived
    """The sum of each pair's squared rewards, of shape (S, A)."""
    rewards: RewardRange
    prior_model: PriorModel
    levels: Kept
    """The hyperparameters in use: the mass, and the rewards' mean, scale and noise."""
    slot_weights: Scratch
    """Working space: the posterior weight of each of the prior model's slots."""
    stated: tuple[float, float, float, float, float]
    """The hyperparameters as the user gave them: see `PriorOptions.numbers`."""
    atoms: int
    always_ends: bool
    """Whether the objective says that episodes end, even before one has."""

    @classmethod
    def of(cls, task: Task, prior_options: PriorOptions, memory: float | None = None) -> Posterior:
        prior_model, stated = PriorModel.of(prior_options, task), prior_options.numbers()
        atoms = 1 if prior_options.mass is None else min(_MOST_ATOMS, max(2, math.ceil(20 * prior_options.mass)))
        parts = Counts.of(task, memory), np.zeros(task.shape), RewardRange.empty(), prior_model
        room = np.zeros(4), np.zeros(len(prior_model.weight))
        return cls(*parts, *room, stated, min(atoms, task.shape[0] + 1), task.objective.kind == "total")

    def record(self, step: Transition) -> None:
        before = self.counts.visits[step.state, step.action]
        self.counts.record(step)
        self.rewards.note(step.reward)
        self.squares[step.state, step.action] += step.reward**2
        if self.counts.visits[step.state, step.action] <= before:  # The counts have just been halved, to forget.
            self.squares[step.state, step.action] /= 2

    def entries(self) -> int:
        """The most entries that `write_model` can need before the counts next grow."""
        return len(self.counts.times) + len(self.prior_model.target) + self.atoms * self.squares.size

    def targets(self) -> int:
        """T: the number of states, plus one for the end if episodes are known to have one."""
        return self.counts.end() + int(self.always_ends or self.counts.of_target[self.counts.end()] != NONE)

    def reward_posterior(self, state: int, action: int) -> tuple[float, float, float, float]:
        """The Normal-Gamma's mu, kappa, shape and rate."""
        pair, noise = state * self.squares.shape[1] + action, self.levels[_NOISE]
        mean, weight = self.levels[_MEAN], (noise / self.levels[_SCALE]) ** 2
        if self.prior_model.covers(pair):
            mean, weight = self.prior_model.reward[pair], self.prior_model.strength
        visits, total = self.counts.visits[state, action], self.counts.reward[state, action]
        after = (weight * mean + total) / (weight + visits)
        scatter = max(0.0, self.squares[state, action] + weight * mean**2 - (weight + visits) * after**2)
        return after, weight + visits, (self.stated[4] + visits) / 2, (self.stated[4] * noise**2 + scatter) / 2

    def fit_levels(self) -> None:
        """Set the hyperparameters that the user left out, by empirical Bayes.

        Under a Dirichlet process, n visits find about 1 + mass log n distinct next states, from which the mass is
        estimated.
        """
        counts, spread, (states, actions) = self.counts, self.rewards.spread(), self.squares.shape
        new_targets, opportunities = 1.0 + counts.used[0], 1.0
        for state in range(states if math.isnan(self.stated[_MASS]) else 0):
            for action in range(actions):
                if counts.visits[state, action] > 0:
                    listed = (
                        self.prior_model.first[state * actions + action + 1]
                        - self.prior_model.first[state * actions + action]
                    )
                    new_targets -= max(1, min(listed, counts.visits[state, action]))
                    opportunities += math.log(max(1.0, counts.visits[state, action]))
        best = self.rewards.seen[1] if self.rewards.seen[1] > -np.inf else 0.0
        usual = max(1.0, new_targets) / opportunities, best, _SCALE_BY_RANGE * spread, _NOISE_BY_RANGE * spread
        for level in range(4):
            self.levels[level] = usual[level] if math.isnan(self.stated[level]) else self.stated[level]

    def prior_weight(self) -> float:
        """The Dirichlet's total pseudo-count for a pair that the prior model covers."""
        return float(self.levels[_MASS] + self.prior_model.strength)

    def add_bonus(self, into: SampledModel, bonus: float, power: float) -> None:
        """Add to each reward `bonus` times the rewards' range, over (1 + n) ** `power`.

        n is the pair's visits, plus the prior model's strength if that covers it.
        """
        states, actions = self.squares.shape
        for state in range(states):
            for action in range(actions):
                pair = state * actions + action
                evidence = (
                    1 + self.counts.visits[state, action] + self.prior_model.strength * self.prior_model.covers(pair)
                )
                into.reward[pair] += bonus * self.rewards.spread() / (evidence**2 if power == 2 else evidence**power)

    def write_model(self, into: SampledModel, rng: Stream, draws: bool, only_known: bool) -> None:
        """Overwrite `into` with a draw from the posterior if `draws`, and otherwise with its mean.

        With `only_known`, it has only the actions that were tried or that the prior model lists, and the mean leaves
        out the mass that is spread over all states.
        """
        counts, prior_model, (states, actions) = self.counts, self.prior_model, self.squares.shape
        self.fit_levels()
        self.weigh_slots(rng, draws)
        used, into.targets[0] = 0, self.targets()
        for state in range(states):
            for action in range(actions):
                pair, begin = state * actions + action, used
                into.first[pair], into.diffuse[pair] = used, 0.0
                is_known = counts.visits[state, action] > 0 or prior_model.covers(pair)
                if not counts.is_open(state, action) or (only_known and not is_known):
                    into.reward[pair] = -np.inf
                    continue
                mean, weight, shape, rate = self.reward_posterior(state, action)
                into.reward[pair] = mean + (
                    rng.normal() * math.sqrt(rate / (weight * rng.gamma(shape))) if draws else 0.0
                )
                used, unlisted = self.add_edges(into, state, action, used, rng, draws)
                if prior_model.covers(pair):
                    used = self.add_prior_entries(into, pair, used, counts.visits[state, action] - unlisted, rng, draws)
                if draws:
                    used = self.add_atoms(into, used, used == begin, rng)
                elif not only_known:
                    into.diffuse[pair] = self.levels[_MASS]
                into.normalise(pair, begin, used)
        into.first[states * actions] = used

    def add_edges(
        self, into: SampledModel, state: int, action: int, used: int, rng: Stream, draws: bool
    ) -> tuple[int, float]:
        """Write a pair's observed transitions that the prior model does not list, from entry `used` on.

        Returns the next free entry, and those transitions' total count.
        """
        counts, pair, total = self.counts, state * self.squares.shape[1] + action, 0.0
        edge = counts.of_pair[state, action]
        while edge != NONE:
            if not self.prior_model.lists(pair, counts.edges[edge, TARGET]):
                into.target[used] = counts.edges[edge, TARGET]
                into.weight[used] = rng.gamma(counts.times[edge]) if draws else counts.times[edge]
                used, total = used + 1, total + counts.times[edge]
            edge = counts.edges[edge, SAME_PAIR]
        return used, total

    def weigh_slots(self, rng: Stream, draws: bool) -> None:
        """Set each slot's weight to its pseudo-count plus its transitions' counts, or to a gamma draw of that shape."""
        counts, prior_model = self.counts, self.prior_model
        for slot in range(len(self.slot_weights)):
            self.slot_weights[slot] = prior_model.weight[slot]
        for pair in range(self.squares.size if len(self.slot_weights) else 0):
            state, action = divmod(pair, self.squares.shape[1])
            for entry in range(prior_model.first[pair], prior_model.first[pair + 1]):
                edge = counts.slots[counts.slot(state, action, prior_model.target[entry])]
                self.slot_weights[prior_model.slot[entry]] += 0.0 if edge == NONE else counts.times[edge]
        for slot in range(len(self.slot_weights) if draws else 0):
            self.slot_weights[slot] = rng.gamma(self.slot_weights[slot]) + 1e-300

    def add_prior_entries(
        self, into: SampledModel, pair: int, used: int, count: float, rng: Stream, draws: bool
    ) -> int:
        """Write the transitions that the prior model lists for a pair, which were seen `count` times in all.

        They share the pair's own weight, in the proportions of their slots. Returns the next free entry.
        """
        prior_model, total = self.prior_model, 0.0
        share = rng.gamma(prior_model.strength + count) + 1e-300 if draws else prior_model.strength + count
        for entry in range(prior_model.first[pair], prior_model.first[pair + 1]):
            total += self.slot_weights[prior_model.slot[entry]]
        for entry in range(prior_model.first[pair], prior_model.first[pair + 1]):
            into.target[used], into.weight[used] = (
                prior_model.target[entry],
                share * (self.slot_weights[prior_model.slot[entry]] / total),
            )
            used += 1
        return used

    def add_atoms(self, into: SampledModel, used: int, is_alone: bool, rng: Stream) -> int:
        """Write a draw of the prior's mass, and return the next free entry. `is_alone` means the pair has no others."""
        targets = into.targets[0]
        atoms = min(self.atoms, targets)
        for atom in range(atoms):
            into.target[used + atom] = atom if atoms == targets else rng.below(targets)
            into.weight[used + atom] = rng.gamma(self.levels[_MASS] / atoms)
        if is_alone:  # With so little mass, every weight may have rounded to 0.
            into.weight[used + rng.below(atoms)] += 1e-290
        return int(used + atoms)

    def change(self, base: Arrays) -> Arrays:
        """What a worker has added to the part of the old `squares` that it has not forgotten, as `Counts` does."""
        added = (self.squares - self.counts.faded * base["squares"]).ravel()
        return {"squares.index": (index := np.flatnonzero(added)), "squares.by": added[index, None]}

    def merge(self, changes: Sequence[Arrays]) -> Posterior:
        self.squares[:] *= self.counts.faded_by([under("counts.", one) for one in changes])
        for one in changes:
            self.squares.reshape(-1)[one["squares.index"]] += one["squares.by"][:, 0]
        return self

    def mean_model(self, task: Task) -> MDP | None:
        """The mean of the data and any prior model, with no allowance for what has not been seen."""
        return next(self.models(task, draws=False, only_known=True))

    def models(self, task: Task, draws: bool = True, only_known: bool | None = None) -> Iterator[MDP | None]:
        """Endless draws, or means. Unless the user has stated the rewards' scale, they leave out untried actions."""
        only_known = math.isnan(self.stated[_SCALE]) if only_known is None else only_known
        model, counters = SampledModel.of(task.shape, self.entries()), spawn(task.seed, Use.INFERENCE, 1)
        while True:
            _write_model(self._replace(levels=np.zeros(4)), model, counters, draws, only_known)
            yield model.as_mdp(task.shape)


@kernel
def _write_model(posterior: Posterior, into: SampledModel, counters: Seeds, draws: bool, only_known: bool) -> None:
    posterior.write_model(into, Stream(counters, 0), draws, only_known)
