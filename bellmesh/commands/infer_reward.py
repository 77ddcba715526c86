"""`infer-reward`: what a demonstrator seems to want."""

import contextlib
import dataclasses
import hashlib
from collections.abc import Callable
from pathlib import Path

import numpy as np

from bellmesh.agents.contract import ActionTable, Task
from bellmesh.agents.inference import diagnostics
from bellmesh.agents.inference.irl import MOST_STATES, Chains
from bellmesh.agents.learners.bayesian import credible
from bellmesh.agents.planning import planner
from bellmesh.commands.folders import folder_for
from bellmesh.commands.unused import workers_for
from bellmesh.core.arrays import Floats
from bellmesh.core.errors import InputError, some, unknown
from bellmesh.core.objective import Objective
from bellmesh.core.timing import stopwatch
from bellmesh.envs.environment import Described
from bellmesh.envs.files.log_columns import Columns
from bellmesh.envs.files.log_csv import named, open_log, states_in
from bellmesh.envs.tables.model import Model
from bellmesh.options.commands import InferRewardOptions
from bellmesh.options.declaration import takes
from bellmesh.results.base import shown
from bellmesh.results.inference import Inference
from bellmesh.results.tables import table_fields, uncertainty_fields
from bellmesh.server.cluster.backends import open_backend
from bellmesh.server.cluster.supervisor import Supervisor
from bellmesh.server.resolve import resolve

_MIXED, _ENOUGH = 1.05, 100
_LITTLE_LEARNED = 0.8
_MOST_NUMBERS = 2**27


@takes(InferRewardOptions)
def infer_reward(options: InferRewardOptions) -> Inference:
    """Infer the rewards that demonstrations pursue, by Bayesian inverse reinforcement learning.

    Each state's reward has a normal prior of mean 0, and actions are shown with odds of exp(rationality * Q*).
    The discount is the model's own if that is below 1, and otherwise 0.95. The result does not depend on `workers`.
    """
    environment, chains, draws = resolve(options.env, options.env_options), options.chains, options.draws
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
    objective = Objective((own if own < 1 else 0.95) if options.discount is None else options.discount)
    if objective.discount == 1:
        raise InputError("With discount 1 most rewards have no finite values. Use a discount below 1.")
    columns = Columns.given(options.state, action=options.action)
    counts = _demonstrated(Path(options.demonstrations).expanduser(), columns, model, options.case_sensitive)
    with contextlib.ExitStack() as stack:
        folder = None
        if options.out is not None:
            derived = {
                "environment_identity": model.identity,
                "objective": str(objective),
                "log_identity": hashlib.sha256(counts.tobytes()).hexdigest(),
            }
            folder = stack.enter_context(folder_for(options, options.out, derived))
        size, prior_sd = workers_for(options, chains, "chain"), options.prior_sd
        hosts = stack.enter_context(open_backend(options.backend, options.address, size))
        arguments = hosts.share(model), counts, objective.discount, float(options.rationality * prior_sd), options.seed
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
        if folder:
            result.save(folder)
    return result


def _demonstrated(path: Path, columns: Columns, model: Model, case_sensitive: bool) -> Floats:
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
    model: Model, objective: Objective, counts: Floats, samples: Floats, prior_sd: float, elapsed: Callable[[], float]
) -> Inference:
    """Summarise the posterior `samples`, which are by chain, draw and state, and plan for their mean."""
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
