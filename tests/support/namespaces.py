"""Running a command where it can reach nothing but loopback."""

import os
import subprocess
import sys
import tempfile

import pytest


def unshared(kinds, setup):
    """A prefix that runs a command in new namespaces, after a line of shell. Skips the test if that cannot be done."""
    for more in ([], ["--map-root-user"]):
        prefix = ["unshare", *kinds.split(), *more, "sh", "-c", f'{setup} && exec "$@"', "sh"]
        if subprocess.run(["env", *prefix, "true"], capture_output=True).returncode == 0:
            return prefix
    pytest.skip(f"needs `unshare {kinds}`, and in it: {setup}")


def run_isolated(command, folder, setup="true", kinds="", **variables):
    """Run a command in `folder`, with only loopback, and with a home in which Ray's head probes nothing.

    It is the first process of its own process namespace, so all that it starts ends with it.
    """
    prefix = unshared(f"--net --pid --fork --kill-child --mount-proc {kinds}", f"ip link set lo up && {setup}")
    (home := folder / "home").mkdir(exist_ok=True)
    (home / "ray_bootstrap_config.yaml").write_text("{}")
    env = {name: value for name, value in os.environ.items() if not name.lower().endswith("_proxy")} | {
        "HOME": str(home),
        "XDG_CACHE_HOME": os.environ.get("XDG_CACHE_HOME", os.path.expanduser("~/.cache")),
        "PATH": f"{folder / 'bin'}:{os.path.dirname(sys.executable)}:{os.environ['PATH']}",
        "RAY_USAGE_STATS_ENABLED": "0",
        "RAY_USAGE_STATS_REPORT_URL": "",
        "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0",
        "RAY_AUTH_MODE": "token",
        "RAY_AUTH_TOKEN": "0" * 64,
    }
    whole = [*prefix, *map(str, command)]
    # Ray's socket paths must be short, and it must not find or leave a cluster's address in the usual folder.
    with tempfile.TemporaryDirectory(dir="/tmp", ignore_cleanup_errors=True) as env["RAY_TMPDIR"]:
        return subprocess.run(whole, cwd=folder, env=env | variables, capture_output=True, text=True, timeout=600)
