"""gRPC: the Environment service and its client, dm_env_rpc, and the hosting that all our services share."""
