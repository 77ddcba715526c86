"""`check_learner`: test a learner against the contract, and say what to fix."""

import math
import numbers
import tempfile
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np

from bellmesh.agents import state
from bellmesh.agents.agent import Agent
from bellmesh.agents.contract import Task, blaming
from bellmesh.agents.evaluation.dry_run import dry_run
from bellmesh.agents.policies.loading import load_followed
from bellmesh.commands.train import train
from bellmesh.core.errors import BellmeshError, InputError, some
from bellmesh.core.objective import Kind, choose_objective
from bellmesh.core.options import count_of, in_range
from bellmesh.core.spaces import indexed
from bellmesh.envs.builtin import probes
from bellmesh.envs.environment import Environment
from bellmesh.options.sources import AgentLike, PolicyLike
from bellmesh.results.checkup import Checkup, Finding
from bellmesh.results.run import Run
from bellmesh.server.resolve import EnvironmentLike, resolve

_DISCOUNT, _HORIZON = 0.9, 6
_OBJECTIVES: dict[Kind, dict[str, Any]] = {
    "discounted": {"discount": _DISCOUNT},
    "total": {"discount": 1.0},
    "horizon": {"horizon": _HORIZON, "discount": 1.0},
    "average": {"average": True},
}
_SHORT_RUN = 2000
# How far a learned value may be from the truth, as a share of it; and a continuous action from the best.
_VALUE_SLACK, _ACTION_SLACK = 0.15, 0.3


def check_learner(
    agent: AgentLike,
    *,
    agent_options: Mapping[str, object] | None = None,
    env: EnvironmentLike | None = None,
    env_options: Mapping[str, object] | None = None,
    steps: int = 100_000,
    seed: int = 0,
) -> Checkup:
    """Try a learner, given as its class, as FILE.py:Name or by name. Look at `passed`, and print it for the findings.

    It runs on a tiny problem of the kind that its `Needs` ask for, whose answer it must find within `steps`. On an
    `env` of your own it gets the same checks, apart from that one.
    """
    in_range("seed", seed, 0, whole=True)
    if env is None and env_options:
        raise InputError("env_options are for an env of your own, and none is given.")
    trial = _Trial(
        agent, agent_options, None if env is None else resolve(env, env_options), count_of("steps", steps), seed
    )
    checks: dict[str, Callable[[], str]] = {
        "actions": trial.actions,
        "compiling": trial.compiling,
        "seeding": trial.seeding,
        "continuing": trial.continuing,
        "workers": trial.workers,
    }
    findings = []
    for name, check in (checks | ({"learning": trial.learning} if env is None else {})).items():
        try:
            findings.append(Finding(name, True, check()))
        except BellmeshError as error:
            findings.append(Finding(name, False, str(error)))
            if name in ("compiling", "seeding"):  # The later checks rest on these.
                break
    about = f"{trial.agent.name} on {trial.env.description.name}"
    return Checkup(about, all(finding.passed for finding in findings), tuple(findings))


class _Trial:
    """One learner on one problem. Each check returns what it saw, or raises what to fix."""

    def __init__(
        self, agent: AgentLike, options: Mapping[str, object] | None, env: Environment | None, steps: int, seed: int
    ) -> None:
        self._given, self._options, self._steps, self._seed = agent, options, steps, seed
        self.agent = Agent.named(agent, options)
        needs = self.agent.cls.needs
        self._kind = next(kind for kind in _OBJECTIVES if kind in needs.objectives)
        self.env = env or _problem_for(self.agent, self._kind == "average")
        if not self.env.description.restorable:
            raise InputError("A learner is checked by repeating runs, so env must be a model or a compiled simulator.")
        actions = self.env.description.actions
        self._policy: PolicyLike | None = None
        if needs.passive:
            self._policy = (
                (lambda _: actions.clip(actions.array(1)[0]))
                if not indexed(actions)
                else "uniform"
                if env
                else _best_action
            )

    def actions(self) -> str:
        about, objective = self.env.description, choose_objective(None, **_OBJECTIVES[self._kind])
        followed = "uniform" if indexed(about.actions) else self._policy  # The made-up masks would not suit a rule.
        policy = load_followed(followed, self.env, objective) if self._policy else None
        known = self.agent.knowledge_of(self.env)
        task = Task(about.observations, about.actions, objective, lanes=3, policy=policy, seed=self._seed, known=known)
        with blaming(f"As plain Python, {self.agent.name}"):
            chances = dry_run(self.agent.build(task), task, about.masked and not known, 500, 10.0)
        if wrong := [
            p for p in chances if not (isinstance(p, numbers.Real) and (0 < float(p) <= 1 + 1e-9 or math.isnan(p)))
        ]:
            raise BellmeshError(
                f"act gave its action the probability {wrong[0]}. It must be above 0 and at most 1, or NaN."
            )
        return f"In {len(chances):,} made-up steps as plain Python, every action was legal and had a probability."

    def compiling(self) -> str:
        self._short = self._train(_SHORT_RUN)
        return "It compiles, trains and gives an estimate that fits the problem."

    def seeding(self) -> str:
        if differing := _differing(self._short, self._train(_SHORT_RUN)):
            raise BellmeshError(
                f"The same seed gave another {differing}. Draw all chance from `rng`, or in `build` from task.seed."
            )
        return "The same seed gives the same arrays."

    def continuing(self) -> str:
        with tempfile.TemporaryDirectory() as folder:
            self._train(_SHORT_RUN // 2, out=folder)
            if differing := _differing(self._short, self._train(_SHORT_RUN, out=folder)):
                raise BellmeshError(
                    f"A run that was stopped and continued has another {differing}. An array that carries anything "
                    "from one step to the next cannot be Scratch, which is not saved: make it Kept."
                )
        return "A run that is stopped and continued equals an unbroken one."

    def workers(self) -> str:
        merged = self._train(_SHORT_RUN, workers=2)
        if not (arrays := state.shared(merged.learner)) and not self.agent.cls.needs.knows:
            raise BellmeshError(
                "It has no array that is Summed, Averaged or Derived, so nothing that it learns reaches the result."
            )
        return f"Two workers' changes to {len(arrays)} arrays merge."

    def learning(self) -> str:
        for workers in (1, 2):
            run = self._train(self._steps, workers=workers)
            try:
                (self._require_values if self._policy else self._require_actions)(run)
            except BellmeshError as error:
                advice = (
                    "" if workers == 1 else " One worker learned it, so look at how its arrays are annotated to merge."
                )
                who = "one worker" if workers == 1 else "two workers"
                raise BellmeshError(f"After {self._steps:,} steps with {who}, {error}{advice}") from None
        return f"In {self._steps:,} steps it finds the known answer, with one worker and with two."

    def _train(self, steps: int, workers: int = 1, out: str | None = None) -> Run:
        return train(
            self.env,
            self._given,
            agent_options=self._options,
            steps=steps,
            policy=self._policy,
            seed=self._seed,
            workers=workers,
            out=out,
            **_OBJECTIVES[self._kind],
        )

    def _require_actions(self, run: Run) -> None:
        if run.controller is None:
            raise BellmeshError("its Estimate has neither `actions` nor a `policy`.")
        if not indexed(self.env.description.actions):
            for aim in probes.AIMS:
                if abs((action := run.controller([aim])[0]) - aim) > _ACTION_SLACK:
                    raise BellmeshError(f"it takes the action {action:.2f} where {aim} is best.")
            return
        for level in range(probes.TOP + 1):
            seen = self._observation(level)
            best = _best_action(seen)
            if (action := run.controller(seen, level, legal=[probes.CASH, best])) != best:
                raise BellmeshError(
                    f"it takes action {action} at {seen}, where {best} leads to a prize ten times as large."
                )
        self._require_value(run, probes.TOP)

    def _require_values(self, run: Run) -> None:
        if indexed(self.env.description.actions):
            for level in range(probes.TOP + 1):
                self._require_value(run, level)

    def _require_value(self, run: Run, level: int) -> None:
        """At the top even a learner that values its own exploring cannot expect more than the prize."""
        found, seen = run.estimate, self._observation(level)
        values = found.value_function(np.array([seen])) if found.value_function else found.values
        if self._kind == "average" or values is None:
            return
        value = values[0 if found.value_function else level]
        truth = probes.PRIZE * (_DISCOUNT if self._kind == "discounted" else 1.0) ** (probes.TOP - level)
        if value > truth * (1 + _VALUE_SLACK) or (self._policy and not value >= truth * (1 - _VALUE_SLACK)):
            raise BellmeshError(
                f"it values {seen} at {value:.3g}, and the truth is {truth:.3g}. Nothing follows a step that ends the "
                "episode: use step.target(future), or step.discount."
            )

    def _observation(self, level: int) -> int | list[float]:
        return level if indexed(self.env.description.observations) else [level / probes.TOP]


def _problem_for(agent: Agent, continuing: bool) -> Environment:
    needs = agent.cls.needs
    if needs.knows or (needs.actions == "continuous" and not needs.continuous_observations):
        raise InputError(f"None of the tiny problems suits {agent.name}. Give one that does as env.")
    if not needs.continuous_observations:
        return probes.chain(continuing)
    return resolve(probes.Aim if needs.actions == "continuous" else probes.VectorChain, {"continuing": continuing})


def _best_action(observation: int | Sequence[float]) -> int:
    is_top = observation == probes.TOP if isinstance(observation, int) else observation[0] == 1
    return probes.HARVEST if is_top else probes.INVEST


def _differing(first: Run, second: Run) -> str:
    """The shared arrays in which two runs differ, or their rewards, or nothing."""
    one, other = state.shared(first.learner), state.shared(second.learner)
    names = [name for name in one if one[name].tobytes() != other[name].tobytes()]
    return some(names) or "total reward" * (first.total_reward != second.total_reward)
