from bellmesh.proto import environment_pb2 as _environment_pb2
from google.protobuf.internal import containers as _containers
from google.protobuf import descriptor as _descriptor
from google.protobuf import message as _message
from collections.abc import Iterable as _Iterable, Mapping as _Mapping
from typing import ClassVar as _ClassVar, Optional as _Optional, Union as _Union

DESCRIPTOR: _descriptor.FileDescriptor

class AgentDescription(_message.Message):
    __slots__ = ("observations", "actions", "decisions", "completed", "skipped", "open_episodes")
    OBSERVATIONS_FIELD_NUMBER: _ClassVar[int]
    ACTIONS_FIELD_NUMBER: _ClassVar[int]
    DECISIONS_FIELD_NUMBER: _ClassVar[int]
    COMPLETED_FIELD_NUMBER: _ClassVar[int]
    SKIPPED_FIELD_NUMBER: _ClassVar[int]
    OPEN_EPISODES_FIELD_NUMBER: _ClassVar[int]
    observations: _environment_pb2.Space
    actions: _environment_pb2.Space
    decisions: int
    completed: int
    skipped: int
    open_episodes: int
    def __init__(self, observations: _Optional[_Union[_environment_pb2.Space, _Mapping]] = ..., actions: _Optional[_Union[_environment_pb2.Space, _Mapping]] = ..., decisions: _Optional[int] = ..., completed: _Optional[int] = ..., skipped: _Optional[int] = ..., open_episodes: _Optional[int] = ...) -> None: ...

class DecideRequest(_message.Message):
    __slots__ = ("steps",)
    STEPS_FIELD_NUMBER: _ClassVar[int]
    steps: _containers.RepeatedCompositeFieldContainer[EpisodeStep]
    def __init__(self, steps: _Optional[_Iterable[_Union[EpisodeStep, _Mapping]]] = ...) -> None: ...

class EpisodeStep(_message.Message):
    __slots__ = ("episode", "number", "observation", "legal", "reward", "taken", "terminated", "truncated", "observation_vector", "taken_vector")
    EPISODE_FIELD_NUMBER: _ClassVar[int]
    NUMBER_FIELD_NUMBER: _ClassVar[int]
    OBSERVATION_FIELD_NUMBER: _ClassVar[int]
    LEGAL_FIELD_NUMBER: _ClassVar[int]
    REWARD_FIELD_NUMBER: _ClassVar[int]
    TAKEN_FIELD_NUMBER: _ClassVar[int]
    TERMINATED_FIELD_NUMBER: _ClassVar[int]
    TRUNCATED_FIELD_NUMBER: _ClassVar[int]
    OBSERVATION_VECTOR_FIELD_NUMBER: _ClassVar[int]
    TAKEN_VECTOR_FIELD_NUMBER: _ClassVar[int]
    episode: str
    number: int
    observation: _containers.RepeatedScalarFieldContainer[int]
    legal: _containers.RepeatedScalarFieldContainer[int]
    reward: float
    taken: int
    terminated: bool
    truncated: bool
    observation_vector: _containers.RepeatedScalarFieldContainer[float]
    taken_vector: _containers.RepeatedScalarFieldContainer[float]
    def __init__(self, episode: _Optional[str] = ..., number: _Optional[int] = ..., observation: _Optional[_Iterable[int]] = ..., legal: _Optional[_Iterable[int]] = ..., reward: _Optional[float] = ..., taken: _Optional[int] = ..., terminated: _Optional[bool] = ..., truncated: _Optional[bool] = ..., observation_vector: _Optional[_Iterable[float]] = ..., taken_vector: _Optional[_Iterable[float]] = ...) -> None: ...

class DecideReply(_message.Message):
    __slots__ = ("decisions",)
    DECISIONS_FIELD_NUMBER: _ClassVar[int]
    decisions: _containers.RepeatedCompositeFieldContainer[Decision]
    def __init__(self, decisions: _Optional[_Iterable[_Union[Decision, _Mapping]]] = ...) -> None: ...

class Decision(_message.Message):
    __slots__ = ("id", "action", "probability", "policy_version", "suggestion", "from_baseline", "status", "error", "action_vector", "suggestion_vector")
    ID_FIELD_NUMBER: _ClassVar[int]
    ACTION_FIELD_NUMBER: _ClassVar[int]
    PROBABILITY_FIELD_NUMBER: _ClassVar[int]
    POLICY_VERSION_FIELD_NUMBER: _ClassVar[int]
    SUGGESTION_FIELD_NUMBER: _ClassVar[int]
    FROM_BASELINE_FIELD_NUMBER: _ClassVar[int]
    STATUS_FIELD_NUMBER: _ClassVar[int]
    ERROR_FIELD_NUMBER: _ClassVar[int]
    ACTION_VECTOR_FIELD_NUMBER: _ClassVar[int]
    SUGGESTION_VECTOR_FIELD_NUMBER: _ClassVar[int]
    id: int
    action: int
    probability: float
    policy_version: int
    suggestion: int
    from_baseline: bool
    status: str
    error: str
    action_vector: _containers.RepeatedScalarFieldContainer[float]
    suggestion_vector: _containers.RepeatedScalarFieldContainer[float]
    def __init__(self, id: _Optional[int] = ..., action: _Optional[int] = ..., probability: _Optional[float] = ..., policy_version: _Optional[int] = ..., suggestion: _Optional[int] = ..., from_baseline: _Optional[bool] = ..., status: _Optional[str] = ..., error: _Optional[str] = ..., action_vector: _Optional[_Iterable[float]] = ..., suggestion_vector: _Optional[_Iterable[float]] = ...) -> None: ...

class RewardRequest(_message.Message):
    __slots__ = ("rewards",)
    REWARDS_FIELD_NUMBER: _ClassVar[int]
    rewards: _containers.RepeatedCompositeFieldContainer[LateReward]
    def __init__(self, rewards: _Optional[_Iterable[_Union[LateReward, _Mapping]]] = ...) -> None: ...

class LateReward(_message.Message):
    __slots__ = ("decision", "reward")
    DECISION_FIELD_NUMBER: _ClassVar[int]
    REWARD_FIELD_NUMBER: _ClassVar[int]
    decision: int
    reward: float
    def __init__(self, decision: _Optional[int] = ..., reward: _Optional[float] = ...) -> None: ...

class RewardReply(_message.Message):
    __slots__ = ("counted",)
    COUNTED_FIELD_NUMBER: _ClassVar[int]
    counted: _containers.RepeatedScalarFieldContainer[bool]
    def __init__(self, counted: _Optional[_Iterable[bool]] = ...) -> None: ...
