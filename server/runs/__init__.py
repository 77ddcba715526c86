"""A training run: its job, workers, coordinator and folder."""
