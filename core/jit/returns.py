"""What the compiled methods of a user's class must return.

A decorator passes these to `with_defaults`. Each is checked when its method is typed, so it costs nothing in a run.
"""

import re
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass
from types import CodeType

from numba.core import ir, types

from bellmesh.core.jit.kinds import in_words, is_number, is_vector, is_whole, present
from bellmesh.core.jit.places import Place

Exits = list[tuple[int, types.Type]]
"""The line of each of a function's `return` statements, and the type that it returns."""


@dataclass(frozen=True)
class Value:
    """One of the values that a method returns."""

    name: str
    accepts: Callable[[types.Type], bool]
    wanted: str
    """What it must be, to follow the words "it must be"."""


@dataclass(frozen=True)
class Returns:
    """A tuple of these values or, if there is only one, that value alone.

    A method may also have a path that returns None, such as the end of a search that always succeeds.
    """

    values: tuple[Value, ...]
    example: str
    too_many: str = ""
    """Advice for someone who returns more values than these."""

    def complaint(self, kind: types.Type) -> str | None:
        """What is wrong with returning this type and how to mend it, to follow the method's name. None if it fits."""
        kind, count = present(kind), len(self.values)
        returned = f"returns {in_words(kind)}"
        given = tuple(kind.types) if count > 1 and isinstance(kind, types.BaseTuple) else (kind,)
        if len(given) != count or isinstance(kind, types.NoneType):
            advice = f" {self.too_many}" if len(given) > count and self.too_many else ""
            return f"{returned}, but {self.demand}{advice}"
        for value, item in zip(self.values, given, strict=True):
            if value.accepts(item):
                continue
            if count == 1:
                advice = f" {self.too_many}" if isinstance(kind, types.BaseTuple) and self.too_many else ""
                return f"{returned}, but {value.name} must be {value.wanted}.{advice}"
            swapped = (*given[:-2], given[-1], given[-2])
            fits_swapped = all(one.accepts(other) for one, other in zip(self.values, swapped, strict=True))
            order = f" Check the order too: `return {self.example}`." if fits_swapped else ""
            return f"{returned}, so {value.name} is {in_words(item)}. It must be {value.wanted}.{order}"
        return None

    @property
    def demand(self) -> str:
        *others, last = (value.name for value in self.values)
        listed = f"{len(self.values)} values, {', '.join(others)} and {last}" if others else last
        return f"it must return {listed}, as in `return {self.example}`."

    def mistake(self, code: CodeType, exits: Exits) -> str | None:
        """The message for the first `return` that does not fit, if there is one."""
        for line, kind in [one for one in exits if not isinstance(one[1], types.NoneType)] or exits:
            if complaint := self.complaint(kind):
                place = Place.in_code(code, line)
                if isinstance(kind, types.NoneType) and place.text and not re.search(r"\breturn\b", place.text):
                    complaint = f"ends here without a `return`, but {self.demand}"
                return place.message(f"`{code.co_name}` {complaint}")
        return None


def _is_action(kind: types.Type) -> bool:
    return is_whole(kind) or is_vector(kind)


def _is_observation(kind: types.Type) -> bool:
    return is_number(kind) or is_vector(kind)


_ACTION = Value(
    "the action", _is_action, "an integer, such as `int(x)`, or for continuous actions an array or tuple of floats"
)
_OBSERVATION = Value("the observation", _is_observation, "a number, or a tuple or one-dimensional array of numbers")

ACTION_AND_PROBABILITY = Returns((_ACTION, Value("its probability", is_number, "a number")), "action, 1.0")
OBSERVATION = Returns((_OBSERVATION,), "state[0]", "Return it alone: unlike in Gymnasium, there is no `info`.")
OBSERVATION_REWARD_TERMINATED = Returns(
    (_OBSERVATION, Value("the reward", is_number, "a number"), Value("`terminated`", is_whole, "True or False")),
    "observation, reward, terminated",
    "Unlike in Gymnasium, there is no `truncated` or `info`: to cut episodes off, give `Layout` a `step_limit`.",
)
FLAG = Returns((Value("the answer", is_whole, "True or False"),), "True")


def required_of(owner: type, method: str) -> Returns | None:
    """What a class's decorator said that this method must return."""
    stated: Mapping[str, Returns] = vars(owner).get("__returns__", {})
    return stated.get(method)


def exits_among(statements: Iterable[ir.Stmt], typemap: Mapping[str, types.Type]) -> Exits:
    """Numba casts each returned value to the one type that suits them all. These are the types before that cast."""
    casts = (one for one in statements if isinstance(one, ir.Assign) and getattr(one.value, "op", None) == "cast")
    found = [(one.loc.line, typemap[one.value.value.name]) for one in casts if one.value.value.name in typemap]
    return sorted(found, key=lambda one: one[0])


def exits_of(callee: types.Dispatcher, arguments: tuple[types.Type, ...]) -> Exits:
    """The exits of a kernel that has been compiled for these types of argument."""
    typed = callee.dispatcher.overloads[arguments].type_annotation
    return exits_among((one for block in typed.blocks.values() for one in block.body), typed.typemap)
