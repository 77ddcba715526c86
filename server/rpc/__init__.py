"""gRPC: the Environment service and its client, and what all our services share."""
