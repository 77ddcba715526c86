"""Learners that solve for linear weights from sums over all the steps."""
