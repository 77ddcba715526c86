"""The names of states and actions that a run folder records.

Its arrays go by position, so they fit an environment only if the names there are in the same order.
"""

import contextlib
import logging
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np

from bellmesh.core.archives import RESULT, SETTINGS, read_json
from bellmesh.core.errors import InputError
from bellmesh.core.spaces import Discrete, Finite, Space, indexed
from bellmesh.core.spaces.naming import record_of, require_same_order, space_in
from bellmesh.envs.environment import Environment
from bellmesh.envs.models.pomdp import POMDP


@contextlib.contextmanager
def about_folder(folder: Path) -> Iterator[None]:
    """Put the folder's path before the message of an `InputError` from the block, unless it is already there."""
    try:
        yield
    except InputError as error:
        if str(folder) in str(error).split() or f"{folder}/" in str(error):
            raise
        raise type(error)(f"{folder}: {error}") from error


def record_names(spaces: dict[str, Space]) -> dict[str, object]:
    """Return the spaces as JSON, with all their names, under the same keys."""
    return {kind: record_of(space) for kind, space in spaces.items()}


def spaces_in(names: dict[str, Any], given: dict[str, Space]) -> dict[str, Space]:
    """Rebuild the spaces that `record_names` recorded. A box is not recorded, so it is taken from `given`."""
    return given | {kind: space_in(record) for kind, record in names.items() if record}


def check_unrecorded(folder: Path, env: Environment, views: Space, tracks_beliefs: bool) -> None:
    """Check a folder of release 0.1.0, which recorded no names, against an environment.

    It passes if it was made on that same environment. Otherwise the order of the rows in its CSV files is compared with
    the environment's: a conflict is an error, and too little evidence is a warning. `views` is the space that its table
    of values should be indexed by.
    """
    from bellmesh.envs import builtin

    about = env.description
    spaces = (env.mdp.states, about.actions) if isinstance(env, POMDP) else (about.observations, about.actions)
    is_named = [isinstance(space, Finite) and any(part.names for part in space.parts) for space in spaces]
    settings, result = (read_json(folder / name) or {} for name in (SETTINGS, RESULT))
    is_builtin = about.name in builtin.NAMES and about.name == result.get("environment")
    if not any(is_named) or is_builtin or settings.get("environment_identity") == env.identity:
        return
    advice = "Repeat the command that made it, which records them."
    if tracks_beliefs:
        raise InputError(f"It has no record of its states' and actions' names, and is from another model. {advice}")
    is_sure = [not indexed(views) or _lists_states(folder, views), _lists_actions(folder, about.actions)]
    if any(named and not sure for named, sure in zip(is_named, is_sure, strict=True)):
        logging.getLogger("bellmesh").warning(
            "%s has no record of its states' and actions' names, so they are taken in the order given. %s",
            folder,
            advice,
        )


def _lists_states(folder: Path, states: Space) -> bool:
    """Return whether the folder has a values.csv. Raises if that lists the states in another order."""
    from bellmesh.envs.files.sheet import Sheet

    if not (path := folder / "values.csv").exists():
        return False
    _, names = Sheet(path, {"state": ()}, {}).names("state")
    require_same_order(_space(names.to_list()), states, "state")
    return True


def _lists_actions(folder: Path, actions: Space) -> bool:
    """Return whether q_values.csv confirms the whole order of the actions. Raises if it contradicts that order.

    A state's rows there are in the order of its actions, but may leave some out.
    """
    from bellmesh.envs.files.sheet import Sheet

    if not isinstance(actions, Finite) or not (path := folder / "q_values.csv").exists():
        return False
    sheet = Sheet(path, {"state": (), "action": ()}, {})
    ((state,), _), ((action,), names) = sheet.names("state"), sheet.names("action")
    if all(name.isdecimal() for name in names):
        return True
    index = np.array([actions.index(name, "action in it:") for name in names])[action]
    rise = np.where(np.diff(state) == 0, np.diff(index), actions.size)
    if (rise < 0).any():
        first, second = names.gather(action[rise.argmin() :][:2])
        raise InputError(f"It was learned with the action {first!r} before {second!r}. List them in that order.")
    return len(np.unique(index[1:][rise == 1])) == actions.size - 1


def _space(labels: list[str]) -> Discrete:
    """Return the space with these labels. The labels 0, 1, 2 and so on are numbers and not names."""
    is_numbered = labels == list(map(str, range(len(labels))))
    return Discrete(len(labels), names=None if is_numbered else tuple(labels))
