"""Loading a user's Python file, noticing edits to it, and deciding whether to trust it."""
