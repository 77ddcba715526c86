"""Learners that update a table from temporal differences."""
