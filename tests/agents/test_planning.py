import itertools
import tracemalloc
from fractions import Fraction

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import optimize, sparse
from scipy.sparse.linalg import spsolve

import bellmesh
from bellmesh import MDP, InputError, UnboundedError
from bellmesh.agents.planning.planner import plan
from bellmesh.core.objective import Objective
from tests.support.helpers import UTILITIES_4X3

ITERATIVE = ["auto", "value-iteration", "policy-iteration", "modified-policy-iteration"]
LP_ERROR = 2e-8


def table(*rows, **more):
    """A model from rows of state, action, next state, probability, reward and perhaps terminal."""
    return MDP.from_function(
        lambda state: [row[1:] for row in rows if row[0] == state], more.pop("start", rows[0][0]), **more
    )


def random_model(seed, ending=0.0, most=7):
    """Returns the model and dense arrays: the probabilities of going on, the rewards, and what is legal."""
    rng = np.random.default_rng(seed)
    states, actions = rng.integers(1, most), rng.integers(1, 4)
    P = rng.random((states, actions, states + 1)) * (rng.random((states, actions, states + 1)) < rng.random())
    P[..., -1] *= rng.random((states, actions)) < ending
    P[(*np.nonzero(P.sum(axis=2) == 0), rng.integers(states, size=np.count_nonzero(P.sum(axis=2) == 0)))] = 1
    P /= P.sum(axis=2, keepdims=True)
    R = rng.integers(-4, 3, (states, actions)).astype(float) * rng.choice([0.1, 1, 10])
    legal = rng.random((states, actions)) < 0.8
    legal[np.arange(states), rng.integers(actions, size=states)] = True
    s, a, t = np.nonzero(P * legal[..., None])
    model = MDP.from_transitions(s, a, t % states, P[s, a, t], R[s, a], terminal=t == states, actions=int(actions))
    return model, P[..., :-1], R, legal


def linear_program(P, R, legal, discount, lowest=None):
    """The least values that no action improves on."""
    s, a = np.nonzero(legal)
    bounds = [(None, None)] * len(P) if lowest is None else [(low, None) for low in lowest]
    return optimize.linprog(np.ones(len(P)), discount * P[s, a] - np.eye(len(P))[s], -R[s, a], bounds=bounds)


def gains_by_linear_program(P, R, legal):
    """Puterman's multichain program, in the gains and the relative values."""
    s, a = np.nonzero(legal)
    own, step = np.eye(len(P))[s], P[s, a] - np.eye(len(P))[s]
    constraints = np.block([[step, 0 * step], [-own, step]])
    cost = np.append(np.ones(len(P)), np.zeros(len(P)))
    return optimize.linprog(cost, constraints, np.append(0 * s, -R[s, a]), bounds=(None, None)).x[: len(P)]


seeds = st.integers(0, 10**6)


@given(seeds, st.sampled_from([0, 0.5, 0.95, 0.999]), st.sampled_from(ITERATIVE), st.sampled_from([1e-7, 1e-2, 10]))
def test_discounted_values_are_within_their_bound_of_the_linear_program(seed, discount, method, tolerance):
    model, P, R, legal = random_model(seed, ending=seed % 2 / 2, most=30)
    truth = linear_program(P, R, legal, discount).x
    solution = bellmesh.solve(model, discount=discount, method=method, tolerance=tolerance)
    assert np.abs(solution.values - truth).max() <= solution.error_bound + LP_ERROR <= tolerance + LP_ERROR
    followed = np.arange(len(P)), solution.policy
    worth = np.linalg.solve(np.eye(len(P)) - discount * P[followed], R[followed])
    assert (truth - worth).max() <= 2 * solution.error_bound + LP_ERROR


@pytest.mark.parametrize("method", ITERATIVE)
def test_totals_are_within_their_bound_of_the_linear_program_or_named_as_unbounded(method):
    solved = 0
    for seed in range(150):
        model, P, R, legal = random_model(seed, ending=0.7)
        # A state is worth at least 0 if a policy can go on from it for ever at no cost.
        idle = np.ones(len(P), bool)
        for _ in P:
            idle = (legal & (R == 0) & ~(P[..., ~idle] > 0).any(axis=2)).any(axis=1)
        program = linear_program(P, R, legal, 1.0, [0 if free else None for free in idle])
        try:
            solution = bellmesh.solve(model, discount=1, method=method)
        except UnboundedError as error:
            assert not program.success or "cancel" in str(error), seed
            continue
        solved += 1
        assert solution.converged, seed
        assert np.abs(solution.values - program.x).max() <= solution.error_bound + LP_ERROR, seed
        worth = bellmesh.evaluate(model, solution, discount=1)
        assert worth.values == pytest.approx(program.x, abs=4e-6), seed
    assert 50 < solved < 150


@pytest.mark.parametrize("method", [*ITERATIVE, "relative-value-iteration"])
def test_gains_are_within_their_bound_of_the_linear_program_or_named_as_varying(method):
    solved = 0
    for seed in range(150):
        model, P, R, legal = random_model(seed)
        truth = gains_by_linear_program(P, R, legal)
        if np.ptp(truth) > 1e-5:
            with pytest.raises(InputError, match="depends on the start"):
                bellmesh.solve(model, average=True, method=method)
            continue
        solved += 1
        solution = bellmesh.solve(model, average=True, method=method)
        assert abs(solution.gain - truth[0]) <= solution.error_bound + LP_ERROR <= 1e-6 + LP_ERROR, seed
        assert bellmesh.evaluate(model, solution, average=True).value.mean == pytest.approx(truth[0], abs=4e-6), seed
    assert 50 < solved < 150


@given(seeds, st.integers(1, 6), st.sampled_from([0.7, 1.0]))
def test_a_horizon_matches_the_linear_program_over_steps_and_states(seed, horizon, discount):
    model, P, R, legal = random_model(seed, ending=0.3)
    unrolled = np.stack([np.kron(np.eye(horizon, k=1), P[:, a]) for a in range(P.shape[1])], axis=1)
    truth = linear_program(unrolled, np.tile(R, (horizon, 1)), np.tile(legal, (horizon, 1)), discount).x[: len(P)]
    solution = bellmesh.solve(model, horizon=horizon, discount=discount, method="backward-induction")
    assert np.abs(solution.values - truth).max() <= solution.error_bound + LP_ERROR
    assert np.nanmax(solution.q_values, axis=1) == pytest.approx(truth)
    assert bellmesh.evaluate(model, solution, horizon=horizon, discount=discount).values == pytest.approx(truth)


@given(seeds)
def test_a_stochastic_policy_has_the_values_of_its_linear_system(seed):
    model, P, R, legal = random_model(seed)
    policy = legal * np.random.default_rng(seed).integers(1, 4, legal.shape)
    policy = policy / policy.sum(axis=1, keepdims=True)
    chain, paid = np.einsum("sa,sat->st", policy, P), (policy * R).sum(axis=1)
    values = np.linalg.solve(np.eye(len(P)) - 0.9 * chain, paid)
    found = bellmesh.evaluate(model, policy, discount=0.9)
    assert found.values == pytest.approx(values, abs=1e-6)
    assert found.q_values[legal] == pytest.approx((R + 0.9 * P @ values)[legal], abs=1e-6)
    gain = gains_by_linear_program(chain[:, None], paid[:, None], np.ones((len(P), 1), bool)).mean()
    average = bellmesh.evaluate(model, policy, average=True).value
    assert average.low - LP_ERROR <= gain <= average.high + LP_ERROR


@pytest.mark.parametrize("shape", ["grid", "shuffled grid", "clusters"])
def test_slowly_mixing_models_match_a_direct_solution(shape):
    """These go through Gauss-Seidel, sparse LU and BiCGSTAB."""
    rng = np.random.default_rng(0)
    if shape == "clusters":
        state = np.arange(6000)[:, None, None]
        near = state // 2000 * 2000 + rng.integers(2000, size=(6000, 2, 4))
        near[..., 0] = (near[..., 0] + 2000) % 6000
        model = MDP.from_transitions(
            state, [[0], [1]], near, [1e-4, 0.3333, 0.3333, 0.3333], rng.random((6000, 2, 1)) + state // 2000
        )
    else:
        grid = bellmesh.make("grid", size=70, slip=0.6)
        name = rng.permutation(4900) if "shuffled" in shape else np.arange(4900)
        pair = np.repeat(np.arange(4 * 4900), np.diff(grid.first_outcome))
        model = MDP.from_transitions(
            name[pair // 4], pair % 4, name[grid.next_state], grid.probability, grid.reward[pair]
        )
    P = sparse.csr_array((model.probability, model.next_state, model.first_outcome), copy=True)
    for method in ("auto", "policy-iteration"):
        solution = bellmesh.solve(model, discount=0.9995, method=method)
        rows = model.first_pair[:-1] + solution.policy
        if shape == "clusters":  # A direct solution would be slow, but a small residual is proof too.
            values, slack = solution.values, 2e-9
        else:
            values, slack = spsolve(sparse.eye_array(len(rows)).tocsr() - 0.9995 * P[rows], model.reward[rows]), 2e-6
        best = (model.reward + 0.9995 * (P @ values)).reshape(len(rows), -1).max(axis=1)
        assert solution.converged
        assert np.abs(best - values).max() < slack
        assert solution.values == pytest.approx(values, abs=3e-6)
    assert bellmesh.solve(model, average=True).converged


def test_the_bound_holds_in_exact_arithmetic_when_values_dwarf_the_tolerance():
    model = table(("A", "go", "B", 1, 12345.678), ("B", "go", "A", 1, 0))
    solution = bellmesh.solve(model, discount=0.99999, tolerance=1e-6)
    truth = Fraction(12345.678) / (1 - Fraction(0.99999) ** 2)
    assert abs(Fraction(solution.values[0]) - truth) <= solution.error_bound < 1e-5
    assert not bellmesh.solve(model, discount=0.99999, tolerance=1e-12).converged
    assert bellmesh.solve(model, discount=0.99999).converged


@pytest.mark.parametrize("method", ITERATIVE)
def test_small_cases_that_are_easy_to_get_wrong(method):
    def solve(*rows, costs=False, **objective):
        return bellmesh.solve(table(*rows, costs=costs), method=method, **objective)

    mixing = [(state, "go", to, 0.5, state == "A") for state, to in itertools.product("AB", "AB")]
    assert solve(*mixing, discount=0.99).values == pytest.approx([50.5, 49.5], abs=1e-6)
    alternating = ("A", "go", "B", 1, 1), ("B", "go", "A", 1, 0)
    assert solve(*alternating, discount=0.999).values == pytest.approx([500.2501, 499.7499], abs=5e-5)
    short = solve(*alternating, discount=0.999, time_limit=0)
    assert not short.converged
    assert abs(short.values[0] - 500.2501) <= short.error_bound
    waiting = solve(("A", "wait", "A", 1, -1), ("A", "go", None, 1, -5, True), discount=1).to_json()
    assert (waiting["policy"], waiting["values"]) == ({"A": "go"}, {"A": pytest.approx(-5, abs=1e-6)})
    periodic = ("A", "stay", "A", 1, 1), ("A", "go", "B", 1, 0), ("B", "go", "A", 1, 3)
    for costs, action, gain in ((False, "go", 1.5), (True, "stay", 1)):
        found = solve(*periodic, costs=costs, average=True).to_json()
        assert (found["policy"]["A"], found["gain"]) == (action, pytest.approx(gain, abs=1e-6))
    assert bellmesh.solve("grid4x3", method=method).values == pytest.approx(UTILITIES_4X3, abs=1.5e-6)


def test_a_total_with_no_finite_value_is_named():
    waiting = table(("A", "wait", "A", 1, -1), ("A", "go", None, 1, -5, True))
    with pytest.raises(UnboundedError, match="never ends"):
        bellmesh.evaluate(waiting, {"A": "wait"}, discount=1)
    with pytest.raises(UnboundedError, match="can gain for ever"):
        bellmesh.solve("grid4x3", env_options={"step_reward": 0.01})
    with pytest.raises(UnboundedError, match="losing for ever"):
        bellmesh.solve("inventory", discount=1)
    with pytest.raises(UnboundedError, match="cancel"):
        bellmesh.solve(
            table(("A", "go", "B", 1, 1), ("B", "go", "A", 1, -1), ("B", "end", None, 1, -9, True)), discount=1
        )
    trap = table(("A", "risk", "B", 1, 9), ("A", "end", None, 1, 1, True), ("B", "rot", "B", 1, -1))
    assert bellmesh.solve(trap, discount=1).to_json()["values"] == {"A": pytest.approx(1), "B": None}


def test_free_waiting_does_not_hide_the_way_out():
    """Every safe action ties in value, and a careless choice among them never reaches the goal."""
    solution = bellmesh.solve("gym:FrozenLake-v1", discount=1)
    assert solution.start_value == pytest.approx(14 / 17, abs=1e-6)
    assert bellmesh.evaluate("gym:FrozenLake-v1", solution, discount=1).value.mean == pytest.approx(14 / 17, abs=3e-6)


def test_a_long_walk_that_rarely_ends_is_solved_to_the_tolerance():
    solution = bellmesh.solve("random-walk", env_options={"states": 50_000}, tolerance=1e-6)
    assert np.abs(solution.values - np.arange(1, 50_001) / 50_001).max() <= solution.error_bound <= 1e-6


def test_long_chains_reach_their_gain():
    # Far from the left bank, the swimmer is in the last state with odds 1 to 0.4 / 0.35 * 7 / 6.
    river = bellmesh.solve("riverswim", env_options={"states": 500}, average=True, tolerance=1e-6)
    queue = bellmesh.solve("queue-admission", env_options={"capacity": 100_000}, average=True, tolerance=1e-6)
    assert (river.converged, queue.converged) == (True, True)
    assert (river.gain, queue.gain) == pytest.approx((3 / 7, 5 * 5 / 6 - 0.125 * 5), abs=1e-6)


def test_a_large_ring_stays_sparse():
    state = np.arange(200_000)
    tracemalloc.start()
    values = bellmesh.solve(MDP.from_transitions(state, 0, (state + 1) % 200_000, 1.0, 1.0), discount=0.9).values
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert np.abs(values - 10).max() <= 1e-6
    assert peak < 200e6


def test_a_method_that_does_not_fit_the_objective_is_refused():
    with pytest.raises(InputError, match="backward-induction cannot solve"):
        bellmesh.solve("garnet", method="backward-induction")
    with pytest.raises(InputError, match="past the limit"):
        bellmesh.solve("garnet", horizon=10**9)


def test_a_gain_that_cannot_be_refined_says_so_and_keeps_a_true_bound():
    """Both recurrent classes gain exactly 0, but only one has large rewards to round."""
    model = MDP.from_transitions([0, 1, 2], 0, [1, 0, 2], 1, [1e9, -1e9, 0.0])
    found = plan(model, Objective(1.0, average=True), tolerance=1e-9)
    assert not found.converged and abs(found.start_value) <= found.answer.error_bound < 1e-5
    assert len(found.notes) == 1 and "recurrent classes" in found.notes[0]
    assert plan(model, Objective(1.0, average=True), tolerance=1e-3).notes == ()


def test_equations_that_are_singular_in_floating_point_are_noted():
    """The true total, about -2e310, is past the largest float."""
    model = MDP.from_transitions([0, 1, 1], 0, [1, 0, 0], [1, 1, 1e-310], -1.0, terminal=[False, False, True])
    with np.errstate(all="ignore"):
        found = plan(model, Objective(1.0))
    assert not found.converged and found.answer.error_bound == np.inf
    assert len(found.notes) == 1 and "singular" in found.notes[0]
