"""What the loop, a learner, its parts and a policy promise one another."""
