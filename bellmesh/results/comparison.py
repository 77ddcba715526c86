"""The measurements of a comparison, seed by seed, and what they add up to."""

import itertools
import json
import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import TypedDict

import numpy as np

from bellmesh.core.archives import require
from bellmesh.core.arrays import Arrays, Flags, Floats, Ints
from bellmesh.core.intervals import Interval
from bellmesh.results.base import HIDDEN, OPTIONAL, Result
from bellmesh.server.runs.folder import RunFolder
from bellmesh.server.runs.trials import MEASURES

CURVES = "curves.csv"
REGRET = "Regret is the sum, over the steps taken, of V*(s) - Q*(s, a) under the objective of the comparison."
_ALL_PAIRS_UP_TO = 12


class About(TypedDict):
    """What a comparison is of."""

    environment: str
    objective: str
    costs: bool
    seeds: int
    """In all, over every shard."""
    labels: list[str]
    """The agents' names, with any swept options."""
    measures: list[str]
    """Those of `MEASURES` that apply."""
    notes: list[str]


class Failure(TypedDict):
    """A run of one agent on one seed that did not finish."""

    agent: str
    seed: int
    error: str


@dataclass
class Scores:
    """Every measurement of a comparison, or of one shard of it. This is what its checkpoints hold."""

    about: About
    marks: Ints
    """The steps at which the measures are taken."""
    seeds: Ints
    table: Floats
    """By agent, seed, each of `MEASURES` and mark. Rewards have the sign that the user knows."""
    done: Flags
    failures: dict[tuple[int, int], str]
    """By the agent's index and the seed."""
    seconds: float = 0.0

    @classmethod
    def empty(cls, about: About, marks: Ints, seeds: Ints) -> Scores:
        shape = len(about["labels"]), len(seeds)
        return cls(about, marks, seeds, np.full((*shape, len(MEASURES), len(marks)), np.nan), np.zeros(shape, bool), {})

    @classmethod
    def of(cls, arrays: Arrays) -> Scores:
        """Read back what `arrays` gave."""
        require(arrays, ("about", "marks", "seeds", "table", "done"))
        about, failures, seconds = json.loads(arrays["about"].tobytes())
        why = {(agent, seed): error for agent, seed, error in failures}
        return cls(about, arrays["marks"], arrays["seeds"], arrays["table"], arrays["done"], why, seconds)

    def arrays(self) -> Arrays:
        text = json.dumps([self.about, [(*key, why) for key, why in self.failures.items()], self.seconds])
        named = {name: getattr(self, name) for name in ("marks", "seeds", "table", "done")}
        return named | {"about": np.frombuffer(text.encode(), np.uint8)}

    def take(self, other: Scores) -> None:
        """Copy in measurements of some of the same seeds."""
        at = np.searchsorted(self.seeds, other.seeds)
        self.table[:, at], self.done[:, at] = other.table, other.done
        self.failures |= other.failures
        self.seconds += other.seconds

    @property
    def sound(self) -> Flags:
        """For each agent, the seeds that ran to the end."""
        sound = self.done.copy()
        for agent, seed in self.failures:
            sound[agent, np.searchsorted(self.seeds, seed)] = False
        return sound

    def curves(self, agent: int, measure: str) -> Floats:
        """One agent's measure, by mark, on each seed that ran to the end."""
        return np.asarray(self.table[agent, self.sound[agent], MEASURES.index(measure)])


@dataclass(frozen=True, kw_only=True)
class Comparison(Result):
    """How each agent did over many seeds, with 95% intervals."""

    steps: int
    """For each seed."""
    seeds: int
    agents: dict[str, dict[str, Interval]]
    """Each agent's mean of each measure at the last step."""
    differences: dict[str, dict[str, Interval]]
    """Under "a - b", the same for the differences between two agents on the same seeds."""
    failed: list[Failure]
    """The runs that did not finish. The means leave them out."""
    missing_shards: list[int] | None = field(default=None, metadata=OPTIONAL)
    scores: Scores = field(repr=False, metadata=HIDDEN)

    @classmethod
    def of(cls, scores: Scores, notes: Sequence[str] = (), missing_shards: list[int] | None = None) -> Comparison:
        """Summarise the scores. With many agents, only the first is set against each of the others."""
        about, sound, labels = scores.about, scores.sound, scores.about["labels"]
        final = {measure: scores.table[:, :, MEASURES.index(measure), -1] for measure in about["measures"]}
        pairs = itertools.combinations(range(len(labels)), 2)
        with np.errstate(invalid="ignore"):  # Regret is infinite after an action from which no policy ends.
            agents = {label: _means({m: x[i, sound[i]] for m, x in final.items()}) for i, label in enumerate(labels)}
            differences = {
                f"{labels[i]} - {labels[j]}": _means({m: (x[i] - x[j])[sound[i] & sound[j]] for m, x in final.items()})
                for i, j in pairs
                if i == 0 or len(labels) <= _ALL_PAIRS_UP_TO
            }
        return cls(
            environment=about["environment"],
            objective=about["objective"],
            costs=about["costs"],
            seconds=scores.seconds,
            notes=(*about["notes"], *[REGRET] * ("regret" in final), *notes),
            steps=int(scores.marks[-1]),
            seeds=int(scores.done.all(axis=0).sum()),
            agents=agents,
            differences=differences,
            failed=[
                {"agent": labels[i], "seed": seed, "error": why} for (i, seed), why in sorted(scores.failures.items())
            ],
            scores=scores,
            missing_shards=missing_shards,
        )

    def save(self, folder: RunFolder) -> None:
        import polars as pl

        from bellmesh.envs.files.csv_output import guarded, write_csv

        scores = self.scores
        agent, place = np.nonzero(scores.done)
        points, seed = len(scores.marks), scores.seeds[place]
        errors = [scores.failures.get(key) for key in zip(agent.tolist(), seed.tolist(), strict=True)]
        row = np.repeat(np.arange(len(agent)), points)
        columns = {"agent": guarded(pl.Series(scores.about["labels"])).gather(agent[row]), "seed": seed[row]}
        columns["steps"] = np.tile(scores.marks, len(agent))
        for measure in scores.about["measures"]:
            columns[measure] = scores.table[agent, place, MEASURES.index(measure)].ravel()
        with folder.writing(CURVES) as file:
            write_csv(file, columns | {"error": guarded(pl.Series(errors, dtype=pl.String)).gather(row)})
        super().save(folder)


def _means(samples: Mapping[str, Floats]) -> dict[str, Interval]:
    none = Interval(math.nan, math.nan, math.nan)
    return {measure: Interval.of_mean(values) if len(values) else none for measure, values in samples.items()}


def shard_name(index: int, shards: int) -> str:
    """The folder, within a comparison's, that holds one shard."""
    return f"shard-{index}-of-{shards}"
