from google.protobuf.internal import containers as _containers
from google.protobuf import descriptor as _descriptor
from google.protobuf import message as _message
from collections.abc import Iterable as _Iterable, Mapping as _Mapping
from typing import ClassVar as _ClassVar, Optional as _Optional, Union as _Union

DESCRIPTOR: _descriptor.FileDescriptor

class DescribeRequest(_message.Message):
    __slots__ = ()
    def __init__(self) -> None: ...

class Description(_message.Message):
    __slots__ = ("name", "observations", "actions", "offline", "max_lanes", "masked", "settable_states", "restorable", "objective", "costs", "fast", "identity", "hidden", "definition")
    NAME_FIELD_NUMBER: _ClassVar[int]
    OBSERVATIONS_FIELD_NUMBER: _ClassVar[int]
    ACTIONS_FIELD_NUMBER: _ClassVar[int]
    OFFLINE_FIELD_NUMBER: _ClassVar[int]
    MAX_LANES_FIELD_NUMBER: _ClassVar[int]
    MASKED_FIELD_NUMBER: _ClassVar[int]
    SETTABLE_STATES_FIELD_NUMBER: _ClassVar[int]
    RESTORABLE_FIELD_NUMBER: _ClassVar[int]
    OBJECTIVE_FIELD_NUMBER: _ClassVar[int]
    COSTS_FIELD_NUMBER: _ClassVar[int]
    FAST_FIELD_NUMBER: _ClassVar[int]
    IDENTITY_FIELD_NUMBER: _ClassVar[int]
    HIDDEN_FIELD_NUMBER: _ClassVar[int]
    DEFINITION_FIELD_NUMBER: _ClassVar[int]
    name: str
    observations: Space
    actions: Space
    offline: bool
    max_lanes: int
    masked: bool
    settable_states: int
    restorable: bool
    objective: Objective
    costs: bool
    fast: bool
    identity: str
    hidden: bool
    definition: str
    def __init__(self, name: _Optional[str] = ..., observations: _Optional[_Union[Space, _Mapping]] = ..., actions: _Optional[_Union[Space, _Mapping]] = ..., offline: _Optional[bool] = ..., max_lanes: _Optional[int] = ..., masked: _Optional[bool] = ..., settable_states: _Optional[int] = ..., restorable: _Optional[bool] = ..., objective: _Optional[_Union[Objective, _Mapping]] = ..., costs: _Optional[bool] = ..., fast: _Optional[bool] = ..., identity: _Optional[str] = ..., hidden: _Optional[bool] = ..., definition: _Optional[str] = ...) -> None: ...

class Objective(_message.Message):
    __slots__ = ("discount", "horizon", "average")
    DISCOUNT_FIELD_NUMBER: _ClassVar[int]
    HORIZON_FIELD_NUMBER: _ClassVar[int]
    AVERAGE_FIELD_NUMBER: _ClassVar[int]
    discount: float
    horizon: int
    average: bool
    def __init__(self, discount: _Optional[float] = ..., horizon: _Optional[int] = ..., average: _Optional[bool] = ...) -> None: ...

class Space(_message.Message):
    __slots__ = ("discrete", "tuple", "box", "part_names")
    DISCRETE_FIELD_NUMBER: _ClassVar[int]
    TUPLE_FIELD_NUMBER: _ClassVar[int]
    BOX_FIELD_NUMBER: _ClassVar[int]
    PART_NAMES_FIELD_NUMBER: _ClassVar[int]
    discrete: Discrete
    tuple: Tuple
    box: Box
    part_names: _containers.RepeatedScalarFieldContainer[str]
    def __init__(self, discrete: _Optional[_Union[Discrete, _Mapping]] = ..., tuple: _Optional[_Union[Tuple, _Mapping]] = ..., box: _Optional[_Union[Box, _Mapping]] = ..., part_names: _Optional[_Iterable[str]] = ...) -> None: ...

class Discrete(_message.Message):
    __slots__ = ("size", "start", "names")
    SIZE_FIELD_NUMBER: _ClassVar[int]
    START_FIELD_NUMBER: _ClassVar[int]
    NAMES_FIELD_NUMBER: _ClassVar[int]
    size: int
    start: int
    names: _containers.RepeatedScalarFieldContainer[str]
    def __init__(self, size: _Optional[int] = ..., start: _Optional[int] = ..., names: _Optional[_Iterable[str]] = ...) -> None: ...

class Tuple(_message.Message):
    __slots__ = ("parts",)
    PARTS_FIELD_NUMBER: _ClassVar[int]
    parts: _containers.RepeatedCompositeFieldContainer[Discrete]
    def __init__(self, parts: _Optional[_Iterable[_Union[Discrete, _Mapping]]] = ...) -> None: ...

class Box(_message.Message):
    __slots__ = ("low", "high")
    LOW_FIELD_NUMBER: _ClassVar[int]
    HIGH_FIELD_NUMBER: _ClassVar[int]
    low: _containers.RepeatedScalarFieldContainer[float]
    high: _containers.RepeatedScalarFieldContainer[float]
    def __init__(self, low: _Optional[_Iterable[float]] = ..., high: _Optional[_Iterable[float]] = ...) -> None: ...

class SessionRequest(_message.Message):
    __slots__ = ("open", "reset", "step", "snapshot", "restore")
    OPEN_FIELD_NUMBER: _ClassVar[int]
    RESET_FIELD_NUMBER: _ClassVar[int]
    STEP_FIELD_NUMBER: _ClassVar[int]
    SNAPSHOT_FIELD_NUMBER: _ClassVar[int]
    RESTORE_FIELD_NUMBER: _ClassVar[int]
    open: Open
    reset: Reset
    step: Step
    snapshot: Snapshot
    restore: Restore
    def __init__(self, open: _Optional[_Union[Open, _Mapping]] = ..., reset: _Optional[_Union[Reset, _Mapping]] = ..., step: _Optional[_Union[Step, _Mapping]] = ..., snapshot: _Optional[_Union[Snapshot, _Mapping]] = ..., restore: _Optional[_Union[Restore, _Mapping]] = ...) -> None: ...

class Open(_message.Message):
    __slots__ = ("seeds",)
    SEEDS_FIELD_NUMBER: _ClassVar[int]
    seeds: _containers.RepeatedScalarFieldContainer[int]
    def __init__(self, seeds: _Optional[_Iterable[int]] = ...) -> None: ...

class Reset(_message.Message):
    __slots__ = ("lanes", "states")
    LANES_FIELD_NUMBER: _ClassVar[int]
    STATES_FIELD_NUMBER: _ClassVar[int]
    lanes: bytes
    states: bytes
    def __init__(self, lanes: _Optional[bytes] = ..., states: _Optional[bytes] = ...) -> None: ...

class Step(_message.Message):
    __slots__ = ("actions",)
    ACTIONS_FIELD_NUMBER: _ClassVar[int]
    actions: bytes
    def __init__(self, actions: _Optional[bytes] = ...) -> None: ...

class Snapshot(_message.Message):
    __slots__ = ()
    def __init__(self) -> None: ...

class Restore(_message.Message):
    __slots__ = ("snapshot",)
    SNAPSHOT_FIELD_NUMBER: _ClassVar[int]
    snapshot: bytes
    def __init__(self, snapshot: _Optional[bytes] = ...) -> None: ...

class SessionReply(_message.Message):
    __slots__ = ("observations", "legal", "rewards", "terminated", "truncated", "snapshot")
    OBSERVATIONS_FIELD_NUMBER: _ClassVar[int]
    LEGAL_FIELD_NUMBER: _ClassVar[int]
    REWARDS_FIELD_NUMBER: _ClassVar[int]
    TERMINATED_FIELD_NUMBER: _ClassVar[int]
    TRUNCATED_FIELD_NUMBER: _ClassVar[int]
    SNAPSHOT_FIELD_NUMBER: _ClassVar[int]
    observations: bytes
    legal: bytes
    rewards: bytes
    terminated: bytes
    truncated: bytes
    snapshot: bytes
    def __init__(self, observations: _Optional[bytes] = ..., legal: _Optional[bytes] = ..., rewards: _Optional[bytes] = ..., terminated: _Optional[bytes] = ..., truncated: _Optional[bytes] = ..., snapshot: _Optional[bytes] = ...) -> None: ...
