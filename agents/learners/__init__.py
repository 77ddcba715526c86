"""The built-in learners, by family. `agents/registry.py` gives each its name."""
