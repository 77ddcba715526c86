"""What a served learner starts from: the arrays of an earlier run, once they are known to mean the same here."""

import logging
from pathlib import Path
from typing import Any

from bellmesh.agents import state
from bellmesh.agents.agent import Agent
from bellmesh.agents.contract import Task
from bellmesh.agents.parts.filters.choice import views_of
from bellmesh.agents.policies.matching import require_same_names, spaces_of
from bellmesh.agents.policies.stored_names import about_folder, check_unrecorded, spaces_in
from bellmesh.core.archives import read_arrays, read_settings
from bellmesh.core.arrays import Arrays, under
from bellmesh.core.errors import DamagedError, InputError
from bellmesh.core.jit.fingerprint import fingerprint
from bellmesh.core.user_code.definition import Definition
from bellmesh.core.user_code.loading import target_of
from bellmesh.envs.environment import Environment
from bellmesh.server.rpc.wire import space_from_identity
from bellmesh.server.runs.folder import FINAL, RunFolder, latest_checkpoint
from bellmesh.server.runs.settings import as_stored, other_python, unchecked_note

START = "start.npz"


def starting_state(folder: RunFolder, run: Path | None, agent: Agent, task: Task, env: Environment) -> Arrays | None:
    """The folder keeps its own copy, since its journal is replayed on top of just that."""
    try:
        kept = read_arrays(folder.path / START)
    except DamagedError as error:
        raise DamagedError(f"{error} Delete it to copy it again from --from.") from None
    if run is None or (kept is not None and not run.exists()):
        return kept
    with about_folder(run):
        learned = _learned_in(run, agent, task, env)
    if kept is None:
        folder.write_arrays(START, learned)
    elif kept.keys() != learned.keys() or any(kept[name].tobytes() != learned[name].tobytes() for name in kept):
        raise InputError(
            f"{folder.path} holds a different run: it did not start from what {run} holds now. "
            "Use another folder, or leave out --from to go on as before."
        )
    return learned


def _learned_in(run: Path, agent: Agent, task: Task, env: Environment) -> Arrays:
    stored = read_settings(run)
    spaces = [str(task.observations), str(task.actions)]
    try:
        _require_same_names(run, stored, agent, task, env)
        for key, wanted in {"agent": agent.name, "spaces": spaces, "objective": str(task.objective)}.items():
            if stored.get(key) != wanted:
                raise InputError(f"It has the {key} {stored.get(key)}, not {wanted}.")
    except InputError as error:
        raise InputError(f"{error} With --frozen, any table of states can be served by name.") from None
    options = as_stored(agent.options)
    if differing := [key for key in agent.shaping_options if stored["agent_options"].get(key) != options.get(key)]:
        raise InputError(f"It was learned with other {' and '.join(differing)}. Give the same -a options.")
    if not isinstance(features := agent.features, str | None) and not _has_features(stored, features):
        if not other_python(stored):
            raise InputError(f"{options['features']} has changed since it was learned with those features.")
        logging.getLogger("bellmesh").warning("%s: %s", run, unchecked_note(stored, ["features"]))
    if (arrays := read_arrays(run / FINAL) or latest_checkpoint(run)[0]) is None:
        raise InputError("It holds nothing that was learned.")
    learned = under("shared.inner." if stored.get("gap_by_sampling") else "shared.", arrays)
    state.warm_start(agent.build(task), learned)
    return learned


def _require_same_names(run: Path, stored: dict[str, Any], agent: Agent, task: Task, env: Environment) -> None:
    pomdp = agent.model_for_beliefs(env)
    given = spaces_of(task.observations, task.actions, pomdp.mdp.states if pomdp else None)
    if "names" in stored:
        require_same_names(spaces_in(stored["names"], given), given)
    elif "spaces_identity" in stored:
        own = map(space_from_identity, stored["spaces_identity"])
        require_same_names(spaces_of(next(own), next(own)), given)
    elif stored["command"] == "train":
        views = views_of("belief" if pomdp else stored["agent_options"].get("history", 1), task)
        check_unrecorded(run, env, views, pomdp is not None)


def _has_features(stored: dict[str, Any], features: object) -> bool:
    if "definitions" in stored:
        return bool(stored["definitions"]["features"] == Definition(features).digest)
    return fingerprint(target_of(features)) in stored["agent_identity"]
