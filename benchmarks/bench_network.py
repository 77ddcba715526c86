"""Learning over gRPC."""

from harness import best, cores, peer, rate, row, served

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


def time_one_lane_and_the_best_batch():
    with cores(1), served("serve-env", "garnet") as (address, _):
        one = max(
            rate(bellmesh.train(f"grpc://{address}", "q-learning", steps=15_000, mode="online")) for _ in range(3)
        )
        echo = best(peer("net", "d_network.py", "grpc"), peer="grpcio echo, sync server, sync client, lock-step")
        row("Q-learning over gRPC, one lane, one core", one, "steps/s", dm_env_rpc(1), "dm_env_rpc", "1.5x")
        row("the same", one, "steps/s", echo, "a bare grpcio echo", "0.75x")
        ours = rate(bellmesh.train(f"grpc://{address}", "q-learning", steps=50_000_000, lanes=32_768))
        theirs = max(dm_env_rpc(batch) or 0 for batch in (1024, 8192, 65_536))
        row("the same, 32,768 lanes", ours, "steps/s", theirs, "dm_env_rpc at its best", "2x, 10M")
