"""Environments: sparse models, compiled simulators and Gymnasium."""
