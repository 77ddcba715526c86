"""Learners that search a policy's parameters, with no value function."""
