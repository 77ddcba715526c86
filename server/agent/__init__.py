"""The Agent service: callers own the loop and ask us for actions."""
