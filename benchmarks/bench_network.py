"""Learning over gRPC."""

from harness import cores, peer, rate, row, served

import bellmesh

ENV = "gym:FrozenLake8x8-v1"


def dm_env_rpc(batch):
    """Its steps a second, through its adaptor, with this many environments in a message."""
    rows = peer("net", "d_network.py", "dm_env_rpc", env={"BATCH": str(batch if batch > 1 else 0)})
    return batch * rows[0]["per_wall_s"] if rows else None


def time_default_lanes():
    with cores(1), served("serve-env", ENV) as (address, _):
        ours = rate(bellmesh.train(f"grpc://{address}", "q-learning", steps=30_000_000))
        row("Q-learning over gRPC, both ends on one core", ours, "steps/s", dm_env_rpc(1024), "dm_env_rpc, 1,024", "3M")
    for backend in ("local", "ray"):
        run = bellmesh.train(ENV, "q-learning", steps=60_000_000, workers=2, backend=backend, env_servers=1)
        row(f"two workers and one environment server, {backend}, each", rate(run) / 2, "steps/s", target="3M")
