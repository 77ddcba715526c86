"""What a learner is set to do, in a form that can be sent to a worker."""

import contextlib
import functools
import math
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

from bellmesh.agents import state
from bellmesh.agents.contract.learner import Task
from bellmesh.agents.evaluation.gap import Audited
from bellmesh.agents.evaluation.regret import Gaps
from bellmesh.agents.loop import IllegalAction, LoopState
from bellmesh.agents.policies.follower import PolicyGap
from bellmesh.agents.policies.forms import definition_of, identity_of
from bellmesh.agents.registry import NAMES, Agent
from bellmesh.core.arrays import Seeds
from bellmesh.core.errors import IN_COMPILED_CODE, BellmeshError, EnvironmentFault, InputError
from bellmesh.core.jit.fingerprint import fingerprint
from bellmesh.core.user_code.loading import target_of
from bellmesh.envs.description import Description
from bellmesh.envs.environment import Session

_FIRST_ROUND = 256
_GROWTH = 1 / 8
# A learner that judges whole episodes follows one until a thousandth of its weight remains, or for this many steps.
_HORIZONS, _WHOLE_STEPS = 7, {"total": 10_000, "average": 1000}
_MOST_TICKS = 2**19
_LONGEST_PYTHON_ROUND = 2**16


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
    cut_at: int | None = None
    """The horizon by which the learner is judged, if it pursues another objective."""

    def build(self) -> Any:
        learner = self.agent.build(self.task)
        return Audited.of(learner, self.task) if self.audited else learner

    def trail(self, session: Session, seeds: Seeds) -> LoopState:
        task, settable = self.task, self.settable_states
        return LoopState.of(
            session.batch, seeds, self.episode_steps, settable, task.policy is None, self.gaps, task.deadline
        )

    @property
    def settable_states(self) -> int:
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
    def settings(self) -> dict[str, Any]:
        """What must be the same for its work to be continued."""
        task, policy = self.task, self.task.policy
        return {
            "agent": self.agent.name,
            "agent_options": self.agent.options,
            "agent_identity": self.agent.identity,
            "policy_identity": policy and identity_of(policy),
            "tuning_identity": task.tuning and fingerprint(target_of(task.tuning.code), repr(task.tuning.ranges)),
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
    def definitions(self) -> dict[str, Any]:
        """The user's code and data behind each identity in `settings`."""
        policy, tuning = self.task.policy, self.task.tuning
        return {
            "agent": self.agent.definition,
            "features": self.agent.options.get("features"),
            "policy": policy and definition_of(policy),
            "tuning": tuning and (tuning.code, tuning.ranges),
        }

    def next_round(self, done: int) -> int:
        """Each worker's steps in the round that follows `done` steps in all.

        Long rounds waste the workers and short ones waste the clock, so they start short and grow. They never
        depend on the clock or on the length of the run, which is why a run can be repeated and extended exactly.
        """
        task = self.task
        # A merge passes over the whole state, so a round is never tiny beside that.
        size, allowed = self._extent
        longest = min(self.agent.cls.needs.longest_round, _MOST_TICKS * task.lanes, allowed)
        if not self.description.compiled:
            longest, size = min(longest, _LONGEST_PYTHON_ROUND), size // 256
        steps = max(
            _FIRST_ROUND, size // (8 * task.workers), min(max(longest, size), int(_GROWTH * done / task.workers))
        )
        return -(-(self.round_steps or steps) // task.lanes) * task.lanes

    @functools.cached_property
    def _extent(self) -> tuple[int, int]:
        """About how many steps take as long as a merge, and the most that the learner's parts allow between two."""
        if not (functions := state.hooks(learner := self.agent.build(self.task), "longest_round")):
            return (0 if self.agent.cls.needs.knows or self.task.tuning else 2 * math.prod(self.task.shape)), 2**62
        size = sum(array.size for array in state.shared(learner).values()) // 32
        return size, min(longest(self.task) for longest in functions)

    @contextlib.contextmanager
    def blame(self, learner: Any) -> Iterator[None]:
        """Put the agent's name, or the policy's state, to what the loop raises in the block."""
        try:
            yield
        except IllegalAction:
            raise InputError(f"{self.agent.name} chose an action that is not legal.") from None
        except EnvironmentFault as fault:
            if IN_COMPILED_CODE not in str(fault) or self.agent.name in NAMES:
                raise
            raise BellmeshError(str(fault).replace(" raised ", f" or {self.agent.name} raised ", 1)) from fault
        except PolicyGap:
            stuck = next(array for path, array in state.scratch(learner).items() if path.endswith("policy.stuck"))
            raise InputError(self.task.policy.complaint(int(stuck[0]), self.description)) from None
