"""What an environment says about itself before it is used."""

import dataclasses
from dataclasses import dataclass
from typing import Literal

from bellmesh.core.errors import InputError, unknown
from bellmesh.core.objective import Objective
from bellmesh.core.spaces import MAX_INDEX, Box, Space, indexed

Mode = Literal["offline", "online"]

MAX_LANES = 65_536


@dataclass(frozen=True)
class Description:
    """An environment's spaces and traits: all that a learner is told about it."""

    name: str
    observations: Space
    actions: Space
    mode: Mode = "offline"
    """Offline, episodes are free to simulate. Online, every step is real and its reward counts."""
    objective: Objective | None = None
    """What to optimise when a command is given no objective."""
    masked: bool = False
    """Some actions are illegal at times."""
    costs: bool = False
    """The rewards are costs with the sign changed, and results are reported as costs."""
    settable_states: int = 0
    """An episode can be started in any state below this."""
    restorable: bool = False
    """A session can be saved in a snapshot, and restored from it."""
    hidden: bool = False
    """Observations do not reveal the state."""
    compiled: bool = False
    """A step takes nanoseconds, so lanes are cheap and rounds can be long."""
    max_lanes: int = MAX_LANES
    """The most episodes that one session can have open at once."""

    def __post_init__(self) -> None:
        check_actions(self.name, self.actions)


def check_actions(name: str, actions: Space) -> None:
    """Refuse actions that are neither indexed nor a box, since no learner could choose among them."""
    if not indexed(actions) and not isinstance(actions, Box):
        raise InputError(
            f"{name} has too many actions to number: {actions} has more than {MAX_INDEX:,} members. "
            "Use fewer or smaller parts, split the decision into several steps, or make the actions a Box."
        )


def in_mode(description: Description, mode: str | None) -> Description:
    """The environment as it may be used in `mode`. Online, no state can be set."""
    if mode not in (None, "offline", "online"):
        raise unknown("mode", str(mode), ("offline", "online"))
    if mode == "offline" and description.mode == "online":
        raise InputError(f"{description.name} is online, so it cannot be used offline.")
    if mode == "online":
        return dataclasses.replace(description, mode="online", settable_states=0)
    return description
