"""`check`: test an environment against the contract, and say what to fix."""

import contextlib
import time
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

from .core.errors import BellmeshError
from .core.options import in_range
from .core.spaces import Box
from .core.streams import Use, spawn
from .envs.environment import Environment, Session
from .results import plain
from .server.resolve import resolve


@dataclass(frozen=True)
class Finding:
    check: str
    passed: bool
    detail: str


@dataclass(frozen=True)
class Checkup:
    environment: str
    passed: bool
    findings: tuple[Finding, ...]

    def to_json(self) -> dict[str, Any]:
        return plain(self)  # type: ignore[no-any-return]


def check(
    env: Any,
    *,
    env_options: Mapping[str, Any] | None = None,
    steps: int = 500,
    deadline: float | None = None,
    seed: int = 0,
    timeout: float | None = 10.0,
) -> Checkup:
    """Each check takes up to `steps` random actions, so do not point this at a system where they matter."""
    in_range("steps", steps, 1, whole=True)
    in_range("seed", seed, 0, whole=True)
    probe = _Probe(resolve(env, env_options, timeout), steps, seed)
    about, findings = probe.env.description, []
    checks: dict[str, tuple[bool, Callable[[], str]]] = {
        "spaces": (True, probe.spaces),
        "endings": (True, probe.endings),
        "deadlines": (True, lambda: probe.deadlines(deadline)),
        "second reset": (True, probe.second_reset),
        "seeding": (about.mode == "offline", probe.seeding),
        "lanes": (about.mode == "offline" and about.max_lanes > 1, probe.lanes),
        "restore": (about.restorable, probe.restore),
        "setting the state": (about.settable_states > 0, probe.setting),
    }
    for name, (applies, run) in checks.items():
        try:
            findings += [Finding(name, True, run())] if applies else []
        except BellmeshError as error:
            findings.append(Finding(name, False, str(error)))
            if name in ("spaces", "seeding"):  # The later checks rest on these.
                break
    return Checkup(about.name, all(finding.passed for finding in findings), tuple(findings))


class _Probe:
    """Each check returns what it saw, or raises what to fix."""

    def __init__(self, env: Environment, steps: int, seed: int) -> None:
        self.env, self._steps, self._seed = env, steps, seed
        self._trace: list[tuple[Any, ...]] = []
        self._times: list[float] = []

    def spaces(self) -> str:
        with self._open() as session:
            session.step(0)  # Compiles, so that the first step's time is its own.
            self._trace = self._walk(session, self._times)
        return f"{self._steps:,} steps stayed within {self.env.description.observations}, with finite rewards."

    def endings(self) -> str:
        ended, cut_off = (sum(step[i] for step in self._trace) for i in (2, 3))
        hint = "" if ended else " If episodes can end, set `terminated`; a time limit is `truncated`."
        return f"{ended} episodes ended and {cut_off} were cut off.{hint}"

    def deadlines(self, deadline: float | None) -> str:
        seen = f"A step took {1000 * np.median(self._times):.3g} ms, and {1000 * max(self._times):.3g} ms at worst."
        if deadline is not None and max(self._times) > deadline:
            raise BellmeshError(f"{seen} That is over the deadline: answer sooner, or allow more time.")
        return seen

    def second_reset(self) -> str:
        with self._open() as session:
            for steps in (0, 1, 3):
                self._walk(session, steps=steps)
                with session.faults(np.array([steps])):
                    session.reset()
        return "A reset works at once after another, and in the middle of an episode."

    def seeding(self) -> str:
        with self._open() as session:
            self._same(
                self._walk(session),
                "The same seed and actions",
                "Draw all chance from the seed given, not from a global generator or the clock.",
            )
        return "The same seed and actions give the same steps."

    def lanes(self) -> str:
        with self._open(2) as session:
            self._same(self._walk(session), "A second lane's presence", "Give each lane its own state and generator.")
        return "A lane is not affected by another."

    def restore(self) -> str:
        with self._open() as session:
            snapshot = session.snapshot()
        with self._open(seed=1) as session:
            session.restore(snapshot)
            self._same(self._walk(session), "A restored snapshot", "Put every clock and generator in the snapshot.")
        return "A restored session repeats its steps."

    def setting(self) -> str:
        with self._open() as session:
            for state in (0, self.env.description.settable_states - 1):
                with session.faults(np.zeros(1, np.int64)):
                    session.reset(starts=np.array([state]))
                self._walk(session, steps=1)
        return "The first and the last state can be set."

    def _same(self, trace: list[tuple[Any, ...]], what: str, advice: str) -> None:
        for number, (again, first) in enumerate(zip(trace, self._trace, strict=True), 1):
            if again != first:
                raise BellmeshError(f"{what} gave another result at step {number}. {advice}")

    @contextlib.contextmanager
    def _open(self, lanes: int = 1, seed: int = 0) -> Iterator[Session]:
        with contextlib.closing(self.env.open(spawn(self._seed + seed, Use.ENVIRONMENT, lanes))) as session:
            with session.faults(np.zeros(1, np.int64)):
                session.reset()
            yield session

    def _walk(
        self, session: Session, times: list[float] | None = None, steps: int | None = None
    ) -> list[tuple[Any, ...]]:
        """Take random actions, and return what lane 0 saw."""
        batch, actions, ticks = session.batch, self.env.description.actions, np.zeros(1, np.int64)
        generators, trace = [np.random.default_rng([self._seed, lane]) for lane in range(len(batch.reward))], []
        with session.faults(ticks):
            for ticks[0] in range(self._steps if steps is None else steps):
                for lane, rng in enumerate(generators):
                    if isinstance(actions, Box):
                        batch.action[lane] = np.clip(rng.normal(size=actions.low.size), actions.low, actions.high)
                    else:
                        batch.action[lane] = rng.choice(
                            actions.size if batch.legal is None else np.flatnonzero(batch.legal[lane])
                        )
                began = time.perf_counter()
                session.step(len(generators))
                if times is not None:
                    times.append(time.perf_counter() - began)
                trace.append((batch.observation[0].tolist(), batch.reward[0], batch.terminated[0], batch.truncated[0]))
                if len(over := np.flatnonzero(batch.terminated | batch.truncated)):
                    session.reset(over)
        return trace
