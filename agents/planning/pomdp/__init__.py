"""Solving a POMDP to within proven bounds."""
