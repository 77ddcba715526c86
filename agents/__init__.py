"""Planners, learners, policies and the loop that joins a learner to an environment."""
