import grpc
import pytest

import bellmesh
from bellmesh.server.rpc.connection import Endpoint
from bellmesh.server.rpc.security import Credentials

DEFAULT_SERVERS_LEAST_MS = 300_000  # From gRPC's doc/keepalive.md. A client that pings more often is dropped.


@pytest.fixture
def asked(monkeypatch):
    """The options that each new channel or server was given."""
    found = []

    def watch(name, options_of):
        make = getattr(grpc, name)

        def watched(*args, **keywords):
            found.append(dict(options_of(args, keywords)))
            return make(*args, **keywords)

        monkeypatch.setattr(grpc, name, watched)

    for name in ("insecure_channel", "secure_channel"):
        watch(name, lambda args, _: args[-1])
    watch("server", lambda _, keywords: keywords["options"])
    return found


@pytest.mark.parametrize("tls", [False, True])
def test_a_server_that_the_user_names_is_pinged_as_rarely_as_grpc_demands(asked, tls):
    Endpoint("127.0.0.1:1", tls).channel().close()
    assert asked[0]["grpc.keepalive_time_ms"] == DEFAULT_SERVERS_LEAST_MS


def test_a_jobs_own_servers_and_their_clients_watch_each_other_closely(asked):
    with bellmesh.serve_env("chain") as served:
        Endpoint(served.address, True, Credentials.private(tls=True)).channel().close()
    server, client = asked
    assert server["grpc.http2.min_ping_interval_without_data_ms"] < client["grpc.keepalive_time_ms"]
    for end in asked:  # So a lost peer is noticed before the usual timeout of a minute.
        assert end["grpc.keepalive_time_ms"] + end["grpc.keepalive_timeout_ms"] < 60_000
