"""Every option of every learner, with several workers, on rewards that are all the same."""

from tests.support.helpers import uncompiled


def test_merging_finds_the_true_values_under_every_option():
    outcomes = uncompiled("option_sweep.py")
    # The truth is 4, and the runs are short. A merge that is wrong is off by far more, or grows without limit.
    allowed = {"values": 0.4, "intervals": 1.6}
    wrong = {
        name: found
        for name, found in outcomes.items()
        if (
            "needs linear features" not in found and "no effect on" not in found
            if isinstance(found, str)
            else any(not found[key] <= allowed[key] for key in found)
        )
    }
    assert wrong == {} and len(outcomes) > 350
