"""A reset that fails or hangs is named as a reset."""

import threading

import gymnasium as gym
import pytest

import bellmesh
from bellmesh import EnvironmentFault
from tests.support.helpers import cli, write


@pytest.fixture
def failing():
    """Makes classes whose episodes last three steps, and which hang, until the test ends, or raise in one reset."""
    release = threading.Event()

    def make(how, at):
        class Failing(gym.Env):
            observation_space = action_space = gym.spaces.Discrete(1)
            resets = steps = failures = 0

            def reset(self, *, seed=None, options=None):
                self.resets += 1
                if self.resets == at:
                    Failing.failures += 1
                    if how == "raise":
                        raise RuntimeError("the valve stuck")
                    release.wait(120)
                return 0, {}

            def step(self, action):
                self.steps += 1
                return 0, 0.0, self.steps % 3 == 0, False, {}

        return Failing

    make.release = release.set
    yield make
    release.set()


@pytest.mark.parametrize("protocol", [None, "bellmesh", "dm-env-rpc"])
@pytest.mark.parametrize(("how", "message"), [("hang", "within the timeout of 2 s"), ("raise", "the valve stuck")])
def test_check_names_the_second_reset(failing, protocol, how, message):
    env = failing(how, 2)
    bellmesh.check(failing(how, 0), steps=1)  # So that the server has nothing to compile while it is timed.
    if protocol is None:
        checkup = bellmesh.check(env, timeout=2)
    else:
        with bellmesh.serve_env(env, protocol=protocol) as server:
            checkup = bellmesh.check(f"{protocol.replace('bellmesh', 'grpc')}://{server.address}", timeout=2)
            failing.release()
    (finding,) = checkup.findings
    assert not checkup.passed
    assert finding.detail.startswith("In the second reset, ")
    assert message in finding.detail
    assert "At step" not in finding.detail


def test_check_stops_at_the_first_hang(failing):
    env = failing("hang", 3)
    checkup = bellmesh.check(env, steps=2, timeout=1)
    assert (checkup.findings[-1].check, checkup.passed, env.failures) == ("second reset", False, 1)
    with pytest.raises(EnvironmentFault, match=r"In the first reset, .* timeout of 1 s"):
        bellmesh.check(failing("hang", 1), timeout=1)


def test_the_command_ends_though_the_reset_never_does(tmp_path):
    source = """
        observation_space = action_space = "0:1"
        runs = []

        def run(decide, seed):
            runs.append(seed)
            while len(runs) > 2:
                pass
            decide(0)
    """
    done = cli("check", f"{write(tmp_path / 'spin.py', source)}:run", "--timeout", "1")
    assert done.returncode == 1
    assert "In the second reset" in done.stdout
    assert "Traceback" not in done.stderr


def test_an_error_while_an_own_loop_is_stopped_is_reported(caplog):
    def run(decide, seed):
        try:
            decide(0)
        finally:
            raise OSError("the disk is full")

    bellmesh.make(run, state="0:0", actions="0:0")
    assert "the disk is full" in caplog.text


@pytest.mark.parametrize(("at", "moment"), [(2, "In the second reset"), (4, "In the reset after step 9")])
def test_train_names_a_reset_that_raises(failing, at, moment):
    with pytest.raises(EnvironmentFault, match=f"^{moment}, .*the valve stuck"):
        bellmesh.train(failing("raise", at), "q-learning", steps=100)
