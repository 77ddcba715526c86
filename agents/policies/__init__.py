"""Policies: a class for each kind, their files, and the one loader."""
