"""A SimPy model that owns its loop: should a clinic with two doctors take the next patient?

bellmesh train examples/clinic.py:run --agent adp --steps 50000 --discount 0.95 --out runs/clinic
bellmesh evaluate examples/clinic.py:run --policy runs/clinic --against examples/clinic.py:today --discount 1
"""

import itertools
import random

import simpy

ROOM = 12
observation_space = f"present=0:{ROOM},urgent=0:1"
action_space = ["refer", "admit"]


def today(state):
    """Admit whoever fits."""
    return "admit" if state[0] < ROOM else "refer"


def run(decide, seed, patients: int = 200):
    """A patient brings 10, or 30 if urgent. Each one present costs 3 an hour."""
    rng, clock = random.Random(seed), simpy.Environment()
    doctors = simpy.Resource(clock, capacity=2)
    present, earned, since = 0, 0.0, 0.0

    def account(change):
        nonlocal present, earned, since
        earned -= 3 * present * (clock.now - since)
        present, since = present + change, clock.now

    def visit(hours):
        with doctors.request() as turn:
            yield turn
            yield clock.timeout(hours)
        account(-1)

    def door():
        nonlocal earned
        for number in itertools.count():
            yield clock.timeout(rng.expovariate(3))
            urgent, hours = int(rng.random() < 0.3), rng.expovariate(1)
            account(0)
            legal = action_space if present < ROOM else ["refer"]
            action, earned = decide((present, urgent), reward=earned, legal=legal, truncated=number == patients), 0.0
            if action == "admit":
                earned = 30 if urgent else 10
                account(+1)
                clock.process(visit(hours))

    clock.run(clock.process(door()))
