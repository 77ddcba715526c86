"""Games against an opponent that is fixed or learns."""

import itertools
from collections.abc import Sequence
from typing import Any, Literal

import numpy as np

from bellmesh.core.arrays import Floats
from bellmesh.core.errors import InputError, unknown
from bellmesh.core.spaces import Discrete
from bellmesh.envs.models.games import Game
from bellmesh.envs.models.mdp import MDP

_MATRICES = {
    "rock-paper-scissors": ("rock paper scissors", [[0, -1, 1], [1, 0, -1], [-1, 1, 0]]),
    "matching-pennies": ("heads tails", [[1, -1], [-1, 1]]),
    "prisoners-dilemma": ("cooperate defect", [[3, 0], [5, 1]]),
    "coordination": ("left right", [[2, 0], [0, 1]]),
}
_MOVES = {"north": (-1, 0), "south": (1, 0), "east": (0, 1), "west": (0, -1), "stand": (0, 0)}
_ROWS, _COLUMNS, _GOAL_ROWS = 4, 5, (1, 2)

_Cell = tuple[int, int]
_Position = tuple[_Cell, _Cell, int]
"""The learner's cell, the opponent's cell, and which of them has the ball."""


def matrix_game(
    game: str = "rock-paper-scissors", payoff: Any = None, other_payoff: Any = None, opponent: Any = "biased"
) -> Game:
    """A repeated game. `opponent` is biased, uniform, tit-for-tat, q-learning, or its actions' probabilities.

    The state is the learner's last action. A `payoff` matrix of your own has a row for each of your actions.
    """
    if game not in _MATRICES:
        raise unknown("game", game, _MATRICES)
    try:
        own = np.array(_MATRICES[game][1] if payoff is None else payoff, float)
        usual = own.T if payoff is None and game in ("prisoners-dilemma", "coordination") else -own
        (rows, columns), theirs = (
            own.shape,
            np.array(usual if other_payoff is None else other_payoff, float).reshape(own.shape),
        )
    except ValueError, TypeError:
        raise InputError("A payoff is a matrix of numbers, such as [[3,0],[5,1]], and both have one shape.") from None
    actions, others = (
        Discrete(size, names=_MATRICES[game][0].split() if payoff is None else None) for size in own.shape
    )
    chances: dict[str, Floats] = {
        "biased": (np.eye(columns)[0] + 1) / (columns + 1),
        "tit-for-tat": np.eye(columns)[[*(np.arange(rows) % columns), 0]],
    }
    state, joint = np.indices((rows + 1, rows * columns))
    names = [*actions.labels(), "nothing"]
    rules = MDP.from_transitions(
        state, joint, joint // columns, 1.0, own.ravel(), states=names, name="matrix-game", start=rows
    )
    return Game(rules, actions, others, _policy(opponent, columns, chances), np.tile(theirs.ravel(), rows + 1))


def soccer(opponent: Literal["uniform", "chaser", "q-learning"] = "chaser") -> Game:
    """Littman's soccer on a 4 x 5 grid: carry the ball out of the east side for +1, or concede for -1."""
    cells = list(itertools.product(range(_ROWS), range(_COLUMNS)))
    states: list[_Position] = [(a, b, ball) for a, b in itertools.permutations(cells, 2) for ball in (0, 1)]
    index, moves = {state: i for i, state in enumerate(states)}, list(_MOVES.values())
    rows = [
        (i, joint, index[after], goal)
        for i, state in enumerate(states)
        for joint, both in enumerate(itertools.product(moves, moves))
        for first in (0, 1)
        for after, goal in [_play(state, both, first)]
    ]
    state, joint, after, goal = np.array(rows).T
    start = np.zeros(len(states))
    start[[index[(2, 1), (1, 3), ball] for ball in (0, 1)]] = 0.5
    names = [f"{'*' * (ball == 0)}{a} {'*' * ball}{b}".replace(", ", ",") for a, b, ball in states]
    rules = MDP.from_transitions(
        state,
        joint,
        after,
        0.5,
        goal,
        terminal=goal != 0,
        states=names,
        name="soccer",
        start=start,
        discount=0.9,
        step_limit=100,
    )
    chaser = 0.04 + 0.8 * np.eye(len(moves))[[_chase(*state) for state in states]]
    actions = Discrete(len(moves), names=tuple(_MOVES))
    return Game(rules, actions, actions, _policy(opponent, len(moves), {"chaser": chaser}))


def _policy(opponent: str | Floats, actions: int, own: dict[str, Floats]) -> Floats | None:
    """The opponent's probabilities, from its name or as given. They are None for an opponent that learns."""
    named = {"uniform": np.full(actions, 1 / actions), "q-learning": None, **own}
    if isinstance(opponent, str) and opponent not in named:
        raise unknown("opponent", opponent, named)
    return named[opponent] if isinstance(opponent, str) else opponent


def _play(state: _Position, moves: Sequence[_Cell], first: int) -> tuple[_Position, int]:
    """The position after both players move, and the learner's reward.

    The players move in turn. One that runs into the other stays put, and the other has the ball.
    """
    places, ball = [state[0], state[1]], state[2]
    for player in (first, 1 - first):
        row, column = places[player][0] + moves[player][0], places[player][1] + moves[player][1]
        if ball == player and row in _GOAL_ROWS and column in (-1, _COLUMNS):
            return state, 1 if column == _COLUMNS else -1
        if (row, column) == places[1 - player]:
            ball = 1 - player
        elif 0 <= row < _ROWS and 0 <= column < _COLUMNS:
            places[player] = row, column
    return (places[0], places[1], ball), 0


def _chase(learner: _Cell, own: _Cell, ball: int) -> int:
    """The chaser's move. With the ball it heads for its goal, and otherwise for the cell in the learner's way."""
    aim = (min(max(own[0], 1), 2), -1) if ball else (learner[0], min(learner[1] + 1, _COLUMNS - 1))
    name = "north" if own[0] > aim[0] else "south" if own[0] < aim[0] else "west" if own[1] > aim[1] else "east"
    return list(_MOVES).index("stand" if own == aim else name)
