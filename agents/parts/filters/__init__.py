"""Filters turn an episode's observations into what a learner takes as its state."""
