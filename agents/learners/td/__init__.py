"""Temporal-difference control: Q-learning, SARSA and actor-critic."""
