"""Learners and parts for spaces too large for a table."""
