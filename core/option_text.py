"""Reading an option as it was typed: a number, a flag, text, or a list or dict of those.

A shell takes the quotes out of `["x","y"]`, so the items of a list or dict need none.
"""

import ast
import itertools
import re

from bellmesh.core.errors import InputError

MAX_DEPTH = 32
_WORDS = {"true": True, "false": False, "none": None}
_CLOSERS = {"[": "]", "(": ")", "{": "}"}
_QUOTED = r""""(?:[^"\\]|\\.)*"|'(?:[^'\\]|\\.)*'"""


class Typed(str):
    """A value as typed on the command line, which has yet to be read as a number, flag or list."""

    def parsed(self) -> object:
        """Read it as a flag, None, a number, a list or a dict, whichever it looks like, and otherwise as text."""
        if self.lower() in _WORDS:
            return _WORDS[self.lower()]
        self._require_shallow()
        try:
            return ast.literal_eval(self)
        except MemoryError, RecursionError:
            raise self._too_deep() from None
        except ValueError, SyntaxError, TypeError:
            pass
        if self.startswith("[") and self._is_enclosed() and (items := self.items()) is not None:
            return [_inner(item) for item in items]
        if self.startswith("{") and self._is_enclosed() and (entries := self.entries()) is not None:
            try:
                return {_inner(key): _inner(value) for key, value in entries}
            except TypeError:
                raise InputError(f"A key in {self[:80]!r} is itself a list or a dict.") from None
        return str(self)

    def items(self) -> list[Typed] | None:
        """The items of `[a,b]`, `(a,b)`, `{a,b}` or `a,b`. None if its brackets do not match or an item is blank."""
        self._require_shallow()
        items = _split(self[1:-1] if self._is_enclosed() else self, ",")
        if items and not items[-1]:
            items.pop()
        return items if items is not None and all(items) else None

    def entries(self) -> list[tuple[Typed, Typed]] | None:
        """The keys and values of `{a:1,b:2}` or `a:1,b:2`. None if it is not of that form."""
        items = self.items()
        pairs = [_split(item, ":") or [] for item in items or ()]
        if items is None or any(len(pair) < 2 for pair in pairs):
            return None
        return [
            (pair[0], Typed(item.removeprefix(pair[0]).lstrip()[1:].strip()))
            for pair, item in zip(pairs, items, strict=True)
        ]

    def unquoted(self) -> str:
        """Read it as text, without its quotes if it has them."""
        return str(self.parsed() if re.fullmatch(_QUOTED, self) else self)

    def _is_enclosed(self) -> bool:
        """Whether its first bracket closes at its very end."""
        return self[-1:] == _CLOSERS.get(self[:1]) and _split(self[1:-1], ",") is not None

    def _require_shallow(self) -> None:
        steps = (1 if mark in _CLOSERS else -1 for mark in re.findall(r"[][(){}]", self))
        if max(itertools.accumulate(steps), default=0) > MAX_DEPTH:
            raise self._too_deep()

    def _too_deep(self) -> InputError:
        return InputError(f"The value that begins {self[:20]!r} is nested too deeply; the limit is {MAX_DEPTH} levels.")


def _inner(item: Typed) -> object:
    """Read an item of a list or dict, where JSON's `null` and a tuple of unquoted words are understood too."""
    if item.startswith("(") and item.endswith(")") and isinstance(item.parsed(), str) and (items := item.items()):
        return tuple(map(_inner, items))
    return None if item == "null" else item.parsed()


def _split(text: str, separator: str) -> list[Typed] | None:
    """The pieces between the separators that are outside all brackets and quotes. None if brackets do not match."""
    pieces, begin, awaited = [], 0, []
    # A quote counts only where an item begins, so that the apostrophe in `o'clock` is a letter.
    for mark in re.finditer(rf"(?<!\w)(?:{_QUOTED})|[][(){{}}{separator}]", text):
        if mark[0] in _CLOSERS:
            awaited.append(_CLOSERS[mark[0]])
        elif mark[0] in _CLOSERS.values() and (not awaited or awaited.pop() != mark[0]):
            return None
        elif mark[0] == separator and not awaited:
            pieces.append(text[begin : mark.start()])
            begin = mark.end()
    return None if awaited else [Typed(piece.strip()) for piece in (*pieces, text[begin:])]
