"""A step of experience: the one thing that every learner learns from."""

from typing import Any, NamedTuple

from bellmesh.core.arrays import Flags
from bellmesh.core.jit.kernels import kernel
from bellmesh.core.spaces import Encoded

type Legal = Flags | tuple[bool, ...]
"""A flag for each action: true if it may be taken. It is empty where actions are continuous."""
type Choice = tuple[Encoded, float]
"""An action, and the probability with which it was chosen. NaN means that this is not known."""


@kernel
class Transition(NamedTuple):
    """One step, (s, a, r, s'), with states and action encoded as their spaces say. `step_of` makes one."""

    state: Any
    legal: Legal
    action: Any
    """The action really taken."""
    reward: float
    """A cost has its sign changed, so more is always better."""
    next_state: Any
    next_legal: Legal
    terminated: bool
    """The episode ended, so nothing follows."""
    truncated: bool
    """The episode was cut off. Unless it also ended, what would have followed still counts."""
    imposed: bool
    """The action was not the one that the learner chose."""
    discount: float
    """The weight of all that follows this step: the objective's discount, or 0 if the episode ended."""

    def target(self, future: float) -> float:
        """reward + discount * future. After an ending `future` is not used, so it may be infinite or NaN."""
        return self.reward + (0.0 if self.terminated else self.discount * future)

    def seen_as(self, state: Encoded, next_state: Encoded) -> Transition:
        """The same step between other states, for a learner that sees them through a filter."""
        return Transition(
            state=state,
            legal=self.legal,
            action=self.action,
            reward=self.reward,
            next_state=next_state,
            next_legal=self.next_legal,
            terminated=self.terminated,
            truncated=self.truncated,
            imposed=self.imposed,
            discount=self.discount,
        )


@kernel
def step_of(
    state: Encoded,
    legal: Legal,
    action: Encoded,
    reward: float,
    next_state: Encoded,
    next_legal: Legal,
    terminated: bool,
    truncated: bool,
    imposed: bool,
    discount: float,
) -> Transition:
    """A step under an objective with this `discount`. Training, evaluation and serving all make theirs here."""
    return Transition(
        state,
        legal,
        action,
        reward,
        next_state,
        next_legal,
        terminated,
        truncated,
        imposed,
        0.0 if terminated else discount,
    )


# For a learner that discounts otherwise than its objective does. Folders of format 1 hold a digest of this function's
# bytecode, as they do of `best_value`'s, so neither may change.
@kernel
def target(step: Transition, discount: float, future: float) -> float:
    """The reward, plus the discounted `future` unless the episode has ended."""
    return step.reward + (0.0 if step.terminated else discount * future)
