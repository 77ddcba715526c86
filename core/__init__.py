"""Spaces, objectives, errors, random streams and compilation: what every other part builds on."""
