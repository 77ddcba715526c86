"""How folders of format 1 identified a user's code, so that they can still be continued.

They hold a `fingerprint` of its bytecode. Later folders are compared by their `Definition`s instead.
"""

import inspect

from bellmesh.agents.agent import Agent
from bellmesh.agents.contract import OptionalMethods, Policy, StoredPolicy, TunableRule
from bellmesh.agents.policies.rule import RulePolicy
from bellmesh.agents.policies.table import TablePolicy
from bellmesh.core.jit.fingerprint import fingerprint
from bellmesh.core.jit.kernels import Kernel
from bellmesh.core.user_code.loading import UserCode, target_of
from bellmesh.envs.models.mdp import MDP


class _Defaults:
    """What release 0.1.0 gave a learner that lacked these methods. Its digest covers their names and docstrings."""

    def begin(self, lane: int) -> None:
        """An episode starts in this lane."""

    def has_room(self, steps: int) -> bool:
        """Whether this many more steps can be learned without `grown`."""
        return True

    def grown(self, steps: int) -> object:
        """In Python: this learner with room for `steps` more."""
        return self

    def uncertainty(self, task: object) -> None:
        """In Python: what its posterior says, if it has one."""
        return None  # noqa: RET501


def agent_identity(agent: Agent) -> str:
    """Of a user's learner, and of any function or model among the options."""
    files = [
        one.identity if isinstance(one, MDP) else fingerprint(target_of(one))
        for one in agent.options.values()
        if isinstance(one, MDP | UserCode) or callable(one)
    ]
    return " ".join([agent.name if agent.is_built_in else fingerprint(_as_released(target_of(agent.code))), *files])


def policy_identity(policy: Policy) -> str:
    """Of the policy that a passive learner follows."""
    if isinstance(policy, TablePolicy):
        return fingerprint(policy.table.first, policy.table.action, policy.table.probability)
    if isinstance(policy, RulePolicy):
        return fingerprint(target_of(policy.code), repr(policy.keywords))
    recipe, arrays, _ = policy.stored() or StoredPolicy({"kind": "uniform"}, {})
    return fingerprint(repr(recipe), *arrays.values())


def tuning_identity(tuning: TunableRule) -> str:
    return fingerprint(target_of(tuning.code), repr(tuning.ranges))


def _as_released(cls: type) -> type:
    """A stand-in for a learner's class, with that release's default methods in place of today's."""
    kernels: dict[str, Kernel] = vars(cls)["__kernels__"]
    own = {name: one for name, one in kernels.items() if one.py_func.__module__ != OptionalMethods.__module__}
    given = kernels["pass_over"].targetoptions  # No learner of that release had its own, so this is one of ours.
    added = {
        name: Kernel(method, given)
        for name, method in vars(_Defaults).items()
        if inspect.isfunction(method) and name not in own
    }
    return type(
        cls.__name__,
        (),
        {"__qualname__": cls.__qualname__, "_fields": vars(cls)["_fields"], "__kernels__": own | added},
    )
