"""Beliefs, bounds and search for problems whose state is hidden."""
