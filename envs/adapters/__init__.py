"""Environments written for other interfaces: Gymnasium, and simulators that own their loop."""
