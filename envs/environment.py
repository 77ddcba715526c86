"""What every environment offers: a description, and sessions that step a batch of lanes.

A lane is a slot for one open episode.
"""

import abc
import contextlib
import functools
import io
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, ClassVar, NamedTuple, Protocol

import numpy as np

from bellmesh.core.arrays import Array, Flags, Floats, Ints, Seeds
from bellmesh.core.errors import BellmeshError, Divergence, EnvironmentFault, InputError, summarise
from bellmesh.core.jit.kernels import kernel
from bellmesh.envs.description import Description, Mode
from bellmesh.envs.tables.model import Model

OWN_START = -1
"""In place of a start state, this lets the environment draw its own."""
_FEW_ACTIONS = 12


class Batch(NamedTuple):
    """The arrays through which a session is driven, with a row for each lane."""

    observation: Array
    """Encoded, as a learner sees it: an index or a vector. So is `action`."""
    legal: Flags | None
    """A flag for each action, or None if all are always legal."""
    action: Array
    reward: Floats
    terminated: Flags
    truncated: Flags
    lanes: Ints
    """The lanes to reset."""
    starts: Ints
    """For each of `lanes`, the state to start in, or `OWN_START`."""
    choices: tuple[bool, ...] | Flags
    """A true flag for each action: see `legal_actions`."""

    @classmethod
    def empty(cls, description: Description, lanes: int) -> Batch:
        """A batch whose lanes are all marked as truncated, so that they are due to be reset."""
        actions = description.actions.flags
        return cls(
            observation=description.observations.array(lanes),
            legal=np.ones((lanes, actions), bool) if description.masked else None,
            action=description.actions.array(lanes),
            reward=np.zeros(lanes),
            terminated=np.zeros(lanes, bool),
            truncated=np.ones(lanes, bool),
            lanes=np.arange(lanes),
            starts=np.full(lanes, OWN_START),
            choices=(True,) * actions if 0 < actions <= _FEW_ACTIONS else np.ones(actions, bool),
        )


class Engine(Protocol):
    """The compiled part of a session: a `@kernel` class, which the interaction loop calls directly."""

    def step(self, batch: Batch, count: int) -> None:
        """Take `batch.action` in each of the first `count` lanes, and write what follows into `batch`."""

    def reset(self, batch: Batch, count: int) -> None:
        """Start an episode in each of the first `count` of `batch.lanes`."""


class Session(abc.ABC):
    """An open environment: a batch of lanes, and the engine that steps them."""

    description: Description
    batch: Batch
    engine: Engine
    needs_gil = False
    """Whether stepping runs Python code, so that threads cannot step sessions in parallel."""

    @property
    def counters(self) -> Seeds | None:
        """The state of each lane's random stream, or None if the session holds more than its arrays."""
        return getattr(getattr(self.engine, "inner", self.engine), "counters", None)

    def reset(self, lanes: Ints | None = None, starts: Ints | None = None) -> None:
        """Start an episode in `lanes`, or in all of them. `starts` may give a start state for each."""
        count = len(self.batch.lanes if lanes is None else lanes)
        self.batch.lanes[:count] = np.arange(count) if lanes is None else lanes
        self.batch.starts[:count] = OWN_START if starts is None else starts
        _reset(self.engine, self.batch, count)

    def step(self, count: int) -> None:
        """Take `batch.action` in each of the first `count` lanes."""
        _step(self.engine, self.batch, count)

    def snapshot(self) -> bytes:
        """The lanes' states, clocks and random streams as bytes. The environment must be `restorable`."""
        return b"".join(array.tobytes() for array in self._state())

    def restore(self, snapshot: bytes) -> None:
        """Return to a snapshot of the same environment with the same number of lanes."""
        arrays = self._state()
        if len(snapshot) != sum(array.nbytes for array in arrays):
            raise InputError("The snapshot is not from this environment with this number of lanes.")
        source = io.BytesIO(snapshot)
        for array in arrays:
            array.reshape(-1)[:] = np.frombuffer(source.read(array.nbytes), array.dtype)

    def close(self) -> None:  # noqa: B027
        """Release whatever the lanes hold."""

    @contextlib.contextmanager
    def faults(self, ticks: Ints) -> Iterator[None]:
        """Turn what goes wrong in the block into an error that says when. `ticks[0]` steps were completed."""
        try:
            yield
        except InputError:
            raise
        except Exception as error:
            kind = type(error) if isinstance(error, EnvironmentFault | Divergence) else EnvironmentFault
            raise kind(f"{self.moment(ticks)}, {self._explain(error)}") from error

    @property
    def is_at_work(self) -> bool:
        """After a failure: whether it came within a step or a reset. Those of a table cannot fail."""
        return False

    def moment(self, ticks: Ints) -> str:
        """The step or reset that is under way, or has just failed, as the start of a sentence."""
        return f"At step {ticks[0] + 1:,}"

    def _explain(self, error: Exception) -> str:
        """What went wrong, as the end of the sentence that `moment` begins."""
        if isinstance(error, BellmeshError):
            return str(error)
        return f"{self.description.name} raised {summarise(error)}"

    def _state(self) -> list[Array]:
        """The arrays that a snapshot holds."""
        raise InputError(f"{self.description.name} cannot be saved and restored.")


class Environment(abc.ABC):
    """A system to be controlled, from which sessions are opened. It is pickled to reach a Ray worker."""

    if TYPE_CHECKING:  # Declared so, a subclass may give it as an attribute or as a property.

        @functools.cached_property
        def description(self) -> Description:
            """Its spaces and traits."""

    is_remote = False
    """Whether it is reached over a network."""
    offers: ClassVar[tuple[str, ...]] = ()
    """The forms in which an agent that plans may be given it, such as "a simulator": see `Needs.knows`."""
    data_files: Sequence[str] = ()
    """The files that a Python environment read while it was made and first reset."""
    unread_masks: Sequence[str] = ()
    """Its attributes and `info` keys that are named like an action mask, but are not read as one."""

    @property
    def model(self) -> Model | None:
        """The transition table, where it is known. Learners never see it."""
        return None

    def phases(self) -> list[tuple[int, Model]]:
        """The known models, each with the number of steps that a lane takes before it applies."""
        return [(0, self.model)] if self.model else []

    @property
    def identity(self) -> str:
        """Text by which a stored run recognises its environment.

        For a model it is a digest of the arrays. For code it is what folders from release 0.1.0 hold; newer folders go
        by `definition`.
        """
        return self.description.name

    @property
    def definition(self) -> object:
        """The objects that define the environment, which a `Definition` digests so as to notice edits."""
        return self.identity

    def default_lanes(self, mode: Mode) -> int:
        """How many lanes to open: offline and compiled, enough to hide the time spent waiting for memory."""
        return 32 if mode == "offline" and self.description.compiled else 1

    @abc.abstractmethod
    def open(self, seeds: Seeds) -> Session:
        """A session with one lane for each seed. Its lanes have yet to be reset."""

    def reopen(self, session: Session | None, seeds: Seeds) -> Session:
        """Close `session` and open another. A subclass may reuse it instead, where opening is slow."""
        if session:
            session.close()
        return self.open(seeds)


@dataclass
class Described(Environment):
    """An environment that cannot be simulated: only its description is known, and perhaps a model."""

    description: Description
    known: Model | None = None

    @property
    def model(self) -> Model | None:
        return self.known

    def open(self, seeds: Seeds) -> Session:
        raise InputError(f"{self.description.name} cannot be simulated.")


@kernel
def _reset(engine: Engine, batch: Batch, count: int) -> None:
    engine.reset(batch, count)


@kernel
def _step(engine: Engine, batch: Batch, count: int) -> None:
    engine.step(batch, count)
