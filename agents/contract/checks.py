"""Holding a learner to its contract where Python, and not the compiler, has to."""

import contextlib
import dis
import inspect
import linecache
import os
from collections.abc import Callable, Iterator

import numpy as np

from bellmesh.agents import state
from bellmesh.agents.contract.estimate import Estimate
from bellmesh.agents.contract.learner import Learner
from bellmesh.agents.contract.task import Task
from bellmesh.core.errors import BellmeshError, InputError, summarise
from bellmesh.core.options import parameters_of
from bellmesh.core.spaces import indexed


def checked_estimate(learner: Learner, task: Task) -> Estimate:
    """The learner's `estimate`, or an error that names its line if that fails or does not fit the task."""
    who = type(learner).__qualname__
    with blaming(f"{who}.estimate"):
        found: object = learner.estimate(task)
    if not isinstance(found, Estimate):
        what = "an array" if isinstance(found, np.ndarray) else "None" if found is None else f"a {type(found).__name__}"
        fault = f"{what}. It must return a bellmesh.Estimate, such as bellmesh.Estimate.greedy(q, visits)"
    elif misfit := _misfit(found, task):
        fault = f"an Estimate whose {misfit}"
    else:
        return found
    raise InputError(f"{who}.estimate ({_last_return(learner.estimate)}) returned {fault}.")


@contextlib.contextmanager
def blaming(what: str) -> Iterator[None]:
    """Turn an exception from a learner's plain Python into an error that says `what` raised it, and where."""
    try:
        yield
    except BellmeshError, MemoryError:
        raise
    except Exception as error:
        raise InputError(f"{what} raised {summarise(error)}") from error


def arrays_with_nan(learner: object) -> set[str]:
    """The paths of the learner's saved arrays that hold a NaN."""
    arrays = state.shared(learner) | state.kept(learner)
    return {path for path, array in arrays.items() if array.dtype.kind == "f" and array.size and np.isnan(array.min())}


def _misfit(found: Estimate, task: Task) -> str | None:
    """What is wrong with an estimate's fields, if anything. Compiled code will index by them with no check."""
    states = indexed(found.states or task.observations)
    for name, tail in (("values", ()), ("visits", ()), ("q", (task.choices,)), ("actions", ())):
        if (array := getattr(found, name)) is None:
            continue
        if states is None:
            return f"{name} must be None, since the observations cannot be listed. Give a function as its `policy`"
        if not isinstance(array, np.ndarray):
            return f"{name} is a {type(array).__name__}, and not an array"
        if array.shape[name == "actions" and array.ndim == 2 :] != (states.size, *tail):
            return f"{name} has the shape {array.shape}, and not {(states.size, *tail)}"
    if (actions := found.actions) is not None and (
        actions.dtype.kind not in "iu" or (actions.size and not -1 <= actions.min() <= actions.max() < task.choices)
    ):
        return f"actions are not all whole numbers from -1 to {task.choices - 1}"
    if found.policy is not None and not callable(found.policy):
        return "policy is not a function"
    if inspect.isfunction(found.policy):
        try:
            inspect.Signature(list(parameters_of(found.policy).values())).bind(0, 0)
        except TypeError:
            return "policy does not take the two arguments (state, legal)"
    return None


def _last_return(method: Callable[..., object]) -> str:
    """Where a method's last `return` is, with the text of that line."""
    code = inspect.unwrap(method).__code__
    places = (one.positions for one in dis.get_instructions(code) if one.opname.startswith("RETURN_"))
    line = max((place.lineno or 0 for place in places if place), default=code.co_firstlineno)
    text = linecache.getline(code.co_filename, line).strip()
    return f"{os.path.basename(code.co_filename)}, line {line}" + f": `{text}`" * bool(text)
