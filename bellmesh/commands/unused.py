"""What is done about an option that turns out to have no effect, once the environment and the agent are known.

A harmless one gets a note in the result. One that was meant to change what is learned is refused.
"""

import logging
import os
from collections.abc import Sequence
from pathlib import Path

from bellmesh.agents.agent import Agent
from bellmesh.agents.contract import Task
from bellmesh.core.errors import InputError
from bellmesh.core.options import parameters
from bellmesh.options.groups import WithTrust, WithWorkers
from bellmesh.server.runs.folder import RunFolder


def not_used(flags: Sequence[str], reason: str, remedy: str = "") -> tuple[str, ...]:
    """A note that these flags were not used, or none if there are no flags. `{}` in `remedy` is "it" or "them"."""
    if not flags:
        return ()
    verb, pronoun = ("was", "it") if len(flags) == 1 else ("were", "them")
    return (f"{reason}, so {_listed(flags)} {verb} not used. {remedy.format(pronoun)}".rstrip(),)


def trust_notes(options: WithTrust, *policies: object) -> tuple[str, ...]:
    """A note if `--trust` was given and none of the policies is a folder, which is all that it can apply to."""
    if not options.trust or any(
        isinstance(one, str | os.PathLike) and os.path.isdir(Path(one).expanduser()) for one in policies
    ):
        return ()
    return not_used(["--trust"], "No policy is read from a run folder")


def workers_for(options: WithWorkers, pieces: int, piece: str) -> int:
    """How many workers to start for so many pieces of work. A surplus is logged, since the result is the same."""
    if options.workers > pieces:
        message = "Each worker needs a %s of its own, so only %d of the %d --workers can be used."
        logging.getLogger("bellmesh").warning(message, piece, pieces, options.workers)
    return min(options.workers, pieces)


def not_at_default(agent: Agent, names: Sequence[str]) -> list[str]:
    """Those of an agent's own options that were given something other than their defaults."""
    known = parameters(agent.cls.build, 1)
    return [name for name in names if agent.options[name] != known[name].default]


def idle_agent_options(agent: Agent, task: Task) -> str | None:
    """The complaint about any of the agent's options that make no difference on this task."""
    return agent_complaint(not_at_default(agent, agent.unused_options(task)), agent.name)


def agent_complaint(names: Sequence[str], who: str) -> str | None:
    """The sentence that refuses these options of an agent, if there are any."""
    if not names:
        return None
    verb, pronoun = ("has", "it") if len(names) == 1 else ("have", "them")
    return (
        f"{_listed([f'-a {name}' for name in names])} {verb} no effect on {who} here: with these spaces, this "
        f"objective and the other options, any value gives the same learner. Leave {pronoun} out, or choose features "
        f"or a kind of exploration that would use {pronoun}."
    )


def refuse_unless_continuing(complaint: str | None, folder: RunFolder | None) -> tuple[str, ...]:
    """Raise any complaint about unused options, unless the folder already holds this run: then it is only a note.

    A folder of release 0.1.0 can have such options in its identity, and cannot be opened without them.
    """
    if complaint is None:
        return ()
    if folder is None or not folder.holds_this_run():
        raise InputError(complaint)
    return (f"{complaint} This folder's run is continued all the same.",)


def _listed(names: Sequence[str]) -> str:
    return names[0] if len(names) == 1 else f"{', '.join(names[:-1])} and {names[-1]}"
