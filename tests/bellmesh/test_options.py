"""Each command's options are the same in every interface, and none is accepted and then ignored."""

import inspect
import json
import math
from dataclasses import dataclass
from typing import Annotated

import jedi
import numpy as np
import pytest
import typer

import bellmesh
from bellmesh.cli import COMMANDS
from bellmesh.cli.application import application
from bellmesh.cli.options import Command
from bellmesh.commands.folders import folder_for
from bellmesh.envs.description import MAX_LANES
from bellmesh.options.commands import SolveOptions
from bellmesh.options.declaration import REQUIRED, Option, declared
from bellmesh.options.services import ServeAgentOptions
from bellmesh.server.agent.episodes import Limits
from tests.support.helpers import ROOT, write

OPTIONS = {one.options.command: one.options for one in COMMANDS}
IN_PYTHON = [name for name in OPTIONS if name not in ("list", "launch", "node")]
WITH_JOB_FILES = [one.options.command for one in COMMANDS if one.has_job_file]


def function(command):
    return getattr(bellmesh, command.replace("-", "_"))


def run(*words):
    words = list(map(str, words))
    application(COMMANDS, words)(words, standalone_mode=False)


def keywords_of(command, *words):
    """What a command line would pass to its Python function."""
    seen, words = [], [command, *map(str, words)]
    application([Command(OPTIONS[command], seen.append)], words)(words, standalone_mode=False)
    return seen[0].keywords


@pytest.mark.parametrize("command", IN_PYTHON)
def test_python_and_the_command_line_have_the_same_options(command):
    typed = typer.main.get_command(application(COMMANDS, [command])).commands[command].params
    keywords = set(inspect.signature(function(command)).parameters) - {"on_progress"}
    assert {one.name for one in typed} - {"config", "json"} == keywords
    assert all(one.help for one in typed)


@pytest.mark.parametrize("command", WITH_JOB_FILES)
def test_a_job_file_gives_every_option_as_the_command_line_does(command, tmp_path):
    words, lines = [], []
    for name, one in declared(OPTIONS[command]).items():
        if one.option.python_only:
            continue
        value = {(int,): 3, (float,): 0.25, (bool,): True}.get(one.kinds, f"some {name}")
        lines.append(f"{name.rstrip('_')}{'.key' * one.is_table} = {json.dumps(value)}")
        typed = [] if value is True else [f"key={value}" if one.is_table else value]
        words += typed if one.option.argument else [one.flag, *typed]
    keywords = keywords_of(command, *words)
    assert keywords == keywords_of(command, "--config", write(tmp_path / "job.toml", "\n".join(lines)))
    assert set(keywords) == set(inspect.signature(function(command)).parameters) - {"on_progress"}


def test_the_three_interfaces_make_the_same_run(tmp_path):
    bellmesh.train("grid4x3", "adp", steps=2e3, seed=np.int64(4), discount=0.9, out=tmp_path / "python")
    run(*"train grid4x3 --agent adp --steps 2,000 --seed 4 --discount 0.9 --out".split(), tmp_path / "typed")  # noqa: SIM905
    job = write(tmp_path / "job.toml", 'env = "grid4x3"\nagent = "adp"\nsteps = 2e3\nseed = 4\ndiscount = 0.9')
    run("train", "--config", job, "--out", tmp_path / "job")
    for name in ("run.json", "values.csv"):
        assert len({(tmp_path / way / name).read_text() for way in ("python", "typed", "job")}) == 1


def test_editors_and_help_show_the_signature():
    given = inspect.signature(bellmesh.evaluate).parameters
    assert [name for name, one in given.items() if one.kind is not one.KEYWORD_ONLY] == ["env", "policy"]
    assert given["seed"].default == 0 and given["seed"].annotation is int
    (shown,) = jedi.Script("import bellmesh\nbellmesh.evaluate(", project=jedi.Project(ROOT)).get_signatures()
    names = [one.name for one in shown.params]
    assert names[:2] == ["env", "policy"] and set(names) == set(given)


def test_the_limits_of_a_served_agent_are_those_of_its_service():
    known = declared(ServeAgentOptions)
    assert {name: known[name].default for name in vars(Limits())} == vars(Limits())
    assert known["max_episodes"].option.high == MAX_LANES


@pytest.mark.parametrize(
    ("keywords", "message"),
    [
        ({"seed": "a"}, "seed must be a whole number at least 0, not 'a'"),
        ({"seed": True}, "seed must be a whole number"),
        ({"seed": None}, "seed must be a whole number"),
        ({"workers": 2.5}, "workers must be a whole number from 1 to 4,096, not 2.5"),
        ({"average": "no"}, "average must be True or False, not 'no'"),
        ({"deadline": math.nan}, "deadline must be a number above 0, not nan"),
        ({"out": 3}, "out must be a path or text"),
        ({"env_options": ["slip=0"]}, "env_options must be a dict"),
        ({"agent_options": {1: 2}}, "keys of agent_options must be text"),
        ({"on_progress": True}, "on_progress must be a function"),
        ({"wrokers": 2}, "Did you mean 'workers'"),
    ],
)
def test_a_wrong_type_or_name_is_bad_input(keywords, message):
    with pytest.raises(bellmesh.InputError, match=message):
        bellmesh.train("grid4x3", "adp", **keywords)


@pytest.mark.parametrize(("name", "value"), [("seed", "a"), ("workers", 2.5), ("discount", 1.5), ("mode", "onlin")])
def test_the_error_is_the_same_in_every_interface(name, value, tmp_path):
    job, said = write(tmp_path / "job.toml", f"{name} = {json.dumps(value)}"), set()
    for call in (
        lambda: bellmesh.train("grid4x3", "adp", **{name: value}),
        lambda: run("train", "grid4x3", "--agent", "adp", f"--{name}", value),
        lambda: run("train", "grid4x3", "--agent", "adp", "--config", job),
    ):
        with pytest.raises(bellmesh.InputError) as raised:
            call()
        said.add(str(raised.value))
    assert len(said) == 1


RULE = "def rule(state, level=0):\n    return 'up' if level < 9 else 'left'"
LOG = "state,other,action,alt,reward,paid,week,pump\n" + "".join(
    f"{i % 2},{i % 3},{'ab'[i % 5 < 2]},{'ab'[i % 2]},{i % 4},{i % 3},{i},{i // 20}\n" for i in range(40)
)
SHOWN = 'state,other,action,alt\n"(1,1)","(1,2)",up,left\n'
# For each command, a small run; and for each option, other values, with anything that both runs then need.
RUNS = {
    "solve": {"env": "grid4x3", "discount": 0.5},
    "train": {"env": "grid4x3", "agent": "q-learning", "steps": 600, "lanes": 2},
    "evaluate": {"env": "grid4x3", "policy": "uniform", "discount": 0.5, "episodes": 4},
    "compare": {"env": "grid4x3", "agent": "q-learning", "seeds": 2, "steps": 20},
    "fit": {"log": "log.csv", "discount": 0.5},
    "infer-reward": {"env": "grid4x3", "demonstrations": "shown.csv", "chains": 1, "draws": 20, "discount": 0.5},
    "serve-agent": {"agent": "q-learning", "like": "grid4x3", "max_episodes": 2},
}
SPACES = {"like": None, "state": "0:1", "actions": "a,b"}
OTHER = {
    "env": "riverswim",
    "env_options": {"slip": 0},
    "discount": 0.25,
    "seed": 1,
    "trust": True,
    "timeout": 50,
    "workers": 2,
    "backend": "local",
    "agent": "sarsa",
    "agent_options": {"epsilon": 0.125},
    "method": "policy-iteration",
    "tolerance": 0.01,
    "time_limit": 50,
    "steps": 1200,
    "until_gap": 100,
    "lanes": 1,
    "round_steps": 100,
    "env_servers": 2,
    "against": "uniform",
    "episodes": 5,
    "simulate": True,
    "seeds": 3,
    "shard": "0/2",
    "log": "longer.csv",
    "state": "other",
    "action": "alt",
    "reward": "paid",
    "cost": "paid",
    "episode": "pump",
    "order_by": "week",
    "bin": "state=1",
    "case_sensitive": True,
    "least_visits": 2,
    "caution": 2,
    "demonstrations": "twice.csv",
    "rationality": 1,
    "prior_sd": 2,
    "chains": 2,
    "draws": 21,
    "like": "riverswim",
    "baseline": "uniform",
    "max_episodes": 3,
    "episode_timeout": 50,
    "reward_wait": 50,
    "listen": "localhost:0",
    "insecure": True,
    "token_file": "token",
}
PAIRS = {
    "average": ({"discount": None}, True),
    "horizon": ({"horizon": 2}, 3),
    "train mode": ({}, "online"),
    "compare mode": ({}, "offline"),
    "deadline": ({"mode": "online"}, 50),
    "policy": ({"agent": "td", "policy": "uniform"}, "optimal"),
    "evaluate policy": ({}, "optimal"),
    "tune": ({"agent": "evolution", "policy": "rule.py:rule", "tune": "level=0:3", "horizon": 2}, "level=0:4"),
    "serve-agent env_options": ({"like": "grid", "env_options": {"size": 3}}, {"size": 4}),
    "serve-agent state": (SPACES, "0:2"),
    "actions": (SPACES, "a,c"),
    "from_": ({}, "trained"),
    "frozen": ({"from_": "trained"}, True),
    "explore_share": ({"baseline": "uniform"}, 0.5),
}
# These need a cluster or certificates, or are the folder itself.
UNTRIED = {"out", "on_progress", "address", "tls_cert", "tls_key"}
# The demonstrations fit only one model.
UNTRIED_IN = {"infer-reward env"}


def _finish(command, keywords):
    result = function(command)(**keywords, out="run")
    if command == "serve-agent":
        result.stop()


@pytest.mark.parametrize("command", RUNS)
def test_just_the_identity_options_make_a_different_run(command, tmp_path, monkeypatch):
    for name, one in declared(OPTIONS[command]).items():
        if name in UNTRIED or f"{command} {name}" in UNTRIED_IN:
            continue
        (here := tmp_path / name).mkdir()
        monkeypatch.chdir(here)
        files = {"log.csv": LOG, "longer.csv": LOG + "0,0,a,a,1,1,40,1\n", "rule.py": RULE, "token": "word"}
        for file, text in (files | {"shown.csv": SHOWN, "twice.csv": SHOWN + SHOWN.partition("\n")[2]}).items():
            write(here / file, text)
        if name in ("from_", "frozen"):
            bellmesh.train(**RUNS["train"], out="trained")
        both, value = PAIRS.get(f"{command} {name}") or PAIRS.get(name) or ({}, OTHER[name])
        if name in ("horizon", "average") and "agent" in RUNS[command]:
            both = both | {"agent": "evolution"}  # It takes every objective.
        if name == "average" and command != "fit":  # The average needs a model that never ends.
            both = both | {"like" if command == "serve-agent" else "env": "riverswim"}
        _finish(command, first := RUNS[command] | both)
        second = first | {name: value} | ({"agent": None} if name == "frozen" else {})
        if one.option.identity:
            with pytest.raises(bellmesh.InputError, match="holds a different run"):
                _finish(command, second)
                pytest.fail(f"{name} did not change the run")
        else:
            _finish(command, second)


def test_an_option_added_later_is_absent_from_an_older_folder_at_its_default(tmp_path):
    @dataclass(frozen=True, kw_only=True, eq=False)
    class Later(SolveOptions):
        depth: Annotated[int, Option("A new option.", identity=True)] = 2

    derived = {"environment_identity": "e", "objective": "o"}
    with folder_for(SolveOptions("grid4x3"), tmp_path, derived) as old:
        old.write_json("result.json", {})
    assert folder_for(Later("grid4x3"), tmp_path, derived).holds_this_run()
    with (
        pytest.raises(bellmesh.InputError, match=r"depth differs \(2 there, 3 here\)"),
        folder_for(Later("grid4x3", depth=3), tmp_path, derived),
    ):
        pass


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("train grid4x3 --agent adp --backend local --address auto", "--address names a Ray cluster"),
        ("train grid4x3 --agent adp --deadline 1", "--deadline is for online runs"),
        ("train grid4x3 --agent adp --mode online --until-gap 1", "--until-gap is for offline runs"),
        ("train grid4x3 --agent td --policy uniform --until-gap 1", "cannot go with --policy"),
        ("train grid4x3 --agent evolution --tune a=0:1", "--tune needs --policy"),
        ("train grid4x3 --agent q-learning -a resolution=5 --out OUT", "-a resolution has no effect on q-learning"),
        ("compare grid4x3 --agent sarsa --agent adp --seeds 2 --steps 9 -a tilings=2,3", "-a tilings has no effect"),
        ("serve-agent --agent sarsa --like grid4x3 -a resolution=5 --out OUT", "-a resolution has no effect on sarsa"),
        ("serve-agent --agent adp --like grid4x3 --frozen --from uniform --out OUT", "--agent would have no effect"),
        ("serve-agent -a tries=2 --like grid4x3 --frozen --from uniform --out OUT", "--agent-option would have no"),
        ("serve-agent --agent adp --like grid4x3 --explore-share 0.5 --out OUT", "needs --baseline"),
        ("serve-agent --agent adp --state 0:1 --actions a,b -e slip=0 --out OUT", "needs --like"),
        ("serve-env grid4x3 --protocol dm-env-rpc --mode online", "--mode has no effect with dm-env-rpc"),
        ("serve-env grid4x3 --tls-key key", "both --tls-cert and --tls-key"),
        ("serve-env grid4x3 --tls-cert cert --tls-key key --token-file token --insecure", "this one has both"),
        ("launch JOB --host 127.0.0.1", "needs --node"),
        ("launch JOB --node true --address auto", "no --address would be joined"),
        ("fit log.csv --bin week=1", "Unknown column of the state in --bin"),
    ],
)
def test_an_option_that_can_have_no_effect_is_refused(line, message, tmp_path):
    paths = {"OUT": tmp_path / "out", "JOB": write(tmp_path / "job.toml", 'env = "grid4x3"\nagent = "adp"')}
    with pytest.raises(bellmesh.InputError, match=message):
        run(*(paths.get(word, word) for word in line.split()))
    assert not paths["OUT"].exists()


@pytest.mark.parametrize("command", RUNS)
def test_an_option_may_always_be_given_its_default(command):
    defaults = {name: one.default for name, one in declared(OPTIONS[command]).items() if one.default is not REQUIRED}
    OPTIONS[command](**defaults | RUNS[command] | {"out": "run"})


def test_an_agents_option_is_accepted_at_its_default_or_if_any_contestant_uses_it():
    usual = bellmesh.catalogue()["agents"]["q-learning"]["options"]["tilings"]
    assert bellmesh.train(**RUNS["train"], agent_options={"tilings": usual}).notes == ()
    swept = {"explore": ["epsilon-greedy", "softmax"], "temperature": 3.0}
    assert len(bellmesh.compare(**RUNS["compare"], agent_options=swept).agents) == 2


def test_a_folder_that_was_made_with_an_idle_option_is_continued_with_a_note(tmp_path):
    first = bellmesh.train(**RUNS["train"], out=tmp_path)
    settings = json.loads((tmp_path / "run.json").read_text())
    del settings["definitions"]  # As in a released folder.
    write(tmp_path / "run.json", json.dumps(settings | {"agent_options": {"resolution": 5}}))
    again = bellmesh.train(**RUNS["train"], agent_options={"resolution": 5}, out=tmp_path)
    assert "-a resolution has no effect" in again.notes[-1]
    np.testing.assert_array_equal(again.values, first.values)
    with pytest.raises(bellmesh.InputError, match="has no effect"):
        bellmesh.train(**RUNS["train"], agent_options={"resolution": 6}, out=tmp_path)


@pytest.mark.parametrize(
    ("command", "keywords", "note"),
    [
        ("evaluate", {"episodes": 9}, "The evaluation is exact, so --episodes was not used. Add --simulate to use it."),
        ("evaluate", {"episodes": 9, "seed": 1}, "--episodes and --seed were not used"),
        ("evaluate", {"timeout": 9}, "--timeout was not used"),
        ("evaluate", {"trust": True}, "--trust was not used"),
        ("train", {"trust": True}, "--trust was not used"),
        ("compare", {"trust": True}, "--trust was not used"),
        ("belief", {"particles": 9, "seed": 1}, "The belief is exact, so --particles and --seed were not used."),
    ],
)
def test_a_harmless_option_that_was_not_used_is_noted(command, keywords, note):
    usual = (RUNS | {"evaluate": {"env": "grid4x3", "policy": "uniform"}, "belief": {"env": "tiger"}})[command]
    assert not any("not used" in one for one in function(command)(**usual).notes)
    assert any(note in one for one in function(command)(**usual, **keywords).notes)


def test_a_simulation_uses_its_episodes_and_seed():
    found = bellmesh.evaluate(**RUNS["evaluate"], seed=1, simulate=True)
    assert found.episodes == 4 and not any("not used" in note for note in found.notes)


def test_a_call_with_no_result_warns_of_what_it_did_not_use(tmp_path, caplog):
    more = {"trust": True, "insecure": True, "discount": 0.5}
    bellmesh.serve_agent(like="grid4x3", from_="uniform", frozen=True, out=tmp_path, **more).stop()
    assert all(f"--{name} was not used" in caplog.text for name in more)
    caplog.clear()
    bellmesh.load_policy("uniform", "grid4x3", trust=True)
    bellmesh.compare(**RUNS["compare"], workers=3)
    assert "--trust was not used" in caplog.text and "only 2 of the 3 --workers" in caplog.text
