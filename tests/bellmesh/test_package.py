import json
import os
import shutil
import subprocess
import sys
import zipfile

from tests.support.helpers import ROOT

FOLDERS = ("bellmesh", "core", "proto", "envs", "agents", "server")


def test_the_wheel_holds_every_source_file_and_runs_outside_the_checkout(tmp_path):
    source = tmp_path / "source"
    for folder in FOLDERS:
        shutil.copytree(ROOT / folder, source / folder, symlinks=True, ignore=shutil.ignore_patterns("__pycache__"))
    files = [path.relative_to(source).as_posix() for path in source.rglob("*") if path.is_file()]
    for name in ("pyproject.toml", "README.md", "LICENSE"):
        shutil.copy(ROOT / name, source)
    build = f"from setuptools import build_meta; build_meta.build_wheel({str(tmp_path)!r})"
    subprocess.run([sys.executable, "-P", "-c", build], cwd=source, check=True, capture_output=True)

    with zipfile.ZipFile(next(tmp_path.glob("*.whl"))) as wheel:
        packaged = {name for name in wheel.namelist() if ".dist-info/" not in name}
        wheel.extractall(tmp_path / "site")
    assert packaged == {f"bellmesh/{name.removeprefix('bellmesh/')}" for name in files}

    code = """
import json, bellmesh.core
run = bellmesh.train("grid4x3", "q-learning", steps=2_000_000, env_servers=1)
print(json.dumps([bellmesh.core.__file__, run.policy_value]))"""
    env = os.environ | {"PYTHONPATH": str(tmp_path / "site")}
    where, value = json.loads(subprocess.check_output([sys.executable, "-P", "-c", code], cwd=tmp_path, env=env))
    assert where.startswith(str(tmp_path / "site"))
    assert value >= 0.98 * 0.705308
