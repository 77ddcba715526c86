"""The built-in learners, by family. `agents/registry.py` gives each its name.

Their docstrings share this notation. A step is (s, a, r, s'), and gamma is its discount, which is 0 if the episode
ended. alpha is the step size. Shapes are in terms of S states, A actions, L lanes (open episodes) and a horizon H.

Where a learner can take features, "Q(s, a) <- Q(s, a) + alpha (...)" is the update of a table. A function of features
makes the corresponding semi-gradient step, scaled so that the output itself moves by about that much.
"""
