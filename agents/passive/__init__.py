"""Learners that estimate the values of a fixed policy."""
