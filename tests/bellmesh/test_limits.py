"""Input past a limit is refused, a time limit is kept, and users' text and numbers are shown as they are."""

import itertools
import os
import pty
import subprocess

import numpy as np
import pytest

import bellmesh
from bellmesh.agents.planning import linear
from bellmesh.agents.planning.budget import IterationBudget
from bellmesh.agents.planning.discounted import solve_discounted
from bellmesh.agents.planning.pomdp import initial_bounds
from bellmesh.agents.planning.problem import Problem
from bellmesh.core.objective import Objective
from bellmesh.options.job_file import read_job
from tests.support.helpers import BELLMESH, Caller, cli, write
from tests.support.stored import TIGER

ESCAPE = "\x1b[2J\x9b\x07\u202e"


@pytest.mark.parametrize(
    ("given", "said"),
    [
        ({"workers": 4096, "lanes": 65_536}, "Workers times lanes is 268,435,456"),
        ({"workers": 4096, "agent_options": {"history": 8}}, "4,096 workers would need over"),
    ],
)
def test_more_workers_than_fit_are_refused(given, said):
    with pytest.raises(bellmesh.InputError, match=said):
        bellmesh.train("tiger", "q-learning", **given)


def test_other_numbers_past_a_limit_are_refused(tmp_path):
    for command in (
        lambda: bellmesh.compare("chain", ["adp"], seeds=1, steps=1e18),
        lambda: bellmesh.train("chain", "gp-sarsa", agent_options={"prior_sd": 1e308}),
        lambda: bellmesh.train("chain", "q-learning", agent_options={"optimism": 1e308}),
        lambda: bellmesh.serve_agent(
            "adp", state="0:9", actions="a,b", agent_options={"max_states": 1e12}, out=tmp_path
        ),
    ):
        with pytest.raises(bellmesh.InputError, match=r"must be a .*number from|the limit is"):
            command()


@pytest.mark.parametrize(
    "text",
    [
        "a = " + "[" * 5000 + "]" * 5000,
        "a = " + "{a = " * 5000 + "1" + "}" * 5000,
        "[env_options]\n" + "a." * 100_000 + "a = 1",
        "[" + "a." * 5000 + "a]",
        "[env_options]\n" + "a." * 40 + "a = 1",
        "# " + "x" * 5_000_000,
    ],
    ids=["lists", "tables", "a long key", "a long heading", "a key", "size"],
)
def test_a_job_file_past_a_limit_is_refused(tmp_path, text):
    with pytest.raises(bellmesh.InputError, match="past the limit"):
        read_job(write(tmp_path / "job.toml", text))


def test_a_folders_json_nested_deep_is_damaged(tmp_path):
    write(tmp_path / "run.json", "[" * 100_000)
    with pytest.raises(bellmesh.InputError, match="damaged"):
        bellmesh.report(tmp_path)


def test_the_linear_solvers_look_at_the_clock_and_begin_nothing_that_cannot_stop(monkeypatch):
    """The clock is a count of how often it is read, so that the test does not depend on this machine's speed."""
    model, reads = bellmesh.make("grid", size=60), itertools.count()
    right = bellmesh.solve(model, discount=0.99999).values
    monkeypatch.setattr(linear.Solver, "_factored", None)
    effort = IterationBudget("exact", lambda: 1e-6 * (50 - next(reads)))
    found = solve_discounted(Problem.of(model), 0.99999, 1e-6, effort)
    assert next(reads) < 60 and effort.iterations < 5
    assert np.abs(found.values[:-1] - right).max() <= found.error_bound


@pytest.mark.parametrize("horizon", [None, 40])
def test_a_pomdps_first_bounds_are_true_with_no_time_at_all(tmp_path, monkeypatch, horizon):
    monkeypatch.setattr("bellmesh.agents.planning.pomdp.solver._LEAST_SECONDS", 0.0)
    tiger = bellmesh.make(write(tmp_path / "tiger.pomdp", TIGER))
    assert initial_bounds.blind(tiger, Objective(0.75), 0.0)[1].tolist() == [0]
    found = bellmesh.solve(tiger, horizon=horizon, time_limit=0)
    assert found.lower <= 1.9334 <= found.upper < np.inf and not found.converged
    found = bellmesh.solve(tiger, horizon=horizon or 3, discount=1, time_limit=0)
    right = bellmesh.solve(tiger, horizon=horizon or 3, discount=1, time_limit=0.3)
    assert -np.inf < found.lower <= right.upper and right.lower <= found.upper < np.inf


def test_no_name_reaches_a_terminal_as_a_command(tmp_path):
    rows = "state,action,next_state,probability,cost,terminal,start_probability\na,go,,1,1,yes,1\n"
    rows += f"b{ESCAPE}c,go,b{ESCAPE}c,1,1,no,0"
    model = write(tmp_path / f"m{ESCAPE}.csv", rows)
    log = write(tmp_path / "log.csv", f"state,action,x{ESCAPE}\na,go,oops\n")
    for command in (
        ("solve", model, "--discount", 1),
        ("evaluate", model, "--policy", tmp_path / ESCAPE),
        ("fit", log, "--cost", f"x{ESCAPE}"),
    ):
        done = cli(*command)
        assert "\\x1b[2J" in done.stdout + done.stderr
        assert not set(done.stdout + done.stderr) & set("\x1b\x9b\x07\u202e")


def test_nor_does_a_callers_name_for_an_episode(tmp_path):
    with bellmesh.serve_agent("q-learning", state="0:1", actions="0:1", out=tmp_path) as server:
        Caller(server.address)(ESCAPE, 0, [0])
    screen, terminal = pty.openpty()
    subprocess.run([*BELLMESH, "export-log", tmp_path], stdout=terminal, check=True)
    shown = os.read(screen, 4096)
    for end in (screen, terminal):
        os.close(end)
    assert b"\\x1b[2J" in shown and b"\x1b" not in shown
    assert ESCAPE in cli("export-log", tmp_path).stdout


@pytest.fixture
def drawn(monkeypatch):
    """The axes of each picture, as it is saved."""
    from matplotlib.figure import Figure

    found, save = [], Figure.savefig
    monkeypatch.setattr(Figure, "savefig", lambda self, *a, **k: (found.append(self.axes[0]), save(self, *a, **k)))
    return found


def test_a_plot_keeps_every_peak(tmp_path, drawn):
    size, rewards = 4803, np.zeros(4803)
    rewards[[1, 2000, 4801]] = 3834, -50, 7
    bellmesh.solve(bellmesh.MDP.from_transitions(range(size), 0, range(size), 1, rewards), discount=0, out=tmp_path)
    bellmesh.report(tmp_path)
    assert {3834, -50, 7} <= set(drawn[0].lines[0].get_ydata())


def test_a_plot_keeps_a_lone_value_and_the_ends_of_every_band(drawn):
    from bellmesh.reports import figures

    values = np.full(9000, np.nan)
    values[4321], values[:100] = 5, 1
    figures.by_state(values, [], "value", values - 1, np.where(np.arange(9000) == 51, 99, values + 1))
    line = drawn[0].lines[0]
    assert line.get_ydata()[line.get_markevery()].tolist() == [5]
    assert drawn[0].dataLim.y1 == 99


def test_a_job_file_may_not_spell_one_option_in_both_ways(tmp_path):
    with pytest.raises(bellmesh.InputError, match="both round-steps and round_steps"):
        read_job(write(tmp_path / "job.toml", "round_steps = 500\nround-steps = 900\n"))
