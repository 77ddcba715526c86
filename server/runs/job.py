"""What a learner is set to do, in a form that can be sent to a worker."""

import contextlib
import functools
import math
from collections.abc import Iterator
from dataclasses import dataclass
from typing import NamedTuple

from bellmesh.agents import state
from bellmesh.agents.agent import Agent
from bellmesh.agents.contract import Learner, Task, Traits, arrays_with_nan, traits_of
from bellmesh.agents.evaluation.dry_run import with_line
from bellmesh.agents.evaluation.gap import Audited
from bellmesh.agents.evaluation.regret import Gaps
from bellmesh.agents.loop import IllegalAction, LearnerFault, LoopState
from bellmesh.agents.policies.follower import PolicyGap
from bellmesh.core.arrays import Seeds
from bellmesh.core.errors import Divergence, InputError, some
from bellmesh.envs.description import Description
from bellmesh.envs.environment import Session
from bellmesh.server.runs import format_1

_FIRST_ROUND = 256
_GROWTH = 1 / 8
# A learner that judges whole episodes follows one until a thousandth of its weight remains, or for this many steps.
_HORIZONS, _WHOLE_STEPS = 7, {"total": 10_000, "average": 1000}
_MOST_TICKS = 2**19
_LONGEST_PYTHON_ROUND = 2**16


class _Built(NamedTuple):
    """What is known of a job's learner once one has been built."""

    traits: Traits
    merge_steps: int
    """About how many steps take as long as a merge."""
    with_nan: set[str]


@dataclass(frozen=True)
class Job:
    """Everything that decides what a run learns, other than its length."""

    description: Description
    """The environment as this run may use it."""
    agent: Agent
    task: Task
    seed: int
    round_steps: int | None = None
    gaps: Gaps | None = None
    """Counts regret. The loop holds it, out of the learner's sight."""
    audited: bool = False
    """The learner's experience is recorded beside it, to bound its gap with no known model."""
    cut_at: int | None = None
    """The horizon by which the learner is judged, if it pursues another objective."""

    def build(self) -> Learner:
        """A new learner."""
        learner = self.agent.build(self.task)
        return Audited.of(learner, self.task) if self.audited else learner

    def loop_state(self, session: Session, seeds: Seeds) -> LoopState:
        """What the loop starts with, for the lanes of a session."""
        task, settable = self.task, self.settable_states
        return LoopState.of(
            session.batch,
            seeds,
            task.objective.discount,
            self.episode_steps,
            settable,
            task.policy is None,
            self.gaps,
            task.deadline,
        )

    @property
    def traits(self) -> Traits:
        return self._built.traits

    def require_numbers(self, learner: Learner) -> None:
        """Raise if NaN has appeared in an array of the learner that began with none."""
        if spoilt := sorted(arrays_with_nan(learner) - self._built.with_nan):
            raise Divergence(
                f"{self.agent.name} has diverged: {some(spoilt)} now holds NaN. The likely cause is too large a step "
                "size, a division by 0, or an infinite value, such as the best value where no action is legal."
            )

    @functools.cached_property
    def _built(self) -> _Built:
        learner, task = self.agent.build(self.task), self.task
        traits = traits_of(learner, task)
        if traits.longest_round:
            steps = sum(array.size for array in state.shared(learner).values()) // 32
        else:
            steps = 0 if self.agent.cls.needs.knows or task.tuning else 2 * math.prod(task.shape)
        return _Built(traits, steps, arrays_with_nan(learner))

    @property
    def settable_states(self) -> int:
        """How many states exploring starts choose among."""
        return 0 if self.agent.cls.needs.whole_episodes else self.description.settable_states

    @property
    def episode_steps(self) -> int | None:
        """Exploring starts are only useful if episodes end, so they are cut at about the discount's horizon."""
        objective, horizon = self.task.objective, self.cut_at or self.task.objective.horizon
        if self.agent.cls.needs.whole_episodes and not horizon:
            return _WHOLE_STEPS.get(objective.kind) or math.ceil(_HORIZONS / (1 - objective.discount))
        lasting = round(max(10, 1 / max(0.01, 1 - objective.discount)))
        if not horizon and self.description.hidden and self.task.mode == "offline" and not self.agent.cls.needs.knows:
            return _HORIZONS * lasting  # What it remembers is different at the start, so it must see many starts.
        return horizon or (lasting if self.settable_states else None)

    @property
    def settings(self) -> dict[str, object]:
        """What must be the same for its work to be continued."""
        task, policy = self.task, self.task.policy
        return {
            "agent": self.agent.name,
            "agent_options": self.agent.options,
            "agent_identity": format_1.agent_identity(self.agent),
            "policy_identity": policy and format_1.policy_identity(policy),
            "tuning_identity": task.tuning and format_1.tuning_identity(task.tuning),
            "spaces": [str(task.observations), str(task.actions)],
            "objective": str(task.objective),
            "costs": self.description.costs,
            "mode": task.mode,
            "deadline": task.deadline,
            "gap_by_sampling": self.audited,
            "seed": self.seed,
            "workers": task.workers,
            "lanes": task.lanes,
            "round_steps": self.round_steps,
        }

    @property
    def definitions(self) -> dict[str, object]:
        """The user's code and data behind each identity in `settings`."""
        policy, tuning = self.task.policy, self.task.tuning
        return {
            "agent": self.agent.definition,
            "features": self.agent.features,
            "policy": policy and policy.definition,
            "tuning": tuning and (tuning.code, tuning.ranges),
        }

    def next_round(self, done: int) -> int:
        """Each worker's steps in the round that follows `done` steps in all.

        Long rounds waste the workers and short ones waste the clock, so they start short and grow. They never
        depend on the clock or on the length of the run, which is why a run can be repeated and extended exactly.
        """
        task = self.task
        # A merge passes over the whole state, so a round is never tiny beside that.
        size, allowed = self._built.merge_steps, self.traits.longest_round or 2**62
        longest = min(self.agent.cls.needs.longest_round, _MOST_TICKS * task.lanes, allowed)
        if not self.description.compiled:
            longest, size = min(longest, _LONGEST_PYTHON_ROUND), size // 256
        shortest = max(_FIRST_ROUND, 0 if self.traits.waits_for_merges else size // (8 * task.workers))
        steps = max(shortest, min(max(longest, size), int(_GROWTH * done / task.workers)))
        return -(-(self.round_steps or steps) // task.lanes) * task.lanes

    @contextlib.contextmanager
    def blame(self, learner: Learner) -> Iterator[None]:
        """Put the agent's name, or the policy's state, to what the loop raises in the block."""
        try:
            yield
        except IllegalAction:
            hint = " `bellmesh.check_learner` shows an example." * (not self.agent.is_built_in)
            raise InputError(f"{self.agent.name} chose an action that is not legal.{hint}") from None
        except LearnerFault as fault:
            copy = state.load(self.build(), state.shared(learner) | state.kept(learner))
            error = with_line(fault.error, copy, self.task, self.description.masked)
            raise (
                error if isinstance(error, InputError) else LearnerFault(fault.step, error, self.agent.name)
            ) from fault
        except PolicyGap:
            assert self.task.policy
            raise InputError(self.task.policy.refusal(learner)) from None
