"""What an environment says about itself before it is used."""

import dataclasses
from dataclasses import dataclass
from typing import Literal, TypeAlias

from bellmesh.core.errors import InputError, unknown
from bellmesh.core.objective import Objective
from bellmesh.core.spaces import Space

Mode: TypeAlias = Literal["offline", "online"]

MAX_LANES = 65_536


@dataclass(frozen=True)
class Description:
    name: str
    observations: Space
    actions: Space
    mode: Mode = "offline"
    objective: Objective | None = None
    masked: bool = False
    """Some actions are illegal at times."""
    costs: bool = False
    """The rewards are costs with the sign changed, and results are reported as costs."""
    settable_states: int = 0
    """An episode can be started in any state below this."""
    restorable: bool = False
    hidden: bool = False
    """Observations do not reveal the state."""
    compiled: bool = False
    """A step takes nanoseconds, so lanes are cheap and rounds can be long."""
    max_lanes: int = MAX_LANES


def in_mode(description: Description, mode: str | None) -> Description:
    """The environment as it may be used in `mode`. Online, no state can be set."""
    if mode not in (None, "offline", "online"):
        raise unknown("mode", str(mode), ("offline", "online"))
    if mode == "offline" and description.mode == "online":
        raise InputError(f"{description.name} is online, so it cannot be used offline.")
    if mode == "online":
        return dataclasses.replace(description, mode="online", settable_states=0)
    return description
