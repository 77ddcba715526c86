"""Learners that plan on a model, estimated or given."""
