"""What every environment offers: a description, and sessions that step a batch of lanes.

A lane is a slot for one open episode.
"""

import abc
import contextlib
import io
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any, ClassVar, NamedTuple

import numpy as np

from bellmesh.core.arrays import Array, Flags, Floats, Ints, Seeds
from bellmesh.core.errors import BellmeshError, Divergence, EnvironmentFault, InputError, summarise
from bellmesh.core.jit.kernels import kernel
from bellmesh.envs.description import Description, Mode
from bellmesh.envs.tables.model import Model

OWN_START = -1
_FEW_ACTIONS = 12


class Batch(NamedTuple):
    """The arrays through which a session is driven, with a row for each lane."""

    observation: Array
    legal: Flags | None
    action: Array
    reward: Floats
    terminated: Flags
    truncated: Flags
    lanes: Ints
    """The lanes to reset."""
    starts: Ints
    """For each of `lanes`, the state to start in, or `OWN_START`."""
    choices: Any
    """A true flag for each action: see `legal_actions`."""

    @classmethod
    def empty(cls, description: Description, lanes: int) -> "Batch":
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


class Session(abc.ABC):
    """A batch of lanes of one environment.

    `engine` is a kernel class with `step(batch, count)`, which steps the first `count` lanes, and
    `reset(batch, count)`, which resets the first `count` of `batch.lanes`. The interaction loop calls it
    directly.
    """

    description: Description
    batch: Batch
    engine: Any
    needs_gil = False

    @property
    def counters(self) -> Seeds | None:
        """The lanes' seeds, if those and the arrays of `engine` and `batch` are all that a session holds."""
        return getattr(getattr(self.engine, "inner", self.engine), "counters", None)

    def reset(self, lanes: Ints | None = None, starts: Ints | None = None) -> None:
        count = len(self.batch.lanes if lanes is None else lanes)
        self.batch.lanes[:count] = np.arange(count) if lanes is None else lanes
        self.batch.starts[:count] = OWN_START if starts is None else starts
        _reset(self.engine, self.batch, count)

    def step(self, count: int) -> None:
        _step(self.engine, self.batch, count)

    def snapshot(self) -> bytes:
        """The lanes, clocks and random streams, if the description says that they can be restored."""
        return b"".join(array.tobytes() for array in self._state())

    def restore(self, snapshot: bytes) -> None:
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

    def moment(self, ticks: Ints) -> str:
        """The step or reset that is under way, or has just failed, as the start of a sentence."""
        return f"At step {ticks[0] + 1:,}"

    def _explain(self, error: Exception) -> str:
        if isinstance(error, BellmeshError):
            return str(error)
        return f"{self.description.name} raised {summarise(error)}"

    def _state(self) -> list[Array]:
        raise InputError(f"{self.description.name} cannot be saved and restored.")


class Environment(abc.ABC):
    """A source of sessions. It can be pickled, which is how it reaches a Ray worker."""

    description: Description
    offers: ClassVar[tuple[str, ...]] = ()
    """What an agent that plans can take it as: see `Needs.knows`."""
    data_files: Sequence[str] = ()
    """Those that a Python environment read as it was made and first reset."""
    unread_masks: Sequence[str] = ()
    """What it has that is named like an action mask, but is not read as one."""

    @property
    def model(self) -> Model | None:
        """The transition table, where it is known. Learners never see it."""
        return None

    def phases(self) -> list[tuple[int, Model]]:
        """The known models, each with the number of steps that a lane takes before it applies."""
        return [(0, self.model)] if self.model else []

    @property
    def identity(self) -> str:
        """A digest of a model's arrays. For code, it is what release 0.1.0 went by, which its folders still hold."""
        return self.description.name

    @property
    def definition(self) -> Any:
        """All that the environment consists of, for a `Definition`."""
        return self.identity

    def default_lanes(self, mode: Mode) -> int:
        """Enough lanes to keep the processor busy while one waits for memory."""
        return 32 if mode == "offline" and self.description.compiled else 1

    @abc.abstractmethod
    def open(self, seeds: Seeds) -> Session:
        """A session with one lane for each seed. Its lanes have yet to be reset."""

    def reopen(self, session: Session | None, seeds: Seeds) -> Session:
        """As `open`, in place of `session`."""
        if session:
            session.close()
        return self.open(seeds)


@dataclass
class Described(Environment):
    """A system of which only the spaces are known, and perhaps a model to draw it by."""

    description: Description
    known: Model | None = None

    @property
    def model(self) -> Model | None:
        return self.known

    def open(self, seeds: Seeds) -> Session:
        raise InputError(f"{self.description.name} cannot be simulated.")


@kernel
def _reset(engine: Any, batch: Batch, count: int) -> None:
    engine.reset(batch, count)


@kernel
def _step(engine: Any, batch: Batch, count: int) -> None:
    engine.step(batch, count)
