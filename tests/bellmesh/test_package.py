import ast
import json
import os
import shutil
import subprocess
import sys
import zipfile

import jedi

import bellmesh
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


def test_an_editor_resolves_our_imports_in_a_plain_checkout():
    """Jedi is told nothing but the checkout's top. Each import is tried once, from the first folder that has it."""
    project, tried, lost = jedi.Project(ROOT, sys_path=[]), set(), []
    paths = [path for top in (*FOLDERS, "tests", "deploy", "benchmarks") for path in sorted((ROOT / top).rglob("*.py"))]
    for path in paths:
        script = None
        for node in ast.walk(ast.parse(path.read_bytes())):
            is_ours = isinstance(node, ast.ImportFrom) and (node.level or node.module.startswith(("bellmesh", "tests")))
            if is_ours and (key := (path.relative_to(ROOT).parts[0], node.module)) not in tried:
                tried.add(key)
                script, name = script or jedi.Script(path=path, project=project), node.names[0]
                if not script.goto(name.lineno, name.col_offset, follow_imports=True):
                    lost.append(f"{path}: {node.module}.{name.name}")
    assert len(tried) > 200 and not lost


def test_every_public_name_loads():
    assert all(getattr(bellmesh, name) for name in bellmesh.__all__) and "check_learner" in dir(bellmesh)
