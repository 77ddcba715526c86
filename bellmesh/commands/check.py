"""`check`: test an environment against the contract, and say what to fix."""

import contextlib
import math
import time
from collections.abc import Callable, Iterator
from typing import NamedTuple

import numpy as np

from bellmesh.core.arrays import Ints
from bellmesh.core.errors import BellmeshError, EnvironmentFault, some, summarise
from bellmesh.core.spaces import Box
from bellmesh.core.streams import Use, spawn
from bellmesh.core.user_code.loading import UserCode, is_reference
from bellmesh.envs.adapters.watchdog import Watch, awaiting
from bellmesh.envs.environment import Environment, Session
from bellmesh.envs.validation import BOX_SLACK
from bellmesh.options.commands import CheckOptions
from bellmesh.options.declaration import takes
from bellmesh.results.checkup import Checkup, Finding
from bellmesh.server.resolve import resolve


@takes(CheckOptions)
def check(options: CheckOptions) -> Checkup:
    """Test an environment against the contract, and say what to fix.

    Each check takes up to `steps` random actions, so do not point this at a system where they matter.
    It ends at the first reset or step that takes longer than `timeout`. A call that hangs in this process cannot be
    stopped, and is left behind in its thread.
    """
    env, timeout = options.env, options.timeout
    is_server = isinstance(env, str) and "://" in env
    if isinstance(env, str) and not is_server and is_reference(env):
        env = UserCode.read(env)  # A file may do what only the main thread can, such as handle a signal.
    probe = _Probe(options.steps, options.seed, options.deadline, timeout or math.inf)

    def work() -> None:
        probe.run(resolve(env, options.env_options, timeout))

    try:
        if timeout is None or is_server:  # A connection has a timeout of its own.
            work()
        else:
            Watch(timeout).run(work)
        findings = probe.findings
    except EnvironmentFault as fault:
        if probe.current is None:
            raise
        findings = [*probe.findings, Finding(probe.current, False, str(fault))]
    return Checkup(probe.env.description.name, all(finding.passed for finding in findings), tuple(findings))


class _Seen(NamedTuple):
    """What one step gave to lane 0."""

    observation: object
    reward: float
    terminated: bool
    truncated: bool


class _Probe:
    """Runs the checks. Each is a method that returns what it saw, or raises an error that says what to fix."""

    env: Environment

    def __init__(self, steps: int, seed: int, deadline: float | None, timeout: float) -> None:
        self._steps, self._seed, self._deadline, self._timeout = steps, seed, deadline, timeout
        self.findings: list[Finding] = []
        self.current: str | None = None
        """The check that is under way."""
        self._trace: list[_Seen] = []
        self._times: list[float] = []
        self._ticks = np.zeros(1, np.int64)
        """The steps that the open session has completed."""
        self._outside: dict[int, float] = {}
        """For each dimension of a box whose bounds were passed, the first such value."""
        self._has_hung = False

    def run(self, env: Environment) -> None:
        self.env, about = env, env.description
        checks: dict[str, tuple[bool, Callable[[], str]]] = {
            "spaces": (True, self.spaces),
            "masks": (about.masked or bool(env.unread_masks), self.masks),
            "endings": (True, self.endings),
            "deadlines": (True, self.deadlines),
            "second reset": (True, self.second_reset),
            "seeding": (about.mode == "offline", self.seeding),
            "lanes": (about.mode == "offline" and about.max_lanes > 1, self.lanes),
            "restore": (about.restorable, self.restore),
            "setting the state": (about.settable_states > 0, self.setting),
        }
        for name, (applies, run) in checks.items():
            self.current = name
            try:
                self.findings += [Finding(name, True, run())] if applies else []
            except BellmeshError as error:
                self.findings.append(Finding(name, False, str(error)))
                if self._has_hung or name in ("spaces", "seeding"):  # The later checks rest on these.
                    break

    def spaces(self) -> str:
        with self._open() as session:
            self._trace = self._walk(session, self._times)
        space = self.env.description.observations
        if not (isinstance(space, Box) and self._outside):
            return f"{self._steps:,} steps stayed within {space}, with finite rewards."
        passed = (
            f"{value:g} in dimension {i} ({space.low[i]:g} to {space.high[i]:g})"
            for i, value in sorted(self._outside.items())
        )
        return (
            f"{self._steps:,} steps gave finite observations and rewards. Some were outside the bounds: "
            f"{some(passed)}. That is allowed, but built-in features take such a value as the nearest bound."
        )

    def masks(self) -> str:
        if self.env.unread_masks:
            raise BellmeshError(
                f"It has {some(self.env.unread_masks)}, which is not read, so any action may be sent. "
                'Give legal actions in `action_masks()` or info["action_mask"].'
            )
        return "Legal actions are given at every step, and only those were sent."

    def endings(self) -> str:
        ended, cut_off = sum(one.terminated for one in self._trace), sum(one.truncated for one in self._trace)
        hint = "" if ended else " If episodes can end, set `terminated`; a time limit is `truncated`."
        return f"{ended} episodes ended and {cut_off} were cut off.{hint}"

    def deadlines(self) -> str:
        seen = f"A step took {1000 * np.median(self._times):.3g} ms, and {1000 * max(self._times):.3g} ms at worst."
        if self._deadline is not None and max(self._times) > self._deadline:
            raise BellmeshError(f"{seen} That is over the deadline: answer sooner, or allow more time.")
        return seen

    def second_reset(self) -> str:
        with self._open() as session:
            for steps in (0, 1, 3):
                self._walk(session, steps=steps)
                self._reset(session)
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
        with self._open() as session, session.faults(self._ticks):
            snapshot = session.snapshot()
        with self._open(seed=1) as session:
            with session.faults(self._ticks):
                session.restore(snapshot)
            self._same(self._walk(session), "A restored snapshot", "Put every clock and generator in the snapshot.")
        return "A restored session repeats its steps."

    def setting(self) -> str:
        with self._open() as session:
            for state in (0, self.env.description.settable_states - 1):
                self._reset(session, starts=np.array([state]))
                self._walk(session, steps=1)
        return "The first and the last state can be set."

    def _same(self, trace: list[_Seen], what: str, advice: str) -> None:
        """Raise unless `trace` repeats the first walk."""
        for number, (again, first) in enumerate(zip(trace, self._trace, strict=True), 1):
            if again != first:
                raise BellmeshError(f"{what} gave another result at step {number}. {advice}")

    @contextlib.contextmanager
    def _open(self, lanes: int = 1, seed: int = 0) -> Iterator[Session]:
        with self._outside_episodes("opened"):
            session = self.env.open(spawn(self._seed + seed, Use.ENVIRONMENT, lanes))
        try:
            self._ticks[0] = 0
            with session.faults(self._ticks):  # Compile first, so that each call's time is its own.
                session.reset(np.zeros(0, np.int64))
                session.step(0)
            self._reset(session)
            yield session
        finally:
            name = self.env.description.name
            with self._outside_episodes("closed"), awaiting(lambda: f"While it was being closed, {name}"):
                session.close()

    @contextlib.contextmanager
    def _outside_episodes(self, being: str) -> Iterator[None]:
        try:
            yield
        except BellmeshError:
            raise
        except Exception as error:
            name = self.env.description.name
            raise EnvironmentFault(f"While it was being {being}, {name} raised {summarise(error)}") from error

    @contextlib.contextmanager
    def _call(self, session: Session) -> Iterator[None]:
        """Watch one reset or step for a fault or a hang, and record an observation that is out of bounds."""
        began, name = time.monotonic(), self.env.description.name
        try:
            with session.faults(self._ticks), awaiting(lambda: f"{session.moment(self._ticks)}, {name}"):
                yield
        except BellmeshError:
            self._has_hung = time.monotonic() - began >= self._timeout
            raise
        if isinstance(space := self.env.description.observations, Box):
            seen = session.batch.observation[0]
            excess = np.abs(seen - np.clip(seen, space.low, space.high))
            for i in np.flatnonzero(excess > BOX_SLACK * np.maximum(1, np.abs(seen))).tolist():
                self._outside.setdefault(i, seen[i])

    def _reset(self, session: Session, lanes: Ints | None = None, starts: Ints | None = None) -> None:
        with self._call(session):
            session.reset(lanes, starts)

    def _walk(self, session: Session, times: list[float] | None = None, steps: int | None = None) -> list[_Seen]:
        """Take random actions, and return what lane 0 saw."""
        batch, actions = session.batch, self.env.description.actions
        generators, trace = [np.random.default_rng([self._seed, lane]) for lane in range(len(batch.reward))], []
        for _ in range(self._steps if steps is None else steps):
            for lane, rng in enumerate(generators):
                batch.action[lane] = actions.sample(rng, None if batch.legal is None else batch.legal[lane])
            with self._call(session):
                began = time.perf_counter()
                session.step(len(generators))
                if times is not None:
                    times.append(time.perf_counter() - began)
            self._ticks[0] += 1
            trace.append(_Seen(batch.observation[0].tolist(), batch.reward[0], batch.terminated[0], batch.truncated[0]))
            if len(over := np.flatnonzero(batch.terminated | batch.truncated)):
                self._reset(session, over)
        return trace
