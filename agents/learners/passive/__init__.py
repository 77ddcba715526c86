"""Learners that estimate the values of a given policy."""
