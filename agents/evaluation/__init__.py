"""Judging a policy: by simulation, by its regret, or by its gap to the optimum."""
