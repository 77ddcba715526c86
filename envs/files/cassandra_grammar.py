"""The grammar of Cassandra's `.mdp` and `.pomdp` files."""

import itertools
import math
import re

import numpy as np

from bellmesh.core.arrays import Floats
from bellmesh.core.errors import InputError, unknown
from bellmesh.core.spaces import Discrete
from bellmesh.envs.files.assignments import ANY, Assignments
from bellmesh.envs.tables.building import SUM_TOLERANCE

MAX_PAIRS = 20_000_000
_TOKEN = re.compile(r"[^\s:]+|:")
_NUMBER = re.compile(r"[+-]?(\d+\.?\d*|\.\d+)([eE][+-]?\d+)?", re.ASCII)
_SPACES = ("states", "actions", "observations")
_KEYWORDS = {"discount", "values", *_SPACES, "start", "T", "O", "R", "OO"}


class Parsed:
    """A file's declarations, and its tables T[a, s, s'], O[a, s', o] and R[a, s, s', o]."""

    def __init__(self, name: str, text: str) -> None:
        self.name = name
        self._text = re.sub(r"#[^\r\n]*", "", text)
        self._tokens: list[str] = _TOKEN.findall(self._text)
        self._at = 0
        self.discount: float | None = None
        self.costs = False
        self.spaces: dict[str, Discrete] = {}
        self.tables: dict[str, Assignments] = {}
        self._start: tuple[int, str, list[str]] | None = None
        self._indices: dict[str, dict[str, int]] = {}
        while self._at < len(self._tokens):
            self._statement()
        self._begin_tables()
        for table in self.tables.values():
            table.finish()

    def where(self, token: int) -> str:
        """The file's name and a token's line, to begin a message."""
        match = next(itertools.islice(_TOKEN.finditer(self._text), token, None), None) if token >= 0 else None
        if match is None:
            return self.name if token < 0 else f"{self.name}, at its end"
        return f"{self.name}, line {len(self._text[: match.end()].splitlines())}"

    def start(self) -> Floats:
        """The probability of starting in each state."""
        size = self.spaces["states"].size
        if self._start is None or self._start[2] == ["uniform"]:
            return np.full(size, 1 / size)
        token, how, words = self._start
        if not how and len(words) == size and all(map(_NUMBER.fullmatch, words)):
            vector = np.array(words, float)
            if vector.min() >= 0 and abs(vector.sum() - 1) <= SUM_TOLERANCE:
                return np.asarray(vector / vector.sum())
            if not all(map(str.isdecimal, words)):
                raise self._error(
                    f"the start probabilities sum to {vector.sum():g}; they must be 0 or more and sum to 1", token
                )
        chosen = np.zeros(size, bool)
        for offset, word in enumerate(words):
            index = self._index("states", word, token + offset)
            chosen[slice(None) if index == ANY else index] = True
        chosen ^= how == "exclude"
        if not chosen.any():
            raise self._error("the start has no states", token)
        return chosen / np.count_nonzero(chosen)

    def _statement(self) -> None:
        if not self._is_statement(self._at):
            raise self._error(f"expected a line such as `states:` or `T:`, not {self._tokens[self._at][:40]!r}")
        keyword = self._take()
        how = "" if self._peek() == ":" else self._take()
        self._take()
        if keyword in ("T", "O", "R"):
            return self._entry(keyword)
        token, words = self._at, self._rest()
        if keyword == "OO":
            raise self._error("`OO:` lines are a dialect outside Cassandra's grammar", token - 2)
        if keyword == "start":
            self._start = token, how, words
        elif keyword in _SPACES:
            self._declare(keyword, words, token)
        elif keyword == "values" and words in (["reward"], ["rewards"], ["cost"], ["costs"]):
            self.costs = words[0].startswith("cost")
        elif keyword == "discount" and len(words) == 1 and _NUMBER.fullmatch(words[0]) and 0 <= float(words[0]) <= 1:
            self.discount = float(words[0])
        else:
            wanted = "reward or cost" if keyword == "values" else "one number from 0 to 1"
            raise self._error(f"`{keyword}:` takes {wanted}, not {' '.join(words)[:40]!r}", token - 2)
        return None

    def _declare(self, kind: str, words: list[str], token: int) -> None:
        if kind in self.spaces or self.tables:
            raise self._error(f"`{kind}:` must come once, before the first T, O or R", token - 2)
        counted = len(words) == 1 and words[0].isdecimal()
        size = float(words[0]) if counted else len(words)
        if not 1 <= size <= MAX_PAIRS:
            raise self._error(f"there must be from 1 to {MAX_PAIRS:,} {kind}, not {size:,.0f}", token - 2)
        if not counted and (len(set(words)) < size or {":", "*"} & set(words)):
            raise self._error(f"the names of the {kind} must differ, and cannot be * or :", token)
        self.spaces[kind] = Discrete(int(size), names=None if counted else tuple(words))
        self._indices[kind] = {} if counted else {word: index for index, word in enumerate(words)}

    def _begin_tables(self) -> None:
        if self.tables:
            return
        for kind in _SPACES[:2]:
            if kind not in self.spaces:
                raise self._error(f"`{kind}:` must come first")
        states, actions = self.spaces["states"].size, self.spaces["actions"].size
        if states * actions > MAX_PAIRS:
            raise InputError(
                f"{self.name} has {states * actions:,} pairs of state and action; the limit is {MAX_PAIRS:,}."
            )
        self._axes = {"T": ["actions", "states", "states"], "R": ["actions", "states", "states"]}
        if "observations" in self.spaces:
            self._axes |= {"O": ["actions", "states", "observations"], "R": [*self._axes["R"], "observations"]}
        for letter, axes in self._axes.items():
            self.tables[letter] = Assignments(f"{self.name}: {letter}", [self.spaces[axis].size for axis in axes])

    def _entry(self, letter: str) -> None:
        """Read the rest of a T, O or R statement: a cell, a row or a matrix."""
        self._begin_tables()
        token = self._at - 2
        if letter not in self.tables:
            raise self._error("`O:` needs an `observations:` line before it", token)
        table, axes = self.tables[letter], self._axes[letter]
        cell = [self._index(axes[0], self._take(), self._at - 1)]
        while self._peek() == ":":
            self._take()
            if len(cell) < len(axes):
                cell.append(self._index(axes[len(cell)], self._take(), self._at - 1))
            elif self._peek() == "*" and len(axes) == 3 and letter == "R":  # An MDP's reward with a fourth field.
                self._take()
        shape, word = table.shape[len(cell) :], self._peek()
        if not shape:
            table.assign(cell, self._number(), token)
        elif word == "uniform" and letter != "R":
            self._take()
            table.assign(cell, 1 / shape[-1], token)
        elif word == "identity" and letter != "R" and len(shape) == 2 and shape[0] == shape[1]:
            self._take()
            table.assign_block(cell, [np.arange(shape[0])] * 2, 1.0, token)
        elif word == "reset" and letter == "T" and len(shape) == 1:
            self._take()
            start = self.start()
            table.assign_block(cell, np.nonzero(start), start[start > 0], token)
        else:
            first, block = self._at, self._numbers(math.prod(shape))
            filled = np.flatnonzero(block)
            table.assign_block(cell, np.unravel_index(filled, shape), block[filled], first + filled)

    def _index(self, kind: str, word: str, token: int) -> int:
        if word in self._indices[kind]:
            return self._indices[kind][word]
        if word == "*":
            return ANY
        if word.isdecimal() and len(word) < 12 and int(word) < self.spaces[kind].size:
            return int(word)
        if self._indices[kind]:
            raise self._error(str(unknown(kind[:-1], word[:40], self._indices[kind])).rstrip("."), token)
        raise self._error(
            f"there is no {kind[:-1]} {word[:40]!r}; they go from 0 to {self.spaces[kind].size - 1}", token
        )

    def _number(self) -> float:
        word = self._take()
        if not _NUMBER.fullmatch(word) or not math.isfinite(number := float(word)):
            raise self._error(f"expected a number, not {word[:40]!r}", self._at - 1)
        return number

    def _numbers(self, count: int) -> Floats:
        words = self._tokens[self._at : self._at + count]
        if len(words) < count or not all(map(_NUMBER.fullmatch, set(words))):
            found = next((i for i, word in enumerate(words) if not _NUMBER.fullmatch(word)), len(words))
            raise self._error(f"expected {count:,} numbers, but found {found:,}")
        self._at += count
        return np.array(words, float)

    def _is_statement(self, at: int) -> bool:
        word, *following = self._tokens[at : at + 3]
        qualified = word == "start" and following in (["include", ":"], ["exclude", ":"])
        return qualified or (word in _KEYWORDS and following[:1] == [":"])

    def _rest(self) -> list[str]:
        """Take the tokens up to the next statement."""
        begin = self._at
        while self._at < len(self._tokens) and not self._is_statement(self._at):
            self._at += 1
        return self._tokens[begin : self._at]

    def _peek(self) -> str:
        return self._tokens[self._at] if self._at < len(self._tokens) else ""

    def _take(self) -> str:
        word = self._peek()
        self._at += 1
        return word

    def _error(self, problem: str, token: int | None = None) -> InputError:
        stop = "" if problem.endswith("?") else "."
        return InputError(f"{self.where(self._at if token is None else token)}: {problem}{stop}")
