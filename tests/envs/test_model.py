import pickle

import numpy as np
import pytest
from scipy import sparse, stats

import bellmesh
from bellmesh import MDP, InputError
from bellmesh.core.streams import Use, spawn


def sample(model, state, action, lanes=20_000):
    session = model.open(spawn(0, Use.ENVIRONMENT, lanes))
    session.reset(starts=np.full(lanes, state))
    session.batch.action[:] = action
    session.step(lanes)
    return session.batch


def test_the_simulator_draws_outcomes_with_their_probabilities_rewards_and_endings():
    probability = np.array([0.5, 0.03, 0.2, 0.17, 0.1])
    state, outcome = np.repeat(np.arange(5), 5), np.tile(np.arange(5), 5)
    model = MDP.from_transitions(state, 0, outcome, probability[outcome], 10.0 * outcome, terminal=outcome == 3)
    batch = sample(model, 2, 0)
    assert stats.chisquare(np.bincount(batch.observation), probability * 20_000).pvalue > 0.01
    assert (batch.reward == 10 * batch.observation).all()
    assert (batch.terminated == (batch.observation == 3)).all()
    assert model.reward[0] == pytest.approx(0.3 + 4 + 5.1 + 4)


def test_noise_is_normal_around_the_reward():
    model = MDP.from_transitions([0], [0], [0], [1.0], [3.0], noise=[2.0])
    assert stats.kstest(sample(model, 0, 0).reward, stats.norm(3, 2).cdf).pvalue > 0.01


def test_episodes_start_from_the_start_distribution():
    model = MDP.from_transitions([0, 1, 2], 0, 0, 1.0, 0.0, start=[0.25, 0, 0.75])
    session = model.open(spawn(0, Use.ENVIRONMENT, 20_000))
    session.reset()
    assert np.bincount(session.batch.observation) / 20_000 == pytest.approx([0.25, 0, 0.75], abs=0.01)


def test_dense_and_sparse_arrays_give_the_same_model_and_empty_rows_are_illegal():
    P = np.array([[[0.5, 0.5], [0, 0]], [[1, 0], [0, 1]]])
    R = np.array([[1.0, 0], [2, -np.inf]])
    dense, packed = MDP.from_arrays(P, R), MDP.from_arrays(sparse.coo_array(P.reshape(4, 2)), R)
    assert dense.identity == packed.identity == pickle.loads(pickle.dumps(dense)).identity
    assert (dense.pair_state.tolist(), dense.action.tolist()) == ([0, 1], [0, 0])


@pytest.mark.parametrize(
    ("P", "R", "message"),
    [
        ([[[0.5, 0.4]], [[0, 1]]], [[0], [0]], "state '0', action '0'.*sum to 0.9"),
        ([[[1.5, -0.5]], [[0, 1]]], [[0], [0]], "1.5 is not between 0 and 1"),
        ([[[np.nan, 1]], [[0, 1]]], [[0], [0]], "nan is not between"),
        ([[[0, 1]], [[0, 1]]], [[0], [np.nan]], "state '1'.*not a finite number"),
        ([[[0, 1]], [[0, 0]]], [[0], [0]], r"no actions \('1'\)"),
        ([[[0, 1]], [[0, 1]]], [[0, 0]], "must be"),
        ([[["a"]]], [[0]], "array of numbers"),
        (sparse.csr_array(([1.0], [9], [0, 1]), shape=(1, 1)), [[0]], "not a valid sparse matrix"),
    ],
)
def test_a_bad_model_is_refused_with_its_cause(P, R, message):
    with pytest.raises(InputError, match=message):
        MDP.from_arrays(P, R)


@pytest.mark.parametrize("next_state", [-1, 2, 0.5, np.nan])
def test_a_successor_that_is_not_a_state_is_refused(next_state):
    with pytest.raises(InputError, match="state"):
        MDP.from_transitions([0, 1], 0, [0, next_state], 1.0, 0.0, states=2)


def test_a_map_may_be_typed_or_saved(tmp_path):
    (tmp_path / "map.txt").write_bytes(b"\xef\xbb\xbf. . . +\r\n. # . -\r\nS . . .\r\n\r\n")
    typed, saved = (bellmesh.make("grid", map=source) for source in ("...+/.#.-/S...", str(tmp_path / "map.txt")))
    assert typed.identity == saved.identity == bellmesh.make("grid4x3").identity
    with pytest.raises(InputError, match="Row 2 of the map has 2 cells"):
        bellmesh.make("grid", map="S.+/..")


@pytest.mark.parametrize(("name", "options"), [("grid", {"size": 10**6}), ("garnet", {"states": 10**12})])
def test_a_model_past_the_limits_is_refused_before_it_is_built(name, options):
    with pytest.raises(InputError, match="the limit is"):
        bellmesh.make(name, **options)
