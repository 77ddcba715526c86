"""Compiling with Numba: the `@kernel` decorator, its cache on disk, and small compiled operations."""
