"""Solving a POMDP to within proven bounds. `solver` is the way in.

The docstrings write S, A and O for the numbers of hidden states, actions and observations. P(s' | s, a) is the
transition probability and Z(o | a, s') that of an observation. A belief b is a distribution over the states. Kernels
take it sparse, as `states` and `weights`, and the weights need not sum to 1: both bounds scale with their sum.
"""
