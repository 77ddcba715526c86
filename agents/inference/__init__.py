"""Learning from logged decisions: a safe improvement on a baseline, and a demonstrator's rewards."""
