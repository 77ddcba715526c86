"""Learners that keep a posterior over models or values."""
