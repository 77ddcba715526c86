"""A session that is driven by someone else's requests, none of which can be trusted."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from bellmesh.core.arrays import Array, Flags, Ints
from bellmesh.core.errors import BellmeshError, InputError, summarise
from bellmesh.core.jit.kernels import holding_gil, kernel, specialised
from bellmesh.core.spaces import MAX_INDEX
from bellmesh.envs.description import Description
from bellmesh.envs.environment import OWN_START, Batch, Environment
from bellmesh.envs.validation import codec, observation_codec
from bellmesh.proto import environment_pb2 as pb
from bellmesh.server.rpc import wire
from bellmesh.server.rpc.hosting import Refusal

_FINE, _ENDED, _OUTSIDE, _ILLEGAL = range(4)


class ServedSession:
    """One client's lanes. It checks each request before that reaches the environment, and packs the reply."""

    def __init__(self, env: Environment, description: Description, seeds: Sequence[int]) -> None:
        if not seeds:
            raise InputError("Open needs a seed for each lane, and has none.")
        if len(seeds) > description.max_lanes:
            raise Refusal(
                "RESOURCE_EXHAUSTED", f"A session has at most {description.max_lanes} lanes, not {len(seeds)}."
            )
        try:
            self.session = env.open(np.array(seeds, np.uint64))
        except BellmeshError:
            raise
        except Exception as error:
            raise Refusal("INTERNAL", f"Opening {description.name} raised {summarise(error)}") from error
        self.ticks = np.zeros(1, np.int64)
        """How many steps have been completed, for the messages of `Session.faults`."""
        self._description, self._batch = description, self.session.batch
        batch, self._given = self._batch, wire.packed_array(description.actions, len(seeds))
        shown = wire.packed_array(description.observations, len(seeds))
        self._actions = wire.Rows("actions", self._given)
        arrays = {"observations": shown, "legal": batch.legal, "rewards": batch.reward}
        arrays |= {"terminated": batch.terminated, "truncated": batch.truncated}
        self._replied = [wire.Rows(field, array) for field, array in arrays.items() if array is not None]
        codecs = codec(description.actions, self._given), observation_codec(description.observations, shown)
        self._stepping = self.session.engine, batch, batch.legal, *codecs
        self._kernel = holding_gil(_checked_step) if len(seeds) < wire.MANY_LANES else _checked_step
        self._checked_step: Callable[..., tuple[int, int]] | None = None

    def warm_up(self) -> None:
        """Compile the reset and the step without touching any lane, and then close the session."""
        with self.session.faults(self.ticks):
            self.session.reset(np.zeros(0, np.int64))
            self._advance(0)
        self.session.close()

    def answer(self, request: pb.SessionRequest) -> pb.SessionReply:
        """Carry out any request that may follow `Open`."""
        if request.HasField("step"):
            return self._step(request.step)
        kind = request.WhichOneof("kind")
        if kind == "reset":
            return self._reset(request.reset)
        if kind not in ("snapshot", "restore"):
            raise Refusal("FAILED_PRECONDITION", "After Open, a request is Reset, Step, Snapshot or Restore.")
        if not self._description.restorable:
            raise Refusal("FAILED_PRECONDITION", "This environment is online, or cannot be saved and restored.")
        if kind == "snapshot":
            return pb.SessionReply(snapshot=self.session.snapshot())
        self.session.restore(request.restore.snapshot)
        return self._observations(slice(None))

    def step(self, actions: Array) -> None:
        """Step the first lanes, one for each of `actions`, which are values. A bad one raises `InputError`."""
        self._given[: len(actions)] = (
            np.clip(actions, -MAX_INDEX, MAX_INDEX) if self._given.dtype.kind == "i" else actions
        )
        self._advance(len(actions))

    def _advance(self, count: int) -> None:
        self._checked_step = self._checked_step or specialised(self._kernel, *self._stepping, count)
        problem, lane = self._checked_step(*self._stepping, count)
        if problem == _ENDED:
            raise Refusal("FAILED_PRECONDITION", f"Lane {lane} has no open episode. Reset it first.")
        if problem != _FINE:
            why = f"is outside {self._description.actions}" if problem == _OUTSIDE else "is not legal there"
            raise InputError(f"The action {self._given[lane].tolist()} for lane {lane} {why}.")
        self.ticks[0] += 1

    def _step(self, step: pb.Step) -> pb.SessionReply:
        count, reply = self._actions.put(step.actions), pb.SessionReply()
        self._advance(count)
        for rows in self._replied:
            setattr(reply, rows.field, rows.get(0, count))
        return reply

    def _reset(self, reset: pb.Reset) -> pb.SessionReply:
        size, settable = len(self._batch.lanes), self._description.settable_states
        numbers = np.empty(size, "<i4")
        lanes = wire.Rows("lanes", numbers).unpack(reset.lanes)
        if lanes.min() < 0 or lanes.max() >= size or np.bincount(lanes).max() > 1:
            raise InputError(f"`lanes` must be distinct numbers from 0 to {size - 1}.")
        starts = wire.Rows("states", numbers).unpack(reset.states, len(lanes)) if reset.states else None
        if starts is not None and not (starts.min() >= OWN_START and starts.max() < settable):
            if not settable:
                raise Refusal("FAILED_PRECONDITION", "This environment is online, or its state cannot be set.")
            raise InputError(f"`states` must be from -1 to {settable - 1}.")
        self.session.reset(lanes, starts)
        return self._observations(lanes)

    def _observations(self, lanes: Ints | slice) -> pb.SessionReply:
        """The reply to a reset or a restore: the observations and masks of these lanes."""
        batch = self._batch
        reply = pb.SessionReply(observations=wire.pack(self._description.observations.values(batch.observation[lanes])))
        if batch.legal is not None:
            reply.legal = batch.legal[lanes].tobytes()
        return reply


@kernel
def _checked_step(
    engine: Any, batch: Batch, legal: Flags | None, actions: Any, observations: Any, count: int
) -> tuple[int, int]:
    """Step with the given actions and write out the observations, or else return the first problem and its lane."""
    for lane in range(count):
        if batch.terminated[lane] or batch.truncated[lane]:
            return _ENDED, lane
        if not actions.encode(lane, batch.action):
            return _OUTSIDE, lane
        if legal is not None and not legal[lane, batch.action[lane]]:
            return _ILLEGAL, lane
    engine.step(batch, count)
    for lane in range(count):
        observations.decode(lane, batch.observation)
    return _FINE, 0
