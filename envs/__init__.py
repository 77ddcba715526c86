"""Environments: the interface in `environment.py`, and the models, simulators and adapters that implement it."""
