"""Today's rule for the pump in maintenance.csv: run it until it breaks."""


def rule(state):
    return "replace" if state == "broken" else "run"
