import numpy as np
import pytest

import bellmesh
from bellmesh import MDP, InputError


def solve(name, objective=None, **options):
    return bellmesh.solve(name, env_options=options, **objective or {})


@pytest.mark.parametrize(
    "edge", [-1.649707, -1.564259, -0.731138, -0.452624, -0.084989, -0.044833, -0.027357, -0.022145]
)
def test_the_4x3_policy_changes_at_the_known_step_rewards(edge):
    policies = [
        solve("grid4x3", {"tolerance": 1e-10}, step_reward=edge + by).policy for by in (-1e-3, -2e-6, 2e-6, 1e-3)
    ]
    assert [(one == other).all() for one, other in zip(policies, policies[1:], strict=False)] == [True, False, True]  # noqa: RUF007


def test_car_rental():
    values = solve("car-rental").to_json()["values"]
    assert [values[s] for s in ("(0, 0)", "(10, 10)", "(20, 20)")] == pytest.approx(
        [421.4141, 574.9483, 636.9896], abs=1e-4
    )


def test_gambler():
    assert solve("gambler").values[[1, 25, 50, 99]] == pytest.approx([0.002066, 0.16, 0.4, 0.964333], abs=2e-6)


def test_cliff_and_random_walk():
    assert solve("cliff").start_value == pytest.approx(-13, abs=1e-6)
    assert solve("random-walk").values == pytest.approx(np.arange(1, 6) / 6, abs=1e-6)


@pytest.mark.parametrize(("lead_time", "penalty", "cost"), [(1, 4, 4.04), (2, 4, 4.40), (1, 9, 5.44), (2, 9, 6.09)])
def test_inventory_has_zipkins_optimal_costs(lead_time, penalty, cost):
    """Zipkin (2008), lost sales with Poisson demand of mean 5 and a holding cost of 1."""
    found = solve(
        "inventory", {"average": True}, lead_time=lead_time, lost_sale_cost=penalty, order_cost=0, capacity=25
    )
    assert found.gain == pytest.approx(cost, abs=0.005)


def test_inventory_with_no_lead_time_or_order_cost_is_a_newsvendor():
    from scipy.stats import poisson

    costs = [poisson(5).expect(lambda d, s=s: np.maximum(s - d, 0) + 9 * np.maximum(d - s, 0)) for s in range(15)]
    found = solve("inventory", {"average": True}, order_cost=0)
    assert (found.gain, found.policy[0]) == (pytest.approx(min(costs), abs=1e-5), np.argmin(costs))


def test_machine_replacement_matches_the_best_renewal_cycle():
    # Replacing at level k takes k / 0.3 periods and one more, and costs 2 j / 0.3 at each level j before it.
    cycles = [(k * (k - 1) / 0.3 + 40) / (k / 0.3 + 1) for k in range(1, 9)]
    assert solve("machine-replacement", {"average": True}).gain == pytest.approx(min(cycles), abs=1e-6)


def test_queue_admission_matches_the_best_threshold():
    # With equal odds, the length is uniform from 0 to the threshold n.
    thresholds = [0.5 * 10 * n / (n + 1) - 0.25 * n / 2 for n in range(21)]
    assert solve("queue-admission", {"average": True}).gain == pytest.approx(max(thresholds), abs=1e-6)


def test_one_cell_blocks_calls_as_erlang_says_whether_listed_or_simulated():
    # Two channels at a load of 1 block 1/5 of the calls, and a third of the steps bring a call.
    cell = {"rows": 1, "columns": 1, "channels": 2}

    def first_free(state):
        return "refuse" if state[0] < 0 or all(state[1:]) else list(state[1:]).index(0)

    assert solve("channel-allocation", {"average": True}, **cell).gain == pytest.approx(0.8 / 3, abs=1e-6)
    simulated = bellmesh.evaluate(
        "channel-allocation", first_free, env_options=cell | {"listed": False}, average=True, episodes=8
    )
    assert simulated.value.mean == pytest.approx(0.8 / 3, abs=0.005)
    assert bellmesh.make("channel-allocation", rows=7, columns=7, channels=70).model is None


def test_exploration_problems_have_their_known_optima():
    assert solve("chain", {"discount": 0.95}).values == pytest.approx(
        [61.3795, 64.8913, 69.5121, 75.5921, 83.5921], abs=1e-4
    )
    assert solve("chain", {"horizon": 1000}).start_value == pytest.approx(3665.83, abs=0.005)
    for policy, total in (({"*": "b"}, 1603.19), ("uniform", 1311.25)):
        assert bellmesh.evaluate("chain", policy, horizon=1000).value.mean == pytest.approx(total, abs=0.005)
    assert solve("double-loop", {"horizon": 1000}).start_value == 400
    assert solve("riverswim", {"horizon": 20}).start_value == pytest.approx(3.397264, abs=1e-6)
    assert solve("riverswim", {"average": True}).gain == pytest.approx(0.428622, abs=2e-6)
    assert solve("deep-sea", size=30).start_value == pytest.approx(0.99, abs=1e-6)
    assert solve("bandit", means=(0.2, 0.7, 0.5)).start_value == pytest.approx(0.7, abs=1e-6)


def test_shuffled_actions_keep_the_values_and_change_the_policy():
    plain, shuffled = (solve("gambler", {"discount": 0.9}, shuffle_actions=flag) for flag in (False, True))
    assert shuffled.values == pytest.approx(plain.values, abs=2e-6)
    assert (shuffled.policy != plain.policy).sum() > 50


def test_any_model_can_start_in_a_named_state():
    assert solve("grid4x3", start="(3,3)").start_value == pytest.approx(0.917808, abs=2e-6)
    with pytest.raises(InputError, match="Unknown start state"):
        solve("grid4x3", start="(9,9)")


def test_a_function_is_explored_from_the_start_with_any_hashable_states():
    def collect(owned):
        for coupon in "abc":
            after = owned | {coupon}
            yield "buy", after, 1 / 3, 1, len(after) == 3

    model = MDP.from_function(collect, frozenset(), costs=True, discount=1)
    assert model.states.size == 8
    assert bellmesh.solve(model).start_value == pytest.approx(1 + 3 / 2 + 3, abs=1e-6)
    assert bellmesh.evaluate(model, lambda owned: owned.isdisjoint("z") and "buy").value.mean == pytest.approx(
        5.5, abs=1e-6
    )
    with pytest.raises(InputError, match="more than 50 states"):
        MDP.from_function(lambda n: [("up", n + 1, 1, 0)], 0, max_states=50)
