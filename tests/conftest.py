import os

import pytest
from hypothesis import HealthCheck, settings

settings.register_profile(
    "seeded", derandomize=True, database=None, deadline=None, max_examples=60, suppress_health_check=list(HealthCheck)
)
settings.load_profile("seeded")

# Should anything try to leave this machine over HTTP, it reaches a closed port on loopback instead.
for name in ("http_proxy", "https_proxy", "HTTP_PROXY", "HTTPS_PROXY"):
    os.environ[name] = "http://127.0.0.1:1"
for name in ("no_proxy", "NO_PROXY", "RAY_ADDRESS", "BELLMESH_TOKEN", "BELLMESH_TOKEN_FILE", "BELLMESH_TLS_CA"):
    os.environ.pop(name, None)


@pytest.fixture(autouse=True, scope="session")
def _own_record_of_trusted_code(tmp_path_factory):
    os.environ["XDG_STATE_HOME"] = str(tmp_path_factory.mktemp("state"))
