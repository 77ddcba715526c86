"""gRPC services and clients, workers, back ends, the coordinator and run folders."""
