"""`infer-reward`: what a demonstrator seems to want."""

import contextlib
import dataclasses
import hashlib
from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np

from bellmesh.agents.contract import ActionTable, Task
from bellmesh.agents.inference import diagnostics
from bellmesh.agents.inference.irl import MOST_STATES, Chains
from bellmesh.agents.learners.bayesian import credible
from bellmesh.agents.planning import planner
from bellmesh.core.arrays import Arrays, Floats
from bellmesh.core.errors import InputError, some, unknown
from bellmesh.core.objective import Objective
from bellmesh.core.options import in_range
from bellmesh.core.timing import stopwatch
from bellmesh.envs.environment import Described
from bellmesh.envs.files.log_columns import Columns
from bellmesh.envs.files.log_csv import named, open_log, states_in
from bellmesh.envs.tables.model import Model
from bellmesh.results.base import HIDDEN, OPTIONAL, shown
from bellmesh.results.tables import Tables, table_fields, uncertainty_fields
from bellmesh.server.cluster.backends import MAX_WORKERS, open_backend
from bellmesh.server.cluster.supervisor import Supervisor
from bellmesh.server.resolve import resolve
from bellmesh.server.runs.folder import RunFolder

_MIXED, _ENOUGH = 1.05, 100
_LITTLE_LEARNED = 0.8
_MOST_NUMBERS = 2**27


@dataclass(frozen=True, kw_only=True)
class Inference(Tables):
    """`policy` is the apprentice's, which is optimal for the mean rewards. `values` are under those too."""

    rewards: Floats
    """The posterior mean of each state's reward."""
    reward_intervals: Floats
    r_hat: float
    """The worst over the states."""
    effective_sample_size: float
    converged: bool
    unidentified: list[str]
    """The states whose reward is almost as uncertain as it was under the prior."""
    agreement: float
    """The share of the demonstrated actions that the apprentice takes too."""
    policy_value: float | None = field(default=None, metadata=OPTIONAL)
    optimal_value: float | None = field(default=None, metadata=OPTIONAL)
    """Under the model's own rewards, which the inference never sees."""
    samples: Floats = field(repr=False, metadata=HIDDEN)
    """By chain, draw, and state that has an action."""

    def save(self, folder: RunFolder) -> None:
        from bellmesh.envs.files.csv_output import names_of, write_csv

        states, (low, high) = self.spaces[0], self.reward_intervals.T
        with folder.writing("rewards.csv") as file:
            write_csv(
                file,
                {"state": names_of(states, np.arange(states.size)), "reward": self.rewards, "low": low, "high": high},
            )
        super().save(folder)

    def _view(self) -> Arrays:
        return super()._view() | {"rewards": self.rewards, "reward_intervals": self.reward_intervals}


def infer_reward(
    env: Any,
    demonstrations: Path | str,
    *,
    env_options: Mapping[str, Any] | None = None,
    state: Any = None,
    action: str | None = None,
    case_sensitive: bool = False,
    rationality: float = 3.0,
    prior_sd: float = 1.0,
    chains: int = 4,
    draws: int = 1000,
    discount: float | None = None,
    seed: int = 0,
    workers: int = 1,
    backend: str | None = None,
    address: str | None = None,
    out: Path | str | None = None,
) -> Inference:
    """Each state's reward has a normal prior of mean 0, and actions are shown with odds of exp(rationality * Q*).

    The discount is the model's own if that is below 1, and otherwise 0.95. The result does not depend on `workers`.
    """
    for name, value, least in (("chains", chains, 1), ("draws", draws, 20), ("seed", seed, 0)):
        in_range(name, value, least, whole=True)
    in_range("workers", workers, 1, MAX_WORKERS, whole=True)
    in_range("rationality", rationality, 1e-9)
    in_range("prior_sd", prior_sd, 1e-9)
    environment = resolve(env, env_options)
    if (model := environment.model) is None:
        raise InputError(
            f"Inferring a reward needs the transitions of {environment.description.name}, with the state in view."
        )
    if len(live := model.live_states) > MOST_STATES or chains * draws * len(live) > _MOST_NUMBERS:
        raise InputError(
            f"{model.name} has {len(live):,} states. The limit is {MOST_STATES:,}, and {_MOST_NUMBERS:,} numbers in all"
            " the draws."
        )
    own = model.objective.discount if model.objective else 1.0
    objective = Objective((own if own < 1 else 0.95) if discount is None else discount)
    if objective.discount == 1:
        raise InputError("With discount 1 most rewards have no finite values. Use a discount below 1.")
    counts = _shown(Path(demonstrations).expanduser(), Columns.given(state, action=action), model, case_sensitive)
    with contextlib.ExitStack() as stack:
        if out is not None:
            settings = {"command": "infer-reward", "environment_identity": model.identity, "objective": str(objective)}
            numbers = {"rationality": rationality, "prior_sd": prior_sd, "chains": chains, "seed": seed}
            folder = stack.enter_context(
                RunFolder(out, settings | numbers | {"log_identity": hashlib.sha256(counts.tobytes()).hexdigest()})
            )
        hosts = stack.enter_context(open_backend(backend, address, size := min(workers, chains)))
        arguments = hosts.share(model), counts, objective.discount, float(rationality * prior_sd), seed
        supervisor = stack.enter_context(
            contextlib.closing(Supervisor(hosts, "Worker", Chains, lambda _: arguments, size))
        )
        supervisor.ask("prepare", [()] * size)
        with stopwatch() as elapsed:
            calls = [(chain, max(200, draws // 2), draws) for chain in range(chains)]
            samples = prior_sd * np.array(
                [one for i in range(0, chains, size) for one in supervisor.ask("run", calls[i : i + size])]
            )
            result = _result(model, objective, counts, samples, prior_sd, elapsed)
        if out is not None:
            result.save(folder)
    return result


def _shown(path: Path, columns: Columns, model: Model, case_sensitive: bool) -> Floats:
    """How often each pair was demonstrated. A row with no action, such as an episode's last, is passed over."""
    sheet = open_log(path, columns, paid=False)
    (state,), states, _ = states_in(sheet, columns, case_sensitive=case_sensitive)
    (action,), actions = named(sheet, columns.action)
    if not len(rows := np.flatnonzero(action >= 0)):
        raise InputError(f"{sheet.name} shows no action.")
    sheet.require(columns.state[0], (state < 0) & (action >= 0))
    found = []
    for kind, cells, names, space in (
        ("state", state, states.labels(), model.states),
        ("action", action, actions, model.actions),
    ):
        index = np.array([-1 if (at := space.find(name)) is None else at for name in names])[cells[rows]]
        if (index < 0).any():
            row = int(rows[index.argmin()])
            raise InputError(f"{sheet.where(row)}: {unknown(kind, names[int(cells[row])], space.labels())}")
        found.append(index)
    keys, wanted = (
        model.pair_state.astype(np.int64) * model.actions.size + model.action,
        found[0] * model.actions.size + found[1],
    )
    pair = np.minimum(np.searchsorted(keys, wanted), len(keys) - 1)
    if (wrong := keys[pair] != wanted).any():
        raise sheet.error(int(rows[wrong.argmax()]), "that action is not legal in that state")
    return np.bincount(pair, minlength=len(keys)).astype(float)


def _result(
    model: Model, objective: Objective, counts: Floats, samples: Floats, prior_sd: float, elapsed: Any
) -> Inference:
    live, pooled = model.live_states, samples.reshape(-1, samples.shape[2])
    env = Described(dataclasses.replace(model.description, costs=False), model)

    def by_state(numbers: Floats) -> Floats:
        whole = np.full((model.states.size, *numbers.shape[1:]), np.nan)
        whole[live] = numbers
        return whole

    def paying(rewards: Floats) -> Model:
        return dataclasses.replace(model, reward=by_state(rewards)[model.pair_state], outcome_reward=None, noise=None)

    apprentice = planner.plan(paying(pooled.mean(axis=0)), objective)
    spaced = pooled[np.linspace(0, len(pooled) - 1, credible.draws_for(len(model.next_state))).astype(int)]
    uncertainty = credible.from_models(
        map(paying, spaced), Task(model.states, model.actions, objective), len(model.next_state)
    )
    r_hat, size = float(diagnostics.r_hat(samples).max()), float(diagnostics.effective_size(samples).min())
    vague = [model.states.label(state) for state in live[pooled.std(axis=0) > _LITTLE_LEARNED * prior_sd].tolist()]
    shift = "" if model.terminal is not None else ", nor a constant added to every reward"
    notes = [
        f"Demonstrations cannot tell the size of the rewards from the demonstrator's rationality{shift}. Nor can they "
        "tell apart rewards that differ by shaping, which leaves every choice the same. The prior settles these, so "
        "trust the policy more than the rewards."
    ]
    if vague:
        notes.append(f"They say little about the reward in: {some(vague)}.")
    if not (converged := r_hat <= _MIXED and size >= _ENOUGH):
        notes.append("The chains have not mixed, so do not rely on this. Use more --draws.")
    return Inference(
        environment=model.name,
        objective=str(objective),
        costs=False,
        notes=(*notes, *(uncertainty.notes if uncertainty else ())),
        env=env,
        **table_fields(env, apprentice.values, apprentice.actions),
        **uncertainty_fields(env, uncertainty),
        rewards=by_state(pooled.mean(axis=0)),
        reward_intervals=by_state(np.quantile(pooled, [0.025, 0.975], axis=0).T),
        r_hat=r_hat,
        effective_sample_size=size,
        converged=converged,
        unidentified=vague,
        agreement=float(counts[model.action == apprentice.actions[model.pair_state]].sum() / counts.sum()),
        policy_value=shown(
            model, planner.evaluate(model, objective, ActionTable.deterministic(apprentice.actions)).start_value
        ),
        optimal_value=shown(model, planner.plan(model, objective).start_value),
        samples=samples,
        seconds=elapsed(),
    )
