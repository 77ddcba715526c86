"""Two optional methods of a learner, for a served agent, whose rewards can come late or never.

In training, `learn` follows each `act`, so a learner can follow an episode through those two alone. In service it may
be asked for many actions before it learns of the first.
"""

from typing import Any

from numba.extending import overload

from bellmesh.agents.contract.learner import Transition

_INLINED = {"jit_options": {"forceinline": True, "_nrt": False}, "strict": False}


def catch_up(learner: Any, lane: int, steps: int, taken: Any) -> None:
    """Before `act`: the lane's episode has had `steps` actions, of which the last really `taken` was this."""
    if hasattr(learner, "catch_up"):
        learner.catch_up(lane, steps, taken)


@overload(catch_up, **_INLINED)  # type: ignore[untyped-decorator]
def _catch_up(learner: Any, lane: Any, steps: Any, taken: Any) -> Any:
    if hasattr(learner.instance_class, "catch_up"):
        return lambda learner, lane, steps, taken: learner.catch_up(lane, steps, taken)
    return lambda learner, lane, steps, taken: None


def pass_over(learner: Any, lane: int, step: Transition) -> None:
    """In place of `learn`, for a step whose reward never came. By default, learning starts afresh after it."""
    if hasattr(learner, "pass_over"):
        learner.pass_over(lane, step)
    else:
        learner.begin(lane)


@overload(pass_over, **_INLINED)  # type: ignore[untyped-decorator]
def _pass_over(learner: Any, lane: Any, step: Any) -> Any:
    if hasattr(learner.instance_class, "pass_over"):
        return lambda learner, lane, step: learner.pass_over(lane, step)
    return lambda learner, lane, step: learner.begin(lane)
