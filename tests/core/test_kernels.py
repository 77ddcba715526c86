import json
import os
import subprocess
import sys
from typing import NamedTuple

import numba
import numpy as np
import pytest

import bellmesh
from bellmesh.core.jit.intrinsics import write as write_lane
from bellmesh.core.jit.kernels import forget_stale, kernel
from tests.support.helpers import ROOT, cli_json, write

SIMULATOR = """
    from typing import NamedTuple
    import bellmesh
    from pay import PAY

    @bellmesh.simulator
    class Sim(NamedTuple):
        def describe(self):
            return bellmesh.Layout(bellmesh.Discrete(1), bellmesh.Discrete(1))
        def reset(self, state, rng):
            return 0
        def step(self, state, action, rng):
            return 0, {factor} * PAY, True
"""
LEARNER = """
    from typing import NamedTuple
    import numpy as np
    import bellmesh

    @bellmesh.learner
    class Mine(NamedTuple):
        seen: bellmesh.Summed
        @classmethod
        def build(cls, task):
            return cls(np.zeros(task.shape))
        def act(self, lane, state, legal, rng):
            return 0, 1.0
        def learn(self, lane, step, rng):
            self.seen[step.state, step.action] += {factor} * step.reward
        def estimate(self, task):
            return bellmesh.Estimate.greedy(self.seen, self.seen != 0)
"""
COUNTING_RUN = """
import json, bellmesh
from numba.core import event
with event.install_recorder("numba:compile") as compiles:
    run = bellmesh.train("sim.py:Sim", "mine.py:Mine", steps=10)
print(json.dumps([run.values[0], len(compiles.buffer)]))
"""
SCALE = 1.0


def edit(folder, pay, simulator, learner):
    write(folder / "pay.py", f"PAY = {pay}")
    write(folder / "sim.py", SIMULATOR.format(factor=simulator))
    write(folder / "mine.py", LEARNER.format(factor=learner))


def test_an_edit_takes_effect_in_the_same_process(tmp_path):
    for factors in [(1.0, 1, 1), (2.0, 1, 1), (2.0, 3, 1), (2.0, 3, 5), (1.0, 1, 1)]:
        edit(tmp_path, *factors)
        run = bellmesh.train(f"{tmp_path}/sim.py:Sim", f"{tmp_path}/mine.py:Mine", steps=10)
        assert run.values[0] == 10 * np.prod(factors)


def test_a_new_process_compiles_again_only_after_an_edit(tmp_path):
    def run(*factors):
        edit(tmp_path, *factors)
        env = os.environ | {"BELLMESH_CACHE_DIR": str(tmp_path / "cache")}
        return json.loads(subprocess.check_output([sys.executable, "-c", COUNTING_RUN], cwd=tmp_path, env=env))

    assert run(1.0, 1, 1)[0] == 10
    assert run(1.0, 1, 1) == [10, 0]
    assert run(1.0, 3, 1)[0] == 30
    assert run(1.0, 3, 5)[0] == 150
    assert run(2.0, 3, 5)[0] == 300
    for entry in (tmp_path / "cache").iterdir():
        entry.write_bytes(entry.read_bytes()[:-100])
    assert run(1.0, 1, 1)[0] == 10


def test_a_redefined_class_and_a_changed_global_are_seen(monkeypatch):
    @kernel
    def ask(thing):
        return thing.answer()

    def define(answer):
        @kernel
        class Same(NamedTuple):
            x: float

            def answer(self):
                return SCALE * answer * self.x

        return Same(1.0)

    first = define(1)
    assert (ask(first), ask(define(2))) == (1, 2)
    monkeypatch.setitem(globals(), "SCALE", 7.0)
    forget_stale()
    assert ask(first) == 7


def test_kernels_do_not_count_references():
    """`_nrt` is private to Numba. If it stopped working, the loop would silently run several times slower."""

    @kernel
    def first(pair):
        return pair[0][0]

    compiled = numba.njit(**first.targetoptions)(first.py_func)
    assert compiled((np.ones(1), np.ones(1))) == 1
    assert "NRT_" not in next(iter(compiled.inspect_llvm().values()))


def test_a_kernel_that_cannot_compile_says_why_and_where():
    @kernel
    def wrong(x):
        return json.dumps(x)

    with pytest.raises(bellmesh.InputError, match=r"test_kernels.py, line \d+, in wrong:\n.*\n.*`json.dumps`"):
        wrong(1)


@pytest.mark.parametrize(("value", "dtype"), [((2.5, -3, True), float), ((np.int32(4), -3, True), np.int64)])
def test_a_tuple_of_mixed_types_is_written_as_numpy_converts_it(value, dtype):
    @kernel
    def store(array, value):
        write_lane(array, 1, value)

    store(array := np.zeros((2, 3), dtype), value)
    assert array.tolist() == [[0, 0, 0], np.array(value, dtype).tolist()]


@pytest.mark.parametrize("agent", ["q-learning", "adp"])
def test_the_same_code_runs_uncompiled_with_the_same_result(agent):
    plain = cli_json(
        "train", "grid4x3", "--agent", agent, "--steps", 3000, "--workers", 2, env={"NUMBA_DISABLE_JIT": "1"}
    )
    compiled = bellmesh.train("grid4x3", agent, steps=3000, workers=2)
    assert plain["total_reward"] == compiled.total_reward
    assert list(plain["values"].values()) == pytest.approx(compiled.values, abs=1e-9)


def test_a_users_learner_has_one_fingerprint_before_and_after_our_names_load():
    code = f"""if True:
        import bellmesh
        from bellmesh.agents.agent import Agent
        from bellmesh.server.runs.format_1 import agent_identity
        agent = Agent.named("{ROOT}/examples/smooth_q.py:SmoothQ")
        before = agent_identity(agent)
        [getattr(bellmesh, name) for name in dir(bellmesh)]
        print(agent_identity(agent) == before)
    """
    assert subprocess.check_output([sys.executable, "-c", code], text=True).strip() == "True"
