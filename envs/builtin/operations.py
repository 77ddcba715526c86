"""Models from operations research."""

import itertools
import math

import numpy as np

from bellmesh.core.arrays import Floats
from bellmesh.core.errors import InputError
from bellmesh.core.options import in_range
from bellmesh.core.spaces import Discrete
from bellmesh.envs.models.mdp import MDP
from bellmesh.envs.tables.building import check_size

_MAX_INVENTORY = 100_000_000


def poisson(mean: float, most: int) -> tuple[Floats, Floats]:
    """For a Poisson count and each k from 0 to `most`, the probability of exactly k, and that of k or more."""
    from scipy import special

    k = np.arange(most + 1)
    return np.exp(special.xlogy(k, mean) - mean - special.gammaln(k + 1)), np.append(1.0, special.pdtrc(k[:-1], mean))


def inventory(
    capacity: int = 20,
    demand: float = 5.0,
    lead_time: int = 0,
    holding_cost: float = 1.0,
    lost_sale_cost: float = 9.0,
    order_cost: float = 10.0,
    unit_cost: float = 0.0,
) -> MDP:
    """How much to order each period, against Poisson demand with lost sales.

    The state is the stock, followed by the orders on their way, soonest first, if `lead_time` is above 1.
    Stock and orders together stay within `capacity`. Holding is paid on what is left after demand.
    """
    in_range("capacity", capacity, 1, 10**6)
    in_range("demand", demand, 0)
    in_range("lead_time", lead_time, 0, 12)
    parts = max(1, lead_time)
    if (size := 2 * math.comb(capacity + parts + 2, parts + 2)) > _MAX_INVENTORY:
        raise InputError(f"inventory would have about {size:,} transitions; the limit is {_MAX_INVENTORY:,}.")
    # Every way to split at most `capacity` into a state and an order, in order.
    bars = np.array(list(itertools.combinations(range(capacity + parts + 1), parts + 1)))
    pairs = np.diff(bars, prepend=-1) - 1
    states, order = pairs[pairs[:, -1] == 0, :-1], pairs[:, -1]
    on_shelf = pairs[:, 0] + (order if lead_time == 0 else 0)
    pair = np.repeat(np.arange(len(pairs)), on_shelf + 1)
    sold = np.arange(len(pair)) - np.repeat(np.cumsum(on_shelf + 1) - on_shelf - 1, on_shelf + 1)
    left = on_shelf[pair] - sold
    exactly, at_least = poisson(demand, capacity)
    probability = np.where(left > 0, exactly[sold], at_least[sold])
    # Selling out stands for every larger demand too, so it carries their mean shortfall.
    shortfall = np.maximum(0, demand * np.append(1.0, at_least[:-1]) - np.arange(capacity + 1) * at_least)
    lost = np.where(left > 0, 0, shortfall[sold] / np.where(probability > 1e-200, probability, 1.0))
    after = pairs[pair, 1:] * (lead_time > 0)
    after[:, 0] += left
    place = (capacity + 1) ** np.arange(parts)[::-1]
    return MDP.from_transitions(
        *(np.cumsum(order == 0)[pair] - 1, order[pair], np.searchsorted(states @ place, after @ place), probability),
        holding_cost * left + lost_sale_cost * lost + (order_cost * (order > 0) + unit_cost * order)[pair],
        states=len(states) if parts == 1 else [str(tuple(state)) for state in states.tolist()],
        name="inventory",
        costs=True,
        start=0,
    )


def machine_replacement(
    levels: int = 10,
    wear: float = 0.3,
    running_cost: float = 2.0,
    replacement_cost: float = 40.0,
    failure_cost: float = 100.0,
) -> MDP:
    """When to replace a machine that wears by a level with probability `wear` each period.

    Running costs `running_cost` for each level of wear. At the last level it has failed and must be replaced.
    """
    in_range("levels", levels, 2)
    in_range("wear", wear, 0, 1)
    check_size("machine-replacement", levels, 3 * levels)
    level = np.arange(levels)[:, None]
    works = level < levels - 1
    columns = np.broadcast_arrays(
        level,
        [0, 0, 1],
        np.hstack([level, level + 1, 0 * level]),
        [1 - wear, wear, 1],
        np.hstack([running_cost * level, running_cost * level, replacement_cost + failure_cost * ~works]),
    )
    state, action, next_state, probability, cost = (column[works | (columns[1] == 1)] for column in columns)
    return MDP.from_transitions(
        state,
        action,
        next_state,
        probability,
        cost,
        actions=["keep", "replace"],
        name="machine-replacement",
        costs=True,
        start=0,
    )


def queue_admission(
    capacity: int = 20, arrival: float = 0.5, service: float = 0.5, fee: float = 10.0, holding_cost: float = 0.25
) -> MDP:
    """Whether to admit the next customer, who pays `fee`, to a queue in which each costs `holding_cost` a step.

    A step is an arrival or a completed service, with odds `arrival` to `service`.
    """
    in_range("capacity", capacity, 1)
    in_range("arrival", arrival, 1e-12)
    in_range("service", service, 1e-12)
    check_size("queue-admission", capacity, 4 * capacity)
    length, admit, arrives = np.indices((capacity + 1, 2, 2)).reshape(3, -1)[:, :-2]
    return MDP.from_transitions(
        *(length, admit, np.where(arrives, length + admit, np.maximum(length - 1, 0))),
        np.where(arrives, arrival, service) / (arrival + service),
        fee * admit * arrives - holding_cost * length,
        actions=["reject", "admit"],
        name="queue-admission",
        start=0,
    )


def car_rental(cars: int = 20, max_move: int = 5, rent: float = 10.0, move_cost: float = 2.0) -> MDP:
    """Sutton and Barto's two car-rental sites. An action moves cars overnight from the first to the second."""
    from scipy import sparse

    in_range("cars", cars, 1, 50)
    in_range("max_move", max_move, 0, cars)
    (first_day, first_rentals), (second_day, second_rentals) = _rental_site(cars, 3, 3), _rental_site(cars, 4, 2)
    first, second, move = np.indices((cars + 1, cars + 1, 2 * max_move + 1)).reshape(3, -1)
    move -= max_move
    legal = (move <= first) & (-move <= second)
    first, second = np.clip(first - move, 0, cars), np.clip(second + move, 0, cars)
    reward = np.where(legal, rent * (first_rentals[first] + second_rentals[second]) - move_cost * np.abs(move), -np.inf)
    return MDP.from_arrays(
        sparse.kron(sparse.coo_array(first_day), second_day, format="csr")[first * (cars + 1) + second],
        reward.reshape((cars + 1) ** 2, -1),
        states=[str(state) for state in itertools.product(range(cars + 1), repeat=2)],
        actions=Discrete(2 * max_move + 1, -max_move),
        name="car-rental",
        discount=0.9,
    )


def _rental_site(cars: int, requests: float, returns: float) -> tuple[Floats, Floats]:
    """For each count of cars at a site in the morning, the distribution of the evening's, and the mean rentals."""
    before, after = np.indices((cars + 1, cars + 1))
    exactly, at_least = poisson(requests, cars)
    rented = np.tril(np.where(after > 0, exactly[before - after], at_least[before]))
    exactly, at_least = poisson(returns, cars)
    returned = np.triu(np.where(after < cars, exactly[after - before], at_least[cars - before]))
    return rented @ returned, (rented * (before - after)).sum(axis=1)
