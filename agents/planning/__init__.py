"""Dynamic programming on known models. Each planner returns a proven bound on its error, rounding included.

`planner` is the way in. `discounted`, `total`, `average` and `horizon` each solve one objective and give the argument
for its bound. They share `iteration`, and work on a `Problem`.

The docstrings write S for the number of states, K for that of legal state-action pairs and N for that of outcomes
(nonzero transition probabilities). Rewards are maximised. T is the Bellman operator, and applying it is a *backup*:

    (T v)(s) = max_a [r(s, a) + discount * sum_s' P(s' | s, a) v(s')]

T_pi is the same with the policy pi's action in place of the maximum, and v* is the optimal value function.
"""
