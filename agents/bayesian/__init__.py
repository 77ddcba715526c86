"""Learners that keep a posterior, and inference from logs."""
