"""Planners for known models. Each returns a proven bound on its error."""
