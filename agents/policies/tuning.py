"""The parameters of a user's rule, as something to search over."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from bellmesh.agents.contract import Code
from bellmesh.agents.policies.rule import RulePolicy
from bellmesh.core.arrays import Floats
from bellmesh.core.errors import InputError, unknown
from bellmesh.core.options import parameters_of
from bellmesh.core.spaces import Space
from bellmesh.core.user_code.loading import UserCode, is_reference, target_of

_NUMBER = r"\s*([+-]?(?:\d+\.?\d*|\.\d+)(?:[eE][+-]?\d+)?)\s*"


@dataclass(frozen=True)
class Tuning:
    """A `TunableRule`: a user's rule, and a range for each of the keyword parameters that a search may set."""

    code: Code
    ranges: dict[str, tuple[float, float]]
    """The lowest and highest value of each parameter. A range between two ints holds only whole numbers."""

    @classmethod
    def of(cls, rule: object, ranges: str | Mapping[str, Sequence[float]]) -> Tuning:
        """Check a rule, given as a function or as FILE.py:name, and its ranges, given as a mapping or as text."""
        code = UserCode.read(rule) if isinstance(rule, str) and is_reference(rule) else rule
        if not (isinstance(code, UserCode) or callable(code)) or not callable(target_of(code)):
            raise InputError("--tune needs --policy FILE.py:function, whose parameters it sets.")
        found = _parsed(ranges) if isinstance(ranges, str) else {name: tuple(ends) for name, ends in ranges.items()}
        parameters = parameters_of(target_of(code))
        for name, ends in found.items():
            if name not in list(parameters)[1:] and not any(p.kind is p.VAR_KEYWORD for p in parameters.values()):
                raise unknown("parameter of the rule:", name, list(parameters)[1:])
            if len(ends) != 2 or not -np.inf < ends[0] < ends[1] < np.inf:
                raise InputError(f"The range of {name} must rise from one number to another, not {ends}.")
        if not found:
            raise InputError("Name a parameter to tune.")
        return cls(code, {name: (low, high) for name, (low, high) in found.items()})

    def parameters(self, point: Floats) -> dict[str, float]:
        """Return the parameters at a point. A coordinate covers its range from -1 to 1, and is reflected beyond."""
        found = {}
        for (name, (low, high)), x in zip(self.ranges.items(), point.tolist(), strict=False):
            fraction = 1 - abs((x + 1) / 2 % 2 - 1)
            is_whole = isinstance(low, int) and isinstance(high, int)
            found[name] = (
                min(high, low + int(fraction * (high - low + 1))) if is_whole else low + fraction * (high - low)
            )
        return found

    def rule(self, point: Floats, observations: Space, actions: Space) -> RulePolicy:
        """Return the rule as a policy, with the parameters at a point."""
        return RulePolicy(observations, actions, self.code, self.parameters(point))


def _parsed(text: str) -> dict[str, tuple[float, ...]]:
    """Parse ranges such as "s=0:50,rate=0.0:1.0". An end with no point or exponent is an int."""
    found = {}
    for item in text.split(","):
        if not (match := re.fullmatch(rf"\s*(\w+)\s*={_NUMBER}:{_NUMBER}", item)) or match[1] in found:
            raise InputError(f"Write --tune as s=0:50,rate=0.0:1.0, with each name once, not {item!r}.")
        found[match[1]] = tuple(
            int(end) if re.fullmatch(r"[+-]?\d+", end) else float(end) for end in match.groups()[1:]
        )
    return found
