"""Every agent on every kind of environment, in both modes, works or is refused with agents that fit.

It runs as plain Python, which checks every index and spares compiling several hundred loops.
"""

from tests.support.helpers import uncompiled


def test_every_pairing_works_or_is_refused_up_front():
    outcomes = uncompiled("pairings.py")
    # Only a step can show that episodes end, where there is no model.
    expected = "works", "These can: ", "An episode ended"
    assert {name: said for name, said in outcomes.items() if not any(text in said for text in expected)} == {}
    working = [name.split() for name, said in outcomes.items() if said == "works"]
    assert {agent for agent, *_ in working} == {name.split()[0] for name in outcomes}
    assert {env for _, env, _ in working} == {name.split()[1] for name in outcomes}
